import io
import pathlib
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from support.pipelines import arrays, assert_equal, build, paths, resolve

import torchdali
from torchdali import OperatorError, fn

MIXED = ["a.jpg", "a.cls", "b.cls", "c.txt", "d.JPG", "x.y/e.seg.png", "x.y/e.cls", "z/e.png"]
LONG = f"{'d' * 70}/{'é' * 20} 1 2.jpg"
LITTER = ["d/", "d/a.jpg", "d/._a.jpg", "d/.DS_Store", "README", "d/link.jpg", "d/a.cls", ".b.jpg"]
LITTER += ["__MACOSX/d/c.jpg", "d/.ipynb_checkpoints/a-checkpoint.jpg", "Thumbs.db", "./b c.jpg"]


def contents(name):
    return name.encode() * 8


def write(path, names, form=tarfile.GNU_FORMAT, **options):
    with tarfile.open(path, "w", format=form, **options) as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.mtime = 0.5
            if name.endswith("/") or "link" in name:
                member.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.SYMTYPE
                member.linkname = "far/" * 30 * (form != tarfile.USTAR_FORMAT)
            else:
                member.size = len(contents(name))
            archive.addfile(member, io.BytesIO(contents(name)))
    return str(path)


def wds2idx(archive):
    tool = pathlib.Path(sys.executable).with_name("wds2idx")
    if not tool.exists():
        pytest.skip("needs DALI's wds2idx")
    subprocess.run([sys.executable, tool, archive, f"{archive}.idx"], check=True)
    return f"{archive}.idx"


def reader(lib, batch_size=3, **arguments):
    """Most archives here have incomplete samples, which DALI's default accepts."""
    arguments.setdefault("missing_component_behavior", "empty")
    if "dtypes" in arguments:
        arguments["dtypes"] = [resolve(lib, {"t": t})["t"] for t in arguments["dtypes"]]
    graph = lambda lib: lib.fn.readers.webdataset(name="r", **arguments)  # noqa: E731
    return build(lib, graph, batch_size=batch_size)


def described(pipe, runs=4):
    return [
        [
            (s.source_info(), a.dtype, a.shape, a.tobytes())
            for s, a in zip(b, arrays(b), strict=True)
        ]
        for _ in range(runs)
        for b in pipe.run()
    ]


def epoch(**arguments):
    """For each output, the bytes of every sample."""
    pipe = reader(torchdali, 1, **arguments)
    pipe.build()
    rows = [[arrays(b)[0].tobytes() for b in pipe.run()] for _ in range(pipe.epoch_size("r"))]
    return [list(column) for column in zip(*rows, strict=True)]


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    webdataset, folder = pytest.importorskip("webdataset"), tmp_path_factory.mktemp("shards")
    with webdataset.TarWriter(str(folder / "0.tar"), encoder=False) as archive:
        for index in range(5):
            jpg, cls = bytes(range(8 * index)) * 40, np.int64(index).tobytes()
            archive.write({"__key__": f"set/{index:03}", "jpg": jpg, "cls": cls})
    return [str(folder / "0.tar"), write(folder / "1.tar", MIXED)]


@pytest.fixture(scope="module")
def indexes(shards):
    return [*map(wds2idx, shards)]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"ext": "jpg"},
        {"ext": ["png;seg.png;jpg", "cls", "jpg", "absent"]},
        {"ext": ["JpG", "CLS"], "case_sensitive_extensions": False},
        {"missing_component_behavior": "Skip"},
        {"missing_component_behavior": "empty", "dtypes": ["types.UINT16", "types.INT64"]},
        {"num_shards": 3, "shard_id": 1, "pad_last_batch": True, "stick_to_shard": True},
    ],
    ids=str,
)
def test_samples_equal_dalis(dali, shards, indexes, arguments):
    for index in ({}, {"index_paths": indexes}):
        given = {"paths": shards, "ext": ["jpg", "cls"], **arguments, **index}
        ours, theirs = reader(torchdali, **given), reader(dali, **given)
        assert described(ours) == described(theirs)
        assert ours.reader_meta() == theirs.reader_meta()
        assert set(paths(ours)) == {"read.native"}


def test_an_index_without_names_as_windows_saves_it(dali, tmp_path):
    given = {"paths": write(tmp_path / "a.tar", MIXED[:4]), "ext": ["jpg", "cls"]}
    index, lines = tmp_path / "a.idx", "v1.1 2\njpg 512 40 cls 1536 40\ncls 2560 40\ntxt 3584 40\n"
    index.write_text(lines)
    want = described(reader(dali, index_paths=str(index), **given))
    index.write_text(lines.replace(" ", "\t").replace("\n", "\r\n\r\n"), "utf-8-sig")
    assert described(reader(torchdali, index_paths=index, **given)) == want


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_and_litter(tmp_path, form):
    archive = write(tmp_path / "a.tar", [LONG, *LITTER], form, pax_headers={"comment": "all"})
    images = [contents(name) for name in (LONG, "d/a.jpg", "./b c.jpg")]
    assert epoch(paths=archive, ext=["jpg", "cls"]) == [images, [b"", contents("d/a.cls"), b""]]
    with tarfile.open(archive) as members:
        source = f"{archive}:{members.getmember(LONG).offset_data}:{LONG}"
    assert reader(torchdali, paths=archive, ext="jpg").run()[0][0].source_info() == source


