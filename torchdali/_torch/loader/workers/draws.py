"""Follows the random generators of torch's worker processes, so that an epoch can resume."""

import random
from typing import Any

import numpy as np
import torch

from torchdali._engine.saving.states import rank
from torchdali._torch.loader.state.randomness import Snapshot, restore_globals


class WorkerDraws:
    """Where each worker's generators stood after the last of its batches that the user has had.

    Args:
        saved: the loader's state, if it resumes.

    Attributes:
        padding: how many workers must miss a turn, so that each batch goes to the worker that it
            would have gone to.
    """

    def __init__(self, workers: int, saved: dict[str, Any] | None) -> None:
        self.states: list[Snapshot] = [{} for _ in range(workers)]
        self.padding, self._step = 0, saved["batches"] if saved else 0
        # Ranks that resume from one state would all give their workers the same seeds.
        self._rank = [rank() + 1] if saved and saved["rank"] != rank() else []
        if saved and saved["rank"] == rank() and len(saved["worker_draws"]) == workers > 0:
            self.states = [dict(states) for states in saved["worker_draws"]]
            self.padding, self._step = self._step % workers, 0

    def note(self, worker: int | None, changes: Snapshot) -> None:
        if worker is not None and self.states:
            self.states[worker].update(changes)

    def apply(self, worker: int) -> None:
        """Call it in a new worker."""
        restore_globals(self.states[worker])
        if self._step:  # The seed alone would repeat the draws of the epoch's first batches.
            sequence = np.random.SeedSequence([torch.initial_seed(), self._step, *self._rank])
            for seed in (torch.manual_seed, random.seed, np.random.seed):
                seed(int(sequence.generate_state(1)[0]))
