"""An island's life, on real processes."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ccs import State
from ccs.admin import daemons, doctor, lifecycle
from ccs.managers.island.processes import is_alive
from tests.harness import FOUR_NODES, wait_for

pytestmark = pytest.mark.slow

ONE_NODE = FOUR_NODES.replace("n[1-4]", "n1")
NAMES = {"island", "access", "planning", "machine", "agent-n1"}


@pytest.fixture(scope="module")
def island(start_module_island):
    island = start_module_island(up=False)
    (island.workdir / "random.py").write_text("raise SystemExit('A stray file was imported.')")
    island.up(ONE_NODE)
    return island


def states(island):
    return {daemon.name: daemon.state for daemon in daemons.status(island.home)}


def start_job(island, script):
    """Returns once its command runs."""
    job = island.client().submit(["sh", "-c", f"echo $$ >pid; {script}"], chdir=island.workdir)
    pid = island.workdir / "pid"
    process = psutil.Process(int(wait_for(lambda: pid.exists() and pid.read_text())))
    pid.unlink()
    return job, process


def kill_island_manager(island):
    os.kill(island.pids()["island"], signal.SIGKILL)
    wait_for(lambda: "island" not in island.pids())


def test_up_is_safe_to_repeat(island):
    before = island.pids()
    services = island.json("up", "--config", island.config)["services"]
    assert {service["name"]: service["pid"] for service in services} == before
    assert states(island) == dict.fromkeys(NAMES, "running")


def test_up_with_another_config_points_to_restart(island, tmp_path):
    (other := tmp_path / "other.toml").write_text(FOUR_NODES)
    result = island.ccs("up", "--config", other, check=False)
    assert result.returncode == 1
    assert f"ccs restart --config {other}" in result.stderr


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_new_island_manager_adopts_the_daemons(island, blow):
    before = island.pids()
    os.kill(before["island"], blow)
    island.ccs("up")
    assert {name for name, pid in island.pids().items() if before[name] != pid} == {"island"}


@pytest.mark.parametrize(
    ("victim", "blow"),
    [("agent-n1", signal.SIGKILL), pytest.param("access", signal.SIGSTOP, marks=pytest.mark.slow)],
)
def test_what_dies_or_hangs_is_replaced(island, victim, blow):
    before = island.pids()
    os.kill(before[victim], blow)
    wait_for(lambda: island.pids().get(victim) not in (None, before[victim]))
    wait_for(lambda: states(island) == dict.fromkeys(NAMES, "running"))
    assert {name for name, pid in island.pids().items() if before[name] != pid} == {victim}


def test_the_successor_of_a_hung_agent_adopts_its_job(island):
    job, process = start_job(island, "exec sleep 300")
    hung = island.pids()["agent-n1"]
    os.kill(hung, signal.SIGSTOP)
    wait_for(lambda: states(island)["agent-n1"] == "unresponsive")
    wait_for(lambda: island.pids().get("agent-n1") not in (None, hung))
    process.send_signal(signal.SIGUSR1)
    ended = island.client().wait(job, 30)
    assert (ended.exit_code, ended.attempt) == (128 + signal.SIGUSR1, 1)


def test_restart_rereads_the_config_under_a_running_job(island):
    job, process = start_job(island, "exec sleep 300")
    before = island.pids()
    island.config.write_text(ONE_NODE.replace("cpus", "cpsu"))
    assert island.ccs("restart", check=False).returncode == 2
    island.config.write_text(ONE_NODE.replace('"2G"', '"1G"'))
    assert f"would end what runs there: {job.id}" in island.ccs("restart", check=False).stderr
    assert island.pids() == before

    island.config.write_text(ONE_NODE.replace('"n1"', '"n1,n2"').replace('"2G"', '"3G"'))
    island.ccs("restart")
    assert not set(island.pids().values()) & set(before.values())
    assert [node.name for node in island.client().nodes() if node.up] == ["n1", "n2"]
    process.send_signal(signal.SIGUSR1)
    assert island.client().wait(job, 30).exit_code == 128 + signal.SIGUSR1


def test_doctor_names_the_nodes_that_are_down(island):
    absent = '[[nodes]]\nnames = "far"\npartition = "main"\ncpus = 2\nmemory = "2G"\n'
    island.config.write_text(ONE_NODE + absent)
    island.ccs("restart")
    [problem] = [each for each in doctor.examine(island.home) if each.level == "problem"]
    assert problem.text.startswith("Down: far (")


def test_down_asks_about_running_jobs_and_loses_no_waiting_one(start_island):
    island = start_island(ONE_NODE)
    running, process = start_job(island, "trap '' TERM; exec sleep 300")
    waiting = island.client().submit(["touch", "ran"], chdir=island.workdir)

    refusal = island.ccs("down", check=False)
    assert refusal.returncode == 3
    assert "--kill" in refusal.stderr
    assert "--keep" in refusal.stderr

    assert island.json("down", "--kill") == {"killed": [running.id], "running": []}
    assert not is_alive(process)
    assert island.processes() == []
    assert not (island.workdir / "ran").exists()

    island.ccs("up")
    assert island.client().wait(waiting, 30).state is State.COMPLETED
    assert island.client().get(running).state is State.CANCELLED

    kept, process = start_job(island, "exec sleep 300")
    kill_island_manager(island)
    assert island.json("down", "--keep")["running"] == [kept.id]
    assert (island.pids(), is_alive(process)) == ({}, True)
    island.ccs("down", "--kill")
    assert island.processes() == []


def test_racing_callers_start_one_island_which_ends_when_empty(start_island):
    island = start_island(up=False)
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(lifecycle.ensure_island, island.home, linger=1) for _ in range(4)]
    assert sorted(call.result() for call in calls) == [False, False, False, True]
    wait_for(lambda: not island.processes())
    assert "has long been empty" in island.home.log("island").read_text()


def test_a_daemon_that_cannot_start_fails_up_with_its_message(start_island):
    island = start_island(up=False)
    island.home.prepare()
    island.home.database.write_text("This is no database. " * 100)
    result = island.ccs("up", check=False)
    assert result.returncode == 1
    assert "daemon cannot start" in result.stderr
    assert "not a database" in result.stderr
    wait_for(lambda: not island.processes())


def test_a_reload_adds_and_removes_local_nodes_under_a_job_and_a_waiting_call(start_island):
    island = start_island(ONE_NODE)
    job, process = start_job(island, "until [ -e gate ]; do sleep 0.1; done")
    before = island.pids()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(island.ccs, "wait", job.id)
        island.config.write_text(FOUR_NODES.replace("n[1-4]", "n[1-2]"))
        island.ccs("admin", "reload")
        assert island.ccs("run", "--", "printenv", "CCS_NODE").stdout == "n2\n"

        island.config.write_text(FOUR_NODES.replace("n[1-4]", "n2"))
        assert "would end what runs" in island.ccs("admin", "reload", check=False).stderr
        island.config.write_text(ONE_NODE)
        island.ccs("admin", "reload")
        wait_for(lambda: island.pids() == before)
        assert is_alive(process)
        (island.workdir / "gate").touch()
        waiting.result()
