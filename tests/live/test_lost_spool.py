"""A node of a cluster loses its spool, and is back before the head misses it."""

import os
import shutil

import pytest

from tests.cluster.loopback import Loopback
from tests.disk import small_disk
from tests.harness import wait_for
from tests.needs import need

pytestmark = pytest.mark.slow

# An attempt that finds the lock taken runs beside an earlier one.
ALONE = """flock -nE 9 $0.lock sh -c "echo $CCS_ATTEMPT >> $0; exec sleep 600"
[ $? != 9 ] || touch twins"""


@pytest.mark.parametrize("fault", ["a diskless reboot", "a wipe under the agent"])
def test_its_attempts_count_as_lost_and_none_starts_twice(start_island, fault):
    cluster = Loopback(start_island, '[[nodes]]\nnames = "n1"\ncpus = 2')
    head, node = cluster.head, cluster.add_node("n1")

    def attempts(name):
        file = head.workdir / name
        return file.read_text().split() if file.exists() else []

    once, again = (
        head.json("submit", "--mem", "100M", *options, "--", "sh", "-c", ALONE, name)["id"]
        for name, options in (("once", ()), ("again", ("--requeue", 1)))
    )
    wait_for(lambda: attempts("once") and attempts("again"))
    if fault == "a diskless reboot":
        node.ccs("down", "--keep")
        node.end()
        shutil.rmtree(node.home.spool)
        head.ccs("restart")
        node.ccs("up")
    else:
        shutil.rmtree(node.home.spool / "n1", ignore_errors=True)

    wait_for(lambda: len(attempts("again")) == 2)
    wait_for(lambda: head.json("show", once)["state"] == "failed")
    assert head.json("show", once)["failure"] == "node-lost"
    assert head.json("show", again)["attempt"] == 2
    assert (attempts("once"), attempts("again")) == (["1"], ["1", "2"])
    assert not (head.workdir / "twins").exists()


def test_a_full_spool_costs_a_node_neither_its_agent_nor_its_lease(start_island):
    need(os.geteuid() == 0, "root, to mount a disk")
    cluster = Loopback(start_island, '[planning]\nnode_timeout = "10s"')
    head, node = cluster.head, cluster.host()
    node.home.prepare()
    lease = node.home.spool / "n1" / "lease"
    with small_disk(lease.parent, 8) as disk:
        node.ccs("agent", "join", "--name", "n1")
        wait_for(lambda: cluster.nodes()["n1"]["up"])
        id = head.json("submit", "--requeue", 1, "--", "sh", "-c", ALONE, "ran")["id"]
        wait_for((head.workdir / "ran").exists)
        agent = node.pids()["agent"]
        disk.fill()
        last = float(lease.read_text())
        wait_for(lambda: float(lease.read_text()) > last + 3)
        assert (node.pids()["agent"], head.json("show", id)["attempt"]) == (agent, 1)
