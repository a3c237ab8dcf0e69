"""Where a pipeline's time has gone."""

import time
from dataclasses import dataclass

from torchdali._runtime import stages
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
