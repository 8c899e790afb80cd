"""A request as a vector of amounts, and how its tasks fit on one pool."""

import re
from functools import lru_cache
from operator import attrgetter

from ccs.model.machine import Gpu, Node
from ccs.model.slot import Share
from ccs.model.terms import ResourceRequest
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.pool import CPUS, GPUS, MEMORY, Claim, Pool, Resource

_new = tuple.__new__  # Three times as fast as the constructor of a named tuple.


def suits(gpu: Gpu, demand: ResourceRequest) -> bool:
    """Tell whether a GPU suits. `h100` matches `h100-80gb-hbm3`, but `a10` not `a100`."""
    return gpu.memory_mib >= (demand.gpu_memory_mib or 0) and (
        demand.gpu_model is None or _words(demand.gpu_model) in _words(gpu.model)
    )


@lru_cache(1000)
def _words(model: str) -> str:
    return "-" + re.sub(r"[\W_]+", "-", model.lower()) + "-"


class Amount:
    """How much of one resource a request takes on a node, given the CPUs that it takes there.

    That is a fixed amount, or so much for each CPU, or with neither the CPUs' share of the node.
    """

    def __init__(self, fixed: int, per_cpu: int = 0) -> None:
        self.fixed = fixed
        self.per_cpu = per_cpu

    def of(self, cpus: int, capacity: int, node_cpus: int) -> int:
        return self.fixed or self.per_cpu * cpus or capacity * cpus // node_cpus

    def most_cpus(self, free: int, capacity: int, node_cpus: int) -> int:
        """The inverse of `of`."""
        if self.per_cpu:
            return free // self.per_cpu
        if self.fixed or not capacity:
            return node_cpus if free >= self.fixed else 0
        return ((free + 1) * node_cpus - 1) // capacity


