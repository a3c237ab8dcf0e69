"""The helper's reader of Parquet pages, against the tables that pyarrow has written."""

import os
import random

import numpy as np
import pytest
from support.data.streams import pa, parquet_file, paths_taken
from support.pipelines import arrays, build

import torchdali
from torchdali import fn
from torchdali._data.arrow.parquet import chunks, reader

NUMBERS = "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "f4", "f8"
ROUNDS = int(os.environ.get("TORCHDALI_TEST_ROUNDS", "1"))


def random_bytes(draw):
    """Snappy makes literals of every length of these, and copies that are near and far."""
    words = [draw.randbytes(draw.choice([1, 3, 9, 70, 300, 3000])) for _ in range(3)]
    return b"".join(draw.choice(words) * draw.choice([0, 1, 9]) for _ in range(draw.randrange(4)))


def random_table(draw, rows):
    def repeated(values):
        return [v for _ in range(rows) for v in [draw.choice(values)] * draw.choice([1, 20])][:rows]

    cells = repeated([draw.randbytes(70_000), *(random_bytes(draw) for _ in range(rows))])
    dtype = np.dtype(draw.choice(NUMBERS))
    numbers = np.array(repeated(np.frombuffer(draw.randbytes(rows * dtype.itemsize), dtype)), dtype)
    texts = repeated(["", "cat", "é"])
    columns = {
        "image": pa.array([{"path": None, "bytes": cell} for cell in cells]),
        "number": pa.array(numbers),
        "text": pa.array(texts).dictionary_encode() if draw.random() < 0.5 else pa.array(texts),
    }
    schema = pa.schema([(name, own.type, draw.random() < 0.5) for name, own in columns.items()])
    expected = [cells, [n.tobytes() for n in numbers], [text.encode() for text in texts]]
    return pa.table(columns, schema), expected, dtype


def read(path, data, columns, rows, prefix="", **arguments):
    path.write_bytes(data)

    def graph(_):
        return fn.readers.parquet(paths=f"{prefix}{path}", columns=columns, **arguments)

    pipe = build(torchdali, graph, batch_size=rows)
    outputs = pipe.run()
    return [[sample.tobytes() for sample in arrays(own)] for own in outputs], outputs, pipe


@pytest.mark.parametrize("seed", range(30))
def test_plain_columns_are_read_without_pyarrow(tmp_path, seed):
    draw = random.Random(seed)
    table, expected, dtype = random_table(draw, rows := draw.choice([1, 7, 64, 300]))
    data = parquet_file(
        table,
        compression=draw.choice(["none", "snappy", {"number": "snappy"}]),
        use_dictionary=draw.random() < 0.6,
        dictionary_pagesize_limit=draw.choice([100, 1 << 20]),
        data_page_version=draw.choice(["1.0", "2.0"]),
        data_page_size=draw.choice([50, 1 << 20]),
        write_batch_size=draw.choice([3, 1024]),
        row_group_size=draw.choice([5, 1000]),
    )
    # Through a URL, the chunks are read into memory first.
    for prefix, route in (("", "parquet.together"), ("file://", "parquet.native")):
        found, outputs, pipe = read(tmp_path / "table", data, table.column_names, rows, prefix)
        assert found == expected and arrays(outputs[1])[0].dtype == dtype
        assert paths_taken(pipe)[route] and not paths_taken(pipe)["parquet.pyarrow"]


@pytest.mark.parametrize(
    "options",
    [
        {"compression": {"other": "zstd"}},
        {"use_dictionary": False, "column_encoding": {"other": "DELTA_BYTE_ARRAY"}},
        {"nulls": "empty"},
    ],
)
def test_pyarrow_reads_only_the_columns_that_the_helper_declines(tmp_path, options):
    nulls = options.get("nulls", "error")
    table = pa.table({"other": [b"a", None if nulls == "empty" else b""], "plain": [b"b", b"cd"]})
    data = parquet_file(table, **({} if nulls == "empty" else options))
    found, _, pipe = read(tmp_path / "table", data, ["plain", "other"], 2, nulls=nulls)
    assert found == [[b"b", b"cd"], [b"a", b""]]
    assert paths_taken(pipe)["parquet.native"] and paths_taken(pipe)["parquet.pyarrow"]


