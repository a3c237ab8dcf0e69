"""Deals the rest of an epoch out to another number of ranks.

A ``DistributedSampler`` gives all ranks one permutation, and they go through it side by side. So
the state of any rank tells how much of it the whole job has had.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, SequentialSampler

from torchdali._engine.saving.states import State, rank, ranks
from torchdali._torch.loader.state.randomness import generator_at, generator_state
from torchdali._torch.loader.state.samplers import draw_seed, fingerprint_of_indices

FORMS: State = {
    "ranks": int,
    "shard": {"ranks": int, "rank": int, "shuffles": bool, "seed": str | None},
    "rest": {"generator": str | None, "first": int, "batches": int, "given": int},
}
DEFAULTS: State = dict.fromkeys(FORMS)
# Release 0.1.0 did not store the number of ranks, so it is searched for.
_MOST_RANKS = 1 << 14


def _sampler_of(loader: Any) -> Any:
    batches = loader.batch_sampler
    if batches is None:
        return loader.sampler
    return batches.sampler if type(batches) is BatchSampler else None


def shard_of(loader: Any) -> State | None:
    """Its part of each epoch, if it has one of torch's samplers that give every sample once."""
    sampler, size = _sampler_of(loader), loader._shape()["samples"]
    if getattr(type(sampler), "__iter__", None) is DistributedSampler.__iter__:
        share = {"ranks": int(sampler.num_replicas), "rank": int(sampler.rank)}
        is_whole = len(sampler.dataset) == size
        # As text, because it may be negative.
        order = {"shuffles": bool(sampler.shuffle), "seed": str(int(sampler.seed))}
        return share | order if is_whole else None
    shuffles = type(sampler) is RandomSampler and not sampler.replacement
    if not (shuffles or type(sampler) is SequentialSampler):
        return None
    is_whole = len(sampler) == len(sampler.data_source) == size
    return {"ranks": 1, "rank": 0, "shuffles": shuffles, "seed": None} if is_whole else None


def _permutation(generator: str | None, size: int) -> np.ndarray:
    if generator is None:
        return np.arange(size)
    return torch.randperm(size, generator=generator_at(generator), device="cpu").numpy()


class Rest:
    """One rank's batches of what is left of an epoch.

    Each step of the job takes the next run of the permutation. Unlike torch's sampler it repeats no
    sample, unless a rank would otherwise have nothing for the last step.
    """

    def __init__(self, loader: Any, saved: State) -> None:
        self._saved, self._size = saved, len(loader.dataset)
        shard, batches = shard_of(loader), loader.batch_sampler
        assert shard is not None
        self._rank, self._ranks = shard["rank"], shard["ranks"]
        self._is_batched = batches is not None
        step = self._ranks * getattr(batches, "batch_size", 1)
        first, end = saved["first"], self._size
        if getattr(batches, "drop_last", False):
            end -= (end - first) % step
        elif getattr(_sampler_of(loader), "drop_last", False):
            end -= (end - first) % self._ranks
        self._edges = edges = [*range(first, end, step), end]
        if len(edges) > 2 and step > self._ranks:
            edges[-2] = min(edges[-2], end - self._ranks)

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __iter__(self) -> Iterator[Any]:
        order = _permutation(self._saved["generator"], self._size)
        for begin, end in zip(self._edges, self._edges[1:], strict=False):
            indices = order[begin + self._rank : end : self._ranks].tolist()
            indices = indices or [int(order[self._rank % self._size])]
            yield indices if self._is_batched else indices[0]

    def state(self, batches: int) -> State:
        return self._saved | {"given": self._edges[batches - self._saved["batches"]]}


def _generator_of(state: State, shard: State) -> str | None:
    """As it stood before it shuffled the epoch."""
    if not shard["shuffles"]:
        return None
    if shard["seed"] is not None:
        seed = int(shard["seed"]) + (state["sampler_epochs"][-1] or 0)
        return generator_state(torch.Generator().manual_seed(seed))
    draws = state["first_draw"]
    own = (draws[name] for name in draws if name.endswith("sampler.generator"))
    seed = draw_seed(generator_at(draws["torch"]))
    return next(own, generator_state(torch.Generator().manual_seed(seed)))


