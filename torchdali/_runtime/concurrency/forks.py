"""A child, such as a DataLoader's worker, aborts if it collects its parent's CUDA garbage."""

import functools
import gc
import os
import threading

_forking = threading.local()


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


@functools.cache
def protect_children() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_pause_collector,
            after_in_parent=_resume_collector,
            after_in_child=_disown_garbage,
        )
