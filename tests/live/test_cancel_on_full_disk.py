"""The job that fills the store's disk can be stopped, and what was acknowledged holds."""

import itertools
import os
import signal
import subprocess
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import psutil
import pytest

from ccs import CcsError, Denied, State
from ccs.config.home import Home
from ccs.store.database import Database
from tests.access.site import Site
from tests.cluster.loopback import Loopback
from tests.disk import small_disk
from tests.harness import FOUR_NODES, wait_for
from tests.needs import need
from tests.peers.postgres import running_postgres
from tests.web.site import Site as WebSite

pytestmark = pytest.mark.slow

TWO_NODES = FOUR_NODES.replace("n[1-4]", "n[1-2]")
# It takes all room as soon as there is any, and calls it a success if it is stopped.
FILLER = "trap 'exit 0' TERM; echo $$ > filler; while :; do cat /dev/zero >> $0; sleep 0.05; done"
GATED = "echo $$ > gated; until [ -e gate ]; do sleep 0.05; done"
# PostgreSQL fits small changes into the pages that it has. With this, each needs a new page.
NO_SPARE_ROOM = """
    CREATE FUNCTION take_room() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN CREATE TABLE room AS SELECT 1; DROP TABLE room; RETURN NULL; END';
    CREATE TRIGGER take_room BEFORE INSERT OR UPDATE ON ccs_planning.requests
        EXECUTE FUNCTION take_room()
"""


@pytest.fixture(autouse=True)
def root():
    need(os.geteuid() == 0, "root, to mount a disk")


def process(island, name):
    file = island.workdir / name
    return psutil.Process(int(wait_for(lambda: file.exists() and file.read_text())))


def until_refused(change):
    """A database may have room left in its own files."""

    def is_refused():
        try:
            change()
        except CcsError as error:
            return "full" in str(error) or "No space" in str(error)

    wait_for(is_refused, 120)


def kill_daemons(island):
    for name, pid in island.pids().items():
        if name != "island":
            os.kill(pid, signal.SIGKILL)
            wait_for(lambda name=name, pid=pid: island.pids().get(name) != pid)


def cancel_all_on_a_full_disk(island, disk, ballast, restart):
    client = island.client()

    def submit(*command, **options):
        return client.submit(["sh", "-c", *command], chdir=island.workdir, time="10m", **options)

    ended = submit(GATED, nodes=1)
    filler = submit(f"until [ -e fill ]; do sleep 0.05; done; {FILLER}", str(ballast), nodes=1)
    waiting, kept = submit("touch ran", array=range(2)), submit("true")
    gated = process(island, "gated")
    (island.workdir / "fill").touch()
    filling = process(island, "filler")
    wait_for(lambda: not os.statvfs(ballast.parent).f_bavail)
    until_refused(lambda: submit("true", hold=True, array=range(100)))
    wait_for(lambda: not os.statvfs(ballast.parent).f_bavail)  # A rollback may give room back.
    (island.workdir / "gate").touch()
    wait_for(lambda: not gated.is_running())

    said = island.ccs("cancel", ended.id, filler.id, waiting.id).stdout
    assert "nothing to cancel" not in said
    wait_for(lambda: not filling.is_running())
    assert client.get(f"{waiting.id}_0").state is State.CANCELLED
    restart()

    disk.free()
    assert client.wait(kept, timeout=90).state is State.COMPLETED
    assert [client.wait(job, timeout=60).state for job in (ended, filler)] == [State.CANCELLED] * 2
    assert client.get(waiting).elements == {State.CANCELLED: 2}
    assert not (island.workdir / "ran").exists()


@pytest.mark.parametrize("restart", ["killed", "down and up"])
def test_a_cancel_holds_although_all_daemons_end_before_there_is_room(start_island, restart):
    def down_and_up():
        island.ccs("down", "--keep")
        disk.fill()
        island.up()

    island = start_island(up=False)
    with small_disk(island.home.path, 32) as disk:
        island.up(TWO_NODES)
        how = down_and_up if restart == "down and up" else lambda: kill_daemons(island)
        cancel_all_on_a_full_disk(island, disk, island.home.path / "ballast", how)


def test_an_island_restarts_while_a_job_takes_all_room(start_island):
    island = start_island(up=False)
    with small_disk(island.home.path, 32):
        island.up(TWO_NODES)
        id = island.json("submit", "--", "sh", "-c", FILLER, island.home.path / "ballast")["id"]
        filling = process(island, "filler")
        wait_for(lambda: not os.statvfs(island.home.path).f_bavail)
        island.ccs("restart")
        island.ccs("cancel", id)
        wait_for(lambda: not filling.is_running())


