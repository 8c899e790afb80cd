"""How the tasks of one demand fit on one pool.

Both kinds of fit answer in *room*: so many nodes, with so many tasks on each. The search above them
never asks which kind it has.
"""

import re
from enum import StrEnum
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from ccs.model.machine import Gpu, Node
from ccs.model.slot import Share
from ccs.model.terms import Demand
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.pool import Pool


class Resource(StrEnum):
    NODES = "nodes"
    CPUS = "CPUs"
    MEMORY = "memory"
    GPUS = "GPUs"


class Room(NamedTuple):
    nodes: int
    tasks_each: int


NO_ROOM = Room(0, 0)


def suits(gpu: Gpu, demand: Demand) -> bool:
    """`h100` names `h100-80gb-hbm3`, but `a10` does not name `a100`."""
    return gpu.memory_mib >= (demand.gpu_memory_mib or 0) and (
        demand.gpu_model is None or _words(demand.gpu_model) in _words(gpu.model)
    )


@lru_cache(1000)
def _words(model: str) -> str:
    return "-" + re.sub(r"[\W_]+", "-", model.lower()) + "-"


class Fit:
    """Abstract, though no ABC: a compiled class cannot have a metaclass."""

    __slots__ = ("_cpus", "_node_cpus", "has_one_share", "most", "pool")

    def __init__(self, pool: Pool, most: Room) -> None:
        self.pool = pool
        self.most = most
        self.has_one_share = True
        """Whether its share is the same at all times."""
        self._cpus = pool.cpus
        self._node_cpus = pool.node.cpus

    def room(self, start: Instant, end: Instant) -> Room:
        raise NotImplementedError

    def more_than(self, room: Room) -> Room | None:
        raise NotImplementedError

    def earliest(
        self, nodes: int, tasks_each: int, length: Seconds, after: Instant, latest: Instant
    ) -> Instant:
        """The first start in [after, latest] with that much room, or FOREVER."""
        raise NotImplementedError

    def share(self, nodes: int, tasks: int, start: Instant, end: Instant) -> Share:
        raise NotImplementedError

    def lacks(self, start: Instant, end: Instant) -> Resource | None:
        """What keeps it from having more room."""
        raise NotImplementedError


