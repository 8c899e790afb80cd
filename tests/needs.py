"""What some tests need beyond a fresh machine, and the rule that CI skips nothing else."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

_NOT_SHIPPED = "needs what a checkout may lack:"


def need(condition: object, reason: str) -> None:
    """Skip the test unless `condition` holds. In CI, `fail_if_skipped` makes that a failure."""
    if not condition:
        pytest.skip(f"needs {reason}")


def real_data(name: str) -> Path:
    """Return a directory of real data beside the checkout. Without it, even CI skips the test."""
    directory = Path(__file__).parents[2] / "shared" / name
    if not directory.is_dir():
        pytest.skip(f"{_NOT_SHIPPED} the real data in {directory}")
    return directory


def source_of(commit: str) -> bytes:
    """Return a tar file of that commit. In a shallow clone, even CI skips the test."""
    need(shutil.which("git"), "git")
    root = Path(__file__).parents[1]
    archive = subprocess.run(["git", "-C", root, "archive", commit], capture_output=True)
    if archive.returncode:
        pytest.skip(f"{_NOT_SHIPPED} commit {commit[:7]} in the git history")
    return archive.stdout


def fail_if_skipped(report: pytest.TestReport | pytest.CollectReport) -> None:
    """In CI, turn a skip of any kind, or an expected failure, into a failure."""
    if report.skipped and os.environ.get("CI") and _NOT_SHIPPED not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"CI may skip nothing: {report.longrepr}"
        vars(report).pop("wasxfail", None)  # pytest would not count the failure.
