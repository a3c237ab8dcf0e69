# Written by tools/write_stubs.py.
from collections.abc import Sequence
from typing import Any
from typing import Literal

def video(
    *,
    sequence_length: int,
    last_sequence_policy: Literal["partial", "pad"] = 'partial',
    blocking: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Cuts each video that ``feed_input`` gives it into consecutive FHWC sequences of RGB bytes.

    Feed one file at a time, as a batch of one array of bytes. A batch never spans two videos, so
    the last one of each may be smaller.

    Args:
        sequence_length: frames in a sequence.
        last_sequence_policy: "partial" leaves a video's last sequence short, and "pad" fills it up
            with black frames.
        blocking: wait for another thread to call ``feed_input``.
    """
