"""Epochs in which the engine does everything, from the files or arrays to the finished batch."""

import copy
import itertools
from array import array
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from torchdali._engine.executor import GROUPS_AHEAD
from torchdali._engine.work import NoStandIn, Outcome, finished
from torchdali._runtime.errors import BadSample
from torchdali._runtime.redaction import safe_line
from torchdali._torch.loader.batches import as_images, to_device
from torchdali._torch.loader.datasets import ImageIndex
from torchdali._torch.loader.epoch import ALL_BAD, Epoch, Runtime
from torchdali._torch.loader.graph import Graph
from torchdali._torch.loader.guard import is_the_machines, name_source, source_of
from torchdali._torch.loader.recipe import Recipe
from torchdali._torch.loader.samplers import ArrayBatches, follows_the_loop
from torchdali._torch.loader.stand_ins import after_failures, next_good
from torchdali._torch.loader.state.order import Order

# The samples in an epoch's first group, for files and for arrays. Each further group may be twice
# the one before, so the first batch comes soon.
_FIRST_GROUP = 512, 4096


# A batch's position in the epoch, and its targets.
_Slot = tuple[int, Any]


@dataclass
class _Wave:
    """Some batches that run together.

    Attributes:
        slots: of the batches that the user has not had yet.
        plan: of their group, if they are in one.
    """

    start: Callable[[], Future[list[Outcome]]]
    slots: deque[_Slot]
    plan: Future[Any] | None = None
    future: Future[list[Outcome]] | None = None


def _failed(error: Exception) -> _Wave:
    return _Wave(partial(finished, Outcome(error)), deque([(0, [])]))


def _as_indices(batch: Any) -> np.ndarray:
    """A copy, since a sampler may use its list again. ``array`` refuses what is not an index."""
    if isinstance(batch, np.ndarray) and batch.dtype == np.int64 and batch.ndim == 1:
        return batch.copy()
    return np.frombuffer(array("q", list(batch)), np.int64)


def reads_ahead(loader: Any) -> bool:
    """Without workers, torch asks a sampler for a batch only when the user does."""
    return loader.num_workers > 0 or not follows_the_loop(loader.batch_sampler)


