"""Plans the jobs that take a part of a GPU.

The planner only counts whole GPUs, and the mapper picks them late. So jobs that share a GPU form a
*group*, which has a GPU's time and memory to divide, and takes one whole GPU while it has any job.
"""

from collections.abc import Iterator

from ccs.model.gpu import WHOLE, Gpu, GpuPart
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.profile import Profile
from ccs.planner.shared_use import UNUSED, SharedUse


class _Group:
    def __init__(self, kind: Gpu, count: Profile) -> None:
        self.use = SharedUse(count)
        self.time = Profile(WHOLE, count.changes)
        self.memory = Profile(kind.memory_mib, count.changes)

    def earliest(self, part: GpuPart, length: Seconds, start: Instant, latest: Instant) -> Instant:
        count, tried = self.use.count, None
        while start != tried and start != FOREVER:
            tried = self.time.earliest(part.thousandths, length, start, latest)
            start = self.memory.earliest(part.memory_mib, length, tried, latest)
            for since, until in self.use.unused(start, min(start + length, FOREVER)):
                if (short := count.first_short(1, since, until)) != FOREVER:
                    is_free = count.earliest(1, 1, short, latest)
                    start = min(is_free, self.use.first_short(UNUSED, short))
                    break
        return start


class GpuParts:
    """The groups on one node's GPUs of one kind."""

    def __init__(self, kind: Gpu, count: Profile) -> None:
        self.kind = kind
        self._count = count
        self._groups: list[_Group] = []
        self.closed: set[int] = set()
        """The groups that run on a GPU which is out. They claim nothing, and nobody may join."""

    def earliest(
        self, thousandths: int, memory_mib: int, length: Seconds, after: Instant, latest: Instant
    ) -> Instant:
        found, part = (
            self._count.earliest(1, length, after, latest),
            self._part(thousandths, memory_mib),
        )
        for _, group in self._open_groups() if found > after else ():
            found = min(found, group.earliest(part, length, after, min(latest, found)))
        return found

    def is_in_use(self, instant: Instant) -> bool:
        return any(group.use.least(instant, instant + 1) < UNUSED for group in self._groups)

    def best(
        self, thousandths: int, memory_mib: int, start: Instant, end: Instant
    ) -> tuple[tuple[int, int], GpuPart] | None:
        """Find the group that takes a whole GPU for the least more time, and then the fullest."""
        part, choices = self._part(thousandths, memory_mib), []
        for number, group in self._open_groups():
            if group.earliest(part, end - start, start, start) == start:
                added = sum(until - since for since, until in group.use.unused(start, end))
                choices.append(((added, group.time.least(start, end)), part._replace(group=number)))
        if self._count.least(start, end) > 0:
            unused = max(len(self._groups), max(self.closed, default=-1) + 1)
            choices.append(((end - start, WHOLE), part._replace(group=unused)))
        return min(choices, default=None)

    def claims(self, part: GpuPart) -> list[tuple[Profile, int]]:
        while len(self._groups) <= part.group:
            self._groups.append(_Group(self.kind, self._count))
        group = self._groups[part.group]
        counted = (self._count, 0), (group.use, 1)
        return [*counted, (group.time, part.thousandths), (group.memory, part.memory_mib)]

    def _open_groups(self) -> Iterator[tuple[int, _Group]]:
        return (it for it in enumerate(self._groups) if it[0] not in self.closed)

    def _part(self, thousandths: int, memory_mib: int) -> GpuPart:
        return GpuPart(0, thousandths, memory_mib or self.kind.memory_mib * thousandths // WHOLE)
