"""Reading sequences from folders of frames."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchdali._data.files.folders import FileIndex, scan_streams
from torchdali._data.fingerprint import fingerprint
from torchdali._data.reader import Dataset
from torchdali._data.video.clips import ClipReader, Clips, whole_clips
from torchdali._graph.arguments import Count, Path
from torchdali._graph.call import Call
from torchdali._graph.source import Setup
from torchdali._ops.image.decode import ImageDecoder
from torchdali._runtime.batch import Batch, starts_of, volumes
from torchdali._runtime.deferred import by_rows, computed
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.errors import OperatorError, SampleError, require
from torchdali._runtime.limits import require_bytes
from torchdali._runtime.memory import empty
from torchdali._runtime.parts import is_large
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage.batches import WholeFiles

_NUMBER = re.compile(rb"(\d+)(\.\d+)?")


class FrameFolders(ClipReader, path="readers.Sequence", aliases=("SequenceReader",)):
    """Reads FHWC sequences of bytes from folders that hold an image for each frame.

    Sequences are complete and never span two folders. Sharding and shuffling are as in
    ``readers.file``.

    Args:
        file_root: has a folder for each stream, at any depth. Frames are in the order of their
            names, in which numbers count by value, so 9.png comes before 10.png.
        sequence_length: frames in a sequence.
        stride: the distance between them.
        step: the distance between the starts of sequences.
        image_type: the colour space to decode to.
    """

    file_root: Path
    step: Count = 1
    image_type: DALIImageType = DALIImageType.RGB

    def index(self, setup: Setup) -> Dataset:
        return _Sequences(self, scan_streams(os.fspath(self.file_root)))


def _time_order(files: FileIndex) -> np.ndarray:
    def widened(number: re.Match[bytes]) -> bytes:
        return number[1].zfill(24) + (number[2] or b"")

    keys = [_NUMBER.sub(widened, os.fsencode(name)) for name in files.names]
    by_name = np.array(sorted(range(len(keys)), key=keys.__getitem__))
    return by_name[files.labels[by_name].argsort(kind="stable")]


class _Sequences(Clips):
    def __init__(self, reader: FrameFolders, files: FileIndex) -> None:
        lengths = np.unique(files.labels, return_counts=True)[1]
        counts = whole_clips(lengths, reader.span, reader.step)
        if not counts.any():
            raise ValueError(
                f"a sequence needs {reader.span} frames, but the fullest folder of {files.root} "
                f"has {lengths.max()}"
            )
        self._first_files, frames = starts_of(lengths), files.names.take(_time_order(files))
        super().__init__(counts, files.names.take(self._first_files))
        self._step, self._offsets = reader.step, np.arange(0, reader.span, reader.stride)
        firsts = self._first_frames(np.arange(len(self.names)))
        self.names, self._listed_names = frames.take(firsts), files.names.take(firsts)
        self._files = WholeFiles(files.root, frames)
        self._decoder = ImageDecoder(output_type=reader.image_type)

    def fingerprint(self, workspace: Workspace) -> dict[str, Any]:
        """Checkpoints know the files by their bytewise order."""
        return fingerprint(self._listed_names, (), lambda record: b"")

    def _first_frames(self, records: np.ndarray) -> np.ndarray:
        streams, clips = self.locate(records)
        return self._first_files[streams] + clips * self._step

    def outputs(self, records: np.ndarray, contents: Batch, call: Call) -> list[Any]:
        length = len(self._offsets)
        numbers = (self._first_frames(records)[:, None] + self._offsets).ravel()
        names = self._files.names.take(numbers)
        per_frame = replace(call, batch_size=len(names), sources=names)
        with _blaming_sequences(names, length):
            frames = self._decoder.run(per_frame, self._files.read(numbers, call.workspace))
        shapes = frames.shapes.reshape(len(records), length, 3)
        differs = (shapes != shapes[:, :1]).any(axis=2)
        require(
            ~differs,
            lambda i: (
                f"{names[i * length + differs[i].argmax()]} differs from it in size or channels"
            ),
        )
        sequences = np.column_stack([np.full(len(records), length), shapes[:, 0]])
        limit = call.workspace.limits.max_sample_bytes
        require_bytes("the sequence", sequences.prod(axis=1), limit)
        with _blaming_sequences(names, length):
            if isinstance(frames, Batch) or not is_large(frames.nbytes, call.device):
                return [Batch(computed(frames).packed().data, sequences, "FHWC")]
            # One frame at a time, because the decoder needs as much memory again as it fills.
            decode_frame = frames.prepare(len(frames), empty)

        def decode(rows: np.ndarray) -> Batch:
            data = empty(int(volumes(sequences[rows]).sum()), frames.dtype, CPU)
            batch = Batch(data, sequences[rows], "FHWC")

            def place(job: tuple[int, torch.Tensor]) -> None:
                job[1].view(-1).copy_(decode_frame(job[0]).data)

            with call.reporting(), _blaming_sequences(names, length):
                jobs = enumerate(batch.frames(1).samples(), int(rows[0]) * length)
                call.workspace.workers.run(place, [*jobs])
            return batch

        return [by_rows(decode, sequences, "FHWC", frames.dtype, call.workspace, call.reporting)]


@contextmanager
def _blaming_sequences(frames: StringTable, length: int) -> Iterator[None]:
    try:
        yield
    except (SampleError, OperatorError) as error:
        # The decoder has already reported what it finds while it decodes, by the frame's place.
        fault = error if isinstance(error, SampleError) else error.__cause__
        if not isinstance(fault, SampleError):
            raise
        raise SampleError(fault.index // length, fault.reason, frames[fault.index]) from fault
