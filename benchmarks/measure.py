"""Measures one case in a process of its own, so that no loader inherits another's memory."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from loaders import Case, steps

# Workers fork from a server that has the slow imports done but has never touched the GPU.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["torch", "torchvision", "torchdali", "nvidia.dali"])


class Result(NamedTuple):
    images_per_second: float
    host_cores: float
    gpu_mib: float


def _cpu_seconds() -> float:
    children = (child.cpu_times() for child in psutil.Process().children(recursive=True))
    return time.process_time() + sum(times.user + times.system for times in children)


def _gpu_mib() -> float:
    free, total = torch.cuda.mem_get_info()
    return (total - free) / 2**20


def trainer(name: str, device: str = "cuda") -> Callable[[torch.Tensor, torch.Tensor], None]:
    import torchvision

    torch.backends.cudnn.benchmark = True
    model = torchvision.models.get_model(name).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)

    def train(images: torch.Tensor, labels: torch.Tensor) -> None:
        with torch.autocast(device, torch.float16, enabled=device == "cuda"):
            scores = model(images.permute(0, 3, 1, 2))
            loss = torch.nn.functional.cross_entropy(scores, labels[:, 0].long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return train


def steps_per_second(step: Callable[[], object], seconds: float, least: int, gpu: bool) -> float:
    """Over at least that many steps and seconds."""
    start, count = time.perf_counter(), 0
    while count < least or time.perf_counter() < start + seconds:
        step()
        count += 1
    if gpu:
        torch.cuda.synchronize()
    return count / (time.perf_counter() - start)


def _measure(case: Case, seconds: float) -> Result:
    multiprocessing.set_start_method("fork", force=True)  # DataLoader's usual workers
    wait = torch.cuda.synchronize if case.gpu else lambda: None
    idle_mib = _gpu_mib() if case.gpu else 0
    consume = trainer(case.model) if case.model else lambda *step: None
    loader = steps(case)

    def run(least_steps: int, least_seconds: float) -> int:
        count, end = 0, time.perf_counter() + least_seconds
        while count < least_steps or time.perf_counter() < end:
            consume(*next(loader))
            count += 1
        wait()
        return count

    # DataLoader's workers deliver in bursts, so whole rounds of them are needed.
    burst = 2 * case.threads if case.library in ("pillow", "torch-loader") else 4
    files = sum(1 for _ in Path(case.data).glob("*/*")) if case.cache else 0
    run(burst + files // case.batch_size, 0)
    run(0, max(seconds / 3, 1.5))  # Pinning the first buffers takes up to a second.
    warm_mib = _gpu_mib() if case.gpu else 0
    start, start_cpu = time.perf_counter(), _cpu_seconds()
    count = run(burst, seconds)
    elapsed, cpu = time.perf_counter() - start, _cpu_seconds() - start_cpu
    # Both libraries keep what they have allocated, so the level at the end is the peak.
    peak_mib = max(warm_mib, _gpu_mib()) - idle_mib if case.gpu else 0
    return Result(count * case.batch_size / elapsed, cpu / elapsed, peak_mib)


def measure(case: Case, seconds: float) -> Result:
    with ProcessPoolExecutor(1, PROCESSES) as process:
        return process.submit(_measure, case, seconds).result()
