import pytest

from tests.harness import wait_for


@pytest.fixture
def client(shared_island, monkeypatch, tmp_path):
    """Of the module's island, which it leaves empty. Its jobs run in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    client = shared_island.client()
    yield client
    for record in client.list():
        client.cancel(record)
    wait_for(lambda: not client.list())
