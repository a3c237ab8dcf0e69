import time
import tracemalloc
from contextlib import contextmanager

from torchdali._runtime.concurrency import threads


def soon(condition):
    """Whether it comes to hold. A prefetched batch may still be running."""
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def no_task_is_left():
    return not any(pool._unfinished for pool in [*threads._pools])


@contextmanager
def allocating_less_than(most_bytes):
    """At the peak, as far as Python and NumPy report it."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        # Python can crash if tracing stops while another thread allocates without the GIL.
        soon(no_task_is_left)
        tracemalloc.stop()
