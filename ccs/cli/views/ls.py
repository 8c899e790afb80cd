"""`ls`, and the table of requests."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

import click

import ccs
from ccs.cli.common.multi_island import ask_each, islands_option, several
from ccs.cli.common.options import ID, json_option
from ccs.cli.common.output import Styled, notice, print_json, table
from ccs.cli.views.nodes import nodes_in
from ccs.client.results import Record
from ccs.config.current_user import own_name
from ccs.display import wording
from ccs.display.conditions import tags
from ccs.model.hosts import fold_hosts
from ccs.model.notation import count, gpus_in_words
from ccs.model.states import State
from ccs.model.terms import Kind

_NEAR = timedelta(hours=12)
_INCOMPLETE = 4  # The exit status for an island that is unreachable.


@click.command()
@click.argument("ids", type=ID, nargs=-1, metavar="[ID]...")
@click.option("-a", "--all", is_flag=True, help="Finished requests too.")
@click.option(
    "--state",
    "states",
    type=click.Choice([state.value for state in State]),
    multiple=True,
    help="Only those in this state.",
)
@click.option("-u", "--user", metavar="NAME", help="Only this user's.")
@click.option("--mine", is_flag=True, help="Only yours.")
@click.option("-p", "--partition", metavar="NAME", help="Only those in this partition.")
@islands_option
@json_option
def ls(
    ids: tuple[str, ...],
    all: bool,
    states: tuple[str, ...],
    user: str | None,
    mine: bool,
    partition: str | None,
    island: str | None,
    as_json: bool,
) -> int:
    """List the requests that wait or run. An array is one row, unless you name it.

    \b
    Examples:
      ccs ls --mine
      ccs ls --state failed --state timeout
      ccs ls 9                  each element of array 9
      ccs ls --all --json
      ccs ls --island all       on each island of the client config
    """
    if mine and user:
        raise click.UsageError("Give --mine or --user, not both.")

    def ask(client: "ccs.Client") -> list[Record]:
        whose = client.access.whoami().user if mine else user
        fold = not (ids or as_json)
        records = client.list(
            *ids, all=all or bool(ids), states=states, user=whose, fold_arrays=fold
        )
        records = [record for record in records if partition in (None, record.partition)]
        if partition and not records and not names:
            nodes_in(client, partition)  # A misspelt partition must be an error, not an empty list.
        return records

    if names := several(island):
        if ids:
            raise click.UsageError("Each island has ids of its own. With an id, name one island.")
        found = ask_each(names, ask)
    else:
        with ccs.Client(island) as client:
            found = {"": ask(client)}
    if as_json:
        print_json(
            [
                ({"island": name} if name else {}) | wording.as_document(record)
                for name, records in found.items()
                for record in records
            ]
        )
    elif any(found.values()):
        record_table(found)
    elif all or ids or states or user or mine or partition:
        notice("No requests.")
    else:
        notice("Nothing waits or runs. `ccs ls --all` lists what has finished.")
    return _INCOMPLETE if len(found) < len(names) else 0


def record_table(by_island: Mapping[str, Sequence[Record]], *, indent: str = "") -> None:
    """Print the requests of each island. With a single island, its name is ""."""
    rows = [(island, record) for island, records in by_island.items() for record in records]
    with_users = any(record.user != own_name() for _, record in rows)
    times = "START", "AT THE LATEST", "END"
    table(
        ("ISLAND", "ID", "NAME", "USER", "STATE", *times, "GETS", "NODES", "NOTE"),
        ((island, *_record_row(record, with_users)) for island, record in rows),
        indent=indent,
        spare=("END", "NODES", "GETS"),
    )


def _record_row(record: Record, with_user: bool) -> tuple[str, ...]:
    """Make the row of one request, or of the summary of an array."""
    end = wording.end(record)
    may_go_on = (record.open_ended or record.restartable) and not record.state.is_final
    notes = [
        "emulated" if record.emulated else "",
        "reservation" if record.kind is Kind.RESERVATION and not record.maintenance else "",
        f"in {record.inside}" if record.inside else "",
        *tags(record),
        wording.tally(record.elements) if record.elements else wording.cause(record),
    ]
    return (
        _label(record),
        record.name,
        record.user if with_user else "",
        Styled(record.state, fg=wording.STATE_COLOURS[record.state]),
        _start(record),
        wording.latest(record),
        wording.clock(end) + ("+" if may_go_on else "") if end else "",
        count(record.cpus, "CPU")
        + (f", {gpus_in_words(record.gpu_fraction or record.gpus)}" if record.gpus else ""),
        fold_hosts(record.nodes) or str(record.node_count),
        Styled(", ".join(filter(None, notes)), dim=True),
    )


def _label(record: Record) -> str:
    if record.index_range is None:
        return record.ref
    lowest, highest = record.index_range
    dash = "-" if highest - lowest < sum(record.elements.values()) else ".."
    return f"{record.id}_[{lowest}{dash}{highest}]"


def _start(record: Record) -> str:
    if (probable := record.probable_start) and wording.may_move(record):
        is_near = probable - datetime.now(UTC) < _NEAR  # Otherwise the day says how far it is.
        return f"probably {(wording.when if is_near else wording.clock)(probable)}"
    if record.start is None:
        return ""
    return (wording.clock if record.state.is_final else wording.when)(record.start)
