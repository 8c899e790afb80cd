"""A step destroys no other run's output, and does not call half of its work done."""

import os
import signal
import subprocess

import pytest

from tests.harness import wait_for
from tests.needs import need


@pytest.fixture(autouse=True)
def attributes(shell):
    try:
        os.setxattr(shell.workdir, "user.test", b"")
    except OSError:
        need(False, "a file system with extended attributes")


def texts(shell, name):
    """That of the file itself comes first, and then those that were set aside."""
    return [file.read_text() for file in sorted(shell.workdir.glob(f"{name}*"))]


def test_only_a_new_submit_empties_the_file_of_an_earlier_jobs_step(shell):
    client, script = shell.island.client(), "srun -o step.log printenv CCS_JOB_ID"
    shell.submit("--wait", "--wrap", script)
    first = shell.submit("--wait", "--wrap", script)
    assert texts(shell, "step.log") == [f"{first}\n"]
    again = client.wait(client.retry(first))
    assert texts(shell, "step.log") == [f"{again.id}\n", f"{first}\n"]


def test_a_file_with_the_jobs_id_is_emptied_only_by_that_job(shell):
    script = "echo other > s$CCS_JOB_ID; srun -o s%j echo one; srun -o s%j echo two"
    job = shell.submit("--wait", "--wrap", script)
    assert texts(shell, f"s{job}") == ["two\n", "other\n"]


def test_a_step_adds_to_the_jobs_own_log_and_to_one_of_all_elements(shell):
    script = "echo before; srun -o own%a echo step; srun -o each printenv CCS_ARRAY_INDEX"
    array = shell.submit("--wait", "--array=1-2%1", "-o", "own%a", "--wrap", script)
    assert b"".join(shell.island.client().output(f"{array}_1")) == b"before\nstep\n"
    assert texts(shell, "each") == ["1\n2\n"]


def test_a_step_that_is_stopped_at_its_limit_fails_whatever_its_tasks_say(shell):
    job = shell.submit("--wrap", "sleep 600")
    wait_for(lambda: shell.island.client().get(job).nodes)
    task = "trap 'exit 0' TERM; echo up; sleep 600 & wait"
    words = ["srun", f"--jobid={job}", "--time=10", "sh", "-c", task]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, env=shell.env, cwd=shell.workdir, text=True, **pipes) as srun:
        assert srun.stdout.readline() == "up\n"
        srun.send_signal(signal.SIGALRM)  # The shortest limit is a minute.
        assert "stopped at its time limit" in srun.communicate(timeout=60)[1]
    assert srun.returncode == 1
