"""What some tests need beyond a fresh machine."""

import os

import pytest


def need(condition: object, reason: str) -> None:
    """Skip the test unless `condition` holds. In CI nothing may be missing, so there it fails."""
    if not condition and os.environ.get("CI"):
        pytest.fail(f"It needs {reason}.")
    if not condition:
        pytest.skip(f"needs {reason}")
