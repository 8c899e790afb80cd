"""Slurm's `sinfo`, which lists partitions and nodes."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import NamedTuple

from ccs.client.results import Node, Partition
from ccs.compat.slurm import column_format
from ccs.compat.slurm.column_format import Field
from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.job_fields import NULL
from ccs.model.errors import InvalidInput
from ccs.model.hosts import expand_hosts, fold_hosts
from ccs.model.limits import MAX_DURATION
from ccs.model.machine import Gpu
from ccs.parsing.slurm.getopt import Given, Grammar, items
from ccs.parsing.slurm.notation import format_duration
from ccs.parsing.slurm.options import from_environment

_GRAMMAR = Grammar(
    """d,dead e,exact h,noheader l,long M,clusters|cluster= N,Node n,nodes= O,Format= o,format=
    p,partition= R,list-reasons r,responding s,summarize t,states=""",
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
_SHORT = {"allocated": "alloc", "mixed": "mix", "drained": "drain", "draining": "drng"}


class Group(NamedTuple):
    """The nodes of one row."""

    partition: Partition
    is_default: bool
    nodes: list[Node]


def state(node: Node) -> str:
    if node.drained:
        return "draining" if node.cpus_used else "drained"
    if not node.up:
        return "down"
    return "allocated" if node.cpus_used >= node.cpus else "mixed" if node.cpus_used else "idle"


def gres(gpus: Iterable[Gpu]) -> str:
    counts = Counter("gpu" if gpu.model == "gpu" else f"gpu:{gpu.model}" for gpu in gpus)
    return ",".join(f"{name}:{count}" for name, count in counts.items()) or NULL


def members(partition: Partition, nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if partition.name in (node.partition, *node.also_in)]


def oversubscribe(partition: Partition) -> str:
    return "NO" if partition.sharing == "shared" else "EXCLUSIVE"


def is_unlimited(limit: timedelta) -> bool:
    return limit.total_seconds() >= MAX_DURATION


def _shown_state(node: Node, *, short: bool = False) -> str:
    word = state(node)
    return (_SHORT.get(word, word) if short else word) + "*" * node.silent


def _node_counts(group: Group) -> list[int]:
    """Count the nodes that are allocated, idle and other, and all of them."""
    busy = sum(bool(node.cpus_used) for node in group.nodes)
    idle = sum(node.up and not node.cpus_used for node in group.nodes)
    return [busy, idle, len(group.nodes) - busy - idle, len(group.nodes)]


def _cpu_counts(group: Group) -> list[int]:
    busy, total = sum(n.cpus_used for n in group.nodes), sum(n.cpus for n in group.nodes)
    idle = sum(node.cpus - node.cpus_used for node in group.nodes if node.up)
    return [busy, idle, total - busy - idle, total]


def _slashed(counts: Iterable[int]) -> str:
    return "/".join(map(str, counts))


def _limit(group: Group) -> str:
    most = group.partition.max_time
    return "infinite" if is_unlimited(most) else format_duration(most)


def _of_node(names: str, head: str, value: Callable[[Node], object]) -> Field[Group]:
    return Field(names, head, lambda group: value(group.nodes[0]))


_SUMS: list[Field[Group]] = [
    Field("N nodelist", "NODELIST", lambda group: fold_hosts(node.name for node in group.nodes)),
    Field("D nodes", "NODES", lambda group: len(group.nodes)),
    Field("A nodeai", "NODES(A/I)", lambda group: _slashed(_node_counts(group)[:2])),
    Field("F nodeaiot", "NODES(A/I/O/T)", lambda group: _slashed(_node_counts(group))),
    Field("C cpusstate", "CPUS(A/I/O/T)", lambda group: _slashed(_cpu_counts(group))),
]
_FIELDS: list[Field[Group]] = [
    *_SUMS,
    Field("P partition", "PARTITION", lambda group: group.partition.name + "*" * group.is_default),
    Field("R partitionname", "PARTITION", lambda group: group.partition.name),
    Field("l time", "TIMELIMIT", _limit),
    Field("L defaulttime", "DEFAULTTIME", lambda g: format_duration(g.partition.default_time)),
    Field("p prioritytier", "PRIO_TIER", lambda group: group.partition.priority + 1),
    Field("h oversubscribe", "OVERSUBSCRIBE", lambda group: oversubscribe(group.partition)),
    _of_node("n nodehost", "HOSTNAMES", lambda node: node.name),
    _of_node("o nodeaddr", "NODE_ADDR", lambda node: node.name),
    _of_node("t statecompact", "STATE", lambda node: _shown_state(node, short=True)),
    _of_node("T statelong", "STATE", _shown_state),
    _of_node("E reason", "REASON", lambda node: node.reason or "none"),
    _of_node("c cpus", "CPUS", lambda node: node.cpus),
    _of_node("m memory", "MEMORY", lambda node: node.memory_mib),
    _of_node("allocmem", "ALLOCMEM", lambda node: node.memory_used_mib),
    _of_node("G gres", "GRES", lambda node: gres(node.gpus)),
    _of_node("gresused", "GRES_USED", lambda node: f"gpu:{node.gpus_used}" if node.gpus else NULL),
    _of_node("f features", "AVAIL_FEATURES", lambda node: ",".join(node.features) or NULL),
    _of_node("b features_act", "ACTIVE_FEATURES", lambda node: ",".join(node.features) or NULL),
    # ccs does not know these fields, so they show Slurm's defaults.
    _of_node("z socketcorethread", "S:C:T", lambda node: f"{node.cpus}:1:1"),
    _of_node("X sockets", "SOCKETS", lambda node: node.cpus),
    column_format.fixed("Y cores", "CORES", "1"),
    column_format.fixed("Z threads", "THREADS", "1"),
    column_format.fixed("a available", "AVAIL", "up"),
    column_format.fixed("s size", "JOB_SIZE", "1-infinite"),
    column_format.fixed("r root", "ROOT", "no"),
    column_format.fixed("g groups", "GROUPS", "all"),
    column_format.fixed("d disk", "TMP_DISK", "0"),
    column_format.fixed("w weight", "WEIGHT", "1"),
    column_format.fixed("e freemem", "FREE_MEM", "N/A"),
    column_format.fixed("O cpusload", "CPU_LOAD", "N/A"),
    column_format.fixed("u user", "USER", "Unknown"),
    column_format.fixed("H timestamp", "TIMESTAMP", "Unknown"),
]


def main(words: Sequence[str]) -> int:
    given, operands = _GRAMMAR.read(words)
    if operands:
        raise InvalidInput(f"{operands[0]!r} is a stray argument.")
    given = from_environment(_GRAMMAR, {"SINFO_PARTITION": "partition"}) | given
    columns = _columns(given)
    with connect(given) as client:
        partitions, nodes = client.island().partitions, _chosen(client.nodes(), given)
    telling = [column.field.value for column in columns if column.field not in _SUMS]
    groups: dict[object, Group] = {}
    for partition in partitions:
        if partition.name not in (items(given.get("partition")) or [partition.name]):
            continue
        for node in members(partition, nodes):
            one = Group(partition, partition is partitions[0], [node])
            key = ("Node" in given and (node.name, partition), *(value(one) for value in telling))
            # A node of two partitions counts once in a row that does not tell them apart.
            if (row := groups.setdefault(key, one)) is not one:
                row.nodes.append(node)
    rows = [row._replace(nodes=list(dict.fromkeys(row.nodes))) for row in groups.values()]
    if "Node" in given:
        order = {node.name: place for place, node in enumerate(nodes)}
        rows.sort(key=lambda row: order[row.nodes[0].name])
    if "long" in given and "noheader" not in given:
        print(time.ctime())
    column_format.show(columns, rows, header="noheader" not in given)
    return 0


def _columns(given: Given) -> list[column_format.Column[Group]]:
    if "Format" in given:
        return column_format.by_name(given["Format"], _FIELDS)
    flags, text = next(pair for pair in _FORMATS.items() if set(pair[0]) <= given.keys())
    text = text if flags else os.environ.get("SINFO_FORMAT") or text
    return column_format.by_letter(given.get("format", text), _FIELDS)


def _chosen(nodes: list[Node], given: Given) -> list[Node]:
    if given.get("nodes"):
        names = set(expand_hosts(given["nodes"]))
        nodes = [node for node in nodes if node.name in names]
    if states := items(given.get("states", "").lower()):
        nodes = [
            node
            for node in nodes
            if state(node).startswith(tuple(states)) or _SHORT.get(state(node)) in states
        ]
    if "list-reasons" in given:
        nodes = [node for node in nodes if not node.up]
    if given.keys() & {"dead", "responding"}:
        nodes = [node for node in nodes if node.silent == ("dead" in given)]
    return nodes
