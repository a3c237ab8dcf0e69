"""``torchdali bench``: compares loaders on the user's images, each in a process of its own."""

import importlib.util
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from torchdali._cli import contender
from torchdali._cli.check.kinds import Kind, kind_by_name
from torchdali._cli.check.listing import folder_contents
from torchdali._cli.check.sources import Files
from torchdali._cli.check.workers import examine
from torchdali._cli.terminal import CommandError, counted, say, say_table
from torchdali._runtime.limits import Limits

_LIBRARIES = {"torchdali": "torchdali", "DataLoader + Pillow": "torch", "DALI": "nvidia.dali"}
_MOST_LISTED, _MOST_USED, _SECONDS_TO_CHOOSE = 100_000, 4096, 3
# Fewer files are listed several times, so that no reader is at the end of an epoch all the time.
_LEAST_EPOCH = 16384
_DALI_TUNING = {"prefetch": 4, "preallocate_width_hint": 2000, "preallocate_height_hint": 2000}
_DALI_GPU_SETTINGS = [{"hw_decoder_load": load, **_DALI_TUNING} for load in (0.75, 0.65, 0.9)]
# As `python -P` does from 3.11 on: neither the script's folder nor the working one is searched.
_RUN_BY_PATH = (
    "import sys; sys.path[:] = filter(None, sys.path); import runpy; "
    "runpy.run_path(sys.argv[1], run_name='__main__')"
)


class _Result(NamedTuple):
    rate: float | None
    note: str


def _some_images(folder: str) -> list[str]:
    """In random order. A huge data set is not listed to its end."""
    chance, waiting = random.Random(0), [os.path.abspath(folder)]
    images: list[str] = []
    while waiting and len(images) < _MOST_LISTED:
        with suppress(OSError):
            files, folders = folder_contents(waiting.pop(chance.randrange(len(waiting))))
            # DALI reads no GIFs, and a line break cannot be written in a file list.
            files = [path for path in files if not re.search(r"(?i)\.gif\Z|[\r\n]", path)]
            images += [path for path in files if kind_by_name(path) is Kind.IMAGE]
            waiting += folders
    return chance.sample(images, min(len(images), _MOST_USED))


def _good_images(paths: list[str], workers: int) -> tuple[list[str], int, float]:
    """Those that decode within a short time, how many did not, and the seconds that one takes."""
    good: list[str] = []
    bad, busy, start = 0, 0.0, time.monotonic()
    with closing(examine([Files([path]) for path in paths], Limits(), workers)) as reports:
        for report in reports:
            good += report.good
            bad, busy = bad + report.checked - len(report.good), busy + report.seconds
            if good and time.monotonic() > start + _SECONDS_TO_CHOOSE:
                break
    return sorted(good), bad, busy / max(len(good), 1)


def _is_installed(library: str) -> bool:
    try:
        return importlib.util.find_spec(library) is not None
    except ModuleNotFoundError:
        return False


def _measure(library: str, case: dict[str, Any]) -> _Result:
    if not _is_installed(library):
        return _Result(None, "not installed")
    settings: list[dict[str, Any]] = [{}]
    if library == _LIBRARIES["DALI"] and case["gpu"]:
        settings, case = _DALI_GPU_SETTINGS, case | {"seconds": case["seconds"] / 2}
    request = case | {"library": library, "settings": settings, "search_path": sys.path}
    patience = 180 + 4 * case["seconds"]
    try:
        process = subprocess.run(
            [sys.executable, "-c", _RUN_BY_PATH, contender.__file__],
            input=json.dumps(request, default=str),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=patience,
        )
    except subprocess.TimeoutExpired:
        return _Result(None, f"failed: no result within {patience:.0f} s")
    if results := re.findall(rf"^{contender.RESULT_MARK}(\d+) (\S+)$", process.stdout, re.M):
        rate, best = max((float(rate), int(number)) for number, rate in results)
        load = settings[best].get("hw_decoder_load")
        return _Result(rate, f"hw_decoder_load={load}, best of {len(results)}" * (load is not None))
    errors = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", process.stderr, re.M)
    return _Result(None, f"failed: {errors[-1] if errors else f'exit status {process.returncode}'}")


def bench(folder: str, seconds: float, batch_size: int | None, threads: int, cpu: bool) -> int:
    """Times the ImageNet training recipe on your images with torchdali, with torch's DataLoader
    and Pillow, and with DALI if it is installed."""
    if not os.path.isdir(folder):
        problem = "is not a folder" if os.path.exists(folder) else "is no folder on this machine"
        raise CommandError(f"{folder} {problem}")
    paths, bad, seconds_per_image = _good_images(_some_images(folder), threads)
    if not paths:
        raise CommandError(f"{folder} holds no images" + " that can be decoded" * bool(bad))
    if bad:
        say(f"leaving out {counted(bad, 'bad file')}; `torchdali check` lists them", sys.stderr)
    gpu = torch.cuda.is_available() and not cpu
    if batch_size is None:
        # A worker of torch's makes a whole batch alone, which must not outlast the measurement.
        batch_size = 256 if gpu else 64
        while batch_size > 4 and batch_size * seconds_per_image > 2:
            batch_size //= 2
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        root, listing = os.path.abspath(folder), Path(scratch, "files.txt")
        lines = b"".join(os.fsencode(f"./{os.path.relpath(path, root)} 0\n") for path in paths)
        listing.write_bytes(lines * -(-_LEAST_EPOCH // len(paths)))
        case = {"paths": paths, "root": root, "list": listing, "gpu": gpu, "threads": threads}
        case |= {"batch_size": batch_size, "seconds": seconds}
        for name, library in _LIBRARIES.items():
            say(f"timing {name} ...", sys.stderr)
            results[name] = _measure(library, case)
    ours, rows = results["torchdali"].rate, [("loader", "images/s", "torchdali / it", "")]
    for name, (rate, note) in results.items():
        ratio = f"{ours / rate:.2f}x" if ours and rate else "-"
        rows.append((name, f"{rate:,.0f}" if rate else "-", ratio, note))
    say_table(rows, "<>>")
    output = f"float16 on {torch.cuda.get_device_name(0)}" if gpu else "float32 on the CPU"
    say(
        f"Random crop to {contender.SIDE}, flip and normalise to {output}; "
        f"{counted(len(paths), 'file')} in the page cache; batch {batch_size}; {threads} threads "
        f"or workers; each loader in its own process, timed after a warm-up."
    )
    return 0 if ours else 1
