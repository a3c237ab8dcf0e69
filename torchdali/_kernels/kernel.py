"""Describes kernels that take one job for each sample or frame; see jobs.cuh."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

import numpy as np
import torch

from torchdali._kernels import cuda, sources

THREADS = 256
C_TYPES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
    torch.int8: "i8",
    torch.int16: "short",
    torch.int32: "int",
    torch.int64: "i64",
    torch.float16: "Half",
    torch.float32: "float",
    torch.float64: "double",
}
_FIELD_TYPES = {"int": "i4", "u32": "u4", "i64": "i8", "u64": "u8", "float": "f4", "double": "f8"}
_FIELD_TYPES |= {"short": "i2", "long long": "i8", "unsigned long long": "u8"}


@functools.cache
def struct_type(source: str, name: str) -> np.dtype:
    """A struct of that file, so that it is declared once. Its extents must be numbers."""
    text = re.sub(r"//.*", "", sources.text(source))
    if derived := re.search(rf"struct {name} : JobHeader \{{(.*?)\}};", text, re.DOTALL):
        body = "i64 source, target, table, scratch;" + derived[1]
    else:
        (body,) = re.findall(rf"typedef struct \{{([^}}]*)\}} {name};", text)
    fields = []
    for kind, declarators in re.findall(r"((?:unsigned )?long long|\w+)\s+([^;]+);", body):
        for declarator in declarators.split(","):
            field, *extents = re.findall(r"\w+", declarator)
            fields.append((field, _FIELD_TYPES[kind], tuple(map(int, extents))))
    return np.dtype(fields, align=True)


@dataclass(frozen=True)
class Entry:
    """One ``KERNEL`` function.

    Attributes:
        work_per_block: how much of a job's work is worth a thread block; 0 for one block a job.
        arguments: 8-byte fields that follow those of ``Launch``, for a function that runs often.
    """

    name: str
    work_per_block: int = 12288
    shared_bytes: int = 0
    arguments: tuple[int, ...] = ()


@dataclass(frozen=True)
class Kernel:
    """A ``.cu`` file and the entries to run from it. Equal kernels share their launches."""

    source: str
    entries: tuple[Entry, ...]
    defines: cuda.Defines = ()

    @property
    def name(self) -> str:
        return self.source.removesuffix(".cu")

    def variant(self, **defines: str | int) -> Kernel:
        """The same with more macros defined. Each variant is compiled on its first use."""
        return Kernel(self.source, self.entries, (*self.defines, *defines.items()))

    def jobs(self, count: int) -> np.ndarray:
        """Blank records of the file's ``struct Job``."""
        return np.zeros(count, struct_type(self.source, "Job"))
