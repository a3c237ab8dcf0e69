"""Switches capture on wherever a loader's dataset runs, and packs each batch that it gives."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import torchdali._torch.capture.pillow.hooks
import torchdali._torch.capture.shortcuts.boxes
import torchdali._torch.capture.shortcuts.header  # noqa: F401  (These three register hooks.)
from torchdali._torch.capture import hooks
from torchdali._torch.capture.buffers import Arena, Buffer, Pool
from torchdali._torch.capture.cached import Catalogue
from torchdali._torch.capture.fetch import Fetch, Replays, current, fetching
from torchdali._torch.capture.lanes import Contents
from torchdali._torch.capture.packed import Packed
from torchdali._torch.capture.pillow.core import DeferredCore
from torchdali._torch.capture.shortcuts.compose import may_take_shortcuts
from torchdali._torch.capture.tally import Tally
from torchdali._torch.capture.template import Hollowing, filled
from torchdali._torch.capture.tensors.hooks import hook_libraries
from torchdali._torch.loader.batches import map_leaves
from torchdali._torch.transforms.patches import patch_of

# A worker never leaves it: the thread that pickles its batches may meet deferred images.
_for_life = ExitStack()
_NICENESS = 10


class Tallied(NamedTuple):
    batch: Any
    tally: Tally


def patch_in_libraries() -> str | None:
    """The name of something that a hook would pass over, and that a program has replaced."""
    hook_libraries()
    # Some libraries wrap `Image.open`. No hook calls it in their place.
    return patch_of(*hooks.intercepted(), ignored=("open",))


def _make_survivors_real(fetch: Fetch | None, kind: type = object) -> None:
    with fetching(None):
        for survivor in fetch.survivors() if fetch else ():
            if isinstance(survivor, kind):
                survivor.make_real()


class Recorder:
    """The training process makes it, and each worker has a copy.

    Args:
        room: for the files of one batch, in bytes.
        checks: whether the first batch comes with images to compare the engine's with.
        on_cpu: whether the engine runs there. Images that the dataset keeps are then computed in
            workers too, since making them again would defeat its cache.
        checksum: for an ``IterableDataset``, what identifies its first batch.
        catalogue: of the loader's cache, if it has one.
        early: keeps a batch from holding all its files.
    """

    def __init__(
        self,
        room: int,
        checks: bool,
        on_cpu: bool,
        checksum: Callable[[Any], int | None] | None,
        catalogue: Catalogue | None = None,
        early: Replays | None = None,
    ) -> None:
        self._catalogue, self._early = catalogue, early
        self._room, self._checks, self._checksum = room, checks, checksum
        self._keeps_caches, self._gives_way = on_cpu and checksum is None, not on_cpu
        self._pool, self._is_worker, self._is_first = Pool(), False, True
        self._previous: Fetch | None = None
        self._patch: str | None = None
        may_take_shortcuts()  # Forked workers inherit the result of this slow search.
        self.is_stopped = False

    def _new_fetch(self) -> Fetch | None:
        self._patch = patch_in_libraries()
        if self._patch or self.is_stopped or self._pool.is_stopped:
            return None
        fetch = Fetch(self._keeps_caches or not self._is_worker, self._room, self._catalogue)
        fetch.takes_shortcuts, fetch.early = may_take_shortcuts(), self._early
        fetch.arena = Arena(self._pool) if self._is_worker else None
        return fetch

    def start_worker(self) -> None:
        self._is_worker = True
        current.fetch = self._new_fetch()
        _for_life.enter_context(hooks.installed())
        if sys.platform != "win32":  # A child must not read its files into this worker's slots.
            stop = partial(setattr, current, "fetch", None)
            os.register_at_fork(before=self._pool.hold_lent, after_in_child=stop)

    def start_epoch(self) -> None:
        """Of a stream. It is called where the dataset runs."""
        self._is_first = True

    def in_process(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Unlike a generator, the result goes on after an error."""

        def fetch_one() -> Any:
            with fetching(fetch := self._new_fetch()):
                try:
                    return next(batches)
                finally:
                    # A stream's generator holds the tensors that it gave until it goes on. They
                    # can wait, because unlike Pillow's images they work without hooks.
                    is_stream = self._checksum is not None
                    _make_survivors_real(self._previous)
                    _make_survivors_real(fetch, DeferredCore if is_stream else object)
                    self._previous = fetch

        return iter(fetch_one, object())

    def _allocate(self, arena: Arena | None, size: int) -> Buffer:
        if not self._is_worker:
            return Buffer(np.empty(size, np.uint8))
        return self._pool.take(size, arena.slot if arena else None)

    def finish(self, batch: Any, samples: int, may_pack: bool) -> Tallied:
        """End the fetch of a batch that has been collated from that many samples."""
        fetch, hollowing, sources = current.fetch, Hollowing(), 0
        template = map_leaves(hollowing, batch)
        arena = None
        if fetch is not None:
            arena, fetch.arena = fetch.arena, None
        if hollowing.deferred and may_pack:
            checksum = self._checksum_of(template, hollowing)
            allocate = partial(self._allocate, arena)
            batch = Packed(template, hollowing, Contents(arena), allocate, self._checks)
            batch.checksum, sources = checksum, batch.sources
            self._checks = self._checks and not sources
        elif hollowing.deferred:
            forced = [tensor.forced() for tensor in hollowing.deferred[::-1]]
            batch = filled(template, hollowing.real + forced)
        tally, self._is_first = Tally.of(fetch, samples, sources, self._patch), False
        if self._is_worker and sources and self._gives_way:
            # One late wake-up of the threads that feed the GPU would hold up all the workers.
            self._gives_way = False
            if sys.platform != "win32":
                os.nice(_NICENESS)
        if self._is_worker:
            # This also installs the hooks of a library that the dataset has just imported.
            _make_survivors_real(self._previous)
            self._previous, current.fetch = fetch, self._new_fetch()
        return Tallied(batch, tally)

    def _checksum_of(self, template: Any, hollowing: Hollowing) -> int | None:
        if self._checksum is None or not self._is_first:
            return None
        copies = [tensor.clone() for tensor in hollowing.deferred[::-1]]
        with fetching(None):  # It forces the copies if the batch has nothing but images.
            return self._checksum(filled(template, hollowing.real + copies))
