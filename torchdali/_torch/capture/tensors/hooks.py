"""Importing this module registers all that is recorded for tensors."""

from torchdali._torch.capture.tensors import arithmetic, assignment, conversions  # noqa: F401


def hook_libraries() -> None:
    """Add the hooks for optional libraries that the program has imported since the last call."""
