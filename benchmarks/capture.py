"""Compares torchdali.DataLoader with torch's on training recipes, with only the class changed."""

import argparse
import contextlib
import functools
import math
import multiprocessing
import os
import re
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import folders
import psutil
import stacks
import torch
from measure import steps_per_second
from recipes import RECIPES, Data, Program

from torchdali import DataLoader

# An epoch must outlast a measurement, even at this many samples a second.
HIGHEST_RATE = 200_000
PROFILE_SECONDS = 1.0


class Result(NamedTuple):
    """The times are microseconds of the host's CPU for each sample."""

    rate: float
    worker_time: float
    main_time: float
    explanation: str
    profile: str


def moved(batch: Any, device: str) -> Any:
    if isinstance(batch, torch.Tensor):
        return batch.to(device, non_blocking=True)
    if isinstance(batch, dict):
        return {key: moved(value, device) for key, value in batch.items()}
    if isinstance(batch, list | tuple) and batch and not isinstance(batch[0], str):
        return [moved(part, device) for part in batch]
    return batch


def worker_seconds() -> Any:
    return {child.pid: sum(child.cpu_times()[:2]) for child in psutil.Process().children(True)}


def profiled(step: Callable[[], None], worker: stacks.WorkerProfile) -> str:
    """The threads first, and then the worker, so that one sampler does not slow the other."""
    jobs = [functools.partial(stacks.of_threads, PROFILE_SECONDS)]
    if seconds := worker_seconds():
        jobs += [lambda: worker.start(max(seconds, key=seconds.get)) or worker.result()]
    with ThreadPoolExecutor(1) as pool:
        reports = [pool.submit(job) for job in jobs]
        while not reports[-1].done():
            step()
    return "\n".join(report.result() for report in reports)


def measure(program: Program, is_ours: bool, options: argparse.Namespace) -> Result:
    device = "cuda" if options.gpu else "cpu"
    torch.set_num_threads(options.torch_threads)
    torch.zeros(1, device=device)  # Or the workers would get ahead while CUDA starts.
    worker_profile = stacks.WorkerProfile(PROFILE_SECONDS)
    kind = functools.partial(DataLoader, device=device) if is_ours else torch.utils.data.DataLoader
    batch_size = min(options.batch_size, program.largest_batch)
    settings = {"num_workers": options.workers, "persistent_workers": options.workers > 0}
    loader = program.loader(kind, batch_size, options.passes, pin_memory=options.gpu, **settings)
    batches, burst, samples = iter(loader), max(options.workers, 1), 0

    def take(count: int = burst) -> None:
        """Workers deliver in bursts of a batch each, so only whole bursts are counted."""
        nonlocal samples
        for _ in range(count):
            moved(next(batches), device)
        samples += count * batch_size

    start = time.perf_counter()
    take()
    # While torchdali compiles kernels its workers get ahead, so its warm-up starts after that.
    spent = 0 if is_ours else time.perf_counter() - start
    steps_per_second(take, options.warm_up - spent, 0, options.gpu)

    samples, workers, main = 0, sum(worker_seconds().values()), time.process_time()
    rate = steps_per_second(take, options.seconds, 1, options.gpu) * burst * batch_size
    main, workers = time.process_time() - main, sum(worker_seconds().values()) - workers
    times = 1e6 * workers / samples, 1e6 * main / samples
    profile = profiled(lambda: take(1), worker_profile) if is_ours and options.profile else ""
    return Result(rate, *times, loader.explain() if is_ours else "", profile)


def in_child(job: Callable[[], Result], timeout: float) -> Result | str:
    """The result, or why there is none. A fork has the imports done, and its own CUDA context."""

    def run(parent: Connection) -> None:
        os.setpgid(0, 0)
        try:
            parent.send(job())
        except Exception as error:
            traceback.print_exc(limit=-6)
            parent.send(type(error).__name__)

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.Process(target=run, args=(sender,))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(timeout) else "timed out"
    except EOFError:
        return "crashed"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)  # With its workers, which are slow to stop.
        child.join()


def share_captured(explanation: str) -> str:
    if explanation.startswith("One fused pipeline"):
        return "fused"
    return share[0] if (share := re.search(r"[\d.]+%", explanation)) else "0%"


def row(name: str, theirs: Result | str, ours: Result | str) -> str:
    rates, times = [], []
    for result in theirs, ours:
        has_run = isinstance(result, Result)
        rates.append(f"{result.rate:,.0f}" if has_run else result)
        times.append(f"{result.worker_time:,.0f} + {result.main_time:,.0f}" if has_run else "")
    ratio = f"{ours.rate / theirs.rate:.2f}" if all(times) else ""
    share = share_captured(ours.explanation) if times[1] else ""
    return f"| {' | '.join([name, *rates, ratio, share, *times])} |"


def compare(name: str, data: Data, options: argparse.Namespace) -> None:
    try:
        program = RECIPES[name](data, not options.fixed)
    except Exception as error:
        reason = f"needs {error.name}" if isinstance(error, ModuleNotFoundError) else repr(error)
        print(row(name, reason, ""), flush=True)
        return
    jobs = [functools.partial(measure, program, is_ours, options) for is_ours in (False, True)]
    theirs = "" if options.only_torchdali else in_child(jobs[0], options.timeout)
    ours = in_child(jobs[1], options.timeout)
    print(row(name, theirs, ours), flush=True)
    if options.profile and isinstance(ours, Result):
        print(ours.explanation, ours.profile, sep="\n", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder with JPEG photographs, at any depth")
    add("--recipes", nargs="+", choices=RECIPES, default=[*RECIPES])
    add("--fixed", action="store_true", help="leave out the recipes' random steps")
    add("--cpu", action="store_true", help="do not use the GPU")
    add("--workers", type=int, default=min(len(os.sched_getaffinity(0)), 16))
    add("--batch-size", type=int, default=128, help="detection and segmentation use less")
    add("--files", type=int, default=2048, help="how many files to read; repeated if need be")
    add("--warm-up", type=float, default=4.0, help="seconds before each measurement")
    add("--seconds", type=float, default=2.0, help="for each measurement")
    add("--timeout", type=float, default=60.0, help="seconds after which a loader is given up")
    add("--only-torchdali", action="store_true", help="do not measure torch's loader")
    add("--profile", action="store_true", help="show where torchdali's time goes")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    del sys.path[0]  # transformers would take this folder's kernels.py for a package of that name.
    # Neither CUDA nor OpenMP's threads survive a fork, so this process must not start them.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    options.torch_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork")
    options.gpu = not options.cpu and torch.cuda.is_available()
    seconds = options.warm_up + options.seconds + 2 * PROFILE_SECONDS
    options.passes = math.ceil(HIGHEST_RATE * seconds / options.files)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # One for each tensor.
    print("Rates are samples/s. Times are CPU microseconds a sample, in workers + main process.\n")
    print("| recipe | torch | torchdali | ratio | captured | torch's time | torchdali's time |")
    print("|---|--:|--:|--:|--:|--:|--:|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        photographs = folders.photographs(options.data, options.files)
        data = Data(photographs, Path(scratch), options.files, options.passes)
        for name in options.recipes:
            compare(name, data, options)


if __name__ == "__main__":
    main()
