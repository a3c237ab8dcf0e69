"""Writes numbered samples in each format that streams."""

import io
import json
import struct
import tarfile

import numpy as np
import pytest

import torchdali
from support.pipelines import arrays, build
from torchdali import fn, tfrecord

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

FORMATS = "parquet", "arrow", "mds", "tar", "tfrecord"


def payload(number):
    return f"sample {number};".encode() * (1 + number % 5)


def parquet_file(table, **options):
    pq.write_table(table, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def arrow_file(table, rows=None, is_stream=True, **options):
    new = pa.ipc.new_stream if is_stream else pa.ipc.new_file
    settings = pa.ipc.IpcWriteOptions(**options)
    with new(buffer := io.BytesIO(), table.schema, options=settings) as writer:
        writer.write_table(table, rows)
    return buffer.getvalue()


def mds_shard(name, columns, samples, compression=None):
    """The index's entry and the stored bytes. `columns`: name -> encoding and fixed size."""
    sizes = [size for _, size in columns.values()]
    rows = [
        b"".join(
            struct.pack("<I", len(c)) for c, size in zip(cells, sizes, strict=True) if not size
        )
        + b"".join(cells)
        for cells in samples
    ]
    edges = np.cumsum([4 * (len(rows) + 2) + 2, *map(len, rows)]).astype("<u4")
    data = struct.pack("<I", len(rows)) + edges.tobytes() + b"{}" + b"".join(rows)
    entry = {
        "format": "mds",
        "version": 2,
        "column_names": [*columns],
        "column_encodings": [encoding for encoding, _ in columns.values()],
        "column_sizes": sizes,
        "samples": len(rows),
        "compression": compression,
        "raw_data": {"basename": name, "bytes": len(data)},
        "zip_data": compression and {"basename": f"{name}.z"},
    }
    return entry, data


def tar_file(members, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def tfrecord_of(number):
    writer = pytest.importorskip("tfrecord.writer").TFRecordWriter
    data = writer.serialize_tf_example({"bin": (payload(number), "byte"), "id": (number, "int")})
    length = struct.pack("<Q", len(data))
    return length + writer.masked_crc(length) + data + writer.masked_crc(data)


def data_set(kind, counts, block=4):
    """Files by name, with so many samples each. Samples are numbered through."""
    files, entries, first = {}, [], 0
    for index, count in enumerate(counts):
        numbers, first, name = range(first, first + count), first + count, f"{index:04}.{kind}"
        cells = [(payload(number), struct.pack("<q", number)) for number in numbers]
        if kind == "tar":
            files[name] = tar_file(
                (f"{number}.{extension}", cell)
                for number, row in zip(numbers, cells, strict=True)
                for extension, cell in zip(("bin", "id"), row, strict=True)
            )
        elif kind == "tfrecord":
            files[name] = b"".join(map(tfrecord_of, numbers))
        elif kind == "mds":
            entry, files[name] = mds_shard(name, {"bin": ("bytes", None), "id": ("int", 8)}, cells)
            entries.append(entry)
        else:
            data = pa.array([row[0] for row in cells], pa.binary())
            table = pa.table({"bin": data, "id": pa.array(numbers, pa.int64())})
            is_parquet = kind == "parquet"
            files[name] = (
                parquet_file(table, row_group_size=block)
                if is_parquet
                else arrow_file(table, block)
            )
    return files | ({"index.json": json.dumps({"shards": entries}).encode()} if entries else {})


def save(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def numbered(kind, root, files, batch_size, settings=(), **arguments):
    """A pipeline over what `data_set` gave."""
    paths = [f"{root}/{name}" for name in files]

    def graph(_):
        if kind == "tar":
            types = [torchdali.types.UINT8, torchdali.types.INT64]
            own = {"ext": ["bin", "id"], "dtypes": types, "stream": True} | arguments
            return fn.readers.webdataset(paths=paths, name="reader", **own)
        if kind == "tfrecord":
            features = {
                "bin": tfrecord.FixedLenFeature((), tfrecord.string, ""),
                "id": tfrecord.FixedLenFeature((), tfrecord.int64, -1),
            }
            own = {"features": features, "stream": True} | arguments
            return [*fn.readers.tfrecord(path=paths, name="reader", **own).values()]
        given = str(root) if kind == "mds" else paths
        return getattr(fn.readers, kind)(
            paths=given, columns=["bin", "id"], name="reader", **arguments
        )

    return build(torchdali, graph, batch_size=batch_size, **dict(settings))


def numbers_in(outputs):
    """The numbers of a batch's samples, once their bytes are known to go with them."""
    numbers = [int(number.item()) for number in arrays(outputs[1])]
    assert [data.tobytes() for data in arrays(outputs[0])] == [*map(payload, numbers)]
    return numbers


def take(pipe, count):
    numbers = []
    while len(numbers) < count:
        numbers += numbers_in(pipe.run())
    return numbers[:count]


def paths_taken(pipe):
    return pipe._work_source.workspace.paths
