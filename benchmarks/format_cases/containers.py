"""The ImageNet training recipe, from single files and from each kind of container."""

import functools
import importlib
import io
import itertools
import struct
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from loaders import MEAN, STD

from format_cases import FormatCase

_READING = {"random_shuffle": True, "pad_last_batch": True, "name": "reader"}
_SHARDS = 8


def _samples(photographs: list[Path], count: int) -> Iterator[tuple[int, int, bytes]]:
    """Each one's number, label and JPEG file."""
    files = itertools.cycle(file.read_bytes() for file in photographs)
    return ((number, number % 1000, next(files)) for number in range(count))


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _field(number: int, value: int | bytes) -> bytes:
    """Of a protocol buffer."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _write_lmdb(folder: Path, photographs: list[Path], count: int) -> None:
    import lmdb

    with lmdb.open(str(folder), 1 << 38, sync=False) as database, database.begin(write=True) as txn:
        for number, label, file in _samples(photographs, count):
            txn.put(b"%08d" % number, _field(4, file) + _field(5, label) + _field(7, 1))


def _write_recordio(folder: Path, photographs: list[Path], count: int) -> None:
    with open(folder / "train.rec", "wb") as data, open(folder / "train.idx", "w") as index:
        for number, label, file in _samples(photographs, count):
            print(number, data.tell(), sep="\t", file=index)
            head = struct.pack("<IIIfQQ", 0xCED7230A, 24 + len(file), 0, label, number, 0)
            data.write(head + file + bytes(-len(file) % 4))


def _example(number: int, label: int, file: bytes) -> bytes:
    """With all the features that ImageNet's usual conversion writes."""
    texts = {"encoded": file, "filename": b"%08d.JPEG" % number, "format": b"JPEG"}
    texts |= {"colorspace": b"RGB", "class/synset": b"n01440764", "class/text": b"tench"}
    integers = {"class/label": label, "height": 375, "width": 500, "channels": 3}
    integers["object/bbox/label"] = label
    features = {name: _field(1, _field(1, text)) for name, text in texts.items()}
    features |= {name: _field(3, _field(1, _varint(value))) for name, value in integers.items()}
    for edge in ("xmin", "ymin", "xmax", "ymax"):
        features[f"object/bbox/{edge}"] = _field(2, _field(1, struct.pack("<f", 0.5)))
    entries = (_field(1, f"image/{n}".encode()) + _field(2, f) for n, f in features.items())
    return _field(1, b"".join(_field(1, entry) for entry in entries))


def _with_checksum(data: bytes) -> bytes:
    from tfrecord import TFRecordWriter

    return data + TFRecordWriter.masked_crc(data)


def _write_tfrecord(folder: Path, photographs: list[Path], count: int) -> None:
    samples = _samples(photographs, count)
    for shard in range(_SHARDS):
        path = folder / f"{shard}.tfrecord"
        with open(path, "wb") as data, open(path.with_suffix(".idx"), "w") as index:
            for sample in itertools.islice(samples, len(range(shard, count, _SHARDS))):
                example = _example(*sample)
                print(data.tell(), len(example) + 16, file=index)
                data.write(_with_checksum(struct.pack("<Q", len(example))))
                data.write(_with_checksum(example))


def _write_webdataset(folder: Path, photographs: list[Path], count: int) -> None:
    samples = _samples(photographs, count)
    for shard in range(_SHARDS):
        with tarfile.open(folder / f"{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for number, label, file in itertools.islice(samples, len(range(shard, count, _SHARDS))):
                for extension, contents in (("cls", struct.pack("<i", label)), ("jpg", file)):
                    member = tarfile.TarInfo(f"{number:08}.{extension}")
                    member.size = len(contents)
                    archive.addfile(member, io.BytesIO(contents))


def _write_files(folder: Path, photographs: list[Path], count: int) -> None:
    for number, label, file in _samples(photographs, count):
        (folder / f"{label:04}").mkdir(exist_ok=True)
        (folder / f"{label:04}" / f"{number:08}.jpg").write_bytes(file)


def _write_parquet(folder: Path, photographs: list[Path], count: int) -> None:
    """As Hugging Face does, but with no dictionary, which would store each photograph once."""
    import pyarrow.parquet

    samples = _samples(photographs, count)
    for shard in range(_SHARDS):
        own = itertools.islice(samples, len(range(shard, count, _SHARDS)))
        rows = [{"image": {"bytes": file, "path": ""}, "label": label} for _, label, file in own]
        table, path = pyarrow.Table.from_pylist(rows), folder / f"{shard}.parquet"
        pyarrow.parquet.write_table(table, path, row_group_size=100, use_dictionary=False)


def _read_files(library: Any, folder: Path) -> Any:
    return library.fn.readers.file(file_root=str(folder), **_READING)


def _read_parquet(library: Any, folder: Path) -> Any:
    return library.fn.readers.parquet(paths=folder, columns=["image", "label"], **_READING)


def _read_lmdb(library: Any, folder: Path) -> Any:
    return library.fn.readers.caffe(path=str(folder), **_READING)


def _read_recordio(library: Any, folder: Path) -> Any:
    paths = {"path": [str(folder / "train.rec")], "index_path": [str(folder / "train.idx")]}
    return library.fn.readers.mxnet(**paths, **_READING)


def _read_tfrecord(library: Any, folder: Path) -> Any:
    tfrecord = importlib.import_module(f"{library.__name__}.tfrecord")
    inputs = library.fn.readers.tfrecord(
        path=[str(folder / f"{shard}.tfrecord") for shard in range(_SHARDS)],
        index_path=[str(folder / f"{shard}.idx") for shard in range(_SHARDS)],
        features={
            "image/encoded": tfrecord.FixedLenFeature((), tfrecord.string, ""),
            "image/class/label": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
        },
        **_READING,
    )
    return inputs["image/encoded"], inputs["image/class/label"]


def _read_webdataset(library: Any, folder: Path) -> Any:
    return library.fn.readers.webdataset(
        paths=[str(folder / f"{shard}.tar") for shard in range(_SHARDS)],
        ext=["jpg", "cls"],
        dtypes=[library.types.UINT8, library.types.INT32],
        missing_component_behavior="error",
        **_READING,
    )


def _train(
    read: Callable[[Any, Path], Any],
    library: Any,
    folder: Path,
    gpu: bool,
    decoding: dict[str, Any],
) -> tuple[Any, Any]:
    fn, types = library.fn, library.types
    files, labels = read(library, folder)
    images = fn.crop_mirror_normalize(
        fn.resize(fn.decoders.image_random_crop(files, **decoding), size=[224, 224]),
        crop=(224, 224),
        mirror=fn.random.coin_flip(),
        mean=MEAN,
        std=STD,
        dtype=types.FLOAT16 if gpu else types.FLOAT,
    )
    return images, labels.gpu() if gpu else labels


CASES = {
    name: FormatCase(write, functools.partial(_train, read), decodes_images=True)
    for name, write, read in [
        ("files", _write_files, _read_files),
        ("lmdb", _write_lmdb, _read_lmdb),
        ("recordio", _write_recordio, _read_recordio),
        ("tfrecord", _write_tfrecord, _read_tfrecord),
        ("webdataset", _write_webdataset, _read_webdataset),
    ]
}
# Far more than a stream's buffer holds, so that every epoch has to be read again.
CASES["parquet"] = FormatCase(
    _write_parquet, functools.partial(_train, _read_parquet), samples=32_000
)
