"""The command `ccs plan`."""

import shutil
from dataclasses import asdict
from datetime import datetime

import click

import ccs
from ccs.cli.common.options import TIME, pass_client
from ccs.cli.common.output import print_json
from ccs.cli.views.nodes import nodes_in
from ccs.model.errors import InvalidInput

_SIZE_IN_A_PIPE = (100, 50)


@click.command()
@click.option("--until", type=TIME, help="Where the chart ends: 18:00, +2h. Default: what fits.")
@click.option("-p", "--partition", metavar="NAME", help="Only this partition.")
@pass_client
def plan(
    client: "ccs.Client", until: datetime | None, partition: str | None, as_json: bool
) -> None:
    """Draw the future: nodes against time.

    A shared node has lanes of CPUs. If the nodes do not fit the terminal, a row stands for several.
    Whole nodes are picked at the start, so until then the chart shows one possible choice.

    \b
    Examples:
      ccs plan
      ccs plan --until +2d --partition gpu
      watch ccs plan
    """
    nodes = nodes_in(client, partition)
    future = client.plan(until, partition)
    if until is not None and until <= future.now:
        raise InvalidInput("--until must lie in the future. Write 18:00 or +2h.")
    if as_json:
        return print_json(asdict(future))

    from rich.console import Console

    from ccs.cli.views.plan_chart import draw

    width, height = shutil.get_terminal_size(_SIZE_IN_A_PIPE)
    console = Console()
    lines = draw(future, nodes, width, height, until, plain=not console.encoding.startswith("utf"))
    for line in lines:
        console.print(line, soft_wrap=True)
    return None
