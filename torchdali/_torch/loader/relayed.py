"""Epochs in which torch's loader makes the samples, and torchdali takes them from there."""

import functools
import itertools
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, default_collate

from torchdali._engine.work import Outcome, without_buffers
from torchdali._runtime.cuda import streams
from torchdali._runtime.errors import ArgumentError, BadSample, OperatorError
from torchdali._runtime.limits import MAX_PIXELS
from torchdali._torch.loader.batches import (
    as_images,
    is_dense_on_host,
    leaves_of,
    map_leaves,
    to_device,
)
from torchdali._torch.loader.collating import (
    EncodedColumn,
    Parcel,
    TypedColumn,
    Uncollated,
    encoded_rows,
    take_rows,
)
from torchdali._torch.loader.epoch import ALL_BAD, Epoch, Runtime
from torchdali._torch.loader.graph import Graph
from torchdali._torch.loader.guard import (
    Fetched,
    Padding,
    Report,
    can_limit_pixels,
    name_source,
    source_of,
)
from torchdali._torch.loader.recipe import Recipe
from torchdali._torch.loader.stand_ins import next_good
from torchdali._torch.loader.state.order import Order
from torchdali._torch.loader.workers import Workers
from torchdali._torch.transforms.encoded import dataset_has_decoded, loaders_workspace, read_files
from torchdali._torch.transforms.mixing import mixes_samples
from torchdali._torch.transforms.structure import Samples


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return streams.create(device)


@dataclass
class _Started:
    """A batch on its way. It must not hold its epoch."""

    batch: Any
    report: Report
    number: int
    uploaded: Callable[[], Any] = list
    is_marked: bool = False
    waves: dict[EncodedColumn, Future[list[Outcome]]] = field(default_factory=dict)


def _detached(error: Exception) -> Exception:
    """Its frames would hold the epoch in which it waits."""
    error.add_note("".join(traceback.format_tb(error.__traceback__)))
    link: BaseException | None = error
    while link:
        link = link.with_traceback(None).__cause__ or link.__context__
    return error


