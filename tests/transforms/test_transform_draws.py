"""The random parameters have torchvision's distributions, and each sample has its own."""

import itertools

import numpy as np
import pytest
import torch
from scipy import stats
from support.transforms import (
    COUNT,
    SIGNIFICANCE,
    assert_alike,
    assert_same_shares,
    both,
    edits_of,
    traced,
)
from torchvision import transforms as v1
from torchvision.transforms import v2
from torchvision.transforms.v2 import _auto_augment

from torchdali import transforms
from torchdali._image.effects.effects import Kind
from torchdali._torch.transforms import colour, mixing, warps
from torchdali._torch.versions import MAKE_PARAMS


def their_draws(transform, size=(60, 90)):
    torch.manual_seed(0)
    image = torch.zeros(3, *size)
    return [getattr(transform, MAKE_PARAMS)([image]) for _ in range(COUNT)]


@pytest.mark.parametrize("size", [(60, 90), (100, 12), (5, 5)])
@pytest.mark.parametrize("arguments", [{}, {"scale": (0.5, 0.9), "ratio": (1.0, 3.0)}])
@pytest.mark.parametrize("library", [transforms, v1])
def test_random_resized_crop(library, arguments, size):
    crop, _ = edits_of(library.RandomResizedCrop(8, **arguments), size)
    draws = their_draws(v2.RandomResizedCrop(8, **arguments), size)
    want = [[d["top"], d["left"], d["height"], d["width"]] for d in draws]
    assert_alike(np.hstack([crop.start, crop.size]), want)


@pytest.mark.parametrize(
    "arguments", [{"size": (58, 85)}, {"size": 70, "padding": (1, 2, 3, 4), "pad_if_needed": True}]
)
@pytest.mark.parametrize("library", [transforms, v1])
def test_random_crop(library, arguments):
    *pads, crop = edits_of(library.RandomCrop(**arguments))
    draws = their_draws(v2.RandomCrop(**arguments))
    for axis, key in enumerate(("top", "left")):
        assert_same_shares(crop.start[:, axis].tolist(), [d[key] for d in draws])
    padding = sum(np.hstack([pad.before[0, ::-1], pad.after[0, ::-1]]) for pad in pads)
    assert padding.tolist() == draws[0]["padding"]


def test_random_zoom_out():
    ours, theirs = both("RandomZoomOut", side_range=(1.2, 3))
    (pad,) = edits_of(ours)
    got = np.hstack([pad.before[:, ::-1], pad.after[:, ::-1]])
    assert_alike(got, [d["padding"] for d in their_draws(theirs)])


@pytest.mark.parametrize("size", [(60, 90), (100, 37)])
@pytest.mark.parametrize(
    "name, arguments",
    [
        ("ScaleJitter", ((200, 120),)),
        ("RandomShortestSize", ([30, 41, 77, 90], 170)),
        ("RandomResize", (20, 27)),
    ],
)
def test_random_sizes(name, arguments, size):
    ours, theirs = both(name, *arguments)
    (resize,) = edits_of(ours, size)
    sizes = [tuple(d["size"]) for d in their_draws(theirs, size)]
    if name == "ScaleJitter":
        return assert_alike(resize.size, sizes)
    shapes = {s: v2.functional.resize(torch.zeros(1, *size), s).shape[1:] for s in {*sizes}}
    assert_same_shares(map(tuple, resize.size.tolist()), map(shapes.get, sizes))


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("ScaleJitter", ((333, 512), (1, 1))),
        ("ScaleJitter", ((800, 800), (0.7, 0.7))),
        ("RandomShortestSize", (800, 1333)),
        ("RandomZoomOut", (0, (1.3, 1.3), 1)),
    ],
)
def test_sizes_are_cut_down_to_the_same_pixel(name, arguments):
    ours, theirs = both(name, *arguments)
    sizes = np.random.default_rng(0).integers(10, 700, (300, 2))
    for size, got in zip(sizes, traced(ours, sizes, len(sizes)).size, strict=True):
        drawn = getattr(theirs, MAKE_PARAMS)([torch.empty(0, *size)])
        want = drawn.get("size") or size + np.reshape(drawn["padding"], (2, 2)).sum(0)[::-1]
        assert [*got] == [*want]


