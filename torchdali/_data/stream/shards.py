"""What a format tells a stream about its files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from torchdali._data.stream.blocks import Block
from torchdali._data.stream.in_files import InFiles
from torchdali._runtime.batch import Batch
from torchdali._runtime.limits import Limits
from torchdali._storage import storage
from torchdali._storage.fetcher import Fetcher

_Head = TypeVar("_Head")
# In place of the number of samples of a file that is one block, and has not been read yet.
UNCOUNTED = -1
# While one request is tried again, the others have to go on.
DOWNLOADS_AT_ONCE = 64
# A file and a block of it.
Place = tuple[int, int]


class Shards(ABC):
    """The files of a data set, each a series of blocks. All methods may run on any thread."""

    # How many files have their blocks shuffled together, if it takes requests to find them.
    files_at_once: ClassVar[int | None] = None
    # Whether their samples can be counted without reading them.
    counts_quickly: ClassVar[bool] = True
    # The buffer may hold this many times the usual number of blocks.
    buffer_factor: ClassVar[int] = 1
    # Whether `load_together` is worth a try.
    loads_together = False
    # Set if blocks may leave cells in their files.
    in_files: InFiles | None = None

    def __init__(self, paths: Sequence[str], fetcher: Fetcher, limits: Limits) -> None:
        self.paths, self.fetcher, self.limits = [*map(storage.absolute, paths)], fetcher, limits
        self._usual_block_bytes = 0

    @abstractmethod
    def layouts(self, files: Sequence[int]) -> list[np.ndarray]:
        """For each of the files, how many samples each block has, or ``[UNCOUNTED]``."""

    @abstractmethod
    def block_bytes(self, file: int) -> int:
        """About how much memory its largest block takes."""

    @abstractmethod
    def load(self, file: int, block: int) -> Block: ...

    def load_together(self, places: list[Place], threads: int) -> dict[Place, Block]:
        """Those of the blocks that the helper's threads can load, with little work in Python."""
        return {}

    def counted_layouts(self, known: Mapping[int, int]) -> list[np.ndarray]:
        """Those of all files, whatever it takes. Some files' numbers of samples are ``known``."""
        return self.layouts(range(len(self.paths)))

    def each(self, task: Callable[[int], Any], files: Sequence[int]) -> list[Any]:
        if storage.is_url(self.paths[0]):
            return storage.concurrently(task, files, threads=DOWNLOADS_AT_ONCE)
        return [*map(task, files)]

    def parse(self, columns: list[Batch]) -> list[Batch]:
        """The reader's outputs, given a batch of each column of the blocks."""
        return columns

    def sampled_files(self) -> list[int]:
        return sorted({0, len(self.paths) // 2, len(self.paths) - 1})

    def usual_block_bytes(self) -> int:
        if not self._usual_block_bytes:
            self._usual_block_bytes = max(1, *self.each(self.block_bytes, self.sampled_files()))
        return self._usual_block_bytes


def miscounted(path: str, found: int, counted: int) -> ValueError:
    return ValueError(
        f"{path} has {found} samples, but {counted} were counted. It may have changed; or if its "
        "index leaves some out, such as links, give no index or set `stream=False`"
    )


class Recent(Generic[_Head]):
    """What ``read`` has given for the last few files. Unlike ``lru_cache``, it holds no method."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._kept: dict[int, _Head] = {}

    def get(self, file: int, read: Callable[[int], _Head]) -> _Head:
        if (head := self._kept.get(file)) is None:
            head = self._kept[file] = read(file)
            for oldest in [*self._kept][: -self.count]:
                self._kept.pop(oldest, None)
        return head
