"""Shows where torchdali's GPU time goes, with one batch in flight so that nothing overlaps."""

import argparse
import tempfile
from pathlib import Path

import folders
import torch
from loaders import Case, steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with JPEG photographs")
    parser.add_argument("--batch-size", type=int, default=256)
    options = parser.parse_args()
    count = 20
    with tempfile.TemporaryDirectory() as scratch:
        data = folders.repeat(folders.photographs(options.data, 2560), 2560, Path(scratch))
        for recipe in ("train", "val"):
            loader = steps(Case("torchdali", data, recipe, options.batch_size, prefetch=1))
            next(loader)
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as run:
                for _ in range(count):
                    next(loader)
            events = [event for event in run.key_averages() if event.device_time_total]
            batches = next(event.count for event in events if event.key == "sample")
            print(f"{recipe}: microseconds per batch of {options.batch_size}")
            for event in events:
                print(f"{event.device_time_total / batches:8.0f}  {event.key}")


if __name__ == "__main__":
    main()
