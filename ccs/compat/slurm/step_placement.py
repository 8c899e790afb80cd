"""Places the tasks of one `srun` on the job's nodes."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ccs.model.limits import MAX_COUNT


class FreeResources(NamedTuple):
    """What a job has free on one node."""

    tasks: int
    """How many tasks the job meant to run on the node."""
    cpus: int
    gpus: int


@dataclass(frozen=True, slots=True)
class Step:
    """What a step asks for. A value of None means the same as the job."""

    tasks: int | None = None
    nodes: tuple[int, int] | None = None
    tasks_per_node: int | None = None
    cpus_per_task: int = 1
    """0 if the tasks may outnumber the CPUs."""
    gpus_per_task: int = 0
    gpus_per_node: int = 0

    def gpus_for(self, tasks: int) -> int:
        return self.gpus_per_node or self.gpus_per_task * tasks

    def spread(self, rooms: Mapping[str, FreeResources]) -> dict[str, int] | None:
        """Return the task count for each node, in the order of `rooms`, or None if no fit."""
        most_on = {node: most for node, room in rooms.items() if (most := self._most(room))}
        least, most = self.nodes or (1 if self.tasks else len(rooms), len(rooms))
        least, most = min(least, self.tasks or least), min(most, self.tasks or most)
        roomiest = set(sorted(most_on, key=lambda node: -most_on[node])[:most])
        nodes = [node for node in rooms if node in roomiest]
        if len(nodes) < max(least, 1):
            return None
        meant = {node: self.tasks_per_node or rooms[node].tasks for node in nodes}
        if self.tasks in (None, sum(meant.values())) and all(meant[n] <= most_on[n] for n in nodes):
            return meant
        if self.tasks is None or sum(most_on[node] for node in nodes) < self.tasks:
            return None
        counts = dict.fromkeys(nodes, 0)
        rounds = (node for turn in itertools.count() for node in nodes if turn < most_on[node])
        for node in itertools.islice(rounds, self.tasks):
            counts[node] += 1
        return counts

    def _most(self, room: FreeResources) -> int:
        return min(
            self.tasks_per_node or MAX_COUNT,
            room.cpus // self.cpus_per_task if self.cpus_per_task else MAX_COUNT,
            room.gpus // self.gpus_per_task if self.gpus_per_task else MAX_COUNT,
            MAX_COUNT * (room.gpus >= self.gpus_per_node),
        )


def ranked(counts: Mapping[str, int], *, cyclic: bool) -> Sequence[tuple[str, int]]:
    """Return each rank's node and its local rank there."""
    ranks = [(node, local) for node, count in counts.items() for local in range(count)]
    return sorted(ranks, key=lambda rank: rank[1]) if cyclic else ranks
