"""What ``pyproject.toml`` declares, and a change of folder. Python 3.10 has neither built in."""

import contextlib
import sys

import pytest

from support import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def declared():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@contextlib.contextmanager
def chdir(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield
