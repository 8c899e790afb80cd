"""Expected starts, advice and the recommendation, from an island's own history."""

import json
import os
import re
import signal
from datetime import timedelta

import pytest

from ccs.display import wording
from tests.harness import FOUR_NODES, wait_for

pytestmark = pytest.mark.slow

HOUR = timedelta(hours=1)

AN_HOUR_A_RUN = """
class AnHourARun:
    runs = 0

    def learn(self, run):
        self.runs += 1

    def patience(self, request):
        return 3600 * self.runs

    def order(self, waiting, now):
        return waiting
"""


@pytest.fixture(scope="module")
def island(start_module_island):
    """Jobs of one and of four nodes have asked for 5 h, and have ended at once. One failed."""
    island = start_module_island(FOUR_NODES.replace("fcfs", "balanced"))
    client = island.client()
    for nodes in 1, 1, 1, 4:
        job = client.submit(["true"], nodes=nodes, time="5h", chdir=island.workdir)
        client.wait(job.id, timeout=60)
    failure = client.submit(["false"], nodes=1, time="5h", chdir=island.workdir)
    client.wait(failure.id, timeout=60)
    return island


@pytest.fixture
def client(island):
    yield (client := island.client())
    for record in reversed(client.list()):
        client.cancel(record.id)
    wait_for(lambda: not client.list())


def test_a_job_is_expected_long_before_its_promise(island, client):
    reservation = client.reserve(nodes=4, time="1h")
    first, second = (client.submit(["true"], nodes=4, time="5h", guarantee=True) for _ in range(2))
    assert second.promised_start > reservation.end + 5 * HOUR

    def has_a_forecast():
        record = client.get(second.id)
        return record if record.expected_start < reservation.end + HOUR / 4 else None

    record = wait_for(has_a_forecast)
    assert first.expected_start
    assert record.expected_start >= reservation.end
    earliest, latest = record.expected_range
    assert earliest <= record.expected_start <= latest <= record.promised_start
    assert record.expected_start < record.expected_end < record.expected_start + HOUR / 4
    assert client.get(reservation.id).expected_start is None

    before = island.pids()["access"]
    os.kill(before, signal.SIGKILL)
    wait_for(lambda: island.pids().get("access", before) != before)
    wait_for(has_a_forecast)


def test_every_command_tells_the_same_two_starts_and_not_the_slots(island, client):
    client.reserve(nodes=4, time="1h")
    array = client.submit(["true"], nodes=4, time="5h", array=range(6), guarantee=True)
    job, unpromised = client.get(f"{array.id}_5").id, client.submit(["true"], nodes=4, time="5h").id
    wait_for(lambda: (it := client.get(job)).probable_start < it.latest_start - 20 * HOUR)
    record = client.get(job)
    latest = re.escape(wording.clock(record.latest_start, exact=True))
    both = rf"probably (tomorrow )?\d\d:\d\d \(in 6\d min\),? +(at the latest )?{latest}"
    for command in ("ls", job), ("show", job), ("why", job), ("alter", job, "--name", "x"):
        assert re.search(both, island.ccs(*command).stdout), command
    assert re.search(both, island.ccs("wait", "--timeout", "1s", job, check=False).stderr)
    (document,) = island.json("ls", job)
    assert document["latest_start"] == document["promised_start"] > document["probable_start"]

    record = client.get(unpromised)
    assert record.latest_start is None
    for command in "ls", "show", "why":
        text = island.ccs(command, unpromised).stdout.split("In its way")[0]
        assert "no promise" in text
        assert wording.clock(record.start) not in text
    client.cancel(array)


