"""Pillow's calls on deferred images: what is recorded, what is forced, and that both are right."""

import copy
import io
import pickle
import threading

import numpy as np
import pytest
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from support import images
from support.capture import replayed
from torchvision.transforms import functional

from torchdali._torch.capture import hooks, recorder
from torchdali._torch.capture.fetch import Fetch, fetching
from torchdali._torch.capture.pillow.core import record_of

PIXELS = images.picture(60, 90, seed=1)


def saved(mode="RGB", kind="JPEG", **options):
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(orientation):
    (exif := Image.Exif())[274] = orientation
    return saved(exif=exif)


def letterbox(image):
    canvas = Image.new(image.mode, (100, 70), "teal")
    canvas.paste(image, (-4, 20))
    return canvas


def cut_out(image):
    image.paste("orange", (-3, 5, 20, 200))
    image.paste(Image.new(image.mode, (7, 9), 99), (50, 8))
    return image


def shrunk(image):
    image = image.copy()
    image.thumbnail((20, 20))
    return image


def enhanced(name, factor):
    return lambda image: getattr(ImageEnhance, name)(image).enhance(factor)


RECORDED = {
    "convert": lambda i: i.convert("L").convert("RGB"),
    "crop": lambda i: i.crop((3.4, 5.5, 40, 50)),
    "crop outside": lambda i: i.crop((-5, 10, 100, 70)),
    **{f"resize {f}": lambda i, f=f: i.resize((31, 77), f) for f in range(6)},
    **{f"transpose {m}": lambda i, m=m: i.transpose(m) for m in range(7)},
    "fit": lambda i: ImageOps.fit(i, (33, 41)),
    "pad edge": lambda i: functional.pad(i, 4, padding_mode="edge"),
    "pad reflect": lambda i: functional.pad(i, [3, 59], padding_mode="reflect"),
    "pad symmetric": lambda i: functional.pad(i, (0, 2, 89, 7), padding_mode="symmetric"),
    "pad": lambda i: ImageOps.pad(i, (50, 50), color="red"),
    "expand": lambda i: ImageOps.expand(i, (1, 2, 3, 4), 77),
    "thumbnail": shrunk,
    "rotate": lambda i: i.rotate(17, Image.BICUBIC, expand=True, fillcolor="blue"),
    "affine": lambda i: i.transform((50, 40), Image.AFFINE, (1, 0.3, 2, 0, 1, -5), Image.BILINEAR),
    "extent": lambda i: i.transform((50, 40), Image.EXTENT, (3, 4, 70, 50)),
    "point": lambda i: i.point(lambda value: value * 0.7),
    "solarize": lambda i: ImageOps.posterize(ImageOps.solarize(ImageOps.invert(i), 99), 3),
    "equalize": ImageOps.equalize,
    "autocontrast": ImageOps.autocontrast,
    "cutoff": lambda i: ImageOps.autocontrast(i, 5),
    **{name: enhanced(name, 1.6) for name in ("Color", "Contrast", "Brightness", "Sharpness")},
    "blur": lambda i: i.filter(ImageFilter.GaussianBlur(1.3)),
    "box blur": lambda i: i.filter(ImageFilter.BoxBlur(2)),
    "letterbox": letterbox,
    "cut out": cut_out,
    "hue": lambda i: functional.adjust_hue(i, -0.2),
    "gray": lambda i: functional.rgb_to_grayscale(i, 3),
    "gamma": lambda i: functional.adjust_gamma(i, 0.5),
}


def assert_replays(program, data, backend=None):
    (want := program(Image.open(io.BytesIO(data)))).load()
    with fetching(fetch := Fetch(False)):
        got = program(Image.open(io.BytesIO(data)))
        got.load()
        record = record_of(got)
        assert not fetch.forced and record.source.data == data
        assert (type(got), got.size, got.mode, got.info) == (
            (type(want), want.size, want.mode, want.info)
        )
        assert got.tobytes() == want.tobytes()
    (made,) = replayed([record], backend, len(want.mode))
    np.testing.assert_array_equal(made.permute(1, 2, 0), np.atleast_3d(want))


@pytest.mark.parametrize("name", RECORDED)
def test_a_call_is_recorded_and_gives_pillows_pixels(name, backend):
    for mode in ("RGB", "L"):
        assert_replays(RECORDED[name], saved(mode), backend)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(orientation):
    def in_place(image):
        ImageOps.exif_transpose(image, in_place=True)
        return image

    assert_replays(ImageOps.exif_transpose, turned(orientation))
    assert_replays(in_place, turned(orientation))


def drawn_on(image):
    ImageDraw.Draw(image).line((0, 0, 50, 50), "red", 3)
    return image


