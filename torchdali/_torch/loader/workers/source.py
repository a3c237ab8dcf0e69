"""torch's loader as a source of work: the engine decodes what its samples leave encoded."""

import functools
import itertools
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, default_collate

from torchdali._engine.scheduler import Group
from torchdali._engine.skipping import NoStandIn
from torchdali._engine.work import Outcome
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import ArgumentError, BadSample, OperatorError
from torchdali._runtime.limits import MAX_PIXELS
from torchdali._torch.capture.packed import Packed
from torchdali._torch.capture.recorder import Tallied
from torchdali._torch.loader.batches import (
    as_images,
    is_dense_on_host,
    leaves_of,
    map_leaves,
    steps_of,
    to_device,
)
from torchdali._torch.loader.explanation import require_captured
from torchdali._torch.loader.graph import Graph, Origin, Plan
from torchdali._torch.loader.guard import (
    Fetched,
    Padding,
    Report,
    can_limit_pixels,
    name_source,
    source_of,
)
from torchdali._torch.loader.recipe import Recipe
from torchdali._torch.loader.source import LoaderSource, Pending
from torchdali._torch.loader.workers.captured import Arrival, Replaying, are_alike
from torchdali._torch.loader.workers.collating import (
    EncodedColumn,
    TypedColumn,
    Uncollated,
    encoded_rows,
    take_rows,
    unwrapped,
)
from torchdali._torch.loader.workers.pool import Workers
from torchdali._torch.loader.workers.upload import start_upload
from torchdali._torch.transforms.encoded import (
    dataset_has_decoded,
    loaders_reader,
    loaders_workspace,
    read_files,
)
from torchdali._torch.transforms.mixing import mixes_samples
from torchdali._torch.transforms.structure import Samples

# Batches may differ in size, and a resumed epoch only knows how many came before. So each batch
# has this many positions to itself.
_POSITIONS = 1 << 32
# Planning one captured batch takes nearly as long as planning many, so a user who has run out of
# batches waits this many seconds for a whole group.
_PATIENCE = 0.1


@dataclass
class _Rest:
    """A batch as a worker has made it.

    Attributes:
        replaced: the same with the stand-ins that it has so far.
        is_marked: it has a ``TypedColumn``.
        uploaded: gives the replaced one on the device.
    """

    batch: Any
    replaced: Any
    report: Report
    is_marked: bool
    uploaded: Callable[[], Any]


@dataclass
class _Captured:
    """The same for a batch whose images were deferred."""

    arrival: Arrival
    report: Report
    batch: None = None


def _batch_in(fetched: Any) -> Any:
    return unwrapped(fetched.batch if isinstance(fetched, Fetched) else fetched)


def _name(dataset: Any, indices: list[Any], position: int) -> str:
    """For an image that has no path."""
    number, row = divmod(position, _POSITIONS)
    return source_of(dataset, indices[row]) if indices else f"sample {row} of batch {number}"


def _opened(leaf: Any) -> Any:
    return leaf.opened() if isinstance(leaf, TypedColumn) else leaf


class _Failure(list[Exception]):
    """In place of a batch. It lets go of its error, whose traceback will hold the epoch."""


