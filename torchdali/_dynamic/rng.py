"""The state of random operators."""

from __future__ import annotations

import operator
import os
import re
import secrets
import threading
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from torchdali._runtime.errors import ArgumentError

_SPAN = 1 << 64
_STATE = re.compile(r"torchdali\.RNG:1:([0-9a-f]{16}):([0-9a-f]{16})")


class RNG:
    """A seed and a count of draws. Each call of a random operator takes one draw.

    Args:
        seed: its lowest 64 bits count. By default it is random.
        state: from the ``state`` of another, to continue from there.
    """

    def __init__(self, seed: int | None = None, state: Any = None) -> None:
        if seed is not None and state is not None:
            raise ArgumentError("give either `seed` or `state`, not both")
        self._lock = threading.Lock()
        self.seed = secrets.randbits(64) if seed is None else seed
        if state is not None:
            self.state = state

    @property
    def seed(self) -> int:
        """Setting it starts the draws over."""
        return self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed, self._draws = operator.index(seed) % _SPAN, 0

    @property
    def state(self) -> str:
        return f"torchdali.RNG:1:{self._seed:016x}:{self._draws:016x}"

    @state.setter
    def state(self, state: Any) -> None:
        if not (found := _STATE.fullmatch(str(state).strip())):
            raise ArgumentError(
                f"this is not the state of a torchdali RNG, and DALI's own cannot be read: "
                f"{state!r:.80}"
            )
        self._seed, self._draws = int(found[1], 16), int(found[2], 16)

    def get_state(self, *, cuda_stream: Any = None) -> str:
        return self.state

    def set_state(self, value: Any) -> None:
        self.state = value

    def clone(self) -> RNG:
        return RNG(state=self.state)

    def advance(self, n: int) -> None:
        """Skip that many draws."""
        if operator.index(n) < 0:
            raise ArgumentError(f"`n` must not be negative, but is {n}")
        self._draw(operator.index(n))

    def _draw(self, count: int = 1) -> int:
        """A seed for one call. Those of a loop's calls grow evenly, so they can be foreseen."""
        with self._lock:
            number, self._draws = self._draws, (self._draws + count) % _SPAN
            return self._seed * _SPAN + number

    def __call__(self) -> int:
        """One draw, as a number of 32 bits."""
        return int(np.random.SeedSequence(self._draw()).generate_state(1)[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return RNG, (None, self.state)

    def __repr__(self) -> str:
        return f"RNG(state={self.state!r})"


class _Default(threading.local):
    def __init__(self) -> None:
        self.rng, self.process = RNG(), os.getpid()
        self.own_seed = self.rng.seed


_default = _Default()


def get_default_rng() -> RNG:
    """The one that this thread's random operators use if they are given none."""
    rng, is_forked = _default.rng, _default.process != os.getpid()
    # Workers must not all repeat the numbers of their parent, in every epoch.
    if is_forked and rng.seed == _default.own_seed:
        rng.seed = _default.own_seed = secrets.randbits(64)
    elif is_forked and (worker := get_worker_info()) is not None:
        mixed = np.random.SeedSequence([worker.seed, rng._draw()])
        rng.seed = int(mixed.generate_state(1, np.uint64)[0])
    _default.process = os.getpid()
    return rng


def set_seed(seed: int) -> None:
    """Seed this thread's default generator."""
    get_default_rng().seed = seed
