"""What the command line adds to the planning functions. docs/how-to.md has their plain use."""

import json
import os
import shlex
import subprocess
from datetime import timedelta

import pytest

from ccs import State
from tests.harness import CCS, FOUR_NODES, wait_for


@pytest.fixture(scope="module")
def island(start_module_island):
    return start_module_island(FOUR_NODES)


@pytest.fixture(autouse=True)
def client(island, monkeypatch):
    monkeypatch.chdir(island.workdir)
    client = island.client()
    yield client
    for id in {record.array_id or record.id for record in client.list()}:
        client.wait(client.cancel(id), 30)


def on_a_terminal(island, line, typed):
    ours, theirs = os.openpty()
    os.write(ours, typed.encode())
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    done = subprocess.run([CCS, *shlex.split(line)], env=island.env, timeout=60, **streams)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen:
        return done.returncode, screen.read(65536).decode()


def first_proposal(refused):
    assert refused.returncode == 3
    return shlex.split(refused.stderr.splitlines()[1].partition("  ccs ")[2])


def test_on_a_terminal_a_refusal_lets_the_user_pick_an_offer(island, client):
    held = client.reserve(nodes=4, time="1h", at="+1h")
    line = f"reserve -N 4 -t 1h --at {held.start.isoformat()} --name picked"
    assert on_a_terminal(island, line, "\n")[0] == 3
    assert "Take one?" not in on_a_terminal(island, f"{line} --json", "1\n")[1]
    assert len(client.list()) == 1
    status, screen = on_a_terminal(island, line, "9\n1\n")
    assert (status, screen.count("Take one?")) == (0, 2)
    assert (client.list()[-1].name, client.list()[-1].start) == ("picked", held.end)


def test_the_offers_for_a_range_are_commands_of_one_size(island, client):
    client.reserve(nodes=2, time="1h")
    lines = island.ccs("offers", "-N", "1-4", "--work", "8h", "--tentative", "5m").stdout
    booked = set()
    for line in lines.splitlines():
        record = island.json(*shlex.split(line.partition("  ccs ")[2]))
        assert (record["state"], record["range"]) == ("tentative", None)
        booked.add((record["node_count"], record["time_limit"]))
        client.cancel(record["id"])
    assert booked >= {(4, 2 * 3600), (2, 4 * 3600)}


def test_a_refused_extension_comes_with_the_most_that_works(island, client):
    first = client.reserve(nodes=4, time="1h")
    second = client.reserve(nodes=4, time="1h", at=first.end + timedelta(minutes=20))
    most = first_proposal(island.ccs("extend", first.id, "1h", check=False))
    assert most == ["extend", str(first.id), "20m"]
    island.ccs(*most)
    assert client.get(first).end == second.start


def test_a_refused_deadline_comes_with_one_that_can_be_met(island, client):
    client.reserve(nodes=4, time="1h")
    asked = ["submit", "-N4", "-t", "1h", "--deadline", "+90m", "--spare-time", "5m", "--", "true"]
    job = island.json(*first_proposal(island.ccs(*asked, check=False)))
    assert (job["time_limit"], job["spare_time"], job["agreement"]) == (3600, 300, None)


def test_alter_builds_on_what_the_request_has(island, client):
    job = client.submit(["true"], nodes="1-4", work="4h", not_before="+1h")
    altered = island.json("alter", job.id, "--efficiency", "50%", "--prefer", "largest")
    assert (altered["node_count"], altered["time_limit"]) == (4, 4 * 3600)
    assert altered["range"].items() >= {"of": "nodes", "least": 1, "most": 4}.items()
    assert "1-4 nodes" in island.ccs("ls").stdout
    assert "4h on 1 node, 50% efficient" in island.ccs("why", job.id).stdout


def test_run_passes_on_the_warning_and_an_extension(island, client):
    line = [CCS, "run", "-q", "-t", "1h", "--signal", "@1h", "--", "sleep", "60"]
    streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, env=island.env, text=True, **streams) as run:
        assert "Will be stopped at" in run.stderr.readline()
        (job,) = client.list()
        client.extend(job, "30m")
        assert run.stderr.readline().startswith(f"ccs: job {job.id}: Extended by 30m")
        client.cancel(job)


def test_a_series_keeps_the_time_of_its_zone_when_the_clocks_change(island, client):
    when = ["--at", "2031-03-25 10:00", "--zone", "Europe/Berlin", "--every", "week", "--count", 2]
    series = island.json("reserve", "-t", "1h", *when)
    starts = [each["start"] for each in island.json("ls", series["id"])]
    assert starts == ["2031-03-25T09:00:00Z", "2031-04-01T08:00:00Z"]


def test_forced_maintenance_first_shows_who_would_lose(island, client):
    victim = client.submit(["true"], nodes=4, time="1h", not_before="+1h", name="victim")
    line = "admin maintenance --time 2h --at +30m --force"
    refused = island.ccs(*line.split(), "--json", check=False)
    assert (refused.returncode, "--yes" in json.loads(refused.stdout)["error"]) == (3, True)
    assert f"Job {victim.id} (victim)" in refused.stderr
    assert on_a_terminal(island, line, "n\n")[0] == 3
    assert client.list() == [client.get(victim)]
    assert on_a_terminal(island, line, "y\n")[0] == 0
    moved, window = client.list()
    assert (window.maintenance, window.node_count, moved.start) == (True, 4, window.end)


def test_usage_charges_a_reservation_and_not_the_job_in_it(island, client):
    room = client.reserve(nodes=2, time="1h", account="lab")
    client.wait(client.submit(["sleep", "1"], time="1m", inside=room, account="lab"), 30)
    room = client.wait(client.cancel(room), 30)
    job = client.wait(client.submit(["true"], time="1m", deadline="+1h", account="lab"), 30)
    assert job.state is State.COMPLETED
    report = island.json("usage", "--account", "lab")
    (total,), (agreement,) = report["totals"], report["agreements"]
    assert (total["jobs"], total["reservations"], total["met"], total["violated"]) == (2, 1, 1, 0)
    assert room.cpu_seconds >= 4
    assert total["cpu_hours"] == (room.cpu_seconds + job.cpu_seconds) / 3600
    assert (agreement["id"], agreement["met"]) == (job.id, True)


def test_usage_counts_each_second_of_resized_work_once(client):
    room = client.reserve(nodes=2, time="1h", account="resized")
    wait_for(lambda: client.get(room).cpu_seconds >= 4)
    before = client.resize(room, 1).cpu_seconds
    (total,) = client.usage(account="resized").totals
    after = client.wait(client.cancel(room), 30).cpu_seconds
    assert before <= round(total.cpu_hours * 3600) <= after
