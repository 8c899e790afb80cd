import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real(pytestconfig: pytest.Config) -> Path:
    """Real logs and reference schedules. They are not ours to ship."""
    directory = pytestconfig.rootpath.parent / "shared"
    if not (directory / "logs").is_dir():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"There are no real logs in {directory}")
    return directory
