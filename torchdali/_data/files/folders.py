"""Finds the files of a data set in its folders."""

import itertools
import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from torchdali._data.files.globs import matching
from torchdali._data.files.litter import is_document
from torchdali._data.files.walk import Folder, Walk, is_no_class, require_no_lost_folders
from torchdali._image.decode import router
from torchdali._runtime.redaction import warn
from torchdali._runtime.strings import StringTable


def _filters(extensions: str) -> tuple[str, ...]:
    return tuple(f"*.{extension}" for extension in extensions.split())


IMAGE_FILTERS = tuple(f"*.{extension}" for each in router.FORMATS for extension in each.extensions)
# A GIF among the frames of a film is an animation of them.
_FRAME_FILTERS = tuple(pattern for pattern in IMAGE_FILTERS if pattern != "*.gif")
AUDIO_FILTERS = _filters("flac ogg oga opus wav mp3 aif aiff aifc au caf w64 rf64 sph")
MEDIA_FILTERS = IMAGE_FILTERS + AUDIO_FILTERS
# A folder of these beside the classes holds ground truth, features or weights, and is no class.
_ARRAY_FILTERS = _filters("mat npy npz pkl pickle h5 parquet bin pt pth ckpt")
_Test = Callable[[str], bool]


@dataclass
class FileIndex:
    """Names relative to ``root`` (or absolute), with a label each.

    Attributes:
        classes: the folder of each label, if the labels come from folders.
    """

    root: str
    names: StringTable
    labels: np.ndarray
    classes: list[str] | None = None


def scan_folders(
    walk: Walk, dir_filters: Sequence[str] | None = None, endings: tuple[str, ...] = ()
) -> FileIndex:
    """The files at any depth in each subfolder of the root, labelled by that subfolder.

    If no subfolder has samples, the files in the root itself are taken, with label 0. ``endings``
    tell samples from the other files that the filters let through.
    """
    top, classes, folders = _scan(walk, dir_filters, endings)
    ranks = {name: label for label, name in enumerate(classes)}
    labels = np.array([ranks[folder.top] for folder in folders], np.int32)
    if last := classes[labels[-1]]:
        counted = walk.matching(top.subfolders, tuple(dir_filters or "*"))
        _warn_of_renumbering(walk.root, counted, classes, last)
    return _index(walk.root, folders, labels, classes)


def scan_streams(root: str) -> FileIndex:
    """The frames under ``root``. Those of each folder, however deep, have a label of their own."""
    *_, folders = _scan(Walk(root, _FRAME_FILTERS), None, ())
    return _index(root, folders, np.arange(len(folders), dtype=np.int32), None)


def find_files(root: str, patterns: Sequence[str]) -> StringTable:
    """The files in ``root`` as "./name", then those at any depth below it, in bytewise order."""
    walk = Walk(root, patterns)
    if not len(names := walk.all_files("./")):
        raise walk.nothing_found()
    return names


def _index(
    root: str, folders: list[Folder], labels: np.ndarray, classes: list[str] | None
) -> FileIndex:
    tables = [folder.samples for folder in folders]
    return FileIndex(root, StringTable.joined(tables), labels.repeat([*map(len, tables)]), classes)


def _scan(
    walk: Walk, dir_filters: Sequence[str] | None, endings: tuple[str, ...]
) -> tuple[Folder, list[str], list[Folder]]:
    """The root, the classes, and the folders that have the samples."""
    root, top, patterns = walk.root, walk.look_at(""), tuple(dir_filters or "*")
    # With the filter "*", a link that has lost its folder is among the samples.
    takes_all = "*" in walk.patterns
    loose = [*top.others, *(top.samples if takes_all and top.subfolders else ())]
    require_no_lost_folders(root, walk.matching(loose, patterns))
    # As in a shell, a hidden folder only matches a pattern that asks for one.
    explicit = tuple(filter(is_no_class, patterns))
    asked_for = walk.matching(top.subfolders, explicit) if explicit else []
    classes = walk.matching(top.subfolders, patterns)
    classes = [name for name in classes if not is_no_class(name) or name in asked_for]
    folders = walk.below(classes)
    # Whoever narrows the filters down means to leave files out.
    takes_any_image = {*_FRAME_FILTERS} <= {*walk.patterns}

    def is_sample(name: str) -> bool:
        return name.lower().endswith(endings) if endings else not (takes_all and is_document(name))

    if dir_filters is None and _is_flat(root, top, folders, is_sample):
        if takes_any_image or endings:
            _require_no_strays(root, top, folders, is_sample)
        classes, folders = [""], [top]
    if not (filled := [folder for folder in folders if len(folder.samples)]):
        raise walk.nothing_found()
    if takes_any_image:
        if dir_filters is None:
            _require_no_unread_class(root, folders)
        _warn_of_other_kinds(root, folders)
    return top, classes, filled


