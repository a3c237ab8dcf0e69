"""The recipes, written once for torchdali's and DALI's pipelines, and once for DataLoaders."""

import functools
import importlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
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
    nvjpeg_share: float = 0.0
    cache: str | None = None
    prefetch: int = 2
    preallocate: bool = False
    model: str | None = None
    half: bool = True
    epoch: int = 0
    mode: str = "pipeline"


def jitter_and_blur(fn: Any, images: Any) -> Any:
    """As in self-supervised learning."""
    if fn.random.coin_flip(probability=0.8):
        names = "brightness", "contrast", "saturation"
        factors = {name: fn.random.uniform(range=(0.6, 1.4)) for name in names}
        images = fn.color_twist(images, hue=fn.random.uniform(range=(-36, 36)), **factors)
    if fn.random.coin_flip(probability=0.2):
        images = fn.saturation(images, saturation=0)
    if fn.random.coin_flip(probability=0.5):
        images = fn.gaussian_blur(images, sigma=fn.random.uniform(range=(0.1, 2.0)))
    return images


def pipeline_steps(case: Case) -> Iterator[Step]:
    library = importlib.import_module(PACKAGES[case.library])
    plugin = importlib.import_module(f"{library.__name__}.plugin.pytorch")
    rand_augment = importlib.import_module(f"{library.__name__}.auto_aug.rand_augment")
    fn, types = library.fn, library.types
    decoding: dict[str, Any] = {"device": "mixed" if case.gpu else "cpu"}
    if case.hw_decoder_load is not None:
        decoding["hw_decoder_load"] = case.hw_decoder_load
    if case.nvjpeg_share:
        decoding["nvjpeg_share"] = case.nvjpeg_share
    if case.preallocate:
        decoding.update(preallocate_width_hint=2000, preallocate_height_hint=2000)

    @library.pipeline_def(
        batch_size=case.batch_size,
        num_threads=case.threads,
        device_id=0 if case.gpu else None,
        prefetch_queue_depth=case.prefetch,
        seed=1,
        enable_conditionals=case.recipe in ("rand-augment", "jitter-blur"),
    )
    def recipe() -> tuple[Any, Any]:
        training = case.recipe != "val"
        caching = {"cache": case.cache} if case.cache else {}
        files, labels = fn.readers.file(
            file_root=case.data, random_shuffle=True, pad_last_batch=True, name="files", **caching
        )
        if training:
            images = fn.resize(fn.decoders.image_random_crop(files, **decoding), size=[224, 224])
        else:
            images = fn.resize(fn.decoders.image(files, **decoding), resize_shorter=256)
        if case.recipe == "rand-augment":
            images = rand_augment.rand_augment(images, n=2, m=9)
        if case.recipe == "jitter-blur":
            images = jitter_and_blur(fn, images)
        images = fn.crop_mirror_normalize(
            images,
            crop=(224, 224),
            mirror=fn.random.coin_flip() if training else 0,
            mean=MEAN,
            std=STD,
            dtype=types.FLOAT16 if case.gpu and case.half else types.FLOAT,
            output_layout="HWC" if case.model else "CHW",
        )
        return images, labels.gpu() if case.gpu else labels

    iterator = plugin.DALIGenericIterator(
        recipe(), ["images", "labels"], reader_name="files", auto_reset=True
    )
    while True:
        for (step,) in iterator:
            yield step["images"], step["labels"]


def dynamic_steps(case: Case) -> Iterator[Step]:
    """The training recipe. DALI can only capture calls whose arguments are plain constants."""
    ndd = importlib.import_module(f"{PACKAGES[case.library]}.experimental.dynamic")
    ndd.set_num_threads(case.threads)
    device, dtype = ("gpu", ndd.float16) if case.gpu else ("cpu", ndd.float32)
    constants = device, dtype, case.hw_decoder_load, case.batch_size, tuple(MEAN), tuple(STD)
    device, dtype, load, size, mean, std = map(ndd.capture.invariant, constants)
    reader, rng = ndd.readers.File(file_root=case.data, random_shuffle=True), ndd.random.RNG(1)
    while True:
        for files, labels in reader.next_epoch(case.batch_size, capture=case.mode == "captured"):
            images = ndd.decoders.image_random_crop(
                files, device=device, hw_decoder_load=load, rng=rng
            )
            images = ndd.resize(images, size=[224, 224])
            mirror = ndd.random.coin_flip(batch_size=size, rng=rng)
            images = ndd.crop_mirror_normalize(
                images, mirror=mirror, mean=mean, std=std, dtype=dtype
            )
            yield images.torch(), labels.torch()


def path_bytes(path: str) -> np.ndarray:
    return np.frombuffer(path.encode(), np.uint8)


