"""No way of putting a config in force ends running work."""

import shutil

import pytest

from ccs import State
from tests.cluster.loopback import Loopback
from tests.harness import FOUR_NODES, wait_for
from tests.peers.postgres import running_postgres

N1, N2 = (FOUR_NODES.replace("n[1-4]", name) for name in ("n1", "n2"))
REFUSAL = "The config changes n1, which would end what runs there: 1."


def start_job(island):
    script = f"touch began; until [ -e {island.workdir}/gate ]; do sleep 0.05; done"
    job = island.client().submit(["sh", "-c", script], chdir=island.workdir)
    wait_for((island.workdir / "began").exists)
    return job


def completes(island, job):
    (island.workdir / "gate").touch()
    return island.client().wait(job, 30).state is State.COMPLETED


@pytest.mark.parametrize(
    "command",
    [
        "up",
        pytest.param("restart", marks=pytest.mark.slow),
        pytest.param("submit -- true", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_start_keeps_the_last_config_if_the_new_one_would_end_a_job(start_island, command):
    island = start_island(N1)
    job = start_job(island)
    island.ccs("down", "--keep")
    island.config.write_text(N2)
    refusal = island.ccs(*command.split(), check=False)
    assert (refusal.returncode, REFUSAL in refusal.stderr) == (3, True)
    assert "with the config that it last had" in refusal.stderr
    assert completes(island, job)
    island.ccs("admin", "reload")
    assert [node["name"] for node in island.json("nodes")] == ["n2"]


@pytest.mark.slow
def test_a_job_that_has_ended_meanwhile_keeps_its_result_and_holds_nothing_up(start_island):
    island = start_island(N1)
    job = start_job(island)
    island.ccs("down", "--keep")
    (island.workdir / "gate").touch()
    wait_for(lambda: not island.json("down", "--keep")["running"])
    island.config.write_text(N2)
    island.ccs("up")
    assert [node["name"] for node in island.json("nodes")] == ["n2"]
    assert island.client().get(job).state is State.COMPLETED


@pytest.mark.slow
def test_a_restore_refuses_a_config_that_would_end_a_job(start_island):
    island = start_island(N1)
    job = start_job(island)
    island.ccs("admin", "backup", "lab.zip")
    island.ccs("down", "--keep")
    shutil.rmtree(island.home.state)
    island.config.write_text(N2)
    assert REFUSAL in island.ccs("admin", "restore", "lab.zip", check=False).stderr
    island.config.write_text(N1)
    island.ccs("admin", "restore", "lab.zip")
    island.ccs("up")
    assert completes(island, job)


@pytest.mark.slow
def test_no_head_of_two_and_no_second_join_takes_a_busy_node_away(start_island):
    with running_postgres() as postgres:
        cluster = Loopback(start_island, f'database = "{postgres.new_database()}"')
        head, node = cluster.head, cluster.add_node("n1")
        job = start_job(head)
        node.env["CCS_INVITATION"] = cluster.invitation
        assert REFUSAL in node.ccs("agent", "join", "--login", check=False).stderr

        options = ("--address", "127.0.0.1")
        standby = cluster.join("second", *options, invitation=cluster.invite("--standby"))
        standby.ccs("down", "--keep")
        head.ccs("down", "--keep")
        small = '[[nodes]]\nnames = "n1"\nmemory = "1M"\n'
        for host, file in ((head, head.config), (standby, standby.home.config_file)):
            file.write_text(file.read_text() + small)
            assert REFUSAL in host.ccs("up", check=False).stderr
            assert host.client().get(job).state is State.RUNNING
            host.ccs("down", "--keep")
        head.ccs("up", check=False)
        assert completes(head, job)
