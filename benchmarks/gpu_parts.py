"""What parts of a GPU gain: a trace as it is, beside the same trace with whole GPUs.

\b
    python benchmarks/gpu_parts.py tasks.csv nodes.csv --sample-nodes 12 --sample-nodes 16

A job runs as long on a part as it did in the trace, whoever shares its GPU. Each job asks for twice
its run time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import click

from ccs.cli.common.output import table
from ccs.cli.simulation.workloads import listed_nodes
from ccs.model.errors import CcsError
from ccs.simulator.experiment import Result, Run, simulate_all
from ccs.simulator.logs.reading import read_log
from ccs.simulator.scenario import Scenario
from ccs.simulator.workload import Jobs

HEAD = ["nodes", "GPUs", "", "jobs", "waited", "mean wait, min", "p99, min", "slowdown", "broken"]


def cells(result: Result) -> Iterator[str]:
    figures, waits = result.figures, sorted(served.wait for served in result.trace)
    yield f"{len(waits):,}"
    yield f"{sum(map(bool, waits)) / len(waits):.1%}"
    yield f"{figures.mean_wait / 60:,.1f}"
    yield f"{waits[len(waits) * 99 // 100] / 60:,.0f}"
    yield f"{figures.mean_bounded_slowdown:,.1f}"
    yield str(figures.broken_promises)


@click.command(help=__doc__)
@click.argument("tasks")
@click.argument("nodes")
@click.option("--sample-nodes", type=click.IntRange(1), multiple=True, default=[10, 12, 16])
def main(tasks: str, nodes: str, sample_nodes: Sequence[int]) -> None:
    lines = []
    try:
        parts = read_log([tasks])
        whole = replace(parts, jobs=Jobs(job._replace(gpu_thousandths=0) for job in parts.jobs))
        for count in sample_nodes:
            island = listed_nodes(nodes, {}, count)
            cpus = sum(node.cpus for node in island.nodes)
            gpus = sum(len(node.gpus) for node in island.nodes)
            scenario = Scenario(processors=cpus, scale_estimates=2)
            runs = [Run(each, scenario, island, forecasts=False) for each in (whole, parts)]
            for label, result in zip(("whole", "parts"), simulate_all(runs, None), strict=True):
                lines.append([str(count), str(gpus), label, *cells(result)])
    except CcsError as error:
        raise click.ClickException(str(error)) from error
    table(HEAD, lines)


if __name__ == "__main__":
    main()
