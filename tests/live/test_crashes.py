"""SIGKILL at work: nothing acknowledged is lost, and nothing runs twice."""

import os
import resource
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from ccs import State
from tests.harness import FOUR_NODES, wait_for

pytestmark = pytest.mark.slow

# Element N says that it ran, waits at a gate from the 41st on, and exits with N modulo 3.
ELEMENT = """
echo $CCS_ARRAY_INDEX >> ran
[ $CCS_ARRAY_INDEX -le {free} ] || until [ -e gate ]; do sleep 0.05; done
exit $((CCS_ARRAY_INDEX % 3))
"""


def submit_elements(island, client, number, free):
    (island.workdir / "ran").touch()
    command = ["sh", "-c", ELEMENT.format(free=free)]
    array = client.submit(command, array=range(1, number + 1), time="10m", chdir=island.workdir)
    wait_for(lambda: len(ran(island)) == free + 4)
    return array


def ran(island):
    return sorted(map(int, (island.workdir / "ran").read_text().split()))


def assert_each_ran_once(island, client, array, number):
    client.wait(array, timeout=60)
    indices = list(range(1, number + 1))
    assert ran(island) == indices
    outcomes = [(r.array_index, r.attempt, r.exit_code) for r in client.list(array, all=True)]
    assert outcomes == [(index, 1, index % 3) for index in indices]


@pytest.fixture(scope="module")
def shared_island(start_module_island):
    return start_module_island(FOUR_NODES)


@pytest.mark.parametrize("victim", ["access", "planning", "machine", "agent-n1", "island"])
def test_any_one_daemon_may_be_killed(shared_island, victim):
    island, client = shared_island, shared_island.client()
    for name in ("ran", "gate"):
        (island.workdir / name).unlink(missing_ok=True)
    array = submit_elements(island, client, 12, free=2)
    promises = {record.id: record.promised_start for record in client.list(array)}

    pid = island.pids()[victim]
    os.kill(pid, signal.SIGKILL)
    (island.workdir / "gate").touch()  # Jobs end while it is away.
    if victim == "island":
        island.up()
    assert_each_ran_once(island, client, array, 12)
    assert all(r.start <= promises[r.id] for r in client.list(array, all=True) if r.id in promises)
    wait_for(lambda: island.pids().get(victim, pid) != pid)


def test_all_daemons_may_be_killed_together(start_island):
    island = start_island(FOUR_NODES)
    client = island.client()
    array = submit_elements(island, client, 100, free=40)
    before = {record.id: (record.state, record.promised_start) for record in client.list(array)}
    assert Counter(state for state, _ in before.values()) == {State.RUNNING: 4, State.PLANNED: 56}

    pids = island.pids()
    for pid in sorted(pids.values(), key=lambda pid: pid != pids["island"]):
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not island.pids())
    island.up()
    assert {r.id: (r.state, r.promised_start) for r in client.list(array)} == before

    (island.workdir / "gate").touch()
    assert_each_ran_once(island, client, array, 100)


def test_submits_whose_replies_are_lost_make_one_job_each(shared_island):
    island, client = shared_island, shared_island.client()
    known = len(client.list(all=True))

    def submit(number):
        if number % 20 == 10:
            victim = "planning" if number == 10 else "access"
            os.kill(wait_for(lambda: island.pids().get(victim)), signal.SIGKILL)
        return client.submit(["true"], name=f"job{number}", hold=True).id

    with ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(submit, range(40)))
    records = client.list(all=True)[known:]
    assert sorted((r.id, r.name) for r in records) == sorted(
        (i, f"job{n}") for n, i in enumerate(ids)
    )


def test_5000_jobs_whose_command_is_missing_each_fail_with_the_reason(start_island):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    island = start_island(up=False)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, limits[1]))
    try:
        island.up(FOUR_NODES.replace("whole-node", "shared").replace("cpus = 2", "cpus = 16"))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    client, pids = island.client(), island.pids()

    array = client.submit(["no-such-command"], array=range(5000), time="1m", chdir=island.workdir)
    ended = 0
    for event in client.events(array, after=0, timeout=150):
        ended += event.what == "ended"
        if ended == 5000:
            break
    records = client.list(array, all=True)
    assert Counter((r.state, r.exit_code) for r in records) == {(State.FAILED, 127): 5000}
    assert all("no-such-command" in record.reason for record in records)
    assert island.pids() == pids


def test_a_job_whose_order_is_still_on_its_way_has_no_output_yet(start_island):
    island = start_island(FOUR_NODES)
    client, pids = island.client(), island.pids()
    # No node gets the order for a wide job before all of its agents are attached.
    os.kill(pids["island"], signal.SIGSTOP)
    os.kill(pids["agent-n2"], signal.SIGKILL)
    wait_for(lambda: "agent-n2" not in island.pids())
    job = client.submit(["echo", "here"], nodes=4, time="1m", chdir=island.workdir)
    assert (job.state, list(client.output(job))) == (State.RUNNING, [])
    os.kill(pids["island"], signal.SIGCONT)
    assert b"".join(client.output(job, follow=True)) == b"here\n"
