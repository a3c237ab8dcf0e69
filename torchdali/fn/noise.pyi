# Written by tools/write_stubs.py.
from collections.abc import Sequence
from typing import Any
from typing import Literal
from torchdali.data_node import DataNode

def gaussian(
    input: Any,
    /,
    *,
    mean: float | DataNode = 0.0,
    stddev: float | DataNode = 1.0,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Adds a normally distributed number to each element. Integers are rounded and saturate.
    """

def salt_and_pepper(
    input: Any,
    /,
    *,
    prob: float | DataNode = 0.05,
    salt_vs_pepper: float | DataNode = 0.5,
    salt_val: float | DataNode | None = None,
    pepper_val: float | DataNode | None = None,
    per_channel: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Replaces random pixels by ``salt_val`` or ``pepper_val``.

    Args:
        prob: the chance that a pixel is replaced.
        salt_vs_pepper: the chance that a replaced pixel becomes salt.
        salt_val, pepper_val: by default the ends of an integer type's range, or 1 and -1 for
            floats. For integers they are truncated and saturate.
        per_channel: draw for each element, not once for all of a pixel's channels. Those are the
            axis C, or the last axis if there is no layout.
    """

def shot(
    input: Any,
    /,
    *,
    factor: float | DataNode = 12.0,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Replaces each element by ``factor`` times a Poisson count of the mean ``value / factor``.

    A larger factor gives more noise, and 0 gives none. Negative means count as 0. The default is
    the one that DALI applies, which is not the 20 of its documentation.
    """
