"""What the framework iterators share."""

from torchdali._engine.epochs import LastBatchPolicy

__all__ = ["LastBatchPolicy"]
