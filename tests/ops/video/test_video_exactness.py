"""Whatever the file and the order of reading, frames equal those of one pass over the file."""

import functools
import os
import shutil

import numpy as np
import pytest
import torch
from support import videos
from support.pipelines import arrays, assert_equal, assert_within, build, paths, run

import torchdali
from torchdali import OperatorError, fn, types
from torchdali._ops.video import cursor, nvdec
from torchdali._ops.video.index import index_video

av = pytest.importorskip("av")

SHORT = "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0"
UNEVEN = np.random.default_rng(0).integers(1, 5, 60).cumsum()

lumas = functools.cache(videos.lumas)


def h264(more="", **others):
    return {"codec": "libx264", "x264-params": SHORT + more} | others


FILES = {
    "long.mp4": {"count": 280, "codec": "libx264"} | videos.H264,
    "long.webm": {"count": 280, "g": "250", "keyint_min": "250"},
    "open.mp4": h264(":open-gop=1"),
    "open.mkv": h264(":open-gop=1"),
    "refreshed.mp4": h264(":intra-refresh=1:bframes=0:ref=1", size=(32, 160)),
    "uneven.mp4": h264(stamps=UNEVEN),
    "uneven.webm": {"stamps": UNEVEN, "g": "12"},
    "late.mp4": h264(stamps=range(500, 560)),
    "edited.mp4": h264(stamps=range(-17, 43)),
    "late.ts": h264(stamps=range(500, 560)),
    "untimed.avi": h264(),
    "untimed.h264": h264(),
    "mpeg4.avi": {"codec": "mpeg4", "g": "12", "bf": "2"},
    "plain.avi": {"codec": "mpeg4", "g": "12", "stamps": UNEVEN},
    "program.mpg": {"codec": "mpeg2video", "g": "12", "bf": "2"},
    # x265 corrupts the heap with smaller frames.
    "hevc.mp4": {
        "codec": "libx265",
        "size": (64, 64),
        "x265-params": "keyint=12:log-level=none:pools=none",
    },
    "vp8.webm": {"codec": "libvpx", "g": "12"},
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")

    def made(name):
        if not (folder / name).exists():
            videos.write(folder / name, **{"count": 60} | FILES[name])
        return str(folder / name)

    return made


def reader(path, batch_size=2, **arguments):
    arguments |= {"image_type": types.YCbCr, "enable_frame_num": "sequence", "name": "reader"}
    return build(
        torchdali, lambda lib: fn.readers.video(filenames=path, **arguments), batch_size=batch_size
    )


def assert_exact(pipe, path, batches):
    want = lumas(path)
    for _ in range(batches):
        clips, numbers = map(arrays, pipe.run())
        assert_equal([clip[..., 0] for clip in clips], [want[frames] for frames in numbers])


@pytest.mark.parametrize("name", FILES)
def test_random_clips_are_exact(file, name):
    count = len(lumas(file(name)))
    step = 1 + count // 100 * 5
    pipe = reader(file(name), sequence_length=2, stride=3, step=step, random_shuffle=True)
    assert pipe.epoch_size("reader") == (count - 4) // step + 1
    assert_exact(pipe, file(name), -(-pipe.epoch_size("reader") // 2))


def test_an_edit_list_hides_frames(file):
    assert reader(file("edited.mp4"), sequence_length=1).epoch_size("reader") == 43


@pytest.mark.parametrize("name", ["long.mp4", "long.webm", "open.mkv", "late.ts", "plain.avi"])
def test_a_late_frame_is_sought(file, name):
    last = len(lumas(file(name))) - 1
    contents = [np.fromfile(file(name), np.uint8)]
    pipe = build(torchdali, lambda lib, x: fn.decoders.video(x, frames=[last]), contents)
    pipe.run()
    assert 0 < paths(pipe)["video.host"] <= 30


def test_consecutive_clips_decode_each_frame_once(file):
    pipe = build(
        torchdali,
        lambda lib: fn.experimental.inputs.video(sequence_length=8, name="v"),
        batch_size=5,
    )
    pipe.feed_input("v", [np.fromfile(file("long.mp4"), np.uint8)])
    assert sum(len(clip) for _ in range(7) for clip in arrays(pipe.run()[0])) == 280
    assert paths(pipe)["video.host"] == 280


def test_timestamps_follow_a_variable_rate(file):
    pipe = reader(file("uneven.mp4"), 1, sequence_length=60, enable_timestamps=True)
    np.testing.assert_allclose(arrays(pipe.run()[2])[0], (UNEVEN - UNEVEN[0]) / 25)


@pytest.mark.parametrize(
    ("codec", "pixels", "tolerance"), [("libx264rgb", "rgb24", 0), ("libx264", "yuv444p10le", 2)]
)
def test_other_pixel_formats(tmp_path, codec, pixels, tolerance):
    path = videos.write(tmp_path / "a.mkv", 3, codec, pixels=pixels, qp="0")
    got = run(lambda lib, x: fn.decoders.video(x), [np.fromfile(path, np.uint8)])
    assert_within(got, [np.stack(videos.moving(3))], tolerance)


@pytest.mark.parametrize("name", ["open.mp4", "open.mkv", "plain.avi"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_cut_off_file_is_named(file, tmp_path, name, share):
    contents = np.fromfile(file(name), np.uint8)
    contents[: int(len(contents) * share)].tofile(tmp_path / name)
    cause = "cut off at offset" if share else "empty"
    with pytest.raises(OperatorError, match=f"{name}: it is {cause}"):
        reader(str(tmp_path / name), sequence_length=1).build()


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.y4m", "rawvideo", {}),
        ("a.nut", "mpeg4", {}),
        ("a.nut", "mpeg4", {"write_index": "0"}),
        ("a.nut", "ffv1", {"write_index": "0"}),
    ],
)
def test_a_cut_within_a_frame_is_refused_where_no_length_is_stated(tmp_path, name, codec, options):
    with av.open(str(path := tmp_path / name), "w", options=options) as container:
        stream = container.add_stream(codec, 25, width=48, height=32, pix_fmt="yuv420p")
        for image in [*videos.moving(4), None]:
            container.mux(
                stream.encode(None if image is None else av.VideoFrame.from_ndarray(image))
            )
    with av.open(str(path)) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    whole = path.read_bytes()
    assert len(index_video(whole, 1 << 20)) == 4
    for end in starts[1] + 9, starts[3], starts[3] + 1, len(whole) - 1:
        with pytest.raises(ValueError, match=f"it is cut off at offset {end}"):
            index_video(whole[:end], 1 << 20)


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [("a.wmv", "wmv2", "yuv420p"), ("a.ogv", "libvpx", "yuv420p"), ("a.gif", "gif", "rgb8")],
)
def test_rarer_containers_are_read_whole_or_not_at_all(tmp_path, name, codec, pixels):
    def decode(contents):
        return run(lambda lib, x: fn.decoders.video(x), [contents])[0]

    videos.write(path := tmp_path / name, 24, codec, pixels=pixels)
    whole = path.read_bytes()
    assert len(decode(whole)) == len(decode(whole + bytes(9))) == 24
    for share in 0.4, 0.6, 0.8:
        with pytest.raises(OperatorError, match="it is cut off at offset"):
            decode(whole[: int(len(whole) * share)])


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.h264"])
@pytest.mark.parametrize("change", ["replaced", "overwritten", "cut", "remote"])
def test_a_video_that_changes_in_mid_run_gives_no_other_frames(tmp_path, name, change):
    path = source = videos.write(tmp_path / name, 24, **h264())
    other = videos.write(tmp_path / f"other{name}", 25, **h264())
    if change == "remote":
        pytest.importorskip("fsspec")
        source = f"file://{path}"
    want = lumas(path)
    pipe = reader([source] * 40, sequence_length=2, random_shuffle=True)
    pipe.build()
    if change == "cut":
        os.truncate(path, os.path.getsize(path) // 2)
    else:
        (shutil.copyfile if change == "overwritten" else os.replace)(other, path)
    with pytest.raises(OperatorError, match=rf"{name}.*(has changed|is damaged)"):
        for _ in range(pipe.epoch_size("reader")):
            clips, numbers = map(arrays, pipe.run())
            assert_equal([clip[..., 0] for clip in clips], [want[frames] for frames in numbers])


def test_a_video_may_be_replaced_by_its_copy(file, tmp_path):
    path = shutil.copy(file("open.mp4"), tmp_path)
    pipe = reader(path, sequence_length=4)
    pipe.build()
    os.replace(shutil.copy(path, tmp_path / "copy"), path)
    assert_exact(pipe, path, 8)


@pytest.fixture
def fake_nvdec(monkeypatch):
    """Hardware that gives NV12 frames as NVDEC does, and refuses Matroska files."""
    real_open, real_decode = cursor.open_stream, cursor.Cursor._decode

    def open_stream(origin, max_pixels, hwaccel):
        if hwaccel and origin.endswith(".mkv"):
            raise RuntimeError("no stream is compatible")
        return real_open(origin, max_pixels)

    def decode(cursor, packets):
        frames = real_decode(cursor, packets)
        return (frame.reformat(format="nv12") if cursor.hwaccel else frame for frame in frames)

    monkeypatch.setattr(cursor, "open_stream", open_stream)
    monkeypatch.setattr(cursor.Cursor, "_decode", decode)
    monkeypatch.setattr(nvdec, "accelerator", lambda device: "hardware")
    monkeypatch.setattr(nvdec, "enter", lambda device: None)


def test_files_that_nvdec_refuses_go_to_the_host(file, fake_nvdec, monkeypatch):
    def read(name, setting):
        monkeypatch.setenv("TORCHDALI_NVDEC", setting)
        pipe = reader(file(name), sequence_length=4)
        return arrays(pipe.run()[0]), {path for path in paths(pipe) if path.startswith("video.")}

    assert "video.nvdec" not in read("open.mp4", "")[1]  # So little is not worth a decoder.
    monkeypatch.setattr("torchdali._ops.video.clips._WORTH_NVDEC", 1000)
    for name, route in ("open.mp4", "video.nvdec"), ("open.mkv", "video.host"):
        want, routes = read(name, "0")  # The files are encoded apart, and need not be equal.
        assert routes == {"video.host"}
        got, routes = read(name, "")
        assert routes == {route}
        assert_equal(got, want)
    with pytest.raises(OperatorError, match=r"open\.mkv.*NVDEC failed"):
        read("open.mkv", "1")


@pytest.mark.parametrize("hardware", ["fake", pytest.param("real", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("colour_range", ["tv", "pc"])
def test_nvdec_follows_the_files_colours(request, tmp_path, monkeypatch, hardware, colour_range):
    if hardware == "fake":
        request.getfixturevalue("fake_nvdec")
    elif nvdec.accelerator(torch.device("cuda", 0)) is None:
        pytest.skip("needs NVDEC")
    tags = {"colorspace": "bt709", "color_range": colour_range}
    path = videos.write(tmp_path / "a.mp4", 2, "libx264", size=(180, 200), **tags)
    device, results = "cpu" if hardware == "fake" else "gpu", []
    for setting, route in ("0", "video.host"), ("1", "video.nvdec"):
        monkeypatch.setenv("TORCHDALI_NVDEC", setting)
        pipe = reader(path, sequence_length=2, device=device)
        results.append(arrays(pipe.run()[0]))
        assert paths(pipe)[route]
    assert_equal(*results)


@pytest.mark.gpu
@pytest.mark.parametrize("codec", ["libx264", "libvpx-vp9"])
@pytest.mark.parametrize(("setting", "route"), [("0", "video.host"), ("1", "video.nvdec")])
def test_both_routes_are_exact_on_a_gpu(tmp_path, monkeypatch, codec, setting, route):
    if setting == "1" and nvdec.accelerator(torch.device("cuda", 0)) is None:
        pytest.skip("needs NVDEC")
    monkeypatch.setenv("TORCHDALI_NVDEC", setting)
    path = videos.write(tmp_path / "a.mp4", 40, codec, size=(180, 200), g="12")
    pipe = reader(path, device="gpu", sequence_length=4, random_shuffle=True)
    assert_exact(pipe, path, 5)
    assert {path for path in paths(pipe) if path.startswith("video.")} == {route}
