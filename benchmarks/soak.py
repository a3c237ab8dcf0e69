"""A long run with bad files beside a training step: is memory flat, and are the batches right?

Some batches are made again on the CPU, from a checkpoint taken just before each. It ends with
what skipping costs, and fails if memory has grown or a batch differs.
"""

import argparse
import itertools
import logging
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import folders
import psutil
import torch
from measure import trainer
from torchvision import datasets
from torchvision.transforms import v2

import torchdali
from torchdali import fn
from torchdali._runtime.cuda import scratch_pool
from torchdali.plugin.pytorch import DALIGenericIterator

Step = tuple[torch.Tensor, torch.Tensor]
# From the first half of the run to the second.
ALLOWED_GROWTH = 1.05


class Run:
    """Endless NHWC batches of bytes, from a pipeline or a ``DataLoader``."""

    def __init__(self, root: str, options: Any, device: str, on_error: str = "skip") -> None:
        size, self.is_pipeline = options.size, options.door == "pipeline"
        self.loader: Any
        if self.is_pipeline:
            with torchdali.Pipeline(options.batch_size, on_error=on_error) as pipe:
                reading = {"random_shuffle": True, "pad_last_batch": True, "name": "files"}
                files, labels = fn.readers.file(file_root=root, **reading)
                decoder = "mixed" if device == "cuda" else "cpu"
                images = fn.resize(fn.decoders.image_random_crop(files, device=decoder), size=size)
                images = fn.flip(images, horizontal=fn.random.coin_flip())
                pipe.set_outputs(images, labels.gpu() if device == "cuda" else labels)
            self.loader = DALIGenericIterator(pipe, "xy", reader_name="files")
        else:
            steps = [v2.RandomResizedCrop(size), v2.RandomHorizontalFlip(), v2.PILToTensor()]
            dataset = datasets.ImageFolder(root, v2.Compose(steps))
            settings = {"device": device, "memory_format": torch.channels_last, "drop_last": True}
            self.loader = torchdali.DataLoader(
                dataset, options.batch_size, shuffle=True, on_error=on_error, **settings
            )

    def __iter__(self) -> Iterator[Step]:
        while True:
            for step in self.loader:
                if self.is_pipeline:
                    yield step[0]["x"], step[0]["y"]
                else:
                    yield step[0].permute(0, 2, 3, 1), step[1][:, None]


