import pytest

from ccs import State

pytestmark = pytest.mark.slow


def test_snakemake_runs_each_rule_as_a_job(example, shell):
    example(
        *("snakemake", "--executor=slurm", "--jobs=2"),
        *("--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"),
    )
    assert (shell.workdir / "total.txt").read_text() == "25 in step 0\n"
    jobs = shell.island.client().list(all=True)
    assert [(job.cpus, job.state) for job in jobs] == [
        (cpus, State.COMPLETED) for cpus in (1, 1, 2)
    ]
    assert jobs[2].labels["comment"] == "rule_total"
