"""Frames have the colours and the orientation that their file states."""

import itertools
import struct
from pathlib import Path

import numpy as np
import pytest
from support import videos
from support.pipelines import arrays, assert_equal, assert_within, build, run

import torchdali
from torchdali import OperatorError, fn, types

av = pytest.importorskip("av")

MATRICES = {"BT.709": 1, "none": 2, "FCC": 4, "BT.601": 5, "SMPTE 240M": 7, "BT.2020": 9}
LIMITED, FULL = 1, 2
# Where the display matrix sends the x axis and the y axis, and the same in NumPy, for FHWC.
TURNS = {
    (1, 0, 0, 1): lambda f: f,
    (0, 1, -1, 0): lambda f: np.rot90(f, -1, (1, 2)),
    (-1, 0, 0, -1): lambda f: np.rot90(f, 2, (1, 2)),
    (0, -1, 1, 0): lambda f: np.rot90(f, 1, (1, 2)),
    (-1, 0, 0, 1): lambda f: f[:, :, ::-1],
    (1, 0, 0, -1): lambda f: f[:, ::-1],
    (0, 1, 1, 0): lambda f: f.swapaxes(1, 2),
    (0, -1, -1, 0): lambda f: f.swapaxes(1, 2)[:, ::-1, ::-1],
}
CLOCKWISE = 0, 1, -1, 0


def tagged(path, matrix, colour_range=LIMITED, codec="libx264", pixels="yuv420p", **more):
    tags = {"colorspace": str(matrix), "color_range": str(colour_range)}
    return videos.write(path, 2, codec, pixels=pixels, **tags, **more)


def turned(path, axes):
    """A copy of an MP4 file, with that display matrix in its track's header."""
    data, (a, b, c, d) = bytearray(Path(path).read_bytes()), (int(n * 65536) for n in axes)
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a, b, 0, c, d)
    Path(copy := f"{path}{axes}.mp4").write_bytes(data)
    return copy


def ffmpegs(path, location=None):
    """With its exact arithmetic. By default it takes short cuts that cost several levels.

    Only newer versions of its filter take the chroma location from the file, so it is told.
    """
    with av.open(path) as file:
        stream, graph = file.streams.video[0], av.filter.Graph()
        location = location or ("left" if stream.codec_context.name == "h264" else "center")
        scaling = f"flags=bilinear+accurate_rnd+full_chroma_int:in_chroma_loc={location}"
        steps = ("scale", scaling), ("format", "rgb24")
        nodes = [graph.add(*step) for step in (*steps, ("buffersink",))]
        graph.link_nodes(graph.add_buffer(stream), *nodes).configure()
        return np.stack([graph.push(f) or graph.pull().to_ndarray() for f in file.decode(stream)])


def decoded(files, device="cpu", **arguments):
    contents = [np.fromfile(path, np.uint8) for path in files]
    return run(lambda lib, x: fn.decoders.video(x, device=device, **arguments), contents)


def read(files, reader=fn.readers.video, **arguments):
    def graph(lib):
        return reader(filenames=files, sequence_length=2, **arguments)

    return run(graph, batch_size=len(files))


def test_every_matrix_and_range_in_one_batch(backend, tmp_path):
    kinds = itertools.product(MATRICES.values(), (LIMITED, FULL))
    files = [tagged(tmp_path / f"{kind}.mp4", *kind) for kind in kinds]
    pipe = build(
        torchdali,
        lambda lib: fn.readers.video(filenames=files, sequence_length=2, device=backend.device),
        batch_size=len(files),
    )
    assert_within(arrays(pipe.run()[0]), [*map(ffmpegs, files)], 1)
    backend.assert_ran(pipe, "video_colour")


@pytest.mark.parametrize("colour_range", [LIMITED, FULL])
def test_pixel_formats_in_one_batch(backend, tmp_path, colour_range):
    """The first has an odd number of bytes, so the next one's values of two are not aligned."""
    formats = ["yuv420p10le", "yuv422p12le", "yuv444p16le", "yuva420p", "gray", "gray10le", "bgr0"]
    files = [videos.write(tmp_path / "odd.mkv", 1, "ffv1", size=(5, 7), pixels="yuv444p")]
    files += [tagged(tmp_path / f"{name}.mkv", 1, colour_range, "ffv1", name) for name in formats]
    files += [tagged(tmp_path / "a.webm", 9, colour_range, "libvpx-vp9")]
    assert_within(decoded(files, backend.decoder_device), [*map(ffmpegs, files)], 1)


def test_every_chroma_location_in_one_batch(backend, tmp_path):
    locations = "left", "center", "topleft", "top", "bottomleft", "bottom"
    kinds = [(location, "libx264", "yuv420p", (32, 48)) for location in locations]
    kinds += [("topleft", "libx264", "yuv420p10le", (32, 48))]
    kinds += [("topleft", "ffv1", f"yuv{name}p", (32, 48)) for name in (422, 440, 444)]
    kinds += [("topleft", "libvpx-vp9", "yuv420p", (33, 47))]
    files, want = [], []
    for number, (location, codec, pixels, size) in enumerate(kinds):
        settings = {"size": size, "chroma_sample_location": location}
        files.append(tagged(tmp_path / f"{number}.mkv", 1, LIMITED, codec, pixels, **settings))
        want.append(ffmpegs(files[-1], location))
    assert_within(decoded(files, backend.decoder_device), want, 1)


