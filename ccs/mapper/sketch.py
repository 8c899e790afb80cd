"""One possible choice of nodes for every slot, to draw the plan by. It binds nobody."""

import heapq
from collections import defaultdict
from collections.abc import Iterable

from ccs.mapper.floor import Floor, Nodes
from ccs.model.machine import Island, Sharing
from ccs.model.schedule import Booking
from ccs.model.slot import Slot, nodes_of
from ccs.model.time import FOREVER, Instant


def sketch(
    island: Island, bookings: Iterable[Booking], down: Iterable[str]
) -> dict[int, list[tuple[str, ...]]]:
    """For each booking, the nodes of each of its shares. One that finds none is left out."""
    floors = {
        partition.name: Floor(island, partition)
        for partition in island.partitions
        if partition.sharing is Sharing.WHOLE_NODE and not partition.within
    }
    homes = {partition.name: partition.home for partition in island.partitions}
    up = {name: floor.all & ~floor.bits(down) for name, floor in floors.items()}
    sheets: dict[tuple[int | None, str], _Sheet] = defaultdict(_Sheet)
    result: dict[int, list[tuple[str, ...]]] = {}
    for booking in sorted(bookings, key=_most_certain_first):
        home = homes[booking.partition]
        slot, floor = booking.slot, floors.get(home)
        if booking.background:
            result[booking.id] = [place.nodes for place in booking.placement]
            continue
        if floor is None:
            result[booking.id] = [(share.pool,) for share in slot.shares]
            continue
        sheet, usable = sheets[booking.inside, home], up[home]
        if booking.inside is not None:
            usable = floor.bits(n for nodes in result.get(booking.inside, ()) for n in nodes)
        free = usable & ~sheet.taken_during(slot)
        row = 0 if floor.is_picky(booking) else _side_by_side(free, slot.shares[0].nodes)
        # An ordinary slot is unverified. If it has a conflict ahead, draw it where it is wanted.
        nodes = (
            floor.bits(nodes_of(booking.placement))
            or floor.pick(booking, free, row)
            or _scattered(floor, booking, free)
            or floor.pick(booking, usable, free)
        )
        if nodes:
            sheet.draw(slot, nodes)
            result[booking.id] = [place.nodes for place in floor.placement(booking, nodes)]
    return result


def _side_by_side(free: Nodes, wanted: int) -> Nodes:
    """The first so many free nodes in a row, which make one bar. 0 if there are none."""
    starts, length = free, 1
    while length < wanted:
        more = min(length, wanted - length)
        starts, length = starts & (starts >> more), length + more
    return (starts & -starts) * ((1 << wanted) - 1)


def _scattered(floor: Floor, booking: Booking, free: Nodes) -> Nodes:
    """Where this drawing has left no adjacent nodes, any are better than those of another slot."""
    if len(booking.slot.shares) > 1:
        return 0
    wanted = booking.slot.shares[0].nodes
    names = floor.named(free & floor.candidates(booking))[:wanted]
    return floor.bits(names) if len(names) == wanted else 0


class _Sheet:
    """What has been drawn. Slots come in a few runs of rising starts, and it sweeps along each."""

    def __init__(self) -> None:
        self._drawn: list[tuple[Instant, Instant, Nodes]] = []
        self._now = FOREVER
        self._ahead: list[tuple[Instant, Instant, Nodes]] = []
        """What starts after `_now`, the latest first."""
        self._current: list[tuple[Instant, Nodes]] = []
        """A heap by end."""
        self._busy = self._overdrawn = 0

    def taken_during(self, slot: Slot) -> Nodes:
        self._sweep_to(slot.start)
        taken = self._busy
        for start, _, nodes in reversed(self._ahead):
            if start >= slot.end:
                break
            taken |= nodes
        return taken

    def draw(self, slot: Slot, nodes: Nodes) -> None:
        """The slot that was last asked about."""
        self._drawn.append((slot.start, slot.end, nodes))
        self._enter(slot.end, nodes)

    def _sweep_to(self, now: Instant) -> None:
        if now < self._now:
            self._ahead, self._current = sorted(self._drawn, reverse=True), []
            self._busy = self._overdrawn = 0
        self._now = now
        while self._ahead and self._ahead[-1][0] <= now:
            self._enter(*self._ahead.pop()[1:])
        left = 0
        while self._current and self._current[0][0] <= now:
            left |= heapq.heappop(self._current)[1]
        self._busy &= ~left
        if left & self._overdrawn:  # Another slot may still have some of them.
            self._busy = self._overdrawn = 0
            for _, nodes in self._current:
                self._overdrawn |= self._busy & nodes
                self._busy |= nodes

    def _enter(self, end: Instant, nodes: Nodes) -> None:
        heapq.heappush(self._current, (end, nodes))
        self._overdrawn |= self._busy & nodes
        self._busy |= nodes


def _most_certain_first(booking: Booking) -> tuple[bool, bool, bool, int, int]:
    is_inside = booking.inside is not None
    return is_inside, not booking.placement, not booking.on, booking.slot.start, booking.id
