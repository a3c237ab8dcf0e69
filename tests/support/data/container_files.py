"""Writes LMDB, RecordIO, TFRecord and tar files, and reads them in either library."""

import functools
import importlib
import io
import itertools
import struct
import tarfile

import pytest

import torchdali
from support.pipelines import arrays, assert_equal, build

MAGIC = struct.pack("<I", 0xCED7230A)
# Each field is "name number type", with * if it is repeated and ** if it is also packed.
_MESSAGES = {
    "Datum": "channels 1 int32, height 2 int32, width 3 int32, data 4 bytes, label 5 int32, "
    "float_data 6 float*, encoded 7 bool",
    "Tensor": "dims 1 int64*, data_type 2 int32, float_data 3 float**, int32_data 4 int32**, "
    "byte_data 5 bytes, string_data 6 bytes*, double_data 9 double*, int64_data 10 int64**",
    "Tensors": "protos 1 bytes*",
}


@functools.cache
def _classes():
    descriptors = pytest.importorskip("google.protobuf.descriptor_pb2")
    file, kinds = descriptors.FileDescriptorProto(name="c.proto"), descriptors.FieldDescriptorProto
    for message, fields in _MESSAGES.items():
        added = file.message_type.add(name=message)
        for name, number, kind in map(str.split, fields.split(",")):
            field = added.field.add(name=name, number=int(number), label=3 if "*" in kind else 1)
            field.type = getattr(kinds, f"TYPE_{kind.strip('*').upper()}")
            if "**" in kind:
                field.options.packed = True
    return importlib.import_module("google.protobuf.message_factory").GetMessages([file])


def message(kind, **fields):
    return _classes()[kind](**fields).SerializeToString()


def tensors(*each):
    return message("Tensors", protos=[message("Tensor", **fields) for fields in each])


def write_lmdb(path, values, **options):
    lmdb = pytest.importorskip("lmdb")
    with lmdb.open(str(path), 1 << 28, sync=False, **options) as db, db.begin(write=True) as txn:
        for number, value in enumerate(values):
            txn.put(b"%05d" % number + b"k" * (number % 2), value)
    return {"path": str(path)}


def _framed(record):
    """In parts wherever the magic number is on a boundary of four bytes."""
    cuts = [at for at in range(0, len(record), 4) if record[at : at + 4] == MAGIC]
    parts = [record[a + 4 : b] for a, b in zip([-4, *cuts], [*cuts, None], strict=True)]
    roles = [1, *[2] * (len(cuts) - 1), 3] if cuts else [0]
    return b"".join(
        MAGIC + struct.pack("<I", role << 29 | len(part)) + part + bytes(-len(part) % 4)
        for role, part in zip(roles, parts, strict=True)
    )


def write_recordio(path, samples):
    """Each sample is an image, and a label or a list of them."""
    with open(path, "wb") as file, open(f"{path}.idx", "w") as index:
        for number, (image, label) in enumerate(samples):
            listed = label if isinstance(label, list) else []
            head = len(listed), 0 if listed else label, number, 0, *listed
            print(number, file.tell(), sep="\t", file=index)
            file.write(_framed(struct.pack(f"<IfQQ{len(listed)}f", *head) + image))
    return {"path": [str(path)], "index_path": [f"{path}.idx"]}


def write_tfrecord(path, examples):
    """Each example maps names to a value and "byte", "int" or "float"."""
    writer = pytest.importorskip("tfrecord.writer").TFRecordWriter(str(path))
    with open(f"{path}.idx", "w") as index:
        for example in examples:
            start = writer.file.tell()
            writer.write(example)
            print(start, writer.file.tell() - start, file=index)
    writer.close()
    return {"path": [str(path)], "index_path": [f"{path}.idx"]}


def write_tar(path, members, form=tarfile.GNU_FORMAT):
    """Each is a name and its bytes, or a name, a type and a link's target.

    The index lists what wds2idx does: a line for each run of regular files with one stem.
    """
    with tarfile.open(path, "w", format=form) as archive:
        for name, *rest in members:
            member, data = tarfile.TarInfo(name), b""
            member.mtime = 0.5
            if len(rest) == 1:
                data, member.size = rest[0], len(rest[0])
            else:
                member.type, member.linkname = rest
            archive.addfile(member, io.BytesIO(data))
    with tarfile.open(path) as archive:
        files = [(*m.name.rsplit(".", 1), m) for m in archive if m.isreg() and "." in m.name]
    lines = [
        " ".join(f"{extension} {m.offset_data} {m.size} {m.name}" for _, extension, m in run)
        for _, run in itertools.groupby(files, lambda file: file[0])
    ]
    with open(f"{path}.idx", "w") as index:
        print(f"v1.2 {len(lines)}", *lines, sep="\n", file=index)
    return {"paths": [str(path)], "index_paths": [f"{path}.idx"]}


def write_numbers(reader, path, numbers, size=lambda number: 5 + 37 * (number % 7)):
    """Samples whose first output is ``size`` bytes of their number. Returns the arguments."""
    samples = [(bytes([number]) * size(number), number) for number in numbers]
    if reader == "caffe":
        values = [message("Datum", data=data, label=number) for data, number in samples]
        return {"path": [write_lmdb(path, values, subdir=False, lock=False)["path"]]}
    if reader == "mxnet":
        return write_recordio(path, samples)
    if reader == "tfrecord":
        features = {"features": lambda t: {"x": t.FixedLenFeature((), t.string, "")}}
        return write_tfrecord(path, [{"x": (data, "byte")} for data, _ in samples]) | features
    members = [(f"{n}.{ext}", data) for data, n in samples for ext in ("jpg", "cls")]
    return write_tar(path, members) | {"ext": ["jpg", "cls"]}


def without_index(arguments):
    return {name: value for name, value in arguments.items() if not name.startswith("index_")}


def epoch(reader, **arguments):
    """For each sample, the bytes of each output."""
    pipe = pipeline(reader, 1, **arguments)
    pipe.build()
    return [
        tuple(batch.at(0).tobytes() for batch in pipe.run())
        for _ in range(pipe.epoch_size("reader"))
    ]


def pipeline(reader, batch_size, library=torchdali, settings=None, **arguments):
    """``features`` is a function of the library's tfrecord module."""

    def graph(lib):
        if "features" not in arguments:
            return getattr(lib.fn.readers, reader)(name="reader", **arguments)
        features = arguments["features"](importlib.import_module(f"{lib.__name__}.tfrecord"))
        outputs = lib.fn.readers.tfrecord(name="reader", **arguments | {"features": features})
        assert [*outputs] == [*features]
        return [*outputs.values()]

    return build(library, graph, batch_size=batch_size, **settings or {})


def read(reader, batch_size, **arguments):
    return [arrays(output) for output in pipeline(reader, batch_size, **arguments).run()]


def assert_same_outputs(ours, theirs, runs=3, names=True):
    for _ in range(runs):
        got, want = ours.run(), theirs.run()
        for a, b in zip(got, want, strict=True):
            assert a.layout() == b.layout()
            assert_equal(arrays(a), arrays(b))
        if names:
            assert [s.source_info() for s in got[0]] == [s.source_info() for s in want[0]]
    assert ours.reader_meta("reader") == theirs.reader_meta("reader")


def assert_as_in_dali(dali, reader, batch_size, names=True, **arguments):
    pipes = [pipeline(reader, batch_size, library, **arguments) for library in (torchdali, dali)]
    assert_same_outputs(*pipes, names=names)
