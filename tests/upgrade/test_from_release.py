"""The last release is installed from this repository's history, used, and upgraded to this tree."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ccs import State
from tests.harness import wait_for
from tests.needs import source_of
from tests.sessions.rig import ECHO, Visitor, once, opened, settle, write_app

pytestmark = pytest.mark.slow

RELEASE = "4a83bf71725ae9ae2afa98aae6985bcde685625e"
ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
UNCOMPILED = os.environ | {"CCS_KERNEL": "python"}
LATER = """
[[partitions]]
name = "later"

[[nodes]]
names = "next"
partition = "later"
cpus = 8
memory = "8G"
gpus = 0
agent = "local"
"""
FORECASTS = {"start", "end", "expected_start", "expected_end", "expected_range"}
METERS = {"cpu_seconds", "gpu_seconds", "used"}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The release's source tree."""
    tree = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", tree], input=source_of(RELEASE), check=True)
    return tree


def install(tree, venv):
    """With pip, over what is there. The dependencies are those of this Python."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": venv}))
    (packages / "others.pth").write_text("\n".join(p for p in sys.path if p.endswith("-packages")))
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "build", "compiled", "tests")
    source = shutil.copytree(tree, venv / f"source-{tree.name}", ignore=unwanted)
    options = ["--python", venv / "bin" / "python", "install", "--no-deps", "--force-reinstall"]
    subprocess.run([*PIP, *options, source], env=UNCOMPILED, check=True)


def assert_nothing_is_lost(before, after):
    for id, story in before["stories"].items():
        later = after["stories"][id]
        if not State(story["record"]["state"]).is_final:
            is_deploying = "deploy" in story["record"]  # It starts after a minute.
            for name in FORECASTS | METERS | ({"state", "nodes"} if is_deploying else set()):
                story["record"].pop(name, None)
                later["record"].pop(name, None)
            later["history"] = later["history"][: len(story["history"])]
        assert later == story
    for kind in "tokens", "usage":
        assert after[kind] == before[kind]
    for kind in "campaigns", "tasks":  # The first two campaigns have ended.
        assert after[kind].keys() == before[kind].keys()
        assert [after[kind][id] for id in "12"] == [before[kind][id] for id in "12"]
    assert before["audit"].items() <= after["audit"].items()
    for name, node in before["nodes"].items():
        for field in "request_ids", "drained", "cpus_used", "gpus_used":
            assert after["nodes"][name].get(field) == node.get(field)
    for unit in "cpu", "gpu":
        then, now = (seen["accounts"]["lab"][unit] for seen in (before, after))
        assert now == pytest.approx(then | {"used_hours": now["used_hours"]}, abs=2)


def test_an_island_in_full_use_is_upgraded_with_nothing_lost(release, start_island, tmp_path):
    island, venv = start_island(up=False), tmp_path / "venv"
    work, python = island.workdir, venv / "bin" / "python"
    island.env["PATH"] = f"{venv / 'bin'}:{os.defpath}"
    write_app(settle(island), "echo", "[request]\ntime = 20m", run=ECHO)

    def run(*words, **variables):
        words, env = list(map(str, words)), island.env | variables
        return subprocess.check_output(words, env=env, cwd=work, text=True, input="")

    def old_ccs(*words):
        return run(python, "-m", "ccs", *words, PYTHONPATH=str(release))

    install(release, venv)
    shutil.copytree(release / "tests", tmp_path / "tests")
    config = run(
        python, "-c", "from tests.samples.life import *; print(CONFIG)", PYTHONPATH=tmp_path
    )
    island.config.write_text(config + LATER)
    island.config.with_name("nothing.sh").write_text("#!/bin/sh\n")
    island.config.with_name("nothing.sh").chmod(0o755)
    run("ccs", "up", "--config", island.config)
    program = shutil.copy(Path(__file__).with_name("old_user.py"), tmp_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    old_user = subprocess.Popen([python, program], env=island.env, cwd=work, **pipes)
    ids, before = json.loads(old_user.stdout.readline())
    running, queued = ids["running"], ids["queued"]

    install(ROOT, venv)
    old_daemons = island.pids()
    run("ccs", "admin", "backup", tmp_path)
    run("ccs", "restart")
    assert set(old_daemons.values()).isdisjoint(island.pids().values())
    print(file=old_user.stdin, flush=True)
    assert_nothing_is_lost(before, json.loads(old_user.stdout.readline()))

    # The migration has filled the columns by which labels and names are found.
    client = island.client()
    assert len(client.list(label={"by": "hand"})) == 2
    assert [record.id for record in client.list(name="rUNN")] == [running["job"]]
    with opened("open", running["session"], env=island.env) as link:
        assert Visitor(link).enter().seen()["is_known"]

    # An old shepherd runs a new step, and then the queued commands of the release run.
    (work / "gate").touch()
    job = client.wait(running["job"], 60)
    assert (job.exit_code, job.attempt) == (5, 1)
    assert (work / "running.out").read_text() == f"{job.id}\n"
    soon = datetime.now(UTC) + timedelta(seconds=5)
    for part in queued["parts"]:
        client.alter(part, at=soon)
    for id in queued["batch"], *queued["parts"]:
        assert client.wait(id, 90).state == "completed", client.story(id)
    assert (work / "batch.out").read_text() == f"{queued['batch']}\n"
    assert [file.read_text().split()[-1] for file in work.glob("part-*.out")] == ["2", "2"]
    assert (old_user.communicate(timeout=90)[0], old_user.returncode) == ("42\n", 0)
    once(island, queued["session"], "ready")
    for id in running["campaign"], queued["campaign"]:
        assert client.campaigns.wait(id, timeout=90).state == "done"
        assert [len(task.tries) for task in client.campaigns.tasks(id)] == [1, 1, 1]
        pilots = client.list(all=True, label={"campaign": str(id)})
        assert str(pilots[0].id) in before["stories"]
        assert not [pilot for pilot in pilots if pilot.state == "failed"]

    # The release's command line works against the new island, and finds its daemons.
    assert old_ccs("run", "--time", "1m", "--", "echo", "hello") == "hello\n"
    assert "Running" in old_ccs("ls", "--all")
    # The release's campaign service may log a traceback as it stops. No new daemon may log one.
    lines = (line for log in island.home.logs.glob("*.log") for line in log.read_text().split("\n"))
    for line in filter(lambda line: "Traceback" in line, lines):
        assert any(f'"pid": {pid},' in line for pid in old_daemons.values()), line
    old_ccs("down", "--kill")
    wait_for(lambda: not island.processes())


@pytest.mark.parametrize("options", [[], ["--guaranteed-per-user", "0", "--load", "1.3"]])
def test_the_same_log_gives_the_same_schedule(release, tmp_path, options):
    """That is so for each policy whose rule is unchanged."""
    policies = ["dynp", "fairshare", "fcfs", "sjf"]
    replay = ["simulate", "synthetic", "--limit", "300", "--no-forecasts", *options]
    schedules = []
    for tree in release, ROOT:
        (out := tmp_path / tree.name).mkdir()
        command = [sys.executable, "-m", "ccs", *replay, "--policy", ",".join(policies)]
        subprocess.run([*command, "--jobs-out", out / "jobs.csv"], cwd=tree, check=True)
        schedules.append([(out / f"jobs.plan-{it}.csv").read_text() for it in policies])
    assert schedules[0] == schedules[1]
    assert len(set(schedules[0])) == len(policies)
