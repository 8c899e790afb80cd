"""What goes beyond Slurm, or cannot be compared with one that has no accounting."""

import getpass
import os
import subprocess
from datetime import timedelta

import pytest

from ccs import State
from ccs.parsing.slurm.install import NAMES
from ccs.parsing.slurm.notation import format_instant
from tests.compat.conftest import TWO_NODES, Shell
from tests.harness import CCS, wait_for

SCRIPT = """\
#!/bin/sh
#SBATCH -N2 --time=10 -J tour
#SBATCH --gres=gpu:a100:1 -c1
#SBATCH -e %x.err
echo "$SLURM_JOB_NODELIST $SLURM_GPUS_ON_NODE"
srun -l printenv SLURMD_NODENAME | sort
echo trouble >&2
"""


def test_a_job_is_told_that_it_waits_for_its_owners_job_without_a_time(shell):
    first = shell.submit("-N2", "--exclusive", "--wrap", "sleep 600")
    told = f"and later if your job {first}, which has no --time, runs on"
    assert told in shell.run("srun", "--immediate=1", "true", check=False).stderr
    primary, terminal = os.openpty()
    with open(primary, "rb", 0) as screen, open(terminal, "wb") as stderr:
        words = ["sbatch", "--wrap", "true"]
        subprocess.run(words, env=shell.env, cwd=shell.workdir, stderr=stderr, check=True)
        assert told in screen.readline().decode()


def test_a_script_runs_with_its_directives_variables_and_files(shell):
    (shell.workdir / "tour.sh").write_text(SCRIPT, encoding="utf-8-sig", newline="\r\n")
    said = shell.out("sbatch", "--wait", "tour.sh")
    job = shell.island.client().get(said.removeprefix("Submitted batch job "))
    assert (job.name, job.cpus, job.gpus, job.time_limit) == ("tour", 2, 2, timedelta(minutes=10))
    assert (shell.workdir / f"slurm-{job.id}.out").read_text() == "n[1-2] 1\n0: n1\n1: n2\n"
    assert (shell.workdir / "tour.err").read_text() == "trouble\n"


def test_ccs_submit_reads_the_same_script_and_its_own_options_win(shell):
    (shell.workdir / "tour.sh").write_text(SCRIPT.replace("echo", "#CCS --name ours\necho", 1))
    id = shell.island.json("submit", "--time", "3m", "tour.sh")["id"]
    job = shell.island.client().wait(id)
    assert (job.name, job.gpus, job.time_limit) == ("ours", 2, timedelta(minutes=3))
    assert (shell.workdir / f"ccs-{id}.out").read_text() == "n[1-2] 1\n0: n1\n1: n2\n"


def test_a_login_shell_finds_our_commands_although_its_profile_sets_the_path(shell):
    (shell.workdir / ".profile").write_text("PATH=/usr/bin:/bin MODULES=loaded\n")
    script = '#!/bin/bash -l\necho "$MODULES $(command -v srun) $# $2"\n'
    (shell.workdir / "login.sh").write_text(script)
    words = ("sbatch", "-W", "-o", "login", "login.sh", "a", "b c")
    shell.run(*words, env={"HOME": str(shell.workdir)})
    assert (shell.workdir / "login").read_text().endswith(f"loaded {shell.bin}/srun 2 b c\n")


def test_squeue_shows_a_start_and_nodes_for_every_waiting_job(shell):
    client = shell.island.client()
    client.submit(["sleep", "600"], nodes=2, time="10m")
    array = shell.submit("-a1-40", "-N2", "--exclusive", "-t60", "--wrap=true")
    rows = [row.split() for row in shell.out("squeue", "--start", "-h").splitlines()]
    assert [row[0] for row in rows] == [f"{array}_{index}" for index in range(1, 41)]
    first = client.get(f"{array}_1")
    latest = format_instant(first.latest_start)
    assert rows[0][5] <= latest == shell.out("squeue", "-hj", first.ref, "-OLatestStart").strip()
    assert f"LatestStartTime={latest}" in shell.out("scontrol", "show", "job", first.ref)
    wait_for(
        lambda: (
            shell.out("squeue", "-hj", first.ref, "-o%S").strip()
            == format_instant(client.get(first).probable_start)
        )
    )
    assert len({row[5] for row in rows} - {"N/A"}) == 40
    assert {row[7] for row in rows} == {"n[1-2]"}


