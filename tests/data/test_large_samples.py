"""On the CPU, readers and decoders make large samples only when a step that shrinks them is due."""

import numpy as np
import pytest
from support import images, videos
from support.batches import assert_same_batches, take, use_parts
from support.pipelines import paths

from torchdali import OperatorError, fn, pipeline_def

COUNT, SIZE = 6, (32, 48)
PICTURES = [images.picture(*SIZE, seed=index) for index in range(COUNT)]


def saved(folder, suffix, write):
    files = [folder / f"{index}.{suffix}" for index in range(COUNT)]
    for file, picture in zip(files, PICTURES, strict=True):
        write(file, picture)
    return [*map(str, files)]


def sequence(folder):
    (folder / "a").mkdir()
    files = saved(folder / "a", "jpg", lambda file, x: file.write_bytes(images.encode(x)))
    return files, lambda: fn.readers.sequence(file_root=folder, sequence_length=2, step=2)


def npy(folder, **region):
    files = saved(folder, "npy", lambda file, x: np.save(file, np.asfortranarray(x)))
    return files, lambda: fn.readers.numpy(files=files, **region)


def padded_npy(folder):
    return npy(folder, roi_start=[-2], roi_axes=[0], out_of_bounds_policy="pad")


def decoded_npy(folder):
    files, _ = npy(folder)
    return files, lambda: fn.decoders.numpy(fn.readers.file(files=files)[0])


def lz4(folder):
    block = pytest.importorskip("lz4.block")
    files = saved(folder, "lz4", lambda f, x: f.write_bytes(block.compress(x, store_size=False)))
    return files, lambda: fn.decoders.inflate(fn.readers.file(files=files)[0], shape=[*SIZE, 3])


def fits(folder, kind="ImageHDU", suffix="fits", hdus=(2,)):
    library = pytest.importorskip("astropy.io.fits")

    def write(file, picture):
        unit = getattr(library, kind)(picture.astype(np.uint16) * 257)  # It is stored with BZERO.
        library.HDUList([library.PrimaryHDU(), unit, unit.copy()][: max(hdus)]).writeto(file)

    files = saved(folder, suffix, write)
    return files, lambda: fn.readers.fits(files=files, hdu_indices=hdus)


def tiled_fits(folder):
    return fits(folder, "CompImageHDU")


def gzipped_fits(folder):
    return fits(folder, suffix="fits.gz")


def two_hdus(folder):
    files, source = fits(folder, hdus=(2, 3))
    return files, lambda: fn.cat(*source())


def video(folder):
    pytest.importorskip("av")
    files = saved(folder, "mp4", lambda file, x: videos.write(file, 3, "mpeg4"))
    return files, lambda: fn.experimental.readers.video(filenames=files, sequence_length=3)


def labelled_video(folder):
    files, _ = video(folder)
    labels = [*range(COUNT)]
    return files, lambda: fn.readers.video(
        filenames=files, labels=labels, sequence_length=3, device="cpu"
    )[0]


def decoded_video(folder):
    files, _ = video(folder)
    return files, lambda: fn.decoders.video(fn.readers.file(files=files)[0])


SOURCES = [sequence, npy, padded_npy, decoded_npy, lz4, fits, tiled_fits, video, decoded_video]
# The next step cannot extend their outputs, so the whole program runs in parts.
UNFUSED = [gzipped_fits, two_hdus, labelled_video]
SOURCES += UNFUSED


def shrinking(source, **settings):
    @pipeline_def(batch_size=3, num_threads=2, seed=1, device_id=None, **settings)
    def define():
        return fn.resize(source(), size=[4, 6])

    (pipe := define()).build()
    return pipe


@pytest.mark.parametrize("write", SOURCES)
def test_they_are_made_and_shrunk_in_parts(tmp_path, monkeypatch, write):
    _, source = write(tmp_path)
    want = take(shrinking(source), 2)
    use_parts(monkeypatch, 1000)
    assert_same_batches(take(pipe := shrinking(source), 2), want)
    assert paths(pipe)["program.in_parts" if write in UNFUSED else "wave.in_parts"]


@pytest.mark.parametrize("write", SOURCES)
def test_a_bad_file_is_named_and_replaced_as_before(tmp_path, monkeypatch, write):
    files, source = write(tmp_path)
    pipes = [shrinking(source, on_error=policy) for policy in ("skip", "skip", "raise")]
    with open(files[2], "r+b") as file:
        file.truncate(file.seek(0, 2) // 2)
    want = take(pipes[0], 2)
    use_parts(monkeypatch, 1000)
    assert_same_batches(take(pipes[1], 2), want)
    assert pipes[1].skipped == pipes[0].skipped != []
    with pytest.raises(OperatorError, match=r"2\.[\w.]+\)"):
        pipes[2].run()
