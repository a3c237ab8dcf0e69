"""The pipeline: a graph, its settings, and the ways to run it."""

from __future__ import annotations

import copy
import json
import os
import secrets
import sys
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import Any, Literal

from PIL.Image import Image
from typing_extensions import Self

from torchdali._data.reader import ReaderFeed
from torchdali._engine import views
from torchdali._engine.dali_members import PipelineMembers
from torchdali._engine.epochs import SizedEpochs
from torchdali._engine.executor import hand_over
from torchdali._engine.pipeline_source import PipelineScheduler, PipelineSource
from torchdali._engine.program import Program, reachable
from torchdali._engine.saving import checkpoints, graphs, resharding
from torchdali._engine.saving.states import State
from torchdali._engine.settings import as_seed, check_declarations, check_settings, require_count
from torchdali._engine.skipping import SkipPolicy
from torchdali._engine.statistics import Stats
from torchdali._graph import branches, scope
from torchdali._graph.arguments import suggestion
from torchdali._graph.call import explain
from torchdali._graph.node import DataNode, Node, as_node
from torchdali._graph.source import Handover, Progress
from torchdali._ops.sources.external import ExternalSource, FedInput
from torchdali._ops.video.streaming import VideoInput
from torchdali._runtime import hardware
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency.threads import available_cores
from torchdali._runtime.dtypes import to_dali_type
from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.limits import MAX_PIXELS, MAX_SAMPLE_BYTES, Limits
from torchdali._runtime.tensors import wrap_batch
from torchdali._runtime.workspace import CPU, Workspace, accelerator
from torchdali._showing.dot import dot_graph
from torchdali._storage.saving import replace_file

CPU_ONLY_DEVICE_ID = -99999
_Path = str | os.PathLike[str]
_Checkpoint = bytes | str | dict[str, Any]
# Windows cannot fork, and the system libraries of macOS may crash in a forked process.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"

# DALI's executor settings. They are accepted and have no effect.
StreamPolicy = Enum("StreamPolicy", "SINGLE PER_BACKEND PER_OPERATOR UNSPECIFIED")
OperatorConcurrency = Enum("OperatorConcurrency", "NONE BACKEND FULL UNSPECIFIED")


def _stored(name: str) -> Any:
    return property(lambda self: self._settings[name])


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    unset = None, -1, CPU_ONLY_DEVICE_ID
    # For `max_skipped`, None stands for a limit of its own.
    return {k: value for k, value in settings.items() if value not in unset or k == "max_skipped"}


def _stored_graph(contents: bytes | str | None, filename: _Path | None) -> graphs.StoredGraph:
    stored = graphs.StoredGraph.read(contents, filename)
    with stored.reading():
        Pipeline(**stored.settings)  # It checks their values.
    return stored


