"""DALI's operator needs hardware of its own, so the references are known motion and OpenCV."""

import numpy as np
import pytest
import shim
from PIL import Image
from support.motion import AWKWARD, panning, wild_hints
from support.pipelines import arrays, assert_equal, build, run
from support.public_data import shared_files

import torchdali
from torchdali import OperatorError, fn, types


def graph(**arguments):
    return lambda lib, *inputs: lib.fn.optical_flow(*inputs, **arguments)


def flow(*inputs, device="cpu", **arguments):
    """Of one sequence."""
    return run(graph(**arguments), *([each] for each in inputs), device=device)[0]


def error(got, want):
    return np.linalg.norm(got - want, axis=-1).mean()


@pytest.fixture
def quick_kernels(monkeypatch):
    """They equal the reference, and take less time."""
    shim.install(monkeypatch.setattr)


on_the_shim = pytest.mark.usefixtures("quick_kernels")


@pytest.mark.parametrize(
    "preset, output_grid, hint_grid, temporal",
    [(0, 4, 0, False), (0.5, 1, 8, True), (1, 2, 1, False)],
)
def test_the_kernels_equal_the_reference(
    kernels, monkeypatch, preset, output_grid, hint_grid, temporal
):
    inputs = [[panning(*shape) for shape in AWKWARD]]
    arguments = {"preset": preset, "output_grid": output_grid, "enable_temporal_hints": temporal}
    if hint_grid:
        inputs.append([wild_hints(shape, hint_grid) for shape in AWKWARD])
        arguments |= {"hint_grid": hint_grid, "enable_external_hints": True}
    pipe = build(torchdali, graph(**arguments), *inputs, device=kernels.device)
    (got,) = pipe.run()
    kernels.assert_ran(pipe, "optical_flow")
    monkeypatch.undo()
    assert_equal(arrays(got), run(graph(**arguments), *inputs))
    assert got.layout() == "FHWC"
    for sample, (frames, *size) in zip(arrays(got), AWKWARD, strict=True):
        assert sample.shape == (frames - 1, *np.ceil(np.divide(size, output_grid)), 2)
        assert sample.dtype == np.float32
        assert np.isfinite(sample).all()


def test_a_sequence_is_shared_among_thread_blocks(kernels, monkeypatch):
    frames = panning(3, 101, 150, step=(-7, 4))
    pipe = build(torchdali, graph(preset=0.5), [frames], device=kernels.device)
    (got,) = arrays(pipe.run()[0])
    kernels.assert_ran(pipe, "optical_flow")
    monkeypatch.undo()
    assert_equal(got, flow(frames, preset=0.5))


def test_vectors_point_to_the_earlier_frame_in_pixels_of_the_input(backend):
    earlier = panning(1, 48, 64)[0]
    later = np.roll(earlier, (-2, 3), (0, 1))  # Things move up and to the right.
    got = flow(np.stack([earlier, later, later]), device=backend.device, preset=0.5)
    assert error(got[0, 2:-2, 2:-2], [-3, 2]) < 0.05
    assert not got[1].any()


@pytest.mark.parametrize("degrees, shift", [(0, (6.3, -11.6)), (3, (0, 0))])
def test_photographs_are_followed_at_least_as_well_as_by_opencv(kernels, degrees, shift):
    cv2 = pytest.importorskip("cv2")
    matrix = cv2.getRotationMatrix2D((100, 80), degrees, 1) + np.c_[np.zeros((2, 2)), shift]
    y, x = np.mgrid[20:140, 20:180]
    places, sequences = np.dstack([x, y]).astype(np.float32), []
    truth = cv2.transform(places, matrix) - places
    for path in shared_files("imagenet/*.JPEG")[:4]:
        photo = np.array(Image.open(path).convert("L").resize((200, 160)))
        frames = [cv2.remap(photo, at, None, cv2.INTER_CUBIC) for at in (places, places + truth)]
        sequences.append(np.stack(frames)[..., None])
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    theirs = error([dis.calc(later, earlier, None) for earlier, later in sequences], truth)
    errors = []
    for preset in 0, 0.5, 1:
        call = graph(preset=preset, output_grid=1, image_type=types.GRAY)
        errors.append(error(run(call, sequences, device=kernels.device), truth))
    assert errors[0] < errors[1] < errors[2] < min(theirs, 0.5)


