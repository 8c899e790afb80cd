"""`agent`: what is done on the other hosts of a cluster."""

import os
import sys
from typing import NoReturn

import click

from ccs.cli.common.options import json_option
from ccs.cli.common.output import Styled, print_json, say
from ccs.cli.island.lifecycle import totals
from ccs.config.home import Home
from ccs.model.errors import InvalidInput, Refused


@click.group()
def agent() -> None:
    """Join this host to a cluster, and run its agent.

    \b
    Example:
      CCS_INVITATION=... ccs agent join
    """


@agent.command()
@click.option("--name", help="Of the node. Default: this host's, up to the first dot.")
@click.option("--login", is_flag=True, help="Users submit from here, and no jobs run here.")
@click.option("--address", metavar="HOST", help="Of a standby. Default: where it calls from.")
@click.option("--foreground", is_flag=True, help="Go on as `ccs agent run`.")
@json_option
def join(
    name: str | None, login: bool, address: str | None, foreground: bool, as_json: bool
) -> None:
    """Join a cluster, with the invitation that its head has printed. Safe to repeat.

    It detects CPUs, memory and GPUs, writes the client config, and starts the agent.

    \b
    Examples:
      CCS_INVITATION=... ccs agent join
      CCS_INVITATION=... ccs agent join --login
    """
    from ccs.admin import joining

    if not (invitation := os.environ.pop("CCS_INVITATION", None)):  # No daemon inherits it.
        raise InvalidInput(
            "CCS_INVITATION is not set. `ccs admin invite` on the head prints the whole command. "
            "With sudo, write sudo before it."
        )
    home = Home.for_a_cluster()
    view = joining.join(home, invitation, name=name, login=login, address=address)
    (member,) = view.head.members
    if not foreground:
        joining.start(home)
    if as_json:
        print_json({"island": view.name, "name": member.name, "roles": member.roles})
    else:
        role = "a standby" if member.address else "a login host"
        role = f"a node: {', '.join(totals(view.nodes)[1:])}" if view.nodes else role
        say(f"{member.name} has joined ", Styled(view.name, bold=True), f" as {role}.")
    if foreground:
        _become_agent(home)


@agent.command()
def run() -> None:
    """Be this host's agent, in the foreground. SIGTERM ends it, and leaves the jobs running.

    `ccs up` runs it in the background, and restarts it if it fails.

    \b
    Example:
      ccs agent run
    """
    _become_agent(Home.locate())


def _become_agent(home: Home) -> NoReturn:
    if not home.view_file.exists():
        raise Refused("This host has joined no cluster. `ccs agent join` does that.")
    os.chdir("/")
    sys.stdout.flush()
    os.execv(sys.executable, [sys.executable, "-P", "-m", "ccs.agent", str(home.path), "--joined"])
