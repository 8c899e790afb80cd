import json
import shutil

import psutil
import pytest

from tests.cluster.loopback import Loopback
from tests.harness import FOUR_NODES, wait_for
from tests.peers.postgres import running_postgres

pytestmark = pytest.mark.slow


def test_a_restore_runs_nothing_twice_and_gives_no_id_again(start_island):
    island = start_island(FOUR_NODES.replace("n[1-4]", "n[1-3]"))
    client, work = island.client(), island.workdir

    def submit(name, **options):
        script = (
            f"echo $$ > {name}.pid; echo {name} >> marks; until [ -e {name} ]; do sleep 0.1; done"
        )
        return client.submit(["sh", "-c", script], chdir=work, nodes=1, **options).id

    def marks():
        return sorted((work / "marks").read_text().split())

    (work / "marks").touch()
    lasting, ending = submit("lasting"), submit("ending")
    waiting = submit("waiting", after=[ending])
    wait_for(lambda: len(marks()) == 2)
    file = json.loads(island.ccs("admin", "backup", "--json", ".").stdout)["file"]

    for name in ("ending", "waiting"):
        (work / name).touch()
    island.ccs("wait", waiting)
    later = submit("later")
    wait_for(lambda: "later" in marks())
    stray = psutil.Process(int((work / "later.pid").read_text()))
    assert "ccs down" in island.ccs("admin", "restore", file, check=False).stderr
    island.ccs("down", "--keep")
    shutil.rmtree(island.home.state)
    island.config.unlink()

    island.ccs("admin", "restore", file)
    island.ccs("up")
    wait_for(lambda: client.get(ending).state == "failed")
    assert "backup" in client.get(ending).reason
    assert client.get(waiting).state in ("held", "cancelled")
    wait_for(lambda: not stray.is_running())
    (work / "lasting").touch()
    island.ccs("wait", lasting)
    assert submit("new", hold=True) > later
    assert marks() == ["ending", "lasting", "later", "waiting"]


def test_a_cluster_moves_to_a_bare_head_and_to_postgres_under_a_running_job(start_island, tmp_path):
    access = '[access]\nadmin_hosts = ["n1"]'  # Or root's pilots could only look from there.
    cluster, gate = Loopback(start_island, access), tmp_path / "gate"
    cluster.add_node("n1")
    old, new = cluster.head, start_island(up=False)
    farm = ["map", "--json", "--wait", "--input", "-", "--", "cat"]
    old.ccs(*farm, input="a\nb\n")
    tasks = old.ccs("campaign", "export", 1).stdout
    job = old.json("submit", "--", "sh", "-c", f"until [ -e {gate} ]; do sleep 0.1; done")["id"]
    wait_for(lambda: old.json("show", job)["state"] == "running")
    old.ccs("down", "--keep")
    old.ccs("admin", "backup", tmp_path / "lab.zip")
    with running_postgres() as postgres:
        cluster.write_config(f'database = "{postgres.new_database()}"\n{access}')
        new.ccs("admin", "restore", tmp_path / "lab.zip", "--config", old.config, "--no-hold")
        new.ccs("up")
        gate.touch()
        new.ccs("wait", job)
        assert new.ccs("run", "--", "printenv", "CCS_NODE").stdout == "n1\n"
        assert "postgresql://" in old.config.read_text()
        assert "127.0.0.1" in new.home.client_config.read_text()
        assert len(tasks.splitlines()) == 2
        assert new.ccs("campaign", "export", 1).stdout == tasks
        assert json.loads(new.ccs(*farm, input="c\n").stdout)["id"] > 1_000


def test_what_was_cancelled_after_the_backup_stays_cancelled(start_island):
    island = start_island(FOUR_NODES.replace('"local"', '"emulated"'))
    client = island.client()
    begun, kept = (client.reserve(nodes=1, time="1h") for _ in range(2))
    gone = [begun, client.reserve(nodes=1, time="1h", at="+1d")]
    gone += [client.submit(["true"], requeue=1), client.submit(["true"], not_before="+1d")]
    island.ccs("admin", "backup", "lab.zip")
    for request in gone:
        client.wait(client.cancel(request))
    island.ccs("down", "--keep")
    assert "Held" not in island.ccs("admin", "restore", "lab.zip", "--replace").stdout
    island.ccs("up")
    assert [client.wait(request, 30).state for request in gone] == ["cancelled"] * 4
    assert client.get(kept).state == "running"
