"""What a running job has used so far, from its nodes' samples."""

from datetime import timedelta
from statistics import fmean
from typing import NamedTuple

import ccs
from ccs.compat.slurm.console import notice
from ccs.compat.slurm.job_fields import Job


class Use(NamedTuple):
    """Each figure is the sum over the job's nodes."""

    cpu_time: timedelta
    """The mean load of the samples, times the run time."""
    memory_mib: int
    peak_memory_mib: int


def measure(client: "ccs.Client", job: Job) -> Use | None:
    """Return None if no node has a sample, as for emulated nodes."""
    running = client.top(job.record).running
    if not running or not (now := running[0].sample):
        return None
    history, nodes = client.use_history(job.record), running[0].measured_nodes
    if nodes < job.record.node_count:
        notice(f"only {nodes} of the {job.record.node_count} nodes of job {job.id} are measured.")
    # The history of a wide job covers only some of its nodes.
    samples = history.samples if history.measured_nodes == nodes else ()
    load = fmean(sample.cpus_used for sample in samples or [now])
    peak = max(sample.memory_used_mib for sample in (*samples, now))
    return Use(load * job.elapsed, now.memory_used_mib, peak)
