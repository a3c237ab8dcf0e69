"""JPEG distortion, grid masks, pasting, dumping and the 0.x operators."""

import io

import numpy as np
import pytest
from PIL import Image
from support.images import encode, picture
from support.pipelines import arrays, assert_alike, assert_equal, assert_parity, build, resolve, run

import torchdali
from torchdali import fn, ops, types

IMAGES = [picture(20, 33), picture(37, 18, seed=1), picture(24, 26, seed=2)]
SEQUENCES = [np.stack([image, 255 - image]) for image in IMAGES]


def check(dali, backend, kernel, graph, *inputs, **options):
    backend.assert_ran(
        assert_parity(dali, graph, *inputs, device=backend.device, **options), kernel
    )


def round_trip(pixels, quality):
    if pixels.ndim == 4:
        return np.stack([round_trip(frame, quality) for frame in pixels])
    file = encode(pixels, quality=int(np.clip(quality, 1, 100)), subsampling=2)
    return np.array(Image.open(io.BytesIO(file)))


def check_jpeg_distortion(dali, backend, samples, qualities):
    def graph(lib, x, quality):
        return lib.fn.jpeg_compression_distortion(x, quality=quality)

    qualities = [np.array(quality, np.int32) for quality in qualities]
    pipe = build(torchdali, graph, samples, qualities, device=backend.device)
    got = arrays(pipe.run()[0])
    backend.assert_ran(pipe, "jpeg_distortion")
    assert_equal(got, [*map(round_trip, samples, qualities)])
    if backend.name != "gpu":  # A host with a GPU may lack DALI's encoder for the CPU.
        assert_parity(dali, graph, samples, qualities)


def test_jpeg_distortion_equals_libjpeg(dali, backend):
    noise = np.random.default_rng(0).integers(0, 2, (32, 48, 3), np.uint8) * 255
    images = [*IMAGES, picture(1, 1), picture(7, 4), picture(2, 5), picture(70, 211), noise, noise]
    check_jpeg_distortion(dali, backend, images, [10, 49, 75, 50, 90, 30, 95, -4, 300])


def test_jpeg_distortion_of_sequences(dali, backend):
    check_jpeg_distortion(dali, backend, SEQUENCES, [50, 20, 80])


@pytest.mark.parametrize("channels, dtype", [(3, "u1"), (1, "u1"), (2, "f4")])
def test_grid_mask(dali, backend, channels, dtype):
    def graph(lib, x, tile, angle):
        return lib.fn.grid_mask(x, tile=tile, angle=angle, ratio=0.4, shift_x=3, shift_y=-1.5)

    images = [image[..., :channels].astype(dtype) for image in IMAGES]
    tiles, angles = map(np.array, np.int32([5, 10, 7])), map(np.array, np.float32([0, 0.7, -2]))
    check(dali, backend, "grid_mask", graph, images, [*tiles], [*angles])


def test_grid_mask_follows_the_layout(backend):
    def graph(lib, x):
        return lib.fn.grid_mask(x, tile=6, angle=1)

    planar = [sequence.transpose(0, 3, 1, 2).copy() for sequence in SEQUENCES]
    got = run(graph, planar, layout="FCHW", device=backend.device)
    assert_equal([sequence[0].transpose(1, 2, 0) for sequence in got], run(graph, IMAGES))


def regions(counts, suffix, frames=()):
    """Input anchors, shapes and output anchors that fit IMAGES and a canvas of 40x45."""
    rng = np.random.default_rng(1)
    scale, dtype = (1 / 19, "f4") if suffix else (1, "i4")
    return [
        [(rng.integers(0, 10, (*frames, count, 2)) * scale).astype(dtype) for count in counts]
        for _ in range(3)
    ]


def paste(lib, images, start, shape, corner, suffix="", **arguments):
    named = {f"in_anchors{suffix}": start, f"shapes{suffix}": shape, f"out_anchors{suffix}": corner}
    return lib.fn.multi_paste(*images, output_size=(40, 45), **named, **resolve(lib, arguments))


@pytest.mark.parametrize("suffix, dtype", [("", None), ("_rel", "types.FLOAT")])
def test_multi_paste_from_other_samples(dali, backend, suffix, dtype):
    def graph(lib, x, ids, *windows):
        return paste(lib, [x], *windows, suffix, in_ids=ids, dtype=dtype)

    ids = [np.int32([2, 1, 1, 0, 2]), np.int32([]), np.int32([0, 2])]
    check(dali, backend, "multi_paste", graph, IMAGES, ids, *regions([5, 0, 2], suffix))


def test_multi_paste_from_several_inputs(dali, backend):
    def graph(lib, x):
        flipped, narrow = lib.fn.flip(x), lib.fn.crop(x, crop=(9, 2))
        return (
            lib.fn.multi_paste(
                x, flipped, in_anchors=np.int32([[0, 0], [5, 7]]), output_size=[37, 35]
            ),
            lib.fn.multi_paste(narrow, narrow, shapes_rel=np.float32([[0.5, 1], [1, 0.5]])),
        )

    check(dali, backend, "multi_paste", graph, IMAGES)


