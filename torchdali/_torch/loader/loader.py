"""The loader that users hold: its arguments, its routes and its saved state."""

import copy
import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import torch
from PIL.Image import Image
from torch.utils import data

from torchdali._engine.saving.states import State, opened, rank, ranks
from torchdali._engine.skipping import SkipPolicy, without_secrets
from torchdali._engine.trainers import (
    lightning_has_ended_the_epoch,
    loader_that_lightning_rebuilds,
    recount_lightnings_epoch,
)
from torchdali._runtime import profile
from torchdali._runtime.concurrency.threads import available_cores
from torchdali._runtime.limits import MAX_PIXELS, Limits
from torchdali._runtime.workspace import CPU
from torchdali._showing.collated import descriptions_of, preview_collated, with_batch_axis
from torchdali._showing.grid import Destination
from torchdali._torch.capture.buffers import room_for_each
from torchdali._torch.capture.early import EarlyReplay
from torchdali._torch.capture.recorder import Recorder, patch_in_libraries
from torchdali._torch.capture.tally import Tally
from torchdali._torch.loader.accelerate import Timeout
from torchdali._torch.loader.batches import steps_of
from torchdali._torch.loader.cache import check_cache
from torchdali._torch.loader.datasets import NotFusable
from torchdali._torch.loader.epoch import Epoch
from torchdali._torch.loader.explanation import describe_fused, describe_workers
from torchdali._torch.loader.fused.planning import plan_fusion
from torchdali._torch.loader.fused.source import SamplerSource
from torchdali._torch.loader.fused.tree import SampleTree
from torchdali._torch.loader.fused.worker_init import fixed_seed
from torchdali._torch.loader.graph import Plan
from torchdali._torch.loader.runtime import Runtime
from torchdali._torch.loader.state import resharding, streams
from torchdali._torch.loader.state.identity import checksum_of_batch, has_same_data, identity_of
from torchdali._torch.loader.state.order import Order
from torchdali._torch.loader.state.randomness import Continuation, Randomness, global_snapshot
from torchdali._torch.loader.state.reserve import Reserve
from torchdali._torch.loader.state.samplers import ArrayBatches, draw_seed
from torchdali._torch.loader.workers.collating import Collator, encoded_rows
from torchdali._torch.loader.workers.pool import Workers
from torchdali._torch.loader.workers.source import WorkerSource
from torchdali._torch.loader.workers.stream import load_between_epochs
from torchdali._torch.versions import HAS_IN_ORDER

_Sample = TypeVar("_Sample", covariant=True)
_OWN_SETTINGS = (
    "device",
    "transform",
    "memory_format",
    "on_error",
    "max_skipped",
    "max_pixels",
    "capture",
    "require_fast",
    "cache",
    "cache_bytes",
)
_STATE_VERSION = 1
_STATE_FORMS: State = {
    **dict.fromkeys(("batches", "rank"), int),
    **dict.fromkeys(("samples", "batch_size", "seed", "last_batch"), Integral | None),
    **{"start": dict, "first_draw": dict | None, "sampler_epochs": list, "skipped": [[str]]},
    "streams": streams.FORM,
    **resharding.FORMS,
}
_STATE_DEFAULTS: State = {
    **dict.fromkeys(("iterated", "first_batch", "data", "transforms", "streams")),
    **{"draws": {}, "worker_draws": [], "skipped": []},
    **resharding.DEFAULTS,
}


class _Skipped:
    """Unlike a property, it lets a subclass have an attribute of the same name."""

    def __get__(self, loader: Any, owner: type) -> list[tuple[str, str]]:
        return [] if loader is None else [*loader._skip_reasons.items()]


