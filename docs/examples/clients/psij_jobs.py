"""Jobs through PSI/J's executor for Slurm: one that succeeds, one that fails, one cancelled."""

from datetime import timedelta
from pathlib import Path

from psij import Job, JobAttributes, JobExecutor, JobSpec, ResourceSpecV1
from psij.executors.batch.slurm import SlurmExecutorConfig

config = SlurmExecutorConfig(work_directory=Path("psij").absolute(), queue_polling_interval=1)
executor = JobExecutor.get_instance("slurm", config=config)
attributes = JobAttributes(duration=timedelta(minutes=5))

ranks = JobSpec(
    executable="printenv",
    arguments=["SLURM_PROCID"],
    launcher="srun",
    resources=ResourceSpecV1(node_count=2),
    stdout_path=Path("ranks.txt").absolute(),
    attributes=attributes,
)
jobs = [
    Job(ranks),
    Job(JobSpec(executable="sh", arguments=["-c", "exit 3"], attributes=attributes)),
    Job(JobSpec(executable="sleep", arguments=["300"], attributes=attributes)),
]
for job in jobs:
    executor.submit(job)
jobs[2].cancel()
print(*(job.wait().state for job in jobs))