class FusedEpoch(Epoch):
    def __init__(
        self,
        loader: Any,
        runtime: Runtime,
        order: Order,
        index: ImageIndex,
        recipe: Recipe,
        seed: int,
    ) -> None:
        self._waves: deque[_Wave] = deque()
        super().__init__(loader, runtime, order)
        self._index, self._recipe = index, recipe
        self._graph = Graph(recipe, not index.layout, self._layout, seed)
        self._unplanned: deque[Any] = deque()
        self._planned_samples = 0
        self._replaced_targets: dict[int, list[BadSample]] = {}
        self._most_samples, self._waves_ahead = _FIRST_GROUP[bool(index.layout)], 0
        if loader.pin_memory:  # torch warns if it cannot pin.
            pinning = {"pin_memory": True, "pin_memory_device": loader.pin_memory_device}
            iter(DataLoader([], generator=torch.Generator(), **pinning))  # type: ignore[arg-type]
        self._torch_reads_ahead = loader.num_workers * (loader.prefetch_factor or 0)
        self._reads_ahead = reads_ahead(loader)
        self._draws = bool(
            recipe.remaining
            or loader.collate_fn is not default_collate
            or follows_the_loop(loader.batch_sampler)
            or any(leaf.dataset.target_transform for leaf in index.leaves)
        )

    def __del__(self) -> None:
        for wave in self._waves:
            for future in filter(None, (wave.future, wave.plan)):
                future.cancel()

    def fill(self) -> None:
        """Plan ahead, and keep some waves running."""
        depth, waves = self._runtime.depth if self._reads_ahead else 1, self._waves
        self._start_waves()
        while len(waves) < depth + self._waves_ahead and self._plan_group():
            self._start_waves()
        self._catch_up(self._torch_reads_ahead)

    def _catch_up(self, ahead: int) -> None:
        if isinstance(batches := self._order.source, ArrayBatches):
            batches.catch_up(self._order.delivered + (self._due is not None) + ahead)

    def _start_waves(self) -> None:
        for wave in itertools.islice(self._waves, self._runtime.depth):
            wave.future = wave.future or wave.start()

    def _take_indices(self, count: int) -> None:
        try:
            while len(self._unplanned) < count:
                self._unplanned.append(_as_indices(next(self._order)))
        except StopIteration:
            pass
        except Exception as error:  # It is raised in its turn, after the good batches before it.
            self._unplanned.append(error)

    def _grouping(self, size: int) -> tuple[int, int]:
        batches, waves = self._runtime.executor.grouping(size, bool(self._index.layout))
        self._waves_ahead = GROUPS_AHEAD * waves if waves > 1 else 0
        most = max(self._most_samples // size, 1)
        batches, waves = min(batches, most), min(waves, max(most // batches, 1))
        self._most_samples = max(self._most_samples, 2 * batches * waves * size)
        return batches, waves

    def _plan_group(self) -> bool:
        """Returns whether there was anything left."""
        unplanned = self._unplanned
        self._take_indices(1)
        if not unplanned:
            return False
        if isinstance(unplanned[0], Exception):
            self._waves.append(_failed(unplanned.popleft()))
            return True
        size = len(unplanned[0])
        batches, waves = self._grouping(size or 1) if self._reads_ahead else (1, 1)
        self._take_indices(batches * waves)
        candidates = itertools.islice(unplanned, batches * waves)
        alike = len([*itertools.takewhile(lambda b: getattr(b, "size", -1) == size, candidates)])
        batches, waves = min(batches, alike), max(alike // batches, 1)
        position = self._order.skipped + self._planned_samples
        group = [*itertools.islice(unplanned, batches * waves)]
        try:
            planned = self._plan(np.concatenate(group), position, batches, waves)
        except Exception:
            # Only the batch with the bad index or target may fail.
            planned = [self._plan_alone(own, position + at * size) for at, own in enumerate(group)]
        self._waves += planned
        self._planned_samples += size * len(group)
        for _ in group:
            unplanned.popleft()
        return True

    def _plan_alone(self, indices: np.ndarray, position: int) -> _Wave:
        try:
            return self._plan(indices, position, 1, 1)[0]
        except Exception as error:
            if is_the_machines(error) or not (bad := self._bad_targets(indices, position)):
                return _failed(error)
            if not self._policy.skips:
                name_source(error, next(iter(bad.values())).source)
                return _failed(error)
        self._replaced_targets.setdefault(position, []).extend(bad.values())
        if len(bad) == len(indices):
            slot = position, [None] * len(indices)
            return _Wave(partial(finished, Outcome(NoStandIn())), deque([slot]))
        rows = next_good(np.arange(len(indices)), len(indices), bad)
        return self._plan_alone(indices[rows], position)

    def _bad_targets(self, indices: np.ndarray, position: int) -> dict[int, BadSample]:
        """By row, the samples whose index or ``target_transform`` fails."""
        bad = {}
        for row, index in enumerate(indices.tolist()):
            try:
                self._index.look_up(indices[row : row + 1], False)
            except Exception as error:
                source = source_of(self._loader.dataset, index, error)
                reason = f"{type(error).__name__}: {error}"
                bad[row] = BadSample(position + row, source, reason, index)
        return bad

    def _plan(self, indices: np.ndarray, position: int, batches: int, waves: int) -> list[_Wave]:
        if not (size := len(indices) // (batches * waves)):
            raise ValueError("the batch sampler gave an empty batch")
        collates = self._loader.collate_fn is default_collate
        leaves, places, targets = self._index.look_up(indices, collates)
        labels = targets if isinstance(targets, np.ndarray) else leaves
        work = self._graph.work(self._index.read, [places, leaves, labels, indices], size, position)
        work.policy = self._policy if self._policy.skips else None
        executor = self._runtime.executor
        starts, plan = [partial(executor.submit, work, batches)], None
        if waves > 1:
            plan = executor.plan(work, waves)
            starts = [
                partial(executor.submit_planned, plan, work, i, waves, batches)
                for i in range(waves)
            ]
        slots = ((position + at, targets[at : at + size]) for at in range(0, len(targets), size))
        return [_Wave(start, deque(itertools.islice(slots, batches)), plan) for start in starts]

    def _take(self) -> tuple[Outcome, _Slot]:
        self._runtime.workspace.require_own_process()
        if not self._waves:
            self.fill()
        if not self._waves:
            self._catch_up(1)
            raise StopIteration
        wave = self._waves[0]
        wave.future = wave.future or wave.start()
        outcomes = self._wait(wave.future)
        # Without a call in between, Ctrl-C cannot come in between.
        self._due = due = outcomes[0], wave.slots[0]
        del outcomes[0], wave.slots[0]
        if not wave.slots:
            self._waves.popleft()
            if self._reads_ahead:
                self.fill()
        return due

    def _make(self, due: tuple[Outcome, _Slot]) -> Any:
        self._catch_up(self._torch_reads_ahead)
        if (batch := self._mended(*due)) is not ALL_BAD:
            return batch
        position, targets = due[1]

        def attempt(indices: list[int]) -> Any:
            wave = self._plan_alone(_as_indices(indices), position)
            return self._mended(self._wait(wave.start())[0], wave.slots[0])

        return self._from_spares(self._order.spares(len(targets)), attempt)

    def _mended(self, outcome: Outcome, slot: _Slot) -> Any:
        position, targets = slot
        if outcome.skips or position in self._replaced_targets:
            self._policy.enter([*self._replaced_targets.get(position, ()), *outcome.skips])
            if isinstance(outcome.outputs, NoStandIn):
                return ALL_BAD
            if isinstance(targets, list):  # The engine sends arrays of them itself.
                attempts = Counter(skip.position - position for skip in outcome.skips)
                rows = after_failures(np.arange(len(targets)), len(targets), attempts)
                targets = [copy.deepcopy(targets[row]) for row in rows]
        return self._assemble(outcome, targets)

    def _assemble(self, outcome: Outcome, targets: Any) -> Any:
        recipe, device = self._recipe, self._runtime.device
        is_default = self._loader.collate_fn is default_collate
        images = self._images(outcome, recipe.form, stack=is_default)
        outputs = outcome.deliver()
        if not is_default:
            batch = self._collate(list(zip(images, targets, strict=True)))
            return self._finish(to_device(batch, device), recipe.remaining)
        if isinstance(images, list) and not recipe.remaining:
            raise RuntimeError(_unequal_sizes(images, outputs))
        has_labels = isinstance(targets, np.ndarray)
        column: Any = () if has_labels else tuple(targets)  # As torch's transposing leaves them.
        batch = [images, outputs[1].data if has_labels else default_collate(column)]
        if not has_labels or device != self._runtime.workspace.device:
            batch = to_device(batch, device)
        elif device.type == "cpu" and self._loader.pin_memory and torch.cuda.is_available():
            batch = [
                part.pin_memory() if isinstance(part, torch.Tensor) else part for part in batch
            ]
        if recipe.remaining:
            batch[0] = as_images(batch[0])
        return self._finish(batch, recipe.remaining, is_marked=True)


def _unequal_sizes(images: list[torch.Tensor], outputs: Any) -> str:
    other = next(at for at, image in enumerate(images) if image.shape != images[0].shape)
    found = (
        f"{list(images[at].shape)} for {safe_line(outputs[0].source(at)) or f'sample {at}'}"
        for at in (0, other)
    )
    return f"a batch needs images of equal size, but got {' and '.join(found)}; resize or crop them"