class DataLoader(data.DataLoader[_Sample]):
    """torch's ``DataLoader``, with batches that are made on the device.

    torchvision's image folders and array datasets run as one fused pipeline, on threads. Any other
    dataset runs in torch's workers, where what it does to its images is recorded, to be replayed
    on the device. ``explain`` says which it is. The batches, their order and their number are
    torch's either way.

    Args:
        num_workers: for a fused pipeline, its threads; 0 means one for each core.
        device: where batches go; by default the current CUDA device, or else the CPU.
        transform: runs on the device, after the dataset's own. Each step of a ``Compose`` gets
            one sample, except MixUp and CutMix. A function or module by itself gets all the images.
        memory_format: of the images, such as ``torch.channels_last``.
        on_error: "skip" replaces bad samples, and lists them in ``skipped`` as (source, reason).
        max_skipped: by default 1% of the dataset, and at least 10.
        max_pixels: in an image that the loader decodes.
        capture: if false, a dataset that is not fused decodes and transforms its images itself.
        require_fast: raise an error if the dataset has to do that.
        cache: keep files in "host" or "gpu" memory, as a pipeline's readers do.
        cache_bytes: the cache's limit. What does not fit is read as usual.
    """

    skipped = _Skipped()
    timeout = Timeout()

    def __init__(
        self,
        dataset: data.Dataset[_Sample],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: data.Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: data.Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        device: torch.device | str | int | None = None,
        transform: Callable[..., Any] | None = None,
        memory_format: torch.memory_format | None = None,
        on_error: str = "raise",
        max_skipped: int | None = None,
        max_pixels: int = MAX_PIXELS,
        capture: bool = True,
        require_fast: bool = False,
        cache: str | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        # By name, because Lightning may note these arguments, and replace some to rebuild it.
        super().__init__(
            dataset,
            batch_size=batch_size,
            shuffle=shuffle,
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=num_workers,
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            drop_last=drop_last,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            generator=generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            **({"in_order": in_order} if HAS_IN_ORDER else {}),
        )
        self.in_order = in_order
        if transform is not None and not callable(transform):
            raise TypeError(f"`transform` must be callable, but is {transform!r:.200}")
        if not isinstance(memory_format, torch.memory_format | None):
            raise TypeError(f"`memory_format` must be one of torch's, but is {memory_format!r}")
        self.device = None if device is None else torch.device(device)
        self.transform, self.memory_format = transform, memory_format
        SkipPolicy(on_error, max_skipped), Limits(max_pixels)  # These check the arguments.
        self.on_error, self.max_skipped, self.max_pixels = on_error, max_skipped, max_pixels
        if require_fast and not capture:
            raise ValueError("`require_fast` needs `capture`")
        self.capture, self.require_fast = capture, require_fast
        check_cache(cache, cache_bytes)
        self.cache, self.cache_bytes = cache, cache_bytes
        self._runtime: Runtime | None = None
        self._workers: Workers | None = None
        self._order: Order | None = None
        self._resumed: dict[str, Any] | None = None
        self._seed: int | None = None
        self._skip_reasons: dict[str, str] = {}
        self._continuation: Continuation | None = None
        self._fingerprint: dict[str, Any] | None = None
        # If a trainer has rebuilt a loader, these lead from one to the other.
        self._original: DataLoader[Any] | None = None
        self._successor: Callable[[], Any] | None = None
        self._successors_tally: Tally | None = None
        # Lightning passes on only torch's arguments to a subclass that takes `**kwargs`.
        if type(original := loader_that_lightning_rebuilds()) is type(self):
            self._take_over(original)
            original._hand_over_to(self)

    def _take_over(self, original: Any) -> None:
        """Stand in for a loader that a trainer rebuilds."""
        for name in _OWN_SETTINGS:
            setattr(self, name, getattr(original, name))
        self._original = original
        if original._resumed is not None:
            self._resume_from(original._resumed)
        self._skip_reasons = original._skip_reasons

    def _rebuilt(self, *args: Any, **settings: Any) -> "DataLoader[Any]":
        loader: DataLoader[Any] = DataLoader(*args, **settings)
        loader._take_over(self)
        return loader

    def _hand_over_to(self, successor: Any) -> None:
        """Its state is this loader's too, until this one is iterated again."""
        self._successor = weakref.ref(successor)

    def __getstate__(self) -> dict[str, Any]:
        dropped = dict.fromkeys(("_original", "_successor", "_runtime", "_workers", "_order"))
        return vars(self) | dropped | {"_skip_reasons": dict(self._skip_reasons)}

    def _skip_policy(self) -> SkipPolicy:
        policy = SkipPolicy(self.on_error, self.max_skipped)
        policy.skipped = self._skip_reasons
        policy.data_set_size = self._shape()["samples"] if policy.skips else None
        return policy

    def _drawing(self) -> AbstractContextManager[None]:
        return self._continuation.drawing() if self._continuation else nullcontext()

    def _target(self) -> torch.device:
        """It is chosen late, because trainers select their GPU after loaders are made."""
        device = torch.device(self.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device.type != "cuda":
            return CPU if device.type == "cpu" else device
        if not torch.cuda.is_available():
            raise RuntimeError(f"the loader's device is {device}, but CUDA is not available")
        index = torch.cuda.current_device() if device.index is None else device.index
        return torch.device("cuda", index)

    def _runtime_class(self) -> type[Runtime]:
        return Runtime

    def _current_runtime(self) -> Runtime:
        threads, depth = self.num_workers or available_cores(), self.prefetch_factor or 2
        caching = self.cache, self.cache_bytes
        wanted = self._target(), threads, depth, Limits(self.max_pixels), caching
        runtime = self._runtime
        kind = self._runtime_class()
        if runtime is None or type(runtime) is not kind or not runtime.serves(*wanted):
            self._runtime = runtime = kind(*wanted)
            self._workers = None
        return runtime

    def explain(self) -> str:
        """Say what runs where, and why, for the next epoch."""
        if self._successor and (successor := self._successor()) is not None:
            return successor.explain()
        runtime = self._current_runtime()
        runtime.tally = self._successors_tally or runtime.tally  # The trainer has dropped it.
        try:
            return describe_fused(self, runtime, *plan_fusion(self, runtime))
        except NotFusable as reason:
            return describe_workers(self, runtime, str(reason))

    def preview(self, path: Destination = None, samples: int = 16) -> Image:
        """Draw the first batch of an epoch as a labelled grid. It is saved to ``path``.

        The loader's order and the random generators stay as they were.
        """
        clone, device = copy.copy(self), self._target()
        clone._continuation = copy.deepcopy(self._continuation)
        gpus = [device] if device.type == "cuda" else []
        with self._randomness().untouched(), torch.random.fork_rng(gpus):
            batch = next(iter(clone), None)
        if batch is None:
            raise ValueError("nothing to draw: the loader gives no batch")
        if self.batch_sampler is None:
            batch = with_batch_axis(batch)
        own_steps, classes = descriptions_of(self.dataset)
        return preview_collated(batch, [own_steps, self.transform], classes, path, samples)

    @property
    def _is_indexed(self) -> bool:
        return not isinstance(self.dataset, data.IterableDataset)

    def _randomness(self) -> Randomness:
        return Randomness(self.generator, self._index_sampler if self._is_indexed else None)

    def _new_order(self, source: Any, saved: State | None) -> Order:
        if saved is not None and saved["rest"] is not None:
            source = resharding.Rest(self, saved["rest"])
        order = Order(source, self._randomness(), saved, self._is_indexed)
        if self.on_error == "skip" and not self._is_indexed:
            order.reserve = Reserve(lambda batch: [batch] * bool(encoded_rows(batch)), False)
        elif self.on_error == "skip":
            order.reserve = Reserve((lambda i: [i]) if self.batch_sampler is None else list, True)
        return order

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        """Start an epoch, with the dataset and the transforms as they are now."""
        runtime = self._current_runtime()
        saved = self._resumed or (self._order.unused_state if self._order is not None else None)
        # Only now is it known which sampler a trainer has given the loader.
        saved = saved and resharding.fitted(saved, self)
        self._resumed = self._fingerprint = self._successor = None
        if self._successors_tally is runtime.tally:
            runtime.tally = Tally()
        self._successors_tally, original = None, self._original
        while original is not None:
            original._resumed, original._successors_tally = None, runtime.tally
            original = original._original
        if saved is not None:
            draws = saved["draws"] if saved["rank"] == rank() else {}
            self._continuation = Continuation(draws)
        with self._drawing():
            fusion = None
            with suppress(NotFusable):
                fusion = plan_fusion(self, runtime)
            return self._start_fused(saved, *fusion) if fusion else self._start_workers(saved)

    def _start_fused(self, saved: State | None, tree: SampleTree, plans: list[Plan]) -> Epoch:
        batches: Any = self.batch_sampler
        source = ArrayBatches(batches) if ArrayBatches.suits(batches) else batches
        self._order = order = self._new_order(source, saved)
        # These calls draw random numbers exactly as torch's iterators do, to keep their order.
        with order.starting():
            iter(order)
            if not (self.persistent_workers and self._seed is not None):
                drawn = draw_seed(self.generator)
                fixed = fixed_seed(self.worker_init_fn, self.num_workers)
                self._seed = drawn if fixed is None else fixed
                if self.num_workers:
                    iter(order)
            else:
                self._seed += 1
        seed = self._seed_of_rank(saved)
        return Epoch(SamplerSource(self, tree, plans, seed), self.num_workers > 0)

    def _start_workers(self, saved: State | None) -> Epoch:
        transforms = bool(steps_of(self.transform))
        # Without workers the user's thread would do the pinning, which costs more than it saves.
        pins = profile.of(self._target()).is_nvidia and self.num_workers > 0
        batched, skips = self.batch_sampler is not None, self.on_error == "skip"
        collator = Collator(self.collate_fn, batched, transforms, skips, pins, self.pin_memory)
        workers = self._workers
        is_reused = not saved and workers is not None and workers.serves(collator)
        states = None if self._is_indexed else self._stream_states(saved, is_reused)
        if workers is None or not is_reused:
            collator.recorder = self._recorder()
            workers = Workers(self, collator, saved, states)
        self._workers = workers if self.persistent_workers else None
        source = self._index_sampler if self._is_indexed else workers
        self._order = order = self._new_order(source, saved)
        workers.indices.order = order if self._is_indexed else None
        workers.indices.padding = 0 if is_reused else workers.draws.padding
        workers.loader._IterableDataset_len_called = self._IterableDataset_len_called  # It warns.
        order.worker_draws = workers.draws.states
        order.streams = workers.streams = states
        with order.starting():
            batches = iter(workers if self._is_indexed else order)
        # Persistent workers leave the generators alone, so these may be as in the last epoch.
        self._seed = (self._seed or 0) + 1 if is_reused else order.entropy()
        return Epoch(WorkerSource(self, workers, batches, self._seed_of_rank(saved)), False)

    def _stream_states(self, saved: State | None, reuses_workers: bool) -> streams.StreamStates:
        goes_on = not saved and (reuses_workers or not self.num_workers)
        earlier = self._order.streams if goes_on and self._order is not None else None
        places = streams.usable(saved, self.num_workers) if saved else None
        return streams.StreamStates(self.num_workers, places, earlier)

    def _recorder(self) -> Recorder | None:
        runtime = self._current_runtime()
        if not self.capture or runtime.obstacle:
            return None
        patch_in_libraries()  # Forked workers inherit the result of this slow search.
        room = room_for_each(max(self.num_workers, 1) * ((self.prefetch_factor or 0) + 2))
        checks, on_cpu = not runtime.tally.captured, runtime.workspace.device.type == "cpu"
        checksum = None if self._is_indexed else checksum_of_batch
        catalogue = runtime.cache.catalogue if runtime.cache else None
        threads = max(runtime.threads // max(self.num_workers, 1), 1)
        # The cache gets its files from the batches.
        replays_early = runtime.results_device.type == "cpu" and catalogue is None
        early = EarlyReplay(threads, checks) if replays_early else None
        return Recorder(room, checks, on_cpu, checksum, catalogue, early)

    def _seed_of_rank(self, saved: dict[str, Any] | None) -> int:
        """Ranks that share ``torch.manual_seed`` should still augment differently."""
        if saved is not None and saved["first_draw"] is not None:
            self._seed = saved["seed"]
        sequence = np.random.SeedSequence([self._seed or 0, rank()])
        return int(sequence.generate_state(1, np.uint64)[0])

    def _shape(self) -> dict[str, Any]:
        sized = self._is_indexed and hasattr(self.dataset, "__len__")
        samples = len(self.dataset) if sized else None  # type: ignore[arg-type]
        return {"samples": samples, "batch_size": getattr(self.batch_sampler, "batch_size", None)}

    def state_dict(self) -> dict[str, Any]:
        """Where the newest epoch stands, as plain data. After its end, the start of the next."""
        if self._successor and (successor := self._successor()) is not None:
            return successor.state_dict()
        if self._resumed is not None:
            return _copied(self._resumed)
        with self._drawing():
            progress = self._order_state() | {"draws": global_snapshot()}
        # Listing a large data set takes a while, so it is done once in an epoch.
        if self._fingerprint is None or not progress["batches"]:
            self._fingerprint = identity_of(self.dataset, self.transform)
        skipped = [[*pair] for pair in self._skip_reasons.items()]
        state = {**self._shape(), **progress, **self._fingerprint, "skipped": skipped}
        sharing = {"ranks": ranks(), "shard": resharding.shard_of(self)}
        return _copied({"version": _STATE_VERSION, **state, **sharing})

    def _order_state(self) -> dict[str, Any]:
        order, seed = self._order, self._seed
        if lightning_has_ended_the_epoch() and order is not None:
            # After a restart, Lightning only calls set_epoch once the epoch has begun.
            progress = self._new_order(None, None).state(has_begun=False)
            epochs = order.state()["sampler_epochs"]
            progress["sampler_epochs"] = [None if epoch is None else epoch + 1 for epoch in epochs]
        elif order is None or order.is_over:
            progress = self._new_order(None, None).state(has_begun=False)
            if self._workers is not None:  # Unlike new ones, these will not draw a seed first.
                progress["first_draw"], seed = progress["start"], (seed or 0) + 1
        else:
            progress = order.state()
        if self._workers is not None:
            progress["worker_draws"] = self._workers.draws.states
        has_begun = order is not None and not (order.is_over or lightning_has_ended_the_epoch())
        # Other workers get new copies of the dataset in each epoch.
        goes_on = has_begun or self._workers is not None or not self.num_workers
        states = order.streams if order is not None and goes_on else None
        return {"seed": seed, **progress, "streams": states and states.state(has_begun)}

    def load_state_dict(self, state_dict: dict[str, Any] | Sequence[dict[str, Any]]) -> None:
        """Make the next ``iter()`` continue from there. A list has the states of all ranks."""
        given: Any = state_dict if isinstance(state_dict, list) and state_dict else [state_dict]
        form = "DataLoader state", _STATE_VERSION, _STATE_FORMS, _STATE_DEFAULTS
        state_dict = resharding.own_of([opened(state, *form) for state in given])
        state_dict["skipped"] = [[*pair] for pair in without_secrets(state_dict["skipped"]).items()]
        if self._successor and (successor := self._successor()) is not None:
            successor.load_state_dict(state_dict)
            return self._resume_from(state_dict)
        fitted = resharding.fitted(state_dict, self)
        if state_dict["batches"]:
            for name, value in self._shape().items():
                if fitted[name] != value:
                    raise ValueError(
                        f"the state is from another loader: `{name}` was {state_dict[name]}, "
                        f"but is {value}"
                    )
            if not self.in_order and self.num_workers:
                raise ValueError("an epoch cannot be resumed with in_order=False")
        state_dict["streams"] = streams.usable(state_dict, self.num_workers)
        # Lightning gives every rank the state of the first, whose data may be its own.
        if state_dict["rank"] == rank() and state_dict["data"] is not None:
            found = identity_of(self.dataset, self.transform)
            if has_same_data(state_dict, found, state_dict["batches"] > 0):
                self._skip_reasons.clear()  # In place, for a rebuilt loader shares it.
                self._skip_reasons.update(state_dict["skipped"])
        if state_dict["streams"] and not self.num_workers:
            (place,) = state_dict["streams"]["places"]
            if place["stage"] != streams.RUNNING:  # Now, since the program may call `set_epoch`.
                load_between_epochs(self.dataset, copy.deepcopy(place["state"]))
        rest = None if fitted is state_dict else len(resharding.Rest(self, fitted["rest"]))
        recount_lightnings_epoch(self, rest)
        self._resume_from(state_dict)

    def _resume_from(self, state: dict[str, Any]) -> None:
        self._resumed, self._seed, self._workers = _copied(state), state["seed"], None


def _copied(state: dict[str, Any]) -> dict[str, Any]:
    """accelerate asks for a state with every batch, and ``deepcopy`` would take milliseconds.

    A dataset's own states may be large. They are copies already, and are never changed.
    """
    return pickle.loads(pickle.dumps(state | {"streams": None})) | {"streams": state["streams"]}
