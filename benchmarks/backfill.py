"""From an early finish on a full machine until a client has the new start of every waiting job."""

import re
import statistics
import time
from collections.abc import Iterator

from benchmarks import sites
from benchmarks.figure import Figure, seconds, times
from benchmarks.sites import Job
from ccs import State
from tests.harness import wait_for

_FINISHES = 5
_RAISED_LIMITS = (
    "bf_interval=1,bf_max_job_test=1000000,bf_window=43200,bf_max_time=170,bf_continue,"
    "bf_node_space_size=100000"
)


def early_finish(scale: float) -> Iterator[Figure]:
    nodes = sites.scaled(1024, scale, step=128)
    running, waiting = sites.running_jobs(nodes), sites.mixed_jobs(sites.scaled(2000, scale))
    what = f"{len(waiting):,} jobs on {nodes:,} busy nodes: early finish to all new starts seen"
    target, ours = "1,000 times faster than Slurm", _ccs(nodes, running, waiting)
    if absent := sites.without_slurm():
        yield Figure(what, target, seconds(ours), absent)
        return
    theirs, planned = _slurm(nodes, running, waiting)
    peer = f"Slurm: {seconds(theirs)}, for {planned:,} of them"
    yield Figure(what, target, seconds(ours), peer, times(theirs / ours), 1000 * ours / theirs)


def _ccs(nodes: int, running: list[Job], waiting: list[Job]) -> float:
    with sites.live_island(sites.centre(nodes)) as island:
        client = island.client()
        jobs = [
            client.submit(["true"], nodes=job.nodes, time=f"{job.minutes}m")
            for job in (*running, *waiting)
        ]

        def starts() -> dict[int, object]:
            client.why(jobs[-1])  # It is answered only from a complete plan.
            return {job.id: job.start for job in client.list(states=[State.PLANNED])}

        lengths, before = [], starts()
        for ending in jobs[len(running) - _FINISHES : len(running)]:
            time.sleep(0.5)
            began = time.perf_counter()
            client.wait(client.cancel(ending))
            after = starts()
            lengths.append(time.perf_counter() - began)
            assert all(after.values()), "a job has no start"
            assert after != before, "the finish has moved nothing"
            before = after
        return statistics.median(lengths)


def _slurm(nodes: int, running: list[Job], waiting: list[Job]) -> tuple[float, int]:
    """One backfill cycle by Slurm's own clock, and how many jobs it gave a start."""
    with sites.live_slurm(nodes, _RAISED_LIMITS) as slurm:

        def jobs(state: str, field: str) -> list[str]:
            return slurm.run("squeue", "-h", "-t", state, "-o", field).stdout.split()

        def cycle() -> float:
            time.sleep(1)
            text = slurm.run("sdiag").stdout.partition("Backfilling stats")[2]
            numbers = dict(re.findall(r"(Last cycle|Last depth cycle): (\d+)", text))
            is_whole = int(numbers.get("Last depth cycle", 0)) > 1
            return int(numbers["Last cycle"]) / 1e6 if is_whole else 0

        sites.sbatch_all(slurm, running)
        wait_for(lambda: not jobs("PD", "%i"), 60)
        # No cycle may begin before all are there.
        slurm.run("scontrol", "update", "PartitionName=main", "State=DOWN")
        sites.sbatch_all(slurm, waiting, at_once=sites.CORES)
        slurm.run("scancel", len(running))
        slurm.run("sdiag", "--reset")
        slurm.run("scontrol", "update", "PartitionName=main", "State=UP")
        length = wait_for(cycle, 600)
        return length, len(waiting) - jobs("PD", "%S").count("N/A")
