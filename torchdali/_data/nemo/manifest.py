"""NeMo's manifests: a JSON object on each line, for one utterance."""

import json
import math
import os
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from torchdali._data.files.resolver import Resolver
from torchdali._runtime.strings import StringTable, decode_name
from torchdali._storage import storage
from torchdali._storage.text import as_path, bad_line, blocks, filled_lines
from torchdali._storage.urls import local_path


def _seconds(entry: dict[str, Any], name: str, default: float) -> float:
    """Some tools write numbers in quotes."""
    value = entry.get(name)
    with suppress(TypeError, ValueError, OverflowError):
        seconds = default if value is None else float(value)
        if math.isfinite(seconds) and not isinstance(value, bool):
            return seconds
    raise ValueError(f'a number of seconds as "{name}"')


def _parse(line: str) -> tuple[str, float, float, bytes]:
    """Raises ``ValueError`` with what was expected."""
    try:
        entry = json.loads(line, strict=False)
    except (ValueError, RecursionError):
        entry = None
    if not isinstance(entry, dict):
        raise ValueError("one whole JSON object")
    name, text = entry.get("audio_filepath"), entry.get("text")
    if not isinstance(name, str) or not name or "\0" in name:
        raise ValueError('a path as "audio_filepath"')
    if not isinstance(text, str | None):
        raise ValueError('a string as "text"')
    try:
        encoded = (text or "").encode()
        name = decode_name(as_path(name))
    except UnicodeEncodeError:
        raise ValueError("UTF-8 text") from None
    return name, max(_seconds(entry, "offset", 0), 0), _seconds(entry, "duration", -1), encoded


def _root_of(manifest: str, names: StringTable) -> str:
    """A local manifest's paths count from the working folder, as in DALI, or else from its own."""
    if local_path(manifest) is not None:
        relative = (name for name in names if not (os.path.isabs(name) or storage.is_url(name)))
        first = next(relative, "")
        if os.path.isfile(first) or os.path.isfile(first.replace("\\", "/")):
            return os.getcwd()
    return storage.parent(storage.absolute(manifest))


class Manifest:
    """The entries of some manifests.

    Attributes:
        names: the paths as they are written.
        times: the offset and duration of each entry in seconds. A negative duration means all.
        texts, text_ends: the UTF-8 of all transcripts, and where each ends in that, after a 0.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        times, ends, firsts, texts = array("d"), array("q", [0]), [0], bytearray()

        def names_in(path: str) -> Iterator[str]:
            for number, line in filled_lines(blocks(path)):
                try:
                    name, offset, duration, text = _parse(line)
                except ValueError as error:
                    raise bad_line(path, number, str(error), line) from None
                times.extend((offset, duration))
                texts.extend(text)
                ends.append(len(texts))
                yield name

        tables, self._roots = [], []
        for path in paths:
            names = StringTable.of(names_in(path))
            self._roots.append(root := _root_of(path, names))
            tables.append(Resolver(path, None, root).resolve(names))
            firsts.append(len(ends) - 1)
        self.names = StringTable.joined(tables)
        self.times, self.text_ends = np.array(times).reshape(-1, 2), np.array(ends)
        self.texts, self._firsts = np.frombuffer(texts, np.uint8), np.array(firsts)

    def path(self, entry: int) -> str:
        root = self._roots[self._firsts.searchsorted(entry, "right") - 1]
        return storage.join(root, self.names[entry])

    def first_entries(self, entries: np.ndarray) -> np.ndarray:
        """For each entry, the first of its own manifest."""
        return self._firsts[self._firsts.searchsorted(entries, "right") - 1]
