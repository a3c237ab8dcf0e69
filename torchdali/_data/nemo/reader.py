"""Reading speech and its transcripts from NeMo's manifests."""

import math
import os

import numpy as np
import torch

from torchdali._data.nemo.manifest import Manifest
from torchdali._data.reader import Dataset, Reader
from torchdali._graph.arguments import Paths, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.source import Setup
from torchdali._ops.audio.decode.audio import read_each, split_sounds
from torchdali._ops.audio.decode.operator import DecodesAudio, rates_batch
from torchdali._ops.audio.decode.sound_file import duration_of, read_sound
from torchdali._runtime.batch import Batch
from torchdali._runtime.extras import import_extra
from torchdali._runtime.limits import Limits
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage import storage
from torchdali._storage.batches import Watch, WholeFiles
from torchdali._storage.files import staged


class NemoAsr(DecodesAudio, Reader, path="readers.NemoAsr", aliases=("NemoAsrReader",)):
    """Reads and decodes the utterances of NeMo manifests. Needs the ``audio`` extra.

    Each line is a JSON object with "audio_filepath", and optionally "text" and, in seconds,
    "offset" and "duration". Only that part of the file is read.

    Args:
        read_sample_rate: also return the sound's rate, which is ``sample_rate`` if that is set.
        read_text: also return the transcript, as UTF-8 bytes.
        read_idxs: also return the entry's place among those kept of its manifest, as int64 (1,).
        min_duration, max_duration: if positive, leave out entries with a duration beyond them.
            That of an entry which states none is looked up in its file.
        downmix, dtype, sample_rate, quality: as for ``decoders.audio``.
    """

    manifest_filepaths: Paths
    read_sample_rate: bool = True
    read_text: bool = True
    read_idxs: bool = False
    min_duration: float = 0.0
    max_duration: float = 0.0
    downmix: bool = True
    sample_rate: float = -1.0

    ignored_arguments = ("normalize_text",)

    def output_count(self) -> int:
        return 1 + self.read_sample_rate + self.read_text + self.read_idxs

    def index(self, setup: Setup) -> Dataset:
        import_extra("soundfile", "audio")
        paths = [*map(os.fspath, as_tuple(self.manifest_filepaths))]
        # DALI compares with the limits in float32, which decides for a duration right at one.
        shortest, longest = np.array([self.min_duration, self.max_duration], np.float32).tolist()
        manifest, has_limits = Manifest(paths), max(shortest, longest) > 0
        kept = np.arange(len(manifest.names))
        if has_limits:
            seconds = _durations(manifest)
            kept = kept[~((seconds < shortest) | (longest > 0) & (seconds > longest))]
        if not len(kept):
            limits = " within `min_duration` and `max_duration`" * has_limits
            raise ValueError(f"there are no entries{limits} in {', '.join(paths)}")
        return _Utterances(self, manifest, kept)


def _durations(manifest: Manifest) -> np.ndarray:
    """NaN for a file that cannot be read, which is kept so that it counts as a bad sample."""

    def measure(entry: int) -> float:
        try:
            with storage.open_file(manifest.path(entry)) as file:
                rest = duration_of(file, Limits()) - manifest.times[entry, 0]
        except (OSError, RuntimeError, ValueError):
            return math.nan
        return np.float32(rest).item() if rest >= 0 else math.nan

    seconds = manifest.times[:, 1].copy()
    unstated = np.flatnonzero(seconds < 0).tolist()
    seconds[unstated] = storage.map_over(map(manifest.path, unstated), measure, unstated)
    return seconds


class _Utterances(Dataset):
    """Its records are the ``kept`` entries of the manifests."""

    def __init__(self, reader: NemoAsr, manifest: Manifest, kept: np.ndarray) -> None:
        self._reader, self._manifest, self._kept = reader, manifest, kept
        self.names = manifest.names.take(kept)
        text_ends = np.append(0, np.diff(manifest.text_ends)[kept].cumsum())
        self.annotations = manifest.times[kept], text_ends

    def watch(self) -> Watch:
        return WholeFiles("", StringTable.of(map(self._manifest.path, self._kept.tolist()))).stamps

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        manifest, entries = self._manifest, self._kept[records]

        def read_one(row: int) -> np.ndarray:
            with storage.open_file(manifest.path(entries[row])) as file:
                return read_sound(file, workspace.limits, *manifest.times[entries[row]].tolist())

        sounds = read_each(read_one, range(len(records)), workspace)
        return staged([sound.data for sound in sounds], workspace)

    def outputs(self, records: np.ndarray, contents: Batch, call: Call) -> list[Batch]:
        reader, manifest, pcm = self._reader, self._manifest, split_sounds(contents)
        entries = self._kept[records]
        sounds, rates = reader.waveforms(call, pcm)
        outputs: list[Batch] = [sounds]
        if reader.read_sample_rate:
            outputs.append(rates_batch(rates))
        if reader.read_text:
            starts = manifest.text_ends[entries]
            shapes = (manifest.text_ends[entries + 1] - starts)[:, None]
            texts = Batch(torch.from_numpy(manifest.texts), shapes, "", None, starts)
            outputs.append(texts.packed())
        if reader.read_idxs:
            places = records - self._kept.searchsorted(manifest.first_entries(entries))
            outputs.append(Batch.from_numpy(places[:, None]))
        return outputs
