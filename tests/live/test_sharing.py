"""Classes of service, lending and urgent jobs, with real processes on two shared nodes."""

import time

import pytest

from ccs import State
from tests.harness import wait_for
from tests.live.jobs import SAY_TIME, SLEEP, lines, real_start, shell

GRACE = 2
SITE = f"""
planning = {{ kill_grace = "{GRACE}s" }}
nodes = [{{ names = "n[1-2]", cpus = 2, memory = "2G", gpus = 0, agent = "local" }}]
qos = [{{ name = "scavenge", preemptible = true }}, {{ name = "debug", max_time = "10m" }}]
quotas = [{{ account = "vision", cpus = 2 }}, {{ account = "speech", cpus = 2 }}]
"""
SAVES = 'echo begun; trap "sleep 0.5; echo saved; exit 0" TERM; sleep 600 & wait'


@pytest.fixture(scope="module")
def shared_island(start_module_island):
    return start_module_island(SITE)


def test_a_borrower_has_its_grace_and_runs_again_when_the_owner_is_done(shared_island, client):
    client.submit(SLEEP, cpus=2, time="1h", account="vision")
    borrower = shell(client, SAVES, cpus=2, time="1h", account="vision")
    assert (borrower.state, borrower.borrowed) == (State.RUNNING, True)
    lines(client, borrower)
    assert "borrowed" in shared_island.ccs("ls").stdout

    submitted = time.time()
    owner = client.submit(SAY_TIME, cpus=2, time="1m", account="speech")
    assert real_start(client, owner) - submitted >= 0.5
    assert lines(client, borrower, 3) == ["begun", "saved", "begun"]
    told = f"Stopping: {owner.id} needs its resources, and it had borrowed beyond its quota."
    assert told in [event.text for event in client.history(borrower)]


def test_a_class_is_named_in_a_script_of_slurm_and_on_the_command_line(shared_island, client):
    (shared_island.workdir / "job.sh").write_text("#!/bin/sh\n#SBATCH --qos=scavenge\nsleep 600\n")
    job = shared_island.json("submit", "job.sh")
    assert (job["qos"], job["preemptible"], job["state"]) == ("scavenge", True, "running")
    refusal = shared_island.ccs("submit", "--qos", "debug", "--time", "1h", "job.sh", check=False)
    assert "in qos debug allows --time 10m at most" in refusal.stderr


def test_an_urgent_job_shows_its_cost_first_and_then_starts(shared_island, client):
    running = [client.submit(SLEEP, cpus=2, time="1h", account=it) for it in ("vision", "speech")]
    job = client.submit(SLEEP, cpus=2, time="1h", account="vision", guarantee=True)
    refusal = shared_island.ccs("admin", "urgent", job.id, check=False)
    assert "will have to run again" in refusal.stderr
    assert [client.get(it).reason for it in running] == [None, None]

    shared_island.ccs("admin", "urgent", job.id, "--yes")
    wait_for(lambda: client.get(job).state is State.RUNNING)
    assert sorted(client.get(it).state for it in running) == [State.PLANNED, State.RUNNING]
