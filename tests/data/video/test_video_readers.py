import shutil
from pathlib import Path

import numpy as np
import pytest
from support import images, videos
from support.pipelines import arrays, assert_alike, assert_equal, assert_within, build, resolve
from support.project import chdir

import torchdali
from torchdali import ArgumentError, OperatorError, fn, ops, types

pytest.importorskip("av")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("videos")
    videos.write(root / "a.mp4", 10, g="4")
    videos.write(root / "b.mp4", 7, stamps=[50, 51, 53, 54, 58, 59, 60])
    for name, source in ("x/1.mp4", "a.mp4"), ("x/2.MP4", "b.mp4"), ("y/é 3.mp4", "b.mp4"):
        (root / "classes" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / source, root / "classes" / name)
    return root


@pytest.fixture(autouse=True)
def in_the_folder(folder):
    with chdir(folder):
        yield


def epoch(library, reader, **arguments):
    """For each output, all the samples of one epoch."""
    arguments = resolve(library, arguments)
    pipe = build(library, lambda lib: reader(name="reader", **arguments), batch_size=1)
    runs = [[arrays(o)[0] for o in pipe.run()] for _ in range(pipe.epoch_size("reader"))]
    return [*map(list, zip(*runs, strict=True))]


def numbers(**arguments):
    outputs = epoch(torchdali, fn.readers.video, enable_frame_num="sequence", **arguments)
    return [frames.tolist() for frames in outputs[-1]]


def listed(text, encoding="utf-8"):
    Path("list.txt").write_bytes(text.encode(encoding))
    return "list.txt"


BOTH = {"filenames": ["a.mp4", "b.mp4"]}
TIMES = "a.mp4 3 0.1 0.3\na.mp4 1 0.08 0.2\nb.mp4 2 2.05 2.33\n"
FRAMES = "a.mp4 3 1.5 7.5\nb.mp4 2 -5 -1\nb.mp4 0\n"


@pytest.mark.parametrize(
    "arguments",
    [
        BOTH | {"labels": [4, 5], "enable_frame_num": True},
        BOTH | {"stride": 2, "step": 1},
        BOTH | {"stride": 2, "pad_mode": "constant", "fill_value": [1, 2, 3]},
        BOTH | {"step": 1, "pad_mode": "reflect"},
        BOTH | {"sequence_length": 12, "uniform_sample": True},
        {"file_root": "classes"},
        {"file_list": FRAMES, "file_list_format": "frames", "pad_mode": "symmetric"},
        {"file_list": FRAMES, "file_list_format": "frames", "file_list_rounding": "all_up"},
        {"file_list": TIMES, "sequence_length": 1},
        {"file_list": TIMES, "sequence_length": 1, "file_list_include_end": False},
        {"file_list": TIMES, "sequence_length": 1, "file_list_rounding": "start_up_end_down"},
        {"file_list": TIMES, "uniform_sample": True, "file_list_rounding": "all_down"},
    ],
)
def test_the_experimental_reader_equals_dalis(dali, arguments):
    common = {"sequence_length": 3, "enable_frame_num": "sequence", "enable_timestamps": True}
    arguments = common | arguments
    if "file_list" in arguments:
        arguments["file_list"] = listed(arguments["file_list"])
    got, want = (
        epoch(lib, lib.fn.experimental.readers.video, **arguments) for lib in (torchdali, dali)
    )
    for ours, theirs in zip(got[1:-1], want[1:-1], strict=True):
        assert_equal(ours, theirs)
    assert_alike(got[0], want[0])
    assert_alike(got[-1], want[-1])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "arguments",
    [
        {"stride": 2},
        {"stride": 2, "step": 1},
        {"step": 2, "pad_sequences": True},
        {},
    ],
)
def test_the_gpu_reader_equals_dalis(dali, tmp_path, arguments):
    """In YCbCr: our RGB is that of DALI's CPU decoder, which this reader misses by two levels."""
    arguments = arguments | {"image_type": "types.YCbCr"}
    # DALI takes the chroma of any file to be centred, so this one says that it is.
    centred = {"size": (180, 200), "chroma_sample_location": "center"}
    path = videos.write(tmp_path / "a.mp4", 11, "libx264", **centred)
    arguments = arguments | {"filenames": [path], "labels": [3], "sequence_length": 3}
    arguments |= {"enable_frame_num": True, "enable_timestamps": True, "name": "reader"}

    def read(lib):
        with lib.Pipeline(1, 1, device_id=0) as pipe:
            pipe.set_outputs(*lib.fn.readers.video(device="gpu", **resolve(lib, arguments)))
        runs = [[arrays(o)[0] for o in pipe.run()] for _ in range(pipe.epoch_size("reader"))]
        return [*zip(*runs, strict=True)]

    (frames, *numbers, times), (want, *want_numbers, want_times) = read(torchdali), read(dali)
    assert_equal(np.array(numbers), np.array(want_numbers))
    assert_alike(times, want_times)
    assert_alike(frames, want)


