"""What a loader does about bad samples, and its record of those that it has replaced."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from torchdali._runtime.errors import ArgumentError, BadSample, OperatorError
from torchdali._runtime.redaction import MASK, redact, safe_line, safe_text

_log = logging.getLogger("torchdali")


class TooManyBad(OperatorError):
    """Skipping cannot make up for the bad samples."""


class NoStandIn(TooManyBad):
    """All the samples that could replace a bad one are bad too."""


def rows_from(row: int, batch_size: int) -> Iterator[int]:
    """The rows of a row's batch, from that one on. The first good one takes its place."""
    first = row - row % batch_size
    return itertools.chain(range(row, first + batch_size), range(first, row))


def good_rows(count: int, batch_size: int, failures: Iterable[int]) -> np.ndarray:
    """The row to put in each of ``count`` places, given the place of every failure so far."""
    # Each failure in a place shows that one more row from there on is bad.
    bad = {
        row
        for place, times in Counter(failures).items()
        for row in itertools.islice(rows_from(place, batch_size), times)
    }
    rows = np.arange(count)
    for row in bad:
        rows[row] = next((other for other in rows_from(row, batch_size) if other not in bad), row)
    return rows


def _numbered(source: str) -> Iterator[str]:
    yield source
    yield from (f"{source} ({number})" for number in itertools.count(2))


def without_secrets(entries: Iterable[Sequence[str]]) -> dict[str, str]:
    """The reason by source, for pairs of them that a saved state may hold in the open."""
    clean: dict[str, str] = {}
    for source, reason in entries:
        free = (name for name in _numbered(redact(source)) if name not in clean)
        clean[next(free)] = safe_text(reason)
    return clean


class SkipPolicy:
    """Samples are entered when their batch is handed over, so prefetching has no effect on it.

    Attributes:
        skipped: the reason by source, without secrets.
        data_set_size: without it, the default limit grows with the samples that have been seen.
        suspects: the keys of samples that have failed. Next time each is first tried alone, which
            is much cheaper than a batch that fails. That has no effect on results.
    """

    def __init__(self, on_error: str, max_skipped: int | None) -> None:
        if on_error not in ("raise", "skip"):
            raise ArgumentError(f"`on_error` must be 'raise' or 'skip', but is {on_error!r}")
        if max_skipped is not None and not (hasattr(max_skipped, "__index__") and max_skipped >= 0):
            raise ArgumentError(f"`max_skipped` must be a count of samples, but is {max_skipped!r}")
        self.skips, self._max_skipped = on_error == "skip", max_skipped
        self.data_set_size: int | None = None
        self.skipped: dict[str, str] = {}
        self.suspects: set[int] = set()
        # One file may hold many samples, and each of them counts.
        self._keys: dict[str, set[int | str]] = {}
        self._further_samples = 0

    def _listed_as(self, skip: BadSample) -> str:
        """Samples whose URLs differ only under the mask get an entry each."""
        source = redact(skip.source)
        if MASK not in source or skip.key is None:
            return source
        return next(n for n in _numbered(source) if skip.key in self._keys.get(n, [skip.key]))

    def require_few(self, count: int, last: BadSample) -> None:
        limit = self._max_skipped
        if limit is None:
            limit = max((self.data_set_size or last.position) // 100, 10)
        if count > limit:
            raise TooManyBad(
                f"more than {limit} samples are bad, which is what `max_skipped` allows. "
                f"The last is {safe_line(last.source)}: {last.reason}"
            )

    def enter(self, skips: Sequence[BadSample]) -> None:
        """Log those of a batch that are new, or raise if that would be too many."""
        for skip in skips:
            source = self._listed_as(skip)
            is_new, keys = source not in self.skipped, self._keys.get(source, set())
            is_further = bool(keys) and skip.key is not None and skip.key not in keys
            if is_new or is_further:
                self.require_few(len(self.skipped) + self._further_samples + 1, skip)
            self._further_samples += is_further
            if skip.key is not None:
                self._keys.setdefault(source, keys).add(skip.key)
            if is_new:
                self.skipped[source] = safe_text(skip.reason)
                _log.warning("torchdali skipped %s: %s", safe_line(source), safe_line(skip.reason))