class Pipeline(PipelineMembers):
    """A graph of operators that produces batches.

    Define the graph with ``@pipeline_def``, inside ``with pipeline:`` followed by ``set_outputs``,
    or by overriding ``define_graph``. Outputs belong to the caller and stay valid for ever.

    Args:
        batch_size: samples per batch, or the most that an external source may give.
        num_threads: for reading files and for work on the CPU; by default one per core.
        device_id: the GPU; by default torch's current one. A CPU graph never touches it.
        seed: makes random operators repeatable, whatever the threads, prefetching or device.
        prefetch_queue_depth: how many batches are made at the same time, ahead of their use.
        py_num_workers, py_start_method: the processes of each parallel external source. They
            start by "fork" on Linux, and by "spawn" elsewhere.
        enable_memory_stats: keep the figures of ``executor_statistics``.
        output_dtype, output_ndim, output_layout: checked against every batch.
        fuse: run neighbouring image operators as one kernel. Results are the same without.
        checkpoint: from ``checkpoint()`` or ``state_dict()``, to continue from there. To go on
            with another ``num_shards``, give a list with those of all earlier ranks.
        on_error: for a bad sample, "raise" gives an error in place of its batch. "skip" puts a
            good sample of the same shard in its place, and lists the bad one in ``skipped``.
        max_skipped: with more bad samples than this it raises after all. The default is 1% of
            the data set, and at least 10.
        max_pixels: an image, mask or video frame that claims more is a bad sample.
        max_sample_bytes: the same for decoded audio, video clips and decompressed arrays.

    The other arguments tune DALI's executor and have no effect here.
    """

    _is_debug = False
    # It starts from the beginning, but its readers choose their order as they did in this state.
    _readers_as_in: State | None = None

    def __init__(
        self,
        batch_size: int | None = None,
        num_threads: int | None = None,
        device_id: int | None = None,
        seed: int | None = None,
        exec_pipelined: bool = True,
        prefetch_queue_depth: int | dict[str, int] = 2,
        exec_async: bool = True,
        bytes_per_sample: int = 0,
        set_affinity: bool = False,
        max_streams: int | None = None,
        default_cuda_stream_priority: int | None = None,
        *,
        enable_memory_stats: bool = False,
        enable_checkpointing: bool = False,
        checkpoint: _Checkpoint | Sequence[_Checkpoint] | None = None,
        py_num_workers: int = 1,
        py_start_method: str = _START_METHOD,
        py_callback_pickler: Any = None,
        output_dtype: Any = None,
        output_ndim: int | Sequence[int | None] | None = None,
        output_layout: str | Sequence[str | None] | None = None,
        exec_dynamic: bool | None = None,
        experimental_exec_dynamic: bool | None = None,
        stream_policy: StreamPolicy | None = None,
        concurrency: OperatorConcurrency | None = None,
        fuse: bool = True,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped: int | None = None,
        max_pixels: int = MAX_PIXELS,
        max_sample_bytes: int = MAX_SAMPLE_BYTES,
    ) -> None:
        depths = prefetch_queue_depth
        if not isinstance(depths, dict):
            depths = {"cpu_size": depths, "gpu_size": depths}
        if set(depths) != {"cpu_size", "gpu_size"}:
            raise ArgumentError(f"`prefetch_queue_depth` needs cpu_size and gpu_size: {depths}")
        self._settings: dict[str, Any] = {
            "batch_size": batch_size,
            "num_threads": available_cores() if num_threads in (None, -1) else num_threads,
            "device_id": None if device_id in (-1, CPU_ONLY_DEVICE_ID) else device_id,
            "seed": as_seed(seed),
            "prefetch_queue_depth": prefetch_queue_depth,
            "cpu_queue_size": depths["cpu_size"],
            "gpu_queue_size": depths["gpu_size"],
            "exec_pipelined": exec_pipelined,
            "py_num_workers": py_num_workers,
            "py_start_method": py_start_method,
            "fuse": fuse,
        }
        check_settings(self._settings)
        # These have no effect, so they need not be read-only.
        self.exec_async, self.exec_dynamic = exec_async, exec_dynamic is not False
        self.exec_separated = isinstance(prefetch_queue_depth, dict)
        self.set_affinity, self.enable_memory_stats = set_affinity, enable_memory_stats
        self.max_streams, self.stream_policy = max_streams, stream_policy
        self.default_cuda_stream_priority = default_cuda_stream_priority
        self.concurrency = concurrency
        self._enable_checkpointing = enable_checkpointing  # Only TensorFlow's dataset needs it.
        self._limits = Limits(max_pixels, max_sample_bytes)
        self._new_policy = partial(SkipPolicy, on_error, max_skipped)
        self._new_policy()
        # Once it is built, this is one checkpoint that fits it.
        self._restored = [] if checkpoint is None else checkpoints.parse_all(checkpoint)
        # Those of the iterator that drives it, which its checkpoints include.
        self._epochs: SizedEpochs | None = None
        self._expected = {"dtype": output_dtype, "ndim": output_ndim, "layout": output_layout}
        check_declarations(self._expected)
        # For `serialize`. The machine that reads it may have another number of cores.
        self._as_given = {
            "num_threads": num_threads,
            "on_error": on_error,
            "max_skipped": max_skipped,
            "max_pixels": max_pixels,
            "max_sample_bytes": max_sample_bytes,
            **{f"output_{name}": value for name, value in self._expected.items()},
        }
        self._recorded: list[Node] = []
        self._sinks: list[Node] = []
        self._output_nodes: list[DataNode] | None = None
        self._built: PipelineScheduler | None = None

    batch_size = max_batch_size = _stored("batch_size")
    num_threads = _stored("num_threads")
    device_id = _stored("device_id")
    seed = _stored("seed")
    prefetch_queue_depth = _stored("prefetch_queue_depth")
    cpu_queue_size = _stored("cpu_queue_size")
    gpu_queue_size = _stored("gpu_queue_size")
    exec_pipelined = _stored("exec_pipelined")
    py_num_workers = _stored("py_num_workers")
    py_start_method = _stored("py_start_method")

    @staticmethod
    def current() -> Pipeline | None:
        """The pipeline whose graph this thread is defining."""
        return scope.current()

    push_current = staticmethod(scope.push)
    pop_current = staticmethod(scope.pop)

    def __enter__(self) -> Self:
        scope.push(self)
        return self

    def __exit__(self, *exception: object) -> None:
        scope.pop()

    def _record(self, node: Node) -> None:
        self._recorded.append(node)

    def define_graph(self) -> Any:
        """Override it to return the pipeline's output nodes."""
        raise NotImplementedError(
            "the pipeline has no outputs: return them from the function, call set_outputs, "
            "or override define_graph"
        )

    def iter_setup(self) -> None:
        """Override it to call ``feed_input`` before each batch is scheduled."""

    def set_outputs(self, *outputs: Any) -> None:
        """Choose the nodes that ``run`` returns. Constants become nodes."""
        if self._built is not None and not self._is_debug:
            raise RuntimeError("the outputs cannot change once the pipeline is built")
        for index, output in enumerate(outputs):
            items = output if isinstance(output, list | tuple) else ()
            if output is None or any(isinstance(item, DataNode) for item in items):
                raise TypeError(f"output {index} must be one DataNode, but is {output!r}")
        self._output_nodes = [branches.narrow(as_node(output), None) for output in outputs]

    def add_sink(self, edge: DataNode) -> None:
        """Run the operator of ``edge`` even if no output depends on it."""
        self._sinks.append(edge._source)

    @property
    def num_outputs(self) -> int:
        self.build()
        return len(self._output_nodes or ())

    def output_dtype(self) -> list[Any]:
        """The type that each output was declared to have, or ``None``."""
        return self._declared_for_outputs("dtype")

    def output_ndim(self) -> list[int | None]:
        """The rank that each output was declared to have, or ``None``."""
        return self._declared_for_outputs("ndim")

    def _declared_for_outputs(self, name: str) -> list[Any]:
        declared, count = self._expected[name], self.num_outputs
        each = list(declared) if isinstance(declared, list | tuple) else [declared] * count
        if len(each) != count:
            raise ArgumentError(f"`output_{name}` has {len(each)} values for {count} outputs")
        return each

    def build(self) -> None:
        """Index the data sets and start the workers. Running a pipeline builds it if needed."""
        if self._built is None:
            require_count("batch_size", self.batch_size)
            self._start_from(self._restored)

    def _start_from(self, states: list[State]) -> None:
        source, state = self._make_source(states)
        if self._built is not None:
            self._work_source.close()
        self._built, self._restored = PipelineScheduler(source), [state] if state else []

    def _choose_seed(self) -> int:
        return secrets.randbits(63) if self.seed is None else self.seed

    @property
    def _depth(self) -> int:
        """How many batches are scheduled ahead."""
        return max(self.cpu_queue_size, self.gpu_queue_size) if self.exec_pipelined else 1

    @property
    def _has_iter_setup(self) -> bool:
        return getattr(self.iter_setup, "__func__", None) is not Pipeline.iter_setup

    def _make_source(self, states: list[State]) -> tuple[PipelineSource, State | None]:
        self._define()
        if not self._output_nodes:
            raise ArgumentError("a pipeline needs at least one output")
        seed, fuse = self._choose_seed(), self._settings["fuse"]
        program = Program(self._output_nodes, self._all_sinks(), seed, fuse)
        device = accelerator(self.device_id) if program.uses_gpu else CPU
        workspace = Workspace(device, int(self.num_threads), self._limits)
        if not states:
            readers = self._readers_as_in
            kept = None if readers is None else checkpoints.states_of_readers(readers, program)
            return PipelineSource(self, program, workspace, Progress(), kept), None
        state = resharding.fitted(states, program, int(self.batch_size))
        checkpoints.restore_seeds(state, program, int(self.batch_size), self.seed is not None)
        start, saved = Progress(**state["progress"]), checkpoints.states_of_readers(state, program)
        handovers = checkpoints.handovers(state, program)
        source = PipelineSource(self, program, workspace, start, saved, handovers)
        try:
            checkpoints.restore_sources(state, source)
        except Exception:
            source.close()
            raise
        return source, state

    def _all_sinks(self) -> list[Node]:
        return self._sinks + [node for node in self._recorded if node.operator.preserve]

    def _nodes(self) -> list[Node]:
        """Those that would run."""
        return reachable([data._source for data in self._output_nodes or ()] + self._all_sinks())

    def _anew(
        self,
        batch_size: int | None = None,
        num_threads: int | None = None,
        device_id: int | None = None,
        depth: int | None = None,
    ) -> Self:
        """A pipeline of the same graph that is not built yet. ``None`` or -1 keeps a setting."""
        self._define()
        changes = {"batch_size": batch_size, "num_threads": num_threads, "device_id": device_id}
        changes |= dict.fromkeys(
            ["prefetch_queue_depth", "cpu_queue_size", "gpu_queue_size"], depth
        )
        other = copy.copy(self)
        other._settings = self._settings | _given(changes)
        check_settings(other._settings)
        other._built = other._epochs = None
        return other

    def _define(self, define_graph: Callable[[], Any] | None = None) -> None:
        if self._output_nodes is None:
            with self:
                outputs = (define_graph or self.define_graph)()
            self.set_outputs(*(outputs if isinstance(outputs, list | tuple) else [outputs]))

    def start_py_workers(self) -> None:
        """Start the workers of parallel sources now, for example before CUDA is first used."""
        self.build()

    @property
    def _scheduler(self) -> PipelineScheduler:
        self.build()
        assert self._built is not None
        return self._built

    @property
    def _work_source(self) -> PipelineSource:
        return self._scheduler.source

    def feed_input(
        self,
        data_node: DataNode | str,
        data: Any,
        layout: str | None = None,
        cuda_stream: Any = None,
        use_copy_kernel: bool = False,
    ) -> None:
        """Queue one batch for an external source or a video input, given as its node or name."""
        feeds = self._work_source.feeds
        nodes, kinds = (*self._recorded, *feeds), ExternalSource | VideoInput
        by_name = {node.name: node for node in nodes if isinstance(node.operator, kinds)}
        name = data_node._source.name if isinstance(data_node, DataNode) else data_node
        if name not in by_name:
            raise ArgumentError(
                f"no external source is named {name!r}. {suggestion(name, by_name)}"
            )
        node = by_name[name]
        if node not in feeds:  # No output depends on it.
            return
        if not isinstance(feed := feeds[node], FedInput):
            raise ArgumentError(f"{name!r} has a `source`, so it cannot also be fed")
        try:
            feed.put(data, layout, cuda_stream)
        except (TypeError, ValueError) as error:
            raise explain(error, node.operator, node.location) from error

    def input_feed_count(self, input_name: str) -> int:
        """How many batches to feed before the first run to keep the pipeline full."""
        return self._work_source.depth

    def run(self, cuda_stream: Any = None, /, **inputs: Any) -> tuple[Any, ...]:
        """Return the next batch, as one tensor list per output.

        Args:
            inputs: a batch for each of these external sources.

        Raises:
            StopIteration: an external source has ended; ``reset`` starts the next epoch.
        """
        for name, data in inputs.items():
            self.feed_input(name, data)
        self._scheduler.fill(urgent=True)
        return self.share_outputs(cuda_stream)

    def schedule_run(self) -> None:
        """Start work on the next batches without waiting for them."""
        self._scheduler.fill()

    def share_outputs(self, cuda_stream: Any = None) -> tuple[Any, ...]:
        """Wait for the next batch, to be used on ``cuda_stream`` or else the current stream."""
        scheduler = self._scheduler
        scheduler.wait()
        if not scheduler.source.runs_users_code:  # Otherwise the user could tell.
            scheduler.refill()
        return tuple(map(wrap_batch, self._placed(self._take(cuda_stream))))

    outputs = share_outputs

    def release_outputs(self) -> None:
        """Does nothing: outputs are never taken back."""

    def _take(self, cuda_stream: Any = None) -> list[Batch]:
        """Hand over the batch that the scheduler has waited for, or raise its error."""
        scheduler = self._scheduler
        if scheduler.is_empty:
            raise StopIteration
        scheduler.source.meter.count_batch()
        batches = scheduler.pop().deliver(scheduler.source.policy)
        hand_over(batches, cuda_stream)
        self._check_outputs(batches)
        return batches

    def _placed(self, batches: list[Batch]) -> list[Batch]:
        """Apple's GPU gets its outputs only now, on the user's thread; see ``Route.HOST``."""
        if (gpu := hardware.apples_gpu()) is None:
            return batches
        outputs = zip(batches, self._output_nodes or (), strict=True)
        return [batch if node.device == "cpu" else batch.to(gpu) for batch, node in outputs]

    def _check_outputs(self, batches: list[Batch]) -> None:
        for name, expected in self._expected.items():
            if expected is None:
                continue
            each = self._declared_for_outputs(name)
            for index, (wanted, batch) in enumerate(zip(each, batches, strict=True)):
                found = getattr(batch, name)
                if name == "dtype" and wanted is not None:
                    found, wanted = to_dali_type(found), to_dali_type(wanted)
                if wanted not in (None, "") and found != wanted:
                    raise RuntimeError(f"output {index} has the {name} {found!s}, not {wanted!s}")

    def reset(self) -> None:
        """Start the next epoch if an external source has ended this one. Readers never rewind."""
        if self._built is not None and self._scheduler.has_ended:
            self._scheduler.has_ended = False
            self._work_source.start_epoch()

    def empty(self) -> bool:
        """Whether no batch is scheduled."""
        return self._built is None or self._scheduler.is_empty

    @property
    def skipped(self) -> list[tuple[str, str]]:
        """With ``on_error="skip"``, the source of each bad sample so far, and the reason."""
        return [*self._work_source.policy.skipped.items()]

    def preview(self, path: _Path | None = None, samples: int = 16) -> Image:
        """Draw the next batch as a labelled grid, without taking it. It is saved to ``path``."""
        return views.preview(self._scheduler, path, samples)

    def explain(self) -> str:
        """The graph after fusion, and the path that each step takes on this machine."""
        return views.explain(self._scheduler)

    def stats(self, reset: bool = False) -> Stats:
        """Where the time has gone so far, and what the bottleneck is. Print it.

        Args:
            reset: count anew from here, for example to leave the first, slow batches out.
        """
        stats = self._work_source.meter.read()
        if reset:
            self._work_source.meter.reset()
        return stats

    def state_dict(self) -> dict[str, Any]:
        """The state after the last batch that was returned, as plain data."""
        iterator = self._restored_iterator() if self._epochs is None else self._epochs.state()
        return checkpoints.save(self._work_source, iterator)

    def load_state_dict(self, state_dict: _Checkpoint | Sequence[_Checkpoint]) -> None:
        """Continue from there. Batches that were prefetched or fed are dropped."""
        states = checkpoints.parse_all(state_dict)
        if self._built is None:
            self._restored = states
            return
        if any(feed.is_spent for feed in self._work_source.feeds.values()):
            raise ArgumentError(
                "an external source has already been used and cannot start over; give the state "
                "to a new pipeline, as `checkpoint`"
            )
        self._start_from(states)

    def checkpoint(self, filename: _Path | None = None) -> bytes:
        """``state_dict`` as JSON. It needs no ``enable_checkpointing``.

        Args:
            filename: also write it there. An older file stays whole until the new one is.
        """
        contents = json.dumps(self.state_dict()).encode()
        if filename is not None:
            replace_file(os.fspath(filename), contents)
        return contents

    @property
    def is_restored_from_checkpoint(self) -> bool:
        return bool(self._restored)

    def _restored_iterator(self) -> dict[str, Any] | None:
        """The iterator's part of the checkpoint, unless the pipeline has moved on since."""
        progress = self._work_source.delivered._asdict()
        return next((s["iterator"] for s in self._restored if s["progress"] == progress), None)

    def enable_api_check(self, enable: bool) -> None:
        """Does nothing: the ways to run a pipeline may always be mixed."""

    def serialize(
        self, define_graph: Callable[[], Any] | None = None, filename: _Path | None = None
    ) -> bytes:
        """The graph and the settings as JSON, without the pipeline's position.

        Args:
            define_graph: a function to call in place of the method of that name.
            filename: also write it there.
        """
        if define_graph is not None and self._output_nodes is not None:
            raise ArgumentError("the pipeline has its outputs, so leave `define_graph` out")
        self._define(define_graph)
        settings = self._settings | self._as_given
        contents = graphs.write(
            settings, self._output_nodes or [], self._all_sinks(), self._recorded
        )
        if filename is not None:
            replace_file(os.fspath(filename), contents)
        return contents

    @classmethod
    def deserialize(
        cls,
        serialized_pipeline: bytes | str | None = None,
        filename: _Path | None = None,
        **settings: Any,
    ) -> Self:
        """Build what ``serialize`` gave. Arguments of the constructor replace the stored ones."""
        stored = _stored_graph(serialized_pipeline, filename)
        pipeline = cls(**settings | stored.settings | _given(settings))
        pipeline._build_stored(stored)
        return pipeline

    def deserialize_and_build(self, serialized_pipeline: bytes | str) -> None:
        """The same for this pipeline. It only takes a batch size, device or seed that it lacks."""
        if self._output_nodes is not None:
            raise ArgumentError("the pipeline already has a graph; use Pipeline.deserialize")
        stored = _stored_graph(serialized_pipeline, None)
        for name in ("batch_size", "device_id", "seed"):
            if self._settings[name] in (None, -1):
                self._settings[name] = stored.settings.get(name)
        self._build_stored(stored)

    def _build_stored(self, stored: graphs.StoredGraph) -> None:
        with self:
            self._output_nodes, self._sinks = stored.record()
        self.build()

    def save_graph_to_dot_file(
        self,
        filename: _Path,
        *,
        show_tensors: bool = False,
        show_ids: bool | None = None,
        use_colors: bool = False,
    ) -> None:
        """Write the graph for Graphviz, with boxes for the data and colours for the devices."""
        program = self._work_source.program
        nodes = [step.node for step in program.steps]
        text = dot_graph(nodes, program.outputs, show_tensors, use_colors)
        replace_file(os.fspath(filename), text.encode())

    def executor_statistics(self) -> dict[str, dict[str, list[int]]]:
        """With ``enable_memory_stats``, the most bytes that each operator's outputs have had."""
        sizes = self._work_source.executor.output_sizes
        return {} if sizes is None else sizes.read()

    def external_source_shm_statistics(self) -> dict[str, list[int]]:
        """Empty lists: parallel sources send their data through pipes, not shared memory."""
        return {"capacities": [], "per_sample_capacities": []}

    def output_stream(self) -> None:
        """There is none to wait for: outputs are finished before they are returned."""

    def _reader_feed(self, name: str) -> ReaderFeed:
        readers = self._reader_feeds()
        if name not in readers:
            raise ArgumentError(f"no reader is named {name!r}. {suggestion(name, readers)}")
        return readers[name]

    def _handover(self, name: str) -> Handover | None:
        handovers = self._work_source.handovers
        return next((handovers[node] for node in handovers if node.name == name), None)

    def _reader_feeds(self) -> dict[str, ReaderFeed]:
        return {node.name: feed for node, feed in self._work_source.readers.items()}

    def reader_meta(self, name: str | None = None) -> dict[str, Any]:
        """The size and sharding of one reader, or of all by name."""
        if name is None:
            return {name: self.reader_meta(name) for name in self._reader_feeds()}
        return dict(self._reader_feed(name).meta())

    def epoch_size(self, name: str | None = None) -> Any:
        """The samples in all shards of one reader, with padding, or of all readers by name."""
        if name is None:
            return {name: self.epoch_size(name) for name in self._reader_feeds()}
        return self.reader_meta(name)["epoch_size_padded"]

    def class_to_idx(self, name: str) -> dict[str, int]:
        """The label of each class folder of a reader, as in torchvision's ``ImageFolder``."""
        classes = self._reader_feed(name).classes
        if classes is None:
            raise ArgumentError(f"the labels of the reader {name!r} do not come from folders")
        return {folder: label for label, folder in enumerate(classes)}
