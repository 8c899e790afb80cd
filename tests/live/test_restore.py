import json
import shutil

import pytest

from tests.harness import FOUR_NODES, wait_for

pytestmark = pytest.mark.slow


def test_a_restore_runs_nothing_twice_and_gives_no_id_again(start_island):
    island = start_island(FOUR_NODES.replace("n[1-4]", "n[1-3]"))
    client, work = island.client(), island.workdir

    def submit(name, **options):
        script = f"echo {name} >> marks; until [ -e {name} ]; do sleep 0.1; done"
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
    assert "ccs down" in island.ccs("admin", "restore", file, check=False).stderr
    island.ccs("down", "--keep")
    shutil.rmtree(island.home.state)
    island.config.unlink()

    island.ccs("admin", "restore", file)
    island.ccs("up")
    wait_for(lambda: client.get(ending).state == "failed")
    assert "backup" in client.get(ending).reason
    assert client.get(waiting).state in ("held", "cancelled")
    wait_for(lambda: not any("later" in " ".join(p.cmdline()) for p in island.processes()))
    (work / "lasting").touch()
    island.ccs("wait", lasting)
    assert submit("new", hold=True) > later
    assert marks() == ["ending", "lasting", "later", "waiting"]
