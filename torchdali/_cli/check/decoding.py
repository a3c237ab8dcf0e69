"""Decodes one sample wholly, with the code that pipelines use. A bad one raises."""

import functools
from contextlib import closing

import numpy as np

from torchdali import ops
from torchdali._cli.check.kinds import HEAD_BYTES, Kind, kind_by_contents
from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._image.decode import router
from torchdali._image.decode.levels import Request
from torchdali._ops.video.cursor import Cursor
from torchdali._ops.video.index import Origin, explaining, index_video
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import require
from torchdali._runtime.workspace import CPU, Workspace


@functools.cache
def _decoder(kind: Kind) -> Operator:
    return ops.decoders.Audio() if kind is Kind.AUDIO else ops.decoders.Numpy()


def _decode_image(contents: Batch, workspace: Workspace) -> None:
    """The operator's own steps, without its copy to an output, which would take as long again."""
    images = router.describe(contents, workspace.limits, adjust_orientation=False)
    require(images.size > 0, lambda _: "the image has no pixels")
    # A file is good if some `dtype` and `output_type` decode it.
    (file,), request = images.on_host(np.arange(1)), Request(slice(None), slice(None), deep=False)
    with images.blame(0):
        router.read(images, 0, file, request)


def media_kind(contents: Batch) -> Kind | None:
    """What the first bytes say."""
    return kind_by_contents(contents.samples()[0][:HEAD_BYTES].numpy().tobytes())


def decode_video(origin: Origin, workspace: Workspace) -> None:
    """Frame by frame, because all of them may not fit in memory."""
    video = index_video(origin, workspace.limits.max_pixels)
    with explaining(), closing(Cursor(video)) as cursor:
        for _ in cursor.read([*range(len(video))]):
            pass


def decode(kind: Kind, contents: Batch, workspace: Workspace) -> None:
    if kind is Kind.IMAGE:
        _decode_image(contents, workspace)
    elif kind is Kind.VIDEO:
        decode_video(contents.samples()[0].numpy().tobytes(), workspace)
    else:
        Call(_decoder(kind), 1, CPU, workspace, {}, (0, 0)).execute([contents])
