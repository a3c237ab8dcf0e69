"""The ImageNet recipes, written once for torchdali and DALI, and once for torch's DataLoader."""

import importlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
PACKAGES = {"torchdali": "torchdali", "dali": "nvidia.dali"}

Step = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class Case:
    """One loader in one setting."""

    library: str
    data: str
    recipe: str = "train"
    batch_size: int = 256
    threads: int = 16
    gpu: bool = True
    hw_decoder_load: float | None = None
    cache: str | None = None
    prefetch: int = 2
    preallocate: bool = False
    model: str | None = None


def pipeline_steps(case: Case) -> Iterator[Step]:
    library = importlib.import_module(PACKAGES[case.library])
    plugin = importlib.import_module(f"{library.__name__}.plugin.pytorch")
    fn, types = library.fn, library.types
    decoding: dict[str, Any] = {"device": "mixed" if case.gpu else "cpu"}
    if case.hw_decoder_load is not None:
        decoding["hw_decoder_load"] = case.hw_decoder_load
    if case.preallocate:
        decoding.update(preallocate_width_hint=2000, preallocate_height_hint=2000)

    @library.pipeline_def(
        batch_size=case.batch_size,
        num_threads=case.threads,
        device_id=0 if case.gpu else None,
        prefetch_queue_depth=case.prefetch,
        seed=1,
    )
    def recipe() -> tuple[Any, Any]:
        training = case.recipe == "train"
        caching = {"cache": case.cache} if case.cache else {}
        files, labels = fn.readers.file(
            file_root=case.data, random_shuffle=True, pad_last_batch=True, name="files", **caching
        )
        if training:
            images = fn.resize(fn.decoders.image_random_crop(files, **decoding), size=[224, 224])
        else:
            images = fn.resize(fn.decoders.image(files, **decoding), resize_shorter=256)
        images = fn.crop_mirror_normalize(
            images,
            crop=(224, 224),
            mirror=fn.random.coin_flip() if training else 0,
            mean=MEAN,
            std=STD,
            dtype=types.FLOAT16 if case.gpu else types.FLOAT,
            output_layout="HWC" if case.model else "CHW",
        )
        return images, labels.gpu() if case.gpu else labels

    iterator = plugin.DALIGenericIterator(
        recipe(), ["images", "labels"], reader_name="files", auto_reset=True
    )
    while True:
        for (step,) in iterator:
            yield step["images"], step["labels"]


def pillow_steps(case: Case) -> Iterator[Step]:
    """On a GPU, the workers send bytes and the GPU normalises, which is the faster way."""
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import v2

    if case.recipe == "train":
        steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()]
    else:
        steps = [v2.Resize(256), v2.CenterCrop(224), v2.PILToTensor()]
    dtype = torch.float16 if case.gpu else torch.float32
    normalise = v2.Compose([v2.ToDtype(dtype), v2.Normalize(MEAN, STD, inplace=True)])
    dataset = ImageFolder(case.data, v2.Compose(steps if case.gpu else [*steps, normalise]))
    loader = torch.utils.data.DataLoader(
        dataset,
        case.batch_size,
        sampler=torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**9),
        num_workers=case.threads,
        pin_memory=case.gpu,
    )
    for images, labels in loader:
        yield normalise(images.cuda(non_blocking=True)) if case.gpu else images, labels


def no_loader_steps(case: Case) -> Iterator[Step]:
    images = torch.randn(case.batch_size, 224, 224, 3, dtype=torch.float16, device="cuda")
    return itertools.repeat((images, torch.randint(100, (case.batch_size, 1), device="cuda")))


def steps(case: Case) -> Iterator[Step]:
    special = {"pillow": pillow_steps, "none": no_loader_steps}
    return special.get(case.library, pipeline_steps)(case)
