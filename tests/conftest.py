import os
from collections.abc import Callable, Iterator

import pytest

from tests.harness import LiveIsland


def pytest_runtest_setup(item: pytest.Item) -> None:
    wanted = os.environ.get("CI") or item.config.getoption("markexpr")
    if item.get_closest_marker("slow") and not wanted:
        pytest.skip("slow: set CI=1, or pass -m slow")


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
