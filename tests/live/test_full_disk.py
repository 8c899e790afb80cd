"""The whole home is on one disk: the three databases, the logs and the spool."""

import os
import signal

import pytest

from ccs import CampaignState, CcsError, State
from ccs.agent.spool import AttemptDirectory
from tests.disk import small_disk
from tests.harness import FOUR_NODES, wait_for
from tests.live.jobs import shell
from tests.needs import need

pytestmark = pytest.mark.slow

ONE_NODE = FOUR_NODES.replace("n[1-4]", "n1").replace("whole-node", "shared")
GATED = "echo $0 >> marks; until [ -e gate ]; do sleep 0.05; done; exit 3"


@pytest.fixture
def island(start_island, monkeypatch):
    need(os.geteuid() == 0, "root, to mount a disk")
    island = start_island(up=False)
    monkeypatch.chdir(island.workdir)
    return island


def marks(island):
    file = island.workdir / "marks"
    return file.read_text().split() if file.exists() else []


def until_refused(change):
    """How many were acknowledged. A database may have room left in its own files."""
    for number in range(1000):
        try:
            change(number)
        except CcsError as error:
            refusal = str(error)
            break
    assert "disk is full" in refusal
    return number


def test_each_database_refuses_what_it_cannot_store_and_goes_on_with_room(island):
    def campaign(number):
        steps = [{"name": "only", "command": ["true"]}]
        return client.campaigns.create({"name": f"c{number}", "out": f"c{number}", "steps": steps})

    with small_disk(island.home.path, 32) as disk:
        island.up(ONE_NODE)
        client = island.client()
        client.campaigns.wait(campaign("first"), timeout=90)
        job = client.submit(["sh", "-c", GATED, "once"], time="10m", requeue=1)
        wait_for(lambda: marks(island))

        disk.fill()
        jobs = until_refused(lambda n: client.submit(["true"], hold=True, name="held"))
        tokens = until_refused(lambda n: client.access.create_token(f"t{n}"))
        campaigns = until_refused(campaign)
        assert client.get(job).state is State.RUNNING
        (island.workdir / "gate").touch()
        attempt = AttemptDirectory.of(island.home.spool / "n1" / "attempts", job.id, 1, "")
        wait_for(lambda: not attempt.is_attended())
        for name, pid in island.pids().items():
            if name != "island":
                os.kill(pid, signal.SIGKILL)
                wait_for(lambda name=name, pid=pid: island.pids().get(name) != pid)

        disk.free()
        ended = client.wait(job, timeout=60)
        assert (ended.exit_code, ended.attempt, marks(island)) == (3, 1, ["once"])
        assert len(client.list(name="held")) == jobs
        assert sum(token.name[0] == "t" for token in client.access.tokens()) == tokens
        assert client.campaigns.wait(campaign("last"), timeout=90).state is CampaignState.DONE
        made = client.campaigns.list(all=True)
        assert sum(each.state is not CampaignState.DRAFT for each in made) == campaigns + 2


def test_a_node_with_a_full_spool_fails_no_job_and_comes_back_by_itself(island):
    island.home.prepare()
    with small_disk(island.home.spool / "n1", 8) as disk:
        island.up(ONE_NODE)
        client = island.client()
        running = client.submit(["sh", "-c", GATED, "first"], time="10m")
        wait_for(lambda: marks(island))

        disk.fill()
        waiting = shell(client, "echo later >> marks", array=range(3))
        wait_for(lambda: "spool is full" in (client.nodes()[0].reason or ""))
        (island.workdir / "gate").touch()
        assert client.wait(running, timeout=60).exit_code == 3

        disk.free()
        assert client.wait(waiting, timeout=60).elements == {State.COMPLETED: 3}
        assert marks(island) == ["first", "later", "later", "later"]
