"""Random programs of Pillow, NumPy, torch and torchvision calls give torch's batches and errors."""

import os
import random
import re
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from support import images
from support.comparison import differences, seed_everything, share_captured
from support.programs import random_program
from support.transforms import device_of

import torchdali

# For a longer search, set TORCHDALI_TEST_ROUNDS to some hundreds.
ROUNDS, PROGRAMS = int(os.environ.get("TORCHDALI_TEST_ROUNDS", "3")), 25

pytestmark = pytest.mark.filterwarnings("ignore")  # Odd files and odd calls draw many.


def photographs():
    for number in range(9):
        pixels = images.picture(37 + 5 * number, 80 - 6 * number, seed=number)
        yield f"{number}.jpg", images.encode(pixels, quality=90, subsampling=number % 3)


def odd_files():
    image = Image.fromarray(images.picture(45, 52))
    yield "progressive.jpg", images.encode(image, progressive=True)
    yield "restarts.jpg", images.encode(image, restart_marker_rows=1, optimize=True)
    yield "gray.jpg", images.encode(image.convert("L"))
    yield "cmyk.jpg", images.encode(images.cmyk(33, 41))
    yield "rgb.jpg", images.encode(image, keep_rgb=True)
    yield "two.jpg", images.encode(image, "MPO", save_all=True, append_images=[image.rotate(9)])
    for orientation in 2, 3, 6, 7:
        yield f"turned{orientation}.jpg", images.encode(image, orientation=orientation)
    for size in (1, 1), (2, 9), (17, 3):
        yield f"tiny{size[0]}.jpg", images.encode(image.resize(size))
    for mode in "RGB", "RGBA", "L", "LA", "P", "1":
        yield f"{mode}.png", images.encode(image.convert(mode), "PNG")
    yield "deep.png", images.encode(np.asarray(image)[..., 0] * np.uint16(200), "PNG")
    yield "keyed.png", images.encode(image, "PNG", transparency=image.getpixel((0, 0)))
    yield "png.jpg", images.encode(image, "PNG", orientation=8)
    yield "lossy.webp", images.encode(image, "WEBP")
    yield "still.gif", images.encode(image, "GIF")


def bad_files():
    pixels = images.picture(48, 64)
    yield "missing.jpg", None
    yield "empty.jpg", b""
    yield "text.jpg", b"<html>Not found</html>"
    for name, whole in ("jpg", images.encode(pixels)), ("png", images.encode(pixels, "PNG")):
        middle = len(whole) * 2 // 3
        yield f"header.{name}", whole[:30]
        yield f"cut.{name}", whole[:middle]
        yield f"endless.{name}", whole[:-2]
        for kind, junk in ("zeros", bytes(40)), ("marker", b"\xff\xc4\x00\x01"), ("bit", b"\x55"):
            yield f"{kind}.{name}", whole[:middle] + junk + whole[middle + len(junk) :]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    groups = [dict(group()) for group in (photographs, odd_files, bad_files)]
    for name, content in (groups[0] | groups[1] | groups[2]).items():
        if content is not None:
            (folder / name).write_bytes(content)
    return [[str(folder / name) for name in group] for group in groups]


def epoch_of(loader):
    """Each batch or error. Both loaders go on after an error."""
    outcomes, batches = [], iter(loader)
    while len(outcomes) < 20:
        try:
            outcomes.append(next(batches))
        except StopIteration:
            break
        except Exception as error:
            outcomes.append(error.with_traceback(None))
    return outcomes


def run(program, kind):
    loader, cache = program.start(kind)
    seed_everything(0)
    epochs = [epoch_of(loader) for _ in range(2)]
    draws = random.random(), np.random.rand(), torch.rand(()).item()
    return loader, {"epochs": epochs, "cache": cache, "next draws": draws}


def compare(program, backend):
    """The first difference, if there is one, and the share of samples that were captured."""
    _, want = run(program, torch.utils.data.DataLoader)
    loader, got = run(program, partial(torchdali.DataLoader, device=device_of(backend)))
    # A loader that finds a difference itself switches capture off, which would hide it from us.
    switched_off = re.search(r"  off: .*", loader.explain())
    found = differences(got, want, rounds=backend.name != "native")
    return next(found, switched_off and switched_off[0]), share_captured(loader)


def shrunk(program, backend):
    """A description of the simplest program like it that still differs."""
    while simpler := next((one for one in program.simpler() if compare(one, backend)[0]), None):
        program = simpler
    return f"{compare(program, backend)[0]}\n{program.source()}"


@pytest.mark.parametrize("first_seed", range(0, ROUNDS * PROGRAMS, PROGRAMS))
def test_random_programs_give_the_batches_and_errors_of_torch(files, backend, first_seed):
    shares = []
    for seed in range(first_seed, first_seed + PROGRAMS):
        program = random_program(seed, *files)
        difference, share = compare(program, backend)
        assert difference is None, f"seed {seed}: {difference}\n{shrunk(program, backend)}"
        shares.append(share)
    assert np.mean(shares) > 0.25