def test_sacct_tells_how_jobs_ended(shell):
    client = shell.island.client()
    bad = client.wait(client.submit(["sh", "-c", "exit 3"], name="a very long name", time="1m")).id
    array = client.submit(["true"], array="4-9", hold=True).id
    said = shell.out("sacct", "-o", "JobID,state,ExitCode", "--parsable2", "-j", bad, "-j", array)
    assert said.splitlines() == [
        "JobID|State|ExitCode",
        f"{bad}|FAILED|3:0",
        f"{bad}.batch|FAILED|3:0",
        f"{array}_[4-9]|PENDING|0:0",
    ]
    heads = shell.out("sacct", "-Pj", bad, "--format=all").splitlines()[0].split("|")
    assert heads == shell.out("sacct", "-e").split()
    array = shell.submit("-H", "-a1-3", "-Jraw", "--wrap=true")
    assert shell.out("sacct", "-nPS2020-01-01T10:00", "-Enow", "--name=raw", "-oJobIdRaw") == array
    said = shell.run("sacct", "-X", "--format=jobname,State%-8,timelimit", "--state=F").stdout
    assert said.splitlines() == [
        "   JobName State     Timelimit ",
        "---------- -------- ---------- ",
        "a very lo+ FAILED     00:01:00 ",
    ]


def test_a_name_cannot_forge_a_row_or_steer_a_terminal(shell):
    id = shell.submit("-H", "-J", "a|b\n9 \x1b[2J", "--wrap=true")
    assert shell.out("squeue", "-ho", "%j") == "a|b?9 ?[2J"
    assert shell.out("sacct", "-nPj", id, "-o", "JobName") == "a?b?9 ?[2J"


