"""Each transform against torchvision's, with the same parameters."""

import numpy as np
import PIL.Image
import pytest
import torch
from support.transforms import both, in_form, levels_apart, run_on, tensors
from torchvision.transforms import InterpolationMode, v2

from torchdali import transforms
from torchdali._torch.transforms import eager

NEAREST, BILINEAR, BICUBIC = map(InterpolationMode, ("nearest", "bilinear", "bicubic"))
FORMS = ["pillow", "uint8", "float"]
# In levels. Float sums are made in another order, and torch places taps in float32.
TOLERANCES = {"pillow": 0, "uint8": 1, "float": 0.01}


def fixed(value):
    return value, value


# Ranges of one value make the random transforms comparable.
CASES = [
    ("Resize", {"size": 24}),
    ("Resize", {"size": (90, 21)}),
    ("Resize", {"size": 30, "max_size": 50}),
    ("Resize", {"size": None, "max_size": 50}),
    ("Resize", {"size": (1, 2)}),
    ("Resize", {"size": (21, 90), "antialias": False}),
    ("Resize", {"size": (30, 45), "interpolation": BICUBIC}),
    ("Resize", {"size": (30, 45), "interpolation": BICUBIC, "antialias": False}),
    ("Resize", {"size": (72, 50), "interpolation": NEAREST}),
    ("Resize", {"size": (72, 50), "interpolation": InterpolationMode.NEAREST_EXACT}),
    ("ScaleJitter", {"target_size": (50, 31), "scale_range": fixed(1.5)}),
    ("RandomShortestSize", {"min_size": 30, "max_size": 70, "interpolation": BICUBIC}),
    ("RandomResize", {"min_size": 25, "max_size": 26, "antialias": False}),
    ("CenterCrop", {"size": (15, 20)}),
    ("CenterCrop", {"size": 41}),
    ("RandomResizedCrop", {"size": 31, "scale": (2, 3), "ratio": (0.9, 1.2)}),
    ("RandomHorizontalFlip", {"p": 1}),
    ("RandomVerticalFlip", {"p": 1}),
    ("Pad", {"padding": 3}),
    ("Pad", {"padding": (1, 2, 3, 4), "fill": (1, 0, 1)}),
    ("Pad", {"padding": (5, -2), "fill": 1}),
    ("Pad", {"padding": (7, 19), "padding_mode": "reflect"}),
    ("Pad", {"padding": (7, 2, 0, 9), "padding_mode": "symmetric"}),
    ("Pad", {"padding": 30, "padding_mode": "edge"}),
    ("RandomRotation", {"degrees": fixed(25)}),
    ("RandomRotation", {"degrees": fixed(-100), "interpolation": BILINEAR, "fill": (1, 0, 1)}),
    ("RandomRotation", {"degrees": fixed(33), "expand": True, "fill": 1}),
    ("RandomRotation", {"degrees": fixed(90), "expand": True}),
    ("RandomRotation", {"degrees": fixed(180), "interpolation": BILINEAR}),
    ("RandomRotation", {"degrees": fixed(17), "center": (3, 9), "expand": True}),
    ("RandomAffine", {"degrees": fixed(10), "scale": fixed(1.25), "shear": (7, 7, -4, -4)}),
    ("RandomAffine", {"degrees": 0, "scale": fixed(0.75), "interpolation": BILINEAR}),
    ("RandomAffine", {"degrees": fixed(-5), "center": (2, 4), "fill": 1}),
    ("ColorJitter", {"brightness": fixed(1.375)}),
    ("ColorJitter", {"contrast": fixed(0.625)}),
    ("ColorJitter", {"contrast": fixed(1.75)}),
    ("ColorJitter", {"saturation": fixed(1.625)}),
    ("ColorJitter", {"hue": fixed(0.25)}),
    ("ColorJitter", {"hue": fixed(-0.0625)}),
    ("RGB", {}),
    ("Grayscale", {}),
    ("Grayscale", {"num_output_channels": 3}),
    ("RandomGrayscale", {"p": 1}),
    ("GaussianBlur", {"kernel_size": (3, 9), "sigma": 1.5}),
    ("GaussianBlur", {"kernel_size": 23, "sigma": 0.5}),
    ("RandomSolarize", {"threshold": 0.5, "p": 1}),
    ("RandomPosterize", {"bits": 3, "p": 1}),
    ("RandomEqualize", {"p": 1}),
    ("RandomAutocontrast", {"p": 1}),
    ("RandomInvert", {"p": 1}),
    ("RandomAdjustSharpness", {"sharpness_factor": 1.8, "p": 1}),
    ("RandomAdjustSharpness", {"sharpness_factor": 0, "p": 1}),
]


