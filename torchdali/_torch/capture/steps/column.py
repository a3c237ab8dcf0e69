"""The same kind of step of many images, as a function that replays it gets it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from torchdali._torch.transforms.spec import ImageSpec
from torchdali._torch.transforms.trace import Trace


@dataclass
class Column:
    """It has a row for each image. One that is not active in the trace repeats another's row.

    Attributes:
        numbers: float64.
        spans: where each image's data starts in ``buffer``, and its length.
    """

    numbers: np.ndarray
    buffer: np.ndarray | None = None
    spans: np.ndarray | None = None

    def whole(self, first: int, count: int) -> np.ndarray:
        """Some neighbouring numbers of each image, as integers."""
        return self.numbers[:, first : first + count].astype(np.int64)

    def data(self) -> np.ndarray:
        """An array of objects, with each image's bytes as an array."""
        assert self.buffer is not None and self.spans is not None
        pieces = (self.buffer[at : at + length] for at, length in self.spans.tolist())
        return np.fromiter(pieces, object, len(self.spans))


@contextmanager
def as_pillow(trace: Trace) -> Iterator[None]:
    """Edits that are added in here have Pillow's arithmetic. The others have that of tensors."""
    spec, trace.spec = trace.spec, ImageSpec.pillow(3)
    yield
    trace.spec = spec
