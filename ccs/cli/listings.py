"""`ls`, and the table of requests."""

from collections import Counter
from collections.abc import Mapping, Sequence

import click

import ccs
from ccs.cli.islands import ask_each, islands_option, several
from ccs.cli.nodes import nodes_in
from ccs.cli.options import ID, json_option
from ccs.cli.output import Styled, notice, print_json, table
from ccs.client import wording
from ccs.client.conditions import tags
from ccs.client.results import Record
from ccs.config.owner import own_name
from ccs.model.hosts import fold_hosts
from ccs.model.notation import count
from ccs.model.states import State
from ccs.model.terms import Kind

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
        records = client.list(*ids, all=all or bool(ids), states=states, user=whose)
        records = [record for record in records if partition in (None, record.partition)]
        if partition and not records and not names:
            nodes_in(client, partition)  # A misspelt name is an error, and no empty list.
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
        _table_of(found, fold=not ids)
    elif all or ids or states or user or mine or partition:
        notice("No requests.")
    else:
        notice("Nothing waits or runs. `ccs ls --all` lists what has finished.")
    return _INCOMPLETE if len(found) < len(names) else 0


def record_table(records: Sequence[Record], *, fold: bool = True, indent: str = "") -> None:
    _table_of({"": records}, fold=fold, indent=indent)


def _table_of(by_island: Mapping[str, Sequence[Record]], *, fold: bool, indent: str = "") -> None:
    groups: dict[tuple[str, int], list[Record]] = {}
    for island, records in by_island.items():
        for record in records:
            groups.setdefault((island, (fold and record.array_id) or record.id), []).append(record)
    users = {group[0].user for group in groups.values()}
    with_users = len(users) > 1 or (bool(users) and users != {own_name()})
    table(
        ("ISLAND", "ID", "NAME", "USER", "STATE", "START", "END", "GETS", "NODES", "NOTE"),
        ((island, *_record_row(group, with_users)) for (island, _), group in groups.items()),
        indent=indent,
        spare=("END", "NODES", "GETS"),
    )


def _record_row(group: list[Record], with_user: bool) -> tuple[str, ...]:
    """Of one request, or of the elements of an array."""
    first = min(group, key=_prominence)
    start = min((record.start for record in group if record.start), default=None)
    end = max((record.end for record in group if record.end), default=None)
    hosts = fold_hosts(node for each in group if each.state is first.state for node in each.nodes)
    may_go_on = (first.open_ended or first.restartable) and not first.state.is_final
    notes = [
        "emulated" if first.emulated else "",
        "reservation" if first.kind is Kind.RESERVATION and not first.maintenance else "",
        f"in {first.inside}" if first.inside else "",
        *tags(first),
        _note(first) if len(group) == 1 else wording.tally(Counter(each.state for each in group)),
    ]
    return (
        first.ref if len(group) == 1 else _array_label(group),
        first.name,
        first.user if with_user else "",
        Styled(first.state, fg=wording.STATE_COLOURS[first.state]),
        (wording.clock if first.state.is_final else wording.when)(start) if start else "",
        wording.clock(end) + ("+" if may_go_on else "")
        if end and not wording.is_endless(first)
        else "",
        count(first.cpus, "CPU") + (f", {count(first.gpus, 'GPU')}" if first.gpus else ""),
        hosts or str(first.node_count),
        Styled(", ".join(filter(None, notes)), dim=True),
    )


def _prominence(record: Record) -> tuple[bool, ...]:
    """An array looks like its running elements, or else its waiting ones, or else its failures."""
    state = record.state
    return state is not State.RUNNING, state.is_final, state is State.COMPLETED


def _array_label(elements: list[Record]) -> str:
    indices = [element.array_index or 0 for element in elements]
    dash = "-" if max(indices) - min(indices) < len(indices) else ".."
    return f"{elements[0].array_id}_[{min(indices)}{dash}{max(indices)}]"


def _note(record: Record) -> str:
    expected = record.expected_start if wording.is_expected_sooner(record) else None
    notes = (f"expected {wording.clock(expected)}" if expected else "", _promise(record))
    return ", ".join(filter(None, notes))


def _promise(record: Record) -> str:
    if record.state is not State.PLANNED or record.promised_start is None:
        return wording.cause(record)
    if record.at:
        return "fixed"
    if record.promised_start == record.start:
        return "promised"
    return f"promised by {wording.clock(record.promised_start, exact=True)}"
