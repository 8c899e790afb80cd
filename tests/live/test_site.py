"""Deployments, agreements and site policy, on four local nodes that run real processes."""

import contextlib
import os
import signal
import time
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from ccs import Refused, State
from tests.harness import FOUR_NODES, wait_for
from tests.live.jobs import SLEEP, happenings, lines, shell, until_told

PLANNING = 'policy = "fairshare"\nnode_timeout = "2s"'
SITE = f"""{FOUR_NODES.replace('policy = "fcfs"', PLANNING)}
[[partitions]]
name = "debug"
nodes = "n[3-4]"
priority = 10

[[limits]]
account = "course"
max_cpus = 4

[licences]
matlab = 1

[[deployments]]
name = "image"
setup = "setup.sh"
setup_time = "1m"
restore = "restore.sh"
restore_time = "1m"
"""
SETUP = """
echo $CCS_DEPLOYMENT for $CCS_JOB_ID >> setup-$CCS_NODE
while [ -e slow ]; do sleep 0.02; done
! [ -e broken-$CCS_NODE ]
"""
RESTORE = "rm setup-$CCS_NODE; while [ -e slow ]; do sleep 0.02; done"


@pytest.fixture(scope="module")
def shared_island(start_module_island):
    island = start_module_island(up=False)
    island.config.with_name("setup.sh").write_text(SETUP)
    island.config.with_name("restore.sh").write_text(RESTORE)
    island.up(SITE)
    return island


@pytest.fixture
def site(shared_island):
    """The directory in which the site's scripts run."""
    return shared_island.config.parent


@contextlib.contextmanager
def cut_off(island, client, node):
    # The island manager would replace an agent that hangs.
    frozen = [island.pids()[name] for name in ("island", f"agent-{node}")]
    for pid in frozen:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in reversed(frozen):
            os.kill(pid, signal.SIGCONT)
        wait_for(lambda: all(each.up for each in client.nodes()))


def test_nodes_are_deployed_once_before_the_start_and_restored_after(shared_island, client, site):
    (site / "slow").touch()
    script = f"echo $CCS_DEPLOYMENT; cat {site}/setup-*"
    job = shell(client, script, nodes=2, time="1m", deploy="image")
    assert (job.state, job.start - job.submitted) == (State.PLANNED, timedelta(minutes=1))
    assert [(bar.lead.seconds, bar.trail.seconds) for bar in client.plan().bars] == [(60, 60)]
    wait_for(lambda: len(list(site.glob("setup-*"))) == 2)
    for daemon in ("planning", "machine"):
        os.kill(shared_island.pids()[daemon], signal.SIGKILL)
    (site / "slow").unlink()

    assert client.wait(job, timeout=30).state is State.COMPLETED
    assert lines(client, job) == ["image", f"image for {job.id}", f"image for {job.id}"]
    wait_for(lambda: not list(site.glob("setup-*")))
    wait_for(lambda: not any(node.deployed or node.request_ids for node in client.nodes()))


def test_a_restart_during_the_restore_loses_no_exit_code(shared_island, client, site):
    job = shell(client, f"touch {site}/slow; exit 3", nodes=1, time="1m", deploy="image")
    wait_for(lambda: (site / "slow").exists() and not list(site.glob("setup-*")))
    os.kill(shared_island.pids()["planning"], signal.SIGKILL)
    (site / "slow").unlink()
    done = client.wait(job, timeout=30)
    assert (done.state, done.exit_code) == (State.FAILED, 3)


def test_a_failed_deployment_takes_the_node_out_until_it_is_resumed(shared_island, client, site):
    (site / "broken-n1").touch()
    job = shell(client, "echo $CCS_NODES", nodes=3, time="1m", deploy="image")
    done = client.wait(job, timeout=30)
    assert (done.state, sorted(done.nodes)) == (State.COMPLETED, ["n2", "n3", "n4"])
    assert lines(client, job) == [",".join(done.nodes)]

    shared_island.ccs("restart")
    (out,) = (node for node in client.nodes() if not node.up)
    assert (out.name, "image" in out.reason) == ("n1", True)
    assert f"setup.sh, for {job.id}" in shared_island.home.log("deploy-n1").read_text()
    (site / "broken-n1").unlink()
    client.resume("n1")
    assert client.wait(client.submit(["true"], nodes=4, time=5), timeout=30).exit_code == 0


def test_a_deadline_is_admitted_only_if_it_can_be_promised(client):
    client.submit(SLEEP, nodes=3, time="1h")
    with pytest.raises(Refused, match="cannot be promised to be gone by"):
        client.submit(["true"], nodes=2, time="1m", deadline="+30m")
    job = client.submit(["true"], nodes=1, time="1m", deadline="+30m")
    assert client.wait(job, timeout=30).agreement.met
    assert client.retry(job).deadline is None


