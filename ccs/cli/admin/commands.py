"""`admin`: what operators and administrators do."""

import click

from ccs.cli.common.lazy_group import LazyGroup

_SECTIONS = {
    "Hosts": {
        "init": ("admin.cluster", "Make this host the head of a new cluster."),
        "invite": ("admin.cluster", "Print the command that joins a host."),
        "hosts": ("admin.cluster", "List the hosts that have joined."),
        "revoke": ("admin.cluster", "Shut a host out."),
        "readmit": ("admin.cluster", "Confirm hosts and rights after a restore."),
    },
    "The island": {
        "reload": ("admin.cluster", "Read the config again, without a restart."),
        "recommend": ("simulation.recommend", "Replay the island's history under each policy."),
        "backup": ("admin.backups", "Save all that the island stores, while it runs."),
        "restore": ("admin.backups", "Bring a backup back."),
    },
    "Users": {
        "account": ("admin.accounts", "Accounts, their members and their budgets."),
        "audit": ("admin.audit", "What operators and administrators have done."),
    },
    "Nodes": {
        "maintenance": ("admin.maintenance", "Book a window in which nothing runs."),
        "urgent": ("admin.urgent", "Start a waiting job now, whoever has to make way."),
        "drain": ("admin.maintenance", "Give nodes no new work, or take them out at once."),
        "resume": ("admin.maintenance", "Bring nodes back."),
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
