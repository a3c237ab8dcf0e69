"""``torchdali run``: hands over to a plain Python that has the alias from its start.

So the program gets Python's own ``sys.argv``, ``__main__``, tracebacks and exit status, and can set
variables such as OMP_NUM_THREADS before torch is imported.
"""

import itertools
import os
import subprocess
import sys

from torchdali._alias import LOADER_VARIABLE, child_environment
from torchdali._cli.terminal import CommandError, say

_USAGE = "usage: torchdali run [--loader [OPTION ...]] (SCRIPT | -m MODULE) [ARGS ...]"
_HELP = """Runs a program as `python` does, with `nvidia.dali` resolving to torchdali.
  --loader        make torch's DataLoader give torchdali's loaders, also inside libraries
  --on-device     leave their batches on the GPU; by default they come on the host
  --require-fast  stop if a loader's images do not take the fast path
  --explain       print all of each loader's explain(), and not only its first line"""
_LOADER_FLAGS = "--loader", "--on-device", "--require-fast", "--explain"
# These would keep Python from loading the alias.
_ISOLATING_FLAGS = "-E", "-I", "-S"


def _loader_environment(flags: list[str]) -> dict[str, str]:
    if flags and "--loader" not in flags:
        raise CommandError(f"{flags[0]} needs --loader; {_USAGE}")
    options = (flag[2:].replace("-", "_") for flag in flags if flag != "--loader")
    return {LOADER_VARIABLE: ",".join(options)} if flags else {}


def run(words: list[str], owns_process: bool) -> int:
    own = [*itertools.takewhile(_LOADER_FLAGS.__contains__, words)]
    words = words[len(own) :]
    if not words:
        raise CommandError(f"name the program to run; {_USAGE}")
    if words[0] in ("-h", "--help"):
        for line in (_USAGE, *_HELP.splitlines()):
            say(line)
        return 0
    if words[0] in _ISOLATING_FLAGS:
        function = "swap_dataloader" if own else "alias_nvidia_dali"
        raise CommandError(f"with {words[0]}, call torchdali.{function}() in the program")
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    flags = [flag for flag in flags if flag not in _ISOLATING_FLAGS]
    if getattr(sys.__stdout__, "write_through", False):
        flags.append("-u")
    command = [sys.executable, *flags, *words]
    environment = os.environ | child_environment() | _loader_environment(own)
    if owns_process and os.name == "posix":
        # The process keeps its id, so the signals of torchrun or a scheduler reach the program.
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, env=environment)
