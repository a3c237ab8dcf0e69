"""Saves and restores the random state that decides the order of an epoch."""

import base64
import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from torchdali._torch.loader.state.samplers import is_accelerates

_GENERATORS = torch.Generator, random.Random, np.random.Generator, np.random.RandomState
_GLOBAL = {"torch": torch.default_generator, "random": random, "numpy": np.random}

# Plain data, by the name of its owner.
Snapshot = dict[str, Any]


def _plain(state: Any) -> Any:
    return tree_map_only(np.ndarray, np.ndarray.tolist, state)


def generator_state(generator: torch.Generator) -> str:
    return base64.b64encode(generator.get_state().numpy().tobytes()).decode()


def generator_at(state: str) -> torch.Generator:
    _set(generator := torch.Generator(), state)
    return generator


def _get(owner: Any) -> Any:
    if isinstance(owner, torch.Generator):
        return generator_state(owner)
    if isinstance(owner, np.random.Generator):
        return _plain(owner.bit_generator.state)
    if owner is np.random or isinstance(owner, np.random.RandomState):
        return _plain(owner.get_state(legacy=False))
    if owner is random or isinstance(owner, random.Random):
        version, words, spare = owner.getstate()
        return [version, list(words), spare]
    return copy.deepcopy(owner.state_dict())


def _set(owner: Any, state: Any) -> None:
    if isinstance(owner, torch.Generator):
        owner.set_state(torch.frombuffer(bytearray(base64.b64decode(state)), dtype=torch.uint8))
    elif isinstance(owner, np.random.Generator):
        owner.bit_generator.state = state
    elif owner is np.random or isinstance(owner, np.random.RandomState):
        owner.set_state(state)
    elif owner is random or isinstance(owner, random.Random):
        owner.setstate((state[0], tuple(state[1]), state[2]))
    else:
        owner.load_state_dict(copy.deepcopy(state))


def global_snapshot() -> Snapshot:
    return {name: _get(owner) for name, owner in _GLOBAL.items()}


def restore_globals(snapshot: Snapshot) -> None:
    for name, state in snapshot.items():
        _set(_GLOBAL[name], state)


class Continuation:
    """Lets a resumed loader draw on from saved global generators, and leaves the real ones alone.

    Once the program seeds, restores or draws from one, it is in charge of that one again.
    """

    def __init__(self, saved: Snapshot) -> None:
        self.states = dict(saved)
        self._left: Snapshot = {}

    @contextmanager
    def drawing(self) -> Iterator[None]:
        for name, state in [*self.states.items()]:
            now = _get(_GLOBAL[name])
            if now == state or now != self._left.setdefault(name, now):
                del self.states[name]
        try:
            restore_globals(self.states)
            yield
        finally:
            for name in self.states:
                self.states[name] = _get(_GLOBAL[name])
                _set(_GLOBAL[name], self._left[name])


class Randomness:
    """The global generators, and those of a loader and its samplers.

    Attributes:
        samplers: from the outermost inwards.
    """

    def __init__(self, generator: torch.Generator | None, sampler: Any) -> None:
        self._owners: dict[str, Any] = _GLOBAL | ({"generator": generator} if generator else {})
        self.samplers: list[Any] = []
        while sampler is not None and not any(sampler is outer for outer in self.samplers):
            prefix = "sampler." * (len(self.samplers) + 1)
            self.samplers.append(sampler)
            for name, value in getattr(sampler, "__dict__", {}).items():
                if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
                    self._owners[prefix + name] = value
            if hasattr(sampler, "state_dict") and hasattr(sampler, "load_state_dict"):
                self._owners[prefix + "state_dict"] = sampler
            inner = "batch_sampler" if is_accelerates(sampler) else "sampler"
            sampler = getattr(sampler, inner, None)

    def snapshot(self) -> Snapshot:
        return {name: _get(owner) for name, owner in self._owners.items()}

    @contextmanager
    def untouched(self) -> Iterator[None]:
        """Undo all draws afterwards."""
        before = self.snapshot()
        try:
            yield
        finally:
            for name, state in before.items():
                _set(self._owners[name], state)

    @contextmanager
    def replaying(self, snapshot: Snapshot) -> Iterator[None]:
        """Draw as from ``snapshot``. A global generator that was elsewhere is put back after."""
        if set(snapshot) != set(self._owners):
            names = sorted(set(snapshot) ^ set(self._owners))
            raise ValueError(f"the state is from a loader with other generators: {names}")
        elsewhere = {n: now for n, g in _GLOBAL.items() if (now := _get(g)) != snapshot[n]}
        try:
            for name, state in snapshot.items():
                _set(self._owners[name], state)
            yield
        finally:
            restore_globals(elsewhere)
