"""Readers that are iterated over."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

from torchdali._data import reader
from torchdali._data.fingerprint import difference
from torchdali._data.stream.feed import StreamFeed
from torchdali._dynamic import settings
from torchdali._dynamic.context import EvalContext
from torchdali._dynamic.devices import DeviceLike
from torchdali._dynamic.lazy import evaluation
from torchdali._dynamic.lazy.expression import Template
from torchdali._dynamic.lazy.runner import ReaderRunner
from torchdali._dynamic.operators import constant, placement
from torchdali._dynamic.tensors import wrap
from torchdali._engine.saving.states import State, from_json, is_distributed, opened
from torchdali._engine.settings import require_count
from torchdali._graph.call import explain
from torchdali._graph.source import Progress, Setup
from torchdali._runtime.errors import ArgumentError, users_line
from torchdali._runtime.workspace import CPU, accelerator

_Feed = reader.IndexedFeed | StreamFeed
_FORMAT, _VERSION = "torchdali.dynamic.Reader", 1
_FORMS = {
    "samples": int,
    "epochs": int,
    "seed": int,
    "shard_id": int,
    "order": str,
    "data": {"samples": int, "names": int, "labels": int, "contents": [int | None]},
}


class Reader:
    """Gives the samples of a data set, one by one or in batches.

    It takes the arguments of its function in ``fn.readers``. Without a ``seed``, it shuffles the
    same way in every run. ``enable_checkpointing`` is not needed.

    Args:
        max_batch_size: the batch size of ``next_epoch``, if that is given none.
    """

    _kind: ClassVar[type[reader.Reader]]

    def __init__(
        self,
        max_batch_size: int | None = None,
        name: str | None = None,
        device: DeviceLike = "cpu",
        *,
        enable_checkpointing: bool = False,
        **arguments: Any,
    ) -> None:
        side, self._gpu = placement(self._kind, device)
        constants = {key: constant(key, value) for key, value in arguments.items()}
        self._operator = operator = self._kind.create(**constants, device=side)
        self._template = Template(operator.record, (), users_line())
        self._seed = max(operator.seed or 0, 0)
        self._default_size = max_batch_size
        self._size: int | None = None
        self._runner: ReaderRunner | None = None
        self._samples = self._epochs = 0
        self._restored: State | None = None

    def _open(self, batch_size: int | None = None) -> _Feed:
        if self._runner is None:
            node = self._template.node
            if node.uses_gpu and self._gpu is None:
                self._gpu = settings.current_gpu()
            device = accelerator(self._gpu) if node.uses_gpu else CPU
            runner = ReaderRunner(device, settings.current_threads())
            place = runner.workspace, 0, "fork", node.location, Progress(), False
            try:
                runner.feed = self._operator.open(Setup(batch_size or 1, self._seed, *place))
            except Exception as error:
                raise explain(error, self._operator, node.location) from error
            self._runner = runner
        assert isinstance(self._runner.feed, _Feed)
        return self._runner.feed

    def _begin(self, size: int | None) -> None:
        """The first batch size stays, because padding depends on it."""
        if size is not None:
            require_count("batch_size", size)
        if self._size not in (None, size or 1):
            raise ArgumentError(
                f"this reader's batch size is {self._size}; it cannot be {size or 1}"
            )
        if self._size is None:
            feed = self._open(size)
            if isinstance(feed, StreamFeed):
                feed.order.batch_size = size or 1
            else:
                feed.order = replace(feed.order, batch_size=size or 1)
            if self._restored is not None:
                self._restore(self._restored, feed)
            self._size = size or 1

    def __call__(self, *, batch_size: int | None = None) -> Any:
        """The next sample, or the next batch. It goes on into the next epoch."""
        self._begin(size := batch_size)
        first, self._samples = self._samples, self._samples + (size or 1)
        values = evaluation.invoke(self._template, [], size, self._gpu, first, self._runner)
        return self._template.packaged([*map(wrap, values)])

    def _steps_in_epoch(self) -> int:
        meta = self._open().meta()
        size, shards = meta["epoch_size_padded"], meta["number_of_shards"]
        shard = (meta["shard_id"] + self._epochs * (not meta["stick_to_shard"])) % shards
        samples = size * (shard + 1) // shards - size * shard // shards
        return -(-samples // (self._size or 1))

    def next_epoch(
        self, batch_size: int | None = None, ctx: EvalContext | None = None, capture: bool = False
    ) -> Iterator[Any]:
        """Go over the shard once. Each step gives a tuple of outputs, or a dict for TFRecord.

        Batches are always full. The last one goes on into the next epoch, unless the reader has
        ``pad_last_batch``.

        Args:
            ctx: holds in the body of the loop.
            capture: has no effect. A loop that repeats its calls always runs ahead.
        """
        batch_size = self._default_size if batch_size is None else batch_size
        if ctx is not None:
            ctx._push()
        try:
            self._begin(batch_size)
            steps = self._steps_in_epoch()
            self._epochs += not steps
            for left in reversed(range(steps)):
                self._epochs += not left  # The last step's body may save the state, or break.
                yield self._step(batch_size)
        finally:
            if ctx is not None:
                ctx._pop()

    def _step(self, batch_size: int | None) -> Any:
        outputs = self(batch_size=batch_size)
        return outputs if isinstance(outputs, tuple | dict) else (outputs,)

    def get_metadata(self, batch_size: int | None = None) -> dict[str, Any]:
        """The size of the data set and its sharding, as a pipeline's ``reader_meta`` gives them."""
        return dict(self._open(batch_size).meta())

    def _order(self, feed: _Feed) -> str:
        """All that decides which sample a position stands for, but the seed and the shard."""
        order = feed.order
        padding = order.batch_size if order.pad_last_batch else None
        return (
            f"{type(self).__name__}(num_shards={order.num_shards}, shuffle={order.shuffle}, "
            f"stick_to_shard={order.stick_to_shard}, reshuffle={order.reshard_seed}, pad={padding})"
        ) + (f" with a buffer of {feed.order.buffer}" if isinstance(feed, StreamFeed) else "")

    def get_state(self, *, cuda_stream: Any = None) -> str:
        """Where the reader stands, as JSON."""
        if self._size is None and self._restored is not None:
            return json.dumps(self._restored)
        if self._size is None:
            raise RuntimeError("a reader has no state before its first epoch has begun")
        feed = self._open()
        position = {"samples": self._samples, "epochs": self._epochs, "seed": self._seed}
        identity = {"shard_id": self._operator.shard_id, "order": self._order(feed)}
        header = {"format": _FORMAT, "version": _VERSION}
        return json.dumps(header | position | identity | {"data": feed.fingerprint()})

    def set_state(self, state: Any) -> None:
        """Go on from there. The reader must have the same data, shard and order."""
        refusal = "this is not the state of a torchdali reader, and DALI's own cannot be read"
        parsed = opened(from_json(state, _FORMAT, refusal), "reader's state", _VERSION, _FORMS, {})
        if self._size is None:
            self._restored = parsed
        else:
            self._restore(parsed, self._open())

    def _restore(self, state: State, feed: _Feed) -> None:
        if state["order"] != (order := self._order(feed)):
            raise ArgumentError(f"the state is that of {state['order']}, but this is {order}")
        if reason := difference(state["data"], feed.fingerprint()):
            raise ArgumentError(f"the state is from another data set: the reader {reason}")
        # All ranks of a job count alike, so they can share the first one's state.
        is_own = state["shard_id"] == self._operator.shard_id
        if not is_own and not is_distributed():
            raise ArgumentError(
                f"the state is from another shard: `shard_id` was {state['shard_id']}, but is "
                f"{self._operator.shard_id}"
            )
        self._samples, self._epochs = state["samples"], state["epochs"]
        if is_own and state["seed"] != self._seed:
            # Batches that were given already, and have not been read yet, keep their order.
            size, self._seed, self._runner = feed.order.batch_size, state["seed"], None
            self._open(size)


def as_class(kind: type[reader.Reader], module: str, name: str) -> type[Reader]:
    return type(name, (Reader,), {"_kind": kind, "__module__": module, "__doc__": kind.__doc__})
