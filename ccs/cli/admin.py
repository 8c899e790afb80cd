"""`admin`: what an operator does."""

from datetime import UTC, datetime

import click

import ccs
from ccs.cli import wording
from ccs.cli.choice import ask, is_attended
from ccs.cli.options import DURATION, HOSTS, TIME, island_option, json_option
from ccs.cli.output import notice, print_json, say
from ccs.client.options import hosts
from ccs.client.results import Loss
from ccs.model.errors import Refused
from ccs.model.hosts import fold_hosts
from ccs.model.notation import count


@click.group()
def admin() -> None:
    """Book maintenance, and bring nodes back.

    \b
    Examples:
      ccs admin maintenance --time 2h
      ccs admin resume n3
    """


@admin.command()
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


@admin.command()
@click.argument("names", type=HOSTS, nargs=-1, required=True, metavar="HOSTS...")
@island_option
@json_option
def resume(names: tuple[str, ...], island: str | None, as_json: bool) -> None:
    """Bring back nodes that a failed deployment took out.

    \b
    Examples:
      ccs admin resume n3 'gpu[1-2]'
    """
    resumed = sorted(hosts(names))
    with ccs.Client(island) as client:
        client.resume(resumed)
    if as_json:
        print_json({"resumed": resumed})
    else:
        say(f"Resumed {fold_hosts(resumed)}.")
