"""Picks plausible nodes for every slot, only so that the plan can be drawn."""

import heapq
from collections import defaultdict
from collections.abc import Iterable

from ccs.mapper.node_bitmap import NodeBitmap, Nodes, bitmaps_of
from ccs.model.machine import Island
from ccs.model.schedule import Booking
from ccs.model.slot import Slot, nodes_of
from ccs.model.time import FOREVER, Instant


def sketch(
    island: Island, bookings: Iterable[Booking], down: Iterable[str]
) -> dict[int, list[tuple[str, ...]]]:
    """Return the nodes of each booking's shares. A booking that finds no nodes is left out."""
    bitmaps = bitmaps_of(island)
    homes = {partition.name: partition.home for partition in island.partitions}
    up = {name: bitmap.all & ~bitmap.bits(down) for name, bitmap in bitmaps.items()}
    charts: dict[tuple[int | None, str], _Chart] = defaultdict(_Chart)
    result: dict[int, list[tuple[str, ...]]] = {}
    for booking in sorted(bookings, key=_most_certain_first):
        home = homes[booking.partition]
        slot, bitmap = booking.slot, bitmaps.get(home)
        if booking.preemptible:
            result[booking.id] = [place.nodes for place in booking.placement]
            continue
        if bitmap is None:
            result[booking.id] = [(share.pool,) for share in slot.shares]
            continue
        chart, usable = charts[booking.inside, home], up[home]
        if booking.inside is not None:
            usable = bitmap.bits(n for nodes in result.get(booking.inside, ()) for n in nodes)
        free = usable & ~chart.taken_during(slot)
        row = 0 if bitmap.is_picky(booking) else _side_by_side(free, slot.shares[0].nodes)
        # An ordinary slot is unverified. If it conflicts, draw it on top of the other slot.
        nodes = (
            bitmap.bits(nodes_of(booking.placement))
            or bitmap.pick(booking, free, row)
            or _scattered(bitmap, booking, free)
            or bitmap.pick(booking, usable, free)
        )
        if nodes:
            chart.draw(slot, nodes)
            result[booking.id] = [place.nodes for place in bitmap.placement(booking, nodes)]
    return result


def _side_by_side(free: Nodes, wanted: int) -> Nodes:
    """Return the first `wanted` consecutive free nodes, which make one bar, or else 0."""
    starts, length = free, 1
    while length < wanted:
        more = min(length, wanted - length)
        starts, length = starts & (starts >> more), length + more
    return (starts & -starts) * ((1 << wanted) - 1)


def _scattered(bitmap: NodeBitmap, booking: Booking, free: Nodes) -> Nodes:
    """Pick any free nodes, ignoring topology. That is better than overlapping another slot."""
    if len(booking.slot.shares) > 1:
        return 0
    wanted = booking.slot.shares[0].nodes
    names = bitmap.named(free & bitmap.candidates(booking))[:wanted]
    return bitmap.bits(names) if len(names) == wanted else 0


class _Chart:
    """The slots drawn so far. They arrive in a few runs of rising starts, each swept once."""

    def __init__(self) -> None:
        self._drawn: list[tuple[Instant, Instant, Nodes]] = []
        self._now = FOREVER
        self._ahead: list[tuple[Instant, Instant, Nodes]] = []
        """The drawn slots that start after `_now`, the latest first."""
        self._current: list[tuple[Instant, Nodes]] = []
        """The drawn slots that cover `_now`, as a heap ordered by end."""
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
        """Add the slot that was last passed to `taken_during`."""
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
        if left & self._overdrawn:  # Another slot may still hold some of these nodes.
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
