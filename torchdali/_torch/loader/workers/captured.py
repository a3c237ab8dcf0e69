"""Has the engine make the images of the batches that workers have captured."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cached_property
from typing import Any

import torch

from torchdali._engine.executor import Executor, hand_over
from torchdali._engine.work import Outcome, Work
from torchdali._runtime.batch import Batch
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._torch.capture.packed import Packed
from torchdali._torch.capture.replay import Replayer
from torchdali._torch.loader.runtime import Runtime
from torchdali._torch.loader.workers.upload import start_upload

_MISMATCH = "the installed Pillow or torchvision gives other pixels than torchdali's kernels"


class Arrival:
    """A packed batch in the making.

    Attributes:
        others: the results of its lanes after the first, which is the scheduler's work.
    """

    def __init__(self, packed: Packed, device: torch.device) -> None:
        self.packed = packed
        self.moved: Callable[[], Any] = start_upload(packed.arrive(device), device)
        self.others: list[Future[list[Outcome]]] = []


def are_alike(first: Any, second: Any) -> bool:
    """Whether two batches can be planned together."""
    if not all(isinstance(each, Packed) and len(each.lanes) == 1 for each in (first, second)):
        return False
    (one,), (other,) = first.lanes, second.lanes
    return len(one.places) == len(other.places) and one.sort == other.sort


class Replaying:
    """For one epoch.

    Args:
        layout: of the images in memory.
    """

    def __init__(self, runtime: Runtime, layout: str) -> None:
        self._runtime, self._layout = runtime, layout
        self._cached = runtime.cache.captured if runtime.cache else None
        self._replayer = Replayer(layout, cached=self._cached)

    def start(self, arrivals: Sequence[Arrival]) -> Work | Outcome:
        """For one batch, or for several that are alike."""
        first = arrivals[0].packed
        for lane in first.lanes[1:]:
            work = self._replayer.work([(lane, first.buffer)])
            arrivals[0].others.append(self._runtime.executor.submit(work, 1))
        if not first.lanes:
            return Outcome([])
        return self._replayer.work(
            [(each.packed.lanes[0], each.packed.buffer) for each in arrivals]
        )

    def finish(self, arrival: Arrival, outputs: list[Batch]) -> Any:
        """The batch, on the engine's device."""
        packed, runtime = arrival.packed, self._runtime
        results = [outputs, *(future.result()[0].deliver() for future in arrival.others)]
        for lane in results[1:]:
            hand_over(lane)
        images = packed.images(results, self._replayer)
        if runtime.obstacle or not packed.is_as_expected(images):
            runtime.tally.obstacle = runtime.obstacle = _MISMATCH
            packed.buffer.stop_capture()
            images = self._with_libraries(packed)
        return packed.batch(images, arrival.moved())

    @cached_property
    def _slowly(self) -> tuple[Replayer, Executor]:
        workspace = Workspace(CPU, self._runtime.threads, self._runtime.limits)
        return Replayer(self._layout, with_kernels=False, cached=self._cached), Executor(
            workspace, 1
        )

    def _with_libraries(self, packed: Packed) -> list[torch.Tensor]:
        """For the batches that were under way when the engine's results were found to differ."""
        replayer, executor = self._slowly
        futures = [
            executor.submit(replayer.work([(lane, packed.buffer)]), 1) for lane in packed.lanes
        ]
        images = packed.images([future.result()[0].deliver() for future in futures], replayer)
        return [stack.to(self._runtime.results_device) for stack in images]
