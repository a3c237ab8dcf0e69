"""The reader of Arrow files, as Hugging Face's datasets saves them."""

import functools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from torchdali._data.arrow.columns import arrow, choose_columns, reading
from torchdali._data.arrow.messages import DICTIONARY, RECORD_BATCH, Message, messages
from torchdali._data.arrow.tables import Head, TableReader, Tables
from torchdali._data.containers.reader import as_paths
from torchdali._data.stream.blocks import Cells, Damaged
from torchdali._data.stream.paths import expand, file_in, files_under
from torchdali._data.stream.shards import Shards
from torchdali._graph.source import Setup
from torchdali._runtime.limits import too_many_bytes
from torchdali._storage import storage
from torchdali._storage.fetcher import Fetcher
from torchdali._storage.stores.resource import Bytes

EXTENSIONS = ".arrow", ".arrows", ".feather"


class ArrowFiles(Tables):
    # It takes a request to find each record batch.
    files_at_once = 32

    def read_head(self, path: str) -> Head:
        read = functools.partial(self.fetcher.peek, path)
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

    def _require_small(self, path: str, message: Message, data: Bytes) -> None:
        starts = (at - message.start for at in message.buffers)
        claims = (int.from_bytes(data[at : at + 8], "little", signed=True) for at in starts)
        if (claim := sum(max(own, 0) for own in claims)) > (limit := self.limits.max_sample_bytes):
            raise Damaged(too_many_bytes(f"a record batch of {path}", claim, limit))

    def read_block(self, path: str, head: Head, parts: list[int]) -> tuple[list[Cells], int]:
        pa, ipc = arrow(), arrow("ipc")
        schema, preface, dictionaries, batches = head.details
        start, end = batches[parts[0]].start, batches[parts[-1]].end
        held = memoryview(self.fetcher.read(path, start, end))

        @functools.cache
        def read(message: Message) -> Bytes:
            if message.start < start:
                data = self.fetcher.read(path, message.start, message.end)
            else:
                data = held[message.start - start : message.end - start]
            self._require_small(path, message, data)
            return data

        def open_part(part: int) -> Iterator[Any]:
            needed = [read(other) for other in dictionaries if other.start < batches[part].start]
            data = read(batches[part])
            with reading(f"record batch {part} of {path}"):
                if needed:
                    batch = ipc.open_stream(b"".join([preface, *needed, data])).read_next_batch()
                else:
                    batch = ipc.read_record_batch(pa.py_buffer(data), schema)
                batch = batch.select([*dict.fromkeys(column.route[0] for column in head.columns)])
                batch.validate(full=True)  # Its offsets come straight from the file.
            yield batch

        return self.from_batches(path, head, parts, head.columns, open_part)


def _in_folder(folder: str) -> list[str]:
    """``map`` and ``filter`` leave their results beside a data set's own files."""
    if not storage.exists(state := storage.join(folder, "state.json")):
        return files_under(folder, EXTENSIONS, "cache-")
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
        paths = expand(as_paths(self.paths), EXTENSIONS[0], _in_folder)
        return self.tables(ArrowFiles, paths, setup, fetcher)
