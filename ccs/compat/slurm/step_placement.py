"""Places the tasks of one `srun` on the job's nodes, and picks its CPUs and GPUs there."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ccs.client.tasks import Share
from ccs.model.limits import MAX_COUNT


class Room(NamedTuple):
    """What a job has free on one node. CPUs and GPUs are places among the job's."""

    tasks: int
    """How many tasks the job meant to run on the node."""
    cpus: Sequence[int]
    gpus: Sequence[int]
    memory_mib: int
    has_all_cpus: bool = True
    has_all_gpus: bool = True

    def without(self, share: Share) -> "Room":
        return Room(
            self.tasks,
            sorted(set(self.cpus).difference(share.cpus)),
            sorted(set(self.gpus).difference(share.gpus)),
            self.memory_mib - share.memory_mib,
            self.has_all_cpus and not share.cpus,
            self.has_all_gpus and not share.gpus,
        )


class Placed(NamedTuple):
    tasks: int
    share: Share


@dataclass(frozen=True, slots=True)
class Step:
    """What a step asks for. A value of None means the same as the job."""

    tasks: int | None = None
    nodes: tuple[int, int] | None = None
    tasks_per_node: int | None = None
    cpus_per_task: int = 1
    is_overcommitted: bool = False
    """The tasks may outnumber the CPUs."""
    is_exact: bool = False
    """It takes only its tasks' CPUs, and not all that the job has on its nodes."""
    gpus_per_node: int | None = None
    gpus_per_task: int = 0
    gpus: int = 0
    memory_mib: int = 0
    memory_per_cpu_mib: int = 0
    memory_per_gpu_mib: int = 0

    def place(self, rooms: Mapping[str, Room]) -> dict[str, Placed] | None:
        """Return what the step takes on each node, in the order of `rooms`, or None if no fit."""
        counts = self._spread(rooms)
        gpus = counts and self._gpus(counts, rooms)
        if not (counts and gpus):
            return None
        placed = {}
        for node, tasks in counts.items():
            room, own = rooms[node], tasks * self.cpus_per_task
            memory = self.memory_mib + own * self.memory_per_cpu_mib
            memory += gpus[node] * self.memory_per_gpu_mib
            if memory > room.memory_mib:
                return None
            cpus = room.cpus[:own] if self.is_exact else room.cpus
            memory = min(max(memory, len(cpus) * self.memory_per_cpu_mib), room.memory_mib)
            placed[node] = Placed(
                tasks, Share(sorted(cpus), sorted(room.gpus[: gpus[node]]), memory)
            )
        return placed

    def _spread(self, rooms: Mapping[str, Room]) -> dict[str, int] | None:
        most_on = {node: most for node, room in rooms.items() if (most := self._most(room))}
        least, most = self.nodes or (1 if self.tasks or self.gpus else len(rooms), len(rooms))
        least, most = min(least, self.tasks or least), min(most, self.tasks or most)
        most = min(most, self.gpus or most)
        by_room = sorted(most_on, key=lambda node: -most_on[node])
        if self.gpus:
            by_room.sort(key=lambda node: -len(rooms[node].gpus))
        roomiest = set(by_room[:most])
        nodes = [node for node in rooms if node in roomiest]
        if len(nodes) < max(least, 1):
            return None
        meant = {node: self.tasks_per_node or rooms[node].tasks for node in nodes}
        if self.tasks in (None, sum(meant.values())) and all(meant[n] <= most_on[n] for n in nodes):
            return meant
        return _dealt(self.tasks, {node: most_on[node] for node in nodes}) if self.tasks else None

    def _gpus(self, counts: Mapping[str, int], rooms: Mapping[str, Room]) -> dict[str, int] | None:
        free = {node: len(rooms[node].gpus) for node in counts}
        if self.gpus:
            return _dealt(self.gpus, free)
        if self.gpus_per_task:
            return {node: tasks * self.gpus_per_task for node, tasks in counts.items()}
        return free if self.gpus_per_node is None else dict.fromkeys(counts, self.gpus_per_node)

    def _most(self, room: Room) -> int:
        takes_all_gpus = self.gpus_per_node is None and not (self.gpus or self.gpus_per_task)
        if (
            not (room.cpus and (self.is_exact or room.has_all_cpus))
            or (takes_all_gpus and not room.has_all_gpus)
            or len(room.gpus) < (self.gpus_per_node or min(self.gpus, 1))
            or room.memory_mib < self.memory_mib
        ):
            return 0
        each_memory = self.memory_per_cpu_mib * self.cpus_per_task
        return min(
            self.tasks_per_node or MAX_COUNT,
            MAX_COUNT if self.is_overcommitted else len(room.cpus) // self.cpus_per_task,
            len(room.gpus) // self.gpus_per_task if self.gpus_per_task else MAX_COUNT,
            room.memory_mib // each_memory if each_memory else MAX_COUNT,
        )


def _dealt(count: int, most_on: Mapping[str, int]) -> dict[str, int] | None:
    """Give the nodes one each in turn, as far as they have room."""
    if sum(most_on.values()) < count:
        return None
    counts = dict.fromkeys(most_on, 0)
    rounds = (node for turn in itertools.count() for node in most_on if turn < most_on[node])
    for node in itertools.islice(rounds, count):
        counts[node] += 1
    return counts


def ranked(counts: Mapping[str, int], run: int) -> Sequence[tuple[str, int]]:
    """Return each rank's node and its local rank there. A node gets `run` in a row, or all."""
    ranks = [(node, local) for node, count in counts.items() for local in range(count)]
    return sorted(ranks, key=lambda rank: rank[1] // run) if run else ranks
