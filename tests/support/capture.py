"""Replays records with the engine, without a loader."""

import numpy as np
import torch

from torchdali._engine.executor import Executor
from torchdali._runtime.limits import MAX_PIXELS, Limits
from torchdali._runtime.workspace import Workspace
from torchdali._torch.capture.buffers import Buffer
from torchdali._torch.capture.lanes import Contents, sort_into_lanes
from torchdali._torch.capture.replay import Replayer


def replayed(records, backend=None, channels=3, paths=None, with_kernels=True):
    """A CHW tensor on the CPU for each record. The dict ``paths`` gets the paths that they took."""
    is_gpu = backend is not None and backend.name == "gpu"
    workspace = Workspace(torch.device("cuda:0" if is_gpu else "cpu"), 2, Limits(MAX_PIXELS))
    executor, replayer, contents = Executor(workspace, 1), Replayer("CHW", with_kernels), Contents()
    lanes, runs = sort_into_lanes([([record], channels) for record in records], contents)
    contents.write((buffer := Buffer(np.empty(contents.size, np.uint8))).array)
    results = []
    for lane in lanes:
        lane.arrive(buffer.array)
        results.append(executor.submit(replayer.work([(lane, buffer)]), 1).result()[0].deliver())
    if paths is not None:
        paths.update(+workspace.paths)
    return [stack[0].cpu() for stack in replayer.stacks(results, runs)]