def test_sequences_steps_and_padding():
    one = {"filenames": "a.mp4", "sequence_length": 3}
    assert numbers(**BOTH, sequence_length=4) == [[0, 1, 2, 3], [4, 5, 6, 7], [0, 1, 2, 3]]
    assert numbers(**one, stride=2, step=5) == [[0, 2, 4], [5, 7, 9]]
    assert numbers(**one, step=4, pad_sequences=True) == [[0, 1, 2], [4, 5, 6], [8, 9, -1]]
    frames, labels, times = epoch(
        torchdali, ops.VideoReader(**one), labels=[], pad_sequences=True, enable_timestamps=True
    )
    assert frames[-1][0].any()
    assert not frames[-1][1:].any()
    assert_equal(labels, [np.int32([0])] * 4)
    assert times[-1].tolist() == pytest.approx([0.36, -1, -1])


@pytest.mark.parametrize(
    ("line", "arguments", "want"),
    [
        ("a.mp4 0 0.1 0.22", {}, [3, 4]),
        ("a.mp4 0 0.1 0.22", {"file_list_include_preceding_frame": True}, [2, 3, 4, 5]),
        ("a.mp4 0 0.12 0.2", {}, [3, 4]),
        ("a.mp4 0 0 0", {}, range(10)),
        ("a.mp4 0 -0.12", {}, [7, 8, 9]),
        ("b.mp4 0 0.1 99", {}, [2, 3, 4, 5, 6]),
        ("a.mp4 0 5.5 -1", {"file_list_frame_num": True}, [6, 7, 8]),
    ],
)
def test_starts_and_ends(line, arguments, want):
    assert numbers(file_list=listed(line), sequence_length=1, **arguments) == [[n] for n in want]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\r\nclasses/y/é 3.mp4\t7\t1\t3 \r\n\r\n", "utf-8-sig"),
        ("classes/y/é 3.mp4  7 1 3", "utf-16"),
        ('path,label,start,end\n"classes/y/é 3.mp4","7","1","3"\n,,,\n', "utf-8"),
        ("sep=;\nclasses/y/é 3.mp4; 7.0; 1.0; 3e0", "utf-8"),
    ],
)
def test_lists_as_people_save_them(text, encoding):
    arguments = {"file_list_frame_num": True, "sequence_length": 2, "enable_frame_num": True}
    _, labels, firsts = epoch(
        torchdali, fn.readers.video, file_list=listed(text, encoding), **arguments
    )
    assert_equal(labels + firsts, [np.int32([7]), np.int32([1])])


@pytest.mark.parametrize(
    ("reader", "in_seconds"),
    [
        (fn.readers.video, {"file_list_frame_num": False}),
        (fn.experimental.readers.video, {"file_list_format": "timestamps"}),
    ],
)
def test_a_header_names_the_unit(reader, in_seconds):
    arguments = {"sequence_length": 1, "enable_frame_num": True}
    arguments["file_list"] = listed("path,start_frame,end_frame,label\na.mp4,2,5,1")
    assert np.ravel(epoch(torchdali, reader, **arguments)[-1]).tolist() == [2, 3, 4]
    with pytest.raises(OperatorError, match="'start_frame' is in frames, but"):
        epoch(torchdali, reader, **arguments, **in_seconds)


def test_bad_lists():
    with pytest.raises(OperatorError, match=r"list\.txt, line 1: expected"):
        numbers(file_list=listed("a.mp4;0;0,1;0,3"), sequence_length=1)
    with pytest.raises(OperatorError, match=r"list\.txt, line 2: expected a file name"):
        numbers(file_list=listed("a.mp4 0\nb.mp4\n"), sequence_length=1)
    with pytest.raises(OperatorError, match=r"line 2: cannot read c\.mp4: it does not exist"):
        numbers(file_list=listed("a.mp4 0\nc.mp4 1\n"), sequence_length=1)


