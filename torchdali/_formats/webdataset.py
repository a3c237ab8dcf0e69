"""Groups the members of a tar archive into WebDataset samples, or reads DALI's index of them."""

import functools
import itertools
import re
from collections.abc import Iterator

from torchdali._formats import storage, tar, text
from torchdali._formats.litter import is_litter_file, is_litter_folder

# The extension, the offset and size in the archive, and the name.
Component = tuple[str, int, int, str]

_HEADING = re.compile(r"(v1\.[12])\s+([0-9]{1,18})")
_PLACE = r"\s+([0-9]{1,18})\s+([0-9]{1,18})"
_UNNAMED = re.compile(rf"(\S+){_PLACE}()(?:\s+|\Z)")
_NAMED = re.compile(rf"(\S+){_PLACE}\s+(\S+)(?:\s+|\Z)")
# The index has no quotes, but a name ends in its extension.
_NAMED_WITH_BLANKS = re.compile(rf"(\S.*?){_PLACE}\s+(.*?\1)(?:\s+|\Z)")
_LONGEST_AMBIGUOUS_LINE = 1 << 14


@functools.lru_cache
def _is_within_litter(folder: str) -> bool:
    return any(map(is_litter_folder, folder.split("/")))


def _is_ignored(folder: str, file: str) -> bool:
    return file[:1] == "." or is_litter_file(file) or _is_within_litter(folder)


def scan_archive(path: str) -> Iterator[list[Component]]:
    """A sample is a run of members whose names agree up to the first dot after the last slash."""
    sample: list[Component] = []
    last = None
    for name, offset, size in tar.members(path):
        folder, _, file = name.rpartition("/")
        stem, _, extension = file.partition(".")
        if not extension or _is_ignored(folder, file):
            continue
        if (folder, stem) != last and sample:
            yield sample
            sample = []
        last = folder, stem
        sample.append((extension, offset, size, name))
    if sample:
        yield sample


def _parse(line: str, pattern: re.Pattern[str]) -> list[Component] | None:
    components, position = [], 0
    while position < len(line):
        if (match := pattern.match(line, position)) is None:
            return None
        components.append((match[1], int(match[2]), int(match[3]), match[4]))
        position = match.end()
    return components


def _is_data(component: Component) -> bool:
    folder, _, file = component[3].rpartition("/")
    # wds2idx gives a name without a dot as its own extension.
    return component[0] not in (file, component[3]) and not _is_ignored(folder, file)


def read_index(index: str, archive: str) -> Iterator[list[Component]]:
    """The samples that a file from DALI's ``wds2idx`` lists."""
    lines, length = text.numbered_lines(index), storage.size_of(archive)
    number, line = next(lines, (1, ""))
    if (heading := _HEADING.fullmatch(line)) is None:
        raise text.bad_line(index, number, "v1.1 or v1.2 and the number of samples", line)
    has_names, count, found = heading[1] == "v1.2", int(heading[2]), 0
    offset = first_long = 0
    for number, line in itertools.islice(lines, count):
        sample = _parse(line, _NAMED if has_names else _UNNAMED)
        if sample is None and has_names and len(line) < _LONGEST_AMBIGUOUS_LINE:
            sample = _parse(line, _NAMED_WITH_BLANKS)
        if sample is None:
            fields = "an offset, a size and a name" if has_names else "an offset and a size"
            raise text.bad_line(index, number, f"an extension, {fields} for each component", line)
        for _, offset, size, name in sample:
            if not first_long and len(name.encode(errors="replace")) > tar.LONGEST_PLAIN_NAME:
                first_long = offset
            if offset % tar.BLOCK or not offset:
                raise text.bad_line(index, number, "offsets of 512, 1024, 1536 and so on", line)
            if offset + size > length:
                raise ValueError(
                    f"{archive} is cut off: it ends within the {size} bytes at offset {offset} "
                    f"that line {number} of {index} lists"
                )
        found += 1
        if sample := [*filter(_is_data, sample)]:
            yield sample
    if found < count:
        raise ValueError(f"{index} is cut off: it has {found} of its {count} samples")
    # Wrong offsets would give wrong bytes without a sign. They come from another archive's index,
    # and from wds2idx, which overlooks the extra header of a long name.
    for start in sorted({first_long, offset} - {0}):
        if not tar.has_file_at(archive, start):
            raise ValueError(
                f"{index} does not fit {archive}, which has no file at offset {start}; "
                "leave `index_paths` out"
            )
