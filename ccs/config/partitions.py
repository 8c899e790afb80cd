"""The config's partitions and nodes, checked against each other."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from ccs.config.cluster_config import ALL_ITS_GPUS, UNKNOWN_GPU
from ccs.config.schema import GpuTable, IslandTable, NodesTable, PartitionTable
from ccs.config.values import suggestion
from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_HOSTS
from ccs.model.machine import AgentKind, Gpu, Node, Partition, Sharing, Topology
from ccs.model.notation import format_duration, listing
from ccs.model.time import HOUR

_MAX_LOCAL_NODES = 64  # Each has a process of its own.


def lay_out(
    table: IslandTable, detect: Callable[[], Node]
) -> tuple[tuple[Partition, ...], tuple[Node, ...]]:
    entries: dict[str, tuple[PartitionTable, str]] = {}
    for number, entry in enumerate(table.partitions or [PartitionTable(name="main")], 1):
        if entry.name in entries:
            raise InvalidInput(f'partitions[{number}].name: "{entry.name}" is there twice.')
        entries[entry.name] = entry, f"partitions[{number}]"
    homes = {
        name: _partition(entry, key) for name, (entry, key) in entries.items() if not entry.nodes
    }
    if not homes:
        raise InvalidInput(
            "partitions[1].nodes: This key borrows another partition's nodes, and there is none. "
            "Remove it: a [[nodes]] table says which partition its nodes are in."
        )
    is_cluster = bool(table.head.addresses)  # Nodes may join later, and say what they have.
    nodes = _all_nodes(table.nodes, homes, detect, is_cluster)

    partitions = []
    for name, (entry, key) in entries.items():
        if entry.nodes:
            partitions.append(_overlapping(entry, key, homes, nodes))
            for node in entry.nodes:
                nodes[node] = replace(nodes[node], also_in=nodes[node].also_in | {name})
        else:
            members = [node for node in nodes.values() if node.partition == name]
            if members or not is_cluster:
                _check_members(homes[name], key, members)
            partitions.append(homes[name])
    return tuple(partitions), tuple(nodes.values())


def _all_nodes(
    tables: list[NodesTable],
    homes: dict[str, Partition],
    detect: Callable[[], Node],
    is_cluster: bool,
) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for number, group in enumerate(tables, 1):
        key = f"nodes[{number}]"
        here = detect() if group.agent is AgentKind.LOCAL else None
        joins = is_cluster and group.agent is AgentKind.REMOTE
        for node in _nodes(group, key, _partition_of(group, key, homes), here, joins):
            if node.name in nodes:
                raise InvalidInput(f"{key}.names: {node.name} is there twice. Name each node once.")
            nodes[node.name] = node
        if len(nodes) > MAX_HOSTS:
            raise InvalidInput(f"{key}.names: An island has at most {MAX_HOSTS:,} nodes.")
    if sum(node.agent is AgentKind.LOCAL for node in nodes.values()) > _MAX_LOCAL_NODES:
        raise InvalidInput(
            f"nodes: At most {_MAX_LOCAL_NODES} nodes can be local, since each has a process. "
            'To rehearse with more, use agent = "emulated".'
        )
    if nodes or is_cluster:
        return nodes
    return {detect().name: replace(detect(), partition=next(iter(homes)))}


def _partition(table: PartitionTable, key: str) -> Partition:
    if table.topology is not Topology.ANY and table.sharing is Sharing.SHARED:
        raise InvalidInput(
            f'{key}.topology: "{table.topology}" needs whole nodes. Add sharing = "whole-node".'
        )
    default_time = table.default_time or min(HOUR, table.max_time)
    if default_time > table.max_time:
        raise InvalidInput(
            f"{key}.default_time: It must be at most max_time, {format_duration(table.max_time)}."
        )
    return Partition(
        table.name,
        table.sharing,
        table.topology,
        default_time,
        table.max_time,
        table.priority,
        users=frozenset(table.users),
        accounts=frozenset(table.accounts),
        cpus_per_gpu=table.cpus_per_gpu,
        kept_cpus_per_gpu=table.kept_cpus_per_gpu,
    )


def _overlapping(
    table: PartitionTable, key: str, homes: dict[str, Partition], nodes: dict[str, Node]
) -> Partition:
    names = table.nodes or []
    if unknown := [name for name in names if name not in nodes]:
        raise InvalidInput(f"{key}.nodes: No [[nodes]] table names {listing(unknown)}.")
    first, *others = sorted({nodes[name].partition for name in names})
    if others:
        raise InvalidInput(
            f"{key}.nodes: These lie in {listing([first, *others])}. Name nodes of one partition."
        )
    for name in sorted(table.model_fields_set & {"cpus_per_gpu", "kept_cpus_per_gpu"}):
        raise InvalidInput(f'{key}.{name}: It has the nodes of "{first}". Set this key there.')
    taken = {"sharing": homes[first].sharing, "topology": homes[first].topology}
    for name in sorted(table.model_fields_set & taken.keys()):
        if getattr(table, name) is not taken[name]:
            raise InvalidInput(
                f'{key}.{name}: It has the nodes of "{first}", and so "{taken[name]}". '
                "Remove this key."
            )
    return replace(_partition(table.model_copy(update=taken), key), within=first)


def _partition_of(table: NodesTable, key: str, partitions: dict[str, Partition]) -> str:
    if table.partition is None and len(partitions) == 1:
        return next(iter(partitions))
    if table.partition is None:
        raise InvalidInput(f"{key}.partition: This key is needed. {suggestion('', partitions)}")
    if table.partition not in partitions:
        raise InvalidInput(
            f'{key}.partition: No partition with nodes of its own is called "{table.partition}". '
            + suggestion(table.partition, partitions)
        )
    return table.partition


def _nodes(
    table: NodesTable, key: str, partition: str, here: Node | None, joins: bool
) -> Iterator[Node]:
    """Yield a table's nodes. Local ones divide the machine `here` for keys that are left out."""
    cpus, memory, parts = table.cpus or 0, table.memory or 0, len(table.names)
    if here:
        cpus = cpus or max(1, here.cpus // parts)
        memory = memory or max(1, here.memory_mib // parts)
    if not (cpus and memory) and not joins:
        raise InvalidInput(
            f"{key}.{'memory' if cpus else 'cpus'}: This key is needed. "
            'Only nodes with agent = "local" are detected, and those that join a cluster.'
        )
    real = here.gpus if here else ()
    each = len(real) // parts if table.gpus is None else sum(gpu.count for gpu in table.gpus)
    features, resources = frozenset(table.features), tuple(sorted(table.resources.items()))
    stated = cache(lambda own: _gpus(table.gpus or [], own))  # Most nodes share one answer.
    for index, name in enumerate(table.names):
        own = real[index * each : (index + 1) * each]
        detected = ALL_ITS_GPUS if joins else own
        gpus = detected if table.gpus is None else stated(own)
        yield Node(
            name,
            partition,
            cpus,
            memory,
            gpus,
            features,
            table.switch,
            table.agent,
            resources=resources,
        )


def _gpus(tables: list[GpuTable], real: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
    """Expand GPU entries, taking missing values from the real GPU in the same position."""
    found = iter(real)
    return tuple(
        Gpu((table.model or gpu.model).lower(), table.memory or gpu.memory_mib)
        for table in tables
        for gpu in (next(found, UNKNOWN_GPU) for _ in range(table.count))
    )


def _check_members(partition: Partition, key: str, nodes: list[Node]) -> None:
    name = partition.name
    if not nodes:
        raise InvalidInput(
            f'{key}: "{name}" has no nodes. Give some partition = "{name}", or remove it.'
        )
    if len({node.agent is AgentKind.EMULATED for node in nodes}) > 1:
        raise InvalidInput(
            f'{key}: "{name}" mixes emulated and real nodes, so a job might or might not be run. '
            "Give the emulated ones a partition of their own."
        )
    if partition.topology is Topology.SWITCH:
        for node in nodes:
            if node.switch is None:
                raise InvalidInput(
                    f"{key}.topology: {node.name} has no switch. "
                    'Add a line such as switch = "leaf1" to its [[nodes]] table.'
                )
