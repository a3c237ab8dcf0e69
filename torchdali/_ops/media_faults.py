"""What the decoders of sound and video refuse, and which failures are not a file's fault."""

import errno

import numpy as np

from torchdali._runtime.errors import require
from torchdali._runtime.limits import Limits


def too_large(claim: str, nbytes: float, limits: Limits) -> str:
    return (
        f"{claim} would take {nbytes:.0f} bytes, but `max_sample_bytes` is "
        f"{limits.max_sample_bytes}"
    )


def require_room(what: str, shapes: np.ndarray, itemsize: int, limits: Limits) -> None:
    """``shapes`` may be floats, for claims that no integer holds."""
    nbytes = shapes.prod(axis=1, dtype=np.float64) * itemsize
    require(
        nbytes <= limits.max_sample_bytes,
        lambda i: too_large(f"{what} of the shape {[*map(int, shapes[i])]}", nbytes[i], limits),
    )


def is_exhaustion(error: Exception) -> bool:
    """Whether the process has run out of descriptors or memory, so any file would have failed."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
