"""The units of work of a check, and what they report."""

import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from torchdali._cli.check.decoding import decode, decode_video, media_kind
from torchdali._cli.check.kinds import Kind, kind_by_name
from torchdali._cli.terminal import first_line
from torchdali._data.npy.files import NpyFiles
from torchdali._data.video.files import origin_of
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import OperatorError
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage import storage
from torchdali._storage.batches import WholeFiles, regular


class Verdict(Enum):
    BAD = auto()
    DOUBTFUL = auto()  # A pipeline takes it, with a warning.
    UNCHECKED = auto()  # An extra is missing.
    FATAL = auto()  # There is nothing to go on with.


class Finding(NamedTuple):
    verdict: Verdict
    name: str
    reason: str


@dataclass
class Report:
    """
    Attributes:
        checked, discovered: numbers of samples. A folder or container that is bad counts as one.
        sources: further work.
        good: the samples without a fault, by name.
        seconds: the processor time that the samples took.
    """

    findings: list[Finding] = field(default_factory=list)
    sources: list["Listing | Samples"] = field(default_factory=list)
    checked: int = 0
    discovered: int = 0
    passed_over: int = 0
    good: list[str] = field(default_factory=list)
    seconds: float = 0

    @contextmanager
    def judging(self, name: str) -> Iterator[None]:
        """Turn an error or a warning into a finding."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", UserWarning)
            try:
                yield
            except Exception as error:
                cause = (isinstance(error, OperatorError) and error.__cause__) or error
                verdict = Verdict.UNCHECKED if isinstance(cause, ImportError) else Verdict.BAD
                self.findings.append(Finding(verdict, name, str(cause) or first_line(cause)))
            else:
                self.findings += [Finding(Verdict.DOUBTFUL, name, str(w.message)) for w in caught]

    def add(self, source: "Listing | Samples") -> None:
        self.sources.append(source)
        self.discovered += len(source) if isinstance(source, Samples) else 0


@dataclass
class Listing(ABC):
    """Something that holds samples or further listings."""

    path: str

    @abstractmethod
    def expand(self, report: Report, workspace: Workspace) -> None:
        """Add them to the report. Those that are added before an error are still checked."""

    def examine(self, workspace: Workspace, indices: range, report: Report) -> None:
        with report.judging(self.path):
            self.expand(report, workspace)
        failed = sum(f.verdict in (Verdict.BAD, Verdict.UNCHECKED) for f in report.findings)
        report.checked, report.discovered = failed, report.discovered + failed
        for source in [s for s in report.sources if isinstance(s, Samples) and s.is_private]:
            report.sources.remove(source)
            source.examine(workspace, range(len(source)), report)


class Samples(ABC):
    """Each is judged alone, so a bad one costs no more than a good one."""

    is_remote: bool
    # No other process can read a decompressed copy, so its samples are checked where it is made.
    is_private = False
    most_at_once = 32

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str: ...

    @abstractmethod
    def read(self, index: int, workspace: Workspace) -> Batch: ...

    @abstractmethod
    def verify(self, index: int, contents: Batch, workspace: Workspace) -> None: ...

    def examine(self, workspace: Workspace, indices: range, report: Report) -> None:
        start = time.process_time()
        with ThreadPoolExecutor(len(indices)) as pool:
            early: dict[int, Future[Batch]] = {}
            if self.is_remote:
                early = {index: pool.submit(self.read, index, workspace) for index in indices}
            for index in indices:
                with report.judging(self.name(index)):
                    contents = early.pop(index).result() if early else self.read(index, workspace)
                    self.verify(index, contents, workspace)
                    report.good.append(self.name(index))
        report.checked += len(indices)
        report.seconds += time.process_time() - start


class Files(Samples):
    def __init__(self, paths: Sequence[str]) -> None:
        self._files = WholeFiles("", StringTable.of(paths))
        self.is_remote = not self._files.is_local

    def __len__(self) -> int:
        return len(self._files.names)

    def name(self, index: int) -> str:
        return self._files.names[index]

    def read(self, index: int, workspace: Workspace) -> Batch:
        return self._files.read(slice(index, index + 1), workspace)

    def verify(self, index: int, contents: Batch, workspace: Workspace) -> None:
        if (kind := kind_by_name(self.name(index))) not in (Kind.IMAGE, Kind.AUDIO):
            kind = media_kind(contents)
        decode(kind or Kind.IMAGE, contents, workspace)


class LargeFiles(Files):
    """Videos and arrays, whose readers never hold a whole file."""

    most_at_once = 1

    def examine(self, workspace: Workspace, indices: range, report: Report) -> None:
        report.checked += len(indices)
        for name in map(self.name, indices):
            with report.judging(name):
                path = storage.absolute(regular(name))
                if kind_by_name(name) is Kind.ARRAY:
                    # Any bytes are valid values, so the header and the file's size tell all.
                    NpyFiles([path], workspace)
                else:
                    decode_video(origin_of(path), workspace)