def test_a_forecast_does_not_wait_for_work_that_would_be_preempted(start_island):
    qos = '\n[[qos]]\nname = "idle"\npreemptible = true\n'
    client = (island := start_island(FOUR_NODES + qos)).client()
    for _ in range(3):
        client.wait(client.submit(["true"], nodes=4, time="5h", chdir=island.workdir).id)
    client.wait(client.submit(["sleep", "600"], nodes=3, time="1d", qos="idle").id, start=True)
    client.reserve(nodes=1, time="1h")
    first, second = (client.submit(["true"], nodes=4, time="5h").id for _ in range(2))
    wait_for(lambda: client.get(second).probable_start < client.get(first).latest_start + HOUR)


def test_a_cancelled_run_teaches_nothing_before_or_after_a_restart(island, client):
    sweep = client.submit(["sleep", "600"], nodes=4, time="2d", array=range(5))
    for index in range(3):
        client.wait(f"{sweep.id}_{index}", start=True)
        client.wait(client.cancel(f"{sweep.id}_{index}"))

    def probable_wait():
        job = client.get(client.submit(["true"], nodes=4, time="2d", after_any=[sweep]))
        return job.probable_start - job.submitted

    assert probable_wait() > 95 * HOUR
    before = island.pids()["access"]
    os.kill(before, signal.SIGKILL)
    wait_for(lambda: island.pids().get("access", before) != before)
    assert probable_wait() > 95 * HOUR
    client.cancel(sweep)


def test_a_long_backlog_gets_its_forecasts_between_other_calls(client):
    reservation = client.reserve(nodes=4, time="1h")
    array = client.submit(["true"], nodes=4, time="5h", array=range(1200))

    def is_soon(index):  # Each is expected to take seconds, and is planned to take 5 h.
        return client.get(f"{array.id}_{index}").expected_start < reservation.end + 12 * HOUR

    wait_for(lambda: is_soon(900) and is_soon(1199))
    client.cancel(array)


def test_advice_is_given_when_a_shorter_limit_starts_the_job_and_is_true(island, client):
    client.reserve(nodes=4, time="1h", at="+2h")

    def advised():
        job = client.submit(["true"], nodes=1, time="5h", chdir=island.workdir)
        return job if job.advice else client.cancel(job.id) and None

    job = wait_for(advised)
    assert "your last 3 such jobs took under" in job.advice
    assert client.submit(["true"], nodes=2, time="5h").advice is None
    client.alter(job.id, time=job.advice.split()[2])
    assert client.get(job.id).state != "planned"


def test_a_policy_learns_the_past_again_after_a_restart(start_island, tmp_path):
    (policy := tmp_path / "mine.py").write_text(AN_HOUR_A_RUN)
    island = start_island(FOUR_NODES.replace("fcfs", f"{policy}:AnHourARun"))
    client = island.client()
    for _ in range(2):
        client.wait(client.submit(["true"], chdir=island.workdir).id, timeout=60)
    client.reserve(nodes=4, time="30m")

    def slack():
        job = client.get(client.submit(["true"], time="1m").id)
        return job.promised_start - job.submitted

    assert slack() == 2 * HOUR
    before = island.pids()["planning"]
    os.kill(before, signal.SIGKILL)
    wait_for(lambda: island.pids().get("planning", before) != before)
    assert slack() == 2 * HOUR


def test_the_history_is_replayed_under_each_policy(island):
    answer = json.loads(island.ccs("admin", "recommend", "--json").stdout)
    assert (answer["policy"], answer["present"]) == ("balanced", "balanced")
    assert "finished jobs" in answer["reason"]
    assert answer["scores"].keys() >= {"balanced", "fcfs", "sjf", "fairshare"}
    assert all(replay["jobs"] >= 4 for replay in answer["replays"])


def test_a_clusters_config_is_replayed_on_the_nodes_that_the_island_has(island, pytestconfig):
    config = pytestconfig.rootpath / "config" / "cluster.toml"
    answer = json.loads(island.ccs("admin", "recommend", "--json", "--config", config).stdout)
    assert answer["present"] == "fairshare"
    assert all(replay["jobs"] >= 4 for replay in answer["replays"])