def damage(root: str, share: float) -> int:
    """Make that share of the files empty, cut off, not images or dangling, in turn."""
    chosen = sorted(Path(root).glob("*/*"))[:: round(1 / share)]
    for number, path in enumerate(chosen):
        whole = path.read_bytes()
        path.write_bytes([b"", whole[: len(whole) // 2], b"404 Not Found", b""][number % 4])
        if number % 4 == 3:
            path.unlink()
            path.symlink_to("vanished")
    return len(chosen)


def levels() -> dict[str, int]:
    process, on_gpu = psutil.Process(), torch.cuda.is_available()
    pinned = torch.cuda.host_memory_stats().get("allocated_bytes.current", 0) if on_gpu else 0
    return {
        "host MiB": process.memory_info().rss >> 20,
        "pinned MiB": pinned >> 20,
        "GPU MiB": torch.cuda.memory_reserved() + scratch_pool.reserved_bytes() >> 20,
        "threads": process.num_threads(),
        "descriptors": process.num_fds(),
    }


def soak(root: str, options: Any, device: str, scratch: Path) -> tuple[list[str], int]:
    """Returns what has grown, and how many files were skipped. Samples go to ``scratch``."""
    run, rows = Run(root, options, device), []
    train = trainer(options.model, device)
    steps, per_tenth = iter(run), -(-options.images // options.batch_size // 10)
    print("| images | images/s |", " | ".join(levels()), "|\n" + "|--:" * 7 + "|")
    for tenth in range(1, 11):
        state, start = run.loader.state_dict(), time.perf_counter()
        for number, (images, labels) in enumerate(itertools.islice(steps, per_tenth)):
            train(images / 255, labels)
            if not number:
                torch.save((state, images.cpu(), labels.cpu()), scratch / f"{tenth}.sample")
        images.cpu()  # It waits for the GPU.
        done = per_tenth * options.batch_size
        rows.append(levels())
        cells = tenth * done, round(done / (time.perf_counter() - start)), *rows[-1].values()
        print("|", " | ".join(f"{cell:,}" for cell in cells), "|", flush=True)
    # Threads come and go with the work, so it is their most that counts.
    early, late = (
        {name: max(r[name] for r in part) for name in rows[0]} for part in (rows[:5], rows[5:])
    )
    grown = [name for name in early if late[name] > early[name] * ALLOWED_GROWTH + options.slack]
    return grown, len(run.loader.skipped)


def largest_difference(root: str, options: Any, scratch: Path) -> int:
    """Between the sampled batches and the CPU's, in levels."""
    worst, differing, values = 0, 0, 0
    for path in scratch.glob("*.sample"):
        state, images, labels = torch.load(path)
        again = Run(root, options, "cpu")
        again.loader.load_state_dict(state)
        want, want_labels = next(iter(again))
        if not torch.equal(labels, want_labels):
            raise SystemExit("the labels differ from the CPU's")
        errors = (images.int() - want).abs()
        worst = max(worst, int(errors.max()))
        differing, values = differing + int(errors.count_nonzero()), values + errors.numel()
    print(f"sampled batches: {differing:,} of {values:,} values differ, by at most {worst}")
    return worst


def compare_rates(runs: dict[str, Run], options: Any) -> None:
    """In short turns, so that all meet the same noise."""
    steps = {name: iter(run) for name, run in runs.items()}
    rates: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(options.turns + 2):
        for name, own in steps.items():
            count, start = 0, time.perf_counter()
            while not count or time.perf_counter() < start + options.seconds:
                _, labels = next(own)
                count += len(labels)
            labels.cpu()
            rates[name].append(count / (time.perf_counter() - start))
    first = next(iter(rates.values()))[2:]
    for name, own_rates in rates.items():
        ratio = statistics.median(a / b for a, b in zip(own_rates[2:], first, strict=True))
        print(f"{name}: {statistics.median(own_rates[2:]):,.0f} images/s, ratio {ratio:.3f}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder with JPEG photographs, at any depth")
    add("--door", choices=["pipeline", "dataloader"], default="pipeline")
    add("--images", type=int, default=5_000_000)
    add("--files", type=int, default=12800, help="how many files to read; repeated if need be")
    add("--bad", type=float, default=0.001, help="the share of bad files")
    add("--model", default="resnet18")
    add("--size", type=int, default=224)
    add("--batch-size", type=int, default=256)
    add("--slack", type=int, default=8, help="growth that passes, besides 5%%, in each column")
    add("--turns", type=int, default=15, help="for each rate")
    add("--seconds", type=float, default=0.5, help="of each turn")
    options = parser.parse_args(arguments)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    logging.getLogger("torchdali").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        scratch, files = Path(folder), folders.photographs(options.data, options.files)
        clean, root = (folders.repeat(files, options.files, scratch / n) for n in ("clean", "bad"))
        bad = damage(root, options.bad)
        grown, skipped = soak(root, options, device, scratch)
        print(f"skipped {skipped} of {bad} bad files; grown: {', '.join(grown) or 'nothing'}")
        # A pipeline's resampler rounds its sums in another order on the GPU.
        is_wrong = largest_difference(root, options, scratch) > (options.door == "pipeline")
        settings = {"raise": (clean, "raise"), "skip": (clean, "skip"), "bad files": (root, "skip")}
        runs = {name: Run(data, options, device, mode) for name, (data, mode) in settings.items()}
        compare_rates(runs, options)
    if grown or is_wrong or skipped != bad:
        raise SystemExit("the soak has failed")


if __name__ == "__main__":
    main()
