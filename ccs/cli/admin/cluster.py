"""`admin init`, `invite`, `hosts`, `revoke`, `readmit` and `reload`, which are run on the head."""

import shlex
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from ccs.cli.common.options import DURATION, HOSTS, json_option
from ccs.cli.common.output import Styled, notice, print_json, print_result, say, table
from ccs.cli.island.lifecycle import describe, own_home
from ccs.config.home import Home
from ccs.model.head import DEFAULT_PORT
from ccs.model.hosts import expand_hosts, fold_hosts
from ccs.model.notation import format_duration, listing
from ccs.model.time import HOUR, YEAR, stamp


@click.command()
@click.option("--name", help="Of the island. Default: this host's.")
@click.option("--address", metavar="HOST", help="Where nodes find this host. Default: its name.")
@click.option(
    "--port",
    type=click.IntRange(0, 65533),
    metavar="N",
    help=f"The first of three. Default: {DEFAULT_PORT}. 0 picks free ones.",
)
@click.option("--database", metavar="URL", help="PostgreSQL, which a standby needs.")
@click.option(
    "--config", type=click.Path(path_type=Path), metavar="FILE", help="In place of all these."
)
@json_option
def init(config: Path | None, as_json: bool, **settings: Any) -> None:
    """Make this host the head of a new cluster, and print the command that joins a node.

    It makes the certificate authority and a config, and starts the island.

    \b
    Examples:
      ccs admin init --name lab
      ccs admin init --name lab --database postgresql://ccs@db/ccs
    """
    from ccs.admin import active_config, cluster

    home = Home.for_a_cluster()
    cluster.init(home, config, **settings)
    if not as_json:
        say("The island ", Styled(home.island().name, bold=True), " is up.")
        say(f"Its config is {active_config.remembered_config(home)}.")
    _invite(home, HOUR, standby=False, as_json=as_json)


@click.command()
@click.option("--standby", is_flag=True, help="For a further head. It gets the island's keys.")
@click.option("--lifetime", type=DURATION, default="1h", help="For how long. Default: 1h.")
@json_option
def invite(standby: bool, lifetime: int, as_json: bool) -> None:
    """Print the command that joins a host. Keep it secret: it serves any number of hosts.

    \b
    Examples:
      ccs admin invite --lifetime 2d
      ccs admin invite --standby
    """
    if not 0 < lifetime <= YEAR:
        raise click.BadParameter("It must be from 1s to 365d.", param_hint="--lifetime")
    _invite(own_home(), lifetime, standby=standby, as_json=as_json)


@click.command()
@json_option
def hosts(as_json: bool) -> None:
    """List the hosts that have joined, and whether their agents are attached.

    \b
    Example:
      ccs admin hosts
    """
    from ccs.admin import cluster

    found = cluster.hosts(own_home())
    if as_json:
        return print_json([asdict(host) | {"joined": stamp(host.joined)} for host in found])
    rows = [
        (
            host.name,
            ", ".join(host.roles),
            Styled("attached", fg="green")
            if host.address
            else Styled("away" if host.confirmed else "unconfirmed", fg="red"),
            host.address or "",
            f"{datetime.fromtimestamp(host.joined, UTC).astimezone():%Y-%m-%d %H:%M}",
        )
        for host in found
    ]
    return table(("HOST", "ROLE", "AGENT", "FROM", "JOINED"), rows)


@click.command()
@click.argument("names", type=HOSTS, nargs=-1, required=True, metavar="HOSTS...")
@json_option
def revoke(names: tuple[str, ...], as_json: bool) -> None:
    """Shut hosts out at once. Their jobs lose them, and all invitations are void.

    \b
    Example:
      ccs admin revoke n3
    """
    from ccs.admin import cluster

    revoked = expand_hosts(",".join(names))
    home = own_home()
    heads = [it.name for it in cluster.hosts(home) if it.name in revoked and "head" in it.roles]
    cluster.revoke(home, revoked)
    if heads:
        notice(
            f"{fold_hosts(heads)} keeps the island's keys. If it was stolen, found a new island."
        )
    print_result({"revoked": revoked}, f"Revoked {fold_hosts(revoked)}.", as_json)


@click.command()
@click.argument("names", type=HOSTS, nargs=-1, metavar="[HOSTS]...")
@click.option("--rights", is_flag=True, help="The accounts and the config's roles are right.")
@json_option
def readmit(names: tuple[str, ...], rights: bool, as_json: bool) -> None:
    """After a restore, confirm the hosts and rights that have not been withdrawn since the backup.

    It also works before `ccs up`, so that the jobs on those hosts go on.

    \b
    Examples:
      ccs admin readmit 'n[1-16]' login1
      ccs admin readmit --rights
    """
    if not (names or rights):
        raise click.UsageError("Name hosts, or give --rights. `ccs admin hosts` lists the hosts.")
    from ccs.admin import cluster

    named = expand_hosts(",".join(names)) if names else []
    cluster.readmit(own_home(), named, rights=rights)
    if as_json:
        return print_json({"readmitted": named, "rights": rights})
    if named:
        say(f"Readmitted {fold_hosts(named)}.")
    return say("The accounts and roles count again.") if rights else None


@click.command()
@json_option
def reload(as_json: bool) -> None:
    """Read the config again. Jobs and calls go on, and a file with a mistake changes nothing.

    \b
    Example:
      ccs admin reload
    """
    from ccs.admin import lifecycle

    home = own_home()
    late = lifecycle.reload(home)
    if as_json:
        print_json({"late": late})
    else:
        describe(home.island(), "has its new config")
    if late:
        notice(f"These are busy, and have yet to take it in: {listing(late)}.")


def _invite(home: Home, lifetime: int, *, standby: bool, as_json: bool) -> None:
    from ccs.admin import cluster

    invitation = cluster.invite(home, lifetime, standby=standby)
    # Other users of a host can read a command's arguments, but not its environment.
    command = f"CCS_INVITATION={shlex.quote(invitation)} ccs agent join"
    if as_json:
        endpoints = home.island().head.endpoints()
        return print_json({"invitation": invitation, "command": command, "addresses": endpoints})
    where = "on the standby" if standby else "on each node (with --login on a login host)"
    notice(f"Within {format_duration(lifetime)}, run this {where}:")
    return say(command)
