"""Finds the files of a data set that has no labels."""

from torchdali._core.strings import StringTable
from torchdali._formats import storage
from torchdali._formats.folders import is_no_class, matching, sorted_bytewise
from torchdali._formats.litter import without_litter
from torchdali._formats.names import joined, prefixed, with_slashes
from torchdali._formats.text import numbered_lines


def find_files(root: str, pattern: str) -> StringTable:
    """The files in ``root`` as "./name", then those one level below it, in bytewise order."""

    def wanted(folder: str, files: list[str]) -> StringTable:
        names = without_litter(matching(files, (pattern,), case_sensitive=False))
        return prefixed(f"{folder}/", sorted_bytewise(names))

    def wanted_in(folder: str) -> StringTable:
        return wanted(folder, storage.files_and_folders(storage.join(root, folder))[0])

    loose, folders = storage.files_and_folders(root)
    folders = [folder for folder in sorted_bytewise(folders) if not is_no_class(folder)]
    names = joined([wanted(".", loose), *storage.map_over([root], wanted_in, folders)])
    if not len(names):
        raise FileNotFoundError(
            f"no files found in {root} or one level below it that match {pattern}"
        )
    return names


def read_names(path: str, root: str) -> StringTable:
    """The names in a text file with one on each line, which may be in double quotes."""

    def name_in(line: str) -> bytes:
        name = line[1:-1].replace('""', '"') if line[0] == line[-1] == '"' else line
        # The file's own bytes, whatever encoding the locale gives to paths.
        return name.encode(errors="surrogateescape")

    if not len(names := StringTable.of(name_in(line) for _, line in numbered_lines(path))):
        raise ValueError(f"{path} lists no files")
    return with_slashes(names, root)
