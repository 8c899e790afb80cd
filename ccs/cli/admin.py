"""`admin`: what operators and administrators do."""

import click

from ccs.cli.groups import LazyGroup

_SECTIONS = {
    "Nodes": {
        "maintenance": ("upkeep", "Book a window in which nothing runs."),
        "drain": ("upkeep", "Give nodes no new work."),
        "down": ("upkeep", "Take nodes out at once."),
        "resume": ("upkeep", "Bring nodes back."),
    },
}


@click.group(cls=LazyGroup, sections=_SECTIONS)
def admin() -> None:
    """Look after the island.

    \b
    Examples:
      ccs admin maintenance --time 2h
      ccs admin drain n3 --reason 'disk errors'
    """