@pytest.mark.parametrize("command", ["squeue -h", "sacct -X", "sinfo", "scancel 1"])
def test_an_unreachable_island_is_never_an_empty_list(module_shell, tmp_path, command):
    result = module_shell.run(*command.split(), env={"CCS_HOME": str(tmp_path)}, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("slurm_load_jobs error: Unable to contact slurm controller")


def test_installing_never_replaces_another_program(module_shell, tmp_path):
    (tmp_path / "srun").write_text("theirs")
    result = module_shell.island.ccs("slurm", "install", tmp_path, check=False)
    assert "srun exists, and is not from ccs" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["srun"]
    assert sorted(path.name for path in module_shell.bin.iterdir()) == sorted(NAMES)


@pytest.mark.slow
def test_steps_take_turns_at_the_jobs_cpus_and_gpus(shell):
    task = "mkdir $CCS_NODE-$CUDA_VISIBLE_DEVICES; until [ -e go ]; do sleep 0.05; done"
    script = f"for i in 1 2 3 4 5; do srun --exact -n1 -G1 sh -c '{task}' & done; wait"
    id = shell.submit("-N2", "-n4", "--gres=gpu:2", "-o", "turns", "--wrap", script)
    wait_for(lambda: len(list(shell.workdir.glob("n?-*"))) == 4, 90)
    wait_for(lambda: "waits for its turn" in (shell.workdir / "turns").read_text(), 90)
    assert "File exists" not in (shell.workdir / "turns").read_text()
    (shell.workdir / "go").touch()
    assert shell.island.client().wait(id).state is State.COMPLETED
    assert (shell.workdir / "turns").read_text().count("File exists") == 1


@pytest.mark.slow
def test_a_signal_reaches_the_script_that_waits_for_it_and_spares_its_tasks(shell):
    script = "trap 'echo warned' USR1; srun sh -c 'touch up; until [ -e on ]; do sleep 0.05; done'"
    id = shell.submit("-o", "signals", "--wrap", f"{script} & wait; touch on; wait $!; echo $?")
    wait_for((shell.workdir / "up").exists, 60)
    shell.run("scancel", "--batch", id, "--signal", "USR1")
    shell.island.client().wait(id)
    assert (shell.workdir / "signals").read_text() == "warned\n0\n"


@pytest.mark.slow
def test_an_srun_that_is_stopped_while_it_waits_leaves_no_job(shell):
    client = shell.island.client()
    srun = subprocess.Popen(["srun", "-H", "true"], env=shell.env, stderr=subprocess.PIPE)
    assert b"queued and waiting" in srun.stderr.readline()
    srun.terminate()
    srun.communicate()
    assert client.list(all=True)[-1].state is State.CANCELLED


@pytest.mark.slow
def test_scontrol_changes_jobs_and_nodes(shell):
    client = shell.island.client()
    id = shell.submit("-t10", "-wn1", "--wrap=sleep 600")
    client.wait(id, start=True)
    shell.run("scontrol", "update", f"JobId={id}", "TimeLimit=+5")
    assert "TimeLimit=00:15:00" in shell.out("scontrol", "show", "job", id).split()

    second = shell.submit("-dsingleton", "--wrap=true")
    assert shell.out("squeue", "-hj", second, "-o%E") == f"afterany:{id}(unfulfilled)"
    shell.run("scontrol", "update", "job", second, "Dependency=", "Name=free")
    assert (client.wait(second).state, client.get(second).name) == (State.COMPLETED, "free")

    shell.run("scontrol", "update", "NodeName=n[1-2]", "State=drain", "Reason=fans")
    assert shell.out("sinfo", "-ho", "%N %t").splitlines() == ["n1 drng", "n2 drain"]
    shell.run("scontrol", "update", "NodeName=n[1-2]", "State=resume")
    assert shell.out("sinfo", "-ho", "%N %t").splitlines() == ["n1 mix", "n2 idle"]


@pytest.mark.slow
def test_open_ondemands_query_has_every_field(shell: Shell):
    fields = """Account JobID BatchHost MinCpus NumCPUs MinTmpDisk NumNodes EndTime Dependency
        Feature ArrayJobID GroupName GroupID OverSubscribe Sockets JobArrayID Cores Name Threads
        Comment ArrayTaskID TimeLimit TimeLeft MinMemory TimeUsed ReqNodes NodeList Command
        Contiguous QOS Partition PriorityLong Reason StartTime StateCompact State UserName UserID
        Reservation SubmitTime WCKey Licenses ExcNodes CoreSpec Nice SchedNodes SCT WorkDir
        tres-alloc tres-per-node""".split()  # noqa: SIM905
    shell.submit("-M", "lab", "--begin=now+1hour", "-Lmatlab", "-Cfast", "-xn1", "--wrap=true")
    layout = "".join(f"{field}:\x1f," for field in fields)
    said = shell.run("squeue", "--all", "--noconvert", "-O", layout).stdout
    row = dict(zip(fields, said.split("\n")[1].split("\x1f")[:-1], strict=True))
    assert (row["SchedNodes"], row["Reason"], row["Licenses"]) == ("n2", "BeginTime", "matlab:1")
    assert (row["UserName"], row["WorkDir"]) == (getpass.getuser(), str(shell.workdir))


@pytest.mark.slow
def test_salloc_does_not_wait_for_an_island_that_is_down(start_island):
    shell = Shell(start_island(TWO_NODES))
    result = shell.run("salloc", "-t5", CCS, "down", "--kill", check=False)
    assert result.returncode == 1
    assert "Unable to contact slurm controller" in result.stderr