def test_an_index_with_blanks_and_litter_in_its_names(tmp_path):
    archive = write(tmp_path / "a.tar", ["é 1 2.jpg", "d/a.jpg", "d/a.cls", "README", *LITTER[7:]])
    given = {"paths": archive, "ext": ["jpg", "cls"]}
    assert epoch(index_paths=wds2idx(archive), **given) == epoch(**given)


def test_an_index_that_overlooks_the_header_of_a_long_name(tmp_path):
    (tmp_path / "a.idx").write_text(f"v1.2 2\njpg 512 952 {LONG}\njpg 3072 40 a.jpg", "utf-8")
    given = {"paths": write(tmp_path / "a.tar", [LONG, "a.jpg"]), "index_paths": tmp_path / "a.idx"}
    with pytest.raises(OperatorError, match="952 bytes at offset 512; leave `index_paths` out"):
        epoch(ext="jpg", **given)


@pytest.mark.parametrize("cache", [None, "host"])
@pytest.mark.parametrize("between, reads", [(0, 1), (40, 3)])
def test_components_that_lie_close_are_read_at_once(tmp_path, between, reads, cache):
    names = ["a.jpg", *(f"a.{index}" for index in range(between)), "a.cls", "bb.jpg"]
    given = {"paths": write(tmp_path / "a.tar", names), "ext": ["cls", "absent", "jpg"]}
    pipe = reader(torchdali, 2, cache=cache, **given)
    want = [[contents("a.cls"), b""], [b"", b""], [contents("a.jpg"), contents("bb.jpg")]]
    assert [[sample[-1] for sample in batch] for batch in described(pipe, 2)] == want * 2
    assert not cache or paths(pipe)["read.native"] == 2 * reads


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_of_more_than_8_gib(tmp_path, form):
    huge = tarfile.TarInfo("a.bin")
    huge.size = 2**33
    with open(tmp_path / "a.tar", "wb") as file:
        file.write(huge.tobuf(form))
        file.seek(huge.size, io.SEEK_CUR)
        file.write(pathlib.Path(write(tmp_path / "b.tar", ["a.jpg"])).read_bytes())
    assert epoch(paths=tmp_path / "a.tar", ext="jpg") == [[contents("a.jpg")]]


def test_joined_archives(tmp_path):
    parts = [pathlib.Path(write(tmp_path / name, [name])).read_bytes() for name in ("a.x", "b.x")]
    (tmp_path / "both.tar").write_bytes(b"".join(parts))
    assert epoch(paths=tmp_path / "both.tar", ext="x") == [[contents("a.x"), contents("b.x")]]


def test_urls(shards, indexes):
    pytest.importorskip("fsspec")
    given = {"paths": [f"file://{path}" for path in shards], "ext": ["jpg", "cls"]}
    want = epoch(**given | {"paths": shards})
    assert epoch(**given) == epoch(index_paths=[f"file://{i}" for i in indexes], **given) == want


def test_both_shuffles_keep_the_components_together(shards):
    given = {"paths": shards, "ext": ["jpg", "cls"]}
    plain = [*zip(*epoch(**given), strict=True)]
    mixed = [*zip(*epoch(random_shuffle=True, shuffle_after_epoch=True, **given), strict=True)]
    assert mixed != plain
    assert sorted(mixed) == sorted(plain)


@pytest.mark.filterwarnings("ignore:no CUDA device")
@pytest.mark.parametrize("cache", [None, "host", "gpu"])
def test_images_decode_as_from_files(kernels, photo_folder, tmp_path, cache):
    files = sorted(photo_folder.glob("*/*.jpg"))[:3]
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for index, file in enumerate(files):
            (tmp_path / "label").write_bytes(bytes([index]))
            archive.add(tmp_path / "label", f"{index}.cls")
            archive.add(file, f"{index}.jpg")

    def graph(lib):
        given = {"paths": tmp_path / "a.tar", "ext": ["cls", "jpg"], "cache": cache}
        labels, images = fn.readers.webdataset(**given)
        return fn.decoders.image(images, device=kernels.decoder_device), labels

    def from_files(lib):
        return fn.decoders.image(fn.readers.file(files=files)[0], device=kernels.decoder_device)

    pipe, want = (build(torchdali, g, batch_size=3) for g in (graph, from_files))
    want = arrays(want.run()[0])
    for _ in range(3):
        images, labels = pipe.run()
        assert_equal(arrays(images), want)
        assert labels.as_array().tolist() == [[0], [1], [2]]
    assert paths(pipe)[kernels.decode_path]
    assert bool(paths(pipe)["read.cache"]) == bool(cache)


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda data: data[:1540], "is cut off: .* 40 bytes at offset 1536"),
        (lambda data: data[:1100], "is cut off: .* header at offset 1024"),
        (lambda data: data[:1024] + b"x" + data[1025:], "is damaged .* offset 1024"),
        (lambda data: data[:1024] + bytes(512) + data[1536:], "is damaged .* offset 1536"),
        (lambda data: b"text" * 200, "is damaged or is no tar archive: .* offset 0"),
        (lambda data: b"\x28\xb5\x2f\xfd" + data, "is compressed with zstd"),
        (lambda data: b"", "is cut off: it has no end marker at offset 0"),
        (lambda data: data[:2048], "is cut off: it has no end marker at offset 2048"),
        (lambda data: data[:1024] + bytes(29696), "is damaged or cut off: .* offset 1024 "),
        (lambda data: data[:1024] + bytes(3072) + data[4096:], "is damaged .* offset 1024 "),
    ],
)
def test_damaged_archives(tmp_path, damage, message):
    archive = pathlib.Path(write(tmp_path / "a.tar", MIXED))
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(OperatorError, match=rf"a\.tar {message}"):
        epoch(paths=archive, ext="jpg")


