"""A program that times one loader on the training recipe. Its settings come as JSON on stdin.

It is run by its path, so a process imports only the library that it measures. It prints the rate of
each of the library's settings.
"""

import gc
import importlib
import json
import sys
import time
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch

MEAN, STD, SIDE = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375], 224
RESULT_MARK = "images per second: "


def pipeline_batches(case: SimpleNamespace, prefetch: int = 2, **decoding: Any) -> Iterator[Any]:
    library = importlib.import_module(case.library)
    if library.__name__ != case.library:
        raise ImportError(f"{case.library} is an alias of {library.__name__} here")
    plugin = importlib.import_module(f"{case.library}.plugin.pytorch")
    fn, types = library.fn, library.types
    pipe = library.Pipeline(
        case.batch_size, case.threads, 0 if case.gpu else None, 1, prefetch_queue_depth=prefetch
    )
    with pipe:
        files, labels = fn.readers.file(
            file_root=case.root, file_list=case.list, random_shuffle=True
        )
        device = "mixed" if case.gpu else "cpu"
        images = fn.decoders.image_random_crop(files, device=device, **decoding)
        images = fn.crop_mirror_normalize(
            fn.resize(images, size=[SIDE, SIDE]),
            mirror=fn.random.coin_flip(),
            mean=MEAN,
            std=STD,
            dtype=types.FLOAT16 if case.gpu else types.FLOAT,
        )
        pipe.set_outputs(images, labels)
    for (step,) in plugin.DALIGenericIterator(pipe, ["images", "labels"]):
        yield step["images"]


class PillowImages(torch.utils.data.Dataset):
    def __init__(self, paths: list[str], transform: Any) -> None:
        self.paths, self.transform = paths, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        from PIL import Image, ImageFile

        ImageFile.LOAD_TRUNCATED_IMAGES = True  # The others take a JPEG without its end marker.
        with Image.open(self.paths[index]) as image:
            return self.transform(image.convert("RGB")), 0


def torch_batches(case: SimpleNamespace) -> Iterator[Any]:
    """On a GPU the workers send bytes and the GPU normalises, which is the faster way."""
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip(), v2.PILToTensor()]
    dtype = torch.float16 if case.gpu else torch.float32
    normalise = v2.Compose([v2.ToDtype(dtype), v2.Normalize(MEAN, STD, inplace=True)])
    dataset = PillowImages(case.paths, v2.Compose(steps if case.gpu else [*steps, normalise]))
    # One endless epoch, so that the workers never drain or restart.
    sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**9)
    for images, _ in torch.utils.data.DataLoader(
        dataset, case.batch_size, sampler=sampler, num_workers=case.threads, pin_memory=case.gpu
    ):
        yield normalise(images.cuda(non_blocking=True)) if case.gpu else images


def rate(batches: Iterator[Any], case: SimpleNamespace, burst: int) -> float:
    """``burst`` batches arrive together, so only whole rounds of that many are timed."""

    def run(seconds: float) -> float:
        images, start = 0, time.perf_counter()
        while not images or time.perf_counter() < start + seconds:
            images += sum(len(next(batches)) for _ in range(burst))
        if case.gpu:
            torch.cuda.synchronize()
        return images / (time.perf_counter() - start)

    run(0)  # starts workers and compiles kernels
    run(max(case.seconds / 3, 1.5 * case.gpu))  # Pinning the first buffers takes up to a second.
    return run(case.seconds)


def main() -> None:
    case = SimpleNamespace(**json.load(sys.stdin))
    sys.path += case.search_path
    for number, setting in enumerate(case.settings):
        if case.library == "torch":
            result = rate(torch_batches(case), case, case.threads)
        else:
            result = rate(pipeline_batches(case, **setting), case, 4)
        print(f"\n{RESULT_MARK}{number} {result}", flush=True)
        gc.collect()


if __name__ == "__main__":
    main()
