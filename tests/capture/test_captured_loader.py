"""A loader that captures its dataset: transport, grouping, reports and the ways back to torch."""

import dataclasses
import gc
import time

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile, ImageOps, JpegImagePlugin
from support.datasets import assert_same_batches, paths, where
from torch.utils import data
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import torchdali
from torchdali import DataLoader
from torchdali._engine import executor
from torchdali._torch.capture.pillow.core import record_of
from torchdali._torch.capture.record import Source
from torchdali._torch.capture.steps import common
from torchdali._torch.loader import loader as loader_module
from torchdali._torch.loader.workers.pool import Workers

CROP = v1.Compose([v1.RandomResizedCrop(24), v1.RandomHorizontalFlip(), v1.ToTensor()])


class Photos(data.Dataset):
    def __init__(self, root, make=lambda image, index: (CROP(image), index), repeats=1):
        self.paths, self.make = sorted(root.glob("*/*.jpg")) * repeats, make

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.make(Image.open(self.paths[index]).convert("RGB"), index)


def both(dataset, device="cpu", own=None, **settings):
    """Our loader, after it has given torch's batches for two epochs."""

    def epochs(kind, **more):
        torch.manual_seed(1)
        loader = kind(dataset, **{"batch_size": 4, "shuffle": True} | settings, **more)
        return loader, [batch for _ in range(2) for batch in loader]

    loader, got = epochs(DataLoader, device=where(device), **own or {})
    assert_same_batches(got, epochs(data.DataLoader)[1])
    return loader


@dataclasses.dataclass
class Sample:
    views: list
    boxes: tv_tensors.BoundingBoxes
    empty: torch.Tensor


def annotated(image, index):
    boxes = tv_tensors.BoundingBoxes([[0, 1, 2, index]], format="XYWH", canvas_size=(9, 9))
    ragged = v2.functional.to_image(image.crop((0, 0, 9 + index, 20)).convert("L"))
    return Sample([CROP(image), CROP(image), ragged], boxes, torch.zeros(0, 4, dtype=torch.bool))


@pytest.mark.parametrize("workers", [0, 2])
def test_views_share_a_decode_and_samples_keep_their_classes(device, photo_folder, workers):
    def collate(samples):
        return [{**vars(sample), "twice": sample.views[0]} for sample in samples]

    dataset, own = Photos(photo_folder, annotated), {"require_fast": True}
    loader = both(dataset, device, own, collate_fn=collate, num_workers=workers)
    assert paths(loader)["decode.shared"] == 24 and not paths(loader)["transform.torchvision"]
    sample = next(iter(DataLoader(dataset, 2, collate_fn=list, device=where(device))))[0]
    assert type(sample.views[2]) is tv_tensors.Image and sample.boxes.format.name == "XYWH"
    assert {x.device.type for x in (*sample.views, sample.boxes, sample.empty)} == {where(device)}


class Padded:
    def __init__(self, samples):
        self.images, self.itself = torch.stack([image for image, _ in samples]), self
        self.labels = torch.tensor([label for _, label in samples])


@pytest.mark.parametrize("workers", [0, 1])
def test_tensors_in_an_object_of_the_users(device, photo_folder, workers):
    settings = {"collate_fn": Padded, "num_workers": workers}
    dataset = Photos(photo_folder, lambda image, at: (v1.ToTensor()(image.resize((9, 9))), at))
    got = next(iter(DataLoader(dataset, 4, device=where(device), require_fast=True, **settings)))
    want = next(iter(data.DataLoader(dataset, 4, **settings)))
    assert type(got.images) is torch.Tensor and got.itself is got
    assert torch.equal(got.images.cpu(), want.images) and torch.equal(got.labels.cpu(), want.labels)


def test_batches_that_are_ready_are_planned_together(device, photo_folder, monkeypatch):
    monkeypatch.setattr(executor.Executor, "grouping", lambda *arguments: (2, 2))
    if device == "cpu":  # Only the queue of the thread that pins shows what has come.
        monkeypatch.setattr(Workers, "progress", lambda self: (3, 3))
    waves, plan = [], executor.Executor.plan
    monkeypatch.setattr(executor.Executor, "plan", lambda *a: waves.append(a[2]) or plan(*a))
    jitter = v1.Compose([v1.RandAugment(), CROP])
    dataset = Photos(photo_folder, lambda image, at: (jitter(image), CROP(image), at), repeats=3)
    settings = {"batch_size": 2, "num_workers": 2, "prefetch_factor": 6}
    torch.manual_seed(0)
    batches = iter(DataLoader(dataset, device=where(device), **settings))
    queue, deadline = batches._source._workers.iterator._data_queue, time.monotonic() + 60
    while queue.qsize() < 12 and time.monotonic() < deadline:
        time.sleep(0.02)
    got = [*batches]
    torch.manual_seed(0)
    assert_same_batches(got, data.DataLoader(dataset, **settings))
    assert waves and set(waves) == {2}


