"""Where DALI used to keep the function."""

from torchdali.plugin.numba._operator import numba_function

__all__ = ["numba_function"]
