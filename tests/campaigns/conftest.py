import pytest

from tests.harness import FOUR_NODES


@pytest.fixture(scope="module")
def shared_island(start_module_island):
    return start_module_island(FOUR_NODES)


@pytest.fixture
def island(shared_island, tmp_path):
    """Four whole nodes of two CPUs, and a new working directory."""
    shared_island.workdir = tmp_path
    yield shared_island
    client = shared_island.client()
    for campaign in client.campaigns.list():
        client.campaigns.cancel(campaign)
