"""The module that DALI's tensors name as theirs, so that some programs import them from it."""

from torchdali.tensors import *  # noqa: F403
