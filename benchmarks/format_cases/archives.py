"""The ImageNet training recipe, from WebDataset archives."""

import functools
import io
import itertools
import struct
import tarfile
from pathlib import Path
from typing import Any

from format_cases import FormatCase
from format_cases.containers import _READING, _SHARDS, _samples, _train


def _write(folder: Path, photographs: list[Path], count: int) -> None:
    samples = _samples(photographs, count)
    for shard in range(_SHARDS):
        with tarfile.open(folder / f"{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for number, label, file in itertools.islice(samples, len(range(shard, count, _SHARDS))):
                for extension, contents in (("cls", struct.pack("<i", label)), ("jpg", file)):
                    member = tarfile.TarInfo(f"{number:08}.{extension}")
                    member.size = len(contents)
                    archive.addfile(member, io.BytesIO(contents))


def _read(library: Any, folder: Path) -> Any:
    return library.fn.readers.webdataset(
        paths=[str(folder / f"{shard}.tar") for shard in range(_SHARDS)],
        ext=["jpg", "cls"],
        dtypes=[library.types.UINT8, library.types.INT32],
        missing_component_behavior="error",
        **_READING,
    )


CASES = {"webdataset": FormatCase(_write, functools.partial(_train, _read), decodes_images=True)}
