"""``torchdali check``."""

import sys
from collections import Counter
from contextlib import closing

from tqdm import tqdm  # type: ignore[import-untyped]

from torchdali._cli.check.listing import Given
from torchdali._cli.check.sources import Finding, Verdict
from torchdali._cli.check.workers import examine
from torchdali._cli.terminal import CANNOT_WORK, INTERRUPTED, CommandError, counted, say
from torchdali._runtime.limits import Limits


def _show(findings: list[Finding], bar: tqdm, shown: set[str]) -> None:
    bar.clear()
    for verdict, name, reason in findings:
        if verdict is Verdict.FATAL:
            raise CommandError(reason)
        if verdict is Verdict.BAD:
            say(f"{name}: {reason}")
        elif verdict is Verdict.DOUBTFUL:
            # Each block of a table may give the same one.
            if (warning := f"warning: {name}: {reason}") not in shown:
                shown.add(warning)
                say(warning, sys.stderr)
        elif reason not in shown:
            shown.add(reason)
            say(f"cannot check {name} and its like: {reason}", sys.stderr)


def check(path: str, file_root: str | None, max_pixels: int, workers: int) -> int:
    """Decodes every sample, and lists those that a pipeline would refuse. The exit status is 0 if
    there are none, 1 if there are some, and 2 if the data could not be checked."""
    verdicts: Counter[Verdict] = Counter()
    shown: set[str] = set()
    done, others, is_interrupted = 0, 0, False
    reports = examine([Given(path, file_root)], Limits(max_pixels=max_pixels), workers)
    # A log file keeps every state of the bar.
    pause = 0.1 if sys.stderr.isatty() else 30
    bar = tqdm(total=0, unit=" samples", mininterval=pause, maxinterval=60, miniters=1, delay=1e-9)
    try:
        with bar, closing(reports):
            for report in reports:
                if report.findings:
                    _show(report.findings, bar, shown)
                verdicts.update(finding.verdict for finding in report.findings)
                done, others = done + report.checked, others + report.passed_over
                bar.total += report.discovered
                bar.update(report.checked)
            if done:
                bar.refresh()
    except KeyboardInterrupt:
        is_interrupted = True
    bad, unchecked = verdicts[Verdict.BAD], verdicts[Verdict.UNCHECKED]
    if not (done or is_interrupted):
        raise CommandError(f"{path} holds no images, sounds, videos, arrays or records to check")
    parts = [f"{bad:,} bad of {counted(done - unchecked, 'sample')} checked"]
    parts += [f"{unchecked:,} could not be checked"] * bool(unchecked)
    parts += [f"{counted(others, 'file')} of other kinds passed over"] * bool(others)
    say("interrupted: " * is_interrupted + "; ".join(parts))
    return INTERRUPTED if is_interrupted else 1 if bad else CANNOT_WORK if unchecked else 0
