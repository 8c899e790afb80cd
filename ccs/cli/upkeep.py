"""`admin maintenance`, `drain` and `resume`: nodes are taken out, and come back."""

from datetime import UTC, datetime

import click

import ccs
from ccs.cli.choice import ask, is_attended
from ccs.cli.options import DURATION, HOSTS, TIME, island_option, json_option
from ccs.cli.output import notice, print_json, say
from ccs.client import wording
from ccs.client.options import hosts
from ccs.client.results import Loss
from ccs.model.errors import Refused
from ccs.model.hosts import fold_hosts
from ccs.model.notation import count


@click.command()
@click.option("-t", "--time", type=DURATION, required=True, help="How long it lasts.")
@click.option("--on", type=HOSTS, multiple=True, help="Default: all nodes that are up.")
@click.option("--at", type=TIME, help="Start exactly then. Default: the first free time.")
@click.option("--force", is_flag=True, help="Break promises and cut running work short for it.")
@click.option("-y", "--yes", is_flag=True, help="With --force: do not ask.")
@island_option
@json_option
def maintenance(
    time: int,
    on: tuple[str, ...],
    at: datetime | None,
    force: bool,
    yes: bool,
    island: str | None,
    as_json: bool,
) -> None:
    """Book a window in which nothing runs, in each partition of the nodes.

    --force first shows who would lose, and asks. `ccs cancel` ends a window early.

    \b
    Examples:
      ccs admin maintenance --time 2h
      ccs admin maintenance --time 30m --on 'n[1-4]' --at 18:00 --force
    """
    with ccs.Client(island) as client:
        if force and at:
            _agree_to(client.losses(time, on=on, at=at), yes=yes, may_ask=not as_json)
            at = max(at, datetime.now(UTC))  # The answer may have taken a while.
        try:
            windows = client.maintain(time, on=on, at=at, force=force)
        except Refused as refusal:
            if at and not force:
                refusal.add_note(
                    "Leave out --at for the first free time, or see what --force costs."
                )
            raise
    if as_json:
        return print_json([wording.as_document(window) for window in windows])
    for window in windows:
        say(wording.standing(window))
        nodes = f"{count(window.node_count, 'node')} of partition {window.partition}"
        say(f"  It takes {nodes} for {wording.length(window.time_limit)}.")
    return None


def _agree_to(losses: list[Loss], *, yes: bool, may_ask: bool) -> None:
    if not losses:
        return notice("Nobody loses.")
    losers = count(len({loss.record.id for loss in losses}), "request")
    notice(f"{losers} would lose:")
    for loss in losses:
        text = wording.with_local_times(loss.text)
        notice(f"  {wording.title(loss.record)} of {loss.record.user}: {text}")
    if yes or (may_ask and is_attended() and ask("Book it? [y/N]") in ("y", "yes")):
        return None
    raise Refused(f"Nothing was booked, as {losers} would lose. --yes books it all the same.")


_names = click.argument("names", type=HOSTS, nargs=-1, required=True, metavar="HOSTS...")


@click.command()
@_names
@click.option("-r", "--reason", required=True, metavar="TEXT", help="What users are told.")
@click.option("--now", is_flag=True, help="Jobs on them fail, or run again if they asked to.")
@island_option
@json_option
def drain(
    names: tuple[str, ...], reason: str, now: bool, island: str | None, as_json: bool
) -> None:
    """Give nodes no new work. Without --now, what runs on them goes on to its end.

    \b
    Examples:
      ccs admin drain n3 --reason 'disk errors'
      ccs admin drain n3 --reason 'it overheats' --now
    """
    with ccs.Client(island) as client:
        client.drain(names, reason, now=now)
        busy = hosts(names) & {node.name for node in client.nodes() if node.request_ids}
    _report("drained", names, as_json)
    if busy and not now:
        notice(f"Work still runs on {fold_hosts(sorted(busy))}. `ccs nodes` shows it.")


@click.command()
@_names
@island_option
@json_option
def resume(names: tuple[str, ...], island: str | None, as_json: bool) -> None:
    """Bring back nodes that an operator took out, or whose scripts failed.

    \b
    Examples:
      ccs admin resume n3 'gpu[1-2]'
    """
    with ccs.Client(island) as client:
        client.resume(names)
    _report("resumed", names, as_json)


def _report(what: str, names: tuple[str, ...], as_json: bool) -> None:
    nodes = sorted(hosts(names))
    if as_json:
        print_json({what: nodes})
    else:
        say(f"{what.capitalize()} {fold_hosts(nodes)}.")
