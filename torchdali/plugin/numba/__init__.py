"""Functions that Numba compiles, as operators."""

from torchdali.plugin.numba import experimental, fn
from torchdali.plugin.numba._operator import NumbaFunction

__all__ = ["NumbaFunction", "experimental", "fn"]