def _is_flat(root: str, top: Folder, folders: list[Folder], is_sample: _Test) -> bool:
    """Whether the root's own files are the data set, and not those in its subfolders."""
    if not (filled := [folder for folder in folders if len(folder.samples)]):
        return len(top.samples) > 0
    if not (loose := [*filter(is_sample, top.samples)]):
        return False
    # Counting can stop where the loose files are clearly few.
    classes = len({folder.top for folder in filled})
    names = filter(is_sample, itertools.chain.from_iterable(f.samples for f in filled))
    if not (nested := [*itertools.islice(names, len(loose) * classes + 1)]):
        return True
    if len(loose) > 1 and (classes == 1 or len(nested) <= len(loose) * classes):
        raise ValueError(
            f"{root} has {len(loose)} samples of its own, such as {loose[0]!r}, and others in "
            f"subfolders, such as {nested[0]!r}, so it is unclear which are the data set. Move one "
            "kind away, or name the files in `file_list` or the classes in `dir_filters`"
        )
    warn(
        f"{len(loose)} file(s) in {root}, such as {loose[0]!r}, lie in no subfolder, so they "
        "belong to no class and are not read"
    )
    return False


def _require_no_strays(root: str, top: Folder, folders: list[Folder], is_sample: _Test) -> None:
    """A preview must not pass for a data set that is of a kind which the filters do not take."""
    others = [name for folder in folders for name in (*folder.others, *folder.samples)]
    if not (others := [name for name in others if not is_document(name)]):
        return
    loose = [*filter(is_sample, top.samples)]
    # Masks, depth maps and extracted frames are named after their sample.
    if 0 < len(loose) < len(others) and _stems(loose).isdisjoint(_parts(others)):
        raise ValueError(
            f"the subfolders of {root} have {len(others)} files of a kind that is not read, such "
            f"as {others[0]!r}, and only {len(loose)} file(s) beside them would be, such as "
            f"{loose[0]!r}. Say which are meant with `file_filters` or `file_list`"
        )


def _stems(names: Iterable[str]) -> set[str]:
    return {posixpath.splitext(name)[0] for name in names}


def _parts(names: list[str]) -> set[str]:
    """The folders and stems in these names, also without an ending such as "_mask"."""
    parts = _stems(part for name in names for part in name.split("/"))
    return parts | {part.rpartition("_")[0] for part in parts}


def _require_no_unread_class(root: str, folders: list[Folder]) -> None:
    read = {folder.top for folder in folders if len(folder.samples)}
    for folder in folders:
        others = [] if folder.top in read else [*folder.others]
        if unknown := {*others}.difference(matching(others, _ARRAY_FILTERS, False)):
            raise ValueError(
                f"no file of the class {folder.top!r} in {root} has the extension of a known "
                f"format, such as {min(unknown)!r}. Take them with `file_filters`, or name the "
                "classes in `dir_filters`"
            )


def _warn_of_other_kinds(root: str, folders: list[Folder]) -> None:
    lost: list[str] = []
    for folder in folders:
        if len(folder.others):
            companions = _stems(folder.samples)
            lost += [n for n in folder.others if posixpath.splitext(n)[0] not in companions]
    if lost:
        warn(
            f"{len(lost)} file(s) in {root}, such as {lost[0]!r}, are not read, because their "
            "extension is not that of a known format"
        )


def _warn_of_renumbering(root: str, folders: list[str], classes: list[str], last: str) -> None:
    """DALI gives a label to each of ``folders``. ``last`` is the last class that has files."""
    if litter := sorted({*folders[: folders.index(last)]} - {*classes}):
        warn(
            f"{', '.join(litter)} in {root} is not taken as a class. DALI would count it, and "
            f"give {last!r} the label {folders.index(last)} in place of {classes.index(last)}"
        )
