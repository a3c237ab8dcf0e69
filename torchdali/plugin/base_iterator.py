"""What the framework iterators share."""

from collections.abc import Sequence
from typing import Any

from torchdali._engine.dali_members import IteratorMembers
from torchdali._engine.epochs import LastBatchPolicy
from torchdali._engine.iterator import EpochIterator
from torchdali._engine.pipeline import Pipeline
from torchdali._runtime.errors import ArgumentError

__all__ = ["LastBatchPolicy"]


class _DaliBaseIterator(IteratorMembers, EpochIterator):
    """The base class of DALI's iterators. Programs also derive their own from it."""

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        fill_last_batch: bool | None = None,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
    ) -> None:
        ending = auto_reset, fill_last_batch, last_batch_padded, last_batch_policy
        super().__init__(pipelines, size, reader_name, *ending, prepare_first_batch)
        self._num_gpus, self._prepare_first_batch = len(self._pipes), prepare_first_batch

    def _name_outputs(self, names: Sequence[str]) -> None:
        self.output_map, self._output_categories = list(names), set(names)
        if len(self._output_categories) < len(self.output_map):
            raise ArgumentError(f"`output_map` must not repeat a name: {names}")
        for pipe in self._pipes:
            if pipe.num_outputs != len(self.output_map):
                raise ArgumentError(
                    f"the pipeline has {pipe.num_outputs} outputs, but `output_map` is {names}"
                )

    def checkpoints(self) -> list[bytes]:
        self._require_no_first_batch()
        return super().checkpoints()

    def state_dict(self) -> dict[str, Any]:
        self._require_no_first_batch()
        return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any] | Sequence[dict[str, Any]]) -> None:
        super().load_state_dict(state_dict)
        self._first_batch = None
