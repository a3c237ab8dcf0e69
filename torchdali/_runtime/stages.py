"""Times the stages of a pipeline, and names them to torch's profiler."""

import threading
import time
from collections import defaultdict
from typing import Any

from torch.autograd import profiler

WAITING, SOURCES, SCHEDULING = "waiting for a batch", "external sources", "scheduling"
FUSED, GPU, HOST_DECODING = "computing fused steps", "the GPU", "decoding on the host"


class Stopwatch:
    """Seconds by stage, summed over threads. A stage's do not include those of stages within it.

    Attributes:
        of_consumer: all the seconds that the consumer's thread has spent in the pipeline.
    """

    def __init__(self) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self.of_consumer = 0.0
        self._lock = threading.Lock()

    def add(self, name: str, seconds: float) -> None:
        with self._lock:
            self._seconds[name] += seconds

    def read(self) -> dict[str, float]:
        with self._lock:
            return dict(self._seconds)


class _Current(threading.local):
    stage: "Stage | None" = None


_current = _Current()


class Stage:
    """A context that is timed, by default on the stopwatch of the one around it, if there is one.

    Without a name, its time is only taken out of that one's.
    """

    __slots__ = ("_inner", "_is_consumers", "_name", "_outer", "_range", "_start", "_stopwatch")

    def __init__(
        self, name: str | None, stopwatch: Stopwatch | None = None, is_consumers: bool = False
    ) -> None:
        self._name, self._outer, self._is_consumers = name, _current.stage, is_consumers
        self._stopwatch: Stopwatch | None = stopwatch
        if stopwatch is None and self._outer is not None:
            self._stopwatch = self._outer._stopwatch
        self._range: Any = None

    def __enter__(self) -> None:
        if self._name and self._stopwatch and profiler._is_profiler_enabled:
            self._range = profiler.record_function(f"torchdali: {self._name}").__enter__()
        _current.stage, self._inner, self._start = self, 0.0, time.perf_counter()

    def __exit__(self, *error: object) -> None:
        seconds, _current.stage = time.perf_counter() - self._start, self._outer
        if self._outer is not None:
            self._outer._inner += seconds
        if self._name and self._stopwatch:
            self._stopwatch.add(self._name, seconds - self._inner)
            if self._is_consumers:
                self._stopwatch.of_consumer += seconds
        if self._range is not None:
            self._range.__exit__(None, None, None)
