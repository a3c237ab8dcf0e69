"""Tells whether a file is bad in itself, without running the program on it.

Such a file fails wherever it comes up and whatever is drawn for it. So it can be replaced while its
group goes on, and until it changes, the verdict need not be reached again.
"""

from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFile

from torchdali._engine.program import slot_of
from torchdali._engine.work import Work, without_buffers
from torchdali._graph.call import Call
from torchdali._graph.node import Node
from torchdali._graph.source import NO_FILE
from torchdali._image.decode import router
from torchdali._image.decode.levels import Request
from torchdali._ops.image.decode import ImageDecoder
from torchdali._runtime.batch import Batch
from torchdali._runtime.cuda import streams
from torchdali._runtime.errors import BadSample, bad_sample_of
from torchdali._runtime.workspace import CPU, Workspace

# Each costs a round of planning. A group with more bad files is better off in waves.
_MOST_REPLANS = 16


class _Version(NamedTuple):
    """It tells, without reading a sample, that the sample is as it was."""

    key: int
    stamp: int
    settings: Hashable


def _settings() -> Hashable:
    """The user may change Pillow's between epochs."""
    return ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS


class Refusals:
    """Its methods replace a sample if they are sure of its fault, and say whether they did."""

    def __init__(self, workspace: Workspace) -> None:
        # With a workspace of their own, these reads need not wait for those of a whole group.
        self._workspace = workspace.unobserved()
        self._verdicts: dict[Hashable, BadSample] = {}

    def replace_known(self, work: Work, rows: list[int]) -> list[int]:
        """For samples that have failed before. Returns the rows of those that it is unsure of."""
        unsure = []
        for row, version in zip(rows, self._versions(work, rows), strict=True):
            if (known := self._verdicts.get(version)) is not None:
                work.skip(known._replace(position=work.position + row))
                self._workspace.paths.add("sample.refused", 1)
            elif not self.replace(work, row, version=version):
                unsure.append(row)
        return unsure

    def _versions(self, work: Work, rows: list[int]) -> list[_Version | None]:
        first, *others = work.chunks.values()
        if not others and first.take and (some := first.take(np.array(rows))).stamps:
            with suppress(Exception):  # Reading the sample will say what is wrong.
                assert some.keys is not None
                pairs = zip(some.keys.tolist(), some.stamps(self._workspace).tolist(), strict=True)
                return [_Version(*pair, _settings()) if pair[1] else None for pair in pairs]
        return [None] * len(rows)

    def replace(
        self, work: Work, row: int, may_decode: bool = True, version: _Version | None = None
    ) -> bool:
        workspace, bad = self._workspace, None
        try:
            with streams.borrowed(workspace.device, "plan"):
                bad = self._judge(work.part(row, work.size), may_decode, version)
        except Exception as error:
            bad = bad_sample_of(without_buffers(error))
            if bad and version and version.stamp == NO_FILE:  # Other failures to read may pass.
                self._verdicts[version] = bad
        if bad is not None:
            work.skip(bad)
            workspace.paths.add("sample.refused", 1)
        return bad is not None

    def replace_blamed(self, work: Work, error: Exception, may_decode: bool = True) -> bool:
        """The blame alone is not enough, because it may rest on a comparison with other batches."""
        bad = bad_sample_of(error)
        if bad is None or work.policy is None or work.keys is None:
            return False
        row = bad.position - work.position
        is_new = 0 <= row < work.size and all(s.position != bad.position for s in work.skips)
        return is_new and self.replace(work, row, may_decode)

    def allow_replanning(self, group: Work, error: Exception) -> bool:
        """Only a fault that is found before anything is decoded is worth it."""
        if group.loaded is None or group.replans == _MOST_REPLANS:
            return False
        group.replans += 1
        return self.replace_blamed(group, error, may_decode=False)

    def _judge(self, sample: Work, may_decode: bool, version: _Version | None) -> BadSample | None:
        """A verdict that is known is returned, and a new one is raised."""
        workspace = self._workspace

        def call_of(node: Node) -> Call:
            device = CPU if node.device == "cpu" else workspace.device
            return Call(node.operator, 1, device, workspace, {}, (0, sample.position))

        nodes, loaded = [step.node for step in sample.program.schedule], {}
        for source in nodes:
            if source in sample.chunks and source.branch is None and not source.dependencies:
                with (reading := call_of(source)).reporting():
                    loaded[source] = sample.load(source, reading)
        decoders = {n: n.operator for n in nodes if isinstance(n.operator, ImageDecoder)}
        # Pixels are decoded late: a branch may never ask for them, or another file may fail first.
        may_decode &= len(decoders) == 1 and all(node.branch is None for node in nodes)
        for node, decoder in decoders.items():
            source, output = slot_of(node.inputs[0])
            if node.branch is not None or source not in loaded:
                continue
            if not isinstance(files := loaded[source][output], Batch):
                continue
            file = files.samples()[0].cpu().numpy()
            case = version or (node, hash(file.tobytes()), _settings())
            if case in self._verdicts:
                return BadSample(sample.position, files.source(0), self._verdicts[case].reason)
            call = call_of(node)
            call.sources = files.sources
            try:
                with call.reporting():
                    _require_sound(decoder, call, files, file, may_decode)
            except Exception as error:
                if (bad := bad_sample_of(error)) is not None:
                    self._verdicts[case] = bad
                raise
        return None


def _require_sound(
    decoder: ImageDecoder, call: Call, files: Batch, file: np.ndarray, may_decode: bool
) -> None:
    """Raise only for the faults that every window of the image meets."""
    limits = decoder.limits(call)
    images = router.describe(files, limits, decoder.adjust_orientation, decoder.as_pillow)
    # Damage within a file may lie below a window, but a JPEG without its end is read whole.
    is_cut_off = images.headers["JPEG"]["components"][0] and file[-2:].tobytes() != b"\xff\xd9"
    if is_cut_off and may_decode and not decoder.nvjpeg_share:
        with images.blame(0):
            router.read(images, 0, file, Request(slice(1), slice(1), decoder.output_type, False))
