"""A damaged file of any format that we parse gives a result, or an error that names it."""

import io
import json
import re
import tarfile

import numpy as np
import pytest
from support import images
from support.data.container_files import (
    message,
    tensors,
    write_lmdb,
    write_recordio,
    write_tfrecord,
)
from support.pipelines import build
from support.waiting import allocating_less_than

import torchdali
from torchdali import fn, tfrecord, types
from torchdali._runtime import memory
from torchdali._runtime.errors import SampleError

PIXELS = images.picture(12, 20)
EXTREMES = [b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x7f\xff\xff\xff", bytes(8), b"\xff" * 9 + b"\1"]
NUMBERS = [
    b"-1",
    b"0",
    b"2147483647",
    b"9" * 18,
    b"9" * 30,
    b"1e99",
    b"NaN",
    b"null",
    b"[]",
    b'"a"',
]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 3)):
        # Most of a database or an archive is zeros that nothing reads.
        filled = np.flatnonzero(np.frombuffer(bytes(data) + b"\1", np.uint8))
        at, other = (max(int(rng.choice(filled) - rng.integers(3)), 0) for _ in range(2))
        numbers = [found.span() for found in re.finditer(rb"\d+", data)]
        match rng.integers(6):
            case 0:
                del data[at:]
            case 1:
                data[at : at + rng.integers(9)] = data[other : other + rng.integers(40)]
            case 2:
                extreme = EXTREMES[rng.integers(len(EXTREMES))]
                data[at : at + len(extreme)] = extreme
            case 3 if numbers:
                data[slice(*rng.choice(numbers))] = NUMBERS[rng.integers(len(NUMBERS))]
            case _ if at < len(data):
                data[at] ^= 1 << rng.integers(8)
    return bytes(data)


# Each of these writes sound files to a folder, and returns a graph that reads them.
def whole_files(root, contents, decode):
    for number, content in enumerate(contents):
        (root / str(number)).write_bytes(content)
    names = [str(path) for path in sorted(root.iterdir())]
    return lambda: decode(fn.readers.file(files=names)[0])


def pictures(root):
    kinds = [(PIXELS, "PNG"), (PIXELS[..., :1], "PNG"), (PIXELS, "JPEG")]
    files = [images.encode(*kind, orientation=6) for kind in kinds]
    files.append(images.encode(PIXELS, progressive=True, restart_marker_blocks=1)[:-2])
    return whole_files(root, files, fn.decoders.image)


def deep_pictures(root):
    bands = np.dstack([PIXELS, PIXELS]).astype(np.uint16)
    files = [
        images.tiff(bands, planarconfig="contig", compression="zlib", tile=(16, 16)),
        images.tiff(bands.transpose(2, 0, 1)),
        images.encode(PIXELS, "TIFF", 6, compression="tiff_lzw"),
        b"P2 2 2 300 0 1 20 300",
    ]
    everything = {"output_type": types.ANY_DATA, "dtype": types.FLOAT}
    return whole_files(root, files, lambda data: fn.decoders.image(data, **everything))


def other_pictures(root):
    files = [images.encode(PIXELS, kind, 6) for kind in ("AVIF", "GIF", "JPEG2000", "WEBP")]
    return whole_files(root, files, fn.decoders.image)


def array_files(root):
    np.save(root / "a.npy", np.arange(6, dtype=">i2").reshape(2, 3).T)
    return lambda: fn.readers.numpy(files=[root / "a.npy"])


def array_bytes(root):
    np.save(root / "a.npy", np.ones((2, 3), "f4"))
    return whole_files(root, [], fn.decoders.numpy)


def lz4_blocks(root):
    block = pytest.importorskip("lz4.block").compress(b"abc" * 99, store_size=False)
    return whole_files(root, [block], lambda data: fn.decoders.inflate(data, shape=[297]))


def archive(root, **index):
    with tarfile.open(root / "tar", "w") as tar:
        for name in ("a.cls", "b.cls", "c" * 120 + ".cls"):
            member = tarfile.TarInfo(name)
            member.size = 3
            tar.addfile(member, io.BytesIO(b"123"))
    return lambda: fn.readers.webdataset(paths=root / "tar", ext="cls", **index)


def indexed_archive(root):
    lines = "v1.2 3", "cls 512 3 a.cls", "cls 1536 3 b.cls", f"cls 3584 3 {'c' * 120}.cls"
    (root / "index").write_text("".join(f"{line}\n" for line in lines))
    return archive(root, index_paths=root / "index")


def examples(root, wanted=("path",)):
    example = {"s": (b"abc", "byte"), "i": ([1, 300], "int"), "f": ([0.5], "float")}
    files = write_tfrecord(root / "data", [example] * 3)
    features = {
        "s": tfrecord.FixedLenFeature((), tfrecord.string, ""),
        "i": tfrecord.VarLenFeature(tfrecord.int64, 0),
        "f": tfrecord.FixedLenFeature([1], tfrecord.float32, 0.0),
    }
    return lambda: [
        *fn.readers.tfrecord(**{n: files[n] for n in wanted}, features=features).values()
    ]


