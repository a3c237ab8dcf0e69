"""Makes one rank's pipeline with the user's function, and chooses its seed."""

import inspect
from collections.abc import Callable

import numpy as np

from torchdali._data.reader import Reader
from torchdali._engine.pipeline import Pipeline
from torchdali._engine.program import seeds_of
from torchdali._engine.saving.checkpoints import reader_steps
from torchdali._engine.saving.states import State
from torchdali._runtime.errors import ArgumentError
from torchdali._torch.lightning.shards import Share

# No rank has this number.
_RESHARDED = 2**32


def seed_of_rank(seed: int, rank: int) -> int:
    return int(np.random.SeedSequence([seed, rank]).generate_state(1)[0])


def seed_after_resharding(seed: int) -> int:
    """With smaller shards a rank counts fewer samples, and would repeat its random numbers."""
    return seed_of_rank(seed, _RESHARDED)


def seeds_of_readers(pipe: Pipeline, seed: int | None = None) -> list[int]:
    """Those that they have, or else would have in a pipeline with that seed."""
    program = pipe._work_source.program
    steps = [step for step, _ in reader_steps(program)]
    if seed is None:
        return [step.seed for step in steps]
    seeds = seeds_of([step.node for step in program.steps], seed)
    return [seeds[step.node] for step in steps]


def make_pipeline(
    factory: Callable[..., Pipeline],
    share: Share,
    seed: int,
    evaluates: bool,
    pads: bool,
    readers: State | None,
) -> tuple[Pipeline, bool]:
    """Also returns whether the order of its samples follows from ``seed`` alone.

    Args:
        readers: a state whose readers the pipeline's are to follow.
    """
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
    follows_seed = pipe._built is None and pipe.seed is None
    if pipe._built is None:
        pipe._settings.update(
            settings, device_id=device_id, seed=seed if pipe.seed is None else pipe.seed
        )
        pipe._readers_as_in = readers
        pipe._define()
        for node in pipe._recorded:
            if isinstance(reader := node.operator, Reader):
                follows_seed &= not reader.random_shuffle or reader.seed in (None, -1)
                if share.is_past or not reader.has("shard_id", "num_shards"):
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
    return pipe, follows_seed
