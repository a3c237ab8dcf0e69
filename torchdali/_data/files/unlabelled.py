"""Finds the files of a data set that has no labels."""

from collections.abc import Iterator, Sequence

from torchdali._data.files import tables
from torchdali._data.files.names import joined
from torchdali._data.files.resolver import Resolver
from torchdali._data.files.walk import Walk, is_no_class, require_no_lost_folders
from torchdali._runtime.strings import StringTable
from torchdali._storage import text

_SPELLINGS = {"*.fits": ("*.fits", "*.fit", "*.fts", "*.fits.gz", "*.fits.fz")}


def in_all_spellings(pattern: str) -> tuple[str, ...]:
    """A reader's default filter, and the other extensions that its format goes by."""
    return _SPELLINGS.get(pattern, (pattern,))


def find_files(root: str, patterns: Sequence[str]) -> StringTable:
    """The files in ``root`` as "./name", then those at any depth below it, in bytewise order."""
    walk = Walk(root, patterns)
    top = walk.look_at("", "./")
    require_no_lost_folders(root, top.others)
    folders = walk.below([name for name in top.subfolders if not is_no_class(name)])
    names = joined([folder.samples for folder in (top, *folders)])
    if not len(names):
        raise walk.nothing_found()
    return names


def _names(opening: tables.Opening, resolver: Resolver) -> Iterator[str]:
    table = opening.titled_table(tables.path_columns)
    if table is None or resolver.has(opening.line):
        for _, line in text.filled_lines(opening.path, opening.lines()):
            yield line[1:-1].replace('""', '"') if line[0] == line[-1] == '"' else line
        return
    assert table.header
    column, width = table.column("path"), len(table.header.cells)
    for row in table.rows:
        if not (column < len(row.cells) <= width and row.cells[column]):
            raise table.bad_row(row, f"{width} field(s), with a file name")
        yield row.cells[column]


def read_names(path: str, file_root: str | None) -> tuple[str, StringTable]:
    """The folder that the names count from, and the names.

    The file has a name on each line, perhaps in double quotes, or is a table with a path column.
    """
    resolver = Resolver(path, file_root)
    with text.open_text(path) as file, text.decoding(path):
        # The file's own bytes, whatever encoding the locale gives to paths.
        found = _names(tables.Opening(path, file), resolver)
        names = StringTable.of(name.encode(errors="surrogateescape") for name in found)
    if not len(names):
        raise ValueError(f"{path} lists no files")
    return resolver.root, resolver.resolve(names)
