"""`extend`, `resize`, `signal` and `requeue`, which change work that already runs."""

from datetime import timedelta
from functools import partial
from typing import Any

import click

import ccs
from ccs.cli.common.confirm_losses import agree_to, yes_option
from ccs.cli.common.counteroffer import Counteroffer, Proposal
from ccs.cli.common.options import ID, island_and_json, pass_client
from ccs.cli.common.output import print_result
from ccs.client.results import Offer, Record, Refused
from ccs.display import wording
from ccs.display.conditions import signal_name
from ccs.model.hosts import fold_hosts
from ccs.model.notation import count
from ccs.parsing.notation import parse_count, parse_signal
from ccs.parsing.option_types import DURATION, HOSTS, Parsed, checked


@click.command()
@click.argument("id", type=ID)
@click.argument("by", type=DURATION, metavar="DURATION")
@yes_option
@island_and_json
def extend(id: str, by: int, yes: bool, island: str | None, as_json: bool) -> None:
    """Give a job or a reservation more time, if no promise suffers.

    If one would, you hear the most that is possible. If a waiting job would give up its own
    promise, you hear that first, and on a terminal you are asked.

    \b
    Examples:
      ccs extend 7 30m
    """
    with ccs.Client(island) as client:
        try:
            foresee = partial(client.extend_losses, id, by)
            agree_to(foresee, "Extend it?", yes=yes, as_json=as_json)
            record = client.extend(id, by)
        except Refused as refusal:
            before = client.get(id)
            proposals = [_at_most(before, offer, island) for offer in refusal.offers]
            raise Counteroffer(refusal, list(filter(None, proposals))) from None
    until = f", until {wording.when(record.end, exact=True)}" if record.end else ""
    _report(record, f"now has {wording.length(record.time_limit)}{until}", as_json)


def _at_most(record: Record, offer: Offer, island: str | None) -> Proposal | None:
    if record.end is None or offer.end - record.end <= timedelta():
        return None
    more = wording.length(offer.end - record.end)
    return Proposal(
        f"{more} more, until {wording.clock(offer.end, exact=True)}",
        ["extend", record.ref, more, *(["--island", island] if island else [])],
    )


@click.command()
@click.argument("id", type=ID)
@click.option(
    "-N",
    "--nodes",
    type=Parsed("n|+n|-n", checked(parse_count)),
    help="How many it is to have, or how many more or fewer.",
)
@click.option("--drop", type=HOSTS, multiple=True, help="Give these back.")
@click.option("--replace", type=HOSTS, multiple=True, help="Give these back, and get others.")
@pass_client
def resize(client: "ccs.Client", id: str, as_json: bool, **changes: Any) -> None:
    """Change the nodes of a running job or reservation.

    A job keeps the node that its command runs on. Its $CCS_NODEFILE changes, and it gets its
    --resize-signal, if it has one.

    \b
    Examples:
      ccs resize 7 --nodes +2
      ccs resize $CCS_JOB_ID --nodes 1       from inside the job
      ccs resize 7 --replace n3
    """
    record = client.resize(id, **changes)
    has = f"now has {count(record.node_count, 'node')}: {fold_hosts(record.nodes)}"
    _report(record, has, as_json)


@click.command()
@click.argument("id", type=ID)
@click.argument("number", type=Parsed("signal", parse_signal), metavar="SIGNAL")
@pass_client
def signal(client: "ccs.Client", id: str, number: int, as_json: bool) -> None:
    """Send a signal to the processes of a running job.

    \b
    Examples:
      ccs signal 7 USR1
    """
    _report(client.signal(id, number), f"was sent {signal_name(number)}", as_json)


@click.command()
@click.argument("id", type=ID)
@pass_client
def requeue(client: "ccs.Client", id: str, as_json: bool) -> None:
    """Stop a running job, and plan it anew under the same id.

    \b
    Examples:
      ccs requeue 7
      ccs requeue $CCS_JOB_ID       from inside the job, after it has saved its work
    """
    _report(client.requeue(id), "will run again", as_json)


def _report(record: Record, change: str, as_json: bool) -> None:
    print_result(wording.as_document(record), f"{wording.title(record)} {change}.", as_json)