@pytest.mark.parametrize("bounds", ["3 3", "2 8", "2", "0.3 0.1", "-0.1 0.1", "-9 -8"])
def test_a_range_that_misses_its_video_is_an_error(bounds):
    with pytest.raises(OperatorError, match=r"line 2: no frame of a\.mp4.* as seconds.* 10 frames"):
        numbers(file_list=listed(f"b.mp4 1\na.mp4 0 {bounds}\n"), sequence_length=1)


@pytest.mark.parametrize("bounds", ["0.2 0.2", "0.13 0.15"])
def test_a_range_between_two_frames_gives_no_sequence(bounds):
    with pytest.warns(UserWarning, match=r"line 1: no frame of a\.mp4"):
        assert len(numbers(file_list=listed(f"a.mp4 0 {bounds}\nb.mp4 1"), sequence_length=1)) == 7


@pytest.mark.parametrize(("bounds", "want"), [("2 4", [2, 3, 4]), ("3 3", [3]), ("8 10", [8, 9])])
def test_the_end_may_be_included(bounds, want):
    arguments = {"file_list_format": "frames", "file_list_include_end": True}
    arguments |= {"file_list": listed(f"a.mp4 0 {bounds}"), "enable_frame_num": True}
    got = epoch(torchdali, fn.experimental.readers.video, sequence_length=1, **arguments)[-1]
    assert np.ravel(got).tolist() == want


@pytest.mark.parametrize("includes_end", [False, True])
def test_a_last_frame_is_the_last_either_way(includes_end):
    path = listed("path,label,first_frame,last_frame\na.mp4,0,2,4")
    arguments = {"file_list": path, "file_list_include_end": includes_end, "enable_frame_num": True}
    got = epoch(torchdali, fn.experimental.readers.video, sequence_length=1, **arguments)[-1]
    assert np.ravel(got).tolist() == [2, 3, 4]


def test_other_files_in_a_folder(tmp_path):
    root = shutil.copytree("classes", tmp_path / "classes")
    (root / "x" / "notes.csv").write_text("a,b")
    with pytest.warns(UserWarning, match=r"skipped 1 file.*notes\.csv"):
        assert len(numbers(file_root=root, sequence_length=7)) == 3
    (root / "x" / "lost.mp4").write_text("a,b")
    with pytest.raises(OperatorError, match=r"lost\.mp4: it is damaged or not a video"):
        numbers(file_root=root, sequence_length=7)


