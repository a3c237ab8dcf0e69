"""Masks, boxes and key points move in batches, to exactly where torchvision puts them."""

import numpy as np
import pytest
import torch
from support.transforms import device_of, key_points, run_on, tensors
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from torchdali._torch.transforms import annotations
from torchdali._torch.versions import TORCHVISION

FILL = {tv_tensors.Mask: 255, "others": 3}
STEPS = [
    v2.RandomResizedCrop((31, 40)),
    v2.RandomCrop(30, padding=(1, 2, 3, 4), pad_if_needed=True, fill=FILL),
    v2.CenterCrop((26, 45)),
    v2.Pad((5, -2), fill=FILL),
    v2.Resize(29),
    v2.Resize((40, 58), InterpolationMode.BICUBIC),
    v2.RandomHorizontalFlip(),
    v2.RandomVerticalFlip(),
    v2.RandomApply([v2.Resize((33, 21))]),
    v2.RandomChoice([v2.Pad(2), v2.RandomVerticalFlip(1), v2.RandomInvert()]),
    v2.RandomAffine(30, (0.1, 0.2), (0.7, 1.3), (-9, 9, -9, 9), fill=FILL),
    v2.RandomRotation(180, center=(4, 9)),
    v2.RandomRotation((90, 90)),
    v2.RandomPerspective(),
]
# Nothing follows these in a batch.
OTHER_STEPS = [
    v2.RandomRotation(40, expand=True),
    v2.Resize(24, InterpolationMode.NEAREST_EXACT),
    v2.ToDtype({tv_tensors.BoundingBoxes: torch.float64, tv_tensors.Mask: None, "others": None}),
    v2.ToImage(),
]


def targets(rng, images, device):
    format = rng.choice(["XYXY", "XYWH", "CXCYWH"])
    dtype = rng.choice([torch.float32, torch.int64, torch.int32, torch.float64])
    mode = rng.choice(["soft", "hard", None])
    for image in images:
        size, count = tuple(image.shape[1:]), rng.integers(1, 6)
        canvas = {"canvas_size": size, "device": device}
        corners = torch.from_numpy(np.sort(rng.uniform(-5, 70, (count, 2, 2)), 1).reshape(-1, 4))
        boxes = v2.functional.convert_bounding_box_format(corners, "XYXY", format).to(dtype)
        newer = {"clamping_mode": mode} if TORCHVISION >= "0.23" else {}
        turned = ([9.0, 8, 7, 6, 30], "XYWHR") if newer else ([9.0, 8, 7, 6], "XYWH")
        yield {
            "boxes": tv_tensors.BoundingBoxes(boxes, format=format, **newer, **canvas),
            "none": tv_tensors.BoundingBoxes(boxes[:0], format=format, **canvas),
            "rotated": tv_tensors.BoundingBoxes([turned[0]], format=turned[1], **canvas),
            "points": key_points(rng.uniform(0, 60, (count, 3, 2)), dtype=dtype, **canvas),
            "instances": tv_tensors.Mask(rng.integers(0, 9, (count, *size), "u1"), device=device),
            "classes": tv_tensors.Mask(rng.integers(0, 200, size, "u1"), device=device),
        }


def assert_same(got, want):
    for ours, theirs in zip(got, want, strict=True):
        for name, value in theirs.items():
            assert (type(ours[name]), vars(ours[name])) == (type(value), vars(value)), name
            # The sines of NumPy and of Python may differ in the last bit of a double.
            slack = 1e-11 * (value.dtype == torch.float64)
            torch.testing.assert_close(ours[name], value, rtol=0, atol=slack, msg=name)


def compare(backend, monkeypatch, steps, images, given):
    """With the same draws, each annotation goes through torchvision's functions alone."""
    transform, results = v2.Compose([*steps]), []
    for _ in range(2):
        torch.manual_seed(0)
        (_, moved), paths = run_on(backend, transform, (images, given))
        results.append((moved, paths["annotation.batched"]))
        monkeypatch.setattr(annotations, "_kind", lambda value: None)
    (got, batched), (want, none) = results
    assert_same(got, want)
    assert not none
    return batched


@pytest.mark.parametrize("seed", range(len(STEPS)))
def test_any_steps_give_torchvisions_annotations(backend, monkeypatch, seed):
    rng, device = np.random.default_rng(seed), device_of(backend)
    steps = [STEPS[seed], *rng.choice(STEPS + OTHER_STEPS, 3)]
    images = [tv_tensors.Image(image, device=device) for image in tensors() * 2]
    assert compare(backend, monkeypatch, steps, images, [*targets(rng, images, device)])


def test_a_detection_recipe_moves_everything_in_batches(backend, monkeypatch):
    steps = [v2.RandomResizedCrop(20), v2.RandomHorizontalFlip(1), v2.ToDtype(torch.float, True)]
    images = [tv_tensors.Image(image) for image in tensors()]
    given = [*targets(np.random.default_rng(0), images, device_of(backend))]
    for target in given:
        del target["none"], target["rotated"]
    kinds = 2 if backend.name == "native" else 4  # Masks need the CUDA kernels.
    kinds -= TORCHVISION < "0.24"  # Its key points go one by one.
    assert compare(backend, monkeypatch, [*steps, v2.Pad(1)], images, given) == 4 * 4 * kinds


def test_annotations_keep_a_canvas_that_is_not_their_images(backend, monkeypatch):
    images = [tv_tensors.Image(image) for image in tensors()]
    given = [*targets(np.random.default_rng(0), images[::-1], device_of(backend))]
    assert not compare(backend, monkeypatch, [v2.RandomHorizontalFlip(1)], images, given)


@pytest.mark.parametrize(
    ("step", "message"),
    [(v2.Pad(2, padding_mode="edge"), "not supported with"), (v2.Pad(2, [1]), "Non-scalar fill")],
)
def test_what_torchvision_refuses_is_refused(backend, step, message):
    images = [tv_tensors.Image(image) for image in tensors()]
    given = [*targets(np.random.default_rng(0), images, device_of(backend))]
    for target in given:
        del target["none"], target["rotated"]
    with pytest.raises(ValueError, match=message):
        run_on(backend, step, (images, given))
