"""How the commands print and end."""

import sys
from collections.abc import Sequence
from typing import TextIO

from torchdali._runtime.redaction import safe_line

# The last two are what a shell reports for SIGINT and SIGPIPE.
CANNOT_WORK, INTERRUPTED, PIPE_CLOSED = 2, 130, 141


class CommandError(Exception):
    """The command cannot do its work. The message is shown without a traceback."""


def say(line: str, stream: TextIO | None = None) -> None:
    """Print exactly one line, whatever the file names in it hold."""
    stream = stream or sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    # A name with an invisible character would look like another file's.
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in safe_line(line))
    print(line.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def say_table(rows: Sequence[Sequence[str]], alignments: str) -> None:
    """A row may have a further cell, which is not padded."""
    widths = [max(len(row[column]) for row in rows) for column in range(len(alignments))]
    for row in rows:
        cells = [f"{c:{a}{w}}" for c, a, w in zip(row, alignments, widths, strict=False)]
        say("  ".join([*cells, *row[len(cells) :]]).rstrip())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