def test_random_photometric_distort():
    ours, theirs = both("RandomPhotometricDistort", hue=(-0.1, 0.3), p=0.6)
    *edits, permute = edits_of(ours)
    draws, names = their_draws(theirs), ("brightness", "contrast", "saturation", "hue", "contrast")
    assert [edit.kind[0] for edit in edits] == [Kind[name.upper()] for name in names]
    want = np.array([[d[f"{name}_factor"] or -9 for name in names] for d in draws])
    want[np.arange(COUNT), [4 if d["contrast_before"] else 1 for d in draws]] = -9
    assert_alike(np.stack([np.where(e.active, e.value, -9) for e in edits], 1), want)
    orders = [d["channel_permutation"] for d in draws]
    assert_same_shares(
        map(tuple, np.where(permute.active[:, None], permute.order, 0).tolist()),
        [(0, 0, 0) if order is None else tuple(order.tolist()) for order in orders],
    )


@pytest.mark.parametrize("library", [transforms, v1])
def test_random_order(library):
    edits = edits_of(library.RandomOrder([v2.CenterCrop(size) for size in (3, 2, 1)]))
    crops = [edit for edit in edits if hasattr(edit, "start")]
    orders = [tuple(c.size[at, 0] for c in crops if c.active[at]) for at in range(COUNT)]
    assert_same_shares(orders, [*itertools.permutations((1, 2, 3))] * COUNT)


def test_random_rotation():
    (edit,) = edits_of(transforms.RandomRotation((-10, 50)))
    assert_alike(edit.angle, [d["angle"] for d in their_draws(v2.RandomRotation((-10, 50)))])


@pytest.mark.parametrize("shear", [None, 10, (1, 5, -20, 0)])
def test_random_affine(shear):
    arguments = 30, (0.05, 0.3), (0.5, 2), shear
    (edit,) = edits_of(transforms.RandomAffine(*arguments))
    draws = their_draws(v2.RandomAffine(*arguments))
    want = [[d["angle"], *d["translate"], d["scale"], *d["shear"]] for d in draws]
    assert_alike(np.column_stack([edit.angle, edit.shift, edit.scale, edit.shear]), want)


def test_random_perspective():
    (edit,) = edits_of(transforms.RandomPerspective(0.4))
    want = [d["coefficients"] for d in their_draws(v2.RandomPerspective(0.4))]
    assert_alike(edit.geometry(np.arange(COUNT))[0], want)


def test_color_jitter():
    arguments = 0.5, (1, 3), 0.2, (-0.1, 0.3)
    edits, draws = (
        edits_of(transforms.ColorJitter(*arguments)),
        their_draws(v2.ColorJitter(*arguments)),
    )
    names = "brightness", "contrast", "saturation", "hue"
    kinds, values = np.array([e.kind for e in edits]).T, np.array([e.value for e in edits]).T
    got = np.stack([values[kinds == Kind[name.upper()]] for name in names], axis=1)
    assert_alike(got, [[d[f"{name}_factor"] for name in names] for d in draws])
    orders = [tuple(Kind[names[at].upper()] for at in d["fn_idx"]) for d in draws]
    assert_same_shares(map(tuple, kinds.tolist()), orders)


def test_gaussian_blur():
    (edit,) = edits_of(transforms.GaussianBlur(3))
    assert_alike(edit.sigma, [d["sigma"][0] for d in their_draws(v2.GaussianBlur(3))])


@pytest.mark.parametrize("size", [(60, 90), (8, 200)])
def test_random_erasing(size):
    arguments = {"p": 1, "ratio": (0.2, 1.0)}
    (edit,) = edits_of(transforms.RandomErasing(**arguments), size)
    draws = their_draws(v2.RandomErasing(**arguments), size)
    want = [[d[key] for key in "ijhw"] for d in draws if d["v"] is not None]
    assert_alike(np.hstack([edit.start, edit.size])[edit.active], want)
    assert_same_shares(edit.active.tolist(), [d["v"] is not None for d in draws])


