"""Takes a whole batch of protocol buffers apart at once."""

from __future__ import annotations

import numpy as np

from torchdali._data.containers.records import as_int64, join_ranges
from torchdali._kernels import native
from torchdali._runtime.errors import SampleError

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
# As the index of a field, it gives one that is empty and has the value 0.
ABSENT = -1


class Messages:
    """The fields of some messages of one type, in the order in which they are stored.

    The caller keeps the messages within ``data``.

    Attributes:
        samples: the sample that each message belongs to.
        owners, starts, sizes: for each field, its message, and where its contents are in ``data``.
    """

    def __init__(
        self,
        data: np.ndarray,
        starts: np.ndarray,
        sizes: np.ndarray,
        kind: str,
        samples: np.ndarray | None = None,
        expected_fields: int = 8,
    ) -> None:
        self.data, self._kind = data, kind
        self.samples = np.arange(len(starts)) if samples is None else samples
        table = self._split(as_int64(starts), as_int64(sizes), expected_fields)
        self.owners, self._tags, self.starts, self.sizes, self._values = table

    def _split(self, starts: np.ndarray, sizes: np.ndarray, expected: int) -> np.ndarray:
        """A column for each field, and then one of zeros.

        The rows are: its message, its tag, the start and size of its contents, a varint's value.
        With more than the ``expected`` fields per message it takes a second pass.
        """
        where = self.data.ctypes.data, starts.ctypes.data, sizes.ctypes.data, len(starts)
        capacity = expected * len(starts) + 1
        while True:
            table = np.empty((5, capacity), np.int64)
            found = native.library().split_fields(*where, table.ctypes.data, capacity)
            if found < 0:
                raise self._damaged(~found)
            if found < capacity:
                table[:, found] = 0
                return table[:, : found + 1]
            capacity = found + 1

    def __len__(self) -> int:
        return len(self.samples)

    def _damaged(self, message: int) -> SampleError:
        reason = f"the record is damaged, or is not a {self._kind}"
        return SampleError(int(self.samples[message]), reason)

    def every(self, number: int, wire_type: int = BYTES) -> np.ndarray:
        """The fields with that number."""
        return (self._tags == number << 3 | wire_type).nonzero()[0]

    def one_each(self, fields: np.ndarray) -> np.ndarray:
        """For each message, the last of ``fields`` that is in it."""
        chosen = np.full(len(self), ABSENT)
        chosen[self.owners[fields]] = fields
        return chosen

    def last(self, number: int, wire_type: int = BYTES) -> np.ndarray:
        """For each message, the field that counts if it is not a repeated one."""
        return self.one_each(self.every(number, wire_type))

    def first(self, number: int) -> np.ndarray:
        return self.one_each(self.every(number)[::-1])

    def counts(self, number: int) -> np.ndarray:
        """How many strings or messages each message has in a repeated field."""
        return np.bincount(self.owners[self.every(number)], minlength=len(self))

    def integer(self, number: int, default: int = 0) -> np.ndarray:
        fields = self.last(number, VARINT)
        return np.where(fields == ABSENT, default, self._values[fields])

    def numbers_of(self, fields: np.ndarray) -> np.ndarray:
        return self._tags[fields] >> 3

    def nested(self, fields: np.ndarray, expected_fields: int = 8) -> Messages:
        """The messages that these fields hold."""
        # Without any message, all the fields are absent, and none can get the blame.
        samples = self.samples[self.owners[fields]] if len(self) else np.zeros_like(fields)
        where = self.data, self.starts[fields], self.sizes[fields]
        return Messages(*where, self._kind, samples, expected_fields)

    def equal_to(self, fields: np.ndarray, text: bytes) -> np.ndarray:
        """The positions in ``fields`` of those that hold ``text``."""
        fitting = (self.sizes[fields] == len(text)).nonzero()[0]
        if not text:
            return fitting
        found = join_ranges(self.data, self.starts[fields[fitting]], len(text))
        return fitting[found.view(f"S{len(text)}") == text]

    def _repeated(self, number: int, wire_type: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The messages, sizes and joined contents of fields. Packed or not, these are the same."""
        tags, tag = self._tags, number << 3
        fields = ((tags == tag | wire_type) | (tags == tag | BYTES)) & (self.sizes > 0)
        sizes = self.sizes[fields]
        return self.owners[fields], sizes, join_ranges(self.data, self.starts[fields], sizes)

    def _totals(self, owners: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.bincount(owners, counts, len(self)).astype(np.int64)

    def floats(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """All values of a repeated field, and how many each message has."""
        owners, sizes, joined = self._repeated(number, FIXED32)
        if (uneven := sizes & 3).any():
            raise self._damaged(owners[uneven.argmax()])
        return joined.view(np.float32), self._totals(owners, sizes >> 2)

    def integers(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The same for varints, as int64."""
        owners, sizes, joined = self._repeated(number, VARINT)
        is_last, field_ends = joined < 128, sizes.cumsum() - 1
        if not (complete := is_last[field_ends]).all():
            raise self._damaged(owners[complete.argmin()])
        # A varint's last byte is its highest, so it is built up from there.
        lasts = is_last.nonzero()[0]
        values = joined[lasts].astype(np.int64)
        longer = np.arange(len(lasts))
        for back in range(1, 11):
            longer = longer[~is_last[lasts[longer] - back]]
            if not len(longer):
                counts = np.diff(lasts.searchsorted(field_ends), prepend=-1)
                return values, self._totals(owners, counts)
            values[longer] = values[longer] << 7 | joined[lasts[longer] - back] & 127
        raise self._damaged(owners[field_ends.searchsorted(lasts[longer[0]])])
