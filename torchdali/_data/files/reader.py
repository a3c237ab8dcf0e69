"""Reading whole files."""

import itertools
import os

import numpy as np
import torch

from torchdali._data.files.folders import MEDIA_FILTERS, FileIndex, scan_folders
from torchdali._data.files.globs import require_all_match
from torchdali._data.files.listed import ListedFiles, NamedFilesReader, check_labels
from torchdali._data.files.lists import read_file_list
from torchdali._data.files.walk import Walk
from torchdali._data.reader import Dataset
from torchdali._graph.arguments import Ints, Strings, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._graph.source import Setup
from torchdali._runtime.batch import Batch
from torchdali._runtime.strings import StringTable
from torchdali._storage.batches import WholeFiles


class _Files(ListedFiles):
    reads_images = True

    def __init__(self, index: FileIndex) -> None:
        super().__init__(index.root, index.names)
        self.classes, self._labels = index.classes, index.labels
        self.annotations = (index.labels,)

    def outputs(self, records: np.ndarray, contents: Batch, call: Call) -> list[Batch]:
        return [contents, Batch.from_numpy(self._labels[records, None])]


class File(NamedFilesReader, path="readers.File", aliases=("FileReader",)):
    """Reads files. Returns their bytes, and int32 labels of shape (1,).

    Any path may be an fsspec URL.

    Args:
        file_root: alone, a folder with one subfolder per class, each read to any depth and
            labelled in bytewise order; a folder that holds the files itself gives label 0. Hidden
            folders and litter such as ``__MACOSX`` and ``._a.jpg`` are passed over. With
            ``file_list`` or ``files``, what names are relative to.
        file_list: a text file with a name and a label on each line, or a CSV file of them. If
            there is a ``file_root``, the files must lie within it.
        files, labels: names, and their labels; by default their positions.
        file_filters, dir_filters: glob patterns for the files and class folders of ``file_root``.
        random_shuffle: read each shard in a new random order every time.
        shuffle_after_epoch: deal the whole data set out to the shards anew for every epoch.
        shard_id, num_shards: read one part of the data set, and the next part in the next epoch,
            unless ``stick_to_shard`` is set.
        pad_last_batch: repeat a shard's last sample until all shards have the same whole number
            of batches.
        cache: keep the bytes in "gpu" or "host" memory, so that later epochs skip the disk.
        cache_bytes: the cache's limit. What does not fit is read as usual.
    """

    labels: Ints | None = None
    file_filters: Strings = MEDIA_FILTERS
    dir_filters: Strings | None = None
    case_sensitive_filter: bool = False

    def output_count(self) -> int:
        return 2

    def check(self) -> None:
        super().check()
        for name in ("file_filters", "dir_filters"):
            if self.has(name) and not all(as_tuple(getattr(self, name)) or [""]):
                raise ValueError(f"`{name}` must be patterns that are not empty")
        if self.labels is not None:
            check_labels(as_tuple(self.labels), "files", len(as_tuple(self.files or ())))

    def index(self, setup: Setup) -> Dataset:
        root = os.fspath(self.file_root or "")
        filters, case_sensitive = as_tuple(self.file_filters), self.case_sensitive_filter
        folders = None if self.dir_filters is None else as_tuple(self.dir_filters)
        if self.files is not None:
            names = StringTable.of(map(os.fspath, as_tuple(self.files)))
            labels = range(len(names)) if self.labels is None else as_tuple(self.labels)
            index = FileIndex(root, names, np.array(labels, np.int32))
        elif self.file_list is not None:
            index = read_file_list(os.fspath(self.file_list), root)
        else:
            return _Files(scan_folders(Walk(root, filters, case_sensitive), folders))
        if self.has("file_filters"):
            files = map(os.path.basename, index.names)
            require_all_match("file_filters", files, filters, case_sensitive)
        if folders:
            tops = (os.path.normpath(name).partition(os.sep)[0] for name in index.names)
            require_all_match("dir_filters", tops, folders, case_sensitive)
        return _Files(index)


class Read(Operator, path="io.file.Read"):
    """Reads the files whose paths or URLs are given as 1-D arrays of bytes."""

    inputs = ("filepaths",)
    devices = ("cpu",)
    sample_rank = 1
    samplewise = True
    ignored_arguments = ("dont_use_mmap", "use_o_direct")

    def run(self, call: Call, filepaths: Batch) -> Batch:
        if filepaths.ndim != 1 or filepaths.dtype not in (torch.uint8, torch.int8):
            raise TypeError(
                "a path is a 1-D array of bytes, such as np.frombuffer(path.encode(), np.uint8)"
            )
        letters, ends = filepaths.elements().tobytes(), filepaths.sizes.cumsum().tolist()
        # Paths that were padded to one length end in zeros.
        paths = (letters[start:end].rstrip(b"\0") for start, end in itertools.pairwise([0, *ends]))
        return WholeFiles("", StringTable.of(paths)).read(slice(None), call.workspace)
