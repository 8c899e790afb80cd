"""`up`, `down`, `restart`, `status` and `doctor`: the commands about the island itself."""

import os
import signal
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from ccs.cli.common.options import island_and_json
from ccs.cli.common.output import Styled, notice, print_json, say, table
from ccs.client.locate import locate
from ccs.config import shared_sockets
from ccs.config.client import read_entries, site_config, user_config
from ccs.config.current_user import own_name
from ccs.config.home import Home
from ccs.model.errors import CcsError, InvalidInput, Refused
from ccs.model.hosts import fold_hosts
from ccs.model.machine import AgentKind, Island, Node
from ccs.model.notation import count, format_size, listing

_config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The island's description. It is remembered for later starts.",
)
_no_config_option = click.option(
    "--no-config", is_flag=True, help="Forget that file: this machine is the one node."
)
_COLOURS = {"running": "green", "ok": "green", "stopped": "red", "problem": "red"}


@click.command()
@_config_option
@_no_config_option
@click.option(
    "--shared/--no-shared",
    default=None,
    help="Let this host's other users submit too, or no longer. It is remembered.",
)
@click.option("--address", metavar="HOST", help="With --shared: where other servers find this one.")
@click.option("--foreground", is_flag=True, help="Stay, and stop the daemons on Ctrl-C or SIGTERM.")
@island_and_json
def up(
    config: Path | None,
    no_config: bool,
    shared: bool | None,
    address: str | None,
    foreground: bool,
    island: str | None,
    as_json: bool,
) -> None:
    """Start the island, and return when it takes requests. Safe to repeat.

    With no config, this machine with its GPUs is the one shared node. Where another user
    shares an island, this starts your own agent, which runs your jobs there.

    \b
    Examples:
      ccs up
      ccs up --shared
      ccs up --config config/rehearsal.toml
    """
    from ccs.admin import active_config, lifecycle, sharing

    if address and not shared:
        raise InvalidInput("--address goes with --shared.")
    named = no_config or config is not None
    home = Home.locate() if (shared or named) and not island and _is_unnamed() else own_home(island)
    if (named or shared is not None) and (owner := _colleague_of(home)):
        raise Refused(
            f"You use the island that {owner} shares, and only {owner} can change it. "
            "For an island of your own, set CCS_HOME."
        )
    if owner := _colleague_of(home):
        sharing.join(home, owner, as_default=bool(island))
        _report(home, "is up", as_json)
        if foreground:
            _run_in_foreground(home)
        return
    file = _config_file(home, config, no_config)
    if shared:
        sharing.share(home, file, address)
    elif shared is not None:
        sharing.stop_sharing(home)
    try:
        started = lifecycle.up(home, file)
    except lifecycle.OldConfigStays as refusal:
        if not foreground:
            raise
        notice(str(refusal))  # A service must stay with the daemons that it has started.
        _run_in_foreground(home)
        return
    if not started and (named or file) and not active_config.is_in_force(home, file):
        option = f" --config {config}" if config else " --no-config" * no_config
        differs = (
            f"The island is up, but not as {file or 'this machine alone'} describes it. "
            f"`ccs restart{option}` changes that, and running jobs go on."
        )
        if home.cluster_config.exists():
            differs = f"{file} is not in force. `ccs admin reload` on the head changes that."
        if named:
            raise CcsError(differs)
        notice(differs)
    _report(home, "is up" if started else "is already up", as_json)
    _tell_of_sharing(home, as_json)
    if foreground:
        _run_in_foreground(home)


@click.command()
@_config_option
@_no_config_option
@island_and_json
def restart(config: Path | None, no_config: bool, island: str | None, as_json: bool) -> None:
    """Read the config again and restart the daemons. Running jobs go on.

    \b
    Examples:
      ccs restart                      after an edit of the config, or an upgrade
      ccs restart --config other.toml
    """
    from ccs.admin import lifecycle

    home = own_home(island)
    lifecycle.restart(home, _config_file(home, config, no_config))
    _report(home, "is up again", as_json)


