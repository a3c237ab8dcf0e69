"""Decodes one sample wholly, with the code that pipelines use. A bad one raises."""

import functools
from contextlib import closing

from torchdali import ops
from torchdali._cli.check.kinds import HEAD_BYTES, Kind, kind_by_contents
from torchdali._codecs.video_cursor import Cursor
from torchdali._codecs.video_index import Origin, explaining, index_video
from torchdali._core.batch import Batch
from torchdali._core.workspace import CPU, Workspace
from torchdali._graph.call import Call
from torchdali._graph.operator import Operator


@functools.cache
def _decoder(kind: Kind) -> Operator:
    name = {Kind.IMAGE: "Image", Kind.AUDIO: "Audio", Kind.ARRAY: "Numpy"}[kind]
    return getattr(ops.decoders, name)()


def media_kind(contents: Batch) -> Kind | None:
    """What the first bytes say, if a decoder takes that."""
    kind = kind_by_contents(contents.samples()[0][:HEAD_BYTES].numpy().tobytes())
    return kind if kind in (Kind.IMAGE, Kind.AUDIO, Kind.VIDEO, Kind.ARRAY) else None


def decode_video(origin: Origin, workspace: Workspace) -> None:
    """Frame by frame, because all of them may not fit in memory."""
    video = index_video(origin, workspace.limits.max_pixels)
    with explaining(), closing(Cursor(video)) as cursor:
        for _ in cursor.read([*range(len(video))]):
            pass


def decode(kind: Kind, contents: Batch, workspace: Workspace) -> None:
    if kind is Kind.VIDEO:
        decode_video(contents.samples()[0].numpy().tobytes(), workspace)
    else:
        Call(_decoder(kind), 1, CPU, workspace, {}, (0, 0)).execute([contents])
