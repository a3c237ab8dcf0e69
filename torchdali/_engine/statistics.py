"""Where a pipeline's time has gone, and how large its operators' outputs have been."""

import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchdali._engine.program import Step
from torchdali._graph.call import Call
from torchdali._runtime import stages
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.workspace import Workspace

# A loop that spends less of its time in the pipeline would gain nothing from a faster one.
_NOTICEABLE_SHARE = 0.05
_ADVICE = {
    stages.SOURCES: "they run on your thread, unless they have parallel=True",
    stages.HOST_DECODING: "use more threads, or sequential JPEGs and device='mixed' on a GPU",
    stages.GPU: "the kernels and uploads, and whatever else the GPU runs, take that long",
    "reading": 'try cache="gpu" or cache="host", faster storage, or more threads',
}


@dataclass(frozen=True, repr=False)
class Stats:
    """Printing it gives a table.

    Attributes:
        seconds: from the first request for a batch until the latest batch was returned.
        waited: how much of that the consumer spent inside the pipeline.
        stages: the seconds of each stage, summed over threads, with the longest first.
        fallbacks: for each cause, how many images the GPU's decoder left to the host.
    """

    batches: int
    seconds: float
    waited: float
    stages: dict[str, float]
    fallbacks: dict[str, int]

    @property
    def bottleneck(self) -> str:
        if not self.batches or not self.stages:
            return "No batch has been taken yet."
        share = min(self.waited / self.seconds, 1)
        if share < _NOTICEABLE_SHARE:
            return (
                f"The bottleneck is your own loop, which waited for data {share:.1%} of the time."
            )
        slowest = next(iter(self.stages))
        advice = _ADVICE.get(slowest) or _ADVICE.get(slowest.split()[0])
        sentence = f"Your loop waited {share:.0%} of the time, and the bottleneck is {slowest}"
        return sentence + (f": {advice}." if advice else ".")

    def __repr__(self) -> str:
        rows = {**self.stages, "the consumer waited": self.waited}
        width, batches = max(map(len, rows)), max(self.batches, 1)
        lines = [f"{self.batches} batches in {self.seconds:.2f} s; ms for each batch:"]
        lines += [f"  {name:{width}} {1e3 * spent / batches:9.2f}" for name, spent in rows.items()]
        causes = ", ".join(f"{count} ({cause})" for cause, count in self.fallbacks.items())
        return "\n".join([*lines, f"decoder fallbacks: {causes or 'none'}", self.bottleneck])


class Meter:
    """Counts what the consumer does, and sums up a workspace's stages."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.reset()

    def reset(self) -> None:
        self._batches, self._first, self._last = 0, 0.0, 0.0
        self._workspace.stopwatch = stages.Stopwatch()
        self._workspace.fallbacks.clear()

    def stage(self, name: str) -> stages.Stage:
        """One on the consumer's thread."""
        self._first = self._first or time.perf_counter()
        return stages.Stage(name, self._workspace.stopwatch, is_consumers=True)

    def forget_start(self) -> None:
        """After a look at the first batch, a long pause may come before the loop."""
        if not self._batches:
            self._first = self._workspace.stopwatch.of_consumer = 0.0

    def count_batch(self) -> None:
        self._batches, self._last = self._batches + 1, time.perf_counter()

    def read(self) -> Stats:
        stopwatch = self._workspace.stopwatch
        seconds = stopwatch.read()
        seconds.pop(stages.WAITING, None)
        longest_first = dict(sorted(seconds.items(), key=lambda pair: -pair[1]))
        elapsed, fallbacks = max(self._last - self._first, 0), dict(+self._workspace.fallbacks)
        return Stats(self._batches, elapsed, stopwatch.of_consumer, longest_first, fallbacks)


class OutputSizes:
    """The bytes of the largest batch and sample of each output, under DALI's names for them."""

    _KEYS = (
        *("real_memory_size", "max_real_memory_size"),
        *("reserved_memory_size", "max_reserved_memory_size"),
    )

    def __init__(self) -> None:
        self._largest: dict[str, np.ndarray] = {}
        self._lock = threading.Lock()

    def note(self, step: Step, call: Call, outputs: list[Any]) -> None:
        sizes = np.zeros((len(self._KEYS), len(outputs)), np.int64)
        for index, output in enumerate(outputs):
            if output is None or not len(output):
                continue
            samples = output.sizes * output.dtype.itemsize
            places = np.arange(len(samples)) if call.rows is None else call.rows
            length = call.batch_length if len(places) == len(samples) else None
            batches = places // length if length else np.zeros_like(samples)
            sizes[:2, index] = np.bincount(batches, samples).max(), samples.max()
            # A fused output is never stored.
            sizes[2:, index] = (
                0 if step.fused and isinstance(output, Deferred) else sizes[:2, index]
            )
        name = f"{step.node.device.upper()}_{step.node.name}"
        with self._lock:
            self._largest[name] = np.maximum(self._largest.get(name, 0), sizes)

    def read(self) -> dict[str, dict[str, list[int]]]:
        with self._lock:
            items = self._largest.items()
            return {name: dict(zip(self._KEYS, s.tolist(), strict=True)) for name, s in items}
