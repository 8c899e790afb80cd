"""Nodes and partitions in Slurm's terms, and the fields of `sinfo`."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from ccs.client.results import Node, Partition
from ccs.compat.slurm.column_format import Field, fixed
from ccs.compat.slurm.job_fields import NULL, Lookups
from ccs.model.hosts import fold_hosts
from ccs.model.limits import MAX_DURATION
from ccs.parsing.slurm.getopt import VERSION
from ccs.parsing.slurm.notation import format_duration

SHORT_STATES = {"allocated": "alloc", "mixed": "mix", "drained": "drain", "draining": "drng"}


class Group(NamedTuple):
    """The nodes of one row."""

    partition: Partition
    is_default: bool
    nodes: list[Node]
    lookups: Lookups


def state(node: Node) -> str:
    if node.drained:
        return "draining" if node.cpus_used else "drained"
    if not node.up:
        return "down"
    return "allocated" if node.cpus_used >= node.cpus else "mixed" if node.cpus_used else "idle"


def state_and_flags(node: Node) -> tuple[str, list[str]]:
    """Split the state as Slurm keeps it, in which a drained node is also idle or in use."""
    base = state(replace(node, drained=False, up=not node.silent if node.drained else node.up))
    flags = {"DRAIN": node.drained, "NOT_RESPONDING": node.silent}
    return base, [flag for flag, holds in flags.items() if holds]


def gres(node: Node) -> str:
    counts = Counter("gpu" if gpu.model == "gpu" else f"gpu:{gpu.model}" for gpu in node.gpus)
    return _counted({**counts, **node.resources})


def gres_used(node: Node) -> str:
    others = {name: node.resources_used.get(name, 0) for name in node.resources}
    return _counted(({"gpu": node.gpus_used} if node.gpus else {}) | others)


def _counted(counts: Mapping[str, int]) -> str:
    return ",".join(f"{name}:{count}" for name, count in counts.items()) or NULL


def members(partition: Partition, nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if partition.name in (node.partition, *node.also_in)]


def oversubscribe(partition: Partition) -> str:
    return "NO" if partition.sharing == "shared" else "EXCLUSIVE"


def is_unlimited(limit: timedelta) -> bool:
    return limit.total_seconds() >= MAX_DURATION


def _shown_state(node: Node, *, short: bool = False) -> str:
    word = state(node)
    return (SHORT_STATES.get(word, word) if short else word) + "*" * node.silent


def _complete_state(node: Node) -> str:
    base, flags = state_and_flags(node)
    return "+".join([base, *flags]).lower()


def _reservation(group: Group) -> str:
    node = group.nodes[0].name
    return ",".join(it.name or it.ref for it in group.lookups.reservations if node in it.nodes)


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


SUMS: list[Field[Group]] = [
    Field("N nodelist", "NODELIST", lambda group: fold_hosts(node.name for node in group.nodes)),
    Field("D nodes", "NODES", lambda group: len(group.nodes)),
    Field("A nodeai", "NODES(A/I)", lambda group: _slashed(_node_counts(group)[:2])),
    Field("F nodeaiot", "NODES(A/I/O/T)", lambda group: _slashed(_node_counts(group))),
    Field("C cpusstate", "CPUS(A/I/O/T)", lambda group: _slashed(_cpu_counts(group))),
]
FIELDS: list[Field[Group]] = [
    *SUMS,
    Field("P partition", "PARTITION", lambda group: group.partition.name + "*" * group.is_default),
    Field("R partitionname", "PARTITION", lambda group: group.partition.name),
    Field("l time", "TIMELIMIT", _limit),
    Field("L defaulttime", "DEFAULTTIME", lambda g: format_duration(g.partition.default_time)),
    Field("p prioritytier", "PRIO_TIER", lambda group: group.partition.priority + 1),
    Field("h oversubscribe share", "OVERSUBSCRIBE", lambda g: oversubscribe(g.partition)),
    Field("V cluster", "CLUSTER", lambda group: group.lookups.cluster),
    Field("i reservation", "RESERVATION", _reservation),
    _of_node("statecomplete", "STATECOMPLETE", _complete_state),
    _of_node("n nodehost", "HOSTNAMES", lambda node: node.name),
    _of_node("o nodeaddr", "NODE_ADDR", lambda node: node.address or node.name),
    _of_node("t statecompact", "STATE", lambda node: _shown_state(node, short=True)),
    _of_node("T statelong", "STATE", _shown_state),
    _of_node("E reason", "REASON", lambda node: node.reason or "none"),
    _of_node("c cpus", "CPUS", lambda node: node.cpus),
    _of_node("m memory", "MEMORY", lambda node: node.memory_mib),
    _of_node("allocmem", "ALLOCMEM", lambda node: node.memory_used_mib),
    _of_node("G gres", "GRES", gres),
    _of_node("gresused", "GRES_USED", gres_used),
    _of_node("f features", "AVAIL_FEATURES", lambda node: ",".join(node.features) or NULL),
    _of_node("b features_act", "ACTIVE_FEATURES", lambda node: ",".join(node.features) or NULL),
    # ccs does not know these fields, so they show Slurm's defaults.
    _of_node("z socketcorethread", "S:C:T", lambda node: f"{node.cpus}:1:1"),
    _of_node("X sockets", "SOCKETS", lambda node: node.cpus),
    fixed("Y cores", "CORES", "1"),
    fixed("Z threads", "THREADS", "1"),
    fixed("a available", "AVAIL", "up"),
    fixed("s size", "JOB_SIZE", "1-infinite"),
    fixed("r root", "ROOT", "no"),
    fixed("g groups", "GROUPS", "all"),
    fixed("d disk", "TMP_DISK", "0"),
    fixed("w weight", "WEIGHT", "1"),
    fixed("e freemem", "FREE_MEM", "N/A"),
    fixed("O cpusload", "CPU_LOAD", "N/A"),
    fixed("u user", "USER", "Unknown"),
    fixed("U userlong", "USER", "Unknown"),
    fixed("S allocnodes", "ALLOCNODES", "all"),
    fixed("B maxcpuspernode", "MAX_CPUS_PER_NODE", "UNLIMITED"),
    fixed("I priorityjobfactor", "PRIO_JOB_FACTOR", "1"),
    fixed("M preemptmode", "PREEMPT_MODE", "OFF"),
    fixed("v version", "VERSION", VERSION),
    fixed("comment", "COMMENT", NULL),
    fixed("extra", "EXTRA", NULL),
    fixed("port", "PORT", "0"),
    fixed("H timestamp", "TIMESTAMP", "Unknown"),
]
