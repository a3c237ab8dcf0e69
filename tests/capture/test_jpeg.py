"""A JPEG that is vouched for decodes without an error, and to the same pixels, everywhere."""

import io
import re
import struct
import warnings

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from support import images, jpeg_writer, mutations
from support.pipelines import arrays, assert_equal, build, paths
from torchvision.io import ImageReadMode, decode_jpeg

import torchdali
from torchdali._ops.image.decode import ImageAsPillow
from torchdali._torch.capture.pillow.jpeg import vouched

PIXELS = images.picture(40, 56)
PLAIN, PROGRESSIVE = images.encode(PIXELS), images.encode(PIXELS, progressive=True)
END = b"\xff\xd9"


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def in_pillow(file, loads_truncated):
    """Or None if the file does not even open, which the user's code sees for itself."""
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        patch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", loads_truncated)
        try:
            image = Image.open(io.BytesIO(file))
        except OSError:
            return None
        warnings.simplefilter("error")
        assert vouched(file) == (image.height, image.width, len(image.mode))
        return np.asarray(image.convert("RGB"))


def in_torchvision(file):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        image = decode_jpeg(torch.frombuffer(bytearray(file), dtype=torch.uint8), ImageReadMode.RGB)
    return image.permute(1, 2, 0).numpy()


def without_metadata(file):
    """Pillow's pixels, also of a file that ``Image.open`` objects to."""
    height, width, components = vouched(file)
    mode = "L" if components == 1 else "RGB"
    return np.asarray(Image.frombytes(mode, (width, height), file, "jpeg", mode, "").convert("RGB"))


def assert_sound(files, backend):
    """Whole, and in the top left corner, for which the engine skips the rest of each scan."""
    assert all(map(vouched, files))
    for file in files:  # Its pixels depend on the age of its libjpeg, but it must not fail.
        in_torchvision(file)
    want = [*map(without_metadata, files)]
    for file, pixels in zip(files, want, strict=True):
        for loads_truncated in False, True:
            if (got := in_pillow(file, loads_truncated)) is not None:
                np.testing.assert_array_equal(got, pixels)

    def graph(lib, encoded):
        whole, other = (ImageAsPillow(device=backend.decoder_device)(encoded) for _ in range(2))
        return whole, other[:9, :11]

    pipe = build(torchdali, graph, files)
    whole, corners = map(arrays, pipe.run())
    assert_equal(whole, want)
    assert_equal(corners, [pixels[:9, :11] for pixels in want])
    assert paths(pipe)[backend.decode_path]


def unusual_files():
    second = Image.fromarray(PIXELS[::2])
    tall = images.picture(90, 24)
    return [
        PLAIN + b"\0" * 9,
        PROGRESSIVE + b"a motion photo\xff\xda\xff\xc0",
        PLAIN[:-2] + b"\xff\xff" + segment(0xFE, b"a comment") + END,
        images.encode(PIXELS, "MPO", save_all=True, append_images=[second]),
        images.encode(PIXELS, exif=b"Exif\0\0" + PLAIN),
        images.encode(PIXELS, keep_rgb=True),
        images.encode(tall, progressive=True, restart_marker_rows=1),
        images.encode(tall, progressive=True),
        images.encode(tall[..., :1], progressive=True),
        images.encode(tall, restart_marker_blocks=3),
        jpeg_writer.write(70, 40, restart_interval=2, fill_bytes=2, trailing_restart=True),
        jpeg_writer.write(70, 40, ((4, 1), (1, 1), (2, 1)), wide_quant=True),
        jpeg_writer.write(70, 40, ((1, 2), (1, 1), (1, 1))),
        jpeg_writer.write(20, 20, ((3, 4),)),
    ]


