"""A loader's iterator."""

from collections.abc import Callable
from concurrent import futures
from contextlib import nullcontext
from numbers import Integral
from traceback import walk_tb
from typing import Any

from typing_extensions import Self

from torchdali._engine.executor import hand_over
from torchdali._engine.scheduler import Scheduler
from torchdali._engine.skipping import NoStandIn, good_rows
from torchdali._engine.work import Outcome, without_buffers
from torchdali._runtime.errors import OperatorError
from torchdali._runtime.redaction import safe_line
from torchdali._torch.loader.source import LoaderSource, Pending

# In place of a batch that has no good sample.
_ALL_BAD = object()


def _release_frames(error: BaseException) -> None:
    """A kept error must not keep the epoch's workers."""
    for frame, _ in [*walk_tb(error.__traceback__)][1:]:
        if frame.f_globals.get("__name__", "").startswith((__package__, Scheduler.__module__)):
            frame.clear()


class Epoch:
    """One pass over a loader. After a batch has failed, the next call gives the next batch."""

    def __init__(self, source: LoaderSource, starts_now: bool) -> None:
        self._source, self._scheduler = source, Scheduler(source)
        self._continuation = source.loader._continuation
        self._timeout = source.loader.timeout or None
        self._bad_spares: set[Integral] = set()
        if starts_now:
            self._scheduler.fill()

    def __del__(self) -> None:
        self._scheduler.cancel()
        self._source.close()

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._source.loader)

    def __next__(self) -> Any:
        own = self._continuation
        draws = own and own.states and (self._source.draws or not self._source.order.delivered)
        try:
            with own.drawing() if own and draws else nullcontext():
                return self._next()
        except BaseException as error:
            _release_frames(error)
            del self
            raise

    def _next(self) -> Any:
        source, scheduler = self._source, self._scheduler
        source.check()
        if source.order.loss:
            raise RuntimeError(f"{source.order.loss}; resume from the loader's state_dict()")
        try:
            outcome, pending = self._in_time(scheduler.wait)
        except StopIteration:
            source.order.is_over = True
            source.close()
            raise
        scheduler.refill()
        try:
            if (batch := self._batch(outcome, pending)) is _ALL_BAD:
                batch = self._from_spares(pending)
        except Exception:
            if not source.order.loss:
                scheduler.pop()
            raise
        scheduler.pop()  # This comes last, so that after Ctrl-C the batch is still due.
        return batch

    def _in_time(self, wait: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return wait(*arguments, timeout=self._timeout)
        except futures.TimeoutError:
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds") from None

    def _batch(self, outcome: Outcome, pending: Pending) -> Any:
        source, rows = self._source, None
        while True:
            if skips := pending.failures + outcome.skips:
                seen = (source.order.delivered + 1) * pending.size
                source.policy.enter([skip._replace(position=seen) for skip in skips])
                if isinstance(outcome.outputs, NoStandIn):
                    return _ALL_BAD
            if places := [skip.position - pending.position for skip in outcome.skips]:
                if places.count(places[-1]) >= pending.size:
                    return _ALL_BAD
                rows = good_rows(pending.size, pending.size, places)
            try:
                hand_over(outputs := outcome.deliver())
                return source.assemble(outputs, pending, rows)
            except OperatorError as error:
                if (bad := source.blame(error, pending, rows)) is None:
                    raise
                outcome.skips.append(bad)
                without_buffers(error)

    def _from_spares(self, pending: Pending) -> Any:
        source = self._source
        for spare in source.spares(pending, [*self._scheduler.tickets()][1:]):
            keys = {index for index in spare if isinstance(index, Integral)}
            if not keys or keys - self._bad_spares:
                group = source.instead_of(pending, spare)
                batch = self._batch(self._in_time(self._scheduler.run_now, group), group.tickets[0])
                if batch is not _ALL_BAD:
                    return batch
                self._bad_spares |= keys
        name, reason = next(reversed(source.policy.skipped.items()))
        raise OperatorError(
            "no good sample was found to replace a bad one. "
            f"The last is {safe_line(name)}: {reason}"
        )
