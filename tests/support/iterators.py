"""Pipelines whose samples are their own numbers, to follow an iterator's epochs."""

import torchdali
from support.pipelines import build


def counting(size, batch_size, lib=torchdali, device="cpu", **arguments):
    """A pipeline that gives the number of each sample that it reads."""

    def graph(lib):
        small_buffers = {"initial_fill": 1, "tensor_init_bytes": 16}
        files = [torchdali.__file__] * size
        _, labels = lib.fn.readers.file(files=files, name="r", **small_buffers, **arguments)
        return labels.gpu() if device == "gpu" else labels

    return build(lib, graph, batch_size=batch_size, num_threads=1)
