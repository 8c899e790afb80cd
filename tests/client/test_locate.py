import time
from dataclasses import replace

import pytest

import ccs
from ccs.client.locate import known_islands, locate
from ccs.config.client import Entry, write_entry


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.delenv("CCS_HOME", raising=False)
    monkeypatch.delenv("CCS_SERVER", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "ccs").mkdir()
    path = tmp_path / "ccs" / "client.toml"
    path.write_text(
        f'default = "lab"\n[islands]\nlab = "unix:{tmp_path}/lab"\nbig = "unix:{tmp_path}/big"\n'
    )
    return path


def test_an_option_beats_the_environment_which_beats_the_config(config, tmp_path, monkeypatch):
    assert locate().address == f"unix:{tmp_path}/lab"
    monkeypatch.setenv("CCS_SERVER", f"unix:{tmp_path}/other")
    assert locate().address == f"unix:{tmp_path}/other"
    assert locate("big").address == f"unix:{tmp_path}/big"


def test_the_environments_token_goes_to_no_island_that_was_named(config, monkeypatch):
    monkeypatch.setenv("CCS_TOKEN", "ccs_1")
    assert locate().entry.token == "ccs_1"
    assert locate("big").entry.token is locate(server="other:7410").entry.token is None


def test_an_entry_is_added_beside_the_others_and_lends_its_address_its_credentials(config):
    entry = Entry(("a:1", "[::1]:2"), ca="/ca.pem", token='ccs_"1')
    write_entry(config, "the hub", entry)
    assert (locate("the hub").entry, known_islands()) == (entry, ["lab", "big", "the hub"])
    assert locate(server="a:1").entry == replace(entry, addresses=("a:1",))
    assert config.stat().st_mode & 0o777 == 0o600


def test_a_named_island_that_is_away_is_an_error_at_once_and_never_a_personal_one(config):
    began = time.monotonic()
    with ccs.Client() as client:
        assert not client.ensure_island()
        with pytest.raises(ccs.Unreachable, match=r"No island answers at unix:.*/lab"):
            client.list()
    assert time.monotonic() - began < 5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('default = "lab"\n[islands]\nbig = "unix:/b"', "No island is named 'lab'.*There is big"),
        ('default = "lab"\n[islands]\nlab = "head"', "Write HOST:PORT"),
        ('server = "unix:/a"', "has the key 'server'"),
        ("[islands.lab]", "needs its addresses"),
        ("default = lab", "is not TOML.*line 1"),
    ],
)
def test_a_mistake_in_the_client_config_is_named(config, text, cause):
    config.write_text(text)
    with pytest.raises(ccs.InvalidInput, match=cause):
        locate()