def test_a_store_opens_although_a_job_takes_the_room_made_for_it(start_island, monkeypatch):
    def make_room_and_lose_it(home):
        make_room(home)
        if next(tries) < 3:
            disk.fill()

    island, make_room, tries = start_island(up=False), Home.make_room, itertools.count()
    with small_disk(island.home.path, 32) as disk:
        island.up(TWO_NODES)
        island.ccs("down")
        Database.for_writing(island.home, "planning").close()  # This removes SQLite's side files.
        disk.fill()
        monkeypatch.setattr(Home, "make_room", make_room_and_lose_it)
        with closing(Database.for_writing(island.home, "planning")):
            assert next(tries) == 4


def test_a_cancel_holds_on_postgresql(start_island):
    with running_postgres() as server, small_disk(server.directory / "small", 8) as disk:
        url, place = server.new_database(), server.directory / "small"
        server.keep_tables_in(place / "tables", url)
        nodes = TWO_NODES.replace('name = "lab"', "")
        head = Loopback(start_island, f'database = "{url}"\n{nodes}').head
        server.sql(NO_SPARE_ROOM, database=urlsplit(url).username)
        head.client().campaigns.list()  # This daemon starts late, and needs room for its tables.
        cancel_all_on_a_full_disk(head, disk, place / "ballast", lambda: kill_daemons(head))


def test_rights_are_as_usual_and_the_audit_trail_catches_up(start_island):
    def on_small_disk(**options):
        island = start_island(**options)
        disks.append(stack.enter_context(small_disk(island.home.path, 32)))
        return island

    disks = []
    with ExitStack() as stack:
        site = Site(on_small_disk)
        stack.enter_context(site.clients)
        ada, bob = site.as_user(site.ada), site.as_user(site.bob)
        operator = site.as_user(site.operator, "submit,operate")
        jobs = [ada.submit(["true"], time="1h", partition="main") for _ in range(2)]
        disks[0].fill()
        until_refused(lambda: ada.submit(["true"], hold=True, array=range(100)))
        until_refused(lambda: site.token(site.ada))

        with pytest.raises(Denied):
            bob.cancel(jobs[0])
        ada.cancel(jobs[0])
        operator.cancel(jobs[1])
        disks[0].free()
        reasons = [ada.wait(job, timeout=60).reason for job in jobs]
        assert reasons == ["its owner stopped it", f"{site.operator} cancelled it"]
        [entry] = wait_for(lambda: site.owner.access.audit(user=site.operator))
        assert (entry.action, entry.outcome) == ("Cancel", "done")


def test_the_web_and_scancel_cancel_too(start_island, tmp_path):
    island, scancel = start_island(up=False), tmp_path / "scancel"
    island.ccs("slurm", "install", tmp_path)
    with small_disk(island.home.path, 32) as disk:
        island.up(TWO_NODES)
        client, site = island.client(), WebSite(island)
        jobs = [client.submit(["true"], hold=True) for _ in range(3)]
        disk.fill()
        until_refused(lambda: client.submit(["true"], hold=True))

        subprocess.run([scancel, str(jobs[0].id)], env=island.env, check=True)
        path = f"/requests/{jobs[1].id}"
        assert f"{path}/cancel" in site.get(path).text
        site.post(f"{path}/cancel", confirmed=site.post(f"{path}/cancel").tokens).json()
        states = [client.get(job).state for job in jobs]
        assert states == [State.CANCELLED, State.CANCELLED, State.HELD]


def test_a_campaign_whose_task_fills_the_disk_is_cancelled_for_good(start_island):
    island = start_island(up=False)
    with small_disk(island.home.path, 32) as disk:
        island.up(TWO_NODES)
        client, work, priorities = island.client(), island.workdir, itertools.count(1)
        script = f"cd {work}; echo ran >> marks; {FILLER}"
        step = {"name": "fill", "command": ["sh", "-c", script, str(island.home.path / "ballast")]}
        campaign = client.campaigns.create({"out": str(work / "out"), "steps": [step]})
        filling = process(island, "filler")
        wait_for(lambda: not os.statvfs(island.home.path).f_bavail)
        until_refused(lambda: client.campaigns.prioritize(campaign, next(priorities), step="fill"))

        assert "cancelled" in island.ccs("campaign", "cancel", campaign.id).stdout
        wait_for(lambda: not filling.is_running())
        kill_daemons(island)
        disk.free()
        wait_for(lambda: not client.list())
        assert client.campaigns.get(campaign.id).state == "cancelled"
        assert (work / "marks").read_text() == "ran\n"
