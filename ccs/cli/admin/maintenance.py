"""`admin maintenance`, `drain` and `resume`: nodes are taken out, and come back."""

from datetime import UTC, datetime, timedelta
from functools import partial

import click

import ccs
from ccs.cli.common.confirm_losses import agree_to, yes_option
from ccs.cli.common.options import DURATION, HOSTS, TIME, pass_client
from ccs.cli.common.output import notice, print_json, print_result, say
from ccs.client.results import Loss
from ccs.display import wording
from ccs.model.errors import Refused
from ccs.model.hosts import fold_hosts
from ccs.model.notation import count
from ccs.parsing.keywords import hosts


@click.command()
@click.option("-t", "--time", type=DURATION, required=True, help="How long it lasts.")
@click.option("--on", type=HOSTS, multiple=True, help="Default: all nodes that are up.")
@click.option("--at", type=TIME, help="Start exactly then. Default: the first free time.")
@click.option("--force", is_flag=True, help="Break promises and cut running work short for it.")
@yes_option
@pass_client
def maintenance(
    client: "ccs.Client",
    time: int,
    on: tuple[str, ...],
    at: datetime | None,
    force: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Book a window in which nothing runs, in each partition of the nodes.

    --force first shows who would lose, and asks. `ccs cancel` ends a window early.

    \b
    Examples:
      ccs admin maintenance --time 2h
      ccs admin maintenance --time 30m --on 'n[1-4]' --at 18:00 --force
    """
    if force and at:
        at = _agree_to_force(client, time, on, at, yes=yes, as_json=as_json)
    try:
        windows = client.maintain(time, on=on, at=at, force=force)
    except Refused as refusal:
        if at and not force:
            refusal.add_note("Leave out --at for the first free time, or see what --force costs.")
        raise
    if as_json:
        return print_json([wording.as_document(window) for window in windows])
    for window in windows:
        say(wording.standing(window))
        nodes = f"{count(window.node_count, 'node')} of partition {window.partition}"
        say(f"  It takes {nodes} for {wording.length(window.time_limit)}.")
    return None


def _agree_to_force(
    client: "ccs.Client", time: int, on: tuple[str, ...], at: datetime, *, yes: bool, as_json: bool
) -> datetime:
    """Return the start, which is now if the answer came after `at`."""
    asked = datetime.now(UTC)

    def start() -> datetime:
        return at + max(datetime.now(UTC) - max(at, asked), timedelta())

    def foresee() -> list[Loss]:
        return client.losses(time, on=on, at=start())

    if not agree_to(foresee, "Book it?", yes=yes, as_json=as_json, scripts_need_yes=True):
        notice("Nobody loses.")
    return start()


_names = click.argument("names", type=HOSTS, nargs=-1, required=True, metavar="HOSTS...")


@click.command()
@_names
@click.option("-r", "--reason", required=True, metavar="TEXT", help="What users are told.")
@click.option("--now", is_flag=True, help="Jobs on them fail, or run again if they asked to.")
@yes_option
@pass_client
def drain(
    client: "ccs.Client", names: tuple[str, ...], reason: str, now: bool, yes: bool, as_json: bool
) -> None:
    """Give nodes no new work. Without --now, what runs on them goes on to its end.

    --now first shows who would lose, and on a terminal it asks.

    \b
    Examples:
      ccs admin drain n3 --reason 'disk errors'
      ccs admin drain n3 --reason 'it overheats' --now
    """
    if now:
        foresee = partial(client.drain_losses, names, reason)
        agree_to(foresee, "Drain now?", yes=yes, as_json=as_json)
    client.drain(names, reason, now=now)
    busy = hosts(names) & {node.name for node in client.nodes() if node.request_ids}
    _report("drained", names, as_json)
    if busy and not now:
        notice(f"Work still runs on {fold_hosts(sorted(busy))}. `ccs nodes` shows it.")


@click.command()
@_names
@pass_client
def resume(client: "ccs.Client", names: tuple[str, ...], as_json: bool) -> None:
    """Bring back nodes that an operator took out, or whose scripts failed.

    \b
    Examples:
      ccs admin resume n3 'gpu[1-2]'
    """
    client.resume(names)
    _report("resumed", names, as_json)


def _report(what: str, names: tuple[str, ...], as_json: bool) -> None:
    nodes = sorted(hosts(names))
    print_result({what: nodes}, f"{what.capitalize()} {fold_hosts(nodes)}.", as_json)
