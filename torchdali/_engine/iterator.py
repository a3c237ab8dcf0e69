"""Iterates over pipelines an epoch at a time."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from PIL.Image import Image
from typing_extensions import Self

from torchdali._engine.epochs import LastBatchPolicy, SizedEpochs, reader_epochs
from torchdali._engine.pipeline import Pipeline
from torchdali._engine.saving import resharding
from torchdali._engine.saving.checkpoints import is_between_epochs, parse
from torchdali._engine.saving.states import State, has_form
from torchdali._engine.shortcuts.uncounted import UncountedEpochs
from torchdali._engine.skipping import TooManyBad
from torchdali._engine.statistics import Stats
from torchdali._engine.trainers import (
    called_by_lightning,
    lightning_has_ended_the_epoch,
    recount_lightnings_epoch,
)
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import ArgumentError, bad_sample_of, users_line
from torchdali._showing.grid import Destination

_AUTO_RESET = {None: False, False: False, "no": False, True: True, "yes": True}
_STATE_FORM = {"pipelines": [dict], "epoch_is_left": bool}


def _end_of_last_epoch(state_dict: Any) -> int | None:
    """The position of an iterator's state, unless that is damaged or in the middle of an epoch."""
    if state_dict == {}:  # of a pipeline in debug mode
        return 0
    if not has_form(state_dict, _STATE_FORM):
        return None
    first = parse(state_dict["pipelines"][0]) if state_dict["pipelines"] else {}
    if not (state_dict["epoch_is_left"] or is_between_epochs(first.get("iterator"))):
        return None
    return first["progress"]["position"] if first else 0


def _checkpoints_in(state_dict: Any) -> list[State]:
    if not has_form(state_dict, _STATE_FORM):
        raise ArgumentError(f"this is not an iterator's state: {state_dict!r:.80}")
    if not state_dict["pipelines"]:
        raise ArgumentError("the state is from debug mode, which has no checkpoints")
    return [*map(parse, state_dict["pipelines"])]


