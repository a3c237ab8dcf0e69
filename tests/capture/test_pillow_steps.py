"""The engine gives Pillow's exact pixels for each step of Pillow's core."""

import math
from random import Random

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from support.images import picture
from support.transforms import device_of

from torchdali._image.effects.effects import Kind
from torchdali._image.view import ImageView
from torchdali._runtime.batch import Batch, starts_of
from torchdali._runtime.workspace import Workspace
from torchdali._torch.capture.steps import common
from torchdali._torch.capture.steps import pillow as steps
from torchdali._torch.capture.steps.column import Column
from torchdali._torch.transforms.operator import carry_out
from torchdali._torch.transforms.spec import ImageSpec
from torchdali._torch.transforms.trace import Trace

COUNT = 24

# Each call draws its arguments, and returns its steps and what Pillow makes of the image.


def _extent(image):
    return image.height, image.width


def _size(rng):
    return rng.randint(1, 50), rng.randint(1, 50)


def _colour(rng):
    return tuple(rng.randbytes(3))


def _whole_box(rng, image):
    (left, right), (top, bottom) = (sorted(rng.sample(range(n + 1), 2)) for n in image.size)
    return left, top, right, bottom


def resize(rng, image):
    size, kind, (left, top, right, bottom) = _size(rng), rng.randrange(6), _whole_box(rng, image)
    inside = left + rng.random() / 3, top + rng.random() / 3, right - rng.random() / 3, bottom - 0.5
    box = rng.choice([(0, 0, *image.size), (left, top, right, bottom), inside])
    return steps.resize(_extent(image), size, kind, box), image.resize(size[::-1], kind, box)


def reduce(rng, image):
    factor = rng.choice([(rng.randint(1, 7), rng.randint(1, 7)), (rng.randint(2, 6),) * 2])
    box = rng.choice([(0, 0, *image.size), _whole_box(rng, image)])
    return steps.reduce(_extent(image), factor, box), image.reduce(factor, box)


def transpose(rng, image):
    method = rng.randrange(7)
    return steps.transpose(method), image.transpose(method)


def pad(rng, image):
    size, fill, top, left = _size(rng), _colour(rng), rng.randint(-20, 20), rng.randint(-20, 20)
    canvas = Image.new("RGB", size[::-1], fill)
    canvas.paste(image, (left, top))
    return steps.pad(_extent(image), top, left, size, fill), canvas


def erase(rng, image):
    (left, top, right, bottom), fill, erased = _whole_box(rng, image), _colour(rng), image.copy()
    erased.paste(fill, (left, top, right, bottom))
    return steps.erase(top, left, bottom - top, right - left, fill), erased


def warp(rng, image):
    size, fill = rng.choice([_extent(image), _size(rng)]), _colour(rng)
    # Tenths and halves put many coordinates on the edges of pixels.
    unit = rng.choice([1e-9, 0.1, 0.5])
    method, interpolation, slant = rng.choice([0, 0, 2, 3]), rng.choice([0, 2, 3]), rng.randrange(2)
    data = [unit * round(rng.gauss(mean, 0.5) / unit) for mean in (1, 0, 0, 0, 1, 0)]
    data[1:6] = data[1] * slant, 9 * data[2], data[3] * slant, data[4], 9 * data[5]
    if method == 2:
        data[0] += 0.01  # Which keeps it from being singular.
        data[4] += 0.01
        data += [rng.gauss(0, 0.02), rng.gauss(0, 0.02)]
    if method == 3:
        a, b, c, d, e, f = data
        data = [c, a, b, rng.gauss(0, 0.02), f, d, e, rng.gauss(0, 0.02)]
    canvas = Image.new("RGB", size[::-1], fill)
    canvas.im.transform((0, 0, *canvas.size), image.im, method, data, interpolation, False)
    return steps.warp(_extent(image), size, method, data, interpolation, fill), canvas


def point(rng, image):
    table = rng.randbytes(768)
    return steps.point(table), image.point(list(table))