@click.command()
@click.option("--kill", is_flag=True, help="Cancel the running jobs, and wait until they are gone.")
@click.option("--keep", is_flag=True, help="Leave the running jobs running.")
@island_and_json
def down(kill: bool, keep: bool, island: str | None, as_json: bool) -> None:
    """Stop the island. Waiting jobs stay in the plan for the next `ccs up`.

    \b
    Examples:
      ccs down           asks what to do if jobs are running
      ccs down --kill
    """
    from ccs.admin import daemons, shutdown

    if kill and keep:
        raise InvalidInput("Give --kill or --keep, not both.")
    home = own_home(island)
    was_up = bool(daemons.status(home))
    running = shutdown.running_jobs(home)
    if running and not (kill or keep):
        kill = _ask_to_kill(running, as_json)
    if running and kill:
        notice(f"Stopping {_jobs(running)}.")
    kept = shutdown.down(home, kill=kill)
    if as_json:
        print_json({"killed": running if kill else [], "running": kept})
        return
    what = "Your agent" if _colleague_of(home) else "The island"
    say(f"{what} is down." if was_up or running else f"{what} was not running.")
    if kept:
        say(f"Still running: {_jobs(kept)}. Time limits hold, and `ccs up` picks up the results.")


@click.command(context_settings={"allow_extra_args": True})
@island_and_json
def status(island: str | None, as_json: bool) -> int:
    """Show the island's daemons. Exits with 4 if none runs, or if the database is away.

    \b
    Example:
      ccs status --json
    """
    from ccs.admin import daemons

    if words := click.get_current_context().args:
        raise InvalidInput(f"`status` is about the daemons. For a request: ccs show {words[0]}")
    home = own_home(island)
    found = daemons.status(home)
    if as_json:
        _print_status(home)
    elif not found:
        what = "Your agent" if _colleague_of(home) else "The island"
        say(f"{what} in {home.path} is not running. `ccs up` starts it.")
    else:
        _describe_host(home, f"in {home.path}")
        rows = [
            (d.name, str(d.pid or ""), _coloured(d.state), str(d.restarts or ""), d.error or "")
            for d in found
        ]
        say()
        table(("DAEMON", "PID", "STATE", "RESTARTS", "ERROR"), rows)
        if found[0].state != "running":
            notice("Without the island manager, nothing is restarted. `ccs up` mends that.")
        elif home.lease.exists():
            notice("It started by itself, and ends when it has long been empty. `ccs up` keeps it.")
    return 0 if found and daemons.role(home)[0] != "waiting" else 4