def test_agreements_outlive_a_node_and_no_client_sees_an_end_in_between(shared_island, client):
    script = "echo $CCS_NODE; [ $CCS_ATTEMPT = 2 ] || sleep 600"
    job = shell(client, script, nodes=1, time="1m", deadline="+10m", spare_time="2m")
    lines(client, job)
    with cut_off(shared_island, client, job.nodes[0]):
        done = wait_for(lambda: (seen := client.get(job)).state.is_final and seen)
    assert [event.state.is_final for event in client.history(job)].count(True) == 1
    assert (done.state, done.attempt, done.agreement.met) == (State.COMPLETED, 2, True)
    assert lines(client, job) == [job.nodes[0], done.nodes[0]]
    assert done.nodes != job.nodes


@pytest.mark.slow
def test_a_spare_node_steps_in_and_the_job_hears_of_it(shared_island, client):
    script = "trap 'cat $CCS_NODEFILE; exit 0' USR2; echo $CCS_NODES; sleep 600 & wait"
    job = shell(
        client, script, nodes=2, time="1m", deadline="+10m", spare_nodes=1, resize_signal="USR2"
    )
    head, lost = lines(client, job)[0].split(",")
    with cut_off(shared_island, client, lost):
        done = client.wait(job, timeout=30)
    assert (done.state, done.attempt, done.agreement.met) == (State.COMPLETED, 1, True)
    _, first, spare = lines(client, job)
    assert (first, spare in (head, lost)) == (head, False)


@pytest.mark.slow
def test_an_agreement_that_cannot_be_kept_ends_violated_with_the_cause(shared_island, client):
    job = shell(client, "echo in; sleep 600", nodes=4, time="1m", deadline="+65s")
    lines(client, job)
    with cut_off(shared_island, client, "n2"):
        wait_for(lambda: client.get(job).state is not State.RUNNING)
    client.cancel(job)
    agreement = client.wait(job, timeout=30).agreement
    assert (agreement.met, "n2" in agreement.cause) == (False, True)
    assert job.id in [record.id for record in client.usage().agreements]


def test_limits_and_licences_are_in_the_plan(client):
    with pytest.raises(Refused, match="4"):
        client.submit(SLEEP, nodes=3, time="1h", account="course")
    for options in ({"nodes": 2, "account": "course"}, {"nodes": 1, "licence": "matlab:1"}):
        first, second = (client.submit(SLEEP, time="1h", **options) for _ in range(2))
        assert (first.state, second.start) == (State.RUNNING, first.end + timedelta(seconds=2))


def test_an_overlapping_partition_shares_its_nodes_with_their_own(client, tmp_path):
    debug = until_told(client, "go", nodes=2, time="1h", partition="debug")
    wide = client.submit(["true"], nodes=3, time="1m")
    assert (debug.nodes, wide.start) == (("n3", "n4"), debug.end + timedelta(seconds=2))
    assert [node.also_in for node in client.nodes()] == [(), (), ("debug",), ("debug",)]
    (tmp_path / "go").touch()
    assert client.wait(wide, timeout=30).state is State.COMPLETED


def test_a_course_keeps_its_local_time_all_year(client):
    course = client.reserve(nodes=2, time="2h", at="+1d", every="7d", count=53, zone="Asia/Beirut")
    weeks = client.list(course)
    local = [week.start.astimezone(ZoneInfo("Asia/Beirut")) for week in weeks]
    assert [week.array_index for week in weeks] == list(range(1, 54))
    assert len({start.utcoffset() for start in local}) == 2
    assert sum(start.time() != local[0].time() for start in local) <= 1  # One may be skipped.
    client.cancel(course)


def test_maintenance_waits_its_turn_unless_it_is_forced_which_first_shows_who_loses(client):
    running = client.submit(SLEEP, nodes=4, time="1h")
    promised = client.submit(SLEEP, nodes=4, time="1h")
    (polite,) = client.maintain("1h")
    assert polite.start == promised.end + timedelta(seconds=2)
    client.cancel(polite)

    at = int(time.time()) + 3
    assert {loss.record.id for loss in client.losses("2h", at=at)} == {running.id, promised.id}
    assert client.get(running).end == running.end
    (window,) = client.maintain("2h", at=at, force=True)
    assert client.wait(running, timeout=30).end.timestamp() <= at
    assert client.get(promised).promised_start == window.end
    assert "promise-broken" in happenings(client, promised)
