"""Finds the files that folders and patterns stand for."""

import re
from collections.abc import Callable, Sequence

from torchdali._data.files.globs import matching
from torchdali._data.files.walk import Folder, Walk, sorted_bytewise
from torchdali._storage import storage, urls

_SPLIT = re.compile(r"(?<![a-z])(train|test|val)(?:ing|id|idation)?(?![a-z])")


def _is_data(name: str) -> bool:
    """Spark and others keep their own files under such names."""
    return not name.startswith((".", "_"))


class _DataWalk(Walk):
    def look_at(self, path: str, root_prefix: str = "") -> Folder:
        folder = super().look_at(path, root_prefix)
        if "_delta_log" in folder.subfolders:
            raise ValueError(
                f"{self.root} holds a Delta table, whose folder also has the rows that were "
                "deleted; give the table's current files"
            )
        return folder._replace(subfolders=[*filter(_is_data, folder.subfolders)])


def files_under(root: str, extensions: tuple[str, ...], *unwanted_starts: str) -> list[str]:
    """At any depth. To train on a test set by accident would go unnoticed, so that is refused."""
    found = _DataWalk(root, [f"*{extension}" for extension in extensions]).all_files()
    names = [
        name
        for name in found
        if _is_data(own := name.rpartition("/")[2]) and not own.startswith(unwanted_starts)
    ]
    of_split = {tuple(_SPLIT.findall(name.lower())): name for name in names}
    if len(examples := [name for splits, name in of_split.items() if splits]) > 1:
        raise ValueError(
            f"{root} seems to hold several splits, such as {examples[0]} and {examples[1]}; give "
            "the files of one, for example as a pattern that ends in /train-*"
        )
    return [storage.join(root, name) for name in names]


def file_in(folder: str, name: str, listed_in: str) -> str:
    """A data set's own index must not lead to other files of the user's."""
    if not isinstance(name, str) or re.search(r"^[/\\]|:|(^|[/\\])\.\.([/\\]|$)", name):
        raise ValueError(f"{listed_in} lists {name!r:.200}, which is not a file in its folder")
    return storage.join(folder, name)


def _matches(pattern: str) -> list[str]:
    folder = storage.parent(pattern)
    names = [*filter(_is_data, storage.files_and_folders(folder or ".")[0])]
    chosen = matching(sorted_bytewise(names), (urls.file_name(pattern),), case_sensitive=True)
    return [storage.join(folder, name) for name in chosen]


def expand(
    paths: Sequence[str], extension: str, in_folder: Callable[[str], list[str]]
) -> list[str]:
    """Each path is a file, a folder, or a pattern with a ``*`` in its last part."""

    def files_of(path: str) -> list[str]:
        name, is_url = urls.file_name(path), storage.is_url(path)
        if "*" in name and (is_url or not storage.exists(path)):
            found = _matches(path)
        # To ask about each of many files would take long.
        elif is_url and len(paths) > 1 and name.endswith(extension):
            found = [path]
        else:
            found = in_folder(path) if path.endswith("/") or storage.is_folder(path) else [path]
        if not found:
            raise ValueError(f"no {extension} file was found for {path}")
        return found

    return [file for path in paths for file in files_of(path)]
