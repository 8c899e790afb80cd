"""`plan`."""

import shutil
from dataclasses import asdict
from datetime import datetime

import click

import ccs
from ccs.cli.nodes import nodes_in
from ccs.cli.options import TIME, island_option, json_option
from ccs.cli.output import print_json
from ccs.model.errors import InvalidInput

_SIZE_IN_A_PIPE = (100, 50)


@click.command()
@click.option("--until", type=TIME, help="Where the chart ends: 18:00, +2h. Default: what fits.")
@click.option("-p", "--partition", metavar="NAME", help="Only this partition.")
@island_option
@json_option
def plan(until: datetime | None, partition: str | None, island: str | None, as_json: bool) -> None:
    """Draw the future: nodes against time.

    A shared node has lanes of CPUs. If the nodes do not fit the terminal, a row stands for several.
    Whole nodes are picked at the start, so until then the chart shows one possible choice.

    \b
    Examples:
      ccs plan
      ccs plan --until +2d --partition gpu
      watch ccs plan
    """
    with ccs.Client(island) as client:
        nodes = nodes_in(client, partition)
        future = client.plan(until, partition)
    if until is not None and until <= future.now:
        raise InvalidInput("--until must lie in the future. Write 18:00 or +2h.")
    if as_json:
        return print_json(asdict(future))

    from rich.console import Console

    from ccs.cli.chart import draw

    width, height = shutil.get_terminal_size(_SIZE_IN_A_PIPE)
    console = Console()
    lines = draw(future, nodes, width, height, until, plain=not console.encoding.startswith("utf"))
    for line in lines:
        console.print(line, soft_wrap=True)
    return None
