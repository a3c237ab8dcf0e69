"""The ``torchdali`` command."""

import argparse
import math
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torchdali
from torchdali._cli import bench, check, info, run
from torchdali._cli.terminal import CANNOT_WORK, INTERRUPTED, PIPE_CLOSED, CommandError, say
from torchdali._runtime.concurrency.threads import available_cores
from torchdali._runtime.limits import MAX_PIXELS
from torchdali._runtime.redaction import safe_line


def _positive(kind: type) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be positive, but is {text}")
        return value

    return number


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """It may quote a URL, or the names that the shell has put in a pattern's place."""
        super().error(safe_line(message))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("torchdali", description=torchdali.__doc__)
    parser.add_argument("--version", action="version", version=torchdali.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    cores = available_cores()
    count: dict[str, Any] = {"type": _positive(int), "metavar": "N"}

    def command(name: str, action: Callable[..., int], summary: str) -> Callable[..., Any]:
        subparser = commands.add_parser(name, help=summary, description=action.__doc__)
        subparser.set_defaults(action=action)
        return subparser.add_argument

    add = command("check", check.check, "list the bad files of a data set")
    add("path", metavar="PATH", help="a folder, file, file list, container or URL")
    add("--file-root", metavar="DIR", help="where a list's names start (default: its folder)")
    add("--max-pixels", **count, default=MAX_PIXELS, help="per image or frame (%(default)s)")
    add("--workers", **count, default=cores, help="processes (%(default)s)")

    commands.add_parser("run", help="run a DALI or PyTorch program on torchdali, unchanged")
    command("info", info.info, "show versions, and which fast paths work here")

    add = command("bench", bench.bench, "compare loaders on your images")
    add("folder", metavar="DIR", help="images, in subfolders or not")
    add("--seconds", type=_positive(float), default=4, help="timed, per loader (%(default)s)")
    add("--batch-size", **count, help="default: 256 on a GPU and 64 without; less for huge images")
    add("--threads", **count, default=min(cores, 16), help="or workers (%(default)s)")
    add("--cpu", action="store_true", help="leave the GPU out")
    return parser


def _dispatch(argv: Sequence[str] | None) -> int:
    words = sys.argv[1:] if argv is None else [*map(os.fspath, argv)]
    try:
        # All that follows belongs to the user's program, so argparse must not see it.
        if words[:1] == ["run"]:
            return run.run(words[1:], owns_process=argv is None)
        options = vars(_parser().parse_args(words or ["--help"]))
        return options.pop("action")(**options)
    except CommandError as error:
        say(f"torchdali {words[0]}: {error}", sys.stderr)
        return CANNOT_WORK
    except KeyboardInterrupt:
        return INTERRUPTED


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    try:
        return _dispatch(argv)
    except BrokenPipeError:
        # Python flushes both streams at exit, which would fail again.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return PIPE_CLOSED