def test_shared_memory_is_used_again_also_after_a_break(photo_folder):
    loader = DataLoader(Photos(photo_folder, repeats=4), 2, num_workers=1, persistent_workers=True)
    for _ in range(6):
        next(iter(loader))
        gc.collect()
    assert len([*loader]) == 24
    assert len(loader._workers.collator.recorder._pool.received) <= 8


def peeks(image, index):
    if index % 4 == 0:
        np.asarray(image)
    return CROP(image), index


def is_in_shared_memory(image):
    return type(getattr(record_of(image), "source", Source(b"", ())).data) is memoryview


class Hoard(data.IterableDataset):
    """Files that keep growing. Every third image is given again at the end."""

    def __init__(self, root):
        self.paths = [root / f"{side}.jpg" for side in range(24, 150, 2)]
        for side, path in enumerate(self.paths):
            Image.effect_noise((24 + 2 * side,) * 2, 80).convert("RGB").save(path)

    def __iter__(self):
        kept = []
        for number, path in enumerate(self.paths):
            yield CROP(image := Image.open(path).convert("RGB")), number
            kept += [image] * (number % 3 == 0)
        assert record_of(kept[0]) is None or 2 <= sum(map(is_in_shared_memory, kept)) < 15
        yield from ((CROP(image), image.getpixel((0, 0))[0]) for image in kept[::2])
        yield from ((CROP(image), 0) for image in kept[1::2])


def test_images_that_are_kept_outlive_the_memory_of_their_batch(tmp_path):
    loader = both(Hoard(tmp_path), num_workers=1, shuffle=None, batch_size=3)
    assert loader._runtime.tally.captured > 2 * 63


def detected(image, index):
    size = image.size[::-1]
    corners = [[2, 3, 25, 20], [0, 0, 1, 1], [9, 9, 30, 28]]
    target = {"boxes": tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=size)}
    masks = (torch.rand(3, *size) > 0.5).to(torch.uint8)
    steps = [v2.RandomPhotometricDistort(), v2.RandomZoomOut(0, (1, 2)), v2.RandomIoUCrop()]
    steps += [v2.ScaleJitter((40, 40)), v2.RandomShortestSize([20, 30]), v2.RandomResize(20, 40)]
    steps += [v2.SanitizeBoundingBoxes(), v2.ToImage()]
    target |= {"masks": tv_tensors.Mask(masks), "labels": torch.arange(3)}
    return v2.Compose(steps)(image, target)


def test_detection_with_boxes_and_masks(device, photo_folder):
    both(Photos(photo_folder, detected), device, {"require_fast": True}, collate_fn=list)


def test_only_the_samples_that_need_pixels_pay_for_them(device, photo_folder):
    text = both(Photos(photo_folder, peeks), device, num_workers=2).explain()
    assert "75% (18 of 24 samples)" in text and "register_batched" in text
    assert "6 images were computed" in text and "`np.asarray(image)`" in text
    assert f"because of making an array at {__file__}:" in text
    with pytest.raises(RuntimeError, match=r"(?s)1 of a batch's 4 samples.*np\.asarray\(image\)"):
        next(iter(DataLoader(Photos(photo_folder, peeks), 4, require_fast=True)))


def test_what_explain_says_of_other_datasets(photo_folder):
    def said(dataset, **settings):
        [*(loader := DataLoader(dataset, 4, **settings))]
        return loader.explain()

    assert "not known yet" in DataLoader(Photos(photo_folder), 4).explain()
    assert "`capture` is false" in said(Photos(photo_folder), capture=False)
    assert "open images with PIL.Image.open" in said([torch.zeros(2)] * 4)
    pillows = Photos(photo_folder, lambda image, at: image)
    assert "because of a Pillow image in the batch" in said(pillows, collate_fn=list)
    elastic = v1.Compose([v1.Resize((40, 40)), v1.ElasticTransform(1.0, 1.0), CROP])
    assert "by ElasticTransform at" in said(Photos(photo_folder, lambda image, at: elastic(image)))
    for dataset, settings in ([torch.zeros(2)], {}), (Photos(photo_folder), {"capture": False}):
        with pytest.raises((RuntimeError, ValueError), match="require_fast"):
            said(dataset, require_fast=True, **settings)