def _radius(rng):
    return rng.choice([0, 1, 2, 0.5, rng.uniform(0, 2), rng.uniform(0, 9), rng.uniform(0, 127)])


def gaussian_blur(rng, image):
    xy = _radius(rng), _radius(rng)
    return steps.gaussian_blur(_extent(image), xy), image.filter(ImageFilter.GaussianBlur(xy))


def box_blur(rng, image):
    xy = _radius(rng), _radius(rng)
    return steps.box_blur(_extent(image), xy), image.filter(ImageFilter.BoxBlur(xy))


def kernel_filter(rng, image):
    side = rng.choice([3, 5])
    weights = [rng.uniform(-1, 2) for _ in range(side * side)]
    own = ImageFilter.Kernel((side, side), weights, rng.uniform(3, 12), rng.uniform(-9, 9))
    names = "BLUR", "CONTOUR", "DETAIL", "EMBOSS", "SHARPEN", "SMOOTH_MORE"
    kernel = rng.choice([own, getattr(ImageFilter, rng.choice(names))])
    return steps.kernel_filter(_extent(image), *kernel.filterargs), image.filter(kernel)


def permute(rng, image):
    order = tuple(rng.choices(range(3), k=3))
    return steps.permute(order), Image.merge("RGB", [image.getchannel(c) for c in order])


def autocontrast(rng, image):
    cutoff = rng.choice([0, 2, 50, rng.uniform(0, 60), (0, 7.5), (rng.randint(0, 100), 10)])
    return steps.autocontrast(cutoff), ImageOps.autocontrast(image, cutoff)


def enhance(rng, image):
    name = rng.choice(["Brightness", "Contrast", "Color", "Sharpness"])
    factor = rng.choice([0, 1, 0.5, 1e30, rng.random(), rng.uniform(1, 3), rng.uniform(1, 300)])
    step = common.adjust(Kind[name.upper().replace("COLOR", "SATURATION")], factor, True)
    return (step,), getattr(ImageEnhance, name)(image).enhance(factor)


CALLS = [resize, reduce, transpose, pad, erase, warp, point, gaussian_blur, box_blur]
CALLS += [kernel_filter, permute, autocontrast, enhance]


def _add_columns(trace, lists):
    """Each image has a list of steps. Those with the same place and key make a column."""
    for place in range(max(map(len, lists))):
        own = {index: found[place] for index, found in enumerate(lists) if place < len(found)}
        for key in dict.fromkeys(step[0] for step in own.values()):
            chosen = {index: step for index, step in own.items() if step[0] == key}
            rows = [chosen.get(index, [*chosen.values()][-1]) for index in range(len(lists))]
            column = Column(np.array([row[1] for row in rows], np.float64))
            if len(rows[0]) > 2:
                lengths = np.array([len(row[2]) for row in rows])
                column.buffer = np.frombuffer(b"".join(row[2] for row in rows), np.uint8)
                column.spans = np.stack([starts_of(lengths), lengths], axis=1)
            with trace.only(np.isin(range(len(lists)), [*chosen])):
                key[0](trace, column, *key[1:])


def _record(calls, seed, sizes=None):
    """Some images, a trace in which most go through each call, and Pillow's results."""
    rng = Random(seed)
    sizes = sizes or [(1, 1), (2, 31), (70, 4), *(_size(rng) for _ in range(COUNT - 3))]
    pixels = [picture(*size, seed=rng.randrange(1000)) for size in sizes]
    images = [Image.fromarray(own) for own in pixels]
    trace = Trace(np.array(sizes), ImageSpec(torch.Tensor, 3, torch.uint8), None)
    for call in calls:
        done = [call(rng, image) if rng.random() < 0.85 else ((), image) for image in images]
        _add_columns(trace, [found for found, _ in done])
        images = [image for _, image in done]
    return pixels, trace, images


