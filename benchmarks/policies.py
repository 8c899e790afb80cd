"""The policy `balanced` and the forecasts, as ratios to EASY backfilling on the same jobs.

    python benchmarks/policies.py              # three synthetic workloads: no download
    python benchmarks/policies.py LOG...       # or real logs

"error" is that of the expected start, against that of the start that fcfs plans from limits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from random import Random
from statistics import geometric_mean

import click

from ccs.cli.common.output import table
from ccs.model.errors import CcsError
from ccs.model.machine import Gpu, Island, Node, Partition
from ccs.simulator.experiment import Result, Run, simulate_all
from ccs.simulator.logs.reading import read_log
from ccs.simulator.machine import processors_of
from ccs.simulator.scenario import Method, Scenario
from ccs.simulator.synthetic import synthetic
from ccs.simulator.workload import Job, Jobs, Workload

RIVALS = {
    "easy": {"scheduler": Method.EASY},
    "easy-sjbf": {"scheduler": Method.EASY_SJBF},
    "fcfs": {"policy": "fcfs"},
    "balanced": {"policy": "balanced"},
}
HEAD = ["wait", "slowdown", "longest", "narrow", "middle", "wide", "error", "in range", "broken"]


def stretch(log: str, skip: int, jobs: int) -> Workload:
    whole = read_log([log], skip + jobs)
    return replace(whole, jobs=Jobs(islice(whole.jobs, skip, None)))


def workstation(jobs: int) -> tuple[Workload, None]:
    """16 CPUs, with jobs a hundredth as long. They arrive so that it is three quarters busy."""

    def quick(job: Job) -> Job:
        run, estimate = (max(seconds // 100, 1) for seconds in (job.run, job.estimate))
        return job._replace(submit=job.submit // 75, run=run, estimate=estimate)

    drawn = synthetic(jobs, 16)
    return replace(drawn, name="workstation", jobs=Jobs(map(quick, drawn.jobs))), None


def gpu_cluster(jobs: int) -> tuple[Workload, Island]:
    """Eight shared nodes with four GPUs each. A quarter of the small jobs want only CPUs."""
    random = Random(0)

    def on_gpus(job: Job) -> Job:
        nodes = -(-job.cpus // 4)
        gpus = job.cpus if nodes == 1 else 4 * nodes
        cpus, memory_mib = gpus * random.choice([2, 4, 8]), gpus * random.choice([16, 32, 64]) << 10
        gpus = 0 if nodes == 1 and random.random() < 0.25 else gpus
        return job._replace(nodes=nodes, cpus=cpus, memory_mib=memory_mib, gpus=gpus)

    drawn = synthetic(jobs, 32)
    nodes = tuple(Node(f"g{n}", "main", 32, 256 << 10, (Gpu("a", 40960),) * 4) for n in range(8))
    workload = replace(drawn, name="GPUs", jobs=Jobs(map(on_gpus, drawn.jobs)), processors=256)
    return workload, Island("", (Partition("main"),), nodes)


def waits(result: Result) -> Iterator[float]:
    """The figures, and the mean waits of jobs on up to 1/8, under 1/2 and more of the CPUs."""
    figures, whole = result.figures, result.run.scenario.processors
    yield from (figures.mean_wait, figures.mean_bounded_slowdown, figures.max_wait)
    groups: list[list[int]] = [[], [], []]
    for served in result.trace:
        groups[(8 * served.job.cpus > whole) + (2 * served.job.cpus >= whole)].append(served.wait)
    yield from (sum(group) / max(len(group), 1) for group in groups)


def ratios(result: Result, easy: Result, fcfs: Result) -> list[float]:
    """0 stands for what does not apply."""
    figures = result.figures
    pairs = [
        *zip(waits(result), waits(easy), strict=True),
        (figures.expected_start_error or 0, fcfs.figures.planned_start_error or 0),
        (figures.expected_range_coverage or 0, 1),
    ]
    return [part / whole if whole else 0 for part, whole in pairs]


@click.command(help=__doc__)
@click.argument("logs", nargs=-1)
@click.option("--limit", type=click.IntRange(1), help="Jobs of each: 30,000, or 5,000 synthetic.")
@click.option("--skip", type=click.IntRange(0), default=0, help="Jobs at the start of each log.")
@click.option("--workers", type=click.IntRange(1), help="Replays at once.")
def main(logs: Sequence[str], limit: int | None, skip: int, workers: int | None) -> None:
    rows: dict[str, dict[str, list[float]]] = {label: {} for label in list(RIVALS)[1:]}
    broken = {}
    try:
        cases = [(stretch(log, skip, limit or 30_000), None) for log in logs]
        jobs = limit or 5_000
        for workload, island in cases or [
            (synthetic(jobs), None),
            workstation(jobs),
            gpu_cluster(jobs),
        ]:
            base = Scenario(processors=processors_of(workload))
            runs = [Run(workload, replace(base, **changes), island) for changes in RIVALS.values()]
            results = dict(zip(RIVALS, simulate_all(runs, workers), strict=True))
            for label, by_log in rows.items():
                by_log[workload.name] = ratios(results[label], results["easy"], results["fcfs"])
                broken[label, workload.name] = str(results[label].figures.broken_promises)
    except CcsError as error:
        raise click.ClickException(str(error)) from error
    lines = []
    for label, by_log in rows.items():
        columns = zip(*by_log.values(), strict=True)
        means = [geometric_mean(filter(None, each)) if any(each) else 0 for each in columns]
        for name, values in (by_log | {"geometric mean": means}).items():
            cells = (f"{value:.2f}" if value else "-" for value in values)
            lines.append([label, name, *cells, broken.get((label, name), "")])
    table(["", "", *HEAD], lines)


if __name__ == "__main__":
    main()
