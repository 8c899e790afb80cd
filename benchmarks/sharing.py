"""How long light users and wide jobs wait beside a user whose sweeps fill the machine.

    python benchmarks/sharing.py

benchmarks/policies.md describes the workload. The waits are in hours.
"""

from collections.abc import Iterator
from random import Random
from statistics import fmean, quantiles
from typing import Any

from ccs.cli.common.output import table
from ccs.model.machine import Gpu, Island, Node, Partition
from ccs.model.time import DAY, HOUR, MINUTE
from ccs.simulator.experiment import Result, Run, simulate_all
from ccs.simulator.scenario import Method, Scenario
from ccs.simulator.workload import Job, Jobs, Workload

SCHEDULERS: dict[str, dict[str, Any]] = {
    "easy": {"scheduler": Method.EASY},
    "slurm": {"scheduler": Method.SLURM},
    "fcfs": {"policy": "fcfs"},
    "balanced": {"policy": "balanced"},
    "balanced-fairshare": {"policy": "balanced-fairshare"},
}
DAYS = 360
HEAD = ["light, mean", "light, 95%", "wide, mean", "wide, longest", "sweep is done", "broken"]


def jobs_for(servers: int) -> Iterator[Job]:
    random = Random(servers)

    def job(user: str, at: float, limit: int, gpus: int) -> Job:
        run = round(limit * random.uniform(0.3, 1))
        nodes = -(-gpus // 4)
        return Job("", user, "", round(at), run, limit, 4 * gpus, nodes, 16_384 * gpus, gpus)

    for day in range(0, DAYS, 15):
        yield from (job("heavy", day * DAY, 2 * DAY, 1) for _ in range(30 * servers))
    for _ in range(4 * DAYS * servers):
        user, limit = f"light{random.randrange(5 * servers)}", random.choice([10, 30, 120, 240])
        yield job(user, random.uniform(0, DAYS * DAY), limit * MINUTE, 1)
    for _ in range(DAYS // 5):
        yield job("wide", random.uniform(0, DAYS * DAY), 6 * HOUR, 4 * max(servers // 2, 1))


def row(result: Result) -> list[str]:
    served = list(result.trace)
    light = [it.wait for it in served if it.job.user.startswith("light")]
    wide = [it.wait for it in served if it.job.user == "wide"]
    sweeps: dict[int, int] = {}
    for it in served:
        if it.job.user == "heavy":
            sweeps[it.job.submit] = max(sweeps.get(it.job.submit, 0), it.end - it.job.submit)
    waits = fmean(light), quantiles(light, n=20)[-1], fmean(wide), max(wide), fmean(sweeps.values())
    return [*(f"{wait / HOUR:.1f}" for wait in waits), str(result.figures.broken_promises)]


def main() -> None:
    lines = []
    for servers in 1, 8:
        nodes = tuple(
            Node(f"g{n}", "main", 32, 256 << 10, (Gpu("a", 40960),) * 4) for n in range(servers)
        )
        jobs = sorted(jobs_for(servers), key=lambda job: job.submit)
        numbered = Jobs(job._replace(id=str(id)) for id, job in enumerate(jobs))
        workload, island = Workload("sweeps", "", numbered), Island("", (Partition("main"),), nodes)
        runs = [
            Run(workload, Scenario(processors=32 * servers, **how), island, forecasts=False)
            for how in SCHEDULERS.values()
        ]
        for name, result in zip(SCHEDULERS, simulate_all(runs, None), strict=True):
            lines.append([f"{4 * servers} GPUs", name, *row(result)])
    table(["", "", *HEAD], lines)


if __name__ == "__main__":
    main()