def written_to(image):
    pixels, before = image.load(), image.copy()
    pixels[3, 4] = 1, 2, 3
    inverted = ImageOps.invert(image)
    pixels[5, 6] = 7, 8, 9
    return ImageChops.add(ImageChops.add(before, inverted, 2), image, 2)


def pasted_on_real(image):
    canvas = Image.fromarray(PIXELS[::-1].copy())
    canvas.paste(image.crop((0, 0, 20, 20)), (5, 5), image.convert("L").crop((0, 0, 20, 20)))
    return canvas


def mosaic(image):
    canvas = Image.new("RGB", (120, 60))
    canvas.paste(image, (0, 0))
    canvas.paste(ImageOps.mirror(image), (60, 0))
    return canvas


FORCED = [
    drawn_on,
    written_to,
    pasted_on_real,
    mosaic,
    lambda i: Image.fromarray(np.asarray(i)[::2]),
    lambda i: i.filter(ImageFilter.MedianFilter).rotate(9),
    lambda i: Image.merge("RGB", i.split()[::-1]),
    lambda i: Image.blend(i, ImageOps.flip(i), 0.3),
    lambda i: i.convert("HSV").convert("RGB"),
    lambda i: pickle.loads(pickle.dumps(i.resize((9, 9)))),
    lambda i: copy.deepcopy(i.resize((9, 9))),
    lambda i: ImageEnhance.Contrast(i).degenerate,
    lambda i: i.transform((9, 9), Image.MESH, [((0, 0, 5, 5), (0, 0, 0, 30, 40, 35, 30, 0))]),
]


@pytest.mark.parametrize("program", FORCED)
def test_other_calls_decode_once_and_go_on(program):
    want = program(Image.open(io.BytesIO(saved())))
    with fetching(fetch := Fetch(False)):
        assert program(Image.open(io.BytesIO(saved()))).tobytes() == want.tobytes()
    (cause,) = (cause for cause in fetch.forced if cause.decodes)
    assert cause.file == __file__ and fetch.forced[cause] == 1


@pytest.mark.parametrize("kind", ["RGB PNG", "P PNG", "RGBA WEBP", "CMYK JPEG", "RGB JPEG"])
def test_steps_after_real_pixels_are_recorded_again(kind):
    def program():
        image = Image.open(io.BytesIO(saved(*kind.split()))).convert("RGB")
        return ImageOps.equalize(drawn_on(image).resize((40, 30))).crop((1, 2, 30, 20))

    with fetching(Fetch(False)):
        record = record_of(program())
    assert callable(record.source.data) and len(record.steps) == 2
    np.testing.assert_array_equal(replayed([record])[0].permute(1, 2, 0), program())


@pytest.mark.parametrize(
    "program",
    [
        lambda i: i.resize((0, 5)),
        lambda i: i.resize((5.5, 5)),
        lambda i: i.resize((5, 5), box=(0, 0, 500, 5)),
        lambda i: i.transpose(9),
        lambda i: i.point([1, 2, 3]),
        lambda i: i.paste((1, 2), (0, 0, 5, 5)),
        lambda i: i.transform((5, 5), Image.AFFINE, (1, 2)),
        lambda i: Image.blend(Image.new("RGB", (3, 3)), i, 0.5),
        lambda i: [i.load(), i.close(), i.crop((0, 0, 3, 3))],
    ],
)
def test_errors_are_pillows(program):
    with pytest.raises((ValueError, TypeError, IndexError)) as want:
        program(Image.open(io.BytesIO(saved())))
    with fetching(Fetch(False)), pytest.raises(want.type) as got:
        program(Image.open(io.BytesIO(saved())))
    assert str(got.value) == str(want.value)


def test_a_draft_is_decoded_by_pillow():
    def program():
        (image := Image.open(io.BytesIO(saved()))).draft("RGB", (20, 12))
        return image.convert("RGB")

    with fetching(Fetch(False)):
        got = program().tobytes()
    assert got == program().tobytes() and len(got) < PIXELS.size


def test_other_threads_defer_nothing_and_can_use_deferred_images():
    found = []

    def use(image):
        own = Image.open(io.BytesIO(saved())).convert("RGB")
        found.extend(type(each._im) for each in (own, image.rotate(3)))

    with fetching(Fetch(False)):
        thread = threading.Thread(target=use, args=[Image.open(io.BytesIO(saved())).convert("RGB")])
        thread.start()
        thread.join()
    assert found == [type(Image.new("L", (1, 1)).im)] * 2


def test_the_libraries_are_as_they_were_after_a_fetch():
    assert recorder.patch_in_libraries() is None
    before = {function: (function.__code__, {**vars(function)}) for function in hooks.intercepted()}
    with pytest.raises(KeyError), fetching(Fetch(True)):
        assert all(function.__code__ is not code for function, (code, _) in before.items())
        raise KeyError
    assert before == {function: (function.__code__, vars(function)) for function in before}