def proxy_steps(case: Case) -> Iterator[Step]:
    """The training recipe as an ImageFolder's transform, in one endless epoch."""
    from torchvision.datasets import ImageFolder

    library = importlib.import_module(PACKAGES[case.library])
    proxy = importlib.import_module(f"{library.__name__}.plugin.pytorch.experimental.proxy")
    fn, types = library.fn, library.types
    device_id = 0 if case.gpu else None
    pipe = library.Pipeline(
        case.batch_size, case.threads, device_id, 1, prefetch_queue_depth=case.prefetch
    )
    with pipe:
        files = fn.io.file.read(fn.external_source(name="paths", no_copy=True))
        images = fn.decoders.image_random_crop(
            files, device="mixed" if case.gpu else "cpu", hw_decoder_load=case.hw_decoder_load
        )
        images = fn.crop_mirror_normalize(
            fn.resize(images, size=[224, 224]),
            mirror=fn.random.coin_flip(),
            mean=MEAN,
            std=STD,
            dtype=types.FLOAT16 if case.gpu else types.FLOAT,
        )
        pipe.set_outputs(images)
    with proxy.DALIServer(pipe) as server:
        dataset = ImageFolder(case.data, server.proxy, loader=path_bytes)
        sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**9)
        workers = max(case.threads // 4, 1)  # They only handle paths.
        yield from proxy.DataLoader(
            server, dataset, case.batch_size, sampler=sampler, num_workers=workers
        )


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


def torchvision_recipe(name: str) -> Any:
    """As users write them, with the old API."""
    from torchvision import transforms as v1

    flip = v1.RandomHorizontalFlip()
    crop = [v1.RandomResizedCrop(224), flip]
    first_steps = {
        "train": crop,
        "val": [v1.Resize(256), v1.CenterCrop(224)],
        "augment": [*crop, v1.TrivialAugmentWide(interpolation=v1.InterpolationMode.BILINEAR)],
        "jitter": [*crop, v1.ColorJitter(0.4, 0.4, 0.4, 0.1), v1.RandomApply([v1.GaussianBlur(9)])],
        "cifar": [v1.RandomCrop(32, padding=4), flip],
    }
    normalise = v1.Normalize([value / 255 for value in MEAN], [value / 255 for value in STD])
    erase = [v1.RandomErasing(0.1)] * (name == "augment")
    return v1.Compose([*first_steps[name], v1.ToTensor(), normalise, *erase])


def cifar(transform: Any) -> Any:
    """torchvision's dataset as it is after its download, but with random pixels."""
    from torchvision import datasets

    dataset = datasets.CIFAR10.__new__(datasets.CIFAR10)
    datasets.VisionDataset.__init__(dataset, transform=transform)
    dataset.data = torch.randint(256, (50_000, 3, 32, 32), dtype=torch.uint8).numpy()
    dataset.data = dataset.data.transpose(0, 2, 3, 1)
    dataset.targets = torch.randint(10, (50_000,)).tolist()
    return dataset


def dataloader_steps(case: Case) -> Iterator[Step]:
    """One torchvision program, in whole epochs. Only the class of its loader differs."""
    from torchvision.datasets import ImageFolder

    import torchdali

    transform = torchvision_recipe(case.recipe)
    dataset = cifar(transform) if case.recipe == "cifar" else ImageFolder(case.data, transform)
    if case.recipe != "cifar":
        dataset.samples *= max(case.epoch // len(dataset), 1)
    device = "cuda" if case.gpu else "cpu"
    settings = {"num_workers": case.threads, "pin_memory": case.gpu, "persistent_workers": True}
    kind = torch.utils.data.DataLoader
    if case.library == "torchdali-loader":
        kind = functools.partial(torchdali.DataLoader, device=device)
    loader = kind(dataset, case.batch_size, shuffle=True, drop_last=True, **settings)
    while True:
        for images, labels in loader:
            yield images.to(device, non_blocking=True), labels.to(device, non_blocking=True)


def no_loader_steps(case: Case) -> Iterator[Step]:
    images = torch.randn(case.batch_size, 224, 224, 3, dtype=torch.float16, device="cuda")
    return itertools.repeat((images, torch.randint(100, (case.batch_size, 1), device="cuda")))


def steps(case: Case) -> Iterator[Step]:
    special = {"pillow": pillow_steps, "none": no_loader_steps}
    special |= dict.fromkeys(["torch-loader", "torchdali-loader"], dataloader_steps)
    modes = {"dynamic": dynamic_steps, "captured": dynamic_steps, "proxy": proxy_steps}
    return special.get(case.library, modes.get(case.mode, pipeline_steps))(case)