class Vector:
    """All that a request takes: `tasks` on exactly `nodes` nodes, or on any number if that is 0."""

    def __init__(self, demand: ResourceRequest, nodes: int) -> None:
        self.nodes = nodes
        self.tasks = max(demand.tasks or (nodes or 1) * (demand.tasks_per_node or 1), nodes)
        self.tasks_per_node = demand.tasks_per_node or FOREVER
        self.most_each = min(self.tasks_per_node, self.tasks - (nodes or 1) + 1)
        """The most tasks on one node, since each of the other nodes needs one too."""
        self.gpus = -(-(demand.gpus or 0) // (nodes or 1)) or demand.gpus_per_node or 0
        if demand.gpu_model or demand.gpu_memory_mib:
            self.gpus = self.gpus or 1
        self.cpus_per_task = demand.cpus_per_task or 1
        self.cpus_follow_gpus = bool(self.gpus) and not (
            demand.tasks or demand.tasks_per_node or demand.cpus_per_task
        )
        self.declared = tuple(sorted(demand.resources))
        memory = Amount(demand.memory_mib or 0, demand.memory_per_cpu_mib or 0)
        others = (((GPUS, self.gpus),) if self.gpus else ()) + self.declared
        self.resources = (CPUS, MEMORY, *[name for name, _ in others])
        self.amounts = [Amount(0, 1), memory, *[Amount(number) for _, number in others]]

    def is_within(self, other: "Vector") -> bool:
        """Tell whether this fits wherever `other` fits. Both must name the same resources."""
        if self.nodes > other.nodes or self.tasks > other.tasks:
            return False
        if self.cpus_per_task > other.cpus_per_task or self.tasks_per_node < other.tasks_per_node:
            return False
        if self.nodes and self.tasks * other.nodes > other.tasks * self.nodes:
            return False
        for index, own in enumerate(self.amounts):
            theirs = other.amounts[index]
            if own.fixed > theirs.fixed or own.per_cpu > theirs.per_cpu:
                return False
            if not (own.fixed or own.per_cpu) and (theirs.fixed or theirs.per_cpu):
                return False
        return other.cpus_follow_gpus or not self.cpus_follow_gpus


class Supply:
    """One resource of one pool. Several kinds of GPU may suit, so it can have several profiles."""

    def __init__(self, pool: Pool, kinds: list[Resource]) -> None:
        self.kinds = kinds
        self.capacity = sum([pool.capacity[kind] for kind in kinds])
        self.profiles = [pool.profiles[kind] for kind in kinds if kind in pool.profiles]
        self.only = self.profiles[0] if len(self.profiles) == 1 else None

    def least(self, start: Instant, end: Instant) -> int:
        total = 0
        for profile in self.profiles:
            total += max(profile.least(start, end), 0)
        return total

    def not_before(self, amount: int, length: Seconds, after: Instant, latest: Instant) -> Instant:
        """Return `after` if so much is free then, or else a time before which it is not."""
        if self.only is not None:
            return self.only.earliest(amount, length, after, latest)
        if self.least(after, after + length) >= amount:
            return after
        more_at = FOREVER
        for profile in self.profiles:
            more = max(profile.least(after, after + length), 0) + 1
            more_at = min(more_at, profile.earliest(more, length, after, latest))
        return more_at


class Fit:
    """One pool, as all requests see it that name the same resources and the same kind of GPU."""

    def __init__(self, pool: Pool, demand: ResourceRequest, resources: tuple[str, ...]) -> None:
        self.pool = pool
        self.name = pool.name
        self.is_whole = demand.is_whole or not pool.is_shared
        self.node_cpus = pool.node.cpus
        self.node_gpus = len(pool.node.gpus)
        self.most_nodes = pool.count
        """How many nodes of the pool one request could have at once."""
        self.cpus = pool.profiles[CPUS]
        self.supplies = [Supply(pool, _kinds(pool.node, demand, name)) for name in resources]

    def cpus_per_task(self, vector: Vector) -> int:
        """A GPU job that names neither tasks nor CPUs gets its GPUs' share of the node."""
        if vector.cpus_follow_gpus:
            return max(1, self.node_cpus * vector.gpus // self.node_gpus)
        return vector.cpus_per_task

    def most_tasks(self, vector: Vector) -> int:
        """Return a bound on the tasks of one node, which is exact for a whole node."""
        if self.is_whole:
            return self.tasks_each(vector, 0, 0)
        return min(self.node_cpus // self.cpus_per_task(vector), vector.most_each)

    def tasks_each(self, vector: Vector, start: Instant, end: Instant) -> int:
        """Return how many tasks a node could take during [start, end), if it is free at all."""
        cpus = self.node_cpus
        for index, supply in enumerate(self.supplies):
            amount = vector.amounts[index]
            free = supply.capacity if self.is_whole else supply.least(start, end)
            cpus = min(cpus, amount.most_cpus(free, supply.capacity, self.node_cpus))
            if not cpus:
                return 0
        return min(cpus // self.cpus_per_task(vector), vector.most_each)

    def nodes_free(self, start: Instant, end: Instant) -> int:
        if not self.is_whole:
            return 1
        return max(min(self.cpus.least(start, end) // self.node_cpus, self.most_nodes), 0)

    def earliest(
        self,
        vector: Vector,
        nodes: int,
        each: int,
        length: Seconds,
        start: Instant,
        latest: Instant,
    ) -> Instant:
        """Return the first start from `start` to `latest` with that much room, or FOREVER.

        Each resource in turn postpones the start, until all of them agree.
        """
        if self.is_whole:
            return self.cpus.earliest(nodes * self.node_cpus, length, start, latest)
        cpus, index, agreed = each * self.cpus_per_task(vector), 1, 0
        while agreed < len(self.supplies) and start != FOREVER:
            supply = self.supplies[index]
            later = supply.not_before(self._amount(vector, index, cpus), length, start, latest)
            agreed = agreed + 1 if later == start else supply.only is not None
            start, index = later, index + 1 if index + 1 < len(self.supplies) else 0
        return start

    def lasts_until(
        self, vector: Vector, nodes: int, each: int, start: Instant, end: Instant
    ) -> Instant:
        """Return a time until which room that is free during [start, end) stays free."""
        if self.is_whole:
            return self.cpus.first_short(nodes * self.node_cpus, start, FOREVER)
        cpus, until = each * self.cpus_per_task(vector), FOREVER
        for index, supply in enumerate(self.supplies):
            amount = self._amount(vector, index, cpus)
            for profile in supply.profiles:
                if supply.only is None:
                    amount = profile.least(start, end)
                until = min(until, profile.first_short(amount, start, until))
        return until

    def take(
        self, vector: Vector, nodes: int, tasks: int, start: Instant, end: Instant, to: list[Claim]
    ) -> Share:
        """Return the share for these tasks, and add its claims `to` a list."""
        if self.is_whole:
            share = self.pool.whole(nodes, tasks)
            to += self.pool.claims(share)
            return share
        cpus = tasks * self.cpus_per_task(vector)
        gpus: tuple[Resource, ...] = ()
        for index, supply in enumerate(self.supplies):
            left = self._amount(vector, index, cpus)
            for kind, profile in enumerate(supply.profiles):
                taken = left if supply.only is not None else min(left, profile.least(start, end))
                if taken > 0 or supply.only is not None:
                    to.append((profile, taken))
                    left -= taken
                    if vector.resources[index] is GPUS:
                        gpus += (supply.kinds[kind],) * taken
        memory_mib = self._amount(vector, 1, cpus)
        return _new(Share, (self.name, 1, tasks, cpus, memory_mib, gpus, vector.declared))

    def lacks(self, vector: Vector, start: Instant, end: Instant) -> str | None:
        """Return the resource that keeps a shared node from taking one more task, if any does."""
        each = self.tasks_each(vector, start, end)
        most = self.tasks_each(vector, FOREVER - 1, FOREVER)
        cpus = (each + 1) * self.cpus_per_task(vector)
        for index in (*range(2, len(self.supplies)), 0, 1) if each < most else ():
            supply = self.supplies[index]
            if supply.least(start, end) < self._amount(vector, index, cpus):
                return vector.resources[index]
        return None

    def _amount(self, vector: Vector, index: int, cpus: int) -> int:
        amount, supply = vector.amounts[index], self.supplies[index]
        return amount.of(cpus, supply.capacity, self.node_cpus)


def _kinds(node: Node, demand: ResourceRequest, name: str) -> list[Resource]:
    """List what the node has of a resource. Of the GPUs that suit, the smallest come first."""
    if name is GPUS:
        suitable = [gpu for gpu in dict.fromkeys(node.gpus) if suits(gpu, demand)]
        return [*sorted(suitable, key=attrgetter("memory_mib"))]
    return [name] if name in (CPUS, MEMORY) or name in dict(node.resources) else []
