"""One rank's share of a pipeline, for a trainer whose ranks must stay in step."""

import copy
import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from torchdali._data.reader import Reader
from torchdali._engine.epochs import LastBatchPolicy, ReaderEpochs
from torchdali._engine.iterator import EpochIterator
from torchdali._engine.pipeline import Pipeline
from torchdali._engine.saving.checkpoints import checksums_of_sources, migrated
from torchdali._engine.saving.states import State, opened
from torchdali._engine.skipping import without_secrets
from torchdali._engine.trainers import lightning_has_ended_the_epoch
from torchdali._engine.work import without_buffers
from torchdali._ops.sources.replay import NOT_REPEATED
from torchdali._runtime.errors import ArgumentError
from torchdali._torch.lightning.shards import Share
from torchdali._torch.loader.state.identity import has_same_data

_STATE_VERSION = 1
_STATE_FORMS: State = {
    **dict.fromkeys(("epochs", "steps", "batch_size", "ranks"), int),
    **{"samples": [int], "seed": Integral, "pads": bool, "rank": int},
}
# Without a rank, a state says nothing of its data.
_STATE_DEFAULTS: State = {"pads": False, "rank": None, "sources": []}


def _make_pipeline(
    factory: Callable[..., Pipeline], share: Share, seed: int, evaluates: bool, pads: bool
) -> Pipeline:
    settings = {"batch_size": share.batch_size, "num_threads": share.num_threads}
    settings = {name: value for name, value in settings.items() if value is not None}
    device_id = share.device.index if share.device.type == "cuda" else None
    shard = {"shard_id": share.rank, "num_shards": share.ranks}
    offered = settings | shard | {"device_id": device_id}
    parameters = inspect.signature(factory).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    offered |= {"seed": seed} if "seed" in parameters else {}
    given = {name: value for name, value in offered.items() if takes_any or name in parameters}
    pipe = factory(**given)
    if not isinstance(pipe, Pipeline):
        raise TypeError(f"a pipeline factory must return a Pipeline, but gave {pipe!r:.200}")
    if pipe._built is None:
        pipe._settings.update(
            settings, device_id=device_id, seed=seed if pipe.seed is None else pipe.seed
        )
        pipe._define()
        for node in pipe._recorded:
            if isinstance(reader := node.operator, Reader):
                if not reader.has("shard_id", "num_shards"):
                    vars(reader).update(shard)
                # Without padding an epoch would take samples from the next.
                if evaluates or (pads and not reader.has("pad_last_batch")):
                    vars(reader)["pad_last_batch"] = True
    shards = {meta["number_of_shards"] for meta in pipe.reader_meta().values()}
    if share.ranks > 1 and (shards or {share.ranks * ("shard_id" in given)}) != {share.ranks}:
        raise ArgumentError(
            f"all {share.ranks} ranks would read the same samples; let the pipeline's factory take "
            "`shard_id` and `num_shards`, and pass them to its source"
        )
    return pipe


