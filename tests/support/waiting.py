import time


def soon(condition):
    """Whether it comes to hold. A prefetched batch may still be running."""
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()
