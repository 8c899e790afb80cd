"""The commands `ccs cancel`, `hold`, `release`, `confirm`, `alter` and `retry`."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import click

import ccs
from ccs.cli.common import request_command
from ccs.cli.common.confirm_losses import agree_to, report_promises, yes_option
from ccs.cli.common.offer_commands import offering
from ccs.cli.common.options import ID, island_and_json, pass_client
from ccs.cli.common.output import notice, print_json, print_result, say
from ccs.client.results import Loss, Record
from ccs.display import wording
from ccs.model.errors import CcsError, InvalidInput, Refused
from ccs.model.states import State
from ccs.model.terms import Kind
from ccs.parsing import flags

_CANCEL_WAIT_SECONDS = 3
_WITH_SLOTS = (State.PLANNED, State.TENTATIVE)

_ids = click.argument("ids", type=ID, nargs=-1, required=True, metavar="ID...")


@click.command()
@click.argument("ids", type=ID, nargs=-1, metavar="[ID]...")
@click.option("--mine", is_flag=True, help="All your jobs and reservations.")
@click.option("-u", "--user", metavar="NAME", help="All of this user's.")
@yes_option
@pass_client
def cancel(
    client: "ccs.Client",
    ids: tuple[str, ...],
    mine: bool,
    user: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Cancel requests, or end a reservation early.

    Running work gets SIGTERM, and SIGKILL after the island's grace. A reservation takes its jobs
    with it: they are named first, and on a terminal you are asked.

    \b
    Examples:
      ccs cancel 7 8
      ccs cancel 9_42       one element of an array; 9 alone is all of it
      ccs cancel --mine
    """
    if bool(ids) + mine + bool(user) != 1:
        raise click.UsageError("Say what to cancel: ids, or --mine, or --user NAME.")
    if ids:
        # The cancel itself will report a bad id.
        found = [it for it in _each(client.get, ids) if isinstance(it, Record)]
    else:
        found = client.list(user=user or client.access.whoami().user)
        ids = tuple({str(record.array_id or record.id): None for record in found})
    if not (ids or as_json):
        notice("There is nothing to cancel.")
    if any(record.kind is Kind.RESERVATION for record in found):
        foresee = partial(_losses_of_others, client, found)
        agree_to(foresee, "Cancel them too?", yes=yes, as_json=as_json)
    records, failure = _split_errors(client.withdraw(*ids))
    give_up = time.monotonic() + _CANCEL_WAIT_SECONDS
    for place, record in enumerate(records):
        with contextlib.suppress(TimeoutError):
            if not record.state.is_final:
                records[place] = client.wait(record, give_up - time.monotonic())
    _report(records, failure, as_json, _cancelled)


@click.command()
@_ids
@pass_client
def hold(client: "ccs.Client", ids: tuple[str, ...], as_json: bool) -> None:
    """Take waiting requests out of the plan. They give up their promises.

    \b
    Examples:
      ccs hold 7 8
    """
    _report(*_split_errors(client.withdraw(*ids, hold=True)), as_json)


@click.command()
@_ids
@pass_client
def release(client: "ccs.Client", ids: tuple[str, ...], as_json: bool) -> None:
    """Put held requests back into the plan.

    \b
    Examples:
      ccs release 7 8
    """
    _report(*_split_errors(_each(client.release, ids)), as_json)


@click.command()
@click.argument("id", type=ID)
@pass_client
def confirm(client: "ccs.Client", id: str, as_json: bool) -> None:
    """Make a tentative request stand, before it lapses.

    \b
    Examples:
      ccs reserve --nodes 4 --time 2h --at 14:00 --tentative 10m
      ccs confirm 7
    """
    _report_one(client.confirm(id), as_json)


@click.command(cls=request_command.RequestCommand, params=[*flags.ALTERATION])
@click.argument("id", type=ID)
@island_and_json
def alter(id: str, island: str | None, as_json: bool, **values: Any) -> None:
    """Change a waiting request. If the island refuses, nothing changes.

    It gives up its promise if it no longer fits its slot, and you are told.

    \b
    Examples:
      ccs alter 7 --time 30m       a shorter job may fit a gap
      ccs alter 8 --at 16:00 --nodes 2
      ccs alter 9 --priority 10
      ccs alter 9 --qos ''         takes it out of its class
    """
    options = flags.given(values)
    if not options:
        raise InvalidInput(f"Say what to change, as in: ccs alter {id} --time 30m")
    with ccs.Client(island) as client, offering(client, options):
        record = client.get(id)
        before = client.list(id, states=_WITH_SLOTS) if record.elements else [record]
        record = client.alter(id, **options)
        _report_one(record, as_json)
        promised = [it for it in before if it.promised_start]
        if promised:
            report_promises(promised, client.list(id) if record.elements else [record])


@click.command()
@click.argument("id", type=ID)
@click.option("--failed", is_flag=True, help="Leave out what completed.")
@click.option("--key", help="A second retry with this key makes no new request.")
@pass_client
def retry(client: "ccs.Client", id: str, failed: bool, key: str | None, as_json: bool) -> None:
    """Submit a finished job or array again, as a new request.

    \b
    Examples:
      ccs retry 7
      ccs retry 9 --failed      only the elements that did not complete
    """
    _report_one(client.retry(id, failed=failed, key=key), as_json)


def _losses_of_others(client: "ccs.Client", named: Sequence[Record]) -> list[Loss]:
    ids = {record.id for record in named}
    reservations = (record for record in named if record.kind is Kind.RESERVATION)
    losses = client.withdraw_losses(*reservations)
    ids |= {record.array_id for record in named if record.array_id}
    return [
        loss
        for loss in losses
        if loss.what == "unknown" or not ids & {loss.record.id, loss.record.array_id}
    ]


def _each(change: Callable[[str], Record], ids: Sequence[str]) -> Iterator[Record | CcsError]:
    """Apply `change` to each id. One bad id does not keep the others from being changed."""
    for id in ids:
        try:
            yield change(id)
        except (InvalidInput, Refused) as error:
            yield error


def _split_errors(outcomes: Iterable[Record | CcsError]) -> tuple[list[Record], Exception | None]:
    records: list[Record] = []
    failure = None
    for outcome in outcomes:
        if isinstance(outcome, Record):
            records.append(outcome)
        elif failure is None:
            failure = outcome
        else:
            failure.add_note(f"ccs: {outcome}")
    return records, failure


def _report(
    records: list[Record],
    failure: Exception | None,
    as_json: bool,
    describe: Callable[[Record], str] = wording.standing,
) -> None:
    if not as_json:
        for record in records:
            say(describe(record))
    if failure:
        raise failure
    if as_json:
        print_json([wording.as_document(record) for record in records])


def _report_one(record: Record, as_json: bool) -> None:
    print_result(wording.as_document(record), wording.standing(record), as_json)


def _cancelled(record: Record) -> str:
    if record.state is State.RUNNING:
        return f"{wording.title(record)} is stopping. `ccs wait {record.ref}` waits for that."
    if record.state is not State.CANCELLED and not record.elements:
        return f"{wording.standing(record)} There was nothing to cancel."
    return wording.standing(record)
