"""Slurm's `seff`, which tells how much of its CPUs and memory a job has used."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

import ccs
from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.console import printable
from ccs.compat.slurm.job_fields import Job
from ccs.compat.slurm.job_filters import chosen, find
from ccs.compat.slurm.running_use import measure
from ccs.compat.slurm.usage_fields import clock
from ccs.model.errors import InvalidInput, NotFound
from ccs.parsing.slurm.getopt import Grammar

_GRAMMAR = Grammar("M,clusters|cluster= h,help")


def main(words: Sequence[str]) -> int:
    given, ids = _GRAMMAR.read(words)
    if len(ids) != 1 or "," in ids[0]:
        raise InvalidInput("Name one job, as in `seff 7` or `seff 7_3`.")
    with connect(given) as client:
        if not (jobs := chosen(client, find(client, ids), {})):
            raise NotFound(ids[0])
        # As in Slurm, an array's id means its last element.
        job = max(jobs, key=lambda job: job.record.array_index or 0)
        for line in (*_identity(job), *_efficiency(client, job)):
            print(printable(line))
    return 0


def _identity(job: Job) -> Iterator[str]:
    record = job.record
    yield f"Job ID: {job.raw_id}"
    if record.array_id:
        yield f"Array Job ID: {job.id}"
    yield f"Cluster: {job.lookups.cluster}"
    yield f"User/Group: {record.user}/{job.owner[2]}"
    yield f"State: {job.state}" + f" (exit code {job.ending[0]})" * record.state.is_final
    if record.cpus == 1:
        yield "Cores: 1"
    else:
        yield f"Nodes: {record.node_count}"
        yield f"Cores per node: {record.cpus // record.node_count}"


def _efficiency(client: "ccs.Client", job: Job) -> Iterator[str]:
    record, note = job.record, ""
    if not job.started:
        yield f"Efficiency not available for jobs in the {job.state} state."
        return
    if job.state == "RUNNING":
        use = measure(client, job)
        cpu_time, mib = (use.cpu_time, use.peak_memory_mib) if use else (None, None)
        held = job.elapsed * record.cpus
    else:
        # Both count every attempt, so that a job that was requeued stays within 100%.
        cpu_time, held = record.cpu_time, timedelta(seconds=record.cpu_seconds)
        mib = record.peak_memory_mib and record.peak_memory_mib * record.node_count
        note = " (estimated maximum)" * (record.node_count > 1)
    if cpu_time is None or mib is None:
        yield f"Job Wall-clock time: {clock(job.elapsed)}"
        yield "Efficiency not available, since the job's nodes have not measured it."
        return
    yield f"CPU Utilized: {clock(cpu_time + timedelta(seconds=0.5))}"
    yield f"CPU Efficiency: {cpu_time / held if held else 0:.2%} of {clock(held)} core-walltime"
    yield f"Job Wall-clock time: {clock(job.elapsed)}"
    yield f"Memory Utilized: {_size(mib)}{note}"
    yield f"Memory Efficiency: {mib / (record.memory_mib or 1):.2%} of {_size(record.memory_mib)}"
    if job.state == "RUNNING":
        yield "WARNING: Efficiency statistics may be misleading for RUNNING jobs."


def _size(mib: int) -> str:
    power = sum(mib >= 1024**power for power in (1, 2, 3))
    return f"{mib / 1024**power:.2f} {'MGTP'[power]}B"