class EpochIterator:
    """The part of the framework iterators that does not depend on what a step looks like."""

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        size: int,
        reader_name: str | None,
        auto_reset: str | bool | None,
        fill_last_batch: bool | None,
        last_batch_padded: bool,
        last_batch_policy: LastBatchPolicy,
        prepare_first_batch: bool,
    ) -> None:
        self._pipes = [pipelines] if isinstance(pipelines, Pipeline) else list(pipelines)
        if len({pipe.batch_size for pipe in self._pipes}) != 1:
            raise ArgumentError("give one or more pipelines, all with the same batch size")
        if auto_reset not in _AUTO_RESET:
            raise ArgumentError(
                f"`auto_reset` must be a bool, 'yes' or 'no', but is {auto_reset!r}"
            )
        if fill_last_batch is not None:
            last_batch_policy = LastBatchPolicy.FILL if fill_last_batch else LastBatchPolicy.PARTIAL
        if not isinstance(last_batch_policy, LastBatchPolicy):
            raise TypeError(f"`last_batch_policy` must be a LastBatchPolicy: {last_batch_policy!r}")
        if size == 0 or (reader_name and (size > 0 or last_batch_padded)):
            raise ArgumentError(
                "give either `reader_name`, or a `size` that is not 0 and `last_batch_padded`"
            )
        self._auto_reset = _AUTO_RESET[auto_reset]
        for pipe in self._pipes:
            pipe.build()
        self.batch_size = int(self._pipes[0].batch_size)
        self._reader_name, self._last_batch_policy = reader_name, last_batch_policy
        self._sizing = int(size), last_batch_padded
        self._epochs = self._new_epochs()
        if advice := self._epochs.advice():
            warnings.warn_explicit(advice, UserWarning, *users_line())
        self._epochs_done = self._steps_done = 0
        self._resume()
        if prepare_first_batch and not self._epochs.has_started:
            self._prepare()

    def _new_epochs(self) -> SizedEpochs:
        name, policy, (size, is_padded) = self._reader_name, self._last_batch_policy, self._sizing
        if not name:
            return SizedEpochs(size, self.batch_size, len(self._pipes), policy, is_padded)
        feeds = [pipe._reader_feed(name) for pipe in self._pipes]
        if len(feeds) == 1 and feeds[0].counts_as_it_goes:
            return UncountedEpochs(feeds[0], self.batch_size, policy)
        readers = [feed.meta() for feed in feeds]
        return reader_epochs(readers, self.batch_size, policy, self._pipes[0]._handover(name))

    def _resume(self) -> None:
        """Start the pipelines, and count on from their checkpoint if they are at one."""
        state = self._pipes[0]._restored_iterator()
        if state is not None:
            self._epochs.restore(state)
        self._continues = state is not None
        for pipe in self._pipes:
            pipe._epochs = self._epochs
            pipe.schedule_run()

    def _prepare(self) -> None:
        """A faulty pipeline is reported here, but a bad sample only in its turn."""
        for pipe in self._pipes:
            try:
                error = pipe._scheduler.wait()[0].outputs
            except StopIteration:
                raise RuntimeError("the pipeline has no data for its first batch") from None
            is_of_the_data = bad_sample_of(error) or isinstance(error, TooManyBad)
            if isinstance(error, Exception) and not is_of_the_data:
                self._fetch()

    def _fetch(self) -> list[list[Batch]]:
        # All that takes time comes first, so that after Ctrl-C no batch is lost.
        for pipe in self._pipes:
            with suppress(StopIteration):
                pipe._scheduler.wait()
                pipe._scheduler.refill()
        outputs, failures = [], []
        # Every pipeline gives up a batch even if one fails, so that they stay in step.
        for pipe in self._pipes:
            try:
                outputs.append(pipe._take())
            except Exception as error:
                failures.append(error)
        if failures:
            failures.sort(key=lambda failure: isinstance(failure, StopIteration))
            raise failures.pop(0)
        return outputs

    def _next_step(self) -> list[tuple[list[Batch], int]]:
        """For each pipeline, its outputs and how many of their samples belong to the epoch."""
        outputs, is_dropped = self._next_outputs(), self._epochs.drops_next
        self._advance()
        if is_dropped:
            self._end_epoch()
        return list(zip(outputs, self._epochs.kept(), strict=False))

    def _next_outputs(self) -> list[list[Batch]]:
        self._epochs.has_started, self._continues = True, False
        if self._epochs.is_over:
            self._end_epoch()
        try:
            outputs = self._fetch()
            self._check_batch_sizes(outputs)
        except StopIteration:
            self._end_epoch()
            raise
        except Exception:
            self._advance()  # The failed batch has used up its samples.
            raise
        return outputs

    def _end_epoch(self) -> None:
        if self._auto_reset:
            self.reset()
        raise StopIteration

    def _advance(self) -> None:
        self._steps_done += 1
        self._epochs.advance()

    def _skip(self, steps: float = math.inf) -> None:
        """Pass over that many steps without making their batches; by default the epoch's rest."""
        count = 0
        while count < steps and not self._epochs.is_over and (self.size > 0 or steps < math.inf):
            self._advance()
            count += 1
        left = steps if self.size < 0 else count
        for pipe in self._pipes:
            pipe._scheduler.skip(left)

    def _skip_epochs(self, count: int) -> None:
        for _ in range(count):
            self._skip()
            self._start_next_epoch()

    def _check_batch_sizes(self, outputs: list[list[Batch]]) -> None:
        """An epoch of a known size is counted in whole batches, so only its last may be short."""
        smallest = min(len(batches[0]) for batches in outputs)
        if smallest < self.batch_size and self.size > 0 and not self._epochs.ends_next:
            raise RuntimeError(
                f"a batch in mid-epoch has {smallest} samples instead of {self.batch_size}; leave "
                "`size` and `reader_name` out if the batch size changes"
            )

    def reset(self) -> None:
        """Start the next epoch. In the middle of one, this only warns."""
        epochs = self._epochs
        if epochs.drops_next and not epochs.is_over:
            self._fetch()
            epochs.advance()
        if epochs.size > 0 and not epochs.is_over:
            if epochs.has_started:
                warnings.warn("reset() does nothing before the epoch has ended", stacklevel=2)
            return
        self._start_next_epoch()
        for pipe in self._pipes:
            if pipe.empty():
                pipe.schedule_run()

    def _start_next_epoch(self) -> None:
        self._epochs.start_next()
        self._epochs.has_started = False
        self._epochs_done, self._steps_done = self._epochs_done + 1, 0
        for pipe in self._pipes:
            pipe.reset()

    @property
    def skipped(self) -> list[tuple[str, str]]:
        """The bad samples that the pipelines have replaced, as (source, reason)."""
        return [*dict(pair for pipe in self._pipes for pair in pipe.skipped).items()]

    def preview(self, path: Destination = None, samples: int = 16) -> Image:
        """``Pipeline.preview`` of the first pipeline."""
        return self._pipes[0].preview(path, samples)

    def explain(self) -> str:
        """``Pipeline.explain`` of the first pipeline."""
        return self._pipes[0].explain()

    def stats(self, reset: bool = False) -> Stats:
        """``Pipeline.stats`` of the first pipeline."""
        return self._pipes[0].stats(reset)

    def checkpoints(self) -> list[bytes]:
        """One for each pipeline. An iterator over pipelines that get them continues from here."""
        return [pipe.checkpoint() for pipe in self._pipes]

    def state_dict(self) -> dict[str, Any]:
        """The same as plain data, for ``load_state_dict``."""
        is_left = lightning_has_ended_the_epoch()
        if any(pipe._is_debug for pipe in self._pipes) and called_by_lightning():
            return {"pipelines": [], "epoch_is_left": is_left or not self._epochs.has_started}
        states = [pipe.state_dict() for pipe in self._pipes]
        for state in states if is_left else ():  # It does not matter what its sources gave in it.
            state["sources"] = []
        return {"pipelines": states, "epoch_is_left": is_left}

    def load_state_dict(self, state_dict: dict[str, Any] | Sequence[dict[str, Any]]) -> None:
        """Continue from there. It may be a list with the states of all ranks of an earlier job."""
        try:
            self._load(state_dict)
        except ArgumentError as error:
            # Lightning restores any loader unasked, also for a run that has other data on purpose.
            position = _end_of_last_epoch(state_dict) if called_by_lightning() else None
            if position is None:
                raise
            warnings.warn(f"the next epoch is of this pipeline, though {error}", stacklevel=2)
            # The run has had the first epochs' orders and augmentations.
            while self._reader_name and self._pipes[0]._work_source.delivered.position < position:
                self._skip_epochs(1)
            for pipe in self._pipes:
                pipe.schedule_run()

    def _load(self, state_dict: Any) -> None:
        given = state_dict if isinstance(state_dict, list | tuple) and state_dict else [state_dict]
        ranks = [*map(_checkpoints_in, given)]
        everyone, is_left = [state for rank in ranks for state in rank], given[0]["epoch_is_left"]
        is_resharded = resharding.is_needed(everyone[0], self._pipes[0]._work_source.program)
        counts = {*map(len, ranks)} - {len(self._pipes)}
        if counts and not (is_resharded or self._reader_name):
            raise ArgumentError(f"the state has {counts.pop()} pipelines, not {len(self._pipes)}")
        states = []
        for at, pipe in enumerate(self._pipes):
            own = everyone if is_resharded or counts else [rank[at] for rank in ranks]
            program = pipe._work_source.program
            states.append(resharding.fitted(own, program, self.batch_size, is_left))
        if not is_resharded or states[0]["iterator"] is not None:
            self._epochs.require_fitting(states[0]["iterator"] or {})
        for pipe, state in zip(self._pipes, states, strict=True):
            pipe.load_state_dict(state)
        self._epochs = self._new_epochs()
        self._resume()
        self._continues = not is_left
        has_rest = is_resharded and self._reader_name and not is_left
        recount_lightnings_epoch(self, self._epochs.steps_left if has_rest else None)

    @property
    def size(self) -> int:
        """The number of samples in the current epoch."""
        return self._epochs.size

    def __len__(self) -> int:
        return len(self._epochs)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Self:
        """A new loop starts the next epoch if this one is over, and otherwise continues it.

        Lightning's loops, which may stop early and expect to start over, always get the next.
        """
        epochs = self._epochs
        if not epochs.has_started:
            return self
        if epochs.size > 0 and not self._continues and called_by_lightning():
            self._skip()
        # Prefetching meets a source's end before the user does.
        is_drained = epochs.size < 0 and any(pipe.empty() for pipe in self._pipes)
        if is_drained or epochs.is_over or epochs.drops_next:
            self.reset()
        return self

    def __next__(self) -> Any:
        raise NotImplementedError

    def next(self) -> Any:
        return self.__next__()
