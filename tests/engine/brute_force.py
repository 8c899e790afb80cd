"""A slow planner that shares no code with the real one: every second, every way to spread tasks."""

from collections import Counter
from itertools import product

from ccs.model.machine import Sharing


def asks(island, node, demand, nodes_used, tasks):
    """What `tasks` tasks take on a node, or None if the node can never hold them."""
    gpus = demand.gpus // nodes_used if demand.gpus else demand.gpus_per_node or 0
    cpus = tasks * (demand.cpus_per_task or 1)
    suitable = [g for g in node.gpus if demand.gpu_model in (None, g.model)]
    if gpus and suitable and not demand.tasks and not demand.cpus_per_task:
        cpus = max(1, node.cpus * gpus // len(node.gpus))
    memory = demand.memory_mib or node.memory_mib * cpus // node.cpus
    if cpus > node.cpus or memory > node.memory_mib or gpus > len(suitable):
        return None
    if not demand.features <= node.features or node.name in demand.exclude:
        return None
    if demand.on and node.name not in demand.on:
        return None
    only_nodes = demand.nodes and not (
        demand.tasks or demand.cpus_per_task or demand.memory_mib or gpus
    )
    if only_nodes or demand.exclusive or island.partitions[0].sharing is Sharing.WHOLE_NODE:
        return "whole"
    return cpus, memory, gpus, set(suitable)


def spreads(island, demand, down=()):
    """Every way to give each node a number of tasks, as {node: what it takes there}."""
    nodes = [node for node in island.nodes if node.name not in down]
    count = demand.nodes or (min(len(demand.on), demand.tasks or 99) if demand.on else None)
    total = demand.tasks or count or 1
    for tasks in product(range(total + 1), repeat=len(nodes)):
        used = sum(map(bool, tasks))
        if sum(tasks) == total and count in (None, used):
            taken = {
                node: asks(island, node, demand, used, number)
                for node, number in zip(nodes, tasks, strict=True)
                if number
            }
            if all(taken.values()):
                yield taken


def kind_of(node):
    return node.cpus, node.memory_mib, node.gpus, node.features


def fits(island, taken, start, end, slots, down, pool_of):
    """Whether a spread is free throughout, beside `slots`. Whole nodes are counted by kind."""
    whole = island.partitions[0].sharing is Sharing.WHOLE_NODE
    spare_gpus = {node: Counter(node.gpus) for node in taken}
    for second in range(start, end):
        shares = [s for slot in slots if slot.start <= second < slot.end for s in slot.shares]
        for node, wanted in taken.items():
            here = [share for share in shares if share.pool == pool_of[node.name]]
            if whole:
                alike = [n for n in island.nodes if kind_of(n) == kind_of(node)]
                up = sum(n.name not in down for n in alike)
                if sum(s.nodes for s in here) + sum(n in taken for n in alike) > up:
                    return False
            elif wanted == "whole":
                if here:
                    return False
            else:
                cpus, memory, gpus, suitable = wanted
                spare_gpus[node] &= Counter(node.gpus) - Counter(g for s in here for g in s.gpus)
                if (
                    sum(s.cpus for s in here) + cpus > node.cpus
                    or sum(s.memory_mib for s in here) + memory > node.memory_mib
                    or sum(spare_gpus[node][gpu] for gpu in suitable) < gpus
                ):
                    return False
    return True


def earliest(island, demand, length, after, slots, down, pool_of, siblings=(), at_once=None):
    """The first second from `after` at which the demand fits, or None."""
    options = list(spreads(island, demand, down))
    if not options:
        return None
    for start in range(after, max([after, *(slot.end for slot in slots)]) + 1):
        end = start + length
        crowded = at_once and any(
            sum(s.start <= second < s.end for s in siblings) >= at_once
            for second in range(start, end)
        )
        if not crowded and any(fits(island, t, start, end, slots, down, pool_of) for t in options):
            return start
    raise AssertionError("an empty island holds whatever has a spread")
