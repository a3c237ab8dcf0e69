"""Groups the members of a tar archive into WebDataset samples, and picks their components."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Sequence

from torchdali._data.files.litter import is_document, is_litter_file, is_litter_folder
from torchdali._data.webdataset import tar
from torchdali._storage.contents import Contents

# The extension, the offset and size in the archive, and the name. A broken link's size is negative.
Component = tuple[str, int, int, str]
# What the names of a sample's components have in common, and the components.
Sample = tuple[Hashable, list[Component]]

MISSING: Component = ("", 0, 0, "")


@functools.lru_cache
def _data_folder(folder: str) -> str | None:
    return None if any(map(is_litter_folder, folder.split("/"))) else tar.normalised(folder)


def split_name(name: str) -> tuple[tuple[str, str], str] | None:
    """The sample's key and the extension, which follows the first dot. None for what is no data."""
    folder, _, file = name.rpartition("/")
    stem, _, extension = file.partition(".")
    if not stem or not extension or is_litter_file(file) or not (place := _data_folder(folder)):
        return None
    return (place, stem), extension


def joined(runs: list[Sample]) -> list[Sample]:
    """Runs with one key are one sample, unless an extension repeats: keys may be used again."""
    if len({key for key, _ in runs}) == len(runs):
        return runs
    by_key: dict[Hashable, list[Component]] = defaultdict(list)
    for key, components in runs:
        by_key[key] += components
    reused = {key for key, parts in by_key.items() if len({c[0] for c in parts}) < len(parts)}
    return [
        (key, components if key in reused else by_key.pop(key))
        for key, components in runs
        if key in by_key
    ]


def samples_of(members: list[tar.Member]) -> list[Sample]:
    """In the order of their first components."""
    runs: list[Sample] = []
    for name, offset, size, _ in tar.with_links_resolved(members):
        if parts := split_name(name):
            key, extension = parts
            if not runs or runs[-1][0] != key:
                runs.append((key, []))
            runs[-1][1].append((extension, offset, size, name))
    return joined(runs)


def scan_archive(contents: Contents) -> list[Sample]:
    return samples_of([*tar.members(contents, contents.reader())])


def describe(path: str, component: Component) -> str:
    return f"{path}:{component[1]}:{component[3]}"


class Selection:
    """Which component of a sample each output is.

    Args:
        wanted: for each output, its extensions with ";" between them.
        behavior: "empty", "skip" or "error" as in DALI, or "" if the user has not chosen.
        matches_case: None to let another letter case do where a component would be missing.
    """

    def __init__(self, wanted: Sequence[str], behavior: str, matches_case: bool | None) -> None:
        self._wanted, self._behavior = wanted, behavior
        self._fold = str.lower if matches_case is False else str
        self._outputs_of: dict[str, list[int]] = {}
        self._in_any_case: dict[str, list[int]] = {}
        for output, extensions in enumerate(wanted):
            for extension in set(self._fold(extensions).split(";")):
                self._outputs_of.setdefault(extension, []).append(output)
            for extension in set(extensions.lower().split(";")) if matches_case is None else ():
                self._in_any_case.setdefault(extension, []).append(output)

    def wants(self, extension: str) -> bool:
        return self._fold(extension) in self._outputs_of or extension.lower() in self._in_any_case

    def choose(self, path: str, samples: list[Sample]) -> list[Component]:
        """For each sample that is read, a component for each output."""
        chosen: list[Component] = []
        for sample in samples:
            row = [MISSING] * len(self._wanted)
            for component in sample[1]:
                for output in self._outputs_of.get(self._fold(component[0]), ()):
                    self._fill(path, row, output, component)
            if MISSING not in row or self._completes(path, row, sample, samples):
                chosen += row
        return chosen

    def _fill(self, path: str, row: list[Component], output: int, component: Component) -> None:
        if component[2] < 0:
            if self._behavior not in ("empty", "skip"):
                raise ValueError(
                    f"{describe(path, component)} is a link to a file that is not in the archive; "
                    "pack it with `tar --dereference`"
                )
        elif row[output] is MISSING:
            row[output] = component
        elif row[output][1] != component[1]:
            is_copy = row[output][0] == component[0]
            raise ValueError(
                f"{describe(path, row[output])} and {describe(path, component)} both match the "
                f"`ext` {self._wanted[output]!r}; "
                + ("remove the duplicate" if is_copy else "give each extension its own output")
            )

    def _completes(
        self, path: str, row: list[Component], sample: Sample, samples: list[Sample]
    ) -> bool:
        """Deal with a row that lacks a component. Returns whether it is read."""
        key, components = sample
        lacking = [output for output, component in enumerate(row) if component is MISSING]
        for component in components:
            for output in self._in_any_case.get(component[0].lower(), ()):
                if output in lacking and component[0] not in self._outputs_of:
                    self._fill(path, row, output, component)
        if MISSING not in row:
            return True
        if self._behavior == "skip" or all(component[2] < 0 for component in components):
            return False
        if self._behavior == "empty":
            return True
        if not self._behavior and len(lacking) == len(row) and _is_document(components):
            return False
        found = ", ".join(repr(component[0]) for component in components)
        has_duplicate = sum(other == key for other, _ in samples) > 1
        raise ValueError(
            f"the sample at {describe(path, components[0])} has no component with the extension "
            f"{self._wanted[row.index(MISSING)]!r}, only {found:.200}"
            + ", and a duplicate name elsewhere makes its order ambiguous" * has_duplicate
            + '. Correct `ext`, or set `missing_component_behavior` to "skip" or "empty"'
        )


def _is_document(components: list[Component]) -> bool:
    """Such as README.md or labels.csv. The names of samples have numbers in them."""
    file = components[0][3].rpartition("/")[2]
    return len(components) == 1 and is_document(file) and not any(map(str.isdigit, file))
