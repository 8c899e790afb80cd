"""The command `ccs nodes`."""

from collections.abc import Mapping
from dataclasses import asdict, replace

import click

import ccs
from ccs.cli.common.options import pass_client
from ccs.cli.common.output import Styled, notice, print_json, table
from ccs.client.results import Node
from ccs.display import conditions, wording
from ccs.model.hosts import fold_hosts
from ccs.model.limits import MAX_PAGE_SIZE
from ccs.model.notation import format_size, listing
from ccs.model.states import State

_NODES_LISTED_SINGLY = 32
_NODE_COLOURS = {
    "down": "red",
    **dict.fromkeys(("draining", "drained"), "yellow"),
    **dict.fromkeys(("busy", "full"), "green"),
}


@click.command()
@click.option("-p", "--partition", metavar="NAME", help="Only this partition.")
@pass_client
def nodes(client: "ccs.Client", partition: str | None, as_json: bool) -> None:
    """List the nodes, and how much of each is in use. On a large island, like nodes share a row.

    \b
    Examples:
      ccs nodes
      ccs nodes --partition gpu --json
    """
    found = nodes_in(client, partition)
    if as_json:
        return print_json([_node_document(node) for node in found])
    if not found:
        return notice("The island has no nodes yet. `ccs admin invite` says how to join one.")
    ids = list({id: None for node in found for id in node.request_ids})[:MAX_PAGE_SIZE]
    running = client.list(*ids, states=[State.RUNNING]) if ids else []
    site = client.island()
    labels = {record.id: record.ref for record in running}
    groups: dict[Node, list[Node]] = {}
    for node in found:
        like = replace(node, name="", request_ids=(), switch=None)
        groups.setdefault(like if len(found) > _NODES_LISTED_SINGLY else node, []).append(node)
    table(
        (
            *("NODES", "PARTITION", "STATE", "CPUS", "MEMORY", "GPUS", "RESOURCES"),
            *("FEATURES", "DEPLOYED", "RUNS", "NOTE"),
        ),
        (_node_row(group, labels) for group in groups.values()),
        spare=("RUNS", "FEATURES"),
    )
    licences = conditions.counts(site.licences)
    for label, text in (("Deployments", ", ".join(site.deployments)), ("Licences", licences)):
        if text:
            notice(Styled(f"{label}: {text}", dim=True))
    return None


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
        *(f"GPU {index} {cause}" for index, cause in node.gpus_out.items() if node.up),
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
        ", ".join(f"{node.resources_used[name]}/{n} {name}" for name, n in node.resources.items()),
        ",".join(node.features),
        node.deployed or "",
        listing(labels.get(id, id) for id in runs),
        wording.with_local_times(", ".join(filter(None, notes))),
    )
