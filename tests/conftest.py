import contextlib
import os
import pwd
import signal
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.harness import CCS, LiveIsland, as_user, install_into
from tests.needs import fail_if_skipped, need


def pytest_configure() -> None:
    # A shell's & ignores SIGINT, and every process that a test starts would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.getoption("loadscopereorder", True):
        # The guest takes longest, and so starts first. The rest is in xdist's usual order.
        tests = Counter(item.path for item in items)
        items.sort(key=lambda item: (item.path.parent.name != "guest", -tests[item.path]))
    for item in items:
        if item.get_closest_marker("slow") and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(600))


def pytest_runtest_setup(item: pytest.Item) -> None:
    wanted = os.environ.get("CI") or item.config.getoption("markexpr")
    if item.get_closest_marker("slow") and not wanted:
        pytest.skip("slow: set CI=1, or pass -m slow")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    fail_if_skipped(report := (yield))
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    fail_if_skipped(report := (yield))
    return report


def _islands(directories: pytest.TempPathFactory) -> Iterator[Callable[..., LiveIsland]]:
    islands: list[LiveIsland] = []

    def start(config_text: str | None = None, *, up: bool = True) -> LiveIsland:
        island = LiveIsland(directories.mktemp("island"))
        islands.append(island)
        if up:
            island.up(config_text)
        return island

    yield start
    for island in islands:
        island.destroy()


@pytest.fixture
def start_island(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., LiveIsland]]:
    """`start_island(config_text=None, up=True)`. All its processes end with the test."""
    yield from _islands(tmp_path_factory)


@pytest.fixture(scope="module")
def start_module_island(
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[Callable[..., LiveIsland]]:
    """Like `start_island`, for an island that the tests of one module share."""
    yield from _islands(tmp_path_factory)


@pytest.fixture(scope="session")
def unix_users() -> Iterator[list[pwd.struct_passwd]]:
    """Two real users, each with a home and a group of their own, and a second group in common."""
    need(os.geteuid() == 0, "root, to make Unix users")
    tag = f"ccs{os.getpid()}"
    with contextlib.ExitStack() as stack:
        homes = stack.enter_context(tempfile.TemporaryDirectory(prefix="ccs-homes-"))
        os.chmod(homes, 0o755)
        _change_users("groupadd", tag)
        stack.callback(_change_users, "groupdel", tag)
        yield [stack.enter_context(unix_user(tag + it, homes, "-G", tag)) for it in "ab"]


@contextlib.contextmanager
def unix_user(name: str, homes: str | Path, *options: str) -> Iterator[pwd.struct_passwd]:
    _change_users("useradd", "-m", "-b", str(homes), "-s", "/bin/bash", *options, name)
    try:
        yield pwd.getpwnam(name)
    finally:
        _change_users("userdel", "--force", name)


def _change_users(*command: str) -> None:
    # These programs give up if another of them holds /etc/passwd.
    subprocess.run(["flock", "/run/lock/ccs-test-users", *command], check=True)


@pytest.fixture(scope="session")
def public_bin(unix_users: list[pwd.struct_passwd]) -> Iterator[Path]:
    """A directory with `python` and `ccs` that every user can run, unlike one in root's home."""
    if (
        subprocess.run([*as_user(unix_users[0]), CCS, "--version"], capture_output=True).returncode
        == 0
    ):
        yield Path(CCS).parent
        return
    need(os.path.exists("/usr/bin/python3"), "/usr/bin/python3")
    with tempfile.TemporaryDirectory(prefix="ccs-public-") as directory:
        os.chmod(directory, 0o755)
        yield install_into(Path(directory), "/usr/bin/python3")
