"""Lets an iterator start before its reader has counted its samples."""

import warnings
from typing import Any

from torchdali._data.reader import ReaderFeed
from torchdali._engine.epochs import LastBatchPolicy, ReaderEpochs
from torchdali._runtime.errors import users_line


class UncountedEpochs(ReaderEpochs):
    """Those of one reader that would have to read all its files to count.

    Until the first epoch nears its end, it is enough to know that more samples follow. By then the
    reader has seen every file. Whatever needs the size before that has the samples counted.
    """

    def __init__(self, reader: ReaderFeed, batch_size: int, policy: LastBatchPolicy) -> None:
        self._uncounted: ReaderFeed | None = reader
        self._step, self._policy, self.taken, self.has_started = batch_size, policy, 0, False

    def __getattr__(self, name: str) -> Any:
        """For all that the base class would have set."""
        if name.startswith("__") or name == "_uncounted" or self._uncounted is None:
            raise AttributeError(name)
        counted = ReaderEpochs([self._uncounted.meta()], self._step, self._policy)
        vars(self).update(vars(counted) | vars(self), _uncounted=None)
        if advice := self.advice():
            warnings.warn_explicit(advice, UserWarning, *users_line())
        return getattr(self, name)

    def _surely_has(self, samples: int) -> bool:
        return self._uncounted is not None and self._uncounted.has_at_least(samples)

    @property
    def is_over(self) -> bool:
        return not self._surely_has(self.taken + 1) and super().is_over

    @property
    def drops_next(self) -> bool:
        return not self._surely_has(self.taken + self._step) and super().drops_next

    def kept(self) -> list[int]:
        return [self._step] if self._surely_has(self.taken) else super().kept()

    def advice(self) -> str | None:
        return super().advice() if self._uncounted is None else None