def _check(backend, calls, seed, layout="HWC", sizes=None):
    pixels, trace, want = _record(calls, seed, sizes)
    device, axes = device_of(backend), ["HWC".index(letter) for letter in layout]
    samples = [torch.from_numpy(own.transpose(axes).copy()).to(device) for own in pixels]
    workspace = Workspace(device, 1)
    view = ImageView.of(Batch.from_samples(samples, layout), layout, workspace)
    got = carry_out(trace, view, workspace).compute().samples()
    assert workspace.paths[backend.sample_path] and not workspace.paths["transform.torchvision"]
    for own, image in zip(got, want, strict=True):
        np.testing.assert_array_equal(own.cpu().numpy(), np.asarray(image).transpose(axes))
    return workspace.paths


@pytest.mark.parametrize("call", CALLS)
def test_each_step_gives_pillows_pixels(backend, call):
    _check(backend, [call], 0)
    _check(backend, [call], 1, "CHW")


@pytest.mark.parametrize("seed", range(8))
def test_steps_in_any_order_give_pillows_pixels(backend, seed):
    rng = Random(seed)
    calls = rng.sample(CALLS, 3) + rng.choices([resize, reduce, transpose, transpose, pad], k=4)
    _check(backend, rng.sample(calls, len(calls)), seed)


@pytest.mark.parametrize("call", CALLS)
def test_the_reference_of_each_step_is_pillow(call):
    pixels, trace, want = _record([call], 2)
    for index, image in enumerate(map(Image.fromarray, pixels)):
        for edit in trace.edits:
            image = edit.on_sample(index, image) if edit.active[index] else image
        assert (image.size, image.tobytes()) == (want[index].size, want[index].tobytes())


def test_turns_before_a_resize_need_no_pass_of_their_own(backend):
    assert _check(backend, [transpose, transpose, resize], 0)[backend.sample_path] == COUNT


def test_blurs_of_images_that_need_several_strips(backend):
    _check(backend, [gaussian_blur], 3, sizes=[(3, 4096), (4096, 2), (130, 97), (65, 200)])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("resize", ((9, 9), (4, 4), 6, (0, 0, 9, 9))),
        ("resize", ((9, 9), (0, 4), 2, (0, 0, 9, 9))),
        ("resize", ((9, 9), (4, 4), 2, (0, 0, 9.5, 9))),
        ("resize", ((9, 9), (4, 4), 2, (3, 0, 3, 9))),
        ("resize", ((9, 9), (4, 4), 2, (math.nan, 0, 9, 9))),
        ("reduce", ((9, 9), (0, 2), (0, 0, 9, 9))),
        ("reduce", ((9, 9), (2, 2), (-1, 0, 9, 9))),
        ("transpose", (7,)),
        ("pad", ((9, 9), 0, 0, (0, 3), (0, 0, 0))),
        ("warp", ((9, 9), (9, 9), 0, (1, 0.5, 40000, 0, 1, 0), 0, (0, 0, 0))),
        ("warp", ((9, 9), (9, 9), 0, (1, 0, math.nan, 0, 1, 0), 2, (0, 0, 0))),
        ("warp", ((9, 9), (9, 9), 2, (2, 0, -1, 2, 0, -1, -2, 0), 2, (0, 0, 0))),
        ("warp", ((9, 9), (9, 9), 0, (1, 0, 0, 0, 1, 0), 1, (0, 0, 0))),
        ("point", (bytes(256),)),
        ("gaussian_blur", ((9, 4097), (1, 1))),
        ("box_blur", ((9, 9), (128, 1))),
        ("box_blur", ((9, 9), (1, -1))),
        ("kernel_filter", ((9, 9), (3, 3), 0, 0, [1] * 9)),
        ("kernel_filter", ((9, 9), (3, 3), 1, 0, [1] * 8)),
        ("autocontrast", (-1,)),
        ("autocontrast", ([1, 2],)),
    ],
)
def test_there_are_no_steps_for_what_the_engine_cannot_match(name, arguments):
    assert getattr(steps, name)(*arguments) is None
