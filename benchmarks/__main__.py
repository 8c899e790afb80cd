"""Measure ccs beside Slurm and xargs, and print the table of docs/performance.md.

Name rows to run only those. Slurm needs Debian's packages and root, and is skipped without them.
"""

import compileall
import os
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

import ccs
from benchmarks import (
    backfill,
    busy,
    greed,
    latency,
    planning,
    shared_site,
    simulation,
    size,
    throughput,
)
from benchmarks.figure import Figure, Row
from ccs import kernel

ROWS: dict[str, Row] = {
    "jobs": throughput.jobs,
    "submits": throughput.submits,
    "start": latency.start,
    "reads": latency.reads,
    "cli": latency.cli,
    "greed": greed.greed,
    "busy": busy.busy,
    **planning.ROWS,
    **shared_site.ROWS,
    "simulate": simulation.simulate,
    "island": size.island,
    "agents": size.agents,
    "early-finish": backfill.early_finish,  # Last, since Slurm takes minutes for it.
}


def _give_up(*_: object) -> None:
    raise TimeoutError("it ran out of time")


def _show(cells: Sequence[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _run(name: str, row: Row, scale: float, patience: int) -> bool:
    began = time.monotonic()
    signal.alarm(patience)
    try:
        for figure in row(scale):
            _show(figure.cells)
    except Exception as error:
        traceback.print_exc()
        _show(Figure(f"`{name}`", "", f"**failed**: {type(error).__name__}").cells)
        return False
    finally:
        signal.alarm(0)
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return True


@click.command(help=__doc__, epilog=f"Rows: {', '.join(ROWS)}.")
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)), metavar="[ROW]...")
@click.option(
    "--scale",
    type=click.FloatRange(0.01, 10),
    default=1.0,
    help="Multiply the numbers of jobs and nodes by this. The targets are for 1.",
)
@click.option("--patience", default=900, show_default=True, help="Seconds before a row fails.")
@click.option(
    "--log",
    "logs",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="A log for `simulate` to replay, whole at any scale. Can be repeated.",
)
@click.option("--pyss", metavar="COMMAND", help="Runs pyss's run_simulator.py, as its peer.")
def main(
    rows: Sequence[str], scale: float, patience: int, logs: Sequence[str], pyss: str | None
) -> None:
    # As pip leaves it. Or each new process would be measured compiling.
    compileall.compile_dir(Path(ccs.__file__).parent, quiet=2)
    for name in [name for name in os.environ if name.startswith("CCS_")]:
        if name != "CCS_KERNEL":
            del os.environ[name]
    print(f"The planner is {'compiled' if kernel.built() else 'NOT compiled'}.", file=sys.stderr)
    signal.signal(signal.SIGALRM, _give_up)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no daemon stays behind.
    _show(["What", "Target", "ccs", "Peer", "Ratio", "Result"])
    print("|---" * 6 + "|")
    table = ROWS | {"simulate": partial(simulation.simulate, logs=logs, pyss=pyss)}
    succeeded = [_run(name, table[name], scale, patience) for name in rows or ROWS]
    sys.exit(0 if all(succeeded) else 1)


if __name__ == "__main__":
    main()
