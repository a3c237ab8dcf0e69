"""The reader of Arrow files, as Hugging Face's datasets saves them. A block is a record batch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from torchdali._data.arrow.columns import arrow, choose_columns, reading
from torchdali._data.arrow.messages import DICTIONARY, RECORD_BATCH, Message, messages
from torchdali._data.arrow.tables import Head, TableReader, Tables
from torchdali._data.containers.reader import as_paths
from torchdali._data.stream.blocks import Damaged
from torchdali._data.stream.paths import expand, file_in, files_under
from torchdali._data.stream.shards import Shards
from torchdali._graph.source import Setup
from torchdali._runtime.limits import too_many_bytes
from torchdali._storage import storage
from torchdali._storage.fetcher import Bytes, Fetcher

_EXTENSIONS = ".arrow", ".arrows", ".feather"


class _ArrowFiles(Tables):
    # It takes a request to find each record batch.
    files_at_once = 32

    def read_head(self, path: str) -> Head:
        read = partial(self.fetcher.peek, path)
        first, *rest = messages(path, self.fetcher.size(path), read)
        preface = read(first.start, first.end)
        with reading(f"the schema of {path}"):
            schema = arrow("ipc").open_stream(preface).schema
        batches = [message for message in rest if message.kind == RECORD_BATCH]
        dictionaries = [message for message in rest if message.kind == DICTIONARY]
        counts = np.array([batch.rows for batch in batches], np.int64)
        sizes = np.array([batch.end - batch.start for batch in batches], np.int64)
        columns = choose_columns(self.wanted, schema, path)
        return Head(columns, counts, sizes, (schema, preface, dictionaries, batches))

    def _read(self, path: str, message: Message) -> Bytes:
        data = self.fetcher.read(path, message.start, message.end)
        starts = (at - message.start for at in message.buffers)
        claim = sum(
            max(int.from_bytes(data[at : at + 8], "little", signed=True), 0) for at in starts
        )
        if claim > (limit := self.limits.max_sample_bytes):
            raise Damaged(too_many_bytes(f"a record batch of {path}", claim, limit))
        return data

    @contextmanager
    def read_block(self, path: str, head: Head, block: int) -> Iterator[Any]:
        pa, ipc = arrow(), arrow("ipc")
        schema, preface, dictionaries, batches = head.details
        needed = [message for message in dictionaries if message.start < batches[block].start]
        parts = [self._read(path, message) for message in (*needed, batches[block])]
        with reading(f"record batch {block} of {path}"):
            if needed:
                batch = ipc.open_stream(b"".join([preface, *parts])).read_next_batch()
            else:
                batch = ipc.read_record_batch(pa.py_buffer(parts[0]), schema)
            batch = batch.select([*dict.fromkeys(column.route[0] for column in head.columns)])
            batch.validate(full=True)  # Its offsets come straight from the file.
            yield [batch]


def _in_folder(folder: str) -> list[str]:
    """``map`` and ``filter`` leave their results beside a data set's own files."""
    if not storage.exists(state := storage.join(folder, "state.json")):
        return files_under(folder, lambda n: n.endswith(_EXTENSIONS) and not n.startswith("cache-"))
    try:
        names = [
            entry["filename"] for entry in json.loads(storage.read_bytes(state))["_data_files"]
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{state} does not list the files of a data set: {error!r}") from None
    return [file_in(folder, name, state) for name in names]


class Arrow(TableReader, path="readers.Arrow"):
    """Streams Arrow files, such as those of Hugging Face's ``save_to_disk``.

    The outputs and the arguments are as in ``readers.parquet``, with record batches in place of
    row groups.
    """

    def shards(self, setup: Setup, fetcher: Fetcher) -> Shards:
        paths = expand(as_paths(self.paths), _EXTENSIONS[0], _in_folder)
        return _ArrowFiles(paths, self, setup, fetcher)
