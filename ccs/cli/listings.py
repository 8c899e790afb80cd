"""`ls` and `nodes`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import click

import ccs
from ccs.cli.islands import ask_each, islands_option, several
from ccs.cli.options import ID, island_option, json_option
from ccs.cli.output import Styled, notice, print_json, table
from ccs.client import wording
from ccs.client.conditions import tags
from ccs.client.results import Island, Node, Record
from ccs.config.owner import own_name
from ccs.model.hosts import fold_hosts
from ccs.model.limits import MAX_PAGE_SIZE
from ccs.model.notation import count, format_size, listing
from ccs.model.states import State
from ccs.model.terms import Kind

_NODES_LISTED_SINGLY = 32
_NODE_COLOURS = {
    "down": "red",
    **dict.fromkeys(("draining", "drained"), "yellow"),
    **dict.fromkeys(("busy", "full"), "green"),
}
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
        first.label if len(group) == 1 else _array_label(group),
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


@click.command()
@click.option("-p", "--partition", metavar="NAME", help="Only this partition.")
@island_option
@json_option
def nodes(partition: str | None, island: str | None, as_json: bool) -> None:
    """List the nodes, and how much of each is in use. On a large island, like nodes share a row.

    \b
    Examples:
      ccs nodes
      ccs nodes --partition gpu --json
    """
    with ccs.Client(island) as client:
        found = nodes_in(client, partition)
        if as_json:
            return print_json([_node_document(node) for node in found])
        if not found:
            return notice("The island has no nodes yet. `ccs admin invite` says how to join one.")
        ids = list({id: None for node in found for id in node.request_ids})[:MAX_PAGE_SIZE]
        running = client.list(*ids, states=[State.RUNNING]) if ids else []
        site = client.island()
    labels = {record.id: record.label for record in running}
    groups: dict[Node, list[Node]] = {}
    for node in found:
        like = replace(node, name="", request_ids=(), switch=None)
        groups.setdefault(like if len(found) > _NODES_LISTED_SINGLY else node, []).append(node)
    table(
        (
            *("NODES", "PARTITION", "STATE", "CPUS", "MEMORY", "GPUS"),
            *("FEATURES", "DEPLOYED", "RUNS", "NOTE"),
        ),
        (_node_row(group, labels) for group in groups.values()),
        spare=("RUNS", "FEATURES"),
    )
    return _tell_extras(site)


def _tell_extras(site: Island) -> None:
    licences = [f"{name}:{number}" for name, number in site.licences.items()]
    for label, names in (("Deployments", site.deployments), ("Licences", licences)):
        if names:
            notice(Styled(f"{label}: {', '.join(names)}", dim=True))


def nodes_in(client: "ccs.Client", partition: str | None) -> list[Node]:
    every = client.nodes()
    found = [node for node in every if partition in (None, node.partition, *node.also_in)]
    if partition is not None and not found:
        names = listing({name: None for node in every for name in (node.partition, *node.also_in)})
        raise ccs.InvalidInput(f"There is no partition {partition!r}. The island has {names}.")
    return found


def _node_document(node: Node) -> dict[str, object]:
    return asdict(node) | {"state": node.state, "gpus": [gpu._asdict() for gpu in node.gpus]}


def _node_row(group: list[Node], labels: Mapping[int, str]) -> tuple[str, ...]:
    node = group[0]
    models = ", ".join(dict.fromkeys(gpu.model for gpu in node.gpus))
    runs = sorted({id for each in group for id in each.request_ids})
    notes = (
        "emulated" if node.agent == "emulated" else "",
        (node.reason or "").rstrip("."),
        "until `ccs admin resume`" if node.drained else "",
    )
    return (
        fold_hosts(each.name for each in group) + (f" ({len(group)})" if len(group) > 1 else ""),
        ",".join((node.partition, *node.also_in)),
        Styled(node.state, fg=_NODE_COLOURS.get(node.state)),
        f"{node.cpus_used}/{node.cpus}",
        f"{format_size(node.memory_used_mib) if node.memory_used_mib else 0}"
        f"/{format_size(node.memory_mib)}",
        f"{node.gpus_used}/{len(node.gpus)} {models}" if node.gpus else "",
        ",".join(node.features),
        node.deployed or "",
        listing(labels.get(id, id) for id in runs),
        wording.with_local_times(", ".join(filter(None, notes))),
    )
