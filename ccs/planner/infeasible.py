"""Says why no nodes could ever satisfy a resource request."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ccs.model.hosts import fold_hosts
from ccs.model.machine import Node, Topology
from ccs.model.notation import count, format_size, listing
from ccs.model.terms import ResourceRequest
from ccs.model.time import FOREVER
from ccs.planner.fit import Vector, suits
from ccs.planner.pool import Pool

_Condition: TypeAlias = tuple[Callable[[Node], bool], str, Callable[[list[Node]], str]]
"""A test of a node, what it asks for in words, and what some nodes have instead."""


def why_never(pools: Sequence[Pool], demand: ResourceRequest, where: str) -> str:
    """Narrow the nodes down, one condition at a time, and name the one that leaves none."""
    if not pools:
        return f"{where.capitalize()} has no nodes."
    if strangers := demand.on.difference(*(pool.names for pool in pools)):
        return f"{fold_hosts(sorted(strangers))} is not in {where}."
    usable = {
        pool: number
        for pool in pools
        if (
            number := min(
                len((pool.names & (demand.on or pool.names)) - demand.exclude), pool.count
            )
        )
    }
    if not usable:
        return f"--exclude leaves no node of {where}."
    gpus = Vector(demand, demand.nodes or demand.gpus or 0).gpus
    tasks = min(demand.tasks_per_node or 1, demand.tasks or demand.tasks_per_node or 1)
    cpus = tasks * (demand.cpus_per_task or 1)
    memory_mib = demand.memory_mib or tasks * demand.least_memory_mib
    conditions: list[_Condition] = [
        (
            lambda node: demand.accepts(node.features),
            f"the feature {listing(map(repr, sorted(demand.features)))}",
            _features_there,
        ),
        (
            lambda node: sum(suits(gpu, demand) for gpu in node.gpus) >= gpus,
            _gpus_asked(demand, gpus),
            _gpus_there,
        ),
        (
            lambda node: node.cpus >= cpus,
            count(cpus, "CPU"),
            lambda nodes: f"the most is {max(node.cpus for node in nodes)}",
        ),
        (
            lambda node: node.memory_mib >= memory_mib,
            f"{format_size(memory_mib)} of memory",
            lambda nodes: f"the most is {format_size(max(node.memory_mib for node in nodes))}",
        ),
        *(_declared(name, amount) for name, amount in sorted(demand.resources)),
    ]
    which = "" if sum(usable.values()) == sum(pool.count for pool in pools) else "suitable "
    for holds, asked, there in conditions:
        left = {pool: number for pool, number in usable.items() if holds(pool.node)}
        if not left:
            return f"No {which}node of {where} has {asked}: {there([p.node for p in usable])}."
        which, usable = which if left == usable else "suitable ", left
    return _why_too_few(usable, demand, where[0].upper() + where[1:], which)


def _why_too_few(usable: dict[Pool, int], demand: ResourceRequest, where: str, which: str) -> str:
    nodes = sum(usable.values())
    asked = demand.nodes or min(len(demand.on), demand.tasks or len(demand.on))
    if asked > nodes:
        return f"{where} has {count(nodes, which + 'node')}, not {asked}."
    gpus = sum(n * sum(suits(gpu, demand) for gpu in pool.node.gpus) for pool, n in usable.items())
    if demand.gpus and demand.gpus > gpus:
        any_will_do = demand == ResourceRequest(
            demand.nodes, gpus=demand.gpus, partition=demand.partition
        )
        noun = "GPU" if any_will_do else "suitable GPU"
        return f"{where} has {count(gpus, noun)}, not {demand.gpus}."
    cpus = demand.cpus_per_task or 1
    room = sorted(_tasks_on(pool.node, demand) for pool, n in usable.items() for _ in range(n))
    most = sum(room[-asked:])
    if demand.tasks and demand.tasks > most:
        on = f" on {count(asked, 'node')}" if asked else ""
        room_for = f"{count(most, 'task')} of {count(cpus, 'CPU')}{on}"
        return f"{where} has room for {room_for}, not {demand.tasks}."
    topology = next(iter(usable)).partition.topology
    if topology is not Topology.ANY:
        together = "adjacent" if topology is Topology.ADJACENT else "on one switch"
        return f"{where} has too few like nodes that are {together}. Ask for fewer."
    return (
        f"{where} cannot hold {count(demand.gpus or 0, 'GPU')} with equally many on each node. "
        "Use --nodes with --gpus-per-node."
    )


def _tasks_on(node: Node, demand: ResourceRequest) -> int:
    per_cpu = demand.memory_per_cpu_mib
    cpus = min(node.cpus, node.memory_mib // per_cpu) if per_cpu else node.cpus
    return min(cpus // (demand.cpus_per_task or 1), demand.tasks_per_node or FOREVER)


def _declared(name: str, amount: int) -> _Condition:
    def has(node: Node) -> int:
        return dict(node.resources).get(name, 0)

    return (
        lambda node: has(node) >= amount,
        f"{amount} of {name}",
        lambda nodes: f"the most is {max(map(has, nodes))}",
    )


def _features_there(nodes: list[Node]) -> str:
    features = sorted({feature for node in nodes for feature in node.features})
    return f"there {'is' if len(features) == 1 else 'are'} {listing(features, 10) or 'none'}"


def _gpus_asked(demand: ResourceRequest, gpus: int) -> str:
    model = f" of model {demand.gpu_model!r}" if demand.gpu_model else ""
    memory = f" with {format_size(demand.gpu_memory_mib)}" if demand.gpu_memory_mib else ""
    return f"{'a GPU' if gpus == 1 else count(gpus, 'GPU')}{model}{memory}"


def _gpus_there(nodes: list[Node]) -> str:
    kinds = {
        f"{node.gpus.count(gpu)} {gpu.model} ({format_size(gpu.memory_mib)})"
        for node in nodes
        for gpu in node.gpus
    }
    return f"nodes have {listing(sorted(kinds))}" if kinds else "there are none"
