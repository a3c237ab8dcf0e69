"""The operator as a function."""

from torchdali.plugin.numba._operator import numba_function
from torchdali.plugin.numba.fn import experimental

__all__ = ["experimental", "numba_function"]
