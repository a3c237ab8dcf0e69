"""Operators that bring data into a pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._runtime.batch import Batch
from torchdali._runtime.workspace import Workspace


class Progress(NamedTuple):
    """How far a pipeline has come. Together with its seeds, this decides all that follows.

    Attributes:
        position: keys random numbers. Every batch counts as a full one.
        samples: how many each reader has given.
        epoch, iteration: of the external sources.
    """

    position: int = 0
    samples: int = 0
    epoch: int = 0
    iteration: int = 0

    def after(self, batches: int, batch_size: int, samples: int | None = None) -> "Progress":
        room = batches * batch_size
        given = self.samples + (room if samples is None else samples)
        return Progress(self.position + room, given, self.epoch, self.iteration + batches)


class Span(NamedTuple):
    """The places from ``start`` to ``stop`` of a whole epoch, as one rank of a job reads it.

    Attributes:
        seed: that of the rank's reader. It only counts with ``random_shuffle``.
    """

    num_shards: int
    shard_id: int
    seed: int
    epoch: int
    start: int
    stop: int


class Handover(NamedTuple):
    """What a job with another number of shards has left for a reader to do.

    Attributes:
        rests: for each epoch that the job had begun, what none of its ranks has given. There is
            more than one only if readers without padding had drifted apart.
        epoch: the number of the first whole epoch. The rests are the epochs just before it.
        pads: the rests end on whole batches, even without ``pad_last_batch``.
    """

    rests: Sequence[Sequence[Span]] = ()
    epoch: int = 0
    pads: bool = False


NO_HANDOVER = Handover()


@dataclass
class Setup:
    """The settings of the pipeline that a source is opened for.

    Attributes:
        saved: for a reader that resumes, what its feed's ``state`` gave.
        handover: a reader's samples are numbered from the start of this.
    """

    batch_size: int
    seed: int
    workspace: Workspace
    py_num_workers: int
    py_start_method: str
    location: Callable[[], str]
    start: Progress
    skips_bad_samples: bool
    saved: dict[str, Any] | None = None
    handover: Handover = NO_HANDOVER


NO_FILE = -1


@dataclass
class Chunk:
    """Samples that a source has committed to.

    Attributes:
        load: does the slow part, on any thread.
        take: gives some of its samples as a chunk. A samplewise source must have it if it
            does not set the batch size.
        batches: what ``load`` will give, wherever it is now, if it needs no reading.
        with_stand_ins: gives it with other samples of the shard in some places. It is told, for
            each of those places, how many samples have failed there.
        spares: how many stand-ins a place has.
        keys: a number for each sample that is the same in every epoch.
        stamps: gives a number for each sample that changes when its file does. It is 0 if that
            cannot be told, and ``NO_FILE`` if the file is sure not to be there.
        is_lent: its ``batches`` are the user's own memory, which may soon be filled again.
    """

    size: int
    load: Callable[[Call], list[Any]]
    take: Callable[[Any], "Chunk"] | None = None
    batches: list[Batch] | None = None
    with_stand_ins: Callable[[Mapping[int, int]], "Chunk"] | None = None
    spares: int = 0
    keys: np.ndarray | None = None
    stamps: Callable[[Workspace], np.ndarray] | None = None
    is_lent: bool = False

    @classmethod
    def of(cls, batch: Batch) -> "Chunk":
        """Samples that are in memory already."""
        return cls(
            len(batch), lambda call: [batch.to(call.device)], lambda rows: cls.of(batch.take(rows))
        )


class Feed(ABC):
    """A source in one pipeline. It is only asked for samples on the thread that runs that."""

    # Whether this feed chooses the size of each batch, for all the others to follow.
    sets_batch_size = False
    # Whether it has taken something from the user that a new feed would not get again.
    is_spent = False

    def is_ready(self, urgent: bool) -> bool:
        """Whether ``next`` may be called. ``urgent`` means that the user is waiting for it."""
        return True

    @abstractmethod
    def next(self, at: Progress, size: int) -> Chunk:
        """The samples that follow ``at``. Raises ``StopIteration`` at the end of an epoch."""

    def close(self) -> None:  # noqa: B027
        """Stop any workers."""


class Source(Operator):
    inputs: ClassVar[tuple[str, ...]] = ()

    def can_divide(self, input_count: int) -> bool:
        """Its chunks decide."""
        return True

    def open(self, setup: Setup) -> Feed:
        raise NotImplementedError
