"""`ls` and `offers` across the islands of a client config."""

import json

import pytest

from ccs.config.client import Entry, write_entry
from tests.harness import FOUR_NODES


@pytest.fixture(scope="module")
def here(start_module_island):
    """It knows "busy", "idle" with half as many nodes, and "away", which does not answer."""
    config = FOUR_NODES.replace('"local"', '"emulated"')
    busy, idle = (start_module_island(config.replace("1-4", it)) for it in ("1-4", "1-2"))
    busy.client().submit(["true"], nodes=4, time="1h", name="wide")
    idle.client().submit(["true"], hold=True, name="later")
    path = busy.workdir / "client.toml"
    for name, address in (("busy", busy.home.path), ("idle", idle.home.path)):
        write_entry(path, name, Entry((str(address),)))
    write_entry(path, "away", Entry((f"unix:{busy.workdir}/nothing",)))
    busy.env["CCS_CLIENT_CONFIG"] = str(path)
    return busy


def test_ls_lists_those_that_answer_and_fails_for_one_that_does_not(here):
    rows = here.ccs("ls", "--island", "idle,busy").stdout.splitlines()
    assert [row.split()[:3] for row in rows[1:]] == [["idle", "1", "later"], ["busy", "1", "wide"]]
    every = here.ccs("ls", "--island", "all", "--json", check=False)
    assert [record["island"] for record in json.loads(every.stdout)] == ["busy", "idle"]
    assert (every.returncode, "away: No island answers" in every.stderr) == (4, True)


def test_offers_begin_with_the_island_that_is_free_soonest(here):
    offers = here.json("offers", "--island", "all", "--nodes", 2, "--time", "1h")
    assert [offer["island"] for offer in offers] == ["idle", "busy"]
    first = here.ccs("offers", "--island", "busy,idle", "-N", 2, "-t", "1h").stdout.splitlines()[0]
    assert "ccs reserve --island idle " in first


def test_an_island_that_is_too_small_comes_last_though_it_is_free(here):
    offers = here.json("offers", "--island", "idle,busy", "--nodes", 4, "--time", "1h")
    assert [(it["island"], it["node_count"]) for it in offers] == [("busy", 4), ("idle", 2)]