def _repeats_last_batch(state: State, order: np.ndarray, own: int, count: int) -> bool:
    """Whether that rank of so many had the state's last batch. Its sampler may pad or drop."""
    size = state["batch_size"] or 1
    numbers = np.arange((state["batches"] - 1) * size, state["batches"] * size)
    lengths = {-(-len(order) // count), len(order) // count}
    batches = (order.take(own + count * numbers[numbers < n], mode="wrap") for n in lengths)
    return state["last_batch"] in map(fingerprint_of_indices, batches)


def _shard_in_old_state(state: State, now: State) -> State:
    """The one for which this loader's sampler would have given the state's last batch."""
    if now["seed"] is None or None in (state["sampler_epochs"] or [None])[-1:]:
        return now
    order, own = _permutation(_generator_of(state, now), state["samples"]), state["rank"]
    if _repeats_last_batch(state, order, own, now["ranks"]):
        return now
    counts = range(own + 1, min(len(order), _MOST_RANKS) + 1)
    fitting = [count for count in counts if _repeats_last_batch(state, order, own, count)]
    return now | {"ranks": fitting[0], "rank": own} if len(fitting) == 1 else now


def _rest_of(state: State, shard: State) -> State:
    if (earlier := state["rest"]) is not None:
        generator, first = earlier["generator"], earlier["given"]
    else:
        generator, size = _generator_of(state, shard), state["samples"]
        order = _permutation(generator, size)
        if not _repeats_last_batch(state, order, shard["rank"], shard["ranks"]):
            raise ValueError(
                "the epoch cannot be dealt out to another number of ranks, because the sampler's "
                "order cannot be repeated; resume from the end of an epoch"
            )
        first = min(state["batches"] * (state["batch_size"] or 1) * shard["ranks"], size)
    return {"generator": generator, "first": first, "batches": state["batches"], "given": first}


def own_of(states: list[State]) -> State:
    """Any one would do for other ranks, but they must all choose the same step."""
    if len(steps := {(state["batches"], *state["sampler_epochs"]) for state in states}) > 1:
        raise ValueError(
            f"the states are from {len(steps)} different steps; give those of the last step that "
            "all ranks have saved"
        )
    return next((state for state in states if state["rank"] == rank()), states[0])


def fitted(state: State, loader: Any) -> State:
    """The state itself, or one for this loader if that has another share of the epoch."""
    was, now = state["shard"], shard_of(loader)
    if not state["batches"] or state["samples"] != loader._shape()["samples"]:
        return state
    if state["ranks"] is None and now is not None:
        was = _shard_in_old_state(state, now)
    if was is None or now is None:
        if state["ranks"] not in (None, ranks()):
            raise ValueError(
                f"the state is from the middle of an epoch on {state['ranks']} ranks, and there "
                f"are now {ranks()}. torchdali can only deal out the rest of an epoch for torch's "
                "DistributedSampler, and not for another sampler or an IterableDataset. Finish the "
                "epoch with the earlier number of ranks, or resume from the end of an epoch"
            )
        return state
    if was["ranks"] == now["ranks"]:
        return state
    rest, own = _rest_of(state, was), loader._randomness().snapshot()
    # Its sampler may have other generators than the earlier one.
    snapshots = state["start"], state["first_draw"]
    start, first_draw = ({name: saved.get(name, own[name]) for name in own} for saved in snapshots)
    # The rest counts its samples from 0, which with the same seed would repeat random numbers.
    seed = int(np.random.SeedSequence([state["seed"] or 0, rest["first"]]).generate_state(1)[0])
    changes = {"ranks": ranks(), "shard": now, "rest": rest, "seed": seed, "start": start}
    forgotten: State = {"iterated": None, "last_batch": None, "worker_draws": []}
    return state | loader._shape() | changes | forgotten | {"first_draw": first_draw}