@on_the_shim
def test_flat_frames_and_changes_of_light_have_no_motion():
    flat = np.full((3, 20, 30, 3), 255, np.uint8) * np.uint8([1, 1, 0]).reshape(3, 1, 1, 1)
    assert not flow(flat).any()
    dim = panning(1, 20, 30)[0] // 2
    assert not flow(np.stack([dim, dim + 60])).any()


@on_the_shim
def test_the_image_type_says_what_the_channels_are():
    frames = panning(2, 24, 31)
    want = flow(frames)
    assert_equal(flow(frames[..., ::-1].copy(), image_type=types.BGR), want)
    assert (flow(frames, image_type=types.BGR) != want).any()
    assert_equal(flow(np.concatenate([frames, ~frames[..., :1]], axis=-1)), want)
    gray = frames[..., :1].copy()
    assert_equal(flow(gray, image_type=types.GRAY), flow(gray.repeat(3, axis=-1)))


@on_the_shim
@pytest.mark.parametrize("grid", [1, 2, 4, 8])
def test_hints_decide_between_the_repeats_of_a_pattern(grid):
    tile = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    frames = np.stack([np.tile(np.roll(tile, -i, 1), (6, 8, 1)) for i in range(3)])
    hints = np.zeros((3, 48 // grid, 64 // grid, 2), np.float32)
    hints[..., 0] = np.reshape([50, 8.6, -6.6], (3, 1, 1))
    for given in hints, hints[1:]:
        got = flow(frames, given, hint_grid=grid, enable_external_hints=True)
        np.testing.assert_allclose(np.median(got, (1, 2)), [[9, 0], [-7, 0]], atol=0.1)
    assert error(flow(frames, hints, hint_grid=grid), [1, 0]) < 0.1


@on_the_shim
@pytest.mark.parametrize("value", [-9, 1000, np.inf, np.nan])
def test_wrong_hints_do_no_harm(value):
    hints = np.full((1, 12, 16, 2), value, np.float32)
    assert error(flow(panning(2, 48, 64), hints, enable_external_hints=True), [2, 1]) < 0.1


@on_the_shim
def test_temporal_hints_follow_motion_that_grows_too_large_to_find():
    scene = np.random.default_rng(0).integers(256, size=(32, 400, 3), dtype=np.uint8)
    frames = np.stack([scene[:, start : start + 128] for start in np.arange(19).cumsum()])
    seen_before = np.s_[-1, :, : (128 - 18) // 4]
    assert error(flow(frames, preset=0.5)[seen_before], [18, 0]) > 5
    assert error(flow(frames, preset=0.5, enable_temporal_hints=True)[seen_before], [18, 0]) < 0.05


FRAMES, HINTS = panning(2, 8, 12), np.zeros((1, 2, 3, 2), np.float32)


@pytest.mark.parametrize(
    "inputs, message",
    [
        ([FRAMES[:1]], "sample 0.*at least 2 frames, but this one has 1"),
        ([FRAMES[0]], "layouts FHWC, got 3-D"),
        ([FRAMES.astype(np.float32)], "expected uint8"),
        ([FRAMES[..., :1].copy()], "`image_type` is RGB, but the frames have 1 channel"),
        ([FRAMES], "needs the hints as a second input"),
        ([FRAMES, HINTS.astype(np.int16)], "float32 hints"),
        ([FRAMES, HINTS[0]], "FHWC sequences of hints"),
        ([FRAMES, HINTS[:, :1]], r"sample 0.*need the shape \[1, 2, 3, 2\]"),
        ([FRAMES, HINTS.repeat(3, 0)], r"but have \[3, 2, 3, 2\]"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    with pytest.raises(OperatorError, match=message):
        flow(*inputs, enable_external_hints=True)


@pytest.mark.parametrize(
    "name, value",
    [("preset", 1.5), ("output_grid", 8), ("hint_grid", 3), ("image_type", types.YCbCr)],
)
def test_bad_arguments_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        fn.optical_flow(FRAMES, **{name: value})


@on_the_shim
def test_output_format_is_the_old_name_of_output_grid():
    assert flow(FRAMES, output_format=2).shape == (1, 4, 6, 2)
