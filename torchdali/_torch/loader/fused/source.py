"""A sampler as a source of work: the engine makes each batch from the files or arrays."""

import copy
import itertools
from array import array
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from torchdali._engine.scheduler import Group
from torchdali._engine.skipping import NoStandIn
from torchdali._engine.work import Outcome
from torchdali._runtime.batch import Batch
from torchdali._runtime.redaction import safe_line
from torchdali._torch.loader.batches import as_images, to_device
from torchdali._torch.loader.fused.tree import SampleTree
from torchdali._torch.loader.graph import Graph, Origin, Plan
from torchdali._torch.loader.guard import fetch_each
from torchdali._torch.loader.source import LoaderSource, Pending
from torchdali._torch.loader.state.samplers import ArrayBatches, follows_the_loop

# The samples in an epoch's first group, for files and for arrays. Each further group may be twice
# the one before, so the first batch comes soon.
_FIRST_GROUP = 512, 4096


def _as_indices(batch: Any) -> np.ndarray:
    """A copy, since a sampler may use its list again. ``array`` refuses what is not an index."""
    if isinstance(batch, np.ndarray) and batch.dtype == np.int64 and batch.ndim == 1:
        return batch.copy()
    return np.frombuffer(array("q", list(batch)), np.int64)


def reads_ahead(loader: Any) -> bool:
    """Without workers, torch asks a sampler for a batch only when the user does."""
    return loader.num_workers > 0 or not follows_the_loop(loader.batch_sampler)


def _look_up_one(tree: SampleTree, index: int) -> None:
    for images in tree.indexes:
        images.look_up(np.array([index]), False)


