"""Streams Parquet files and tar archives from a slow S3 server, beside plain parallel downloads.

    python benchmarks/streaming.py --photos FOLDER

The server runs on this machine. Each measurement has a process of its own, and an epoch's time
starts before its pipeline is built. The samples are read and counted, but not decoded.
"""

import argparse
import gc
import io
import itertools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import botocore.config
import botocore.session
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import s3fs

from torchdali import Pipeline, fn, types

BATCH_SIZE, ROWS_IN_GROUP = 256, 100
LIBRARIES = "s3fs", "botocore"


def write_shard(path: Path, photos: list[bytes], numbers: range) -> None:
    if path.suffix == ".parquet":
        images = [{"bytes": photo, "path": None} for photo in photos]
        table = pa.table({"image": images, "id": numbers})
        # A dictionary would store a photograph that is repeated only once.
        return pq.write_table(table, path, row_group_size=ROWS_IN_GROUP, use_dictionary=False)
    with tarfile.open(path, "w") as archive:
        for number, photo in zip(numbers, photos, strict=True):
            for name, data in (
                (f"{number}.jpg", photo),
                (f"{number}.id", np.int64(number).tobytes()),
            ):
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


def download(urls: list[str], library: str, threads: int) -> float:
    """The seconds that it takes to get every file, and to throw it away."""
    if library == "s3fs":
        get = s3fs.S3FileSystem(config_kwargs={"max_pool_connections": threads}).cat_file
    else:
        config = botocore.config.Config(max_pool_connections=threads)
        client = botocore.session.get_session().create_client("s3", config=config)

        def get(url: str) -> bytes:
            bucket, _, key = url.removeprefix("s3://").partition("/")
            return client.get_object(Bucket=bucket, Key=key)["Body"].read()

    get(urls[0])
    gc.collect()  # Otherwise the imports' first full collection may fall into the time.
    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        sum(pool.map(lambda url: len(get(url)), urls))
    return time.perf_counter() - start


def stream(
    urls: list[str], samples: int, epochs: int = 1, copies: int = 1
) -> tuple[float, float, float]:
    """The seconds to the first batch and to the end, and the most memory in MiB."""

    def pipeline(paths: list[str]) -> Pipeline:
        with (pipe := Pipeline(BATCH_SIZE)):
            if urls[0].endswith(".tar"):
                kinds = [types.UINT8, types.INT64]
                own = {"ext": ["jpg", "id"], "dtypes": kinds, "paths": paths}
                pipe.set_outputs(*fn.readers.webdataset(**own, random_shuffle=True))
            else:
                own = {"columns": ["image", "id"], "paths": paths}
                pipe.set_outputs(*fn.readers.parquet(**own, random_shuffle=True))
        return pipe

    pipeline(urls[:2]).build()  # The client is set up, as it is for the downloads.
    gc.collect()
    process, start = psutil.Process(), time.perf_counter()
    pipe, numbers, times, memory = pipeline(urls), [], [], 0
    for _ in range(-(-samples * epochs // BATCH_SIZE)):
        numbers.append(pipe.run()[1].as_array().ravel())
        times.append(time.perf_counter() - start)
        memory = max(memory, process.memory_info().rss)
    by_epoch = np.concatenate(numbers)[: samples * epochs].reshape(epochs, samples)
    expected = np.arange(samples) // copies
    assert (np.sort(by_epoch) == expected).all(), "a sample was lost or repeated"
    return times[0], times[-1], memory / 2**20


def alone(task: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(task, *arguments).result()


def compare(kind: str, folder: Path, options: argparse.Namespace) -> None:
    photos = itertools.cycle(path.read_bytes() for path in sorted(options.photos.glob("*.*")))
    names, each = [f"{shard:05}.{kind}" for shard in range(options.shards)], options.samples
    for shard, name in enumerate(names):
        numbers = range(shard * each, (shard + 1) * each)
        write_shard(folder / name, [*itertools.islice(photos, each)], numbers)
    size = sum((folder / name).stat().st_size for name in names) / 1e6
    urls = [f"s3://bucket/{name}" for name in names]
    turns = [
        (
            *(min(alone(download, urls, name, n) for n in options.threads) for name in LIBRARIES),
            *alone(stream, urls, len(urls) * each),
        )
        for _ in range(options.turns)
    ]
    *plain, first, ours, memory = map(statistics.median, zip(*turns, strict=True))
    tenth = alone(stream, urls[: len(urls) // 10], len(urls) // 10 * each, 10)[2]
    rates = ", ".join(f"{name} {size / s:.0f}" for name, s in zip(LIBRARIES, plain, strict=True))
    print(
        f"{kind}, {len(urls)} shards of {size / len(urls):.1f} MB: downloads {rates} MB/s, stream "
        f"{size / ours:.0f} MB/s ({min(plain) / ours:.0%} of the best), first batch {first:.2f} s, "
        f"memory {memory:.0f} MiB ({tenth:.0f} MiB for a tenth of the shards)",
        flush=True,
    )
    for name in names:
        (folder / name).unlink()


def compare_large(kind: str, folder: Path, options: argparse.Namespace) -> None:
    """A hundred small shards are less than a stream holds at once. These are copies of one file."""
    photos = itertools.cycle(path.read_bytes() for path in sorted(options.photos.glob("*.*")))
    path, each = folder / f"large.{kind}", options.large_samples
    write_shard(path, [*itertools.islice(photos, each)], range(each))
    for count, epochs in ((options.shards, 1), (options.shards // 10, 10)):
        urls = [f"s3://bucket/{copy}/{path.name}" for copy in range(count)]
        first, _, memory = alone(stream, urls, count * each, epochs, count)
        print(
            f"{kind}, {count} shards of {path.stat().st_size / 1e6:.1f} MB: "
            f"first batch {first:.2f} s, memory {memory:.0f} MiB",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="a folder of JPEGs")
    parser.add_argument("--formats", nargs="+", default=["parquet", "tar"])
    parser.add_argument("--shards", type=int, default=1000)
    parser.add_argument("--samples", type=int, default=50, help="in each shard")
    parser.add_argument("--large-samples", type=int, default=400, help="in each large shard")
    parser.add_argument("--threads", type=int, nargs="+", default=[16, 32], help="for downloads")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, Path(__file__).with_name("slow_s3.py"), folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            os.environ.pop("AWS_ENDPOINT_URL_S3", None)
            os.environ.update(
                AWS_ENDPOINT_URL=f"http://127.0.0.1:{int(server.stdout.readline())}",
                AWS_ACCESS_KEY_ID="benchmark",
                AWS_SECRET_ACCESS_KEY="benchmark",
                AWS_EC2_METADATA_DISABLED="true",
                no_proxy="127.0.0.1",
            )
            try:
                for kind in options.formats:
                    compare(kind, Path(folder), options)
                    compare_large(kind, Path(folder), options)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
