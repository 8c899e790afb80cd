import json
import os
import shlex
import subprocess

import pytest

from ccs import Client, State
from tests.harness import CCS, FOUR_NODES

RECORD_KEYS = {
    *("id", "kind", "name", "user", "state", "reason", "submitted", "start", "end"),
    *("promised_start", "expected_start", "node_count", "cpus", "nodes", "attempt", "exit_code"),
}


@pytest.fixture(scope="module")
def island(start_module_island):
    island = start_module_island(FOUR_NODES)
    island.env["TZ"] = "JST-9"
    return island


@pytest.fixture(autouse=True)
def client(island, monkeypatch):
    monkeypatch.chdir(island.workdir)
    client = island.client()
    yield client
    for id in {record.array_id or record.id for record in client.list()}:
        client.wait(client.cancel(id), 30)


def test_a_script_is_submitted_awaited_and_read(island):
    (island.workdir / "job.sh").write_text('#!/bin/sh\r\n#CCS -t 5m -N 2\r\necho "$1"; exit 3\r\n')
    job = island.json("submit", "job.sh", "--", "--word")
    assert job.keys() >= RECORD_KEYS
    assert (job["name"], job["node_count"], job["time_limit"]) == ("job.sh", 2, 300)
    waited = island.ccs("wait", job["id"], check=False)
    assert waited.returncode == 1
    assert waited.stdout.startswith(f"Job {job['id']} (job.sh) failed")
    assert island.ccs("logs", job["id"]).stdout == "--word\n"
    story = island.ccs("show", job["id"]).stdout
    assert all(part in story for part in (f"ccs-{job['id']}.out", "started", "exit code  3"))


def test_submit_says_in_local_time_when_it_starts_and_is_stopped(island):
    said = island.ccs("submit", "-t", "2h", "--at", "tomorrow 9am", "--", "true").stdout
    assert "tomorrow 09:00 (in " in said
    assert "after 2h (tomorrow 11:00)" in said
    assert "2 CPUs, 2G" in said


def test_the_offers_of_a_refusal_are_commands_that_work(island, client):
    client.reserve(nodes=1, time="90m", at="+3h")
    asked = ["reserve", "-N4", "--time=2h", "--at", "+3h", "--name", "a demo"]
    refused = island.ccs(*asked, "--json", check=False)
    assert refused.returncode == 3
    assert {"start", "end", "node_count", "cpus"} <= json.loads(refused.stdout)["offers"][0].keys()
    offers = [line.partition("  ccs ")[2] for line in refused.stderr.splitlines()[1:]]
    booked = set()
    for offer in offers:
        record = json.loads(island.ccs(*shlex.split(offer)).stdout)
        booked.add((record["name"], record["node_count"]))
        client.cancel(record["id"])
    assert booked == {("a demo", 3), ("a demo", 4)}


def test_why_names_what_is_in_the_way_and_cancel_waits_until_it_is_gone(island, client):
    hog = client.submit(["sleep", "60"], nodes=4, time="1h", name="\x1b[31mhog")
    job = client.submit(["true"], time="1m")
    why, plan = island.ccs("why", job.id).stdout, island.ccs("plan").stdout
    assert "node" in why
    assert r"\x1b[31mhog" in why.partition("In its way")[2]
    assert rf"{hog.id} \x1b[31mhog█" in plan
    assert island.ccs("cancel", hog.id, 10**9, check=False).returncode == 2
    assert client.get(hog).state is State.CANCELLED


def test_an_array_is_one_row_for_people_and_one_id_for_the_shell(island, client):
    array = client.submit(["true"], array="1-20", hold=True, name="sweep")
    client.cancel(f"{array.id}_20")
    _, row = island.ccs("ls").stdout.splitlines()
    assert row.split()[:3] == [f"{array.id}_[1-19]", "sweep", "held"]
    assert [record["array_index"] for record in island.json("ls")] == list(range(1, 20))
    asking = {"_CCS_COMPLETE": "bash_complete", "COMP_WORDS": "ccs release ", "COMP_CWORD": "2"}
    assert subprocess.check_output([CCS], env=island.env | asking) == b"plain,%d\n" % array.id


