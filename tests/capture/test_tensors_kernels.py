"""torchvision's decoders and kernels on deferred tensors."""

import io
import itertools

import pytest
import torch
from PIL import Image
from support import jpeg_writer
from support.tensors import captured, jpeg, opened
from torch.nn.functional import interpolate
from torchvision.io import decode_image, decode_jpeg, read_file, read_image
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2

from torchdali._torch.capture.fetch import Fetch, fetching

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
COLOUR, GRAY = jpeg(0), jpeg(1, mode="L")
CORNERS = [[0, 0], [31, 0], [31, 23], [0, 23]], [[2, 1], [28, 3], [30, 21], [1, 19]]
EXACT = {
    "nearest": lambda f, x: f.resize(x, [13, 40], Mode.NEAREST),
    "brightness": lambda f, x: f.adjust_brightness(x, 1.3),
    "solarize": lambda f, x: f.solarize(x, 0.5 if x.is_floating_point() else 99.5),
    "invert": lambda f, x: f.invert(x),
    "rotate": lambda f, x: f.rotate(x, 23.4, expand=True, fill=[1.0]),
    "affine": lambda f, x: f.affine(x, 11.3, [2, -1], 1.17, [4.1, 0.0], center=[5, 7]),
    "perspective": lambda f, x: f.perspective(x, *CORNERS, Mode.NEAREST),
    "crop outside": lambda f, x: f.center_crop(x, [30, 20]),
    "edge": lambda f, x: f.pad(x, [1, 2, 3, 4], padding_mode="edge"),
    "reflect": lambda f, x: f.pad(x, [1, 2], padding_mode="reflect"),
    "symmetric": lambda f, x: f.pad(x, 3, padding_mode="symmetric"),
}
# For bytes, v1 rounds these in another way than v2 and the engine.
ROUNDED = {
    "bilinear": lambda f, x: f.resize(x, 15),
    "aliased": lambda f, x: f.resize(x, [15, 45], antialias=False),
    "bicubic": lambda f, x: f.resized_crop(x, 2, 3, 15, 20, [18, 18], Mode.BICUBIC),
}
# It would round floats in another way than either.
COLOURS = {
    "contrast": lambda f, x: f.adjust_contrast(x, 0.63),
    "saturation": lambda f, x: f.adjust_saturation(x, 1.4),
    "hue": lambda f, x: f.adjust_hue(x, -0.2),
    "sharpness": lambda f, x: f.adjust_sharpness(x, 1.7),
    "autocontrast": lambda f, x: f.autocontrast(x),
    "gray": lambda f, x: f.rgb_to_grayscale(x, 3),
}


def run_all(calls, library, to, backend, data=COLOUR):
    return captured(lambda: [call(library, to(opened(data))) for call in calls], backend)


@pytest.mark.parametrize("library", [v1, v2])
@pytest.mark.usefixtures("resizes_bytes")
def test_kernels_are_exact_for_bytes(library, backend):
    calls = [*EXACT.values(), lambda f, x: f.equalize(f.posterize(x, 3))]
    if library is v2:
        calls += [*ROUNDED.values(), *COLOURS.values()]
        calls += [lambda f, x: f.permute_channels(x, [2, 0, 1])]
        calls += [lambda f, x: f.pad(x, 2, fill=[1, 2, 3])]
    outcome = run_all(calls, library, v1.pil_to_tensor, backend).check()
    assert (outcome.causes, outcome.calls) == ([], 0)


@pytest.mark.parametrize("library", [v1, v2])
def test_kernels_round_floats_alike(library, backend):
    calls = [*EXACT.values(), *ROUNDED.values(), lambda f, x: f.gaussian_blur(x, [5, 3], 1.2)]
    calls += [lambda f, x: f.rotate(x, 9, Mode.BILINEAR), lambda f, x: interpolate(x[None], 9)]
    # Weights and coordinates are float32, and are added in another order.
    outcome = run_all(calls, library, v1.to_tensor, backend).check(tolerance=1e-5)
    assert (outcome.causes, outcome.calls) == ([], 0)


@pytest.mark.parametrize(
    ("library", "data"), [*itertools.product((v1, v2), (COLOUR, GRAY))], ids=range(4)
)
def test_what_the_engine_would_round_otherwise_is_left_to_torch(library, data):
    calls = [*(EXACT | ROUNDED | COLOURS).values(), lambda f, x: f.rotate(x, 9, Mode.BILINEAR)]
    run_all(calls, library, v1.pil_to_tensor, None, data).check()
    run_all(COLOURS.values(), library, v1.to_tensor, None, data).check()


@pytest.mark.parametrize("library", [v1, v2])
def test_halves_are_resized_by_torch(library, backend):
    outcome = run_all(ROUNDED.values(), library, lambda x: v1.to_tensor(x).half(), backend).check()
    assert len(outcome.causes) == len(ROUNDED)


@pytest.mark.parametrize("library", [v1, v2])
def test_a_pillow_image_is_blurred_without_a_conversion(library, backend):
    def blur():
        return v1.pil_to_tensor(library.gaussian_blur(opened(COLOUR), [5, 5], [1.1, 1.1]))

    outcome = captured(blur, backend).check(tolerance=1)  # The manual lists this difference.
    assert [len(images.records[0].steps) for images in outcome.images] == [1]


def as_tensor(data):
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


@pytest.mark.parametrize("mode", ["UNCHANGED", "RGB", "gray", "RGB_ALPHA"])
@pytest.mark.parametrize("kind", ["colour", "gray", "progressive", "png"])
def test_torchvisions_decoders(kind, mode, tmp_path):
    opened(COLOUR).save(png := io.BytesIO(), "PNG")
    files = {"colour": COLOUR, "gray": GRAY, "progressive": jpeg(2, (25, 33), progressive=True)}
    (path := tmp_path / "image").write_bytes(files.get(kind, png.getvalue()))

    def decode():
        images = [decode_image(path, mode), read_image(str(path), mode)]
        if kind != "png":
            images += [decode_jpeg(read_file(path), mode), *decode_jpeg([read_file(path)], mode)]
        return [image.flip(-1) for image in images]

    if mode == "RGB_ALPHA" and kind != "png":
        with fetching(Fetch(False)), pytest.raises(RuntimeError):
            decode()
        return
    outcome = captured(decode).check()
    is_file = kind == "gray" or (kind != "png" and mode != "gray")
    sources = [isinstance(images.records[0].source.data, bytes) for images in outcome.images]
    assert sources == [is_file] * len(outcome.eager) * (mode != "RGB_ALPHA")


@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    files = [as_tensor(jpeg(0, mode=mode, exif=exif)) for mode in ("RGB", "L")]

    def decode():
        images = [decode_image(f, "RGB", turns) for f in files for turns in (True, False)]
        images.append(decode_image(files[1], apply_exif_orientation=True))
        return images, torch.tensor([image.stride()[1:] for image in images])

    outcome = captured(decode).check()
    assert (outcome.causes, len(outcome.images)) == ([], 5)


def test_torchvision_itself_decodes_an_unusual_subsampling():
    file = as_tensor(jpeg_writer.write(70, 40, ((1, 2), (1, 1), (1, 1))))
    (images,) = captured(lambda: decode_image(file)).check().images
    assert callable(images.records[0].source.data)


def test_a_bad_file_raises_in_the_dataset():
    with fetching(Fetch(False)), pytest.raises(RuntimeError, match="incomplete or truncated"):
        decode_image(as_tensor(COLOUR[:-60]))