@pytest.mark.parametrize(
    "name, arguments",
    [
        *[(f"Random{name}", ()) for name in ("HorizontalFlip", "VerticalFlip", "Grayscale")],
        *[(f"Random{name}", ()) for name in ("Equalize", "Autocontrast", "Invert", "Erasing")],
        *[(f"Random{name}", (2,)) for name in ("Solarize", "Posterize", "AdjustSharpness")],
        *[("RandomPerspective", ()), ("RandomZoomOut", ())],
        ("RandomApply", ([transforms.CenterCrop(9)],)),
    ],
)
@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_probabilities(name, arguments, p):
    (edit,) = edits_of(getattr(transforms, name)(*arguments, p=p))
    assert stats.binomtest(int(edit.active.sum()), COUNT, p).pvalue > SIGNIFICANCE


def test_choices_are_exclusive_and_other_draws_independent():
    choices = [transforms.CenterCrop(size) for size in (3, 2, 1)]
    flips = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip()]
    *crops, across, down = edits_of(
        v2.Compose([transforms.RandomChoice(choices, [1, 0, 3]), *flips])
    )
    assert (sum(crop.active for crop in crops) == 1).all()
    assert not crops[1].active.any()
    counts = np.bincount(4 * crops[2].active + 2 * across.active + down.active)
    assert stats.chisquare(counts, np.repeat([1, 3], 4) * COUNT / 16).pvalue > SIGNIFICANCE


class Recorder:
    """Stands in for torchvision's functions, and notes which were called with what."""

    def __init__(self):
        self.calls = []

    def __getattr__(self, name):
        def record(image, *values, interpolation=None, fill=None, expand=None, **named):
            centre = named.pop("center", None)
            if name == "affine" and named:
                values = [named[key] for key in ("angle", "translate", "scale", "shear")]
            numbers = np.hstack([*(values or named.values()), 0]).astype(float).round(3) + 0
            self.calls.append((name, *numbers.tolist(), centre is None))
            return image

        return record


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("RandAugment", {}),
        ("RandAugment", {"num_ops": 3, "magnitude": 6, "num_magnitude_bins": 8}),
        ("TrivialAugmentWide", {"num_magnitude_bins": 7}),
        *[("AutoAugment", {"policy": policy}) for policy in transforms.AutoAugmentPolicy],
    ],
    ids=str,
)
def test_automatic_augmentations_make_torchvisions_calls(monkeypatch, name, arguments):
    ours, theirs, image, count = Recorder(), Recorder(), torch.zeros(3, 60, 90).byte(), 4000
    monkeypatch.setattr(_auto_augment, "F", theirs)
    monkeypatch.setattr(warps, "functional", ours)
    monkeypatch.setattr(colour, "functional", ours)
    for kind in (Kind.BRIGHTNESS, Kind.CONTRAST, Kind.SATURATION, Kind.SHARPNESS, Kind.SOLARIZE):
        monkeypatch.setitem(
            colour._FUNCTIONS, kind, getattr(ours, colour._FUNCTIONS[kind].__name__)
        )
    torch.manual_seed(0)
    transform = getattr(v2, name)(**arguments)
    for _ in range(count):
        transform(image)
    for edit in edits_of(getattr(transforms, name)(**arguments), count=count):
        for index in np.flatnonzero(edit.active):
            edit.on_sample(index, image)
    assert_same_shares(ours.calls, theirs.calls)
    assert len(ours.calls) == pytest.approx(len(theirs.calls), rel=0.04)


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixing_weights_in_a_pipeline(name):
    step, generator = getattr(v2, name)(alpha=0.4, num_classes=2), np.random.default_rng(0)
    weights = [mixing._draw(step, (20, 30), generator)[0] for _ in range(COUNT)]
    draws = their_draws(step, (20, 30))
    assert_alike(weights, [float(d.get("lam", d.get("lam_adjusted"))) for d in draws])


def test_every_sample_of_a_batch_has_its_own_draw():
    copies = torch.rand(3, 40, 40).expand(64, -1, -1, -1)
    for transform in (transforms.RandomResizedCrop(8), transforms.ColorJitter(0.5)):
        torch.manual_seed(0)
        first = transform(copies)
        assert len(first.unique(dim=0)) == 64
        assert not torch.equal(transform(copies), first)
        torch.manual_seed(0)
        assert torch.equal(transform(copies), first)
