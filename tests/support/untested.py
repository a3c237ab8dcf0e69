"""A pytest plugin that ends each run with a list of what it did not test."""

import sys
from collections import Counter

import pytest
import torch

from support import public_data


def pytest_addoption(parser):
    parser.addoption(
        "--require-packages",
        action="store_true",
        help="fail the tests that lack a package of the dev extra, instead of skipping them",
    )


def pytest_configure():
    if public_data.FOLDER and (shortfalls := public_data.shortfalls(public_data.FOLDER)):
        raise pytest.UsageError(
            f"$TORCHDALI_TEST_DATA is {public_data.FOLDER}, which has only {', '.join(shortfalls)}"
        )


def pytest_collection_modifyitems(items):
    """Thousands of skips would take time, and hide the few that matter."""
    if not torch.cuda.is_available():
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_for_a_missing_package((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_for_a_missing_package((yield), item.config)


def _reason(report):
    return report.longrepr[2].removeprefix("Skipped: ")


def _fail_for_a_missing_package(report, config):
    if report.skipped and config.getoption("require_packages") and not hasattr(report, "wasxfail"):
        reason = _reason(report)
        is_unobtainable = "'nvidia.dali'" in reason and sys.platform != "linux"
        if reason.startswith("could not import") and not is_unobtainable:
            report.outcome, report.longrepr = "failed", reason
    return report


def pytest_terminal_summary(terminalreporter):
    lines = [public_data.UNTESTED] * (not public_data.FOLDER)
    if not any("plugins" in argument for argument in terminalreporter.config.args):
        lines += ["The plug-ins for other frameworks: they have their own `make` targets."]
    if not torch.cuda.is_available():
        lines += ["The tests marked `gpu`: there is no CUDA device."]
    skips = Counter(
        (_reason(report), "test" if isinstance(report, pytest.TestReport) else "whole file")
        for report in terminalreporter.stats.get("skipped", [])
    )
    lines += [f"{count} {kind}(s): {reason}" for (reason, kind), count in skips.most_common()]
    if lines:
        terminalreporter.section("not tested", yellow=True)
        for line in lines:
            terminalreporter.line(line)
