"""A format that is listed in the router works everywhere, and decoders share a wave's arena."""

import ctypes
import io
import struct

import numpy as np
import pytest
import torch
from PIL import Image
from support import images
from support.pipelines import arrays, assert_equal, build, paths, run
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import torchdali
from torchdali import fn, types
from torchdali._cli import main
from torchdali._image.decode import router
from torchdali._image.decode.interface import Decoder, Format
from torchdali._image.decode.jpeg import nvjpeg
from torchdali._image.decode.levels import Colours, Description, Levels

HEADER = struct.Struct("<7sHH?")


def tiny(pixels, is_doubtful=False):
    """A signature, the size, a flag that the batch decoder does not know, and RGB pixels."""
    return HEADER.pack(b"TINYIMG", *pixels.shape[:2], is_doubtful) + pixels.tobytes()


def stored_pixels(file):
    _, height, width, _ = HEADER.unpack_from(file)
    if len(file) != HEADER.size + 3 * height * width:
        raise ValueError("the tiny file is truncated")
    return file[HEADER.size :].reshape(height, width, 3)


class TinyDecoder(Decoder):
    """Takes images of over ten rows, and spoils all the arena that it may use."""

    path = "decode.tiny"

    @staticmethod
    def takes(job):
        return job.images.stored_size[:, 0] > 10

    def __init__(self, job, taken, regions):
        super().__init__(job, taken, regions)
        self.arena_bytes, self.doubts = [size + 1000 for size in self.region_bytes], {}

    def decode(self, wave, arena, staged):
        assert len(arena) >= self.arena_bytes[wave]
        arena.fill_(99)
        indices, self.doubts[wave] = self.indices(wave), []
        for index, file in zip(indices.tolist(), self.job.images.on_host(indices), strict=True):
            _, height, width, is_doubtful = HEADER.unpack_from(file)
            if is_doubtful or len(file) < HEADER.size + 3 * height * width:
                self.doubts[wave].append(index)
                continue
            (top, left), (rows, columns) = self.regions.corner[index], self.regions.size[index]
            window = torch.tensor(stored_pixels(file)[top:, left:][:rows, :columns])
            region = arena[self.offsets[index] :][: 4 * rows * columns].view(rows, columns, 4)
            region[:, : window.shape[1], :3] = window

    def rejected(self, wave):
        return self.doubts[wave]


class Tiny(Format):
    extensions = ("tiny",)
    signature = b"TINYIMG"
    decoders = (TinyDecoder,)

    def describe(self, file, limits):
        return Description(HEADER.unpack_from(file)[1:3], 3, 1, deep=False)

    def read(self, file, request):
        return Levels(request.window(stored_pixels(file)), 255, Colours.RGB)


@pytest.fixture(autouse=True)
def with_tiny_format(monkeypatch):
    formats = router.FORMATS
    monkeypatch.setattr(router, "FORMATS", [*formats[:-1], Tiny(), formats[-1]])


PICTURES = [images.picture(rows, 37, seed=rows) for rows in (30, 9, 41, 33)]
JPEG, BMP = images.encode(PICTURES[0]), images.encode(PICTURES[2], "BMP")
# For the batch decoder, for the host, for the host after all, and for the batch decoder again.
FILES = [tiny(pixels, is_doubtful=index == 2) for index, pixels in enumerate(PICTURES)]
FILES += [JPEG, BMP]
WANT = [*PICTURES, images.pillow(JPEG), PICTURES[2]]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "class").mkdir()
    for index, file in enumerate(FILES):
        (tmp_path / "class" / f"{index}.jpg").write_bytes(file)  # The bytes tell the format.
    return tmp_path


