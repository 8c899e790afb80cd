"""What clients of Slurm read, mostly with the command lines that their sources issue."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from ccs.compat.slurm.refusals import in_slurms_words
from ccs.managers.access.job_account import account_for
from ccs.model.access import Access
from ccs.model.errors import Denied
from tests.compat.conftest import TWO_NODES, Shell
from tests.harness import wait_for

pytestmark = pytest.mark.slow

ISLAND = f"""{TWO_NODES}partition = "main"

[[partitions]]
name = "main"

[[partitions]]
name = "closed"
accounts = ["physics"]

[[nodes]]
names = "c1"
partition = "closed"
cpus = 1
memory = "1G"
agent = "emulated"
"""
WITH_A_NOTICE = "#!/bin/sh\n#SBATCH -H\n#PBS -q long\n"


@pytest.fixture(scope="module")
def module_shell(start_module_island):
    return Shell(start_module_island(ISLAND))


def test_batchtools_gets_only_the_id_and_the_job_keeps_the_notices(shell):
    id = shell.out("sh", "-c", "sbatch 2>&1", input=WITH_A_NOTICE).split(" ")[3]
    assert "no #PBS lines" in shell.out("squeue", "-hj", id, "-O", "system_comment:")


def test_the_id_is_written_before_any_notice(shell):
    primary, terminal = os.openpty()
    with open(primary, "rb", 0) as screen, open(terminal, "wb") as both:
        where = {"env": shell.env, "cwd": shell.workdir, "stdout": both, "stderr": both}
        subprocess.run(["sbatch"], input=WITH_A_NOTICE.encode(), check=True, **where)
        assert screen.readline().startswith(b"Submitted batch job ")
        assert b"no #PBS lines" in screen.readline()


def test_ondemand_finds_an_array_by_its_id_until_its_last_element_ends(shell):
    client = shell.island.client()
    array = shell.submit("-H", "-a1-3", "--wrap=true")
    query = ("squeue", "-h", "--states=all", "-j", array, "-O", "JobID:|,StateCompact:")
    assert shell.out(*query) == f"{array}|PD"
    last = client.cancel(f"{array}_3")
    assert shell.out(*query).split() == [f"{last.id}|CA", f"{array}|PD"]
    assert shell.out("scontrol", "show", "job", array).startswith(f"JobId={array} ")


def test_turm_is_told_each_file_of_a_job(shell):
    (shell.workdir / "in").touch()
    id = shell.submit("-H", "-e", "%j.err", "-i", "in", "--wrap=true")
    merged = shell.submit("-H", "-o", "both", "--wrap=true")
    said = shell.out("squeue", "--array", "--noheader", "--Format", "stdin:#,stdout:#,stderr:#")
    assert said.replace(f"{shell.workdir}/", "").splitlines() == [
        f"in#slurm-{id}.out#{id}.err#",
        "/dev/null#both#both#",
    ]
    assert f"StdErr={shell.workdir}/both" in shell.out("scontrol", "show", "job", merged)


def test_a_refusal_begins_with_slurms_words(shell):
    for option, words in {
        "-pclosed": "Invalid account or account/partition combination specified",
        "-pnone": "Invalid partition name specified",
        "-Lnone": "Invalid license specification",
        "-Cnone": "Invalid feature specification",
        "-wnone": "Invalid node name specified",
        "-c99": "Requested node configuration is not available",
        "-N9": "Requested node configuration is not available",
        "-dafterok:99999": "Job dependency problem",
        "--reservation=none": "Requested reservation is invalid",
    }.items():
        said = shell.run("sbatch", option, "--wrap=true", check=False).stderr
        assert said.startswith(f"sbatch: error: Batch job submission failed: {words}: ")


def test_aiida_knows_an_account_that_is_not_the_users():
    with pytest.raises(Denied) as refusal:
        account_for("nobody", "physics", SimpleNamespace(by_name={}), Access())
    assert "Invalid account" in in_slurms_words("sbatch", refusal.value)


def test_every_field_that_is_listed_has_a_value_in_each_state(shell):
    client = shell.island.client()
    client.wait(shell.submit("--wrap=true"))
    client.wait(shell.submit("-N2", "--gres=gpu:1", "-c1", "--wrap=sleep 600"), start=True)
    shell.submit("-H", "-a1-3", "--wrap=true")
    for command in ("squeue -t all", "sinfo -N"):
        names = shell.out(*command.split(), "--helpFormat").split()
        lines = shell.out(*command.split(), "-O", "".join(f"{it}:^," for it in names)).split("\n")
        assert len(lines) > 3
        assert {line.count("^") for line in lines} == {len(names)}
    names = shell.out("sacct", "--helpformat").split()  # AiiDA asks for all of these.
    lines = shell.out("sacct", f"--format={','.join(names)},", "--parsable").splitlines()
    assert lines[0].split("|")[:-1] == names
    assert {line.count("|") for line in lines} == {len(names)}


def test_reportseff_counts_the_memory_of_four_tasks_once(shell, example):
    script = f"#!{sys.executable}\nimport time\nkept = b'x' * 200 * 2**20\ntime.sleep(1)\n"
    id = shell.out("sbatch", "--parsable", "-W", "-N2", "-n4", "--mem=1000", input=script)
    peak = shell.island.client().get(id).peak_memory_mib
    row = example("reportseff", "--parsable", "--format=JobID,State,MemEff", id).splitlines()[-1]
    assert peak >= 200
    assert row.replace("%", "").split("|") == [id, "COMPLETED", f"{peak / 10:.1f}"]


def test_a_signal_is_told_from_an_exit_status(shell):
    client = shell.island.client()
    ids = [client.submit(["sh", "-c", end], time="1m").id for end in ("kill -9 $$", "exit 137")]
    wait_for(lambda: not client.list())
    asked = ("sacct", "-X", "-j", ",".join(map(str, ids)))
    assert shell.out(*asked, "-nPo", "ExitCode").split() == ["0:9", "137:0"]
    killed, failed = (job["exit_code"] for job in json.loads(shell.out(*asked, "--json"))["jobs"])
    assert killed["signal"]["signal_id"] == 9
    assert failed == {"status": "ERROR", "return_code": 137}


def test_json_is_filtered_and_keeps_a_name_as_it_is_without_steering_a_terminal(shell):
    name = "a|b\n\x1b[2J\x9b"
    array = shell.submit("-H", "-a1-4%2", "-t5", "-J", name, "--wrap=true")
    said = shell.out("squeue", "--json", "-j", array)
    assert all(line.isprintable() for line in said.split("\n"))
    (job,) = json.loads(said)["jobs"]
    assert (job["job_id"], job["name"], job["time_limit"]) == (int(array), name, 5)
    assert (job["array_task_string"], job["array_max_tasks"]) == ("1-4%2", 2)
    (node,) = json.loads(shell.out("sinfo", "--json", "-nn2"))["nodes"]
    assert (node["name"], node["state"], node["gres"]) == ("n2", "idle", "gpu:a100:2")