def assert_agree(backend, form, got, taken, want, blurs=False):
    # torchvision blurs Pillow's images as tensors.
    assert (
        levels_apart(got, want).max() <= TOLERANCES["uint8" if blurs and form == "pillow" else form]
    )
    if backend.name in ("shim", "gpu") or (backend.name == "native" and form != "float"):
        assert backend.sample_path in taken
        assert not {"transform.torchvision", "sample.torch"} & set(taken)


@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name, arguments", CASES, ids=str)
def test_results_are_torchvisions(backend, name, arguments, form, channels):
    if channels == 1 and isinstance(arguments.get("fill"), tuple):
        arguments = arguments | {"fill": 1}
    images = in_form([image // 8 * 7 + 9 for image in tensors(channels=channels)], form)
    ours, theirs = both(name, **arguments)
    got, taken = run_on(backend, ours, images)
    assert_agree(backend, form, got, taken, list(map(theirs, images)), name == "GaussianBlur")


@pytest.mark.parametrize("interpolation", InterpolationMode)
def test_resizing_equals_pillows_bit_for_bit(backend, interpolation):
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 12, (30, 2)) * rng.integers(1, 12, (30, 2))
    images = [PIL.Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)) for size in sizes]
    for size in [(36, 30), (7, 100)]:
        ours, theirs = both("Resize", size, interpolation)
        assert_agree(backend, "pillow", *run_on(backend, ours, images), list(map(theirs, images)))


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("interpolation", [BILINEAR, BICUBIC])
@pytest.mark.usefixtures("resizes_bytes")
def test_resizing_bytes_equals_torchs_bit_for_bit(backend, interpolation, antialias):
    rng = np.random.default_rng(0)
    sizes = rng.integers(2, 12, (30, 2)) * rng.integers(1, 12, (30, 2))
    images = [torch.from_numpy(rng.integers(0, 256, (3, *size), np.uint8)) for size in sizes]
    for size in [(36, 30), (7, 100)]:
        ours, theirs = both("Resize", size, interpolation, antialias=antialias)
        assert levels_apart(run_on(backend, ours, images)[0], list(map(theirs, images))).max() == 0


@pytest.mark.parametrize("form", ["pillow", "uint8"])
def test_hue_on_a_lattice_of_all_colours(backend, form):
    levels = torch.arange(0, 256, 5, dtype=torch.uint8)
    images = in_form([torch.cartesian_prod(*[levels] * 3).T.reshape(3, 52, -1)] * 2, form)
    ours, theirs = both("ColorJitter", hue=fixed(0.25))
    assert_agree(backend, form, *run_on(backend, ours, images), list(map(theirs, images)))


RANDOM_CASES = [
    ("RandomCrop", {"size": 19}),
    ("RandomCrop", {"size": 50, "padding": (1, 2, 3, 4), "pad_if_needed": True, "fill": 1}),
    ("RandomCrop", {"size": 24, "padding": 4, "padding_mode": "reflect"}),
    ("RandomResizedCrop", {"size": (28, 40)}),
    ("RandomRotation", {"degrees": 180, "expand": True, "interpolation": BILINEAR}),
    ("RandomAffine", {"degrees": 30, "translate": (0.2, 0.1), "scale": (0.5, 2), "shear": 20}),
    ("RandomAffine", {"degrees": 0, "translate": (0.2, 0.1)}),
    ("RandomPerspective", {"p": 0.9}),
    ("RandomPerspective", {"distortion_scale": 0.8, "fill": 1}),
    ("RandAugment", {"num_ops": 1}),
    ("RandAugment", {"num_ops": 1, "magnitude": 20, "interpolation": BILINEAR, "fill": 1}),
    ("TrivialAugmentWide", {}),
    ("RandomZoomOut", {"fill": (1, 0, 1), "side_range": (1, 1.5)}),
]


def by_torchvision(monkeypatch, transform, images):
    """torchvision's functions, given the parameters that the transform draws."""
    with monkeypatch.context() as patch:
        patch.setattr(eager, "_suits_engine", lambda *image: False)
        torch.manual_seed(1)
        return transform(images)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name, arguments", RANDOM_CASES, ids=str)
def test_drawn_parameters_give_torchvisions_results(backend, monkeypatch, name, arguments, form):
    images, transform = in_form(tensors() * 16, form), getattr(transforms, name)(**arguments)
    torch.manual_seed(1)
    got, taken = run_on(backend, transform, images)
    assert_agree(backend, form, got, taken, by_torchvision(monkeypatch, transform, images))


@pytest.mark.parametrize("form", FORMS)
def test_permuted_channels_are_torchvisions(backend, monkeypatch, form):
    images = in_form(tensors([(9, 12)] * 40), form)
    transform = transforms.RandomApply([transforms.RandomChannelPermutation()])
    torch.manual_seed(1)
    got, taken = run_on(backend, transform, images)
    assert not taken["transform.torchvision"]
    assert levels_apart(got, by_torchvision(monkeypatch, transform, images)).max() == 0


