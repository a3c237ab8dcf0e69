"""Loads blocks in the background, once for all who want them."""

import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from torchdali._data.stream.blocks import Block, Damaged, Kind
from torchdali._data.stream.shards import DOWNLOADS_AT_ONCE, Place, Shards
from torchdali._runtime.concurrency.threads import Threads, fulfil
from torchdali._runtime.workspace import Workspace
from torchdali._storage import urls
from torchdali._storage.stores import scope as scopes

_Result = TypeVar("_Result")
# A thread that has just read megabytes runs Python slowly, and each return from a read waits for
# the GIL. So one thread prepares several local blocks, and the helper's threads read them.
_TOGETHER, _TEAMS = 8, 3


def _served(workspace: Workspace, work: Callable[..., _Result], *arguments: Any) -> _Result:
    with scopes.serving(workspace):
        scopes.stop_if_unwanted()
        return work(*arguments)


class Task(Generic[_Result]):
    """Work that starts at once, and is dropped with this object.

    One that has failed before it was needed is tried again, because an outage may be over by then.

    Args:
        future: of a first attempt that the caller sees to.
    """

    def __init__(
        self,
        pool: Threads,
        workspace: Workspace,
        work: Callable[[], _Result],
        future: Future[_Result] | None = None,
    ) -> None:
        self._start: Callable[[], Future[_Result]] = partial(pool.submit, _served, workspace, work)
        self._future = future or self._start()
        self._result: _Result | None = None

    def __del__(self) -> None:
        self._future.cancel()

    @property
    def has_succeeded(self) -> bool:
        return self._future.done() and self._future.exception() is None

    def result(self) -> _Result:
        if self._result is None:
            if self._future.done() and self._future.exception() is not None:
                self._future = self._start()
            self._result = scopes.result_of(self._future, cancels=False)
        return self._result


# A block, or why it is damaged.
Load = Task[Block | str]


class Loader:
    """A block stays in memory while a round refers to it, or for good if the budget has room.

    Args:
        budget: in bytes, for blocks that are kept for later epochs.
    """

    def __init__(self, shards: Shards, workspace: Workspace, budget: int) -> None:
        self._shards, self._workspace, self._budget = shards, workspace, budget
        is_remote = urls.local_path(shards.paths[0]) is None
        self._pool = Threads(DOWNLOADS_AT_ONCE if is_remote else workspace.workers.count, "io")
        self._teams = Threads(_TEAMS, "io")
        self._loads: weakref.WeakValueDictionary[tuple[int, int, int], Load]
        self._blocks: weakref.WeakValueDictionary[tuple[int, int], Block]
        self._loads, self._blocks = weakref.WeakValueDictionary(), weakref.WeakValueDictionary()
        self._checked_in: dict[int, int] = {}
        self._kept: list[Block] = []
        self._first: tuple[list[Kind], str] | None = None

    def start(self, places: list[Place], epoch: int) -> list[Load]:
        loads: list[Load] = []
        fresh: list[tuple[Place, Future[Block | str]]] = []
        for place in places:
            if (load := self._loads.get(key := (*place, epoch))) is None:
                future: Future[Block | str] | None = None
                if self._shards.loads_together:
                    fresh.append((place, future := Future()))
                load = Task(self._pool, self._workspace, partial(self._load, *place), future)
                self._loads[key] = load
            loads.append(load)
        for first in range(0, len(fresh), _TOGETHER):
            self._teams.submit(self._load_together, fresh[first : first + _TOGETHER], epoch)
        return loads

    def _load_together(self, wanted: list[tuple[Place, Future[Block | str]]], epoch: int) -> None:
        """What cannot be loaded in this way is loaded alone, and has an error of its own."""
        places = [place for place, future in wanted if not future.cancelled()]
        blocks: dict[Place, Block] = {}
        with suppress(Exception):
            blocks = _served(self._workspace, self._read_together, places, epoch)
        for place, future in wanted:
            if place in blocks:
                fulfil(future, partial(blocks.__getitem__, place))
            else:
                alone = partial(_served, self._workspace, self._load, *place)
                self._pool.submit(fulfil, future, alone)

    def _read_together(self, places: list[Place], epoch: int) -> dict[Place, Block]:
        kept = {place: block for place in places if (block := self._blocks.get(place)) is not None}
        for file, _ in kept:
            if self._checked_in.get(file) != epoch:
                self._shards.fetcher.check(self._shards.paths[file])
                self._checked_in[file] = epoch
        self._workspace.paths.add("read.cache", sum(map(len, kept.values())))
        missing = [place for place in places if place not in kept]
        threads = min(len(missing), self._workspace.workers.count)
        read = self._shards.load_together(missing, threads) if missing else {}
        return kept | {place: self._noted(place, block) for place, block in read.items()}

    def _load(self, file: int, number: int) -> Block | str:
        path, scope = self._shards.paths[file], scopes.active()
        assert scope is not None

        def look_up() -> Block | None:
            if (block := self._blocks.get((file, number))) is not None:
                self._shards.fetcher.check(path)
                self._workspace.paths.add("read.cache", len(block))
            return block

        def read() -> Block:
            return self._noted((file, number), self._shards.load(file, number))

        try:
            return scope.once(f"block {id(self)} {file} {number}", look_up, read)
        except Damaged as error:
            return str(error)
        except MemoryError:  # Which would not say what file to look at.
            raise ValueError(f"block {number} of {path} holds more than fits in memory") from None

    def _noted(self, place: Place, block: Block) -> Block:
        path = self._shards.paths[place[0]]
        kinds, first = self._first = self._first or (block.kinds, path)
        if block.kinds != kinds:
            at = next(at for at, kind in enumerate(kinds) if kind != block.kinds[at])
            raise ValueError(
                f"output {at} is {block.kinds[at]} in {path}, but {kinds[at]} in {first}"
            )
        self._blocks[place] = block
        if block.nbytes < self._budget:
            self._budget -= block.nbytes
            self._kept.append(block)
        return block
