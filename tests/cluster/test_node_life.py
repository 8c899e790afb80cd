"""What happens to jobs when an agent or the head falls silent. None of it needs root."""

import signal
import subprocess

import psutil
import pytest

from tests.cluster.loopback import Loopback
from tests.harness import CCS, wait_for

pytestmark = pytest.mark.slow

# Each attempt holds the lock while it lives, so one that finds it taken has a twin.
ALONE = "flock -n $CCS_JOB_ID sh -c 'echo $CCS_NODE $$ >> began; exec sleep 600' || touch twins"


def config(node_timeout, more=""):
    return f'[planning]\nnode_timeout = "{node_timeout}s"\nkill_grace = "1s"\n{more}'


def freeze(host):
    """Its daemons, and not its jobs."""
    daemons = [psutil.Process(pid) for pid in host.pids().values()]
    for daemon in daemons:
        daemon.suspend()
    return daemons


def attempts(cluster):
    file = cluster.head.workdir / "began"
    return [line.split() for line in file.read_text().splitlines()] if file.exists() else []


def submit_alone(cluster, *options):
    before = attempts(cluster)
    id = cluster.head.json("submit", *options, "--", "sh", "-c", ALONE)["id"]
    wait_for(lambda: attempts(cluster) != before)
    return id


def test_a_job_is_run_again_only_once_the_shepherd_has_ended_it(start_island):
    tables = '[[nodes]]\nnames = "n[1-2]"\ncpus = 1\n[[nodes]]\nnames = "n3"\ncpus = 2'
    cluster = Loopback(start_island, config(10, tables))
    head, nodes = cluster.head, [cluster.add_node(name) for name in ("n1", "n2")]
    ids = [submit_alone(cluster, "--requeue", 1, "--mem", "100M") for _ in nodes]
    assert [node for node, _ in attempts(cluster)] == ["n1", "n2"]
    cluster.add_node("n3")
    daemons = [daemon for node in nodes for daemon in freeze(node)]
    head.ccs("admin", "drain", "--now", "n2", "--reason", "no answer")  # This gives up at once.

    twins = head.workdir / "twins"
    wait_for(lambda: len(attempts(cluster)) == 4 or twins.exists())
    for daemon in daemons:
        daemon.resume()
    assert [node for node, _ in attempts(cluster)] == ["n1", "n2", "n3", "n3"]
    wait_for(lambda: not any(node["silent"] for node in cluster.nodes().values()))
    records = [head.json("show", id) for id in ids]
    assert [(r["state"], r["attempt"]) for r in records] == [("running", 2)] * 2


def test_an_outage_of_the_head_kills_only_what_could_run_twice_and_only_if_long(start_island):
    cluster = Loopback(start_island, config(600, '[[nodes]]\nnames = "n1"\ncpus = 2'))
    head, node = cluster.head, cluster.add_node("n1")
    again = submit_alone(cluster, "--requeue", 1, "--mem", "100M")
    once = head.json("submit", "--mem", "100M", "--", "sleep", "601")["id"]
    wait_for(lambda: head.json("show", once)["state"] == "running")
    first = psutil.Process(int(attempts(cluster)[0][1]))

    def kill_head():
        for daemon in freeze(head):
            daemon.send_signal(signal.SIGKILL)
        wait_for(lambda: not node.home.contact.read_text())

    kill_head()
    cluster.write_config(config(5, '[[nodes]]\nnames = "n1"\ncpus = 2'))
    head.ccs("up")
    wait_for(lambda: node.home.view().planning.node_timeout == 5)
    assert first.is_running()

    kill_head()
    wait_for(lambda: not first.is_running())
    cluster.write_config(config(600, '[[nodes]]\nnames = "n1"\ncpus = 2'))
    head.ccs("up")
    wait_for(lambda: len(attempts(cluster)) == 2)
    records = [head.json("show", id) for id in (again, once)]
    assert [(r["state"], r["attempt"]) for r in records] == [("running", 2), ("running", 1)]


def test_a_job_that_never_reached_its_silent_node_runs_elsewhere_and_one_that_did_does_not(
    start_island,
):
    cluster = Loopback(start_island, config(8, '[[nodes]]\nnames = "n1"\ncpus = 2'))
    head, n1 = cluster.head, cluster.add_node("n1")
    lost = submit_alone(cluster, "--mem", "100M")
    survivor = psutil.Process(int(attempts(cluster)[0][1]))
    n1.ccs("down", "--keep")
    late = head.json("submit", "--mem", "100M", "--", "sh", "-c", "echo $CCS_NODE > late")["id"]
    cluster.add_node("n2")
    head.ccs("wait", late)
    assert (head.workdir / "late").read_text() == "n2\n"

    wait_for(lambda: head.json("show", lost)["failure"] == "node-lost")
    assert "may still run on n1" in head.ccs("retry", lost, check=False).stderr
    head.ccs("restart")
    after = head.json("submit", "--after-any", lost, "--", "flock", "-n", lost, "true")["id"]
    assert "may still run on n1" in head.ccs("why", after).stdout
    n1.ccs("up")
    wait_for(lambda: cluster.nodes()["n1"]["up"])
    assert not survivor.is_running()
    head.ccs("wait", after)
    head.ccs("retry", lost)
    wait_for(lambda: len(attempts(cluster)) == 2)


PAUSING_POLICY = """
import pathlib, time

class Pausing:
    def order(self, waiting, now):
        here = pathlib.Path(__file__).parent
        while waiting and (here / "pause").exists():
            (here / "paused").touch()
            time.sleep(0.05)
        return list(waiting)
"""


def test_a_request_is_never_confirmed_on_a_node_that_dies_between_planning_and_commit(
    start_island, tmp_path
):
    (tmp_path / "policy.py").write_text(PAUSING_POLICY)
    cluster = Loopback(start_island, config(5, f'policy = "{tmp_path}/policy.py:Pausing"'))
    head, n1 = cluster.head, cluster.add_node("n1")
    cluster.add_node("n2")
    (tmp_path / "pause").touch()
    command = [CCS, "submit", "--time", "1m", "--", "sh", "-c", "echo $CCS_NODE >> began"]
    with subprocess.Popen(command, env=head.env, cwd=head.workdir) as submit:
        wait_for((tmp_path / "paused").exists)
        freeze(n1)
        wait_for(lambda: "No word for 5 s from n1" in head.home.log("machine").read_text())
        (tmp_path / "pause").unlink()
    assert submit.returncode == 0

    head.ccs("wait", 1)
    assert (attempts(cluster), head.json("show", 1)["attempt"]) == ([["n2"]], 1)
