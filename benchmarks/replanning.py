"""What planning gives and what it costs, beside queues, in one table.

    python benchmarks/replanning.py              # a synthetic workload: no download
    python benchmarks/replanning.py LOG...       # or real logs

The replays run one after another, and times are CPU times.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import click

from ccs.cli.output import table
from ccs.model.errors import CcsError
from ccs.simulator.comparison import FIGURES, Entry
from ccs.simulator.experiment import Run, simulate
from ccs.simulator.logs.reading import read_log
from ccs.simulator.machine import processors_of
from ccs.simulator.scenario import Method, Scenario
from ccs.simulator.synthetic import synthetic
from ccs.simulator.workload import Workload

RIVALS = {
    "queue": {"scheduler": Method.QUEUE},
    "easy": {"scheduler": Method.EASY},
    "easy-sjbf": {"scheduler": Method.EASY_SJBF},
    "conservative": {"scheduler": Method.CONSERVATIVE, "policy": "fcfs"},
    "plan": {},
    "plan, fcfs": {"policy": "fcfs"},
    "plan, no promises, fcfs": {"guaranteed_per_user": 0, "policy": "fcfs"},
    "plan, no promises, sjf": {"guaranteed_per_user": 0, "policy": "sjf"},
}
COLUMNS = {
    "mean_wait": "wait",
    "max_wait": "longest",
    "mean_bounded_slowdown": "slowdown",
    "utilisation": "used",
    "broken_promises": "broken",
    "replans": "replans",
    "mean_replan_seconds": "mean",
    "max_replan_seconds": "slowest",
}


def rows(workload: Workload, load: float) -> Iterator[list[str]]:
    figures = [figure for figure in FIGURES if figure.key in COLUMNS]
    base = Scenario(processors=processors_of(workload), load=load)
    for position, (label, changes) in enumerate(RIVALS.items()):
        began = time.process_time()
        result = simulate(Run(workload, replace(base, **changes)))
        rate = result.figures.jobs / (time.process_time() - began)
        title = "" if position else f"{workload.name}, load {load:g}"
        yield [title, label, *map(Entry(label, [result]).text, figures), f"{rate:,.0f}"]


@click.command(help=__doc__)
@click.argument("logs", nargs=-1)
@click.option("--limit", type=click.IntRange(1), default=3000, show_default=True, help="Jobs.")
def main(logs: Sequence[str], limit: int) -> None:
    try:
        cases = [(read_log([log], limit), 1.0) for log in logs]
        # The second load is about all that the machine can do, so its backlog grows deep.
        cases = cases or [(synthetic(limit), load) for load in (1.0, 1.6)]
        measured = [row for case in cases for row in rows(*case)]
    except CcsError as error:
        raise click.ClickException(str(error)) from error
    table(["", "", *COLUMNS.values(), "jobs/s"], measured)


if __name__ == "__main__":
    main()
