"""Readers that are iterated over."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

from torchdali._data import reader
from torchdali._data.stream.feed import StreamFeed
from torchdali._dynamic import reader_states, settings
from torchdali._dynamic.context import EvalContext
from torchdali._dynamic.devices import DeviceLike
from torchdali._dynamic.lazy import evaluation
from torchdali._dynamic.lazy.expression import Template
from torchdali._dynamic.lazy.runner import ReaderRunner
from torchdali._dynamic.operators import constant, fitted, placement
from torchdali._dynamic.tensors import as_operand, wrap
from torchdali._engine.saving.states import State
from torchdali._engine.settings import require_count
from torchdali._graph.call import explain
from torchdali._graph.node import DataNode
from torchdali._graph.source import Progress, Setup
from torchdali._runtime.errors import ArgumentError, users_line
from torchdali._runtime.workspace import CPU, accelerator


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
        # By the name and the side of each argument that a call gives.
        self._templates: dict[tuple[tuple[str, str], ...], Template] = {(): self._template}
        has_seed = operator.seed is not None and operator.seed >= 0
        self._position = reader_states.Position(max(operator.seed or 0, 0), has_seed)
        self._default_size = max_batch_size
        self._size: int | None = None
        self._runner: ReaderRunner | None = None
        self._restored: list[State] = []

    def _open(self, batch_size: int | None = None) -> reader_states.Feed:
        if self._runner is None:
            node = self._template.node
            if node.uses_gpu and self._gpu is None:
                self._gpu = settings.current_gpu()
            device = accelerator(self._gpu) if node.uses_gpu else CPU
            runner = ReaderRunner(device, settings.current_threads())
            place = runner.workspace, 0, "fork", node.location, Progress(), False
            seed, handover = self._position.seed, self._position.handover
            setup = Setup(batch_size or 1, seed, *place, handover=handover)
            try:
                runner.feed = self._operator.open(setup)
            except Exception as error:
                raise explain(error, self._operator, node.location) from error
            self._runner = runner
        assert isinstance(self._runner.feed, reader_states.Feed)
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
            if self._restored:
                self._restore(self._restored)
            self._size = size or 1

    def _template_for(self, sides: dict[str, str]) -> Template:
        if (template := self._templates.get(key := tuple(sides.items()))) is not None:
            return template
        kind, constants = self._kind, self._operator.given_arguments()
        for name in sides:
            if name in constants or not (name in kind.fields and kind.fields[name].varies):
                raise ArgumentError(
                    f"{self._operator.title()}: a call only takes arguments that may differ "
                    f"between samples, and that the constructor did not get, but has `{name}`"
                )

        def record(*nodes: DataNode) -> Any:
            arguments = fitted(kind, dict(zip(sides, nodes, strict=True)))
            return kind.create(**constants, **arguments).record()

        self._templates[key] = Template(record, [*sides.values()], users_line())
        return self._templates[key]

    def __call__(self, *, batch_size: int | None = None, **arguments: Any) -> Any:
        """The next sample, or the next batch. It goes on into the next epoch.

        Args:
            arguments: for these samples only, such as the ``roi_start`` of ``readers.Numpy``.
        """
        given = {name: as_operand(v)._value for name, v in arguments.items() if v is not None}
        template = self._template_for({n: value.device.device_type for n, value in given.items()})
        sizes = {batch_size, *(value.size for value in given.values())} - {None}
        if len(sizes) > 1:
            raise ArgumentError(f"{self._operator.title()}: the batch sizes differ: {sizes}")
        self._begin(size := sizes.pop() if sizes else None)
        first = self._position.samples
        self._position.samples += size or 1
        self._position.is_between_epochs = False
        operands = [*given.values()]
        values = evaluation.invoke(template, operands, size, self._gpu, first, self._runner)
        return template.packaged([*map(wrap, values)])

    def _steps_in_epoch(self) -> int:
        meta = self._open().meta()
        size, shards = meta["epoch_size_padded"], meta["number_of_shards"]
        turns = 0 if meta["stick_to_shard"] else self._position.epochs
        shard = (meta["shard_id"] + turns) % shards
        samples = size * (shard + 1) // shards - size * shard // shards
        return -(-samples // (self._size or 1))

    def _steps_left(self, saved: int) -> int:
        """Of a restored epoch. Those that were saved may be of another number of shards."""
        if self._position.samples or not saved:
            return saved
        rest = sum(span.stop - span.start for one in self._position.handover.rests for span in one)
        whole, in_step = self._steps_in_epoch(), self._operator.num_shards * (self._size or 1)
        return min(-(-rest // in_step) or whole, whole)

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
            self._position.epochs += not steps
            for left in reversed(range(steps)):
                yield self._step(batch_size, is_last=not left)
        finally:
            if ctx is not None:
                ctx._pop()

    def _step(self, batch_size: int | None, is_last: bool) -> Any:
        outputs = self(batch_size=batch_size)
        # The epoch is over at once, because the last step's body may save the state, or break.
        self._position.epochs += is_last
        self._position.is_between_epochs = is_last
        return outputs if isinstance(outputs, tuple | dict) else (outputs,)

    def get_metadata(self, batch_size: int | None = None) -> dict[str, Any]:
        """The size of the data set and its sharding, as a pipeline's ``reader_meta`` gives them."""
        return dict(self._open(batch_size).meta())

    def get_state(self, *, cuda_stream: Any = None) -> str:
        """Where the reader stands, as JSON."""
        if self._size is None and self._restored:
            return json.dumps(self._restored if self._restored[1:] else self._restored[0])
        if self._size is None:
            raise RuntimeError("a reader has no state before its first epoch has begun")
        return json.dumps(reader_states.save(self._position, type(self).__name__, self._open()))

    def set_state(self, state: Any) -> None:
        """Go on from there. The reader must have the same data and order.

        To go on with another ``num_shards``, give a list with the states of all earlier ranks.
        """
        states = reader_states.parse_all(state)
        if self._size is None:
            self._restored = states
        else:
            self._restore(states)

    def _restore(self, states: list[State]) -> None:
        former, feed = self._position, self._open()
        new = reader_states.fitted(states, former, type(self).__name__, self._operator, feed)
        self._position = new
        if (new.seed, new.handover) != (former.seed, former.handover):
            # Batches that were given already, and have not been read yet, keep their order.
            self._runner = None
            self._open(feed.order.batch_size)


def as_class(kind: type[reader.Reader], module: str, name: str) -> type[Reader]:
    return type(name, (Reader,), {"_kind": kind, "__module__": module, "__doc__": kind.__doc__})
