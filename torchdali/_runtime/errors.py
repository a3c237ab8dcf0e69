"""The library's exceptions."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from torchdali._runtime.redaction import redact, safe_line, safe_text

# These are nobody's fault, so they pass through operators as they are.
INTERRUPTIONS = torch.OutOfMemoryError, MemoryError, CancelledError
_LIBRARY_FOLDERS = tuple(
    os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), torch.nn.__file__)
)


def users_line() -> tuple[str, int]:
    """The file and line of the innermost caller outside this library."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


class Note(Exception):
    """Python 3.10 prints no notes, so there a note is shown as the error's first cause."""


def add_note(error: BaseException, note: str) -> None:
    """Add a text that tracebacks show with the error."""
    if sys.version_info >= (3, 11):
        error.add_note(note)
    else:
        vars(error).setdefault("__notes__", []).append(note)
        chain = [error]
        while (link := _shown_cause(chain[-1])) is not None and link not in chain:
            chain.append(link)
        chain[-1].__cause__ = Note(note)


def _shown_cause(error: BaseException) -> BaseException | None:
    return error.__cause__ if error.__suppress_context__ else error.__context__


class _Redacted(Exception):
    """Whoever writes the message may put any path or URL in it."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*(safe_text(a) if isinstance(a, str) else a for a in arguments))


class ArgumentError(_Redacted, ValueError, RuntimeError):
    """An argument has a value that cannot be used.

    It is also a ``RuntimeError`` because that is what DALI programs catch.
    """


class BadSample(NamedTuple):
    """A sample that failed.

    Attributes:
        position: how many samples its pipeline made before it.
        key: which of the data set it is, if that is known. Many may share a ``source``.
    """

    position: int
    source: str
    reason: str
    key: int | str | None = None


class OperatorError(_Redacted, RuntimeError):
    """An operator failed. The message names it, the user's line and, if known, the sample."""

    _bad_sample: BadSample | None = None


def bad_sample_of(error: object) -> BadSample | None:
    return error._bad_sample if isinstance(error, OperatorError) else None


class SampleError(ValueError):
    """One sample of a batch cannot be processed. The graph layer adds where it came from."""

    # Whether the fault is this sample's, and not just as well another's. Only then is it skipped.
    is_certain = True

    def __init__(self, index: int, reason: str, source: str = "") -> None:
        reason, source = safe_line(reason), redact(source)
        super().__init__(index, reason, source)
        self.index, self.reason, self.source = index, reason, source

    def __str__(self) -> str:
        return self.reason


def require(valid: np.ndarray | np.bool_, reason: Callable[[int], str]) -> None:
    """Raise for the first sample that has a false entry in its row of ``valid``."""
    if not valid.all():
        index = int(np.argmin(valid.reshape(np.shape(valid)[0], -1).all(axis=1)))
        raise SampleError(index, reason(index))


def require_values(valid: np.ndarray, rule: str, values: np.ndarray) -> None:
    """The same with the usual reason: the rule, and the sample's row of ``values``."""
    require(valid, lambda index: f"{rule}, but is {np.asarray(values[index]).tolist()}")


def require_each(valid: np.ndarray, owners: np.ndarray, reason: Callable[[int], str]) -> None:
    """The same for rows, such as boxes, that belong to the samples ``owners``."""
    if not valid.all():
        row = int(np.argmin(valid.reshape(len(valid), -1).all(axis=1)))
        raise SampleError(int(owners[row]), reason(row))


def require_alike(kinds: Sequence[Any] | np.ndarray, reason: Callable[[Any, Any], str]) -> None:
    """Blame a sample that differs from most others. ``reason`` gets its kind and theirs."""
    if isinstance(kinds, np.ndarray):
        if (kinds == kinds[:1]).all():
            return
        kinds = kinds.tolist() if kinds.ndim == 1 else [*map(tuple, kinds.tolist())]
    if len(counts := Counter(kinds).most_common(2)) > 1:
        (usual, most), (_, fewer) = counts
        index = next(index for index, kind in enumerate(kinds) if kind != usual)
        error = SampleError(index, reason(kinds[index], usual))
        error.is_certain = most > fewer
        raise error


@contextmanager
def blaming_rows_of(records: np.ndarray, some: np.ndarray) -> Iterator[None]:
    """An error about one of ``some`` becomes one about that record's first row in ``records``."""
    try:
        yield
    except SampleError as error:
        error.index = int(np.argmax(records == some[error.index]))
        raise