class WholeFit(Fit):
    """Takes nodes entirely: in a whole-node partition, or by `--exclusive`."""

    __slots__ = ()

    def room(self, start: Instant, end: Instant) -> Room:
        nodes = min(self._cpus.least(start, end) // self._node_cpus, self.most.nodes)
        return Room(nodes, self.most.tasks_each) if nodes > 0 else NO_ROOM

    def more_than(self, room: Room) -> Room | None:
        return Room(room.nodes + 1, self.most.tasks_each) if room.nodes < self.most.nodes else None

    def earliest(
        self, nodes: int, tasks_each: int, length: Seconds, after: Instant, latest: Instant
    ) -> Instant:
        return self._cpus.earliest(nodes * self._node_cpus, length, after, latest)

    def share(self, nodes: int, tasks: int, start: Instant, end: Instant) -> Share:
        return self.pool.whole(nodes, tasks)

    def lacks(self, start: Instant, end: Instant) -> Resource | None:
        return Resource.NODES if self.more_than(self.room(start, end)) else None


class SharedFit(Fit):
    """Takes CPUs, memory and GPUs of one shared node."""

    __slots__ = (
        *("_cpus_per_task", "_gpu_kinds", "_gpu_profiles", "_gpus"),
        *("_memory", "_memory_mib", "_node_mib", "_per_cpu"),
    )

    def __init__(self, pool: Pool, most: Room, demand: Demand, gpus: int) -> None:
        Fit.__init__(self, pool, most)
        self._memory = pool.memory
        self._node_mib = pool.node.memory_mib
        self._cpus_per_task = cpus_per_task(pool.node, demand, gpus)
        self._memory_mib = demand.memory_mib or 0
        self._per_cpu = demand.memory_per_cpu_mib or 0
        self._gpus = gpus
        kinds = [gpu for gpu in pool.gpus if suits(gpu, demand)] if gpus else []
        self._gpu_kinds = tuple(sorted(kinds, key=attrgetter("memory_mib")))
        self._gpu_profiles = tuple([pool.gpus[gpu] for gpu in self._gpu_kinds])
        self.has_one_share = len(kinds) < 2

    def room(self, start: Instant, end: Instant) -> Room:
        cpus = self._cpus.least(start, end)
        if cpus < self._cpus_per_task or len(self._free_gpus(start, end)) < self._gpus:
            return NO_ROOM
        memory_mib = self._memory.least(start, end)
        if self._memory_mib:
            if memory_mib < self._memory_mib:
                return NO_ROOM
        elif self._per_cpu:
            cpus = min(cpus, memory_mib // self._per_cpu)
        elif self._node_mib:  # The inverse of _memory_for.
            cpus = min(cpus, ((memory_mib + 1) * self._node_cpus - 1) // self._node_mib)
        tasks = min(cpus // self._cpus_per_task, self.most.tasks_each)
        return Room(1, tasks) if tasks > 0 else NO_ROOM

    def more_than(self, room: Room) -> Room | None:
        return Room(1, room.tasks_each + 1) if room.tasks_each < self.most.tasks_each else None

    def earliest(
        self, nodes: int, tasks_each: int, length: Seconds, after: Instant, latest: Instant
    ) -> Instant:
        """Each resource in turn postpones the start, until all of them agree."""
        cpus = tasks_each * self._cpus_per_task
        while (start := self._cpus.earliest(cpus, length, after, latest)) != FOREVER:
            after = self._memory.earliest(self._memory_for(cpus), length, start, latest)
            if after == start and self._gpus:
                after = self._gpus_not_before(length, start, latest)
            if after == start:
                break
        return start

    def share(self, nodes: int, tasks: int, start: Instant, end: Instant) -> Share:
        cpus = tasks * self._cpus_per_task
        gpus = tuple(self._free_gpus(start, end)[: self._gpus])
        return Share(self.pool.name, 1, tasks, cpus, self._memory_for(cpus), gpus)

    def lacks(self, start: Instant, end: Instant) -> Resource | None:
        more = self.more_than(self.room(start, end))
        if more is None:
            return None
        if len(self._free_gpus(start, end)) < self._gpus:
            return Resource.GPUS
        enough_cpus = self.pool.cpus.least(start, end) >= more.tasks_each * self._cpus_per_task
        return Resource.MEMORY if enough_cpus else Resource.CPUS

    def _memory_for(self, cpus: int) -> int:
        if self._per_cpu:
            return self._per_cpu * cpus
        return self._memory_mib or self._node_mib * cpus // self._node_cpus

    def _free_gpus(self, start: Instant, end: Instant) -> list[Gpu]:
        free: list[Gpu] = []
        for kind, profile in enumerate(self._gpu_profiles):
            free += [self._gpu_kinds[kind]] * profile.least(start, end)
        return free

    def _gpus_not_before(self, length: Seconds, start: Instant, latest: Instant) -> Instant:
        """`start` if enough are free then; otherwise the next time that some kind has more."""
        if len(self._gpu_profiles) == 1:
            profile = self._gpu_profiles[0]
            return profile.earliest(self._gpus, length, start, latest)
        total, more_at = 0, FOREVER
        for profile in self._gpu_profiles:
            free = max(profile.least(start, start + length), 0)
            total += free
            more_at = min(more_at, profile.earliest(free + 1, length, start, latest))
        return start if total >= self._gpus else more_at


def cpus_per_task(node: Node, demand: Demand, gpus: int) -> int:
    """A GPU job that names neither tasks nor CPUs gets its GPUs' share of the node."""
    if gpus and not (demand.tasks or demand.tasks_per_node or demand.cpus_per_task):
        return max(1, node.cpus * gpus // len(node.gpus))
    return demand.cpus_per_task or 1


def tasks_on(node: Node, demand: Demand, gpus: int) -> int:
    """The most that an empty node takes."""
    cpus = node.cpus
    if demand.memory_per_cpu_mib:
        cpus = min(cpus, node.memory_mib // demand.memory_per_cpu_mib)
    return min(cpus // cpus_per_task(node, demand, gpus), demand.tasks_per_node or cpus)
