"""Finds out what a path holds."""

import os
import re
from dataclasses import dataclass

from torchdali._cli.check.containers import (
    Archive,
    RecordFile,
    container_by_contents,
    container_by_name,
)
from torchdali._cli.check.kinds import (
    HEAD_BYTES,
    Kind,
    is_named_like_a_shard,
    is_text,
    kind_by_contents,
    kind_by_name,
)
from torchdali._cli.check.sources import Files, Finding, LargeFiles, Listing, Report, Verdict
from torchdali._cli.check.tables import Mds, is_mds_shard
from torchdali._data.files import tables
from torchdali._data.files.lists import read_file_list, read_names
from torchdali._data.files.litter import without_litter
from torchdali._data.files.walk import is_lost_folder, is_no_class, leads_back, sorted_bytewise
from torchdali._data.mds.index import INDEX
from torchdali._data.tfrecord.index import TFRecordIndex
from torchdali._data.video.lists import read_video_list
from torchdali._runtime.workspace import Workspace
from torchdali._storage import storage, text, urls
from torchdali._storage.batches import regular
from torchdali._storage.urls import file_name

# A worker is sent a whole source, so long lists are cut up.
_NAMES_AT_ONCE = 4096
_LIST_ENDINGS = ".txt", ".csv", ".tsv", ".lst", ".list"


def folder_contents(folder: str) -> tuple[list[str], list[str]]:
    """The paths of its files and subfolders, without litter and links that lead back up."""
    files, names = storage.files_and_folders(folder)
    folders = [storage.join(folder, n) for n in sorted_bytewise(names) if not is_no_class(n)]
    return (
        [storage.join(folder, name) for name in sorted_bytewise(without_litter(files))],
        [path for path in folders if not leads_back(path)],
    )


def _is_folder(path: str) -> bool:
    if not storage.is_url(path):
        return os.path.isdir(path)
    # To fsspec, whatever a web server answers for is a folder.
    if (url := urls.parse(path)) and url.protocol in urls.WEB:
        return "." not in file_name(path) and not is_named_like_a_shard(path)
    return storage.is_folder(path)


def _is_data(path: str) -> bool:
    return bool(kind_by_name(path) or container_by_name(path))


def _add_files(report: Report, paths: list[str]) -> None:
    groups: dict[type[Files], list[str]] = {Files: [], LargeFiles: []}
    for path in paths:
        if container := container_by_name(path):
            report.add(container)
        else:
            is_large = kind_by_name(path) in (Kind.VIDEO, Kind.ARRAY)
            groups[LargeFiles if is_large else Files].append(path)
    for source, group in groups.items():
        for start in range(0, len(group), _NAMES_AT_ONCE):
            report.add(source(group[start : start + _NAMES_AT_ONCE]))


class Folder(Listing):
    def expand(self, report: Report, workspace: Workspace) -> None:
        files, folders = folder_contents(self.path)
        known = []
        # The index also knows of the shards that are missing.
        if any(map(is_mds_shard, files)):
            report.add(Mds(storage.join(self.path, INDEX)))
            files = [path for path in files if not is_mds_shard(path) and file_name(path) != INDEX]
        for path in files:
            if is_named_like_a_shard(path):
                report.add(_Shard(path))
            elif file_name(path)[0] != "." and is_lost_folder(path):
                report.findings.append(Finding(Verdict.BAD, path, "it is a broken link"))
            elif not _is_data(path):
                report.passed_over += 1
            elif file_name(path) != "lock.mdb":
                known.append(path)
        _add_files(report, known)
        for path in folders:
            report.add(Folder(path))


class _Shard(Listing):
    """TFRecord files are named so, but their indexes may be too."""

    def expand(self, report: Report, workspace: Workspace) -> None:
        if (head := storage.read_bytes(regular(self.path), 0, HEAD_BYTES)) and is_text(head):
            report.passed_over += 1
        else:
            report.add(RecordFile(self.path, TFRecordIndex))


def _listed_paths(path: str, root: str | None) -> list[str]:
    """Each reader has its own format, and the first lines tell whose list this is."""
    file = tables.ListFile(path)
    table = file.titled_table(tables.path_columns)
    lines = [line for _, line in text.filled_lines([file.head])]
    kinds = {*map(kind_by_name, re.split(r'[\s,;|"]+', " ".join(lines)))}
    if table and table.header:
        has_labels = bool(tables.label_columns(table.header.cells))
    else:
        has_labels = not all(_is_data(line.rstrip('"')) for line in lines[:2])
    if not has_labels:
        folder, names = read_names(path, root)
    elif Kind.VIDEO in kinds and Kind.IMAGE not in kinds:
        return [*dict.fromkeys(entry.path for entry in read_video_list(path, None, root))]
    else:
        index = read_file_list(path, root)
        folder, names = index.root, index.names
    return [*dict.fromkeys(storage.join(folder, name) for name in names)]


@dataclass
class Given(Listing):
    """The path that the user named."""

    file_root: str | None

    def expand(self, report: Report, workspace: Workspace) -> None:
        try:
            self._expand(report, workspace)
        except Exception as error:
            reason = str(error) if self.path in str(error) else f"{self.path}: {error}"
            report.findings.append(Finding(Verdict.FATAL, self.path, reason))

    def _expand(self, report: Report, workspace: Workspace) -> None:
        path, is_url = self.path, storage.is_url(self.path)
        if not storage.exists(path):
            raise FileNotFoundError(f"{path} does not exist")
        if _is_folder(path):
            Folder(path).expand(report, workspace)
        elif _is_data(path):
            _add_files(report, [path])
        elif not (is_url or os.path.isfile(path)):
            raise ValueError(f"{path} is neither a file nor a folder")
        else:
            head = storage.read_bytes(path, 0, HEAD_BYTES)
            name, kind = file_name(path).lower(), kind_by_contents(head)
            container = None if kind else container_by_contents(path, head)
            container = Archive(path) if re.search(r"\.tar\.\w+\Z", name) else container
            if name.endswith(_LIST_ENDINGS) or (not (kind or container) and is_text(head)):
                return _add_files(report, _listed_paths(path, self.file_root))
            if container:
                report.add(container)
            elif is_named_like_a_shard(path):
                report.add(_Shard(path))
            else:
                report.add(LargeFiles([path]) if kind is Kind.VIDEO else Files([path]))
        if self.file_root is not None:
            raise ValueError(f"--file-root is for file lists, and {path} is none")
