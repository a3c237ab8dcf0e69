"""Runs several batches at once, each on a thread and a CUDA stream of its own."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

from torchdali._core import turns
from torchdali._core.batch import Batch
from torchdali._core.interop import as_stream
from torchdali._core.workspace import CPU, Workspace, synchronize
from torchdali._engine.program import Program, Slot
from torchdali._graph.call import Call
from torchdali._graph.node import Node
from torchdali._graph.source import Portion

# One batch's outputs, or why there are none.
Outcome = list[Batch] | Exception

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
    """Once its sources have chosen their data, a batch depends on nothing but its position.

    Attributes:
        bytes_per_sample: the most that any step has been seen to need.
    """

    def __init__(self, program: Program, workspace: Workspace, lanes: int) -> None:
        self._program, self._workspace = program, workspace
        self._lanes = ThreadPoolExecutor(lanes, "torchdali-lane")
        # On the CPU the operators themselves are the work, and should overlap.
        self._turn = threading.Lock() if workspace.device.type == "cuda" and os.environ.get("TURN","1")=="1" else None
        self.bytes_per_sample = 0

    def submit(
        self, portions: dict[Node, Portion], size: int, position: int, batches: int
    ) -> Future[list[Outcome]]:
        """Start on ``size`` samples, which are to be returned as that many ``batches``."""
        return self._lanes.submit(self._run_group, portions, size, position, batches)

    def _run_group(
        self, portions: dict[Node, Portion], size: int, position: int, batches: int
    ) -> list[Outcome]:
        try:
            with turns.taking(self._turn), _own_stream(self._workspace.device):
                outputs = self._run(portions, size, position)
                if batches == 1:
                    return [outputs]
                parts = zip(*(output.split(batches) for output in outputs), strict=True)
                return [list(part) for part in parts]
        except Exception as error:
            if batches == 1:
                return [error]
        # Only the batch with the bad sample may fail, so now each runs alone.
        size //= batches
        shares = {node: p.split(batches) for node, p in portions.items() if p.split}
        return [
            self._run_group({n: s[i] for n, s in shares.items()}, size, position + i * size, 1)[0]
            for i in range(batches)
        ]

    def _run(self, portions: dict[Node, Portion], size: int, position: int) -> list[Batch]:
        workspace = self._workspace
        values: dict[Slot, Any] = {}
        for step in self._program.steps:
            node = step.node
            call = Call(
                node.operator,
                size,
                CPU if node.device == "cpu" else workspace.device,
                workspace,
                {name: values[slot] for name, slot in step.arguments.items()},
                (step.seed, position),
                node.location,
            )
            if node in portions:
                results = call.guard(portions[node].load, call)
            else:
                results = call.execute([values[slot] for slot in step.inputs], step.fused)
            self.bytes_per_sample = max(self.bytes_per_sample, results[0].nbytes // size)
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
