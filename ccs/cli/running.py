"""`extend`, `resize` and `signal`, which change work that already runs."""

from datetime import timedelta

import click

import ccs
from ccs.cli.choice import Counteroffer, Proposal
from ccs.cli.options import DURATION, HOSTS, ID, Parsed, checked, island_option, json_option
from ccs.cli.output import print_json, say
from ccs.client import wording
from ccs.client.conditions import signal_name
from ccs.client.notation import parse_count, parse_signal
from ccs.client.results import Offer, Record, Refused
from ccs.model.hosts import fold_hosts
from ccs.model.notation import count


@click.command()
@click.argument("id", type=ID)
@click.argument("by", type=DURATION, metavar="DURATION")
@island_option
@json_option
def extend(id: str, by: int, island: str | None, as_json: bool) -> None:
    """Give a job or a reservation more time, if no promise suffers.

    If one would, you hear the most that is possible.

    \b
    Examples:
      ccs extend 7 30m
    """
    with ccs.Client(island) as client:
        try:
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
@island_option
@json_option
def resize(
    id: str,
    nodes: str | None,
    drop: tuple[str, ...],
    replace: tuple[str, ...],
    island: str | None,
    as_json: bool,
) -> None:
    """Change the nodes of a running job or reservation.

    A job keeps the node that its command runs on. Its $CCS_NODEFILE changes, and it gets SIGUSR2 if
    it catches that.

    \b
    Examples:
      ccs resize 7 --nodes +2
      ccs resize $CCS_JOB_ID --nodes 1       from inside the job
      ccs resize 7 --replace n3
    """
    with ccs.Client(island) as client:
        record = client.resize(id, nodes, drop=drop, replace=replace)
    has = f"now has {count(record.node_count, 'node')}: {fold_hosts(record.nodes)}"
    _report(record, has, as_json)


@click.command()
@click.argument("id", type=ID)
@click.argument("number", type=Parsed("signal", parse_signal), metavar="SIGNAL")
@island_option
@json_option
def signal(id: str, number: int, island: str | None, as_json: bool) -> None:
    """Send a signal to the processes of a running job.

    \b
    Examples:
      ccs signal 7 USR1
    """
    with ccs.Client(island) as client:
        _report(client.signal(id, number), f"was sent {signal_name(number)}", as_json)


@click.command()
@click.argument("id", type=ID)
@island_option
@json_option
def requeue(id: str, island: str | None, as_json: bool) -> None:
    """Stop a running job, and plan it anew under the same id.

    \b
    Examples:
      ccs requeue 7
      ccs requeue $CCS_JOB_ID       from inside the job, after it has saved its work
    """
    with ccs.Client(island) as client:
        _report(client.requeue(id), "will run again", as_json)


def _report(record: Record, news: str, as_json: bool) -> None:
    if as_json:
        print_json(wording.as_document(record))
    else:
        say(f"{wording.title(record)} {news}.")
