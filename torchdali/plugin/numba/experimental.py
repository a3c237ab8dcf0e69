"""Where DALI used to keep the class."""

from torchdali.plugin.numba._operator import NumbaFunction

__all__ = ["NumbaFunction"]
