"""All that torchdali changes in the user's process unasked, each with its reason.

Only ``reset_in_children`` happens at import. What a user asks for by name, such as
``alias_nvidia_dali``, and what our own worker processes set for themselves, is not listed.
"""

import ctypes
import functools
import gc
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

_forking = threading.local()


@functools.cache
def at_exit(stop_threads: Callable[[], None]) -> None:
    """From our first pool of threads on: one that is cut off inside a library may crash the exit.

    With ``atexit`` they would stop before the handlers that the user registered earlier, which may
    still need a pipeline. Finalisers run after those, since torch made the first at its import.
    """
    weakref.finalize(stop_threads, stop_threads)


def reset_in_children(lock: Any) -> None:
    """A forked child gets this lock free, since the thread that may hold it does not come along."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=lock._at_fork_reinit)


@functools.cache
def protect_children() -> None:
    """From our first use of a GPU on: a forked child never collects what it has inherited.

    A child, such as a DataLoader's worker, aborts if it collects its parent's CUDA garbage.
    """
    if sys.platform != "win32":
        os.register_at_fork(
            before=_pause_collector,
            after_in_parent=_resume_collector,
            after_in_child=_disown_garbage,
        )


def _pause_collector() -> None:
    # Other modules' hooks run in the child before ours, and may allocate enough for a collection.
    _forking.was_collecting = gc.isenabled()
    gc.disable()


def _resume_collector() -> None:
    if vars(_forking).pop("was_collecting", False):
        gc.enable()


def _disown_garbage() -> None:
    gc.freeze()
    _resume_collector()


def trim_heap() -> None:
    """After huge samples, and when a pipeline is gone: give free pages back to the system.

    glibc would keep what each of our threads has freed, where no other thread can use it.
    """
    if os.name == "posix" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
