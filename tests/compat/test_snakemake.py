import pytest

from ccs import State

pytestmark = pytest.mark.slow


def test_snakemake_runs_each_rule_as_a_job(example, shell):
    # Whatever it is told, it sleeps for 40 s before its first look.
    hurry = "--slurm-init-seconds-before-status-checks=1"
    example("snakemake", "--executor=slurm", "--jobs=2", hurry)
    assert (shell.workdir / "total.txt").read_text() == "25 in step 0\n"
    jobs = shell.island.client().list(all=True)
    assert [(job.cpus, job.state) for job in jobs] == [
        (cpus, State.COMPLETED) for cpus in (1, 1, 2)
    ]
    assert jobs[2].labels["comment"] == "rule_total"