def test_notes_in_a_subfolder_do_not_hide_loose_videos(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("a,b")
    shutil.copy("a.mp4", tmp_path)
    assert len(numbers(file_root=tmp_path, sequence_length=5)) == 2


def test_urls(folder):
    fsspec = pytest.importorskip("fsspec")
    fsspec.filesystem("memory").pipe(
        {"/videos/a.mp4": Path("a.mp4").read_bytes(), "/videos/list.txt": b"a.mp4 0"}
    )
    got = epoch(
        torchdali, fn.readers.video, file_list="memory://videos/list.txt", sequence_length=4
    )
    assert_equal(
        got[0], epoch(torchdali, fn.readers.video, filenames="a.mp4", sequence_length=4)[0]
    )


def test_float_frames(backend):
    def read(**arguments):
        arguments |= BOTH | {"sequence_length": 6, "pad_sequences": True, "device": backend.device}
        return epoch(torchdali, fn.readers.video, **arguments)[0]

    floats = read(dtype=types.FLOAT)
    assert floats[0].dtype == np.float32
    assert_within([clip.round().astype(np.uint8) for clip in floats], read(), 1)
    assert_alike(read(dtype=types.FLOAT, normalized=True), [clip / 255 for clip in floats])


@pytest.mark.parametrize("dtype", [types.UINT8, types.FLOAT])
def test_reading_with_resizing_equals_the_two_steps(device, dtype):
    def graph(lib):
        reading = BOTH | {"sequence_length": 3, "device": device, "dtype": dtype, "labels": [1, 2]}
        sizing = {
            "resize_shorter": fn.random.uniform(range=(9, 20)),
            "interp_type": types.INTERP_CUBIC,
        }
        frames, _ = fn.readers.video(**reading)
        return fn.resize(frames, **sizing), *fn.readers.video_resize(**reading, **sizing)

    want, got, labels = build(torchdali, graph, batch_size=4).run()
    assert (got.layout(), got[3].source_info()) == ("FHWC", "b.mp4")
    assert_equal(arrays(got), arrays(want))
    assert np.ravel(arrays(labels)).tolist() == [1, 1, 1, 2]


@pytest.mark.parametrize(
    "sizing",
    [{"resize_shorter": 12}, {"size": [50, 70], "interp_type": "types.INTERP_CUBIC"}],
    ids=str,
)
def test_reading_with_resizing_equals_dalis_two_steps(dali, sizing):
    """DALI's own `video_resize` needs a GPU. Cubic would magnify the decoders' one level."""
    reading = BOTH | {"sequence_length": 3, "labels": [1, 2]}
    frames, _ = epoch(torchdali, fn.readers.video, **reading)
    want_frames, want_labels = epoch(dali, dali.fn.experimental.readers.video, **reading)
    assert_alike(frames, want_frames)
    resizing = build(
        dali, lambda lib, x: lib.fn.resize(x, **resolve(lib, sizing)), frames, layout="FHWC"
    )
    got, labels = epoch(torchdali, fn.readers.video_resize, **reading, **sizing)
    assert_alike(got, arrays(resizing.run()[0]))
    assert_equal(labels, want_labels)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"sequence_length": 11}, OperatorError, r"the longest, a\.mp4, has 10"),
        ({"file_root": "classes"}, ArgumentError, "exactly one of"),
        ({"labels": [1]}, ArgumentError, "1 `labels` for 2"),
        ({"stride": 0}, ArgumentError, "`stride` must be positive"),
        ({"normalized": True}, ArgumentError, "needs dtype=FLOAT"),
        ({"image_type": types.GRAY}, ArgumentError, "RGB or YCbCr"),
        ({"cache": "host"}, ArgumentError, "`cache` is not supported"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        numbers(**BOTH | {"sequence_length": 2} | arguments)


@pytest.fixture
def streams(tmp_path):
    for name, count, size in ("b", 7, (9, 12)), ("a", 4, (8, 6)), ("c", 1, (5, 5)):
        (tmp_path / name).mkdir()
        for index, frame in enumerate(videos.moving(count, size)):
            (tmp_path / name / f"{index + 7:02}.png").write_bytes(images.encode(frame, "PNG"))
    return tmp_path


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("arguments", [{}, {"stride": 2, "step": 2, "image_type": "types.BGR"}])
def test_folders_of_frames_equal_dalis(dali, streams, arguments):
    got, want = (
        epoch(lib, lib.fn.readers.sequence, file_root=str(streams), sequence_length=3, **arguments)
        for lib in (torchdali, dali)
    )
    assert_equal(got[0], want[0])


@pytest.mark.parametrize(
    "names",
    [("9", "10", "100"), ("a2_f9", "a2_f10", "a10_f1"), ("9.5", "10.25", "10.5"), ("A", "B", "a")],
)
def test_frames_are_in_the_order_of_their_numbers(tmp_path, names):
    frames = videos.moving(3, (4, 5))
    for stream in "2", "10/a", "10/b":
        (tmp_path / stream).mkdir(parents=True)
        for name, frame in zip(names, frames, strict=True):
            (tmp_path / stream / f"{name}.png").write_bytes(images.encode(frame, "PNG"))
    (got,) = epoch(torchdali, fn.readers.sequence, file_root=tmp_path, sequence_length=3)
    assert_equal(got, [np.stack(frames)] * 3)


@pytest.mark.parametrize(
    ("contents", "message"),
    [(images.encode(images.picture(3, 3), "PNG"), "differs"), (b"text", "")],
    ids=["resized", "damaged"],
)
def test_a_bad_frame_is_named(streams, contents, message):
    (streams / "b" / "08.png").write_bytes(contents)
    with pytest.raises(OperatorError, match=rf"b/08\.png.*{message}"):
        epoch(torchdali, ops.SequenceReader(file_root=streams, sequence_length=2))