@pytest.mark.parametrize("command", ["cancel", "hold"])
def test_none_of_several_starts_in_the_room_that_another_leaves(island, client, command):
    client.submit(["sleep", "60"], nodes=1, time="1h")
    wide = client.submit(["true"], nodes=4, time="1h")
    behind = client.submit(["true"], nodes=3, time="2h")
    assert island.ccs(command, wide.id, 10**9, behind.id, check=False).returncode == 2
    state = State.HELD if command == "hold" else State.CANCELLED
    assert [(job.state, job.attempt) for job in client.list(wide, behind, all=True)] == [
        (state, 0)
    ] * 2


def test_waiting_for_an_array_does_not_read_it_at_each_finish(island, client):
    class Counting(Client):
        looks = 0

        def _get(self, *args, **options):
            self.looks += 1
            return super()._get(*args, **options)

    array = client.submit(["true"], array="1-12%1", time="1m")
    with Counting(home=island.home.path) as waiter:
        assert waiter.wait(array, 30).elements == {State.COMPLETED: 12}
    assert waiter.looks <= 5


def test_all_of_one_users_work_is_cancelled_at_once(island, client):
    array = client.submit(["true"], array="1-3", hold=True)
    booked = client.reserve(time="1h", at="+1h")
    assert island.json("cancel", "--user", "somebody-else") == []
    cancelled = [(record["id"], record["state"]) for record in island.json("cancel", "--mine")]
    assert cancelled == [(array.id, "cancelled"), (booked.id, "cancelled")]


def test_ls_keeps_to_a_partition_and_to_ones_own(island, client):
    job = client.submit(["true"], hold=True)
    assert [record["id"] for record in island.json("ls", "--mine", "-p", "main")] == [job.id]
    misspelt = island.ccs("ls", "-p", "mian", check=False)
    assert (misspelt.returncode, "The island has main" in misspelt.stderr) == (2, True)


def test_ls_has_a_row_for_an_array_in_each_of_its_partitions(start_island):
    other = '[[partitions]]\nname = "other"\n[[nodes]]\nnames = "o1"\npartition = "other"\n'
    island = start_island(f'{FOUR_NODES}{other}cpus = 1\nmemory = "1G"\nagent = "emulated"\n')
    island.ccs("submit", "--hold", "--array", "1-4", "--", "true")
    island.ccs("alter", "1_4", "-p", "other")

    def ids(*options):
        return [row.split()[0] for row in island.ccs("ls", *options).stdout.splitlines()[1:]]

    assert (ids("-p", "main"), ids("-p", "other")) == (["1_[1-3]"], ["1_4"])
    assert sorted(ids()) == ["1_4", "1_[1-3]"]


@pytest.mark.parametrize(
    ("command", "status", "error"),
    [
        ("nodes >&-", 0, ""),
        ("nodes --json >/dev/full", 1, "No space left"),
        ("show 99999 --json >/dev/full", 2, "There is no request"),
    ],
)
def test_a_stdout_that_takes_nothing_gives_no_traceback(island, command, status, error):
    done = subprocess.run(
        ["sh", "-c", f"{CCS} {command}"], env=island.env, capture_output=True, text=True
    )
    assert (done.returncode, error in done.stderr) == (status, True)
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_has_gone_ends_it_as_sigpipe_would(island, unbuffered):
    read, write = os.pipe()
    os.close(read)
    env = island.env | {"PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run([CCS, "nodes"], env=env, stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_closed_stderr_is_no_failure(island):
    done = subprocess.run(
        ["sh", "-c", f"{CCS} nodes --json 2>&-"], env=island.env, capture_output=True
    )
    assert (done.returncode, len(json.loads(done.stdout))) == (0, 4)