def restructured(files, count, seed):
    """Damage to the segments, also those between scans, which random places seldom hit."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        file = bytearray(files[number % len(files)])
        for _ in range(rng.integers(1, 3)):
            marks = [found.start() for found in re.finditer(rb"\xff[\xc0-\xfe]", file)]
            first, other = rng.integers(len(marks), size=2)
            at, end = [*marks, len(file)][first : first + 2]
            near = min(at + rng.integers(1, 24), len(file) - 1)
            match rng.integers(8):
                case 0:
                    del file[at:end]
                case 1:
                    file[marks[other] : marks[other]] = file[at:end]
                case 2:
                    body = rng.bytes(rng.choice([0, 2, 2, 65]))
                    file[at:at] = segment(rng.integers(0xBE, 0x100), body)
                case 3:
                    file[at:at] = rng.choice([0, 1, 0xFF, 0xFF, 0xD1], 3).astype("u1").tobytes()
                case 4:
                    file[near] = rng.choice([0, 1, 2, 3, 4, 15, 0x11, 0x12, 0x22, 0x31, 0x44, 63])
                case 5:
                    file[near] = rng.integers(256)
                case _:
                    file[near] ^= 1 << rng.integers(8)
        yield bytes(file)


def test_photographs(backend):
    files = [path.read_bytes() for path in images.shared_files("imagenet/*.JPEG")]
    assert all(map(vouched, files))
    assert_sound(files[:3], backend)


def test_unusual_files(backend):
    assert_sound([*mutations.originals(), *unusual_files()], backend)


def test_the_jpeg_suite(backend):
    files = {path: path.read_bytes() for path in images.shared_files("jpegsuite/*/*.jpg")}
    sound = [file for path, file in files.items() if not re.search("x12_|cmyk|dnl", path.name)]
    assert [*filter(vouched, files.values())] == sound
    assert_sound(sound, backend)


def test_damaged_files(backend):
    originals = [*mutations.originals(), *unusual_files()]
    files = [*mutations.mutants(200, seed=1), *restructured(originals, 700, seed=1)]
    sound = [*filter(vouched, files)]
    assert 0.1 < len(sound) / len(files) < 0.6
    assert_sound(sound, backend)


@pytest.mark.parametrize("file", [PLAIN, PROGRESSIVE], ids=["baseline", "progressive"])
def test_no_beginning_of_a_file_is_vouched_for(file):
    assert not any(vouched(file[:end]) for end in range(len(file)))


def test_a_marker_is_found_at_every_place_in_the_coded_data():
    start = PLAIN.index(b"\xff\xda") + 14
    for length in range(600):
        assert vouched(PLAIN[:start] + bytes(length) + END + bytes(300))
        for marker in b"\xff\xc0", b"\xff\x02", b"\xff\xd8", b"\xff\xff\0":
            assert not vouched(PLAIN[:start] + bytes(length) + marker + bytes(300) + END)


def test_other_files_are_left_to_the_worker():
    frame = PLAIN.index(b"\xff\xc0") + 5
    huge = PLAIN[:frame] + struct.pack(">HH", 9000, 9000) + PLAIN[frame + 4 :]
    unfinished = PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xc4")] + END
    others = images.encode(PIXELS, "PNG"), images.encode(images.cmyk(8, 8))
    assert not any(map(vouched, [huge, unfinished, *others]))


def test_coded_data_that_overflows_the_dc_value():
    """It is the one fault of coded data on which libjpeg gives up."""
    file = b"\xff\xd8" + segment(0xDB, bytes([0] + [1] * 64))
    file += segment(0xC2, struct.pack(">BHH4B", 8, 2056, 2048, 1, 1, 0x11, 0))
    file += segment(0xC4, bytes([0x00, 1, *[0] * 15, 15, 0x10, 1, *[0] * 15, 0]))
    file += segment(0xDA, bytes([1, 1, 0, 0, 0, 0])) + b"\x7f\xff\0" * 257 * 256
    file += segment(0xDA, bytes([1, 1, 0, 1, 63, 0])) + bytes(257 * 32) + END
    with pytest.raises(OSError, match="broken data stream"):
        Image.open(io.BytesIO(file)).load()
    assert vouched(file) is None
