"""Lets a program end while TensorFlow prefetches.

Python kills a thread that is in a step when it shuts down, and that thread's iterator would then
wait for it for ever. So the steps must be over by then.
"""

import time
from typing import Any

from torchdali._engine.pipeline import Pipeline
from torchdali._runtime import process
from torchdali._runtime.concurrency.threads import exiting

# A step runs some of TensorFlow's Python around ours, and another may follow it at once.
_QUIET_SECONDS = 0.2
_PATIENCE_SECONDS = 10

_running: set[object] = set()
_last_end = 0.0


def run_until_exit(pipeline: Pipeline) -> tuple[Any, ...]:
    """At the exit the data ends. TensorFlow would log any other error."""
    global _last_end
    process.at_exit(_wait_for_steps)
    _running.add(own := object())
    try:
        if not exiting.is_set():
            return pipeline.run()
    except Exception:
        if not exiting.is_set():
            raise
    finally:
        _last_end = time.monotonic()
        _running.remove(own)
    raise StopIteration


def _wait_for_steps() -> None:
    exiting.set()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (now := time.monotonic()) < deadline and (_running or now < _last_end + _QUIET_SECONDS):
        time.sleep(0.01)