def test_files_beyond_the_room_for_them_are_decoded_at_once(photo_folder, monkeypatch):
    monkeypatch.setattr(loader_module, "room_for_each", lambda batches: 9000)
    loader = both(Photos(photo_folder), num_workers=1)
    assert "a lack of shared memory" in loader.explain() and paths(loader)["decode.host"] < 24


def test_a_patch_that_a_hook_would_pass_over_switches_capture_off(photo_folder, monkeypatch):
    monkeypatch.setattr(ImageOps, "_lut", lambda image, *arguments, **settings: image.rotate(9))
    dataset = Photos(photo_folder, lambda image, at: CROP(ImageOps.equalize(image)))
    assert "_lut has been replaced" in both(dataset).explain()


def test_a_wrapper_around_image_open_is_called_and_keeps_capture_on(photo_folder, monkeypatch):
    original = Image.open
    monkeypatch.setattr(Image, "open", lambda path: ImageOps.flip(original(path)))
    both(Photos(photo_folder), own={"require_fast": True})


@pytest.mark.parametrize("owner", [ImageFile.ImageFile, JpegImagePlugin.JpegImageFile])
def test_a_wrapper_around_load_is_called(photo_folder, monkeypatch, owner):
    original = owner.load

    def load(self):
        is_first, _ = bool(self.tile), original(self)
        self.im = self.im.transpose(1) if is_first else self.im
        return original(self)

    monkeypatch.setattr(owner, "load", load, raising=False)
    both(Photos(photo_folder))


@pytest.mark.parametrize("workers", [0, 2])
def test_kernels_that_differ_from_the_library_are_given_up(
    device, photo_folder, workers, monkeypatch
):
    def extend(self, view):
        view.look_up(lambda rows: rows / 256)
        return True

    monkeypatch.setattr(common._MapValues, "extend", extend)
    loader = both(Photos(photo_folder), device, num_workers=workers)
    assert "other pixels" in loader.explain()


def test_what_a_dataset_keeps_is_ordinary_after_the_batch(photo_folder):
    kept = {}

    def caching(image, index):
        kept[index] = image, CROP(image)
        return kept[index][1]

    batch = next(iter(DataLoader(Photos(photo_folder, caching), 3, device="cpu")))
    for index, (image, tensor) in kept.items():
        assert type(image.im) is type(Image.new("L", (1, 1)).im) and type(tensor) is torch.Tensor
        assert torch.equal(tensor, batch[index])


def add_level(image, level, mirror=False, name="red"):
    pixels = np.array(image).astype(np.int64)
    pixels[..., ["red", "green"].index(name)] += level
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)[:, :: -1 if mirror else 1])


@torchdali.register_batched(add_level)
def add_levels(images, level, mirror, name):
    wide = images.long()
    wide[:, ["red", "green"].index(name)] += level[:, None, None]
    return torch.where(mirror[:, None, None, None], wide.flip(3), wide).clamp(0, 255).byte()


class Shift(torch.nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def forward(self, image):
        return torch.from_numpy(np.roll(image.numpy(), self.steps, 2))


@torchdali.register_batched(Shift)
def shift_all(self, images):
    return images.roll(self.steps, 3)


@pytest.mark.parametrize("workers", [0, 2])
def test_registered_steps_run_on_batches(device, photo_folder, workers):
    def make(image, index):
        if index % 3:
            image = add_level(image, int(torch.randint(99, ())), index % 2 == 0, name="green")
        return Shift(3)(CROP(add_level(image, 5)))

    both(Photos(photo_folder, make), device, {"require_fast": True}, num_workers=workers)
    both(Photos(photo_folder, lambda image, at: make(image, at).numpy()))  # It can be forced.


def test_a_batched_step_must_keep_the_shape(photo_folder):
    def step(image):
        return image.copy()

    torchdali.register_batched(step)(lambda images: images[..., 1:])
    with pytest.raises(Exception, match="must keep the images' shape"):
        next(iter(DataLoader(Photos(photo_folder, lambda image, at: CROP(step(image))), 2)))
    with pytest.raises(TypeError, match="not a Python function"):
        torchdali.register_batched(np.roll)
