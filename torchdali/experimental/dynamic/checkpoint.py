"""Saving and restoring the states of readers and generators."""

from torchdali._dynamic.checkpoint import Checkpoint
from torchdali._dynamic.context import current_checkpoint as current

__all__ = ["Checkpoint", "current"]
