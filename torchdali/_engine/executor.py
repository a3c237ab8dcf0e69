"""Runs several batches at once, each on a thread and a CUDA stream of its own."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

from torchdali._core.batch import Batch
from torchdali._core.interop import as_stream
from torchdali._core.workspace import CPU, Workspace, synchronize
from torchdali._engine.program import Program, Slot
from torchdali._graph.call import Call
from torchdali._graph.node import Node
from torchdali._graph.source import Portion

# torch caches memory per stream, so all pipelines share as few streams as they can.
_idle_streams: defaultdict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


@contextmanager
def _own_stream(device: torch.device) -> Iterator[None]:
    """Run on a stream that nothing else uses, and wait for it at the end."""
    if device.type != "cuda":
        yield
        return
    try:
        stream = _idle_streams[device].pop()
    except IndexError:
        # High priority keeps our short kernels from queueing behind the model's.
        stream = torch.cuda.Stream(device, priority=-1)
    # The thread is ours, so there is nothing to restore. This also selects the device.
    torch.cuda.set_stream(stream)
    try:
        yield
    finally:
        synchronize(device)
        _idle_streams[device].append(stream)


class Executor:
    """Once its sources have chosen their data, a batch depends on nothing but its number."""

    def __init__(self, program: Program, workspace: Workspace, lanes: int) -> None:
        self._program, self._workspace = program, workspace
        self._lanes = ThreadPoolExecutor(lanes, "torchdali-lane")

    def submit(
        self, portions: dict[Node, Portion], batch_size: int, iteration: int
    ) -> Future[list[Batch]]:
        return self._lanes.submit(self._run, portions, batch_size, iteration)

    def _run(self, portions: dict[Node, Portion], batch_size: int, iteration: int) -> list[Batch]:
        workspace = self._workspace
        values: dict[Slot, Any] = {}
        with _own_stream(workspace.device):
            for step in self._program.steps:
                node = step.node
                call = Call(
                    node.operator,
                    batch_size,
                    CPU if node.device == "cpu" else workspace.device,
                    workspace,
                    {name: values[slot] for name, slot in step.arguments.items()},
                    (step.seed, iteration),
                    node.location,
                )
                if node in portions:
                    results = call.guard(portions[node].load, call)
                else:
                    results = call.execute([values[slot] for slot in step.inputs], step.fused)
                for index, result in enumerate(results):
                    values[node, index] = result
                for slot in step.expired:
                    del values[slot]
            return _separate([values[slot].packed() for slot in self._program.outputs])

    def close(self) -> None:
        self._lanes.shutdown(wait=False, cancel_futures=True)


def _separate(outputs: list[Batch]) -> list[Batch]:
    """Copy outputs that share memory, so that the user can change one without the other."""
    addresses = set()
    for index, batch in enumerate(outputs):
        if batch.data.data_ptr() in addresses:
            outputs[index] = batch.with_data(batch.data.clone())
        addresses.add(batch.data.data_ptr())
    return outputs


def hand_over(outputs: list[Batch], stream: Any = None) -> None:
    """Keep the outputs' memory from being reused while the consumer's kernels still read it."""
    for batch in outputs:
        if batch.data.is_cuda:
            batch.data.record_stream(as_stream(stream, batch.device))
