"""Slurm's `sinfo`, which lists partitions and nodes."""

import os
import time
from collections.abc import Sequence

import ccs
from ccs.client.results import Node
from ccs.compat.slurm import column_format, json_output
from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.job_fields import Lookups
from ccs.compat.slurm.sinfo_fields import FIELDS, SHORT_STATES, SUMS, Group, members, state
from ccs.model.errors import InvalidInput
from ccs.model.hosts import expand_hosts
from ccs.parsing.slurm.getopt import Given, Grammar, items
from ccs.parsing.slurm.options import from_environment

_GRAMMAR = Grammar(
    """d,dead e,exact h,noheader l,long M,clusters|cluster= N,Node n,nodes= O,Format= o,format=
    p,partition= R,list-reasons r,responding s,summarize t,states= json helpformat helpFormat""",
    quietly="a,all hide local noconvert v,verbose S,sort= federation",
)
_FORMATS = {
    ("list-reasons",): "%20E %9u %19H %N",
    ("summarize",): "%#P %.5a %.10l %.16F %N",
    ("Node", "long"): "%#N  %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    ("Node",): "%#N  %.6D %.#P %6t",
    ("long",): "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    (): "%#P %.5a %.10l %.6D %.6t %N",
}


def main(words: Sequence[str]) -> int:
    given, operands = _GRAMMAR.read(words)
    if operands:
        raise InvalidInput(f"{operands[0]!r} is a stray argument.")
    given = from_environment(_GRAMMAR, {"SINFO_PARTITION": "partition"}) | given
    if given.keys() & {"helpformat", "helpFormat"}:
        print(column_format.listing(FIELDS, by_letter="helpformat" in given))
        return 0
    columns = _columns(given)
    with connect(given) as client:
        rows = _rows(client, given, columns)
        if "json" in given:
            nodes = {node.name: node for row in rows for node in row.nodes}
            json_output.show("nodes", map(json_output.node, nodes.values()))
            return 0
        if "long" in given and "noheader" not in given:
            print(time.ctime())
        column_format.show(columns, rows, header="noheader" not in given)
    return 0


def _rows(
    client: "ccs.Client", given: Given, columns: Sequence[column_format.Column[Group]]
) -> list[Group]:
    partitions, nodes = client.island().partitions, _chosen(client.nodes(), given)
    telling = [column.field.value for column in columns if column.field not in SUMS]
    lookups = Lookups(client)
    groups: dict[object, Group] = {}
    for partition in partitions:
        if partition.name not in (items(given.get("partition")) or [partition.name]):
            continue
        for node in members(partition, nodes):
            one = Group(partition, partition is partitions[0], [node], lookups)
            key = ("Node" in given and (node.name, partition), *(value(one) for value in telling))
            # A node of two partitions counts once in a row that does not tell them apart.
            if (row := groups.setdefault(key, one)) is not one:
                row.nodes.append(node)
    rows = [row._replace(nodes=list(dict.fromkeys(row.nodes))) for row in groups.values()]
    if "Node" in given:
        order = {node.name: place for place, node in enumerate(nodes)}
        rows.sort(key=lambda row: order[row.nodes[0].name])
    return rows


def _columns(given: Given) -> list[column_format.Column[Group]]:
    if "Format" in given:
        return column_format.by_name(given["Format"], FIELDS)
    flags, text = next(pair for pair in _FORMATS.items() if set(pair[0]) <= given.keys())
    text = text if flags else os.environ.get("SINFO_FORMAT") or text
    return column_format.by_letter(given.get("format", text), FIELDS)


def _chosen(nodes: list[Node], given: Given) -> list[Node]:
    if given.get("nodes"):
        names = set(expand_hosts(given["nodes"]))
        nodes = [node for node in nodes if node.name in names]
    if states := items(given.get("states", "").lower()):
        nodes = [
            node
            for node in nodes
            if state(node).startswith(tuple(states)) or SHORT_STATES.get(state(node)) in states
        ]
    if "list-reasons" in given:
        nodes = [node for node in nodes if not node.up]
    if given.keys() & {"dead", "responding"}:
        nodes = [node for node in nodes if node.silent == ("dead" in given)]
    return nodes
