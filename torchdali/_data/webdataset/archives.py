"""Finds the wanted components in each archive of a WebDataset."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from torchdali._data.webdataset.index_file import listed_samples, read_index, require_headers
from torchdali._data.webdataset.samples import Component, Selection, describe, scan_archive
from torchdali._runtime.dtypes import type_name
from torchdali._runtime.strings import LazyNames, StringTable
from torchdali._storage.contents import Contents


class Shard(NamedTuple):
    """For each sample of an archive and each output: a `source_info`, and an offset and a size.

    Attributes:
        index_path: empty unless they are from an index file.
    """

    sources: StringTable
    places: np.ndarray
    index_path: str


@dataclass
class Archives:
    paths: list[str]
    indexes: list[str]
    selection: Selection
    dtypes: list[torch.dtype]
    partial_index: bool

    def index(self, archive: Contents, number: int, checks_all: bool = False) -> Shard:
        """``checks_all``: compare an index file with every header now, and not only a few."""
        # A compressed archive is scanned in any case, because a bomb is found by its headers.
        scanned = scan_archive(archive) if archive.copy else None
        samples, index_path = None, self.indexes[number] if self.indexes else ""
        if index_path:
            samples = read_index(index_path, archive, self.selection.wants, self.partial_index)
        if samples is None:
            samples, index_path = scanned or scan_archive(archive), ""
        chosen = self.selection.choose(archive.path, samples)
        if index_path and checks_all:
            require_headers(index_path, archive, archive.read, (c for c in chosen if c[1]))
        return self._shard(archive.path, chosen, index_path, is_brief=checks_all)

    def count_listed(self, number: int) -> int:
        """By its index file alone."""
        chosen = self.selection.choose(self.paths[number], listed_samples(self.indexes[number]))
        return len(chosen) // len(self.dtypes)

    def _shard(self, path: str, chosen: list[Component], index_path: str, is_brief: bool) -> Shard:
        """``is_brief``: it will not be kept for long, so its names need not be compact."""

        def name(at: int) -> str:
            return describe(path, chosen[at]) if chosen[at][1] else ""

        numbers = range(len(chosen))
        sources = (
            LazyNames(name, np.array(numbers)) if is_brief else StringTable.of(map(name, numbers))
        )
        places = np.array([[c[1] for c in chosen], [c[2] for c in chosen]], np.int64).T
        types, places = self.dtypes, places.reshape(-1, len(self.dtypes), 2)
        if (rest := places[..., 1] % [dtype.itemsize for dtype in types]).any():
            index = int(np.flatnonzero(rest)[0])
            raise ValueError(
                f"{sources[index]} has {chosen[index][2]} bytes, which is not a whole number of "
                f"{type_name(types[index % len(types)])} values"
            )
        return Shard(sources, places, index_path)


def header_misfit(index_path: str) -> str:
    return f"its tar header is damaged, or the index {index_path} does not match the archive"


def names_of(sources: StringTable, sizes: np.ndarray) -> list[StringTable]:
    """Those of the samples, each after its largest component, and then those of each output."""
    count = sizes.shape[1]
    own = sources.take(np.arange(0, len(sources), count) + sizes.argmax(axis=1))
    return [own, *(sources.take(slice(output, None, count)) for output in range(count))]
