"""One rank's share of a pipeline, for a trainer whose ranks must stay in step."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import torch

from torchdali._engine.epochs import LastBatchPolicy, ReaderEpochs
from torchdali._engine.iterator import EpochIterator
from torchdali._engine.pipeline import Pipeline
from torchdali._engine.saving import checkpoints, resharding
from torchdali._engine.saving.states import State, opened, ranks
from torchdali._engine.skipping import without_secrets
from torchdali._engine.trainers import lightning_has_ended_the_epoch, recount_lightnings_epoch
from torchdali._engine.work import without_buffers
from torchdali._graph.source import Progress
from torchdali._ops.sources.replay import NOT_REPEATED
from torchdali._runtime.errors import ArgumentError
from torchdali._torch.lightning import factories
from torchdali._torch.lightning.shards import Share
from torchdali._torch.loader.state.identity import has_same_data

_STATE_VERSION = 1
_STATE_FORMS: State = {
    **dict.fromkeys(("epochs", "steps", "batch_size", "ranks"), int),
    **{"samples": [int], "seed": Integral, "pads": bool, "rank": int, "seeds": [[int]]},
    "readers": [dict],
    # Where the job stood when it last changed its number of ranks, and what was left to read.
    "resharded": {"epochs": int, "steps": int, "handovers": [checkpoints.HANDOVER_FORM]},
}
# Without a rank, a state says nothing of its data.
_STATE_DEFAULTS: State = {
    "pads": False,
    "rank": None,
    "sources": [],
    "seeds": [],
    "resharded": None,
    "readers": None,
}


def _comparable(identity: State) -> State:
    lines = (checkpoints.migrated(line) for line, _ in identity["transforms"])
    return identity | {"transforms": [[resharding.without_num_shards(line), {}] for line in lines]}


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
        # By the seed of the job, those of each rank's readers.
        self._gathered: dict[int, list[list[int]]] = {}
        self._open(seed, pads=True)

    def _open(self, seed: int, pads: bool, readers: State | None = None) -> None:
        self._seed, self._pads, self._readers = seed, pads, readers
        self._resharded: State | None = None
        own_seed = factories.seed_of_rank(seed, self._share.rank)
        settings = self._share, own_seed, self._evaluates, pads, readers
        pipe, self._follows_seed = factories.make_pipeline(self._factory, *settings)
        if self._output_map is not None and len(self._output_map) != pipe.num_outputs:
            raise ArgumentError(
                f"`output_map` is {self._output_map}, but there are {pipe.num_outputs} outputs"
            )
        self._drive(pipe)

    def _drive(self, pipe: Pipeline) -> None:
        self._pipe = pipe
        reader, meta = next(iter(pipe.reader_meta().items()), (None, None))
        is_padded = self._pads and meta is not None and meta["pad_last_batch"]
        drops_padding = is_padded and self._policy == LastBatchPolicy.DROP
        with warnings.catch_warnings():
            if self._evaluates:
                warnings.filterwarnings("ignore", "some epochs end with an empty batch")
            if drops_padding:
                warnings.filterwarnings("ignore", "epochs will drift")
            self._steps = EpochIterator(pipe, -1, reader, True, None, False, self._policy, False)
        if drops_padding and isinstance(epochs := self._steps._epochs, ReaderEpochs):
            epochs.drop_uneven_batch()

    def gather_seeds(self) -> None:
        """All ranks must call it. The first one's state, which alone is saved, needs them all."""
        everyone: list[Any] = [None] * ranks()
        own = self._share.rank, factories.seeds_of_readers(self._pipe)
        torch.distributed.all_gather_object(everyone, own)
        self._gathered[self._seed] = [seeds for _, seeds in sorted(dict(everyone).items())]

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
        found = {name: state.get(name, []) for name in ("data", "readers", "skipped", "sources")}
        return found | {"transforms": [[line, {}] for line in state.get("graph", ())]}

    def state_dict(self) -> dict[str, Any]:
        epochs, steps = self._steps._epochs_done, self._steps._steps_done
        if steps and self.has_epochs and lightning_has_ended_the_epoch():
            epochs, steps = epochs + 1, 0
        position = {"epochs": epochs, "steps": steps, "seed": self._seed, "rank": self._share.rank}
        settings = {"version": _STATE_VERSION, "pads": self._pads, **self._shape()}
        others = {"seeds": self._gathered.get(self._seed, []), "resharded": self._resharded}
        return settings | position | copy.deepcopy(others) | self._identity()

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
        is_resharded = state["ranks"] != self._share.ranks
        can_deal = is_resharded and self.has_epochs and shape["samples"] == self._shape()["samples"]
        if state["steps"] and shape != self._shape() and not can_deal:
            raise ValueError(f"an epoch saved with {shape} cannot go on with {self._shape()}")
        resumed = copy.copy(self)  # A state that is refused must leave this one as it is.
        if is_resharded:
            seed = factories.seed_after_resharding(state["seed"])
            dealt = resumed._dealt_out(state, seed) if state["steps"] else None
            state |= {"seed": seed, "resharded": dealt}
        elif shape != self._shape():
            state["resharded"] = None
        resumed._resume(state)
        vars(self).update(vars(resumed))
        has_rest = is_resharded and state["steps"]
        recount_lightnings_epoch(self, self._steps._epochs.steps_left if has_rest else None)

    def _open_for(self, state: State, may_keep: bool) -> None:
        """In mid-epoch, whether a reader streams and how it shuffles must stay as they were."""
        has_own = any(feed.state(0) for feed in self._pipe._work_source.readers.values())
        matters = state["steps"] and (has_own or any(state["readers"] or ()) or self._readers)
        wanted = state["seed"], state["pads"], {"readers": state["readers"]} if matters else None
        if not (may_keep and wanted == (self._seed, self._pads, self._readers)):
            self._open(*wanted)

    def _resume(self, state: dict[str, Any]) -> None:
        base = state["resharded"] or {"epochs": 0, "steps": 0}
        self._open_for(state, may_keep=bool(state["resharded"]))
        # Lightning gives every rank the state of the first.
        is_own = state["rank"] == self._share.rank
        if is_own:
            found = _comparable(self._identity())
            is_own = has_same_data(_comparable(state), found, state["steps"] > 0)
        if state["resharded"]:
            self._take_over(base)
        epochs = state["epochs"] - base["epochs"]
        self.skip(epochs, state["steps"] - (0 if epochs else base["steps"]))
        recorded = state["sources"] if is_own and state["steps"] else None
        if recorded and recorded != checkpoints.checksums_of_sources(self._pipe._work_source):
            raise ValueError(NOT_REPEATED)
        if is_own and state["skipped"]:
            self._pipe._work_source.policy.skipped = without_secrets(state["skipped"])

    def _checkpoints_of_job(self, state: State) -> list[State]:
        """Of all the ranks whose seeds are known, by going through the steps of one of them."""
        past, own = copy.copy(self), state["rank"] or 0
        shape = {name: state[name] for name in ("ranks", "batch_size")}
        past._share, past._seed = replace(self._share, rank=own, is_past=True, **shape), -1
        past._resume(state)
        counts = {meta["number_of_shards"] for meta in past._pipe.reader_meta().values()}
        if (counts, past._steps.batch_size) != ({state["ranks"]}, state["batch_size"]):
            raise ArgumentError(
                "to resume on another number of ranks, the pipeline's function must not build it"
            )
        past._steps._epochs.has_started = True
        saved, program = past._pipe.state_dict(), past._pipe._work_source.program
        past._pipe._work_source.close()
        seeds = state["seeds"]
        if not seeds and past._follows_seed:
            each = (factories.seed_of_rank(state["seed"], rank) for rank in range(state["ranks"]))
            seeds = [factories.seeds_of_readers(past._pipe, seed) for seed in each]
        readers = [step for step, _ in checkpoints.reader_steps(program)]
        found = []
        for rank, of_readers in enumerate(seeds):
            by_step = dict(zip(readers, of_readers, strict=True))
            of_steps = [by_step.get(step, step.seed) for step in program.random_steps]
            found.append(saved | {"shards": [rank] * len(readers), "seeds": of_steps})
        return found or [saved]

    def _dealt_out(self, state: State, seed: int) -> State:
        earlier = self._checkpoints_of_job(state)
        self._open_for(state | {"seed": seed}, may_keep=True)
        try:
            own = resharding.fitted(
                earlier, self._pipe._work_source.program, self._steps.batch_size
            )
        except resharding.UnknownSeeds:
            raise ArgumentError(
                f"the state is from the middle of an epoch on {state['ranks']} ranks, and does not "
                "hold the seeds that the pipeline's function chose for them, so it does not tell "
                f"which samples they have had. Resume on {state['ranks']} ranks and save a new "
                "checkpoint, or resume from the end of an epoch"
            ) from None
        return {"epochs": state["epochs"], "steps": state["steps"], "handovers": own["handovers"]}

    def _take_over(self, resharded: State) -> None:
        """Start at the rest of the epoch.

        Later epochs get the positions, and so the random numbers, that they have when Lightning
        resumes between epochs. It gives a loader no state then.
        """
        first, size = resharded["handovers"][0], self._steps.batch_size
        step = size * self._share.ranks
        rests = (sum(span["stop"] - span["start"] for span in rest) for rest in first["rests"])
        whole = -(-self._shape()["samples"][0] // step)
        steps = max(first["epoch"] * whole - sum(-(-rest // step) for rest in rests), 0)
        start = {"progress": Progress(steps * size)._asdict(), "handovers": resharded["handovers"]}
        pipe = self._pipe._anew()
        pipe.load_state_dict(self._pipe.state_dict() | start | {"iterator": None})
        self._drive(pipe)
        self._resharded, self._steps._epochs.has_started = resharded, False
        self._steps._epochs_done, self._steps._steps_done = resharded["epochs"], resharded["steps"]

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
