"""What the readers of videos and of folders of frames share."""

from typing import ClassVar

import numpy as np

from torchdali._data.reader import Dataset, Reader
from torchdali._graph.arguments import Count
from torchdali._runtime.batch import starts_of
from torchdali._runtime.strings import StringTable


class ClipReader(Reader):
    """A reader whose samples are sequences of frames, cut from longer streams."""

    sequence_length: Count
    stride: Count = 1

    devices: ClassVar[tuple[str, ...]] = ("cpu", "gpu")

    def check(self) -> None:
        super().check()
        if self.cache is not None:
            raise ValueError("`cache` is not supported, because this reader gives decoded frames")

    @property
    def span(self) -> int:
        """How many frames a sequence covers from its first to its last."""
        return (self.sequence_length - 1) * self.stride + 1


def whole_clips(lengths: np.ndarray, span: int, step: int) -> np.ndarray:
    """How many clips that need ``span`` frames fit into streams of these lengths."""
    return np.maximum((lengths - span) // step + 1, 0)


class Clips(Dataset):
    """Records that are numbered through streams, of which each has ``counts`` clips."""

    def __init__(self, counts: np.ndarray, stream_names: StringTable) -> None:
        self._firsts = starts_of(counts)
        self.names = StringTable(stream_names.blob, stream_names.starts.repeat(counts))

    def locate(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The stream of each record, and which of its clips it is."""
        streams = self._firsts.searchsorted(records, "right") - 1
        return streams, records - self._firsts[streams]
