"""Operators that bring data into a pipeline. They are the only ones that have state."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from torchdali._core.batch import Batch
from torchdali._core.workspace import Workspace
from torchdali._graph.call import Call
from torchdali._graph.operator import Operator


@dataclass
class Setup:
    """The settings of the pipeline that a source is opened for."""

    batch_size: int
    seed: int
    workspace: Workspace
    py_num_workers: int
    py_start_method: str
    location: Callable[[], str]


@dataclass
class Portion:
    """Samples that a source has committed to.

    Attributes:
        load: does the slow part, on any thread.
        take: gives a run of its samples as a portion. A samplewise source must have it if it
            does not set the batch size.
        batches: what ``load`` will give, wherever it is now, if it needs no reading.
    """

    size: int
    load: Callable[[Call], list[Any]]
    take: Callable[[slice], "Portion"] | None = None
    batches: list[Batch] | None = None


class Feed(ABC):
    """A source's state in one pipeline. It only advances on the thread that runs the pipeline."""

    # Whether this feed chooses the size of each batch, for all the others to follow.
    sets_batch_size = False

    def is_ready(self, urgent: bool) -> bool:
        """Whether ``next`` may be called. ``urgent`` means that the user is waiting for it."""
        return True

    @abstractmethod
    def next(self, batch_size: int) -> Portion:
        """Advance by one batch, or raise ``StopIteration`` at the end of an epoch."""

    def start_epoch(self) -> None:  # noqa: B027
        """Called when the pipeline is reset after a ``StopIteration``."""

    def close(self) -> None:  # noqa: B027
        """Stop any workers."""


class Source(Operator):
    inputs: ClassVar[tuple[str, ...]] = ()

    def open(self, setup: Setup) -> Feed:
        raise NotImplementedError
