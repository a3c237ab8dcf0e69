"""TFRecord files as a stream."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from torchdali._data.stream.blocks import Block, Cells
from torchdali._data.stream.containers import Containers, Located
from torchdali._data.stream.picking import gathered
from torchdali._data.tfrecord import index
from torchdali._data.tfrecord.feature_names import check_names, spread
from torchdali._data.tfrecord.features import Feature, parse_examples
from torchdali._runtime.batch import Batch
from torchdali._runtime.limits import Limits
from torchdali._runtime.strings import LazyNames
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage.contents import Contents
from torchdali._storage.fetcher import Fetcher


def _probes(block: Block) -> Iterator[Batch]:
    workspace = Workspace(CPU, 1)
    return (gathered(block.table[row], block.kinds, workspace)[0] for row in spread(len(block)))


class TFRecordShards(Containers):
    """A block's one column is its records, which are verified and parsed a batch at a time."""

    def __init__(
        self,
        paths: tuple[Sequence[str], Sequence[str]],
        features: dict[str, Feature],
        is_partial: bool,
        fetcher: Fetcher,
        limits: Limits,
    ) -> None:
        super().__init__(*paths, fetcher, limits)
        self._features, self._is_partial, self._has_good_names = features, is_partial, False

    def is_plain(self, head: bytes) -> bool:
        return index.is_plain(head)

    def count_listed(self, file: int) -> int:
        return index.read_index(self.index_paths[file]).shape[1]

    def locate(self, contents: Contents, file: int) -> Located:
        index_path, path = self.index_paths[file] if self.index_paths else "", contents.path
        starts, sizes = index.find_records(contents, index_path, self._is_partial)
        names = LazyNames(lambda start: f"{path} at index {start}", starts)
        return Located(starts[:, None], sizes[:, None], [names])

    def block_of(self, file: int, samples: Located, data: np.ndarray, is_whole: bool) -> Block:
        records = Cells.within(data, samples.starts[:, 0], samples.sizes)
        return Block.of([records], samples.names, len(data))

    def vet(self, file: int, block: Block, others: Iterable[Block]) -> None:
        if len(block) and not self._has_good_names:
            probes = chain.from_iterable(map(_probes, chain([block], others)))
            check_names(self.paths[file], probes, self._features)
            self._has_good_names = True

    def parse(self, columns: list[Batch]) -> list[Batch]:
        (records,) = columns
        cause = ", or its index does not match the file" * bool(self.index_paths)
        index.verify(records, None, lambda _: f"the record is damaged{cause}")
        return parse_examples(records.data, *index.unframe(records), self._features)