def flat(path, values, pixels="yuv444p", **tags):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 25, {"qp": "0"} | {k: str(v) for k, v in tags.items()})
        stream.height, stream.width, stream.pix_fmt = 16, 16, pixels
        frame = av.VideoFrame(16, 16, pixels)
        for plane, value in zip(frame.planes, values, strict=True):
            np.frombuffer(plane, "u2" if "10" in pixels else "u1")[:] = value
        for frame.pts in range(2):
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return str(path)


# The colour (200, 30, 30), by the formulas of the standards.
RED = [
    ((85, 103, 203), {}),
    ((73, 111, 203), {"colorspace": 1}),
    ((66, 109, 213), {"colorspace": 1, "color_range": FULL}),
    ((320, 429, 811), {"colorspace": 9, "pixels": "yuv420p10le"}),
    ((73, 86, 213), {"colorspace": 8, "color_range": FULL}),
]


def test_one_colour_is_the_same_in_rgb_and_in_ycbcr_whatever_the_file(backend, tmp_path):
    files = [flat(tmp_path / f"{i}.mp4", values, **tags) for i, (values, tags) in enumerate(RED)]
    for image_type, want in (types.RGB, (200, 30, 30)), (types.YCbCr, RED[0][0]):
        got = read(files, image_type=image_type, device=backend.device)
        assert_within(got, [np.full((2, 16, 16, 3), want, np.uint8)] * len(files), 1)


def test_floats_keep_all_ten_bits(backend, tmp_path):
    file = flat(tmp_path / "a.mp4", (501, 512, 512), "yuv420p10le")
    (got,) = read([file], dtype=types.FLOAT, normalized=True, device=backend.device)
    np.testing.assert_allclose(got, (501 - 64) / 876, atol=1e-6)


def test_joined_videos_keep_their_own_colours(tmp_path):
    parts = [flat(tmp_path / f"{i}.h264", RED[i][0], **RED[i][1]) for i in (2, 1)]
    (joined := tmp_path / "joined.h264").write_bytes(b"".join(Path(p).read_bytes() for p in parts))
    assert_within(decoded([joined]), [np.full((4, 16, 16, 3), (200, 30, 30), np.uint8)], 1)


def test_every_orientation_in_one_batch(backend, tmp_path):
    plain = videos.write(tmp_path / "a.mp4", 2, size=(19, 27))
    files = [turned(plain, axes) for axes in TURNS]
    stored, *got = decoded([plain, *files], backend.decoder_device)
    assert_equal(got, [turn(stored) for turn in TURNS.values()])


def test_every_operator_shows_a_phones_video_alike(device, tmp_path):
    plain = tagged(tmp_path / "a.mp4", 1)
    files, frames = [turned(plain, CLOCKWISE), plain], ffmpegs(plain)
    want, mixed = [TURNS[CLOCKWISE](frames), frames], "mixed" if device == "gpu" else device
    for reader in fn.readers.video, fn.experimental.readers.video:
        assert_within(read(files, reader, device=device), want, 1)
    assert_within(read(files, fn.readers.video_resize, resize_shorter=32, device=device), want, 1)
    assert [clip.shape for clip in decoded(files, mixed, frames=[7])] == [
        (1, 48, 32, 3),
        (1, 32, 48, 3),
    ]
    pipe = build(
        torchdali,
        lambda lib: fn.experimental.inputs.video(name="v", sequence_length=2, device=mixed),
        batch_size=1,
    )
    pipe.feed_input("v", [np.fromfile(files[0], np.uint8)])
    assert_within(arrays(pipe.run()[0]), want[:1], 1)


def test_a_trimmed_video_is_turned_too(tmp_path):
    """Its edit list hides the first packets."""
    plain = videos.write(tmp_path / "a.mp4", 8, "libx264", stamps=range(-5, 3))
    stored, got = decoded([plain, turned(plain, CLOCKWISE)])
    assert len(stored) == 3
    assert_equal([got], [TURNS[CLOCKWISE](stored)])


def test_a_scale_or_an_empty_matrix_turns_nothing(tmp_path):
    plain = videos.write(tmp_path / "a.mp4", 1)
    files = [turned(plain, (1.5, 0, 0, 1)), turned(plain, (0, 0, 0, 0))]
    assert_equal(decoded(files), decoded([plain]) * 2)


def test_what_cannot_be_shown_is_refused(tmp_path):
    with pytest.raises(OperatorError, match=r"a\.mp4.*turned by 45 degrees"):
        read([turned(videos.write(tmp_path / "a.mp4", 2), (0.7, 0.7, -0.7, 0.7))])
    with pytest.raises(OperatorError, match=r"b\.mp4: its colour matrix, ICtCp, is not"):
        read([flat(tmp_path / "b.mp4", (9, 9, 9), colorspace=14)])
