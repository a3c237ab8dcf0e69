"""Gets deferred batches ready to be computed in waves, side by side if they share a decode."""

from collections.abc import Sequence
from functools import partial

from torchdali._graph.call import Call
from torchdali._image.source import SharedSource
from torchdali._runtime import parts, stages
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Allocate, Deferred, Waves
from torchdali._runtime.memory import empty


def prepare(
    outputs: Sequence[Deferred],
    calls: Sequence[Call],
    shared: Sequence[SharedSource],
    waves: int,
    count: int,
    allocate: Allocate,
) -> list[Waves]:
    """For each output, a function that gives one wave of it, made in ``count`` parts.

    The first function computes all the outputs, so it must be called first. ``calls`` made the
    outputs, and get the blame for their errors.
    """
    workspace, size = calls[0].workspace, len(outputs[0]) // waves
    place = outputs[0].device, allocate, workspace
    steps = []
    with stages.Stage(stages.FUSED, workspace.stopwatch):
        for source in shared:
            source.open()
        for output, call in zip(outputs, calls, strict=True):
            with call.reporting():
                compute = output.prepare(waves * count, allocate if count == 1 else empty)
            steps.append((compute, call))
        with calls[0].reporting():
            for source in shared:
                source.close()
    names = [output.sources for output in outputs]
    waiting: dict[int, list[Batch]] = {}

    def compute_part(part: int) -> list[Batch]:
        # If a later output fails, the traceback keeps the earlier ones until their kernels end.
        batches = []
        try:
            for compute, call in steps:
                with call.reporting():
                    batches.append(compute(part))
        finally:
            for source in shared:
                source.release(part, waves * count)
        return batches

    def take(number: int, wave: int) -> Batch:
        if number == 0:
            with stages.Stage(stages.FUSED, workspace.stopwatch):
                waiting[wave] = parts.compute(compute_part, wave, count, *place)
        batch = (waiting.pop(wave) if number == len(steps) - 1 else waiting[wave])[number]
        own = names[number]
        batch.sources = own and own.take(slice(wave * size, (wave + 1) * size))
        return batch

    return [partial(take, number) for number in range(len(outputs))]
