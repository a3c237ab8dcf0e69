import numpy as np
import pytest
from support import videos
from support.pipelines import arrays, assert_alike, assert_parity, build, run

import torchdali
from torchdali import ArgumentError, OperatorError, fn

pytest.importorskip("av")


def contents(path, *values, **options):
    return np.fromfile(videos.write(path, *values, **options), np.uint8)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return [contents(folder / "a.mp4", 10, g="4"), contents(folder / "b.webm", 7, size=(18, 22))]


def test_colours_equal_dalis(dali, backend, tmp_path):
    kinds = [
        {},
        {"size": (33, 47)},
        {"pixels": "yuv444p"},
        {"pixels": "yuv422p"},
        {"color_range": "pc"},
        {"codec": "mjpeg", "pixels": "yuvj420p"},
    ]
    files = [contents(tmp_path / "a.mp4", 2, **kind) for kind in kinds]

    def graph(lib, encoded):
        device = backend.decoder_device if lib is torchdali else "cpu"
        return lib.fn.experimental.decoders.video(encoded, device=device)

    backend.assert_ran(assert_parity(dali, graph, files, compare=assert_alike), "video_colour")


@pytest.mark.parametrize(
    "arguments",
    [
        {"start_frame": 3, "stride": 3},
        {"start_frame": -2, "end_frame": 12, "fill_value": [9, 99, 200]},
        {"start_frame": 1, "sequence_length": 9, "stride": 2, "pad_mode": "none"},
        {"start_frame": 1, "sequence_length": 99, "pad_mode": ""},
        *(
            {"frames": [5, 0, 25, -3, 5, 10], "pad_mode": mode, "fill_value": 7}
            for mode in ("constant", "repeat", "reflect_1001", "reflect")
        ),
        {"sequence_length": 0},
    ],
)
def test_frame_selection_equals_dalis(dali, clips, arguments):
    assert_parity(
        dali, lambda lib, x: lib.fn.decoders.video(x, **arguments), clips, compare=assert_alike
    )


def test_selection_for_each_sample(dali, clips):
    def graph(lib, encoded, frames, numbers):
        video = lib.fn.decoders.video
        ranged = video(encoded, start_frame=numbers, stride=numbers, sequence_length=numbers)
        return video(encoded, frames=frames), ranged

    frames, numbers = [np.int32([9, 1, 1]), np.int32([2])], [np.array(n, np.int32) for n in (2, 3)]
    assert_parity(dali, graph, clips, frames, numbers, compare=assert_alike)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"start_frame": 7}, OperatorError, "sample 1.*has 7 frames"),
        ({"frames": [8], "pad_mode": "none"}, OperatorError, "sample 1.*frame 8"),
        ({"stride": 0}, OperatorError, "`stride` must be positive"),
        ({"start_frame": 2, "end_frame": 2}, OperatorError, "must be above"),
        ({"sequence_length": 2**31 - 1}, OperatorError, "far beyond"),
        ({"frames": [1], "stride": 2}, ArgumentError, "either `frames` or `stride`"),
        ({"end_frame": 1, "sequence_length": 2}, ArgumentError, "not both"),
        ({"fill_value": [1, 2]}, ArgumentError, "1 or 3 values"),
    ],
)
def test_bad_selections(clips, arguments, error, message):
    with pytest.raises(error, match=message):
        run(lambda lib, x: fn.decoders.video(x, **arguments), clips)


def test_other_bytes_are_refused(clips):
    with pytest.raises(OperatorError, match=r"sample 1.*not a video"):
        run(lambda lib, x: fn.decoders.video(x), [clips[0], b"some text" * 20])


def streaming(library, **arguments):
    def graph(lib):
        return lib.fn.experimental.inputs.video(name="video", sequence_length=3, **arguments)

    pipe = build(library, graph, batch_size=3)
    pipe.build()
    return pipe


@pytest.mark.parametrize("policy", ["partial", "pad"])
def test_fed_videos_equal_dalis(dali, clips, policy):
    ours, theirs = (streaming(lib, last_sequence_policy=policy) for lib in (torchdali, dali))
    for clip, batches in zip(clips, (2, 1), strict=True):
        for pipe in ours, theirs:
            pipe.feed_input("video", [clip])
        for _ in range(batches):
            (got,), (want,) = ours.run(), theirs.run()
            assert got.layout() == want.layout()
            assert_alike(arrays(got), arrays(want))
    with pytest.raises(OperatorError, match="no data was fed"):
        ours.run()


def test_bad_feeds_are_refused_at_once(clips):
    pipe = streaming(torchdali)
    with pytest.raises(OperatorError, match="one video at a time"):
        pipe.feed_input("video", clips)
    with pytest.raises(OperatorError, match="cut off"):
        pipe.feed_input("video", [clips[1][:-50]])
    assert len(pipe.run(video=clips[0][None])[0]) == 3
