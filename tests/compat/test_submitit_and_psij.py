import pytest

from ccs import State

pytestmark = pytest.mark.slow

CHECKPOINTING = """
import os
import time

import submitit


class Patient(submitit.helpers.Checkpointable):
    has_begun = False

    def __call__(self):
        if self.has_begun:
            return "resumed"
        self.has_begun = True
        # Its warning was due at the start, before anything caught it. A new limit brings another.
        os.system("$CCS_PYTHON -m ccs extend $CCS_JOB_ID 1s")
        time.sleep(600)


executor = submitit.AutoExecutor(folder="logs", cluster="slurm")
executor.update_parameters(timeout_min=10, slurm_signal_delay_s=600)
job = executor.submit(Patient())
print(job.job_id, job.result())
"""


def test_submitit_maps_over_an_array(example, shell):
    assert example("python", "submitit_map.py") == "[1024, 9, 64]"
    client = shell.island.client()
    jobs = [client.wait(job) for job in client.list(all=True, label={"wckey": "submitit"})]
    assert [(job.array_index, job.state) for job in jobs if job.array_id] == [
        (index, State.COMPLETED) for index in range(3)
    ]


def test_submitit_checkpoints_and_requeues_before_the_time_limit(example, shell):
    id, result = example("python", "-c", CHECKPOINTING).split()
    job = shell.island.client().wait(id)
    assert (result, job.state) == ("resumed", State.COMPLETED)
    assert job.attempt > 1


def test_psij_sees_jobs_complete_fail_and_be_cancelled(example, shell):
    assert example("python", "psij_jobs.py") == "COMPLETED FAILED CANCELED"
    assert sorted((shell.workdir / "ranks.txt").read_text().split()) == ["0", "1"]
    client = shell.island.client()
    states = [client.wait(job).state for job in client.list(all=True)[-3:]]
    # Its script keeps the exit code in a file, and itself ends well.
    assert states == [State.COMPLETED, State.COMPLETED, State.CANCELLED]
