"""Where `simulate` gets its jobs from, and `ccs export`, which writes them as SWF."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final

import click

import ccs
from ccs.cli.common.options import Command, Parsed, option_group
from ccs.cli.common.output import notice, say
from ccs.cli.simulation.accounts import with_live_accounts
from ccs.display.wording import as_document
from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_COUNT
from ccs.model.machine import Island, Node, Partition
from ccs.model.notation import quoted
from ccs.simulator.logs import csv_jobs, history, swf
from ccs.simulator.logs.csv_nodes import read_nodes
from ccs.simulator.logs.reading import read_log, usable
from ccs.simulator.machine import MAX_PROCESSORS, on_whole_nodes, sample_of
from ccs.simulator.synthetic import JOBS, PROCESSORS, synthetic
from ccs.simulator.workload import Remarks, Workload

SYNTHETIC: Final = "synthetic"
ISLAND: Final = "island"
PROCESSOR_COUNT: Final = click.IntRange(1, MAX_PROCESSORS)


def _column(text: str) -> tuple[str, str]:
    field, equals, column = text.partition("=")
    if not equals:
        raise InvalidInput(f"{quoted(text)} is not FIELD=NAME, such as submit=queued_at.")
    return field.strip().lower(), column.strip()


def _columns_option(name: str, help: str) -> Callable[[Command], Command]:
    return click.option(
        name,
        name.removeprefix("--").replace("-", "_") + "s",
        type=Parsed("column", _column),
        multiple=True,
        metavar="FIELD=NAME[:UNIT]",
        callback=lambda ctx, param, pairs: dict(pairs),
        help=help,
    )


column_option: Final = _columns_option(
    "--column", f"A CSV's column for one of: {', '.join(csv_jobs.LAYOUT.fields)}."
)
node_options: Final = option_group(
    click.option(
        "--nodes",
        metavar="N|FILE.csv",
        help="The machine: N nodes that each run one job at a time, or a list of shared nodes.",
    ),
    _columns_option("--node-column", "That list's column for cpus, memory, gpus or count."),
    click.option(
        "--sample-nodes",
        type=click.IntRange(1),
        metavar="N",
        help="Only N nodes of that list, in the same mix.",
    ),
)
log_options: Final = option_group(
    click.option(
        "--limit",
        type=click.IntRange(1, MAX_COUNT),
        metavar="N",
        help="Only the first N usable jobs.",
    ),
    column_option,
    click.option("--skip-broken", is_flag=True, help="Go on after a broken line."),
    click.option("--seed", type=int, default=0, metavar="N", help="For all that is random."),
)


def names(logs: Sequence[str], word: str) -> bool:
    """Whether LOG is this word, and not a file that happens to be called so."""
    return list(logs) == [word] and not Path(word).is_file()


def load(
    logs: Sequence[str],
    limit: int | None,
    skip_broken: bool,
    seed: int,
    processors: int | None,
    columns: Mapping[str, str],
) -> tuple[Workload, Island | None]:
    """Load the jobs. For a live island's history, also return the island with its nodes."""
    if names(logs, SYNTHETIC):
        return synthetic(limit or JOBS, processors or PROCESSORS, seed), None
    if not names(logs, ISLAND):
        workload = read_log(logs, limit, skip_broken, columns)
        if read := [f"{field}={column}" for field, column in workload.columns.items()]:
            notice(f"Read the columns {', '.join(read)}.")
        return workload, None
    with ccs.Client() as client:
        workload, island = history_of(client, limit)
        return workload, with_live_accounts(island, client)


def listed_nodes(
    nodes: str | None, node_columns: Mapping[str, str], sample_nodes: int | None
) -> Island | None:
    """Return the island that `node_options` describe, if they name a file."""
    if nodes is None or nodes.isdecimal():
        if node_columns or sample_nodes:
            raise InvalidInput("--node-column and --sample-nodes go with --nodes FILE.csv.")
        return None
    island = read_nodes(nodes, node_columns)
    return sample_of(island, sample_nodes) if sample_nodes else island


def counting_nodes(workload: Workload, nodes: str | None) -> Workload:
    """Apply `--nodes N`."""
    if nodes is None or not nodes.isdecimal():
        return workload
    if len(nodes) > 9 or not 1 <= int(nodes) <= MAX_PROCESSORS:
        raise InvalidInput(f"--nodes takes a file, or a count from 1 to {MAX_PROCESSORS:,}.")
    return on_whole_nodes(workload, int(nodes))


def history_of(client: "ccs.Client", limit: int | None = None) -> tuple[Workload, Island]:
    records, listed = client.list(all=True), client.nodes()
    name, remarks = "the island's history", Remarks()
    jobs = usable(name, history.jobs_of(map(as_document, records), remarks), remarks, limit)
    nodes = [
        Node(node.name, node.partition, node.cpus, node.memory_mib, node.gpus) for node in listed
    ]
    # Shared partitions can replay whole-node jobs, since a record has all that its job was given.
    partitions = map(Partition, dict.fromkeys(node.partition for node in nodes))
    workload = Workload(name, "history", jobs, sum(node.cpus for node in nodes), None, remarks)
    return workload, Island("", tuple(partitions), tuple(nodes))


@click.command()
@click.argument("logs", metavar="[LOG]...", nargs=-1, type=click.Path(allow_dash=True))
@click.option("--processors", type=PROCESSOR_COUNT, metavar="N", help="For the header.")
@log_options
def export(
    logs: Sequence[str],
    processors: int | None,
    limit: int | None,
    columns: Mapping[str, str],
    skip_broken: bool,
    seed: int,
) -> None:
    """Write the island's history, or any LOG of `simulate`, in the Standard Workload Format.

    Users become numbers. Jobs are cleaned as for a replay, and the header says how.

    \b
    Examples:
      ccs export > history.swf
      ccs export --processors 2048 jobs.sacct > jobs.swf
      ccs export synthetic --limit 100000 --seed 7 > synthetic.swf
    """
    workload, _ = load(logs or [ISLAND], limit, skip_broken, seed, processors, columns)
    for job in workload.jobs:
        if job.gpus:
            workload.remarks.alter(job.id, "its GPUs are left out, as SWF has no field for them")
    for line in swf.write(replace(workload, processors=processors or workload.processors)):
        say(line)
    for remark in workload.remarks:
        notice(str(remark))