def test_multi_paste_per_frame(dali, backend):
    """DALI's CPU form fails on sequences, so it gets one frame at a time."""
    windows = regions([2, 2, 2], "", frames=[2])

    def graph(lib, x, *nodes):
        return paste(lib, [x], *map(lib.fn.per_frame, nodes), in_ids=[2, 0])

    sequences = [SEQUENCES[0], SEQUENCES[1][:1], SEQUENCES[2]]
    got = run(graph, sequences, *windows, layout="FHWC", device=backend.device)
    for frame in range(2):
        inputs = [[sample[frame] for sample in batch] for batch in (SEQUENCES, *windows)]
        pipe = build(dali, lambda lib, x, *rest: paste(lib, [x], *rest, in_ids=[2, 0]), *inputs)
        (want,) = pipe.run()
        assert_equal([sequence[frame] for sequence in got], [*want.as_array()])


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"output_size": None}, r"sample 1: .* \[20, 33\] and \[37, 18\] need `output_size`"),
        ({"output_size": (30, 40)}, "sample 1: .* out of bounds for a canvas"),
        ({"shapes": [[20, 20]]}, "sample 1: .* out of bounds for an image"),
        ({"in_anchors": [[-1, 0]]}, "out of bounds for an image"),
        ({"in_ids": [0, 3]}, "`in_ids` has 3, but the batch has 3 samples"),
        ({"in_ids": [0, 1], "shapes": [[2, 2]]}, r"needs the shape \[2, 2\]"),
        ({"shapes": np.float32([[0.5, 0.5]])}, "takes integers"),
        ({"shapes_rel": [[float("nan"), 1]]}, r"must be in \[0, 1\]"),
        ({"shapes": [[1, 1]], "shapes_rel": [[1, 1]]}, "not both"),
        ({"output_size": (2**20, 2**20)}, "too many elements"),
    ],
)
def test_bad_pastes(arguments, message):
    with pytest.raises(RuntimeError, match=message):
        run(lambda lib, x: fn.multi_paste(x, **{"output_size": (40, 40)} | arguments), IMAGES)


@pytest.mark.parametrize(
    "function, arguments, message",
    [
        (fn.jpeg_compression_distortion, {}, "sample 1: expected 3 channel.* has 2"),
        (fn.dump_image, {}, "sample 1: expected 1 or 3 channel"),
        (fn.grid_mask, {"tile": 0}, "`tile` must be positive"),
        (fn.grid_mask, {"angle": float("inf")}, "must be finite"),
        (fn.normalize_permute, {"height": 20, "width": 33}, r"sample 1: .* are \[4, 4\]"),
    ],
)
def test_bad_input(function, arguments, message):
    with pytest.raises(RuntimeError, match=message):
        function([IMAGES[0], picture(4, 4, 2)], **arguments)


def test_dump_image_writes_dalis_files_even_if_unused(dali, device, tmp_path, monkeypatch):
    def graph(lib, x):
        lib.fn.dump_image(x, suffix="seen", **({"preserve": True} if lib is dali else {}))
        return x

    images = [IMAGES[0], IMAGES[1][..., :1].copy()]
    files = []
    for lib, options in (dali, {"exec_async": False, "exec_pipelined": False}), (torchdali, {}):
        (tmp_path / lib.__name__).mkdir()
        monkeypatch.chdir(tmp_path / lib.__name__)
        build(lib, graph, images, device=device if lib is torchdali else "cpu", **options).run()
        files.append({path.name: path.read_bytes() for path in (tmp_path / lib.__name__).iterdir()})
    assert files[0] == files[1]
    assert set(files[1]) == {"0-seen-0.ppm", "1-seen-0.ppm"}


def test_the_operators_of_dali_0():
    old = {"image_type": types.RGB, "output_dtype": types.FLOAT}
    image, mean, std = IMAGES[0], np.float32([1, 20, 300]), np.float32([2, 3, 4])
    normalised = ops.NormalizePermute(height=20, width=33, mean=mean, std=std, **old)(image)
    assert_alike([normalised.numpy()], [((image - mean) / std).transpose(2, 0, 1)])
    cropped = ops.CropCastPermute(crop=8, crop_pos_x=0, **old)(image)
    assert_equal([cropped.numpy()], [image[6:14, :8].transpose(2, 0, 1).astype("f4")])
    kept = ops.CropCastPermute(crop=(20, 5), output_layout=types.NHWC, output_dtype=types.UINT8)
    assert_equal([kept(image).numpy()], [image[:, 14:19]])


def test_a_canvas_names_the_files_that_were_pasted(dali, backend, tmp_path):
    for name in "abcd":
        np.save(tmp_path / name, np.zeros((2, 2, 1), "u1"))

    def graph(lib, ids):
        def read(*files):
            arrays = lib.fn.readers.numpy(file_root=str(tmp_path), files=files)
            return arrays.gpu() if lib is torchdali and backend.device == "gpu" else arrays

        first, second = read("a.npy", "b.npy"), read("c.npy", "d.npy")
        return lib.fn.multi_paste(first, in_ids=ids), lib.fn.multi_paste(first, second)

    def names(lib):
        outputs = build(lib, graph, [np.int32([1, 0, 1]), np.int32([0])]).run()
        return [[sample.source_info() for sample in output] for output in outputs]

    assert names(torchdali) == names(dali)
    assert names(torchdali)[0] == ["b.npy;a.npy;b.npy", "a.npy"]
