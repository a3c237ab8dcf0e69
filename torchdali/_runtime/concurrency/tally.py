"""Counts that several threads add to."""

import threading
from collections import Counter
from typing import Any


class Tally(Counter[str]):
    def __init__(self, *counts: Any) -> None:
        super().__init__(*counts)
        self._lock = threading.Lock()

    def add(self, name: str, count: int) -> None:
        with self._lock:
            self[name] += count