@pytest.mark.parametrize("form", FORMS)
def test_nearest_warps_of_tensors_only_differ_at_ties(backend, monkeypatch, form):
    """Corners land exactly between pixels, where torch's pick depends on its matrix library."""
    images = in_form(tensors() * 16, form)
    transform = transforms.RandomPerspective(0.8, interpolation=NEAREST)
    torch.manual_seed(1)
    got, _ = run_on(backend, transform, images)
    wrong = levels_apart(got, by_torchvision(monkeypatch, transform, images)) > 0
    assert wrong.mean() <= (0 if form == "pillow" else 0.001)


def test_long_lists_equal_pillows_bit_for_bit(backend, monkeypatch):
    either = [transforms.CenterCrop(24), transforms.Resize((24, 24), BICUBIC)]
    transform = transforms.Compose(
        [
            transforms.RandomResizedCrop(32),
            transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
            transforms.RandomHorizontalFlip(),
            transforms.RandomOrder([transforms.RandomPhotometricDistort(), transforms.Pad(2)]),
            transforms.RandAugment(interpolation=BICUBIC, fill=(1, 2, 3)),
            transforms.RandomChoice(either),
            transforms.AutoAugment(),
            transforms.RandomCrop(24, padding=3, fill=(9, 8, 7)),
            transforms.ToTensor(),
            transforms.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4]),
            transforms.RandomErasing(value=(1, 2, 3)),
        ]
    )
    images = in_form(tensors() * 16, "pillow")
    torch.manual_seed(1)
    got, taken = run_on(backend, transform, images)
    assert_agree(backend, "pillow", got, taken, by_torchvision(monkeypatch, transform, images))


@pytest.mark.parametrize(
    "steps",
    [
        lambda t: [t.ToTensor(), t.Normalize([0.5], [0.25])],
        lambda t: [t.PILToTensor(), t.ToDtype(torch.float16)],
        lambda t: [t.PILToTensor(), t.ConvertImageDtype(torch.float64), t.CenterCrop(9)],
        lambda t: [t.ToImage(), t.ToDtype(torch.int16, scale=True), t.ToPureTensor()],
        lambda t: [t.Pad(2, 7), t.ToImage(), t.ToDtype(torch.bfloat16, scale=True)],
        lambda t: [t.ToTensor(), t.Pad(2, 0.5), t.Normalize([0.1, 0.2, 0.3], [2, 3, 4])],
        lambda t: [t.ToTensor(), t.ToDtype(torch.uint8, scale=True), t.RandomInvert(1)],
        lambda t: [t.Grayscale(), t.Resize(16), t.Grayscale(3), t.ToTensor()],
    ],
)
@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
def test_conversions_are_exact(backend, steps):
    images = in_form(tensors(), "pillow")
    got, _ = run_on(backend, transforms.Compose(steps(transforms)), images)
    want = list(map(v2.Compose(steps(v2)), images))
    assert [type(image) for image in got] == [type(image) for image in want]
    assert levels_apart(got, want).max() == 0


def test_erasing_with_noise_is_standard_normal(backend):
    erase = transforms.RandomErasing(p=1, scale=(0.3, 0.3), value="random")
    got = torch.stack(run_on(backend, erase, [torch.full((3, 64, 64), 99.0)] * 16)[0]).cpu()
    noise = got[got != 99]
    assert abs(len(noise) / got.numel() - 0.3) < 0.01
    assert len(noise.unique()) > 0.98 * len(noise)
    assert abs(noise.mean()) < 0.02
    assert abs(noise.std() - 1) < 0.02
    assert abs((noise.abs() > 2).float().mean() - 0.0455) < 0.005


@pytest.mark.parametrize(
    "name, arguments, form, message",
    [
        ("RandomCrop", {"size": 30}, "uint8", r"crop size \[30, 30\] is larger than the image"),
        ("Resize", {"size": 30, "max_size": 20}, "uint8", "max_size=20"),
        ("RandomResize", {"min_size": 9, "max_size": 9}, "uint8", "less than max_size=9"),
        ("Pad", {"padding": 25, "padding_mode": "reflect"}, "uint8", "Padding size"),
        ("Pad", {"padding": 1, "fill": (1, 2)}, "pillow", "number of channels"),
        ("RandomSolarize", {"threshold": 128, "p": 1}, "float", "hreshold"),
        ("RandomRotation", {"degrees": 9, "interpolation": BICUBIC}, "uint8", "unsupported"),
        ("Normalize", {"mean": [0], "std": [1]}, "uint8", "float"),
        ("Normalize", {"mean": [0], "std": [1]}, "pillow", "PIL"),
    ],
)
def test_what_torchvision_refuses_is_refused(backend, name, arguments, form, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run_on(backend, getattr(transforms, name)(**arguments), in_form(tensors(), form))
