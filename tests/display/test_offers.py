"""An offer that starts now still does so when it is taken a little later."""

import json
import re
import shlex
import time

import pytest

from ccs import State
from tests.harness import FOUR_NODES, wait_for
from tests.web.site import Site


@pytest.fixture(scope="module")
def module_island(start_module_island):
    return start_module_island(FOUR_NODES)


@pytest.fixture
def island(module_island):
    """All its nodes are free for 80 minutes."""
    client = module_island.client()
    client.reserve(nodes=4, time="1h", at="+80m")
    yield module_island
    client.withdraw(*client.list())
    wait_for(lambda: not client.list())


def hesitate():
    """Until the gap has shrunk."""
    seen = int(time.time())
    wait_for(lambda: time.time() > seen + 1)


@pytest.mark.parametrize("asked", ["10m..2h", "2h"])
def test_a_command_that_is_offered(island, asked):
    lines = island.ccs("offers", "--nodes", "1", "--time", asked).stdout
    command = re.search(r"from now +ccs (.*)", lines)[1]
    hesitate()
    booked = island.json(*shlex.split(command))
    assert (booked["state"], booked["time_limit"] > 75 * 60) == ("running", True)


def test_an_offer_gives_no_time_limit_to_a_job_that_has_none(island):
    refusal = island.ccs("submit", "--at", "+90m", "--", "true", check=False).stderr
    assert "--time" not in re.search(r"ccs submit .*", refusal)[0]


def test_an_offer_for_a_deadline_can_be_taken(island):
    refusal = island.ccs("submit", "-t2h", "--deadline=+90m", "--", "sleep", "900", check=False)
    command = re.search(r"from now +ccs (.*)", refusal.stderr)[1]
    hesitate()
    assert island.json(*shlex.split(command))["state"] == "running"


def test_a_choice_in_the_form(island):
    site, asked = Site(island), {"command": "sleep 900", "nodes": "1", "time": "10m..2h"}
    offers = site.post("/requests/offers", **asked).text
    choice = json.loads(re.search(r"data-fill='([^']*)'><b>Starts now", offers)[1])
    hesitate()
    job = island.client().get(site.post("/requests", **asked | choice).json()["go"][10:])
    site.stop()
    assert (job.state, job.time_limit.seconds > 75 * 60) == (State.RUNNING, True)
