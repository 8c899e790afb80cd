"""Tracks which booking has which whole nodes, and when.

While no waiting booking is *picky* (cares which nodes it gets), the planner's counts prove that all
fit, so nodes are picked only at a start. Otherwise only an assignment is proof, and every waiting
booking is *pinned* to nodes. Pins of bookings that are not picky move when needed.
"""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple, Self

from ccs.mapper.node_bitmap import NodeBitmap, Nodes
from ccs.model.hosts import fold_hosts
from ccs.model.machine import Topology
from ccs.model.schedule import Booking, Conflict, Schedule, Verdict
from ccs.model.slot import Placement, Slot, nodes_of
from ccs.model.time import FOREVER, Instant, Seconds, stamp

_MOST_RESHUFFLES_FOR_AN_ALTERNATIVE = 4


class Hold(NamedTuple):
    booking: Booking
    nodes: Nodes
    """The booking's nodes, or 0 if it is not pinned."""


class WholeNodes:
    def __init__(self, bitmap: NodeBitmap, overhead: Seconds) -> None:
        self.bitmap = bitmap
        self._overhead = overhead
        self.running: dict[int, Hold] = {}
        self.waiting: dict[int, Hold] = {}
        self._picky: set[int] = set()
        self._busy: Nodes = 0
        self._preemptible: dict[int, Nodes] = {}
        self._borrowed: Nodes = 0
        self._usable: Nodes = bitmap.all
        self._needs_recheck = False
        self._has_pins = False

    def copy(self) -> Self:
        other = type(self).__new__(type(self))
        other.__dict__ = self.__dict__ | {
            "running": dict(self.running),
            "waiting": dict(self.waiting),
            "_picky": set(self._picky),
            "_preemptible": dict(self._preemptible),
        }
        return other

    def confine(self, reservation: Booking | None, out: Schedule) -> None:
        """Use only the nodes that the reservation has, or else those that are up."""
        bitmap = self.bitmap
        own = reservation and bitmap.bits(nodes_of(reservation.placement))
        self._usable = bitmap.all & ~bitmap.bits(out.down or ()) if own is None else own
        self._needs_recheck = True

    def put(self, booking: Booking) -> None:
        """Take a booking as it is, with its placement."""
        self._needs_recheck |= booking.id in self.running
        self._hold(
            booking, self.bitmap.bits(nodes_of(booking.placement)) if booking.placement else 0
        )

    def drop(self, id: int) -> Hold | None:
        self._picky.discard(id)
        if id in self._preemptible:
            self._borrowed &= ~self._preemptible.pop(id)
        if hold := self.running.pop(id, None):
            self._busy &= ~hold.nodes
        return hold or self.waiting.pop(id, None)

    def settle(self) -> None:
        """Mark the current holds as verified."""
        self._needs_recheck = False
        self._has_pins = bool(self._picky)

    def map(self, proposed: list[Booking], verdict: Verdict) -> None:
        picky = self.bitmap.is_picky
        pins = self._picky or any(picky(booking) and not booking.running for booking in proposed)
        has_pins = self._has_pins or bool(pins)
        (self._map_pinned if pins else self._map_starts)(proposed, verdict)
        if has_pins and not self._picky:
            verdict.placements |= dict.fromkeys(self.waiting, ())

    def lend(self, booking: Booking) -> Placement:
        """Place a preemptible job on idle nodes that it would not have to leave again at once."""
        slot = booking.slot
        moment = booking._replace(slot=slot._replace(end=slot.start + self._overhead + 1))
        free = self._free(moment) & ~self._borrowed
        pinned = _union(self.waiting.values())
        nodes = self.bitmap.pick(booking, free & ~pinned) or self.bitmap.pick(booking, free)
        if not nodes:
            return ()
        self._hold(booking, nodes)
        return self.bitmap.placement(booking, nodes)

    def _pick(self, booking: Booking, free: Nodes, pin: Nodes) -> Nodes:
        """Prefer the booking's own nodes, then those deployed for it. Borrowed ones come last."""
        bitmap = self.bitmap
        if booking.placement or booking.prefer:
            pin = bitmap.bits(nodes_of(booking.placement) or booking.prefer)
        if self._borrowed and (nodes := bitmap.pick(booking, free & (pin | ~self._borrowed), pin)):
            return nodes
        return bitmap.pick(booking, free, pin or (self._borrowed and bitmap.all & ~self._borrowed))

    def _map_starts(self, proposed: list[Booking], verdict: Verdict) -> None:
        starts = [booking for booking in proposed if booking.running]
        for booking in sorted(starts, key=lambda b: not (b.placement or self.bitmap.is_picky(b))):
            self.drop(booking.id)
            if nodes := self._pick(booking, self._usable & ~self._busy, 0):
                self._hold(booking, nodes)
                verdict.placements[booking.id] = self.bitmap.placement(booking, nodes)
            else:
                verdict.conflicts.append(self._conflict(booking, self._alternative(booking)))

    def _map_pinned(self, proposed: list[Booking], verdict: Verdict) -> None:
        """Pin bookings one at a time, so that a slot that cannot move up keeps its old pin."""
        before = dict(self.waiting)
        if not self._has_pins:
            self._reshuffle()
        evicted = self._evict() if self._needs_recheck or not self._has_pins else {}
        ids = {booking.id for booking in proposed}
        for booking in [b for id, b in evicted.items() if id not in ids] + proposed:
            old = self.drop(booking.id)
            if self._book(booking, old.nodes if old else 0):
                continue
            alternative = self._alternative(booking)
            verdict.conflicts.append(self._conflict(booking, alternative, booking.id in evicted))
            # Map the later bookings around the place where this one will probably end up.
            if old and old.booking.slot.start <= alternative:
                self._hold(*old)
            elif alternative != FOREVER:
                self._book(_moved(booking, alternative), 0)
        started = (self.running[id] for id in ids if id in self.running)
        for booking, nodes in chain(started, self.waiting.values()):
            if booking.id in ids or nodes != before[booking.id].nodes:
                verdict.placements[booking.id] = self.bitmap.placement(booking, nodes)

    def _hold(self, booking: Booking, nodes: Nodes) -> None:
        self.drop(booking.id)
        if booking.preemptible:
            self._preemptible[booking.id] = nodes
            self._borrowed |= nodes
        elif booking.running:
            self.running[booking.id] = Hold(booking, nodes)
            self._busy |= nodes
        else:
            self.waiting[booking.id] = Hold(booking, nodes)
            if self.bitmap.is_picky(booking):
                self._picky.add(booking.id)

    def _book(self, booking: Booking, prefer: Nodes) -> bool:
        """Find nodes around the present pins, or else by moving the pins that are not picky."""
        if nodes := self._pick(booking, self._free(booking), prefer):
            self._hold(booking, nodes)
            return True
        if len(self._picky) == len(self.waiting):
            return False
        trial = self.copy()
        nodes = 0
        if booking.running or self.bitmap.is_picky(booking):
            nodes = self._pick(booking, self._free(booking, movable=False), prefer)
            if not nodes:
                return False
        trial._hold(booking, nodes)
        if not trial._reshuffle():
            return False
        self.__dict__ = trial.__dict__
        return True

    def _reshuffle(self) -> bool:
        """Repin the bookings that are not picky, earliest first, and tell whether all fit."""
        picky = [self.waiting[id] for id in self._picky]
        wanted_later = _union(picky)
        in_use = [(hold.booking.slot.end, hold.nodes) for hold in self.running.values()]
        heapq.heapify(in_use)
        busy, complete = self._busy, True
        easy = [hold.booking for id, hold in self.waiting.items() if id not in self._picky]
        for booking in sorted(easy, key=lambda booking: (booking.slot.start, booking.id)):
            while in_use and in_use[0][0] <= booking.slot.start:
                busy &= ~heapq.heappop(in_use)[1]
            free = self._usable & ~busy & ~_union(_overlapping(picky, booking.slot))
            # Fill the gaps before picky bookings, which leaves open nodes for the long ones.
            nodes = self.bitmap.pick(booking, free, wanted_later)
            self.waiting[booking.id] = Hold(booking, nodes)
            heapq.heappush(in_use, (booking.slot.end, nodes))
            busy |= nodes
            complete &= nodes != 0
        return complete

    def _evict(self) -> dict[int, Booking]:
        """Drop the pins that a lost node or a late release has made worthless."""
        evicted = {
            id: booking
            for id, (booking, nodes) in self.waiting.items()
            if not nodes
            or self.bitmap.pick(booking, nodes & self._usable) != nodes
            or nodes & _union(_overlapping(self.running.values(), booking.slot))
        }
        for id in evicted:
            self.drop(id)
        return {id: evicted[id]._replace(placement=()) for id in sorted(evicted)}

    def _in_the_way(self, booking: Booking, movable: bool = True) -> Iterator[Hold]:
        waiting = self.waiting.values() if movable else (self.waiting[id] for id in self._picky)
        return _overlapping(chain(self.running.values(), waiting), booking.slot)

    def _free(self, booking: Booking, movable: bool = True) -> Nodes:
        free = self._usable & ~_union(self._in_the_way(booking, movable))
        return free & ~self._busy if booking.running else free

    def _alternative(self, booking: Booking) -> Instant:
        candidates, start = self.bitmap.candidates(booking), booking.slot.start
        holds = chain(self.running.values(), self.waiting.values())
        ends = {max(hold.booking.slot.end, start + 1) for hold in holds if hold.nodes & candidates}
        reshuffles = _MOST_RESHUFFLES_FOR_AN_ALTERNATIVE
        for end in sorted(ends):
            later = _moved(booking, end)
            if self.bitmap.pick(later, self._free(later)):
                return end
            if reshuffles and self.bitmap.pick(later, self._free(later, movable=False)):
                reshuffles -= 1
                if self.copy()._book(later, 0):
                    return end
        return FOREVER

    def _conflict(
        self, booking: Booking, alternative: Instant, displaced: bool = False
    ) -> Conflict:
        candidates = self.bitmap.candidates(booking)
        holds = [hold for hold in self._in_the_way(booking) if hold.nodes & candidates]
        holds.sort(key=lambda hold: (hold.booking.slot.end, hold.booking.id))
        nodes = sum(share.nodes for share in booking.slot.shares)
        if not holds:
            reason = "the nodes that it needs are not to be had"
        elif booking.on:
            taken = self.bitmap.named(_union(holds) & candidates)
            until = stamp(holds[-1].booking.slot.end)
            reason = f"{fold_hosts(taken)} {'is' if len(taken) == 1 else 'are'} taken until {until}"
        elif self.bitmap.topology is Topology.ADJACENT:
            reason = f"no {nodes} adjacent nodes are free for long enough"
        elif self.bitmap.topology is Topology.SWITCH:
            reason = f"no switch has {nodes} nodes free for long enough"
        else:
            reason = "enough nodes are free at each moment, but not the same suitable ones"
        blockers = tuple(hold.booking.id for hold in holds[:20])
        return Conflict(booking.id, alternative, reason, blockers, displaced)

    def check(self) -> None:
        holds = [*self.running.values(), *(self.waiting.values() if self._picky else ())]
        for position, (booking, nodes) in enumerate(holds):
            assert nodes or not booking.slot.shares, (
                f"{booking.id} has no nodes, although counts are no proof"
            )
            if not booking.running:
                assert self.bitmap.pick(booking, nodes & self._usable) == nodes, booking
            for other in _overlapping(holds[:position], booking.slot):
                assert not nodes & other.nodes, f"{booking.id} and {other.booking.id} share a node"
        assert sum(hold.nodes for hold in self.running.values()) == self._busy


def _overlapping(holds: Iterable[Hold], slot: Slot) -> Iterator[Hold]:
    start, end = slot.start, slot.end
    return (h for h in holds if h.booking.slot.start < end and start < h.booking.slot.end)


def _union(holds: Iterable[Hold]) -> Nodes:
    nodes = 0
    for hold in holds:
        nodes |= hold.nodes
    return nodes


def _moved(booking: Booking, start: Instant) -> Booking:
    slot = booking.slot
    return booking._replace(
        slot=Slot(start, start + slot.end - slot.start, slot.shares), running=False, placement=()
    )
