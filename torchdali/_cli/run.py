"""``torchdali run``: hands over to a plain Python that has the alias from its start.

So the program gets Python's own ``sys.argv``, ``__main__``, tracebacks and exit status, and can set
variables such as OMP_NUM_THREADS before torch is imported.
"""

import os
import subprocess
import sys

from torchdali._alias import child_environment
from torchdali._cli.terminal import CommandError, say

_USAGE = "usage: torchdali run (SCRIPT | -m MODULE) [ARGS ...]"
# These would keep Python from loading the alias.
_ISOLATING_FLAGS = "-E", "-I", "-S"


def run(words: list[str], owns_process: bool) -> int:
    if not words:
        raise CommandError(f"name the program to run; {_USAGE}")
    if words[0] in ("-h", "--help"):
        say(_USAGE)
        say("Runs a program as `python` does, with `nvidia.dali` resolving to torchdali.")
        return 0
    if words[0] in _ISOLATING_FLAGS:
        raise CommandError(f"with {words[0]}, call torchdali.alias_nvidia_dali() in the program")
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    flags = [flag for flag in flags if flag not in _ISOLATING_FLAGS]
    if getattr(sys.__stdout__, "write_through", False):
        flags.append("-u")
    command, environment = [sys.executable, *flags, *words], os.environ | child_environment()
    if owns_process and os.name == "posix":
        # The process keeps its id, so the signals of torchrun or a scheduler reach the program.
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, env=environment)
