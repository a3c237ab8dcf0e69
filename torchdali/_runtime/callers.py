"""Finds the user's line, for errors and warnings."""

import os
import sys

import torch

_LIBRARY_FOLDERS = tuple(
    os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), torch.nn.__file__)
)


def users_line() -> tuple[str, int]:
    """The file and line of the innermost caller outside this library."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
