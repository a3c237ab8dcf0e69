"""Shows how much time a training loop loses to its loader."""

import itertools
import json
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from torchdali._engine.settings import require_count
from torchdali._runtime.errors import ArgumentError
from torchdali._storage.saving import replace_file

__all__ = ["LoaderEvaluator"]


class LoaderEvaluator:
    """Wraps a loader, and times each batch of its latest epoch.

    Args:
        mode: "log" passes the loader's batches on. "replay" runs one epoch here and keeps its last
            batches. Each epoch then repeats those, as a loader that takes no time would.
        num_cached_batches: how many batches "replay" keeps.
        metrics_file: where ``save_metrics`` writes by default.
    """

    def __init__(
        self,
        dataloader: Any,
        mode: str = "log",
        num_cached_batches: int = 20,
        metrics_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if mode not in ("log", "replay"):
            raise ArgumentError(f'`mode` must be "log" or "replay", but is {mode!r}')
        if mode == "replay":
            require_count("num_cached_batches", num_cached_batches)
        self.dataloader, self.mode, self.metrics_file = dataloader, mode, metrics_file
        self.num_cached_batches = num_cached_batches
        self.cached_batches = deque(dataloader if mode == "replay" else (), num_cached_batches)
        self.batch_times: list[float] = []
        self.start_time: float | None = None
        self.end_time: float | None = None

    @property
    def cache_ready(self) -> bool:
        return bool(self.cached_batches)

    def __len__(self) -> int:
        return len(self.dataloader)

    def __iter__(self) -> Iterator[Any]:
        if self.mode == "log":
            return self._timed(self.dataloader)
        if not self.cache_ready:
            raise RuntimeError("the loader gave no batch, so there is none to replay")
        return self._timed(itertools.islice(itertools.cycle(self.cached_batches), len(self)))

    def _timed(self, batches: Iterable[Any]) -> Iterator[Any]:
        self.batch_times, self.start_time = [], time.time()
        batches = iter(batches)  # Starting the workers does not count as a batch's time.
        asked = time.perf_counter()
        for batch in batches:
            self.batch_times.append(time.perf_counter() - asked)
            self.end_time = time.time()  # In case the loop is left early.
            yield batch
            asked = time.perf_counter()
        self.end_time = time.time()

    def get_metrics(self) -> dict[str, Any]:
        """In seconds. ``total_time`` includes the loop's own work, and the batch times do not."""
        if not (times := self.batch_times) or self.start_time is None or self.end_time is None:
            return {}
        return {
            "mode": self.mode,
            "total_batches": len(times),
            "total_time": self.end_time - self.start_time,
            "avg_batch_time": sum(times) / len(times),
            "min_batch_time": min(times),
            "max_batch_time": max(times),
            "batch_times": [*times],
            "cached_batches": len(self.cached_batches),
            "cache_ready": self.cache_ready,
        }

    def save_metrics(self, filename: str | os.PathLike[str] | None = None) -> None:
        """Write ``get_metrics`` as JSON."""
        if (path := filename or self.metrics_file) is None:
            raise ArgumentError("save_metrics needs a `filename`, as there is no `metrics_file`")
        replace_file(os.fspath(path), json.dumps(self.get_metrics(), indent=2).encode())

    def print_summary(self) -> None:
        print(f'Mode "{self.mode}", with {len(self.cached_batches)} batches kept.')
        if metrics := self.get_metrics():
            print(
                "{total_batches} batches took {total_time:.2f} s. The wait for one was "
                "{avg_batch_time:.4f} s on average, from {min_batch_time:.4f} s to "
                "{max_batch_time:.4f} s.".format_map(metrics)
            )
