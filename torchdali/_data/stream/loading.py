"""Loads blocks in the background, once for all who want them."""

import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from torchdali._data.stream.blocks import Block, Damaged, Kind
from torchdali._data.stream.shards import Shards
from torchdali._runtime.concurrency.threads import Threads
from torchdali._runtime.workspace import Workspace
from torchdali._storage import remote, urls
from torchdali._storage.stores import scope as scopes

_Result = TypeVar("_Result")


class Task(Generic[_Result]):
    """Work that starts at once, and is dropped with this object.

    One that has failed before it was needed is tried again, because an outage may be over by then.
    """

    def __init__(self, pool: Threads, workspace: Workspace, work: Callable[[], _Result]) -> None:
        def run() -> _Result:
            with scopes.serving(workspace):
                scopes.stop_if_unwanted()
                return work()

        self._start: Callable[[], Future[_Result]] = lambda: pool.submit(run)
        self._future = self._start()

    def __del__(self) -> None:
        self._future.cancel()

    @property
    def has_succeeded(self) -> bool:
        return self._future.done() and self._future.exception() is None

    def result(self) -> _Result:
        if self._future.done():
            if self._future.exception() is None:
                return self._future.result()
            self._future = self._start()
        return scopes.result_of(self._future, cancels=False)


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
        self._pool = Threads(
            remote.REQUESTS_AT_ONCE if is_remote else workspace.workers.count, "io"
        )
        self._loads: weakref.WeakValueDictionary[tuple[int, int, int], Load]
        self._blocks: weakref.WeakValueDictionary[tuple[int, int], Block]
        self._loads, self._blocks = weakref.WeakValueDictionary(), weakref.WeakValueDictionary()
        self._kept: list[Block] = []
        self._first: tuple[list[Kind], str] | None = None

    def start(self, file: int, block: int, epoch: int) -> Load:
        if (load := self._loads.get((file, block, epoch))) is None:
            load = Task(self._pool, self._workspace, lambda: self._load(file, block))
            self._loads[file, block, epoch] = load
        return load

    def _load(self, file: int, number: int) -> Block | str:
        path, scope = self._shards.paths[file], scopes.active()
        assert scope is not None

        def look_up() -> Block | None:
            if (block := self._blocks.get((file, number))) is not None:
                self._shards.fetcher.check(path)
                self._workspace.paths.add("read.cache", len(block))
            return block

        def read() -> Block:
            block = self._blocks[file, number] = self._checked(
                self._shards.load(file, number), path
            )
            if block.nbytes < self._budget:
                self._budget -= block.nbytes
                self._kept.append(block)
            return block

        try:
            return scope.once(f"block {id(self)} {file} {number}", look_up, read)
        except Damaged as error:
            return str(error)

    def _checked(self, block: Block, path: str) -> Block:
        kinds, first = self._first = self._first or (block.kinds, path)
        for output, (kind, usual) in enumerate(zip(block.kinds, kinds, strict=True)):
            if kind != usual:
                raise ValueError(f"output {output} is {kind} in {path}, but {usual} in {first}")
        return block
