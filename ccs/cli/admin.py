"""`admin`: what operators and administrators do."""

import click

from ccs.cli.groups import LazyGroup

_SECTIONS = {
    "Hosts": {
        "init": ("cluster", "Make this host the head of a new cluster."),
        "invite": ("cluster", "Print the command that joins a host."),
        "hosts": ("cluster", "List the hosts that have joined."),
        "revoke": ("cluster", "Shut a host out."),
    },
    "The island": {
        "reload": ("cluster", "Read the config again, without a restart."),
        "recommend": ("recommend", "Replay the island's history under each policy."),
        "backup": ("backups", "Save all that the island stores, while it runs."),
        "restore": ("backups", "Bring a backup back."),
    },
    "Users": {
        "account": ("accounts", "Accounts, their members and their budgets."),
        "audit": ("audit", "What operators and administrators have done."),
    },
    "Nodes": {
        "maintenance": ("upkeep", "Book a window in which nothing runs."),
        "drain": ("upkeep", "Give nodes no new work, or take them out at once."),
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
