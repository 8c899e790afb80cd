"""Tasks without a time limit, which outlast the time that their pilot began with."""

import math
from datetime import timedelta

import pytest

from ccs.launchers import Order
from ccs.launchers.island import submit_order
from tests.campaigns.jobs import AWAIT, results
from tests.harness import FOUR_NODES, wait_for

pytestmark = pytest.mark.slow

ONE_NODE = FOUR_NODES.replace("n[1-4]", "n1").replace("sharing", 'default_time = "8s"\nsharing')


def pilot_of(client, campaign):
    def find():
        pilots = client.campaigns.get(campaign).pilots
        return [it for it in pilots if it.state == "running" and it.job]

    return int(wait_for(find, 90)[0].job)


@pytest.mark.parametrize("options", [[], ["--launcher", "ccs"]])
def test_a_pilot_is_extended_for_its_task_and_then_gives_way(start_island, options):
    island = start_island(ONE_NODE)
    client = island.client()
    script = f"trap 'exit 0' USR1; {AWAIT}; echo done"
    id = island.json("map", "--range", "1-3", *options, "--", "sh", "-c", script)["id"]
    pilot = pilot_of(client, id)
    wait_for(lambda: client.campaigns.get(id).tasks.running == 2)
    other = client.submit(["true"], time="1m")
    wait_for(lambda: client.get(pilot).time_limit >= timedelta(seconds=32), 90)
    (island.workdir / "go").touch()

    assert client.wait(other).state == "completed"
    assert not client.campaigns.wait(id).failures
    assert list(results(island).values()) == ["done\n"] * 3
    first, second, third = (task.tries[0].pilot for task in client.campaigns.tasks(id))
    assert first == second != third


def test_while_nothing_waits_an_extended_pilot_keeps_all_its_cpus_busy(start_island):
    island = start_island(ONE_NODE)
    client = island.client()
    script = "until [ -e go{item} ]; do sleep 0.05; done"
    id = island.json("map", "--range", "1-3", "--", "sh", "-c", script)["id"]
    pilot = pilot_of(client, id)
    wait_for(lambda: client.get(pilot).time_limit >= timedelta(seconds=24), 90)
    for name in ("go2", "go3"):
        (island.workdir / name).touch()
    wait_for(lambda: client.campaigns.get(id).tasks.done == 2, 60)
    (island.workdir / "go1").touch()
    assert not client.campaigns.wait(id).failures


@pytest.mark.parametrize("has_budget", [False, True])
def test_a_pilot_for_tasks_known_to_be_long_is_sure_of_that_time(start_island, has_budget):
    client = start_island(ONE_NODE).client()
    client.access.set_account("lab", cpu_hours=100 if has_budget else math.inf)
    order = Order("p", ["true"], "/", "/dev/null", 3600, 7200, open_ended=True)

    def submit(terms, environment):
        return client.submit(["true"], hold=True, account="lab", **terms).id

    record = client.get(submit_order(order, client.island().partitions, submit))
    assert record.time_limit >= timedelta(hours=1)
    assert record.extend == (None if has_budget else timedelta(seconds=8))
