"""Epochs in which torch's loader makes the samples, and torchdali takes them from there."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset
from torchvision.transforms import v2

from torchdali._loader.batches import (
    as_images,
    is_dense_on_host,
    leaves_of,
    map_leaves,
    to_device,
    transform_batch,
)
from torchdali._loader.collating import Collator, EncodedColumn, Parcel, TypedColumn, Uncollated
from torchdali._loader.epoch import Epoch, Runtime
from torchdali._loader.graph import Graph
from torchdali._loader.order import Order
from torchdali._loader.recipe import Recipe
from torchdali._transforms.encoded import read_files
from torchdali._transforms.mixing import mixes_samples

_SHARED_SETTINGS = (
    *("num_workers", "timeout", "worker_init_fn", "multiprocessing_context", "generator"),
    *("prefetch_factor", "persistent_workers", "pin_memory_device", "in_order"),
)


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _raise(error: Exception) -> None:
    raise error


class _Indices:
    """A sampler that gives the newest epoch's order, so that workers can outlive an epoch."""

    order: Order

    def __iter__(self) -> Iterator[Any]:
        return iter(self.order)

    def __len__(self) -> int:
        return len(self.order)


class Workers:
    """A loader of torch's own, with the arguments of one of ours."""

    def __init__(self, model: Any, collator: Collator) -> None:
        self.indices, self.collator = _Indices(), collator
        settings = {name: getattr(model, name) for name in _SHARED_SETTINGS}
        settings["pin_memory"] = model.pin_memory or collator.pins
        if isinstance(model.dataset, IterableDataset):
            settings.update(batch_size=model.batch_size, drop_last=model.drop_last)
        elif model.batch_sampler is None:
            settings.update(batch_size=None, sampler=self.indices)
        else:
            settings.update(batch_sampler=self.indices)
        self.loader = DataLoader(model.dataset, collate_fn=collator, **settings)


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
        batches: Iterator[Any],
        steps: list[Any],
        seed: int,
    ) -> None:
        super().__init__(loader, runtime, order)
        self._batches, self._steps, self._seed = batches, steps, seed
        # For each batch that is on its way, a function that waits for it.
        self._ahead: deque[Callable[[], Any]] = deque()
        self._started = order.delivered
        # Without workers the dataset runs between the user's steps, and draws from the same
        # generators, so reading ahead would change results.
        self._depth = int(loader.num_workers > 0 and runtime.device.type == "cuda")

    @functools.cached_property
    def _decoding(self) -> tuple[Recipe, Graph]:
        recipe = Recipe([[]], self._steps, channels=3)
        return recipe, Graph(recipe, True, self._layout, self._seed)

    def _next_batch(self) -> Any:
        while len(self._ahead) <= self._depth:
            try:
                self._ahead.append(self._start(next(self._batches)))
            except StopIteration:
                if not self._ahead:
                    raise
                break
            except Exception as error:  # It is raised in its turn, after the batches before it.
                self._ahead.append(functools.partial(_raise, error))
            self._started += 1
        self._order.deliver()
        return self._ahead.popleft()()

    def _start(self, batch: Any) -> Callable[[], Any]:
        batch = batch.batch if isinstance(batch, Parcel) else batch
        if isinstance(batch, Uncollated):
            return functools.partial(self._from_samples, batch.samples)
        leaves = leaves_of(batch)
        columns = [leaf for leaf in leaves if isinstance(leaf, EncodedColumn)]
        if is_marked := any(isinstance(leaf, TypedColumn) for leaf in leaves):
            batch = map_leaves(lambda x: x.opened() if isinstance(x, TypedColumn) else x, batch)
        uploaded = self._upload(batch)
        if not columns:
            return lambda: self._finish(uploaded(), self._steps, is_marked)
        self._runtime.has_decoded, self._depth = True, self._runtime.depth
        (recipe, graph), waves = self._decoding, {}
        for column in columns:
            sources = column.sources()
            zeros = np.zeros(len(sources), np.int64)
            # Batches may differ in size, and a resumed epoch only knows how many came before.
            work = graph.work(read_files, sources, zeros, zeros, self._started << 32)
            waves[column] = self._runtime.executor.submit(work, 1)

        def wait() -> Any:
            stack = not recipe.form.is_pillow
            images = {
                c: self._images(self._wait(w)[0], recipe.form, stack) for c, w in waves.items()
            }
            if recipe.remaining:
                images = {column: as_images(values) for column, values in images.items()}
            whole = map_leaves(
                lambda x: images[x] if isinstance(x, EncodedColumn) else x, uploaded()
            )
            return self._finish(whole, recipe.remaining, is_marked=True)

        return wait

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
        wrapped = [(sample,) for sample in samples]  # so that no sample passes for a batch
        wrapped = transform_batch(
            wrapped, early or [v2.PILToTensor()], self._runtime.workspace.device
        )
        samples = [sample for (sample,) in wrapped]
        batch = self._collate(samples[0] if self._loader.batch_sampler is None else samples)
        return self._finish(to_device(batch, self._runtime.device), self._steps[len(early) :])
