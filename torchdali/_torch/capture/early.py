"""Replays images during the fetch, if their files are much larger than they are.

Otherwise each batch that is under way would hold all its files, which for photographs takes several
times the memory that torch's loader needs. It is for the CPU, where any process has the engine.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from torchdali._engine.executor import Executor
from torchdali._runtime import profile
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._torch.capture.buffers import Buffer
from torchdali._torch.capture.fetch import Fetch, fetching
from torchdali._torch.capture.lanes import Contents, sort_into_lanes
from torchdali._torch.capture.packed import are_as_expected, expected_of
from torchdali._torch.capture.replay import Replayer
from torchdali._torch.capture.tensors.expression import Call, Images, Known, Operand


def _deferred_images(fetch: Fetch) -> Iterator[Images]:
    """Those that the tensors which the dataset still holds are made of."""
    buffers = (reference() for reference in fetch.buffers)
    waiting, seen = [buffer.content for buffer in buffers if buffer is not None], set()
    while waiting:
        if id(node := waiting.pop()) in seen:
            continue
        seen.add(id(node))
        if type(node) is Images:
            yield node
        elif type(node) is Call:
            waiting += [each.expression for each in node.arguments if type(each) is Operand]


def _is_worth_it(images: Images) -> bool:
    """Early results are copied several times, which only pays if they are much the smaller."""
    height, width = images.records[0].size
    least = 3 * images.channels * height * width * images.dtype.itemsize
    return all(
        record.steps is not None and not callable(file := record.source.data) and len(file) > least
        for record in images.records
    )


class EarlyReplay(Shared):
    """The training process makes it, and each worker has a copy.

    Args:
        threads: of this process.
        checks: whether to compare the first images with those of the libraries themselves.
    """

    def __init__(self, threads: int, checks: bool) -> None:
        self._threads, self._checks = threads, checks
        self._differs = False
        self.most_bytes = threads * profile.of(CPU).most_part_bytes

    @cached_property
    def _engine(self) -> tuple[Replayer, Executor]:
        return Replayer("CHW"), Executor(Workspace(CPU, self._threads), 1)

    def __call__(self, fetch: Fetch) -> int:
        """Returns how many files it has replayed."""
        chosen = [] if self._differs else [*filter(_is_worth_it, _deferred_images(fetch))]
        if not chosen:
            return 0
        contents, (replayer, executor) = Contents(), self._engine
        lanes, runs = sort_into_lanes([(each.records, each.channels) for each in chosen], contents)
        contents.write((buffer := Buffer(np.empty(contents.size, np.uint8))).array)
        with fetching(None):
            for lane in lanes:
                lane.arrive(buffer.array)
            # On the engine's own thread, the dataset's settings of torch have no effect.
            futures = [executor.submit(replayer.work([(lane, buffer)]), 1) for lane in lanes]
            results = [future.result()[0].outputs for future in futures]
            made = [outputs for outputs in results if isinstance(outputs, list)]
            if len(made) < len(results):  # Raised here, the error would be another sample's.
                return 0
            stacks = replayer.stacks(made, runs)
            if self._checks:
                self._differs = not are_as_expected(stacks, expected_of(chosen))
                self._checks = False
        if self._differs:  # The training process will find that too, and give up capture.
            return 0
        sources = {record.source for images in chosen for record in images.records}
        for images, stack in zip(chosen, stacks, strict=True):
            images.records = tuple(Known(image, image.shape) for image in stack)
        return len(sources)