class SamplerSource(LoaderSource):
    """The ``rest`` of its batches is their targets, with a list or an array for each plan."""

    def __init__(self, loader: Any, tree: SampleTree, plans: list[Plan], seed: int) -> None:
        super().__init__(loader)
        self._tree, self._plans, self._steps = tree, plans, plans[0].recipe.remaining
        self._has_plain_stacks = loader.collate_fn is default_collate
        self._graph = Graph(plans, self._layout, seed, labelled=True)
        self._unplanned: deque[Any] = deque()
        self._chosen: list[np.ndarray] = []
        self._planned_samples = 0
        self._has_arrays = not any(plan.decodes for plan in plans)
        self._most_samples = _FIRST_GROUP[self._has_arrays]
        if loader.pin_memory:  # torch warns if it cannot pin.
            pinning = {"pin_memory": True, "pin_memory_device": loader.pin_memory_device}
            iter(DataLoader([], generator=torch.Generator(), **pinning))  # type: ignore[arg-type]
        self.depth = self._runtime.depth if reads_ahead(loader) else 0
        self._torch_reads_ahead = loader.num_workers * (loader.prefetch_factor or 0)
        self.draws = bool(
            self._steps
            or loader.collate_fn is not default_collate
            or follows_the_loop(loader.batch_sampler)
            or any(leaf.dataset.target_transform for leaf in tree.leaves)
        )

    def check(self) -> None:
        self._runtime.workspace.workers.require_own_process()
        self._catch_up(1)

    def _catch_up(self, wanted: int) -> None:
        if isinstance(batches := self.order.source, ArrayBatches):
            batches.catch_up(self.order.delivered + wanted + self._torch_reads_ahead)

    def _take_indices(self, count: int) -> None:
        try:
            while len(self._unplanned) < count:
                self._unplanned.append(_as_indices(next(self.order)))
        except StopIteration:
            pass
        except Exception as error:  # The batches before it come first.
            self._unplanned.append(error)

    def _grouping(self, size: int) -> tuple[int, int]:
        batches, waves = self.executor.grouping(size, self._has_arrays)
        most = max(self._most_samples // size, 1)
        batches, waves = min(batches, most), min(waves, max(most // batches, 1))
        self._most_samples = max(self._most_samples, 2 * batches * waves * size)
        return batches, waves

    def next(self, is_awaited: bool) -> list[Group[Pending]]:
        unplanned = self._unplanned
        self._take_indices(1)
        self._catch_up(is_awaited)
        if not unplanned:
            raise StopIteration
        if isinstance(unplanned[0], Exception):
            raise unplanned.popleft()
        size = len(unplanned[0])
        batches, waves = self._grouping(size or 1) if self.depth else (1, 1)
        self._take_indices(batches * waves)
        candidates = itertools.islice(unplanned, batches * waves)
        alike = len([*itertools.takewhile(lambda b: getattr(b, "size", -1) == size, candidates)])
        batches, waves = min(batches, alike), max(alike // batches, 1)
        self._chosen = chosen = [unplanned.popleft() for _ in range(batches * waves)]
        position = self.order.skipped + self._planned_samples
        self._planned_samples += size * len(chosen)
        self._number += len(chosen)
        try:
            return [self._group(np.concatenate(chosen), position, size, waves)]
        except Exception:
            # Only the batch with the bad index or target may fail.
            return [self._alone(own, position + at * size) for at, own in enumerate(chosen)]

    def take_back(self, kept: list[Pending]) -> None:
        while self._number > self.order.delivered + len(kept):
            self._unplanned.appendleft(self._chosen.pop())
            self._planned_samples -= len(self._unplanned[0])
            self._number -= 1

    def _alone(self, indices: np.ndarray, position: int) -> Group[Pending]:
        """One batch, in which the samples with a bad index or target are named or replaced."""
        size, fetch = len(indices), partial(_look_up_one, self._tree)
        with suppress(Exception):
            return self._group(indices, position, size, 1)
        try:
            _, report = fetch_each(self.loader.dataset, indices.tolist(), fetch, self.policy.skips)
            if report.is_all_bad:
                group = Group(Outcome(NoStandIn()), [Pending(position, size)])
            else:
                group = self._group(np.array(report.indices), position, size, 1)
        except Exception as error:
            return Group(Outcome(error), [Pending(position, size)])
        group.tickets[0].failures = report.failures
        return group

    def _group(self, indices: np.ndarray, position: int, size: int, waves: int) -> Group[Pending]:
        if not size:
            raise ValueError("the batch sampler gave an empty batch")
        collates = self.loader.collate_fn is default_collate
        origins, numbers, targets = [], [], []
        for index in self._tree.indexes:
            leaves, places, own = index.look_up(indices, collates)
            read = index.read if index.layout else self._runtime.cached(index.read)
            origins += [Origin(places, read, not index.layout)] * (index in self._tree.originals)
            numbers += [leaves, own if isinstance(own, np.ndarray) else leaves]
            targets.append(own)
        work = self._graph.work(origins, position, size, numbers, indices)
        work.policy = self.policy if self.policy.skips else None
        tickets = [
            Pending(position + at, size, [own[at : at + size] for own in targets])
            for at in range(0, len(indices), size)
        ]
        return Group(work, tickets, waves)

    def instead_of(self, pending: Pending, spare: list[Any]) -> Group[Pending]:
        return self._alone(_as_indices(spare), pending.position)

    def assemble(self, outputs: list[Batch], pending: Pending, rows: np.ndarray | None) -> Any:
        is_default, pairs = self.loader.collate_fn is default_collate, []
        is_elsewhere = self._runtime.results_device != (device := self._runtime.device)
        for at, (plan, targets) in enumerate(zip(self._plans, pending.rest, strict=True)):
            if rows is not None and isinstance(targets, list):  # The engine has moved any array.
                targets = [copy.deepcopy(targets[row]) for row in rows]
            images = self._images(outputs[at], plan.recipe.spec, stack=is_default)
            if not is_default:
                images = to_device(images, device) if is_elsewhere else images
                pairs.append([*zip(images, targets, strict=True)])
            elif isinstance(images, list) and not self._steps:
                raise RuntimeError(_unequal_sizes(images, outputs[at]))
            else:
                pairs.append(self._collated(images, targets, outputs[len(self._plans) + at]))
        if is_default:
            return self._last_steps(self._tree.batch(pairs), self._steps, is_marked=True)
        batch = self._collate(self._tree.samples(pairs))
        return self._last_steps(to_device(batch, device), self._steps)

    def _collated(self, images: Any, targets: Any, labels: Batch) -> list[Any]:
        device, has_labels = self._runtime.device, isinstance(targets, np.ndarray)
        column: Any = () if has_labels else tuple(targets)  # As torch's transposing leaves them.
        pair = [images, labels.data if has_labels else default_collate(column)]
        if not has_labels or device != self._runtime.workspace.device:
            pair = to_device(pair, device)
        elif device.type == "cpu" and self.loader.pin_memory and torch.cuda.is_available():
            pair = [part.pin_memory() if isinstance(part, torch.Tensor) else part for part in pair]
        return [as_images(pair[0]), pair[1]] if self._steps else pair


def _unequal_sizes(images: list[torch.Tensor], batch: Batch) -> str:
    other = next(at for at, image in enumerate(images) if image.shape != images[0].shape)
    found = (
        f"{list(images[at].shape)} for {safe_line(batch.source(at)) or f'sample {at}'}"
        for at in (0, other)
    )
    return f"a batch needs images of equal size, but got {' and '.join(found)}; resize or crop them"