@pytest.mark.parametrize("batch_size", [1, 6])
def test_a_new_format_in_a_pipeline(backend, folder, batch_size):
    def graph(lib):
        files, _ = fn.readers.file(file_root=folder)
        return fn.decoders.image_slice(files, start=[5, 2], device=backend.decoder_device)

    pipe = build(torchdali, graph, batch_size=batch_size)
    got = [image for _ in range(60 // batch_size) for image in arrays(pipe.run()[0])]
    assert_equal(got, [pixels[2:, 5:] for pixels in WANT] * 10)
    assert paths(pipe)["decode.tiny"] >= 20


def test_each_image_goes_to_the_first_decoder_that_takes_it(kernels):
    pipe = build(torchdali, lambda _, x: fn.decoders.image(x, device=kernels.decoder_device), FILES)
    assert_equal(arrays(pipe.run()[0]), WANT)
    assert [paths(pipe)[f"decode.{name}"] for name in ("tiny", "cuda", "host")] == [2, 1, 3]


def test_a_new_format_gets_shapes_types_limits_and_errors():
    assert [tuple(s) for s in run(lambda _, x: fn.peek_image_shape(x), FILES)] == [
        pixels.shape for pixels in WANT
    ]
    wide = run(lambda _, x: fn.decoders.image(x, dtype=types.UINT16), FILES)
    assert_equal(wide, [pixels * np.uint16(257) for pixels in WANT])
    with pytest.raises(torchdali.OperatorError, match="claims 37x30 pixels"):
        run(lambda _, x: fn.decoders.image(x, max_pixels=999), FILES)
    with pytest.raises(torchdali.OperatorError, match=r"sample 1.*tiny file is truncated"):
        run(lambda _, x: fn.decoders.image(x), [JPEG, FILES[0][:-1]])


def test_a_new_format_in_the_data_loader(folder, monkeypatch):
    taken, decode = [], TinyDecoder.decode

    def noting(self, wave, *memory):
        taken.extend(self.indices(wave).tolist())
        decode(self, wave, *memory)

    monkeypatch.setattr(TinyDecoder, "decode", noting)
    steps = v2.Compose([v2.CenterCrop((7, 21)), v2.PILToTensor()])
    loader = torchdali.DataLoader(ImageFolder(folder, steps), 6, device="cpu")
    got, _ = next(iter(loader))
    assert torch.equal(got, torch.stack([steps(Image.fromarray(pixels)) for pixels in WANT]))
    assert set(taken) == {0, 2, 3}


def test_a_new_format_in_torchdali_check(folder, capsys):
    (folder / "class" / "cut.jpg").write_bytes(FILES[0][:-1])
    assert main(["check", str(folder), "--workers=1"]) == 1
    finding, summary = capsys.readouterr().out.splitlines()
    assert "cut.jpg" in finding and "tiny file is truncated" in finding
    assert summary.startswith("1 bad of 7 samples")


class PillowAsEngines:
    """Stands in for nvJPEG, which writes whole images with packed pixels."""

    def __init__(self, works):
        self.works = works

    def decode(self, files, sizes, targets, pitches, luma_only, device):
        for address, size, target, pitch in np.column_stack([files, sizes, targets, pitches]):
            image = Image.open(io.BytesIO(ctypes.string_at(int(address), int(size))))
            image.draft("L" if luma_only else "RGB", None)
            for row, pixels in enumerate(np.asarray(image) * self.works):
                ctypes.memmove(int(target + row * pitch), pixels.tobytes(), pixels.size)
        return self.works


@pytest.mark.parametrize("backend", ["shim"], indirect=True)
@pytest.mark.parametrize("works", [True, False])
@pytest.mark.parametrize("output_type", [types.RGB, types.GRAY])
def test_the_engines_share_a_wave_with_the_kernels_and_the_host(
    backend, monkeypatch, works, output_type
):
    files = [images.encode(images.picture(30 + i, 50 - i, seed=i)) for i in range(12)]
    files += [BMP, images.encode(PICTURES[0], progressive=True)]

    def graph(lib, x):
        return fn.decoders.image_slice(x, start=[5, 2], output_type=output_type, nvjpeg_share=0.5)

    want = run(graph, files)
    monkeypatch.setattr(nvjpeg, "open_decoder", lambda device: PillowAsEngines(works))
    pipe = build(torchdali, graph, files)
    assert_equal(arrays(pipe.run()[0]), want)
    counts = [paths(pipe)[f"decode.{name}"] for name in ("nvjpeg", "host", "cuda")]
    share = 13 - counts[2]
    assert 0 < share < 12
    assert counts[:2] == ([share, 1] if works else [0, 1 + share])


@pytest.mark.parametrize("backend", ["shim"], indirect=True)
def test_dalis_tuning_hint_does_not_select_the_engines(backend, monkeypatch):
    monkeypatch.setattr(nvjpeg, "open_decoder", lambda device: PillowAsEngines(True))
    files = [images.encode(images.picture(30, 50, seed=seed)) for seed in range(4)]
    pipe = build(torchdali, lambda lib, x: fn.decoders.image(x, hw_decoder_load=1.0), files)
    pipe.run()
    assert (paths(pipe)["decode.cuda"], paths(pipe)["decode.nvjpeg"]) == (4, 0)