@click.command()
@island_and_json
def doctor(island: str | None, as_json: bool) -> int:
    """Check this machine and the island, and name a fix for each finding.

    Exits with 1 if there is a problem, and with 0 if there are only warnings.

    \b
    Example:
      ccs doctor
    """
    from ccs.admin.doctor import examine

    findings = examine(own_home(island))
    if as_json:
        print_json({"findings": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            say(_coloured(finding.level, 9), f"{finding.topic:9}{finding.text}")
            if finding.fix:
                say(f"{'':18}{finding.fix}")
    return int(any(finding.level == "problem" for finding in findings))


def own_home(island: str | None = None) -> Home:
    """Find the island's home. A cluster's host has one too, though clients use addresses."""
    if not island and os.path.exists((home := Home.locate()).view_file):
        return home
    location = locate(island)
    if location.agent_home:
        return location.agent_home
    if location.home is None:
        raise InvalidInput(
            f"This command needs an island's directory, and {location.address} is only an address. "
            "Set CCS_HOME, and leave out CCS_SERVER and --island."
        )
    return location.home


def _is_unnamed() -> bool:
    """Tell whether no variable or client config names an island."""
    return not (os.environ.get("CCS_SERVER") or read_entries(site_config(), user_config())[1])


def _colleague_of(home: Home) -> str | None:
    """Name the owner, if this is the home of the user's own agent on a shared island."""
    return home.path.name.partition(".shared-by-")[2] or None


def _tell_of_sharing(home: Home, as_json: bool) -> None:
    is_shared = home.island().head.shared_by
    if is_shared and not as_json:
        say("It is shared: the other users of this host can submit to it, with no setup.")
    others = [it for it in shared_sockets.owners() if it != own_name()]
    if others and not os.environ.get("CCS_HOME"):
        notice(
            f"{others[0]} shares another island on this host, with a plan of its own. "
            f"To use that: ccs down; ccs up --island {others[0]}"
        )


def _config_file(home: Home, config: Path | None, no_config: bool) -> Path | None:
    from ccs.admin.active_config import remembered_config

    if config and no_config:
        raise InvalidInput("Give --config or --no-config, not both.")
    return None if no_config else config or remembered_config(home)


def _ask_to_kill(running: list[int], as_json: bool) -> bool:
    if as_json or not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise Refused(
            f"The island is still running {_jobs(running)}.\n"
            "  ccs down --kill    cancels what runs\n"
            "  ccs down --keep    leaves it running, for the next `ccs up`"
        )
    answer = click.prompt(
        f"The island is still running {_jobs(running)}. What now?",
        type=click.Choice(["kill", "keep", "nothing"], case_sensitive=False),
        default="nothing",
        err=True,
    )
    if answer == "nothing":
        raise CcsError("The island stays up.")
    return bool(answer == "kill")


def _run_in_foreground(home: Home) -> None:
    from ccs.admin import lifecycle

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    notice(f"Ctrl-C stops the daemons, and leaves jobs running. The logs are in {home.logs}")
    try:
        while lifecycle.revive(home):
            time.sleep(1)
    except KeyboardInterrupt:
        with lifecycle.exclusive(home):
            lifecycle.stop_daemons(home)


def _report(home: Home, predicate: str, as_json: bool) -> None:
    if as_json:
        _print_status(home)
        return
    island = home.island()
    _describe_host(home, predicate)
    remote = [node.name for node in island.nodes if node.agent is AgentKind.REMOTE]
    if remote and not island.head.addresses:
        notice(
            f"No agent is started for {fold_hosts(remote)}. "
            'To run their jobs on this machine, give them agent = "local".'
        )


def _print_status(home: Home) -> None:
    from ccs.admin import daemons

    services = [asdict(daemon) for daemon in daemons.status(home)]
    where = {"home": str(home.path), "address": home.address("access")}
    print_json(where | {"role": daemons.role(home)[0] or None, "services": services})


def _describe_host(home: Home, predicate: str) -> None:
    from ccs.admin import daemons

    island, (role, detail) = home.island(), daemons.role(home)
    if owner := _colleague_of(home):
        say("Your agent runs your jobs on the island that ", Styled(owner, bold=True), " shares.")
        if owner not in shared_sockets.owners():
            notice(f"That island is not running now. Ask {owner} to run `ccs up`.")
        elif problem := home.agent_problem():
            notice(problem)
    elif role == "waiting":
        say("This host waits for the database of ", Styled(island.name, bold=True), f". {detail}")
    elif role == "head" or not (island.head.addresses or role):
        describe(island, predicate)
    elif home.snapshot.exists():
        detail = detail or "Its island manager does not say who leads."
        say("This host stands by for the island ", Styled(island.name, bold=True), f". {detail}")
    else:
        from ccs.admin.joining import contact

        head = contact(home)
        state = f"is attached to {head}" if head else "is not attached to a head"
        say("This host has joined ", Styled(island.name, bold=True), f". Its agent {state}.")


def describe(island: Island, predicate: str) -> None:
    sizes = ", ".join(totals(island.nodes)) if island.nodes else "no nodes yet"
    say("The island ", Styled(island.name, bold=True), f" {predicate}: {sizes}.")


def totals(nodes: Sequence[Node]) -> list[str]:
    found = [
        count(len(nodes), "node"),
        count(sum(node.cpus for node in nodes), "CPU"),
        format_size(sum(node.memory_mib for node in nodes)),
    ]
    if gpus := sum(len(node.gpus) for node in nodes):
        found.append(count(gpus, "GPU"))
    if emulated := sum(node.agent is AgentKind.EMULATED for node in nodes):
        found[0] += f" ({emulated} emulated)"
    return found


def _coloured(word: str, width: int = 0) -> Styled:
    return Styled(word.ljust(width), fg=_COLOURS.get(word, "yellow"))


def _jobs(ids: list[int]) -> str:
    return f"job{'s' * (len(ids) > 1)} {listing(ids)}"