class PipelineLoader:
    """A pipeline's batches as a list of tensors, or as a dict with the keys of ``output_map``.

    Each ``iter()`` starts a clean epoch, unless the pipeline has no reader to say how long it is.
    """

    def __init__(
        self,
        factory: Callable[..., Pipeline],
        share: Share,
        seed: int,
        policy: LastBatchPolicy,
        output_map: Sequence[str] | None,
        evaluates: bool,
    ) -> None:
        self._factory, self._share, self._policy = factory, share, policy
        self._output_map, self._evaluates = output_map, evaluates
        self._open(seed, pads=True)

    def _open(self, seed: int, pads: bool) -> None:
        self._seed, self._pads = seed, pads
        own_seed = int(np.random.SeedSequence([seed, self._share.rank]).generate_state(1)[0])
        pipe = _make_pipeline(self._factory, self._share, own_seed, self._evaluates, pads)
        if self._output_map is not None and len(self._output_map) != pipe.num_outputs:
            raise ArgumentError(
                f"`output_map` is {self._output_map}, but there are {pipe.num_outputs} outputs"
            )
        self._pipe = pipe
        reader, meta = next(iter(pipe.reader_meta().items()), (None, None))
        is_padded = pads and meta is not None and meta["pad_last_batch"]
        drops_padding = is_padded and self._policy == LastBatchPolicy.DROP
        with warnings.catch_warnings():
            if self._evaluates:
                warnings.filterwarnings("ignore", "some epochs end with an empty batch")
            if drops_padding:
                warnings.filterwarnings("ignore", "epochs will drift")
            self._steps = EpochIterator(pipe, -1, reader, True, None, False, self._policy, False)
        if drops_padding and isinstance(epochs := self._steps._epochs, ReaderEpochs):
            epochs.drop_uneven_batch()

    @property
    def has_epochs(self) -> bool:
        return self._steps.size > 0

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Any]:
        steps = self._steps
        if steps._epochs.has_started and self.has_epochs:
            steps._skip()
            steps.reset()
        # Unlike generators, these go on after an error.
        batches: Iterator[Any] = iter(self._next_batch, None)
        if self._evaluates:
            batches = _NoneEmpty(batches)
        if (keys := self._output_map) is None:
            return batches
        return map(lambda batch: dict(zip(keys, batch, strict=True)), batches)  # noqa: C417

    def _next_batch(self) -> list[Any]:
        ((outputs, count),) = self._steps._next_step()
        return [(o.dense() if o.is_uniform else o.samples())[:count] for o in outputs]

    @property
    def skipped(self) -> list[tuple[str, str]]:
        return self._pipe.skipped

    def _identity(self) -> dict[str, Any]:
        state = {} if self._pipe._is_debug else self._pipe.state_dict()
        found = {name: state.get(name, []) for name in ("data", "skipped", "sources")}
        return found | {"transforms": [[line, {}] for line in state.get("graph", ())]}

    def state_dict(self) -> dict[str, Any]:
        epochs, steps = self._steps._epochs_done, self._steps._steps_done
        if steps and self.has_epochs and lightning_has_ended_the_epoch():
            epochs, steps = epochs + 1, 0
        position = {"epochs": epochs, "steps": steps, "seed": self._seed, "rank": self._share.rank}
        settings = {"version": _STATE_VERSION, "pads": self._pads, **self._shape()}
        return settings | position | self._identity()

    def _shape(self) -> dict[str, Any]:
        return {
            "samples": [meta["epoch_size"] for meta in self._pipe.reader_meta().values()],
            "batch_size": self._steps.batch_size,
            "ranks": self._share.ranks,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        what = "pipeline loader's state"
        state = opened(state, what, _STATE_VERSION, _STATE_FORMS, _STATE_DEFAULTS)
        shape = {name: state[name] for name in self._shape()}
        if state["steps"] and shape != self._shape():
            raise ValueError(f"an epoch saved with {shape} cannot go on with {self._shape()}")
        resumed = copy.copy(self)  # A state that is refused must leave this one as it is.
        resumed._resume(state)
        vars(self).update(vars(resumed))

    def _resume(self, state: dict[str, Any]) -> None:
        self._open(state["seed"], state["pads"])
        # Lightning gives every rank the state of the first.
        is_own = state["rank"] == self._share.rank
        if is_own:
            graph = [[migrated(line), {}] for line, _ in state["transforms"]]
            saved = state | {"transforms": graph}
            is_own = has_same_data(saved, self._identity(), state["steps"] > 0)
        self.skip(state["epochs"], state["steps"])
        recorded = state["sources"] if is_own and state["steps"] else None
        if recorded and recorded != checksums_of_sources(self._pipe._work_source):
            raise ValueError(NOT_REPEATED)
        if is_own and state["skipped"]:
            self._pipe._work_source.policy.skipped = without_secrets(state["skipped"])

    def skip(self, epochs: int, steps: int = 0) -> None:
        """Advance the sources. No other operator runs for that."""
        self._steps._skip_epochs(epochs)
        self._steps._skip(steps)


class _NoneEmpty(Iterator[list[Any]]):
    """A shard that is one sample short may end in an empty batch. Split the one before instead."""

    def __init__(self, batches: Iterator[list[Any]]) -> None:
        self._batches = batches
        self._held: list[Any] = []

    def __next__(self) -> list[Any]:
        held = self._held
        while len(held) < 2:
            try:
                held.append(next(self._batches))
            except StopIteration:
                if not held:
                    raise
                break
            except Exception as error:  # It is raised in its turn.
                held.append(without_buffers(error))
        if isinstance(held[0], Exception):
            raise held.pop(0)
        is_empty = isinstance(held[-1], list) and not len(held[-1][0])
        if is_empty and (half := len(held[0][0]) // 2):
            held[:] = [part[:-half] for part in held[0]], [part[-half:] for part in held[0]]
        return held.pop(0)
