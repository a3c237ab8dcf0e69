"""One run of one operator on one batch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from torchdali._graph.schema import Schema
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.cuda import streams
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.errors import (
    INTERRUPTIONS,
    BadSample,
    OperatorError,
    SampleError,
    require_alike,
)
from torchdali._runtime.redaction import safe_line, scrub
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import CPU, Workspace

_seed_sequence = lru_cache(256)(np.random.SeedSequence)


@dataclass
class Call(Shared):
    """What an operator needs to know besides its inputs.

    Attributes:
        device: where the outputs go.
        arguments: the arguments that have a value for each sample.
        key: the seed, and how many samples came before this batch. Nothing else may affect
            random numbers.
        location: describes the user's line, for errors.
        sources: where the samples came from, if that is known.
        rows: in a branch of a conditional, the places of its samples in the whole batch.
        batch_length: set if the samples are those of several batches of that length. If the
            call then fails, each of them runs alone.
        batch_seeds: set if each of those batches has a seed of its own, in place of ``key``.
        first: if the samples are a part of a batch, the number of the first in it.
    """

    operator: Schema
    batch_size: int
    device: torch.device
    workspace: Workspace
    arguments: dict[str, Batch]
    key: tuple[int, int]
    location: Callable[[], str] | None = None
    sources: StringTable | None = None
    rows: np.ndarray | None = None
    batch_length: int | None = None
    batch_seeds: Sequence[int] = ()
    first: int = 0

    @property
    def is_eager(self) -> bool:
        return self.location is None

    @cached_property
    def stream(self) -> torch.cuda.Stream | None:
        """The one that it runs on. To ask torch takes as long as to launch a kernel."""
        return streams.current(self.device) if self.device.type == "cuda" else None

    def _batch_starts(self) -> list[int]:
        if self.batch_length is None:
            return [0]
        if self.rows is None:
            return [*range(0, self.batch_size, self.batch_length)]
        return np.flatnonzero(np.diff(self.rows // self.batch_length, prepend=-1)).tolist()

    def batches(self) -> Iterator[tuple[slice, "Call"]]:
        """The samples of each batch, and the call that they would have if they ran alone."""
        if self.batch_length is None:
            yield slice(0, self.batch_size), self
            return
        for start, end in pairwise([*self._batch_starts(), self.batch_size]):
            run, place = slice(start, end), start if self.rows is None else int(self.rows[start])
            place -= place % self.batch_length
            own = replace(self, batch_size=end - start, batch_length=None, sources=None)
            own.arguments = {name: batch.take(run) for name, batch in self.arguments.items()}
            own.key = self.key[0], self.key[1] + place
            if self.batch_seeds:
                seed = self.batch_seeds[place // self.batch_length]
                own.key, own.batch_seeds = (seed, 0), [seed]
            own.rows = None if self.rows is None else self.rows[run] - place
            yield run, own

    def batch_maxima(self, values: np.ndarray) -> np.ndarray:
        """For each sample's row of ``values``, the largest among those of its own batch."""
        starts = self._batch_starts()
        return np.maximum.reduceat(values, starts).repeat(np.diff(starts, append=len(values)), 0)

    def uniform(self, count: int) -> np.ndarray:
        """``count`` numbers in [0, 1) for each sample, the same however samples are batched."""
        if self.batch_seeds:
            shape = self.batch_size // len(self.batch_seeds), count
            return np.concatenate(
                [np.random.default_rng(s).random(shape) for s in self.batch_seeds]
            )
        seed, position = self.key
        stream = np.random.PCG64(_seed_sequence(seed)).advance(position * count)
        if self.rows is None:
            return np.random.Generator(stream).random((self.batch_size, count))
        return np.random.Generator(stream).random((self.rows[-1] + 1, count))[self.rows]

    def generator(self) -> np.random.Generator:
        """For draws of any size. An operator that uses it is not samplewise."""
        assert self.batch_length is None, "each of `batches` has its own"
        return np.random.default_rng(self.key)

    def per_sample(self, name: str) -> Batch | None:
        """The argument's values if it has one for each sample, else ``None``."""
        batch = self.arguments.get(name)
        if batch is not None and len(batch) != self.batch_size:
            raise ValueError(f"`{name}` has {len(batch)} samples, but the batch {self.batch_size}")
        return None if batch is None else batch.to(CPU).packed()

    def argument(self, name: str, dtype: Any) -> Batch:
        """Its values for each sample, on the host. ``dtype`` is only that of a constant."""
        if (batch := self.per_sample(name)) is not None:
            return batch
        constant = np.array(getattr(self.operator, name), dtype)
        return shared_by_all(torch.from_numpy(constant), self.batch_size)

    def vectors(self, name: str, length: int | None = None, dtype: Any = np.float32) -> np.ndarray:
        """An argument as one row per sample. A single value is repeated to ``length``."""
        if (batch := self.per_sample(name)) is None:
            values = np.array(getattr(self.operator, name), dtype).reshape(1, -1)
        else:
            if not len(batch):  # Sequences without frames.
                return np.empty((0, length or int(batch.shapes[:1].prod())), dtype)
            if not batch.is_uniform:
                reason = f"`{name}` has {{}} values here but {{}} in others"
                require_alike(batch.sizes, reason.format)
            values = batch.data.numpy().reshape(len(batch), -1)
        if length is not None and values.shape[1] not in (1, length):
            expected = "one value" if length == 1 else f"1 or {length} values"
            raise ValueError(f"`{name}` needs {expected} per sample, but has {values.shape[1]}")
        rows = np.empty((self.batch_size, length or values.shape[1]), dtype)
        rows[:] = values
        return rows

    def scalars(self, name: str, dtype: Any = np.float32) -> np.ndarray:
        """An argument as one number per sample."""
        return self.vectors(name, 1, dtype)[:, 0]

    def execute(self, inputs: Sequence[Batch | Deferred], defer: bool = False) -> list[Any]:
        """Run the operator. With ``defer``, the first output may be ``Deferred``."""
        for value in inputs:
            if self.sources is None and value is not None and len(value) == self.batch_size:
                self.sources = value.sources
        with self.reporting():
            return self._execute(inputs, defer)

    def _execute(self, inputs: Sequence[Batch | Deferred], defer: bool) -> list[Any]:
        if self.operator.moves_inputs:
            data = self.operator.data_inputs
            moved = [i.to(self.device) if isinstance(i, Batch) else i for i in inputs[:data]]
            inputs = [*moved, *inputs[len(moved) :]]
        result = self.operator.run(self, *inputs)
        outputs = list(result) if isinstance(result, tuple) else [result]
        for index, output in enumerate(outputs):
            if isinstance(output, Deferred) and (index or not defer or output.result is not None):
                outputs[index] = output = output.compute()
            if output.sources is None and self.sources and len(output) == len(self.sources):
                output.sources = self.sources
        return outputs

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Report a failure as this operator's."""
        try:
            yield
        except (OperatorError, *INTERRUPTIONS):
            raise
        except Exception as error:
            raise self.explained(error) from error

    def explained(self, error: Exception) -> OperatorError:
        if not isinstance(error, SampleError):
            return explain(error, self.operator, self.location, self.sources)
        place = int(error.index if self.rows is None else self.rows[error.index])
        named = explain(error, self.operator, self.location, self.sources, self.first + place)
        if error.is_certain:
            source = _source_of(error, self.sources)
            named._bad_sample = BadSample(self.key[1] + place, source, error.reason)
        return named


def shared_by_all(value: torch.Tensor, count: int) -> Batch:
    """That many samples, which are all views of ``value``."""
    shapes = np.array([value.shape], np.int64).repeat(count, axis=0)
    return Batch(value.reshape(-1), shapes, offsets=np.zeros(count, np.int64))


def _source_of(error: SampleError, sources: StringTable | None) -> str:
    return error.source or (sources[error.index] if sources is not None else "")


def explain(
    error: Exception,
    operator: Schema,
    location: Callable[[], str] | None,
    sources: StringTable | None = None,
    place: int | None = None,
) -> OperatorError:
    """An error that names the operator, the sample's file and the user's line.

    Args:
        place: the sample's number in its batch, if the operator got only some of the batch.
    """
    scrub(error)
    subject = ""
    if isinstance(error, SampleError):
        source = _source_of(error, sources)
        number = error.index if place is None else place
        subject = f" on sample {number}" + (f" ({source})" if source else "")
    elif sources is not None and len(sources) and sources[0]:
        subject = f" on the batch that starts with {sources[0]}"
    message = f"{operator.title()} failed{safe_line(subject)}: {error}"
    return OperatorError(message + (f"\n  {line}" if (line := location and location()) else ""))
