"""Batches that a function in debug mode passes to operators."""

from typing import Any, ClassVar

from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._runtime.batch import Batch


class Given(Operator, path="_Given"):
    """``batch`` is in a list, or it would count as an argument with a value for each sample."""

    batch: Any

    inputs: ClassVar[tuple[str, ...]] = ()

    def title(self) -> str:
        return "the given batch"

    def run(self, call: Call) -> Batch:
        (batch,) = self.batch
        if len(batch) != call.batch_size:
            raise ValueError(f"it has {len(batch)} samples, but the pipeline {call.batch_size}")
        return batch.to(call.device)
