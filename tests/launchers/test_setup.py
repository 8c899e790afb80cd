"""A job on another cluster runs only in the environment that its `setup` was to make."""

import subprocess

from ccs.launchers.jobs import Order
from ccs.launchers.script import job_script


def run(directory, setup):
    order = Order("job", ["printenv", "LOADED"], str(directory), "/dev/null", 60, 60)
    script = directory / "job"
    script.write_text(job_script(order, {"setup": setup}, "n1", "60"))
    script.chmod(0o755)
    return subprocess.run([script], capture_output=True, text=True, env={"LOADED": "system"})


def test_setup_is_a_line_of_bash(tmp_path):
    (tmp_path / "activate").write_text("[[ -n $CCS_NODE ]] && export LOADED=mine")
    assert run(tmp_path, "source ./activate  # It's mine.").stdout == "mine\n"


def test_a_job_whose_setup_fails_does_not_run(tmp_path):
    done = run(tmp_path, "absent load python")
    assert (done.returncode, done.stdout, "setup has failed" in done.stderr) == (1, "", True)