@pytest.mark.parametrize("length", [1024, 1700])
def test_a_cut_after_an_extra_header_or_in_the_padding(tmp_path, length):
    path = pathlib.Path(write(tmp_path / "a.tar", ["a.jpg", "b.jpg"], tarfile.PAX_FORMAT))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(OperatorError, match=rf"a\.tar is cut off: .* at offset {length}"):
        epoch(paths=path, ext="jpg")


@pytest.mark.parametrize("length", [2560, 3072, 10240, 126 * 512, 1 << 20])
def test_any_writers_padding(tmp_path, length):
    path = pathlib.Path(write(tmp_path / "a.tar", ["a.jpg", "b.jpg"]))
    path.write_bytes(path.read_bytes()[:2048].ljust(length, b"\0"))
    assert epoch(paths=path, ext="jpg") == [[contents("a.jpg"), contents("b.jpg")]]


def test_a_cut_after_the_build(tmp_path):
    archive = pathlib.Path(write(tmp_path / "a.tar", MIXED))
    pipe = reader(torchdali, 1, paths=archive, ext=["jpg", "cls"])
    pipe.build()
    archive.write_bytes(archive.read_bytes()[:1540])
    with pytest.raises(OperatorError, match=r"a\.tar (is cut off|.*changed)"):
        described(pipe, 64)


@pytest.mark.parametrize(
    "index, message",
    [
        ("", r"a\.idx, line 1: expected v1\.1"),
        ("v1.3 1\njpg 512 5 a.jpg", r"a\.idx, line 1: expected v1\.1"),
        ("v1.2 1\njpg 512 5", r"a\.idx, line 2: expected an extension"),
        ("v1.1 1\njpg 512 -5", r"a\.idx, line 2: expected an extension"),
        ("v1.1 1\njpg 5 512", r"a\.idx, line 2: expected offsets"),
        ("v1.1 3\njpg 512 5", r"a\.idx is cut off: it has 1 of its 3"),
        ("v1.1 1\njpg 512 999999999999", r"a\.tar is cut off: .* offset 512 .* line 2 of .*a\.idx"),
        ("v1.1 1\njpg 1024 5", r"a\.idx does not fit .*a\.tar"),
    ],
)
def test_bad_indexes(tmp_path, index, message):
    (tmp_path / "a.idx").write_text(index)
    with pytest.raises(OperatorError, match=message):
        epoch(paths=write(tmp_path / "a.tar", MIXED), index_paths=tmp_path / "a.idx", ext="jpg")


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"paths": []}, "must not be empty"),
        ({"paths": "absent.tar"}, r"absent\.tar"),
        ({"index_paths": ["a", "b"]}, "2 `index_paths` for 1 `paths`"),
        ({"dtypes": ["types.UINT8"] * 2}, "2 `dtypes` for 1 `ext`"),
        ({"dtypes": ["types.BOOL"]}, "not bool"),
        ({"missing_component_behavior": "ignore"}, "but is 'ignore'"),
        ({"missing_component_behavior": "error"}, r"a\.tar:2560:b\.cls has no .* 'jpg'"),
        ({"missing_component_behavior": "skip", "ext": "gif"}, r"no samples .* in .*a\.tar"),
    ],
)
def test_bad_arguments(tmp_path, arguments, message):
    with pytest.raises(RuntimeError, match=message):
        epoch(**{"paths": write(tmp_path / "a.tar", MIXED), "ext": "jpg"} | arguments)


def test_a_size_that_does_not_suit_the_type(tmp_path):
    with tarfile.open(path := tmp_path / "a.tar", "w") as archive:
        (member := tarfile.TarInfo("a.jpg")).size = 5
        archive.addfile(member, io.BytesIO(b"12345"))
    with pytest.raises(OperatorError, match=r"a\.tar:512:a\.jpg has 5 bytes, .* int32"):
        epoch(ext="jpg", dtypes=["types.INT32"], paths=path)
