"""Real jobs without a time limit, on a shared node with GPUs."""

import time

import pytest

from ccs import State
from tests.harness import wait_for
from tests.live.jobs import happenings, lines, shell

pytestmark = pytest.mark.slow

SERVER = """
planning = {kill_grace = "1s"}
partitions = [{name = "main", default_time = "2s"}]
nodes = [{names = "g1", cpus = 4, memory = "4G", gpus = 2, agent = "local"}]
"""
SAVES = "trap 'echo signalled; exit 0' USR1 USR2 TERM; echo up; "
UNTIL_TOLD = SAVES + "until [ -e go ]; do sleep 0.05; done"


def test_an_array_waits_for_itself_and_is_told_so(start_island):
    island = start_island(SERVER)
    client = island.client()
    words = ["--array", "1-4", "--gpus", 1, "--", "sh", "-c", UNTIL_TOLD]
    receipt = island.ccs("submit", *words).stdout
    assert "longer if your jobs 1_1 and 1_2, which have no --time, run on" in receipt
    wait_for(lambda: "promise-broken" in happenings(client, "1_4"), timeout=120)
    assert "1_2, which have no --time" in client.why("1_4").text
    (island.workdir / "go").touch()
    assert client.wait(1).elements == {State.COMPLETED: 4}
    assert [lines(client, f"1_{index}") for index in range(1, 5)] == [["up"]] * 4


def test_a_job_that_makes_way_is_not_signalled_before_and_is_not_completed(start_island):
    client = (island := start_island(SERVER)).client()
    job = shell(
        client,
        SAVES.replace(" TERM", "") + "trap 'exit 0' TERM; sleep 600 & wait",
        gpus=2,
        chdir=island.workdir,
    )
    child = shell(client, "true", after=[job.id], chdir=island.workdir)
    client.reserve(gpus=2, time="1m")
    ended = client.wait(job, timeout=60)
    assert (ended.state, ended.exit_code, lines(client, job)) == (State.TIMEOUT, 0, ["up"])
    assert client.get(child).state is State.CANCELLED


def test_it_outlives_its_limit_while_the_island_is_down(start_island):
    client = (island := start_island(SERVER)).client()
    job = shell(client, UNTIL_TOLD, gpus=2, chdir=island.workdir)
    lines(client, job)
    island.ccs("down", "--keep")
    down = time.time()
    wait_for(lambda: time.time() > down + 5)  # Its limit is at most two steps of 2 s away.
    island.ccs("up")
    wait_for(lambda: client.get(job).end.timestamp() > down + 5)
    (island.workdir / "go").touch()
    assert (client.wait(job).state, lines(client, job)) == (State.COMPLETED, ["up"])


def test_a_job_that_is_stopped_with_the_island_is_not_completed(start_island):
    client = (island := start_island(SERVER)).client()
    job = shell(client, UNTIL_TOLD, time="1h", chdir=island.workdir)
    lines(client, job)
    island.ccs("down", "--keep")
    island.ccs("down", "--kill")
    island.ccs("up")
    ended = client.wait(job)
    assert (ended.state, ended.exit_code) == (State.FAILED, 0)


def test_it_is_extended_until_its_budget_is_used_up(start_island):
    client = (island := start_island(SERVER)).client()
    client.access.set_account("lab", cpu_hours=5 / 3600)
    job = client.wait(shell(client, UNTIL_TOLD, account="lab", chdir=island.workdir), timeout=60)
    assert job.state is State.TIMEOUT
    assert job.open_ended
    assert job.cpu_seconds >= 4
