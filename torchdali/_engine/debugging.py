"""Debug mode: the user's function runs for every batch, and each operator runs at once."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from torchdali._data.reader import ReaderFeed
from torchdali._engine.executor import run_node, separate
from torchdali._engine.pipeline import Pipeline
from torchdali._engine.pipeline_source import PipelineSource, Place
from torchdali._engine.program import Program, Slot, seeds_of, slot_of
from torchdali._engine.saving.states import State
from torchdali._engine.scheduler import Group
from torchdali._engine.work import Work
from torchdali._graph.node import DataNode, Node
from torchdali._graph.source import Progress, Source
from torchdali._ops.sources.external import FedInput
from torchdali._runtime.batch import Batch
from torchdali._runtime.cuda.streams import synchronize
from torchdali._runtime.errors import ArgumentError, OperatorError
from torchdali._runtime.workspace import CPU, Workspace, accelerator

_NO_CHECKPOINTS = "a pipeline with debug=True has no fixed graph, and so no checkpoints"


class _Stepper(PipelineSource):
    """Makes one batch when it is asked for, on the user's thread. Sources open as they are met."""

    def __init__(self, pipeline: "DebugPipeline", seed: int) -> None:
        workspace = Workspace(CPU, int(pipeline.num_threads), pipeline._limits)
        super().__init__(pipeline, Program([], [], seed, False), workspace, Progress())
        self._seed, self._has_device, self.runs_users_code = seed, False, True

    def _next_group(self) -> Group[Place]:
        # The sources that are known advance together, as they do without debug mode.
        self._at = self._scheduled
        self._work: Work = self._advance(1)
        try:
            known, outputs = len(self.feeds), self._work.run_skipping(self._trace)
            if self._work.skips and known < len(self.feeds):
                # A source that was met late may have changed where stand-ins come from.
                outputs = self._work.run_skipping(self._trace)
        except OperatorError as error:
            return Group(self._work.failure(error), self._places(1))
        return Group(self._work.outcomes(outputs, 1)[0], self._places(1))

    def _trace(self, work: Work) -> list[Batch]:
        self._values: dict[Slot, Any] = {}
        self._unmet = [*self.feeds]
        self._random_nodes: list[Node] = []
        outputs = [self._value(node).packed() for node in self.pipeline._trace()]
        synchronize(self.workspace.device)
        return separate(outputs)

    def _value(self, data: DataNode) -> Any:
        if slot_of(data) not in self._values:  # The user made it earlier, and has kept it.
            self.run(data._source)
        return self._values[slot_of(data)]

    def run(self, node: Node) -> None:
        for data in node.dependencies:
            self._value(data)
        operator, seed = node.operator, 0
        if not self._has_device and node.uses_gpu:
            self.workspace.move_to(accelerator(self.pipeline.device_id))
            self._has_device = True
        if operator.is_random:
            self._random_nodes.append(node)
            seed = seeds_of(self._random_nodes, self._seed)[node]
        if isinstance(operator, Source):
            self._work.chunks[node] = self._chunk(node, seed)
        device = self.workspace.device
        with torch.cuda.device(device if device.type == "cuda" else -1):
            _, node.results = run_node(node, seed, self._values, self._work, self.workspace)

    def _chunk(self, node: Node, seed: int) -> Any:
        if self._unmet:
            known = self._unmet.pop(0)
            if type(known.operator) is not type(node.operator):
                raise ArgumentError(
                    f"a pipeline must make the same sources in every run, but this one has "
                    f"{node.operator.title()} where the first had {known.operator.title()}"
                )
            return self._work.chunks[known]
        feed = self.open(node, seed)
        for arguments in self.pipeline._early_inputs.pop(node.name, ()):
            self.pipeline.feed_input(node.name, *arguments)
        if feed.sets_batch_size:
            self.require_data(node)
        if feed.sets_batch_size and not isinstance(feed, FedInput):
            # Earlier runs may have failed before they met it.
            for iteration in range(self._at.iteration):
                feed.next(self._at._replace(iteration=iteration), self.batch_size)
        chunk = feed.next(self._at, self._work.size)
        self._work.size = chunk.size
        self._scheduled = self._at.after(1, self.batch_size, chunk.size)
        return chunk


class DebugPipeline(Pipeline):
    """A pipeline whose nodes hold their data; see ``DataNode.get``. Nothing is prefetched."""

    _is_debug, _depth = True, 1

    def __init__(self, define: Callable[[Pipeline], None], **settings: Any) -> None:
        super().__init__(**settings)
        self._define_outputs = define
        self._early_inputs: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)

    def _make_source(self, states: list[State]) -> tuple[PipelineSource, None]:
        if states:
            raise ArgumentError(_NO_CHECKPOINTS)
        self._stepper = _Stepper(self, self._choose_seed())
        return self._stepper, None

    def state_dict(self) -> State:
        raise ArgumentError(_NO_CHECKPOINTS)

    def serialize(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ArgumentError("a pipeline with debug=True has no fixed graph to serialise")

    def save_graph_to_dot_file(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ArgumentError("a pipeline with debug=True has no fixed graph to draw")

    def _define(self, define_graph: Callable[[], Any] | None = None) -> None:
        """The graph only exists while a batch is made."""

    def _record(self, node: Node) -> None:
        self._stepper.run(node)

    def _trace(self) -> list[DataNode]:
        self._output_nodes = None
        self._define_outputs(self)
        if not self._output_nodes:
            raise ArgumentError("a pipeline needs at least one output")
        return self._output_nodes

    def _run_once(self) -> None:
        """Nothing is known of the graph before the function has run. The batch is kept."""
        if self._output_nodes is None:
            self.schedule_run()

    @property
    def num_outputs(self) -> int:
        self._run_once()
        return super().num_outputs

    def _reader_feeds(self) -> dict[str, ReaderFeed]:
        self._run_once()
        return super()._reader_feeds()

    def feed_input(
        self,
        data_node: DataNode | str,
        data: Any,
        layout: str | None = None,
        cuda_stream: Any = None,
        use_copy_kernel: bool = False,
    ) -> None:
        name = data_node.name if isinstance(data_node, DataNode) else data_node
        if self._output_nodes or any(node.name == name for node in self._work_source.feeds):
            super().feed_input(name, data, layout, cuda_stream)
        else:
            self._early_inputs[name].append((data, layout, cuda_stream))
