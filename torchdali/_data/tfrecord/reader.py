"""The reader of TFRecord files."""

from collections.abc import Sequence
from typing import Any

from torchdali._data.containers.reader import Records, as_paths
from torchdali._data.reader import Dataset
from torchdali._data.stream.containers import Containers
from torchdali._data.stream.optional import MayStream
from torchdali._data.tfrecord.feature_names import check_names, probes_of
from torchdali._data.tfrecord.features import Feature, parse_examples
from torchdali._data.tfrecord.index import TFRecordIndex, unframe
from torchdali._data.tfrecord.stream import TFRecordShards
from torchdali._graph.arguments import Path, Paths
from torchdali._graph.source import Setup
from torchdali._runtime.batch import Batch
from torchdali._storage.contents import ContainerFiles
from torchdali._storage.fetcher import Fetcher


class TFRecord(MayStream, path="readers.TFRecord", aliases=("TFRecordReader",)):
    """Reads TensorFlow's Examples. Returns a dict with the keys of ``features``.

    Args:
        path: one or more TFRecord files, which may be compressed. Each record's checksums are
            verified, unless its writer left both at zero.
        index_path: an index file for each. Without them the index is built in memory.
        features: by name, each a ``tfrecord.FixedLenFeature`` or ``tfrecord.VarLenFeature``.
        partial_index: whether an index may leave out one run of records, as a cut-off one does.
        stream, shard_by, shuffle_blocks, disk_cache, disk_cache_bytes: as in
            ``readers.webdataset``.

    Sharding, shuffling and ``cache`` are as for ``readers.file``.
    """

    path: Paths
    index_path: Path | Sequence[Path] | None = None
    features: dict[str, Any] | None = None
    partial_index: bool = False

    positional = ("path", "index_path", "features")
    ignored_arguments = ("use_o_direct",)

    def output_count(self) -> int:
        return len(self.features or ())

    def returns_list(self) -> bool:
        return True

    def check(self) -> None:
        super().check()
        files, indexes = len(as_paths(self.path)), len(as_paths(self.index_path))
        if indexes not in (0, files):
            raise ValueError(f"there are {indexes} index files for {files} TFRecord files")
        if not self.features:
            raise ValueError("give `features`")
        for name, feature in self.features.items():
            if not isinstance(name, str) or not isinstance(feature, Feature):
                raise TypeError(
                    f"{self.title()}: `features` maps names to torchdali.tfrecord.FixedLenFeature "
                    f"or VarLenFeature, but has {name!r}: {feature!r}"
                )

    def record(self, *inputs: Any) -> Any:
        # The caller may change its dict before the pipeline is built.
        self.features = dict(self.features or {})
        return dict(zip(self.features, super().record(*inputs), strict=True))

    def files(self) -> list[str]:
        return as_paths(self.path)

    def containers(self, setup: Setup, fetcher: Fetcher) -> Containers:
        paths, limits = (self.files(), as_paths(self.index_path)), setup.workspace.limits
        return TFRecordShards(paths, self.features or {}, self.partial_index, fetcher, limits)

    def index(self, setup: Setup) -> Dataset:
        def parse(contents: Batch) -> list[Batch]:
            return parse_examples(contents.data, *unframe(contents), self.features or {})

        files = ContainerFiles(as_paths(self.path), setup.workspace.limits)
        index = TFRecordIndex(files, as_paths(self.index_path), self.partial_index)
        check_names(files.paths[0], probes_of(index), self.features or {})
        return Records(index, parse)
