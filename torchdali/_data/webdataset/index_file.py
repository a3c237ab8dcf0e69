"""Reads an index from DALI's ``wds2idx``, and compares it with its archive."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from torchdali._data.containers import index_files
from torchdali._data.webdataset import tar
from torchdali._data.webdataset.samples import Component, Sample, joined, split_name
from torchdali._storage import text
from torchdali._storage.contents import Contents, Read

_HEADING = re.compile(r"(v1\.[12])\s+([0-9]{1,18})")
_PLACE = r"\s+([0-9]{1,18})\s+([0-9]{1,18})"
_UNNAMED = re.compile(rf"(\S+){_PLACE}()(?:\s+|\Z)")
_NAMED = re.compile(rf"(\S+){_PLACE}\s+(\S+)(?:\s+|\Z)")
# The index has no quotes, but a name ends in its extension.
_NAMED_WITH_BLANKS = re.compile(rf"(\S.*?){_PLACE}\s+(.*?\1)(?:\s+|\Z)")
_LONGEST_AMBIGUOUS_LINE = 1 << 14
# How many gaps of one size are looked into, and how many in all.
_LOCAL_PROBES, _REMOTE_PROBES = (32, 256), (2, 8)


def _parse(line: str, pattern: re.Pattern[str]) -> list[Component] | None:
    components, position = [], 0
    while position < len(line):
        if (match := pattern.match(line, position)) is None:
            return None
        components.append((match[1], int(match[2]), int(match[3]), match[4]))
        position = match.end()
    return components


def _lines(index: str, archive: Contents | None) -> Iterator[list[Component]]:
    lines = text.filled_lines(text.blocks(index))
    number, line = next(lines, (1, ""))
    if (heading := _HEADING.fullmatch(line)) is None:
        raise text.bad_line(index, number, "v1.1 or v1.2 and the number of samples", line)
    has_names, count, found = heading[1] == "v1.2", int(heading[2]), 0
    for number, line in itertools.islice(lines, count):
        components = _parse(line, _NAMED if has_names else _UNNAMED)
        if components is None and has_names and len(line) < _LONGEST_AMBIGUOUS_LINE:
            components = _parse(line, _NAMED_WITH_BLANKS)
        if components is None:
            fields = "an offset, a size and a name" if has_names else "an offset and a size"
            raise text.bad_line(index, number, f"an extension, {fields} for each component", line)
        for _, offset, size, _ in components:
            if offset % tar.BLOCK or not offset:
                raise text.bad_line(index, number, "offsets of 512, 1024, 1536 and so on", line)
            if archive is not None and offset + size > archive.size:
                raise ValueError(
                    f"{archive.path} is cut off: it ends within the {size} bytes at offset "
                    f"{offset} that line {number} of {index} lists"
                )
        found += 1
        yield components
    if found < count:
        raise ValueError(f"{index} is cut off: it has {found} of its {count} samples")


def _samples(lines: list[list[Component]]) -> Iterator[Sample]:
    for number, components in enumerate(lines):
        if not components[0][3]:
            yield number, components
        elif data := [(parts[0], c) for c in components if (parts := split_name(c[3]))]:
            yield data[0][0], [component for _, component in data]


def _misfit(index: str, archive: Contents, reason: object) -> ValueError:
    return ValueError(f"{index} does not fit {archive.path}: {reason}; leave `index_paths` out")


def _compare_headers(index: str, archive: Contents, read: Read, listed: list[Component]) -> None:
    """Only a few, for an early error. The others are compared when their samples are read."""
    # wds2idx overlooks the extra header of a long name.
    long = (c for c in listed if len(c[3].encode(errors="replace")) > tar.LONGEST_PLAIN_NAME)
    some = sorted({*listed[:1], *itertools.islice(long, 1), *listed[-1:]})
    require_headers(index, archive, read, some)


def require_headers(index: str, archive: Contents, read: Read, listed: Iterable[Component]) -> None:
    for _, offset, size, name in listed:
        if not tar.describes(read(offset - tar.BLOCK, tar.BLOCK), name, size):
            file = name or "file"
            raise _misfit(index, archive, f"it has no {file} of {size} bytes at offset {offset}")


def _gaps(archive: Contents, listed: list[Component]) -> list[list[int]]:
    """Some runs of bytes that the index does not account for, and always the last.

    Folders and extra headers leave many harmless ones of one size, so rare sizes go first.
    """
    offsets, firsts = np.unique(np.array([c[1] for c in listed], np.int64), return_index=True)
    ends = offsets + np.array([c[2] for c in listed], np.int64)[firsts]
    starts = np.append(0, ends + -ends % tar.BLOCK)
    gaps = np.column_stack([starts, np.append(offsets - tar.BLOCK, archive.size)])
    sizes = gaps[:-1, 1] - gaps[:-1, 0]
    distinct, counts = np.unique(sizes[sizes > 0], return_counts=True)
    each, most = _REMOTE_PROBES if archive.descriptor is None else _LOCAL_PROBES
    chosen = [np.flatnonzero(sizes == size)[:each] for size in distinct[counts.argsort()][:most]]
    return gaps[[*sorted([*itertools.chain(*chosen)][:most]), -1]].tolist()


def listed_samples(index: str) -> list[Sample]:
    """Without a look at the archive."""
    return joined([*_samples([*_lines(index, None)])])


def read_index(
    index: str, archive: Contents, wants: Callable[[str], bool], is_partial: bool
) -> list[Sample] | None:
    """The samples that it lists, or None if it cannot serve: ``wds2idx`` leaves links out.

    Args:
        wants: whether files with an extension are read.
    """
    lines, read = [*_lines(index, archive)], archive.reader(scans=False)
    listed = [*itertools.chain(*lines)]
    _compare_headers(index, archive, read, listed)
    omitted, has_links = [], False
    for start, stop in [] if is_partial else _gaps(archive, listed):
        try:
            for name, offset, size, _ in tar.members(archive, read, start, stop):
                if (parts := split_name(name)) and wants(parts[1]):
                    has_links |= size < 0
                    if size >= 0:
                        omitted.append(offset)
                        break
        except ValueError as error:
            raise _misfit(index, archive, error) from None
    index_files.refuse_lone_gap(index, archive.path, omitted)
    return None if has_links and not omitted else joined([*_samples(lines)])
