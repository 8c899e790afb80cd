"""A slow planner that shares no code with the real one: every second, every way to spread tasks."""

import math
from collections import Counter
from dataclasses import replace
from itertools import product

from ccs.model.machine import Sharing


def kept(node):
    """The CPUs kept for each GPU. These nodes are so small that each GPU comes with no more."""
    return int(bool(node.gpus) and node.cpus >= 2 * len(node.gpus))


def beyond_kept(node, cpus, memory, gpus):
    own = math.ceil(kept(node) * gpus)
    return max(cpus - own, 0), max(memory - node.memory_mib * own // node.cpus, 0)


def spare(node):
    return beyond_kept(node, node.cpus, node.memory_mib, len(node.gpus))


def working(node, down):
    return [gpu for index, gpu in enumerate(node.gpus) if (node.name, index) not in down]


def strands(node, wanted):
    is_cpu_job = wanted != "whole" and not wanted[2]
    return is_cpu_job and (wanted[0] > spare(node)[0] or wanted[1] > spare(node)[1])


def asks(island, node, demand, nodes_used, tasks, down):
    """What `tasks` tasks take on a node, or None if the node can never hold them."""
    gpus = demand.gpus // nodes_used if demand.gpus else demand.gpus_per_node or 0
    cpus = tasks * (demand.cpus_per_task or 1)
    suitable = [g for g in working(node, down) if demand.gpu_model in (None, g.model)]
    if gpus and suitable and not demand.tasks and not demand.cpus_per_task:
        cpus = gpus
    if demand.gpu_fraction and island.partitions[0].sharing is Sharing.WHOLE_NODE:
        return None
    memory = demand.memory_mib or node.memory_mib * cpus // node.cpus
    if cpus > node.cpus or memory > node.memory_mib or gpus > len(suitable):
        return None
    if not demand.features <= node.features or node.name in demand.exclude:
        return None
    if any(amount > dict(node.resources).get(name, 0) for name, amount in demand.resources):
        return None
    if demand.on and node.name not in demand.on:
        return None
    only_nodes = demand.nodes and not (
        demand.tasks or demand.cpus_per_task or demand.memory_mib or gpus or demand.resources
    )
    if only_nodes or demand.exclusive or island.partitions[0].sharing is Sharing.WHOLE_NODE:
        return "whole"
    return cpus, memory, demand.gpu_fraction or gpus, set(suitable), demand.resources


def spreads(island, demand, down=()):
    """Every way to give each node a number of tasks, as {node: what it takes there}."""
    nodes = [node for node in island.nodes if node.name not in down]
    count = demand.nodes or (min(len(demand.on), demand.tasks or 99) if demand.on else None)
    total = demand.tasks or count or 1
    for tasks in product(range(total + 1), repeat=len(nodes)):
        used = sum(map(bool, tasks))
        if sum(tasks) == total and count in (None, used):
            taken = {
                node: asks(island, node, demand, used, number, down)
                for node, number in zip(nodes, tasks, strict=True)
                if number
            }
            if all(taken.values()):
                yield taken


def kind_of(node):
    return node.cpus, node.memory_mib, node.gpus, node.features, node.resources


def fits(island, taken, start, end, slots, down, pool_of):
    """Whether a spread is free throughout, beside `slots`. Whole nodes are counted by kind."""
    whole = island.partitions[0].sharing is Sharing.WHOLE_NODE
    spare_gpus = {node: Counter(node.gpus) for node in taken}
    groups = {node: set(product(node.gpus, range(len(slots) + 1))) for node in taken}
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
                cpus, memory, gpus, suitable, resources = wanted
                left = Counter(dict(node.resources))
                for share in here:
                    left.subtract(dict(share.resources))
                parts = Counter()
                for share in (it for it in here if it.gpu_part):
                    parts[share.gpus[0], share.gpu_part.group] += share.gpu_part.thousandths / 1000
                free = Counter(working(node, down)) - Counter(kind for kind, _ in parts)
                free -= Counter(g for s in here if not s.gpu_part for g in s.gpus)
                spare_gpus[node] &= free
                groups[node] = {
                    it
                    for it in groups[node]
                    if it[0] in suitable and (parts[it] + gpus <= 1 if parts[it] else free[it[0]])
                }
                has_gpus = sum(spare_gpus[node][gpu] for gpu in suitable) >= gpus
                used = [beyond_kept(node, *s[3:5], s.gpu_thousandths / 1000) for s in here]
                for n, amount in enumerate((cpus, memory)) if kept(node) and not gpus else ():
                    if sum(it[n] for it in used) + min(amount, spare(node)[n]) > spare(node)[n]:
                        return False
                if (
                    sum(s.cpus for s in here) + cpus > node.cpus
                    or sum(s.memory_mib for s in here) + memory > node.memory_mib
                    or not (groups[node] if 0 < gpus < 1 else has_gpus)
                    or any(left[name] < amount for name, amount in resources)
                ):
                    return False
    return True


def keeps_to(limit, taken, start, end, own, island, down=()):
    """Whether a spread and its owner's slots hold no more at once than the limit allows."""
    sizes = [
        (n.cpus, len(working(n, down))) if it == "whole" else (it[0], it[2])
        for n, it in taken.items()
    ]
    for second in range(start, end) if limit else ():
        shares = [s for slot in own if slot.start <= second < slot.end for s in slot.shares]
        if island.partitions[0].sharing is Sharing.WHOLE_NODE:
            nodes = len(taken) + sum(share.nodes for share in shares)
        else:
            nodes = len({node.name for node in taken} | {share.pool for share in shares})
        cpus = sum(s.nodes * s.cpus for s in shares) + sum(cpus for cpus, _ in sizes)
        gpus = sum(s.nodes * s.gpu_thousandths / 1000 for s in shares) + sum(
            gpus for _, gpus in sizes
        )
        held = (nodes, limit.max_nodes), (cpus, limit.max_cpus), (gpus, limit.max_gpus)
        if any(most is not None and amount > most for amount, most in held):
            return False
    return True


def earliest(island, demand, length, after, slots, down, pool_of, siblings, at_once, limit, own):
    """The first second from `after` at which the demand fits, or None."""
    options = [
        it for it in spreads(island, demand, down) if keeps_to(limit, it, 0, 1, [], island, down)
    ]
    on_nodes = limit and replace(limit, max_cpus=None, max_gpus=None)
    ever = (it for it in spreads(island, demand) if keeps_to(on_nodes, it, 0, 1, [], island))
    if any(not any(strands(*each) for each in it.items()) for it in ever):
        options = [it for it in options if not any(strands(*each) for each in it.items())]
    if not options:
        return None
    for start in range(after, max([after, *(slot.end for slot in slots)]) + 1):
        end = start + length
        crowded = at_once and any(
            sum(s.start <= second < s.end for s in siblings) >= at_once
            for second in range(start, end)
        )
        allowed = (it for it in options if keeps_to(limit, it, start, end, own, island, down))
        if not crowded and any(fits(island, t, start, end, slots, down, pool_of) for t in allowed):
            return start
    raise AssertionError("an empty island holds whatever has a spread")
