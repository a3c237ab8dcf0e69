"""The reader of MXNet's RecordIO files."""

from collections.abc import Sequence

from torchdali._data.containers.reader import ContainerReader, Records, as_paths
from torchdali._data.reader import Dataset
from torchdali._data.recordio.index import RecordIoIndex, parse_images
from torchdali._graph.arguments import Path
from torchdali._graph.source import Setup
from torchdali._storage.contents import ContainerFiles


class MXNet(ContainerReader, path="readers.MXNet", aliases=("MXNetReader",)):
    """Reads RecordIO files. Returns encoded images, and a float32 vector of each one's labels.

    Args:
        path: one or more .rec files, which may be compressed.
        index_path: one .idx file whose offsets run through all of them, or one for each. Without
            it the index is built in memory. Records come in the order in which they are stored.
        partial_index: whether an index may leave out one run of records, as a cut-off one does.

    Sharding, shuffling and ``cache`` are as for ``readers.file``.
    """

    index_path: Path | Sequence[Path] | None = None
    partial_index: bool = False

    combines_shuffles = True

    def output_count(self) -> int:
        return 2

    def check(self) -> None:
        super().check()
        files, indexes = len(as_paths(self.path)), len(as_paths(self.index_path))
        if indexes not in (0, 1, files):
            raise ValueError(f"there are {indexes} index files for {files} RecordIO files")

    def index(self, setup: Setup) -> Dataset:
        files = ContainerFiles(as_paths(self.path), setup.workspace.limits)
        index = RecordIoIndex(files, as_paths(self.index_path), self.partial_index)
        return Records(index, parse_images)
