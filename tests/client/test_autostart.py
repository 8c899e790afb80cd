"""`ensure_island` starts the island from a process of its own, and passes on how that went."""

import pytest

import ccs


def test_the_island_is_started_once(start_island):
    with ccs.Client(home=start_island(up=False).home.path) as client:
        assert client.ensure_island()
        assert not client.ensure_island()
        assert client.nodes()


def test_an_error_of_the_start_is_raised_in_the_caller(start_island):
    home = start_island(up=False).home
    home.prepare()
    (home.state / "host").write_text("elsewhere")
    with ccs.Client(home=home.path) as client, pytest.raises(ccs.CcsError) as raised:
        client.ensure_island()
    assert str(raised.value).startswith(f"{home.path} holds the island of the host elsewhere")
