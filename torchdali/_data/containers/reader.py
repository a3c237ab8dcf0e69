"""What the readers of container files share."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from torchdali._data.containers.records import RecordIndex
from torchdali._data.reader import Dataset, Reader
from torchdali._graph.arguments import Paths, as_tuple
from torchdali._graph.call import Call
from torchdali._runtime.batch import Batch
from torchdali._runtime.strings import LazyNames
from torchdali._runtime.workspace import Workspace
from torchdali._storage.batches import Watch


class Records(Dataset):
    holds_images = True

    def __init__(self, index: RecordIndex, parse: Callable[[Batch], list[Batch]]) -> None:
        self.names = LazyNames(index.describe, np.arange(len(index)))
        self._index, self._parse = index, parse

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        return self._index.read(records, workspace)

    def watch(self) -> Watch:
        return self._index.files.watch(self._index.file_numbers)

    def outputs(self, records: np.ndarray, contents: Batch, call: Call) -> list[Batch]:
        return self._parse(contents)


def as_paths(value: Any) -> list[str]:
    return [] if value is None else [*map(os.fspath, as_tuple(value))]


class ContainerReader(Reader):
    path: Paths