def indexed_examples(root):
    return examples(root, ("path", "index_path"))


def recordio(root, wanted=("path",)):
    files = write_recordio(root / "data", [(b"abcd\x0a\x23\xd7\xceef", 1), (b"abc", [1, 2])])
    return lambda: fn.readers.mxnet(**{name: files[name] for name in wanted})


def indexed_recordio(root):
    return recordio(root, ("path", "index_path"))


def caffe(root):
    shape = {"channels": 1, "height": 1, "encoded": False}
    values = [message("Datum", data=bytes(n), width=n, label=n, **shape) for n in (3, 4, 5000)]
    write_lmdb(root, values, lock=False)
    return lambda: fn.readers.caffe(path=root)


def caffe2(root):
    image = {"dims": [1, 3], "data_type": 3, "byte_data": b"abc"}
    value = tensors(image, {"data_type": 2, "int32_data": [0, 2]}, {"float_data": [1, 2]})
    write_lmdb(root, [value] * 3, lock=False)
    return lambda: fn.readers.caffe2(path=root, label_type=3, num_labels=3)


def coco(root, **saving):
    (root.parent / "image").write_bytes(b"abc")
    outlines = [[[1, 1, 5, 1, 4, 3]], *({"size": [4, 6], "counts": c} for c in ([3, 21], "3e0"))]
    thing = {"image_id": 1, "category_id": 2, "bbox": [1, 1, 4, 2]}
    content = {
        "images": [{"id": 1, "file_name": "image", "height": 4, "width": 6}],
        "categories": [{"id": 2}],
        "annotations": [thing | {"segmentation": outline} for outline in outlines],
    }
    (path := root / "json").write_text(json.dumps(content))
    masks = {"file_root": root.parent, "pixelwise_masks": True, "image_ids": True}
    return lambda: fn.readers.coco(annotations_file=path, **masks, **saving)


def preprocessed_coco(root):
    read(coco(root, save_preprocessed_annotations=True, save_preprocessed_annotations_dir=root))
    (root / "json").unlink()
    masks = {"file_root": root.parent, "pixelwise_masks": True, "image_ids": True}
    return lambda: fn.readers.coco(preprocessed_annotations=root, **masks)


def file_list(root, text="../image 1\n../image 22\n"):
    (root.parent / "image").write_bytes(b"abc")
    (root / "list").write_text(text)
    return lambda: fn.readers.file(file_list=root / "list")


def table(root):
    return file_list(root, 'path,label\n"../image",1\n../image,2.0\n')


FORMATS = [pictures, array_files, array_bytes, lz4_blocks, archive, indexed_archive, examples]
FORMATS += [indexed_examples, recordio, indexed_recordio, caffe, caffe2, coco, preprocessed_coco]
FORMATS += [file_list, table, deep_pictures, other_pictures]


def read(graph):
    settings = {"batch_size": 4, "num_threads": 1, "max_pixels": 10**6}
    build(torchdali, lambda lib: graph(), **settings).run()


def faults(write, root, count, seed=0):
    """The errors that some mutants give."""
    graph, rng = write(root), np.random.default_rng(seed)
    read(graph)
    files = sorted(root.iterdir())
    for number in range(count):
        sound = (path := files[number % len(files)]).read_bytes()
        path.write_bytes(mutate(sound, rng))
        try:
            read(graph)
        except torchdali.OperatorError as error:
            yield error
        path.write_bytes(sound)


def is_fair(error, root):
    """A record is blamed by name, or a file is. The user's line does not count."""
    cause, text = error.__cause__, str(error).partition("\n  File")[0]
    if isinstance(cause, SampleError):
        return 0 <= cause.index < 4 and f"sample {cause.index} (" in text
    return isinstance(cause, ValueError | OSError) and str(root) in str(cause)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("write", FORMATS)
def test_mutants(write, tmp_path):
    (root := tmp_path / "files").mkdir()
    mutants = faults(write, root, 20 if write in (deep_pictures, other_pictures) else 60)
    errors = [next(mutants)]  # By now everything is imported, which is slow to trace.
    with allocating_less_than(64 << 20):
        errors += mutants
    assert [error for error in errors if not is_fair(error, root)] == []


@pytest.mark.parametrize("write", FORMATS)
def test_a_checkpoint_does_not_depend_on_memory_that_was_never_written(
    write, tmp_path, monkeypatch
):
    (root := tmp_path / "files").mkdir()
    graph, states, empty = write(root), [], memory.empty
    for filler in (1, 2):
        monkeypatch.setattr(memory, "empty", lambda *a, value=filler: empty(*a).fill_(value))
        states.append(build(torchdali, lambda lib: graph(), batch_size=4, seed=1).state_dict())
    assert states[0] == states[1]