class RelayedEpoch(Epoch):
    """Moves each batch of torch's iterator to the device, and decodes what is still encoded.

    Args:
        steps: of the loader's ``transform``.
        seed: for those of them that are fused with decoding.
    """

    def __init__(
        self,
        loader: Any,
        runtime: Runtime,
        order: Order,
        workers: Workers,
        batches: Iterator[Any],
        steps: list[Any],
        seed: int,
    ) -> None:
        self._ahead: deque[_Started | Exception] = deque()
        super().__init__(loader, runtime, order)
        self._workers = workers
        self._batches, self._steps, self._seed = batches, steps, seed
        self._has_plain_stacks = workers.collator.batches and loader.collate_fn is default_collate
        is_limited = runtime.limits.max_pixels < MAX_PIXELS
        self._needs_encoded_images = is_limited and not can_limit_pixels(loader.dataset)
        # Without workers the dataset runs between the user's steps, and draws from the same
        # generators, so reading ahead would change results.
        self._depth = int(loader.num_workers > 0 and runtime.device.type == "cuda")

    def __del__(self) -> None:
        self._order.close()
        self._ahead.clear()  # Before the workspace goes, which gives unused memory back.

    @functools.cached_property
    def _spare_workers(self) -> Workers:
        """For stand-ins. The epoch's own are busy with later batches."""
        count, own = min(self._loader.num_workers, 1), torch.Generator().manual_seed(self._seed)
        settings = {"num_workers": count, "persistent_workers": count > 0, "generator": own}
        return Workers(self._loader, self._workers.collator, None, **settings)

    @functools.cached_property
    def _decoding(self) -> tuple[Recipe, Graph]:
        recipe = Recipe([[]], self._steps, channels=3)
        return recipe, Graph(recipe, True, self._layout, self._seed)

    def _take(self) -> _Started | Exception:
        if self._loader.num_workers or self._runtime.has_decoded:
            self._runtime.workspace.require_own_process()
        order = self._order
        order.loss = self._workers.loss()
        self._require_no_loss()
        dataset_has_decoded.set(False)  # The user's loop may have looked at an image.
        while len(self._ahead) <= self._depth:
            try:
                if (fetched := next(self._batches)) is not Padding:
                    self._ahead.append(self._start(fetched, order.delivered + len(self._ahead)))
            except StopIteration:
                if not self._ahead:
                    vars(self).pop("_spare_workers", None)
                    raise
                break
            except Exception as error:  # It is raised in its turn, after the batches before it.
                if self._loader.num_workers:
                    calls = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
                    traceback.clear_frames(error.__traceback__)  # One of them holds the error.
                    order.loss = self._workers.loss()
                    if order.loss or "_get_data" in calls:  # No batch has come.
                        raise
                self._ahead.append(_detached(error) if self._ahead else error)
            except BaseException:
                if self._loader.num_workers:  # torch may have dropped a batch.
                    order.loss = "the epoch was interrupted while it took a batch from a worker"
                    self._workers.stop()
                else:
                    order.take_back(len(self._ahead))
                raise
        self._due = due = self._ahead[0]
        del self._ahead[0]
        return due

    def _deliver(self) -> None:
        due = self._due
        super()._deliver()
        if isinstance(due, _Started):
            self._workers.draws.note(due.report.worker, due.report.draws)

    def _start(self, fetched: Any, number: int) -> _Started:
        batch, report = fetched if isinstance(fetched, Fetched) else (fetched, Report())
        batch = batch.batch if isinstance(batch, Parcel) else batch
        started = _Started(batch, report, number)
        if self._needs_encoded_images and batch is not None:
            if not encoded_rows(batch):
                raise ArgumentError(
                    "`max_pixels` cannot limit the images that a dataset decodes itself; return "
                    "torchdali.EncodedImage, or leave it out and set PIL.Image.MAX_IMAGE_PIXELS"
                )
            self._needs_encoded_images = False
        if isinstance(batch, Uncollated):
            return started
        leaves = leaves_of(batch)
        if any(isinstance(leaf, TypedColumn) for leaf in leaves):
            batch = map_leaves(lambda x: x.opened() if isinstance(x, TypedColumn) else x, batch)
            started.is_marked = True
        started.uploaded = self._upload(batch)
        for column in (leaf for leaf in leaves if isinstance(leaf, EncodedColumn)):
            self._runtime.has_decoded, self._depth = True, self._runtime.depth
            sources = np.fromiter(column.sources(), object)
            zeros = np.zeros(len(sources), np.int64)
            # Batches may differ in size, and a resumed epoch only knows how many came before.
            columns = [sources, zeros, zeros, zeros]
            work = self._decoding[1].work(read_files, columns, len(zeros), number << 32)
            started.waves[column] = self._runtime.executor.submit(work, 1)
        return started

    def _make(self, due: _Started | Exception) -> Any:
        if isinstance(due, Exception):
            raise due
        if (batch := self._mended(due)) is not ALL_BAD:
            return batch
        size = due.report.size or len(encoded_rows(due.batch))

        def from_indices(indices: list[Any]) -> Any:
            workers = self._spare_workers
            workers.indices.order = [indices] if workers.collator.batches else indices
            (fetched,) = workers
            return self._mended(self._start(fetched, due.number))

        def from_batch(group: list[Any]) -> Any:
            rows = np.arange(size) % len(encoded_rows(group[0]))
            return self._mended(self._start(take_rows(group[0], rows.tolist()), due.number))

        if isinstance(self._loader.dataset, IterableDataset):
            taken = [later.batch for later in self._ahead if isinstance(later, _Started)]
            return self._from_spares(self._order.spares(1, taken), from_batch)
        return self._from_spares(self._order.spares(size), from_indices)

    def _mended(self, first: _Started) -> Any:
        """Finish the batch, again and again until it has no bad image."""
        report, started, bad = first.report, first, set()
        rows: list[int] = []
        if report.failures:
            self._enter(report.failures, report.size)
            if not report.indices:
                return ALL_BAD
        while True:
            token = loaders_workspace.set(self._runtime.workspace)
            try:
                return self._complete(started)
            except OperatorError as error:
                images, sample = encoded_rows(started.batch), error._bad_sample
                image = vars(error).get("_image")
                places = [at for at, row in enumerate(images) if any(x is image for x in row)]
                if not sample or not (places or started.waves):
                    raise
                row = places[0] if places else sample.position - (first.number << 32)
                row, source = rows[row] if rows else row, sample.source
                if not source:
                    source = f"sample {row} of batch {first.number}"
                    if report.indices:
                        source = source_of(self._loader.dataset, report.indices[row])
                if not self._policy.skips:
                    name_source(error, source)
                    raise
                self._enter([(source, sample.reason, None)], len(images))
                without_buffers(error)
            finally:
                loaders_workspace.reset(token)
            bad.add(row)
            if len(bad) == len(images):
                return ALL_BAD
            rows = next_good(np.arange(len(images)), len(images), bad).tolist()
            started = self._start(take_rows(first.batch, rows), first.number)

    def _enter(self, failures: list[tuple[str, str, str | None]], size: int) -> None:
        position = (self._order.delivered + 1) * size
        self._policy.enter([BadSample(position, *failure) for failure in failures])

    def _complete(self, started: _Started) -> Any:
        if isinstance(started.batch, Uncollated):
            return self._from_samples(started.batch.samples)
        if not started.waves:
            return self._finish(started.uploaded(), self._steps, started.is_marked)
        recipe = self._decoding[0]
        images = {
            column: self._images(self._wait(wave)[0], recipe.form, not recipe.form.is_pillow)
            for column, wave in started.waves.items()
        }
        if recipe.remaining:
            images = {column: as_images(values) for column, values in images.items()}
        whole = map_leaves(
            lambda x: images[x] if isinstance(x, EncodedColumn) else x, started.uploaded()
        )
        return self._finish(whole, recipe.remaining, is_marked=True)

    def _upload(self, batch: Any) -> Callable[[], Any]:
        """Start to copy the tensors, beside the user's kernels."""
        device = self._runtime.device
        if device.type != "cuda":
            return lambda: to_device(batch, device)
        copies: list[torch.Tensor] = []

        def send(leaf: Any) -> Any:
            if not is_dense_on_host(leaf):
                return leaf
            copies.append(leaf.to(device, non_blocking=True))
            return copies[-1]

        with torch.cuda.stream(_copy_stream(device)):
            batch, copied = map_leaves(send, batch), _copy_stream(device).record_event()

        def wait() -> Any:
            stream = torch.cuda.current_stream(device)
            stream.wait_event(copied)
            for tensor in copies:
                tensor.record_stream(stream)
            return to_device(batch, device)

        return wait

    def _from_samples(self, samples: list[Any]) -> Any:
        """The user's ``collate_fn`` needs tensors, so the steps for one sample come before it."""
        early = [*itertools.takewhile(lambda step: not mixes_samples(step), self._steps)]
        samples = [*self._transform(Samples(samples), early)]
        batch = self._collate(samples[0] if self._loader.batch_sampler is None else samples)
        return self._finish(to_device(batch, self._runtime.device), self._steps[len(early) :])
