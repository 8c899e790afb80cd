"""The policy `balanced` and its rivals, as ratios to EASY backfilling on the same jobs.

\b
    python benchmarks/policies.py              # three synthetic workloads: no download
    python benchmarks/policies.py LOG...       # or real logs
    python benchmarks/policies.py LOG... --rivals balanced --no-forecasts    # the quickest
    python benchmarks/policies.py jobs.csv --nodes 49152                     # a CSV trace
    python benchmarks/policies.py tasks.csv --nodes nodes.csv --sample-nodes 12

"planned" and "expected" are the errors of those two starts, as told at submit. EASY tells none, so
both are ratios to the error of the start that fcfs plans. The targets hold for the geometric mean
over real logs. Where a trace has no limits, fcfs has no error, unless --scale-estimates is given.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from random import Random
from statistics import geometric_mean

import click

from ccs.cli.common.output import table
from ccs.cli.simulation.workloads import (
    PROCESSOR_COUNT,
    column_option,
    counting_nodes,
    listed_nodes,
    node_options,
)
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
    "slurm": {"scheduler": Method.SLURM},
    "fcfs": {"policy": "fcfs"},
    "balanced": {"policy": "balanced"},
}
HEAD = [
    "wait",
    "slowdown",
    "longest",
    "planned",
    "narrow",
    "middle",
    "wide",
    "expected",
    "in range",
]
TARGETS = [0.77, 0.60, 1.15, 1.10]
"""The most that `balanced` should have in the first columns."""
FACTOR = click.FloatRange(0.001, 1000)


def stretch(log: str, skip: int, jobs: int, columns: Mapping[str, str]) -> Workload:
    whole = read_log([log], skip + jobs, columns=columns)
    if len(whole.jobs) <= skip:
        raise click.ClickException(f"{log} has only {len(whole.jobs):,} jobs. Skip fewer.")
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
    """Return a value for each column of HEAD. 0 stands for what does not apply."""
    figures, told = result.figures, fcfs.figures.planned_start_error or 0
    pairs = list(zip(waits(result), waits(easy), strict=True))
    pairs.insert(HEAD.index("planned"), (figures.planned_start_error or 0, told))
    pairs += (figures.expected_start_error or 0, told), (figures.expected_range_coverage or 0, 1)
    return [part / whole if whole else 0 for part, whole in pairs]


def verdicts(means: Sequence[float]) -> list[str]:
    """Compare the means, as they are printed, with the targets."""
    excess = (round(mean, 2) - target for mean, target in zip(means, TARGETS, strict=False))
    return [
        "-" if not mean else f"no, +{over:.2f}" if over > 0 else "yes"
        for mean, over in zip(means, excess, strict=False)
    ]


def rivals_in(ctx: click.Context, param: click.Parameter, text: str) -> list[str]:
    choice = click.Choice(list(RIVALS))
    return [choice.convert(name.strip(), param, ctx) for name in text.split(",")]


@click.command(help=__doc__)
@click.argument("logs", nargs=-1)
@click.option("--limit", type=click.IntRange(1), help="Jobs of each: 30,000, or 5,000 synthetic.")
@click.option("--skip", type=click.IntRange(0), default=0, help="Jobs at the start of each log.")
@click.option(
    "--rivals",
    default=",".join(list(RIVALS)[1:]),
    show_default=True,
    callback=rivals_in,
    help="Whom to show. easy and fcfs always run, since the ratios need them.",
)
@column_option
@click.option(
    "--processors", type=PROCESSOR_COUNT, help="The machine's size, by default the log's."
)
@node_options
@click.option("--load", type=FACTOR, default=1, help="Jobs arrive so many times as fast.")
@click.option("--scale-estimates", type=FACTOR, default=1, help="For a trace without limits.")
@click.option("--no-forecasts", is_flag=True, help="Leave out expected starts. Faster.")
@click.option("--workers", type=click.IntRange(1), help="Replays at once.")
def main(
    logs: Sequence[str],
    limit: int | None,
    skip: int,
    rivals: Sequence[str],
    columns: Mapping[str, str],
    processors: int | None,
    nodes: str | None,
    node_columns: Mapping[str, str],
    sample_nodes: int | None,
    load: float,
    scale_estimates: float,
    no_forecasts: bool,
    workers: int | None,
) -> None:
    rows: dict[str, dict[str, list[float]]] = {label: {} for label in rivals}
    broken = {}
    try:
        listed = listed_nodes(nodes, node_columns, sample_nodes)
        stretches = (stretch(log, skip, limit or 30_000, columns) for log in logs)
        cases = [(counting_nodes(each, nodes), listed) for each in stretches]
        jobs = limit or 5_000
        for workload, island in cases or [
            (synthetic(jobs), None),
            workstation(jobs),
            gpu_cluster(jobs),
        ]:
            size = sum(node.cpus for node in island.nodes) if island else processors
            size = size or processors_of(workload)
            base = Scenario(processors=size, load=load, scale_estimates=scale_estimates)
            runs = {
                label: Run(
                    workload,
                    replace(base, **RIVALS[label]),
                    island,
                    forecasts=label in rivals and not no_forecasts,
                )
                for label in ("easy", "fcfs", *rivals)
            }
            results = dict(zip(runs, simulate_all(list(runs.values()), workers), strict=True))
            for label, by_log in rows.items():
                by_log[workload.name] = ratios(results[label], results["easy"], results["fcfs"])
                broken[label, workload.name] = str(results[label].figures.broken_promises)
    except CcsError as error:
        raise click.ClickException(str(error)) from error
    lines = []
    for label, by_log in rows.items():
        by_figure = zip(*by_log.values(), strict=True)
        means = [geometric_mean(filter(None, each)) if any(each) else 0 for each in by_figure]
        for name, values in (by_log | {"geometric mean": means}).items():
            cells = (f"{value:.2f}" if value else "-" for value in values)
            lines.append([label, name, *cells, broken.get((label, name), "")])
        if label == "balanced":
            rest = [""] * (len(HEAD) + 1 - len(TARGETS))
            lines.append([label, "target", *(f"{target:.2f}" for target in TARGETS), *rest])
            lines.append([label, "met", *verdicts(means), *rest])
    table(["", "", *HEAD, "broken"], lines)


if __name__ == "__main__":
    main()
