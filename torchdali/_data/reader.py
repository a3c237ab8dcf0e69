"""What all readers share: sharding, shuffling, padding and the cache."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import torch

from torchdali._data.cache import RecordCache
from torchdali._data.fingerprint import fingerprint
from torchdali._data.output_cache import OutputCache
from torchdali._data.sharding import Layout, ReaderMeta, RecordOrder
from torchdali._graph.arguments import as_tuple, describe
from torchdali._graph.call import Call
from torchdali._graph.source import NO_FILE, Chunk, Feed, Handover, Progress, Setup, Source
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import blaming_rows_of
from torchdali._runtime.redaction import may_hold_secrets
from torchdali._runtime.strings import StringTable, redacted
from torchdali._runtime.workspace import Workspace
from torchdali._storage.batches import UNKNOWN, Watch
from torchdali._storage.stores.scope import indexing, serving


class Dataset(ABC):
    """A format's index of its records."""

    # The `source_info` of each record.
    names: StringTable
    classes: list[str] | None = None
    # What the index says about the records besides their names, for checkpoints to compare.
    annotations: tuple[np.ndarray, ...] = ()
    # Whether `read` gives encoded images and `outputs` passes them on unseen.
    reads_images = False
    # Whether an output may be encoded images, and the outputs depend on nothing but the record.
    # cache="gpu" needs one of these two.
    holds_images = False
    # Whether `watch` knows the stamp of every file that is there.
    stamps_all = False

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        """The bytes of some records, on any thread. None at all if ``outputs`` fetches its own."""
        return Batch.from_dense(torch.empty((len(records), 0), dtype=torch.uint8, device="cpu"))

    @abstractmethod
    def outputs(self, records: np.ndarray, contents: Batch, call: Call) -> list[Batch]:
        """The reader's outputs, given those bytes. They are then moved to the reader's device."""

    def watch(self) -> Watch:
        """Tells a cache whether the files of records have changed."""
        raise NotImplementedError  # Only readers without a cache may leave it out.

    def glimpse(self, record: int, workspace: Workspace) -> bytes:
        """The first bytes of a record, or more, for checkpoints to compare."""
        return self.read(np.array([record]), workspace).samples()[0].numpy().tobytes()

    def fingerprint(self, workspace: Workspace) -> dict[str, Any]:
        return fingerprint(self.names, self.annotations, partial(self.glimpse, workspace=workspace))


class Reader(Source):
    """A source that reads a data set over and over."""

    random_shuffle: bool = False
    shuffle_after_epoch: bool = False
    shuffle_after_epoch_seed: int | None = None
    shard_id: int = 0
    num_shards: int = 1
    stick_to_shard: bool = False
    pad_last_batch: bool = False
    cache: Literal["gpu", "host"] | None = None
    cache_bytes: int | None = None

    devices: ClassVar[tuple[str, ...]] = ("cpu",)
    is_random = True
    samplewise = True
    # Whether `random_shuffle` may be given together with `shuffle_after_epoch`.
    combines_shuffles: ClassVar[bool] = False
    # These tune DALI's buffers and its way of reading, not which data it reads.
    ignored_arguments: ClassVar[Sequence[str]] = (
        *("initial_fill", "prefetch_queue_depth", "tensor_init_bytes", "lazy_init"),
        *("read_ahead", "dont_use_mmap", "skip_cached_images"),
    )

    def check(self) -> None:
        super().check()
        if not 0 <= self.shard_id < self.num_shards:
            raise ValueError(
                f"`shard_id` must be at least 0 and below `num_shards` ({self.num_shards}), "
                f"but is {self.shard_id}"
            )
        excluded = ["random_shuffle"] * (not self.combines_shuffles) + ["stick_to_shard"]
        if self.shuffle_after_epoch and any(getattr(self, name) for name in excluded):
            raise ValueError(f"`shuffle_after_epoch` excludes `{'` and `'.join(excluded)}`")
        if self.cache_bytes is not None and (self.cache is None or self.cache_bytes < 0):
            raise ValueError("`cache_bytes` must not be negative, and needs `cache`")

    def index(self, setup: Setup) -> Dataset:
        raise NotImplementedError

    def layout_of(self, size: int, batch_size: int, handover: Handover) -> Layout:
        sticks = self.stick_to_shard or self.shuffle_after_epoch
        return Layout(size, batch_size, self.num_shards, sticks, self.pad_last_batch, handover)

    def order_settings(self, setup: Setup) -> dict[str, Any]:
        """The fields of an ``Order``."""
        reshard_seed = (self.shuffle_after_epoch_seed or 0) % 2**64
        return {
            "batch_size": setup.batch_size,
            "shard_id": self.shard_id,
            "num_shards": self.num_shards,
            "stick_to_shard": self.stick_to_shard or self.shuffle_after_epoch,
            "pad_last_batch": self.pad_last_batch,
            "shuffle": self.random_shuffle,
            "seed": setup.seed,
            "reshard_seed": reshard_seed if self.shuffle_after_epoch else None,
            "handover": setup.handover,
        }

    def wants_gpu(self) -> bool:
        return self.cache == "gpu"

    def open(self, setup: Setup) -> Feed:
        return IndexedFeed(self, setup)


def _may_name_secrets(reader: Reader, names: StringTable) -> bool:
    if type(names) is StringTable:
        return may_hold_secrets(names.blob)
    # These are spelt out on demand, from the paths of containers.
    paths = (name for name, f in reader.fields.items() if "PathLike" in describe(f.annotation))
    given = (path for name in paths for path in as_tuple(getattr(reader, name) or ()))
    return any(map(may_hold_secrets, map(os.fsencode, given)))


