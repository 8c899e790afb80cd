"""A request as a vector of amounts, and how its tasks fit on one pool."""

import re
from functools import lru_cache
from operator import attrgetter, itemgetter

from ccs.model.gpu import WHOLE, Gpu, GpuPart
from ccs.model.slot import Share
from ccs.model.terms import ResourceRequest
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.gpu_parts import GpuParts
from ccs.planner.pool import CPUS, GPUS, MEMORY, SPARE_FLOOR, Claim, Pool, Resource
from ccs.planner.profile import Profile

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

    def __init__(self, demand: ResourceRequest, nodes: int, may_strand: bool = False) -> None:
        self.nodes = nodes
        self.tasks = max(demand.tasks or (nodes or 1) * (demand.tasks_per_node or 1), nodes)
        self.tasks_per_node = demand.tasks_per_node or FOREVER
        gpus = demand.gpus or 0
        if (
            gpus
            and nodes > 1
            and not (self.tasks % nodes or (self.tasks % gpus and gpus % self.tasks))
        ):
            # The GPUs lie evenly on the nodes, so tasks that divide them must do the same.
            self.tasks_per_node = min(self.tasks_per_node, self.tasks // nodes)
        self.most_each = min(self.tasks_per_node, self.tasks - (nodes or 1) + 1)
        """The most tasks on one node, since each of the other nodes needs one too."""
        self.gpus = -(-(demand.gpus or 0) // (nodes or 1)) or demand.gpus_per_node or 0
        if demand.gpu_model or demand.gpu_memory_mib:
            self.gpus = self.gpus or 1
        self.spares_gpus = not (self.gpus or demand.is_whole)
        """Whether it must leave the CPUs and memory that nodes keep for their GPUs."""
        self.may_strand = may_strand
        """Whether it may take those too, where all the rest is free."""
        self.gpu_part = round((demand.gpu_fraction or 0) * WHOLE)
        self.gpu_memory_mib = demand.gpu_memory_mib or 0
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
        if self.gpu_part > other.gpu_part or (other.may_strand and not self.may_strand):
            return False
        for index, own in enumerate(self.amounts):
            theirs = other.amounts[index]
            if own.fixed > theirs.fixed or own.per_cpu > theirs.per_cpu:
                return False
            if not (own.fixed or own.per_cpu) and (theirs.fixed or theirs.per_cpu):
                return False
        return other.cpus_follow_gpus or not self.cpus_follow_gpus


class Supply:
    """What one pool has of the vector's amount at `index`. Several kinds of GPU may suit."""

    def __init__(self, index: int, capacity: int, profiles: list[Profile], spare: int = -1) -> None:
        self.index = index
        self.capacity = capacity
        self.profiles = profiles
        self.only = profiles[0] if len(profiles) == 1 else None
        self.spare = spare
        """For one of a pool's `spare` profiles, how much that has in all."""
        self.floor = SPARE_FLOOR if spare >= 0 else 0
        self.parts: list[GpuParts] = []
        """For a request of a part of a GPU, these stand in for the profiles."""

    def least(self, vector: Vector, start: Instant, end: Instant) -> int:
        if self.parts:
            return self.not_before(vector, 1, end - start, start, start) == start
        total = 0
        for profile in self.profiles:
            total += max(profile.least(start, end) - self.floor, 0)
        return self.capacity if vector.may_strand and total == self.spare else total

    def level(self, vector: Vector, amount: int) -> int:
        """Return what the profile must have free for this amount."""
        return self.floor + (
            min(amount, self.spare) if self.floor and vector.may_strand else amount
        )

    def not_before(
        self, vector: Vector, amount: int, length: Seconds, after: Instant, latest: Instant
    ) -> Instant:
        """Return `after` if so much is free then, or else a time before which it is not."""
        if self.only is not None:
            return self.only.earliest(self.level(vector, amount), length, after, latest)
        more_at = FOREVER
        for parts in self.parts:
            found = parts.earliest(vector.gpu_part, vector.gpu_memory_mib, length, after, latest)
            more_at = min(more_at, found)
        if self.profiles and self.least(vector, after, after + length) >= amount:
            return after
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
        self.kept_cpus, self.gpu_cpus = pool.kept_cpus, pool.gpu_cpus
        self.most_nodes = pool.count
        """How many nodes of the pool one request could have at once."""
        self.cpus = pool.profiles[CPUS]
        suitable = (gpu for gpu in dict.fromkeys(pool.gpus) if suits(gpu, demand))
        self.gpus = sorted(suitable, key=attrgetter("memory_mib")) if GPUS in resources else []
        """The kinds of GPU that suit, the smallest first."""
        self.supplies = [self._supply(index, name, demand) for index, name in enumerate(resources)]
        self.with_spare = self.supplies + [
            Supply(index, self.supplies[index].capacity, [pool.spare[resource]], spare)
            for index, (resource, spare) in enumerate(pool.spare_capacity)
        ]

    def _supply(self, index: int, name: str, demand: ResourceRequest) -> Supply:
        pool = self.pool
        kinds: list[Resource] = [*self.gpus] if name is GPUS else [name]
        capacity = sum(map(pool.gpus.count, kinds)) if name is GPUS else pool.capacity.get(name, 0)
        if not (name is GPUS and demand.gpu_fraction and pool.is_shared):
            return Supply(
                index, capacity, [pool.profiles[it] for it in kinds if it in pool.profiles]
            )
        supply = Supply(index, capacity, [])
        supply.parts = [pool.parts[kind] for kind in self.gpus]
        return supply

    def cpus_per_task(self, vector: Vector) -> int:
        """A GPU job that names neither tasks nor CPUs needs those that are kept for its GPUs."""
        if not vector.cpus_follow_gpus:
            return vector.cpus_per_task
        thousandths = vector.gpu_part or vector.gpus * WHOLE
        if self.kept_cpus:
            return -(-self.kept_cpus * thousandths // WHOLE)
        return max(self.gpu_cpus * thousandths // WHOLE, 1)

    def most_tasks(self, vector: Vector) -> int:
        """Return a bound on the tasks of one node, which is exact for a whole node."""
        if self.is_whole:
            return self.tasks_each(vector, 0, 0)
        return min(self.node_cpus // self.cpus_per_task(vector), vector.most_each)

    def tasks_each(self, vector: Vector, start: Instant, end: Instant) -> int:
        """Return how many tasks a node could take during [start, end), if it is free at all."""
        cpus = self.node_cpus
        for supply in self._supplies(vector):
            amount = vector.amounts[supply.index]
            free = supply.capacity if self.is_whole else supply.least(vector, start, end)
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
        supplies, cpus, index, agreed = (
            self._supplies(vector),
            each * self.cpus_per_task(vector),
            1,
            0,
        )
        while agreed < len(supplies) and start != FOREVER:
            supply = supplies[index]
            amount = self._amount(vector, supply, cpus)
            later = supply.not_before(vector, amount, length, start, latest)
            agreed = agreed + 1 if later == start else supply.only is not None
            start, index = later, index + 1 if index + 1 < len(supplies) else 0
        return start

    def lasts_until(
        self, vector: Vector, nodes: int, each: int, start: Instant, end: Instant
    ) -> Instant:
        """Return a time until which room that is free during [start, end) stays free."""
        if self.is_whole:
            return self.cpus.first_short(nodes * self.node_cpus, start, FOREVER)
        cpus, until = each * self.cpus_per_task(vector), FOREVER
        for supply in self._supplies(vector):
            amount = supply.level(vector, self._amount(vector, supply, cpus))
            for profile in supply.profiles:
                if supply.only is None:
                    amount = profile.least(start, end)
                until = min(until, profile.first_short(amount, start, until))
        return until

    def take(
        self, vector: Vector, nodes: int, tasks: int, start: Instant, end: Instant, is_capped: bool
    ) -> Share:
        if self.is_whole:
            return self.pool.whole(nodes, tasks)
        cpus = tasks * self.cpus_per_task(vector)
        if vector.cpus_follow_gpus and self.kept_cpus and not is_capped:
            cpus = max(cpus, self._usual_cpus(vector, cpus, start, end))
        gpus: tuple[Gpu, ...] = ()
        part = None
        if vector.gpu_part:
            _, kind, part = self.gpu_part(vector, start, end)
            gpus = (kind,)
        for kind in self.gpus:
            free = self.pool.profiles[kind].least(start, end)
            gpus += (kind,) * min(free, vector.gpus - len(gpus))
        memory_mib = self._amount(vector, self.supplies[1], cpus)
        return _new(Share, (self.name, 1, tasks, cpus, memory_mib, gpus, vector.declared, part))

    def add_claims(self, share: Share, vector: Vector, to: list[Claim]) -> None:
        """This gives what `Pool.claims` does, but sooner for the most common shares."""
        if self.is_whole or self.node_gpus:
            to += self.pool.claims(share)
            return
        for supply in self.supplies:
            to.append((supply.profiles[0], self._amount(vector, supply, share[3])))

    def gpu_part(
        self, vector: Vector, start: Instant, end: Instant
    ) -> tuple[tuple[int, int], Gpu, GpuPart]:
        """Return the best place for a part of a GPU, after its cost. There must be one."""
        places = []
        for parts in self.supplies[2].parts:
            if best := parts.best(vector.gpu_part, vector.gpu_memory_mib, start, end):
                places.append((best[0], parts.kind, best[1]))
        return min(places, key=itemgetter(0))

    def _usual_cpus(self, vector: Vector, kept: int, start: Instant, end: Instant) -> int:
        """Return as many of its GPUs' usual CPUs as are free, and not kept for other GPUs."""
        cpus = self.gpu_cpus * (vector.gpu_part or vector.gpus * WHOLE) // WHOLE
        for supply in self.with_spare:
            amount, free = vector.amounts[supply.index], supply.least(vector, start, end)
            free += supply.capacity * kept // self.node_cpus if supply.floor else 0
            if not amount.fixed:
                cpus = min(cpus, amount.most_cpus(free, supply.capacity, self.node_cpus))
        return cpus

    def lacks(self, vector: Vector, start: Instant, end: Instant) -> str | None:
        """Return the resource that keeps a shared node from taking one more task, if any does."""
        each = self.tasks_each(vector, start, end)
        most = self.tasks_each(vector, FOREVER - 1, FOREVER)
        cpus, supplies = (each + 1) * self.cpus_per_task(vector), self._supplies(vector)
        for supply in sorted(supplies, key=_is_cpus_or_memory) if each < most else ():
            if supply.least(vector, start, end) < self._amount(vector, supply, cpus):
                return vector.resources[supply.index]
        return None

    def _supplies(self, vector: Vector) -> list[Supply]:
        return self.with_spare if vector.spares_gpus else self.supplies

    def _amount(self, vector: Vector, supply: Supply, cpus: int) -> int:
        amount = vector.amounts[supply.index]
        return amount.of(cpus, supply.capacity, self.node_cpus)


def _is_cpus_or_memory(supply: Supply) -> bool:
    return supply.index < 2