class WorkerSource(LoaderSource):
    """Each place of a sample that holds an ``EncodedImage`` gets a plan.

    Args:
        seed: for the steps of the loader's ``transform`` that are fused with decoding.
    """

    def __init__(self, loader: Any, workers: Workers, batches: Iterator[Any], seed: int) -> None:
        super().__init__(loader)
        self._workers, self._batches = workers, batches
        self._steps, self._seed = steps_of(loader.transform), seed
        self._graphs: dict[int, Graph] = {}
        self._replaying = Replaying(self._runtime, self._layout)
        self._taken: deque[Any] = deque()
        self._full_group = 0  # How many batches, while workers send captured ones.
        self._has_plain_stacks = workers.collator.batches and loader.collate_fn is default_collate
        is_limited = loader.max_pixels < MAX_PIXELS
        self._needs_encoded_images = is_limited and not can_limit_pixels(loader.dataset)
        # Without workers the dataset runs between the user's steps, and draws from the same
        # generators, so reading ahead would change results.
        self.depth = int(loader.num_workers > 0 and self._runtime.device.type == "cuda")

    def close(self) -> None:
        vars(self).pop("_spare_workers", None)
        self._taken.clear()
        self.order.close()

    @functools.cached_property
    def _spare_workers(self) -> Workers:
        """For stand-ins. The epoch's own are busy with later batches."""
        count, own = min(self.loader.num_workers, 1), torch.Generator().manual_seed(self._seed)
        settings = {"num_workers": count, "persistent_workers": count > 0, "generator": own}
        return Workers(self.loader, self._workers.collator, None, **settings)

    @functools.cached_property
    def _recipe(self) -> Recipe:
        return Recipe([[]], self._steps, channels=3)

    def check(self) -> None:
        if self.loader.num_workers or self._runtime.has_decoded:
            self._runtime.workspace.workers.require_own_process()
        self.order.loss = self.order.loss or self._workers.loss(not self._full_group)
        dataset_has_decoded.set(False)  # The user's loop may have looked at an image.

    def next(self, is_awaited: bool) -> list[Group[Pending]]:
        taken = self._taken
        if is_awaited and self._full_group > 1:
            self._has_a_group(_PATIENCE)
        elif not is_awaited and self._full_group and not self._has_a_group(0):
            return []
        fetched = taken.popleft() if taken else self._take()
        if isinstance(fetched, _Failure):
            raise fetched.pop()
        position = self._number * _POSITIONS
        self._full_group = min(isinstance(_batch_in(fetched), Packed), self.loader.num_workers)
        group = self._gathered(fetched, position) if self._full_group else None
        group = group or self._group(fetched, position)
        self._number += len(group.tickets)
        return [group]

    def _has_a_group(self, patience: float) -> bool:
        """Whether enough batches have come. Waiting costs little, for the workers go on."""
        deadline = time.monotonic() + patience
        most = self.loader.num_workers * self.loader.prefetch_factor // 2
        while True:
            ready, under_way = self._workers.progress()
            if len(self._taken) + ready >= min(self._full_group, most or 1) or ready == under_way:
                return True
            if time.monotonic() >= deadline:
                return False
            time.sleep(_PATIENCE / 25)

    def _take(self) -> Any:
        while (fetched := next(self._batches)) is Padding:
            pass
        self._count(fetched.batch if isinstance(fetched, Fetched) else fetched)
        return fetched

    def _count(self, batch: Any) -> None:
        runtime = self._runtime
        if isinstance(batch, Tallied) and not encoded_rows(batch):
            runtime.tally.add(batch.tally)
            if self.loader.require_fast:
                require_captured(batch.tally, runtime.tally)

    def _gathered(self, first: Any, position: int) -> Group[Pending] | None:
        """It and the batches like it that have come too, if there are any."""
        packed, taken = _batch_in(first), self._taken
        if not are_alike(packed, packed):
            return None
        batches, waves = self.executor.grouping(len(packed.lanes[0].places))
        alike, self._full_group = 1, batches * waves
        most = min(self._full_group, 1 + len(taken) + self._workers.progress()[0])
        while alike < most:
            if len(taken) < alike:
                try:
                    taken.append(self._take())
                except Exception as error:  # It is raised in its turn.
                    taken.append(_Failure([error]))
            if not are_alike(packed, _batch_in(taken[alike - 1])):
                break
            alike += 1
        batches, waves = min(batches, alike), max(alike // batches, 1)
        chosen = [first, *(taken.popleft() for _ in range(batches * waves - 1))]
        return self._captured(chosen, position, waves)

    def _captured(self, batches: list[Any], position: int, waves: int = 1) -> Group[Pending]:
        tickets, device = [], self._runtime.results_device
        for number, fetched in enumerate(batches):
            report = fetched.report if isinstance(fetched, Fetched) else Report()
            rest = _Captured(Arrival(_batch_in(fetched), device), report)
            tickets.append(
                Pending(position + number * _POSITIONS, report.size, rest, report.failures)
            )
        if self.loader.num_workers:
            self.depth = self._runtime.depth
        return Group(self._replaying.start([each.rest.arrival for each in tickets]), tickets, waves)

    def failed(self, error: Exception, is_awaited: bool) -> Pending:
        if self.loader.num_workers:
            calls = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
            traceback.clear_frames(error.__traceback__)  # One of them holds the error.
            self.order.loss = self._workers.loss()
            if self.order.loss or "_get_data" in calls:  # No batch has come.
                raise error
        return super().failed(error, is_awaited)

    def take_back(self, kept: list[Pending]) -> None:
        if self.loader.num_workers:  # torch may have dropped a batch.
            self.order.loss = "the epoch was interrupted while it took a batch from a worker"
            self._workers.stop()
        else:
            self.order.take_back(len(kept))
            self._number = self.order.delivered + len(kept)

    def deliver(self, ticket: Pending) -> None:
        if ticket.rest is not None:
            self._workers.draws.note(ticket.rest.report.worker, ticket.rest.report.draws)
        super().deliver(ticket)

    def _upload(self, batch: Any, is_marked: bool) -> Callable[[], Any]:
        opened = map_leaves(_opened, batch) if is_marked else batch
        return start_upload(opened, self._runtime.device)

    def _group(self, fetched: Any, position: int) -> Group[Pending]:
        batch = _batch_in(fetched)
        report = fetched.report if isinstance(fetched, Fetched) else Report()
        if self._needs_encoded_images and batch is not None:
            if not encoded_rows(batch):
                raise ArgumentError(
                    "`max_pixels` cannot limit the images that a dataset decodes itself; return "
                    "torchdali.EncodedImage, or leave it out and set PIL.Image.MAX_IMAGE_PIXELS"
                )
            self._needs_encoded_images = False
        if isinstance(batch, Packed):
            return self._captured([fetched], position)
        leaves = leaves_of(batch)
        is_marked = TypedColumn in map(type, leaves)
        rest = _Rest(batch, batch, report, is_marked, self._upload(batch, is_marked))
        pending = Pending(position, report.size, rest, report.failures)
        if not (columns := [leaf for leaf in leaves if isinstance(leaf, EncodedColumn)]):
            return Group(Outcome(NoStandIn() if report.is_all_bad else []), [pending])
        self._runtime.has_decoded, self.depth = True, self._runtime.depth
        if (graph := self._graphs.get(len(columns))) is None:
            plans = [Plan(self._recipe, origin) for origin in range(len(columns))]
            self._graphs[len(plans)] = graph = Graph(plans, self._layout, self._seed, False)
        read = self._runtime.cached(read_files)
        origins = [Origin(np.fromiter(column.sources(), object), read) for column in columns]
        pending.size = len(origins[0].places)  # A stream or a `__getitems__` may give any number.
        work = graph.work(origins, position, pending.size)
        work.policy = self.policy if self.policy.skips else None
        work.name = functools.partial(_name, self.loader.dataset, report.indices)
        return Group(work, [pending])

    def spares(self, pending: Pending, later: Iterable[Pending]) -> Iterable[list[Any]]:
        if isinstance(self.loader.dataset, IterableDataset):
            return self.order.spares(1, [each.rest.batch for each in later if each.rest])
        return super().spares(pending, later)

    def instead_of(self, pending: Pending, spare: list[Any]) -> Group[Pending]:
        if isinstance(self.loader.dataset, IterableDataset):
            rows = np.arange(pending.size) % len(encoded_rows(spare[0]))
            return self._group(take_rows(spare[0], rows.tolist()), pending.position)
        workers = self._spare_workers
        workers.indices.order = [spare] if workers.collator.batches else spare
        (fetched,) = workers
        return self._group(fetched, pending.position)

    def blame(
        self, error: OperatorError, pending: Pending, rows: np.ndarray | None
    ) -> BadSample | None:
        """Images that come with annotations, or go to a ``collate_fn``, are decoded only now."""
        if not (sample := error._bad_sample) or not isinstance(rest := pending.rest, _Rest):
            return None
        name = functools.partial(_name, self.loader.dataset, rest.report.indices)
        images, image = encoded_rows(rest.replaced), vars(error).pop("_image", None)
        places = [at for at, row in enumerate(images) if any(own is image for own in row)]
        if not places:
            if 0 <= sample.position - pending.position < len(images):  # The engine's error.
                name_source(error, sample.source or name(sample.position))
            return None
        row = places[0] if rows is None else int(rows[places[0]])
        source, pending.size = sample.source or name(pending.position + row), len(images)
        if not self.policy.skips:
            name_source(error, source)
            return None
        return BadSample(pending.position + places[0], source, sample.reason)

    def assemble(self, outputs: list[Batch], pending: Pending, rows: np.ndarray | None) -> Any:
        rest = pending.rest
        if isinstance(rest, _Captured):
            return self._replayed(rest.arrival, outputs)
        if rows is not None:
            rest.replaced = take_rows(rest.batch, rows.tolist())
            rest.uploaded = self._upload(rest.replaced, rest.is_marked)
        token = loaders_workspace.set(self._runtime.workspace)
        reading = loaders_reader.set(self._runtime.cached(read_files))
        try:
            if isinstance(rest.replaced, Uncollated):
                return self._from_samples(rest.replaced.samples)
            if outputs:
                return self._with_images(rest.uploaded(), outputs)
            return self._last_steps(rest.uploaded(), self._steps, rest.is_marked)
        finally:
            loaders_workspace.reset(token)
            loaders_reader.reset(reading)

    def _replayed(self, arrival: Arrival, outputs: list[Batch]) -> Any:
        runtime, is_marked = self._runtime, False
        batch = self._replaying.finish(arrival, outputs)
        if runtime.obstacle and (recorder := self._workers.collator.recorder):
            recorder.is_stopped = True
        if arrival.packed.has_others or runtime.device != runtime.workspace.device:
            is_marked = TypedColumn in map(type, leaves_of(batch))
            batch = to_device(map_leaves(_opened, batch), runtime.device)
        elif runtime.device.type == "cpu" and self.loader.pin_memory and torch.cuda.is_available():
            batch = map_leaves(lambda x: x.pin_memory() if is_dense_on_host(x) else x, batch)
        return self._last_steps(batch, self._steps, is_marked)

    def _with_images(self, batch: Any, outputs: list[Batch]) -> Any:
        spec, steps = self._recipe.spec, self._recipe.remaining
        if not spec.is_pillow and self._runtime.results_device != self._runtime.device:
            outputs = [output.to(self._runtime.device) for output in outputs]
        images: Iterator[Any]
        images = (self._images(output, spec, not spec.is_pillow) for output in outputs)
        if spec.is_pillow:
            columns = (leaf for leaf in leaves_of(batch) if isinstance(leaf, EncodedColumn))
            images = map(EncodedColumn.with_metadata, columns, images)
        marked = map(as_images, images) if steps else images
        batch = map_leaves(lambda x: next(marked) if isinstance(x, EncodedColumn) else x, batch)
        return self._last_steps(batch, steps, is_marked=True)

    def _from_samples(self, samples: list[Any]) -> Any:
        """The user's ``collate_fn`` needs tensors, so the steps for one sample come before it."""
        early = [*itertools.takewhile(lambda step: not mixes_samples(step), self._steps)]
        samples = [*self._transform(Samples(samples), early)]
        batch = self._collate(samples[0] if self.loader.batch_sampler is None else samples)
        return self._last_steps(to_device(batch, self._runtime.device), self._steps[len(early) :])
