"""A demand made definite for some pools, and the search for its earliest slot among them."""

import heapq
from collections.abc import Sequence
from typing import TypeAlias

from ccs.model.slot import Share, Size, Slot
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.fit import NO_ROOM, Fit, Room

Pick: TypeAlias = tuple[Fit, int, int]
"""So many nodes of a fit, with so many tasks on them together."""


class Need:
    """`tasks` on exactly `nodes` nodes, or on any number of them if that is None.

    `fits` come best first. With `one_pool`, all nodes must come from the same fit.
    """

    def __init__(self, fits: Sequence[Fit], nodes: int | None, tasks: int, one_pool: bool) -> None:
        self.fits = fits
        self.nodes = nodes
        self.tasks = tasks
        self._alone: list[tuple[Fit, Room]] | None = None
        if one_pool or nodes == 1 or tasks == 1 or len(fits) == 1:
            self._alone = [(fit, room) for fit in fits if (room := self._room_alone(fit))]
            picks = [(fit, room.nodes, tasks) for fit, room in self._alone[:1]]
        else:
            picks = self._pick([fit.most for fit in fits])
        self.size = Size.of(_shares(picks, FOREVER - 1, FOREVER)) if picks else None
        """What it gets of empty pools, or None if even those cannot hold it."""

    def earliest(self, length: Seconds, after: Instant, latest: Instant) -> Slot | None:
        """The first slot that starts in [after, latest]. Ties go to the better fit."""
        if self._alone is None:
            return self._earliest_across_pools(length, after, latest) if self.size else None
        best = None
        for fit, room in self._alone:
            start = fit.earliest(room, length, after, latest)
            if start != FOREVER:
                best, latest = (start, fit, room), start - 1
                if start == after:
                    break
        if best is None:
            return None
        start, fit, room = best
        end = start + length
        return Slot(start, end, (fit.share(room.nodes, self.tasks, start, end),))

    def _room_alone(self, fit: Fit) -> Room | None:
        nodes = self.nodes or -(-self.tasks // fit.most.tasks_each)
        each = -(-self.tasks // nodes)
        return (
            Room(nodes, each) if nodes <= fit.most.nodes and each <= fit.most.tasks_each else None
        )

    def _earliest_across_pools(
        self, length: Seconds, start: Instant, latest: Instant
    ) -> Slot | None:
        """Sweep through the times at which some pool has more room than it was last seen to have.

        Until then, what was seen is an upper bound. So only when the bounds add up to enough must
        the pools be looked at again.
        """
        rooms = [NO_ROOM] * len(self.fits)
        seen = [-FOREVER] * len(self.fits)
        grows = [start] * len(self.fits)
        queue = [(start, index) for index in range(len(self.fits))]
        total = 0

        def look(index: int) -> None:
            nonlocal total
            fit, old = self.fits[index], rooms[index]
            room = rooms[index] = fit.room(start, start + length)
            seen[index] = start
            total += room.nodes * room.tasks_each - old.nodes * old.tasks_each
            if room != old or grows[index] == start:
                more = fit.more_than(room)
                grows[index] = fit.earliest(more, length, start, latest) if more else FOREVER
                heapq.heappush(queue, (grows[index], index))

        while (start := queue[0][0]) <= latest:
            while queue[0][0] == start:
                _, index = heapq.heappop(queue)
                if grows[index] == start:
                    look(index)
            if total >= self.tasks:
                for index, room in enumerate(rooms):
                    if room.nodes and seen[index] < start:
                        look(index)
                if picks := self._pick(rooms):
                    return Slot(start, start + length, _shares(picks, start, start + length))
        return None

    def _pick(self, rooms: Sequence[Room]) -> list[Pick]:
        """Few nodes, and those with the fewest GPUs. Empty if `rooms` are not enough."""
        open_fits = [(fit, room) for fit, room in zip(self.fits, rooms, strict=True) if room.nodes]
        wanted = -(-self.tasks // (self.nodes or 1))
        open_fits.sort(key=lambda o: (len(o[0].pool.node.gpus), -min(o[1].tasks_each, wanted)))
        if self.nodes is None:
            return _fill(open_fits, self.tasks)
        return _spread(open_fits, self.nodes, self.tasks) or _spread(
            sorted(open_fits, key=lambda o: -o[1].tasks_each), self.nodes, self.tasks
        )


def _fill(open_fits: Sequence[tuple[Fit, Room]], tasks: int) -> list[Pick]:
    """Fill node after node."""
    picks = []
    for fit, room in open_fits:
        taken = min(tasks, room.nodes * room.tasks_each)
        picks.append((fit, -(-taken // room.tasks_each), taken))
        tasks -= taken
        if not tasks:
            return picks
    return []


def _spread(open_fits: Sequence[tuple[Fit, Room]], nodes: int, tasks: int) -> list[Pick]:
    """Take the first `nodes` nodes, and load them as evenly as their room allows."""
    chosen, missing = [], nodes
    for fit, room in open_fits:
        if taken := min(missing, room.nodes):
            chosen.append((fit, taken, room.tasks_each))
            missing -= taken
    if missing:
        return []
    loads = {}
    for fit, taken, each in sorted(chosen, key=lambda choice: -choice[2])[::-1]:
        loads[fit] = min(taken * each, tasks * taken // nodes)
        tasks -= loads[fit]
        nodes -= taken
    return [] if tasks else [(fit, taken, loads[fit]) for fit, taken, _ in chosen]


def _shares(picks: Sequence[Pick], start: Instant, end: Instant) -> tuple[Share, ...]:
    return tuple(fit.share(nodes, tasks, start, end) for fit, nodes, tasks in picks)
