"""Random calls of the helper's operators, beside SciPy and NumPy. Also for the memory checker."""

import numpy as np
import torch
from scipy import ndimage

import torchdali
from support import host_jpeg, mutations
from support.pipelines import arrays, assert_equal, build, paths
from torchdali import fn, types
from torchdali._kernels import native
from torchdali._runtime.dtypes import convert

# Around the lengths of a vector and of a chunk.
EXTENTS = [1, 2, 3, 7, 33, 170, 171, 515]
TYPES = {"u1": types.UINT8, "f4": types.FLOAT}


def colour(rng, dtype):
    gain, shift = rng.uniform(0, 2), rng.uniform(-0.3, 0.3)
    span = 255 if dtype == types.UINT8 else 1
    return (
        lambda x: fn.brightness(x, brightness=gain, brightness_shift=shift, dtype=dtype),
        lambda image: image * gain + shift * span,
    )


def separable(rng, dtype):
    sigma, radius = rng.uniform(0.5, 4), int(rng.integers(9))
    return (
        lambda x: fn.gaussian_blur(x, sigma=sigma, window_size=2 * radius + 1, dtype=dtype),
        lambda image: ndimage.gaussian_filter(
            image, sigma, mode="mirror", radius=radius, axes=(0, 1)
        ),
    )


def warp(rng, dtype):
    matrix = np.eye(2, 3) + rng.integers(-16, 17, (2, 3)) / [32, 32, 4]  # Exact in float32.
    fill = [None, 7][rng.integers(2)]

    def reference(image):
        y, x = np.indices(image.shape[:2]) + 0.5
        points = np.tensordot(matrix[::-1], [x, y, np.ones_like(x)], 1) - 0.5
        border = {"mode": "grid-constant", "cval": fill} if fill else {"mode": "nearest"}
        planes = np.moveaxis(image, 2, 0)
        return np.dstack([ndimage.map_coordinates(p, points, order=1, **border) for p in planes])

    values = matrix.ravel().tolist()
    return lambda x: fn.warp_affine(x, matrix=values, fill_value=fill, dtype=dtype), reference


def reduction(rng, dtype):
    axes = [(0,), (1,), (2,), (0, 1), (1, 2), (0, 1, 2)][rng.integers(6)]

    def reference(image):
        spread = np.sqrt(image.var(axes, keepdims=True) + 1)
        return (image - image.mean(axes, keepdims=True)) / spread * 40 + 99

    arguments = {"axes": axes, "epsilon": 1, "scale": 40, "shift": 99, "dtype": dtype}
    return lambda x: fn.normalize(x, **arguments), reference


def cast(rng, dtype):
    return lambda x: fn.cast(fn.cast(x, dtype=types.FLOAT), dtype=types.UINT8), np.round


def sample(rng, dtype):
    return lambda x: fn.flip(fn.cast(x, dtype=types.UINT8)), lambda image: image[:, ::-1]


def erase(rng, dtype):
    """Some boxes cut through pixels. The channels may be any axis."""
    layout = ["HWC", "WCH", "CHW"][rng.integers(3)]
    anchors, shapes = rng.integers(0, [30, 30, 2], (3, 3)), rng.integers(0, [40, 600, 5], (3, 3))
    is_uniform = rng.integers(2)

    def operator(x):
        order = ["HWC".index(axis) for axis in layout]
        fill = 7.0 if is_uniform else fn.cast(x[0, 0], dtype=types.FLOAT)
        boxes = {"anchor": anchors.ravel().tolist(), "shape": shapes.ravel().tolist()}
        erased = fn.erase(fn.transpose(x, perm=order), axis_names="HWC", fill_value=fill, **boxes)
        return fn.transpose(erased, perm=np.argsort(order).tolist())

    def reference(image):
        inside = np.zeros(image.shape, bool)
        for anchor, shape in zip(anchors, shapes, strict=True):
            inside[tuple(map(slice, anchor, anchor + shape))] = True
        return np.where(inside, 7 if is_uniform else image[0, 0], image)

    return operator, reference


CASES = {case.__name__: case for case in (colour, separable, warp, reduction, cast, sample, erase)}


def check(name, seed):
    rng = np.random.default_rng(seed)
    source, target = rng.choice([*TYPES], 2)
    channels = rng.choice([1, 3, 3, 4])
    shapes = [(40, 41), (rng.choice(EXTENTS[:5]), rng.choice(EXTENTS))]
    images = [rng.integers(0, 256, (*shape, channels)).astype(source) for shape in shapes]
    operator, reference = CASES[name](rng, TYPES[target])
    pipe = build(torchdali, lambda lib, x: operator(x), images, layout="HWC")
    for got, image in zip(arrays(pipe.run()[0]), images, strict=True):
        want = reference(image.astype(np.float64))
        # A level is the nearest one, but for the error of float32 sums.
        is_level = got.dtype == np.uint8
        want = want.clip(0, 255) if is_level else want
        np.testing.assert_allclose(got, want, rtol=0, atol=0.5 * is_level + 1e-3)
    assert paths(pipe)[f"{name}.native"]


def converted(images, source, target):
    spaces = {"image_type": source, "output_type": target}
    pipe = build(torchdali, lambda lib, x: fn.color_space_conversion(x, **spaces), images)
    results = arrays(pipe.run()[0])
    assert paths(pipe)["colour.native"]
    return results


def check_reversal():
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=(1, width, 3), dtype="u1") for width in [*range(1, 30), 515]]
    assert_equal(converted(images, types.RGB, types.BGR), [image[..., ::-1] for image in images])


def check_rounding():
    ties = np.arange(-2, 258, dtype=np.float32) + np.float32(0.5)
    odd = np.float32([np.nan, -np.nan, np.inf, -np.inf, 1e30, -1e30, -0.0])
    values = np.concatenate([ties, np.nextafter(ties, -9), np.nextafter(ties, 999), odd])
    pipe = build(torchdali, lambda lib, x: fn.cast(x, dtype=types.UINT8), [values])
    want = convert(torch.from_numpy(values), torch.uint8)
    np.testing.assert_array_equal(arrays(pipe.run()[0])[0], want)
    assert paths(pipe)["cast.native"]


if __name__ == "__main__":
    helper = mutations.sanitized_helper()
    native.library = lambda: helper
    for name in CASES:
        for seed in range(12):
            check(name, seed)
    check_reversal()
    host_jpeg.check_mutants(600)
    print("passed")