def require_as_pyarrow(tmp_path, monkeypatch, sound, damaged, columns, rows):
    def outcome(data):
        try:
            return read(tmp_path / "table", data, columns, rows)[0]
        except RuntimeError as error:
            assert str(tmp_path) in str(error)

    ours = outcome(damaged)
    with monkeypatch.context() as patch:
        patch.setattr(reader, "is_plain", lambda *_: False)
        # The helper does not look at what it does not need, such as statistics.
        assert ours == outcome(damaged) or ours == outcome(sound)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_damaged_pages_give_what_pyarrow_gives(tmp_path, monkeypatch, version):
    table = pa.table({"c": [b"abcd" * n for n in (1, 5, 5, 0, 9)], "id": [3, 3, 1, 2, 3]})
    options = {"use_dictionary": ["id"], "write_statistics": False, "data_page_version": version}
    data, draw = parquet_file(table, **options), random.Random(0)
    pages = len(data) - 8 - int.from_bytes(data[-8:-4], "little")

    for _ in range(30):
        (damaged := bytearray(data))[draw.randrange(4, pages)] ^= draw.choice([1, 2, 8, 128, 255])
        require_as_pyarrow(tmp_path, monkeypatch, data, damaged, ["c", "id"], 5)


def photo(draw):
    """Like a JPEG, it has a few parts that repeat. Some repeat the end of a long literal."""
    parts = [b"head" * 50, noise := draw.randbytes(draw.choice([17_000, 70_000]))]
    parts += [noise[-draw.randrange(1, 900) :], bytes(draw.randrange(300)), draw.randbytes(40)]
    return b"".join([*draw.sample(parts, draw.choice([2, 5])), draw.randbytes(19_000)])


def photo_files(tmp_path, **options):
    """Two files of large cells, of which the second has a dictionary, and one of small ones."""
    cells = [photo(random.Random(n)) if n % 12 and n < 24 else b"a" * (n % 3) for n in range(32)]
    for first in (0, 12, 24):
        table = pa.table({"c": cells[first:][:12], "id": range(32)[first:][:12]})
        own = {"use_dictionary": bool(first), "dictionary_pagesize_limit": 100_000}
        own |= {"data_page_size": 1, "write_batch_size": 5}
        (tmp_path / f"{first}.parquet").write_bytes(parquet_file(table, **own, **options))
    return cells


def photo_reader(tmp_path, **settings):
    def graph(_):
        return fn.readers.parquet(paths=tmp_path, columns=["c", "id"], random_shuffle=True)

    return build(torchdali, graph, batch_size=8, prefetch_queue_depth=1, **settings)


@pytest.mark.parametrize("patience", [0, 10**12])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", ["none", "snappy"])
def test_large_cells_stay_in_a_file_that_is_quick_to_read(
    tmp_path, monkeypatch, patience, version, codec
):
    monkeypatch.setattr(chunks, "_PATIENCE", patience)
    cells = photo_files(tmp_path, compression=codec, data_page_version=version)
    pipe, seen = photo_reader(tmp_path), []
    for _ in range(4):
        found, numbers = pipe.run()
        seen += (numbers := numbers.as_array().tolist())
        assert [cell.tobytes() for cell in arrays(found)] == [cells[n] for n in numbers]
    assert sorted(seen) == [*range(32)]
    for first in (0, 12):
        _, _, pipe = read(path := tmp_path / f"{first}.parquet", path.read_bytes(), ["c"], 12)
        assert bool(paths_taken(pipe)["read.native"]) == bool(patience)


@pytest.mark.parametrize("has_dictionary", [False, True])
def test_damage_around_such_cells_gives_what_pyarrow_gives(tmp_path, monkeypatch, has_dictionary):
    monkeypatch.setattr(chunks, "_PATIENCE", 10**12)
    draw = random.Random(1)
    cells = [photo(draw) for _ in range(3)]
    options = {"use_dictionary": has_dictionary, "data_page_version": "1.0"}
    data = parquet_file(pa.table({"c": cells}), write_statistics=False, **options)
    # Snappy's tags, the lengths and the headers are all that is not the cells' own bytes.
    own = {cell[at : at + 6] for cell in cells for at in range(len(cell))}
    pages = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    places = [at for at in range(4, pages) if data[at : at + 6] not in own]
    for _ in range(25 * ROUNDS):
        (damaged := bytearray(data))[draw.choice(places)] ^= draw.choice([1, 2, 8, 128, 255])
        require_as_pyarrow(tmp_path, monkeypatch, data, damaged, ["c"], 3)


@pytest.mark.parametrize("kept", [1000, None])
def test_a_change_under_such_cells_is_an_error(tmp_path, monkeypatch, kept):
    monkeypatch.setattr(chunks, "_PATIENCE", 10**12)
    photo_files(tmp_path, compression="none")
    (pipe := photo_reader(tmp_path, on_error="skip")).run()
    (tmp_path / "new").write_bytes((tmp_path / "12.parquet").read_bytes()[:kept])
    (tmp_path / "new").replace(tmp_path / "0.parquet")
    with pytest.raises(RuntimeError, match=r"0\.parquet has changed"):
        for _ in range(3):
            pipe.run()
