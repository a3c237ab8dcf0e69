# Written by tools/write_stubs.py.
from collections.abc import Sequence
from typing import Any
from typing import Literal

def read(
    filepaths: Any,
    /,
    *,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Reads the files whose paths or URLs are given as 1-D arrays of bytes.
    """
