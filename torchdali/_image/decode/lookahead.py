"""Starts the host's decoding of waves before they are due, as far as memory allows."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

import torch

from torchdali._runtime import profile

_Decoding = TypeVar("_Decoding")


class Lookahead(Generic[_Decoding]):
    """It is given ``start`` with each call, because to keep it would make a reference cycle.

    Args:
        sizes: the bytes that each wave needs on the host; 0 if it has nothing to do there.
    """

    def __init__(self, sizes: list[int], device: torch.device) -> None:
        self._sizes, self._room = sizes, profile.of(device).lookahead_bytes
        self._waiting = {wave: size for wave, size in enumerate(sizes) if size}
        self._started: dict[int, _Decoding] = {}
        self._lock = threading.Lock()

    def fill(self, start: Callable[[int], _Decoding]) -> None:
        with self._lock:
            for wave, size in [*self._waiting.items()]:
                if size > self._room:
                    return
                self._started[wave] = start(wave)
                self._room -= self._waiting.pop(wave)

    def take(self, wave: int, start: Callable[[int], _Decoding]) -> _Decoding | None:
        if not self._sizes[wave]:
            return None
        with self._lock:
            self._waiting.pop(wave, None)
            if (decoding := self._started.pop(wave, None)) is not None:
                self._room += self._sizes[wave]
        if decoding is None:
            decoding = start(wave)
        self.fill(start)
        return decoding
