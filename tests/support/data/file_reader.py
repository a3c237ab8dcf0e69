"""Runs `readers.file` in torchdali or in DALI."""

import numpy as np

import torchdali
from support.pipelines import build


def reader(lib, batch_size, **arguments):
    return build(lib, lambda lib: lib.fn.readers.file(name="r", **arguments), batch_size=batch_size)


def records(pipe, runs=1):
    """The name, contents and label of each sample."""
    return [
        (sample.source_info(), np.array(sample).tobytes(), *label)
        for files, labels in (pipe.run() for _ in range(runs))
        for sample, label in zip(files, labels.as_array().tolist(), strict=True)
    ]


def make(root, *names):
    """Each file holds its own name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode())


def samples(lib=torchdali, **arguments):
    """The names and labels of one epoch."""
    pipe = reader(lib, 1, **arguments)
    pipe.build()
    return [(name, label) for name, _, label in records(pipe, pipe.epoch_size("r"))]
