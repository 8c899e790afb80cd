"""Classes of service, lending and urgent jobs, with real processes on two shared nodes."""

import subprocess
import time

import pytest

from ccs import State
from ccs.parsing.slurm.install import write_commands
from tests.harness import wait_for
from tests.live.jobs import SAY_TIME, SLEEP, lines, real_start, shell
from tests.web.site import Site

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
    assert "~~ preemptible" in shared_island.ccs("plan").stdout
    assert shared_island.ccs("why", borrower.id).stdout.count("beyond its quota") == 1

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


def test_a_waiting_job_changes_its_class_and_leaves_it(shared_island, client, tmp_path):
    def slurm(name, *words):
        done = subprocess.run([tmp_path / name, *words], env=shared_island.env, capture_output=True)
        assert not done.returncode, done.stderr
        return done.stdout.decode().strip()

    write_commands(tmp_path)
    for account in "vision", "speech":
        client.submit(SLEEP, cpus=2, time="1h", account=account)
    id = slurm("sbatch", "--parsable", "-t5", "-qdebug", "-o/dev/null", "--wrap=true")
    assert slurm("squeue", "-hj", id, "-o%q %r") == "debug Resources"
    slurm("scontrol", "update", f"JobId={id}", "QOS=scavenge")
    assert slurm("squeue", "-hj", id, "-o%q %r") == "scavenge Resources"
    assert shared_island.json("alter", id, "--qos", "")["preemptible"] is False
    assert slurm("squeue", "-hj", id, "-o%q") == "(null)"


def test_users_see_the_classes_and_the_doctor_misses_the_account_of_a_quota(shared_island, client):
    assert "each user: max_time=10m" in shared_island.ccs("shares").stdout
    client.access.set_account("vision")
    report = shared_island.ccs("doctor", check=False).stdout
    assert ("account speech" in report, "account vision" in report) == (True, False)


@pytest.mark.slow
def test_the_web_pages_show_the_classes_and_who_borrows(shared_island, client):
    client.submit(SLEEP, cpus=2, time="1h")
    site = Site(shared_island)
    try:
        assert "<small>borrowed</small>" in site.get("/requests").text
        assert "each user: max_time=10m" in site.get("/usage").text
    finally:
        site.stop()