class ReaderFeed(Feed):
    """A reader in one pipeline."""

    classes: list[str] | None = None
    # How many samples the data set has, if that is known without a search.
    size: int | None = None

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._fingerprint: dict[str, Any] = {}

    @abstractmethod
    def meta(self) -> ReaderMeta: ...

    @abstractmethod
    def _take_fingerprint(self) -> dict[str, Any]: ...

    def fingerprint(self) -> dict[str, Any]:
        """Tells its data set from others."""
        # One that was taken while the storage was away is not kept.
        if not any(self._fingerprint.get("contents", ())):
            with serving(self._workspace):
                self._fingerprint = self._take_fingerprint()
        return copy.deepcopy(self._fingerprint)

    @property
    def dealt_size(self) -> int | None:
        """The size of its ``Layout``. Without one, no other ranks can take over in mid-epoch."""
        return self.size

    @property
    def counts_as_it_goes(self) -> bool:
        """Whether ``meta`` would read the files now, and an only shard can do without it."""
        return False

    def has_at_least(self, samples: int) -> bool:
        """Of the data set. To tell, it reads only as far as that."""
        return self.meta()["epoch_size"] >= samples

    def state(self, samples: int) -> dict[str, Any]:
        """What it needs to go on after so many samples, besides that number and its seed."""
        return {}


class IndexedFeed(ReaderFeed):
    """Reads any record at any time."""

    def __init__(self, reader: Reader, setup: Setup) -> None:
        super().__init__(workspace := setup.workspace)
        with indexing(workspace):
            self.dataset = dataset = reader.index(setup)
        self.classes, self.size = dataset.classes, len(dataset.names)
        self._has_secrets = _may_name_secrets(reader, dataset.names)
        self._epoch_samples = max(len(dataset.names) // reader.num_shards, 1)
        self.order = RecordOrder(**reader.order_settings(setup), size=len(dataset.names))
        self._record_cache: RecordCache | None = None
        self._output_cache: OutputCache | None = None
        on_gpu = reader.cache == "gpu"
        if on_gpu and not dataset.reads_images:
            if not dataset.holds_images:
                raise ValueError('cache="gpu" is for encoded images; use cache="host"')
            self._output_cache = OutputCache(dataset.names, reader.cache_bytes, workspace)
        elif reader.cache is not None:
            self._record_cache = RecordCache(dataset.names, on_gpu, reader.cache_bytes, workspace)
        self._has_images = dataset.reads_images or dataset.holds_images
        if reader.cache is not None or self._has_images:
            self._watch = dataset.watch()

    def meta(self) -> ReaderMeta:
        return self.order.meta()

    def _shown(self, names: StringTable) -> StringTable:
        return redacted(names) if self._has_secrets else names

    def _read(self, records: np.ndarray) -> Batch:
        is_repeat = records[1:] == records[:-1]
        if not (self.dataset.reads_images and is_repeat.any()):
            return self.dataset.read(records, self._workspace)
        # The copies that pad a last batch share their bytes.
        is_first = np.append(True, ~is_repeat)
        with blaming_rows_of(records, firsts := records[is_first]):
            return self.dataset.read(firsts, self._workspace).take(is_first.cumsum() - 1)

    def _contents(self, records: np.ndarray, epoch: int) -> Batch:
        if (cache := self._record_cache) is None:
            return self._read(records)
        stamps, is_wanted = np.full(len(records), UNKNOWN), cache.wants_stamps(records)
        if len(some := records[is_wanted]):
            with blaming_rows_of(records, some):
                stamps[is_wanted] = self._watch(some, epoch, self._workspace)
        return cache.fetch(records, self._read, stamps)

    def _outputs(self, records: np.ndarray, epoch: int, call: Call) -> list[Batch]:
        def parse(some: np.ndarray) -> list[Batch]:
            return self.dataset.outputs(some, self._contents(some, epoch), call)

        if (cache := self._output_cache) is None:
            return parse(records)
        return cache.fetch(records, parse, self._watch(records, epoch, self._workspace))

    def _take_fingerprint(self) -> dict[str, Any]:
        return self.dataset.fingerprint(self._workspace)

    def next(self, at: Progress, size: int) -> Chunk:
        return self._chunk(self.order.take(at.samples, size), at.samples + np.arange(size))

    def _chunk(self, records: np.ndarray, numbers: np.ndarray) -> Chunk:
        epoch = int(numbers[-1]) // self._epoch_samples

        def with_stand_ins(attempts: Mapping[int, int]) -> Chunk:
            replaced = records.copy()
            for row, attempt in attempts.items():
                replaced[row] = self.order.stand_in(int(numbers[row]), attempt)
            return self._chunk(replaced, numbers)

        def stamps(workspace: Workspace) -> np.ndarray:
            found = self._watch(records, epoch, workspace)
            return np.where(self.dataset.stamps_all & (found == UNKNOWN), NO_FILE, found)

        def load(call: Call) -> list[Batch]:
            call.sources = names = self._shown(self.dataset.names.take(records))
            with serving(self._workspace):
                outputs = self._outputs(records, epoch, call)
            outputs = outputs if call.device.type == "cpu" else [b.to(call.device) for b in outputs]
            for batch in outputs:
                batch.sources = self._shown(batch.sources or names)
            return outputs

        return Chunk(
            len(records),
            load,
            take=lambda rows: self._chunk(records[rows], numbers[rows]),
            with_stand_ins=with_stand_ins,
            spares=self.order.spares,
            keys=records,
            stamps=stamps if self._has_images else None,
        )
