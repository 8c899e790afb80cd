"""Verifies a schedule for the machine manager, and adopts it once it is committed."""

from collections.abc import Mapping
from typing import TypeAlias

from ccs.mapper.node_bitmap import bitmaps_of
from ccs.mapper.shared_nodes import SharedNodes
from ccs.mapper.whole_nodes import WholeNodes
from ccs.model.layout import Layout
from ccs.model.machine import Island
from ccs.model.schedule import Booking, Schedule, Verdict

Ledger: TypeAlias = WholeNodes | SharedNodes
Scope: TypeAlias = tuple[int, str]
"""The id of a reservation, or 0 for the island itself, and a partition."""


class Mapper:
    def __init__(self, island: Island, layouts: Mapping[str, Layout] | None = None) -> None:
        """`layouts` is read at each start, so the caller may go on changing it."""
        self._layouts = {} if layouts is None else layouts
        self._nodes = {node.name: node for node in island.nodes}
        self._bitmaps = bitmaps_of(island)
        self._overhead = island.planning.overhead
        self._homes = {partition.name: partition.home for partition in island.partitions}
        self._bookings: dict[int, Booking] = {}
        self._ledgers: dict[Scope, Ledger] = {}
        self._out = Schedule()
        """The nodes and GPUs that were last said to be out."""

    def verify(self, schedule: Schedule) -> Verdict:
        """Map the bookings that lack nodes. Nothing is changed.

        A preemptible job that finds no nodes gets no placement, which is not a conflict.
        """
        verdict = Verdict()
        proposed = {booking.id: booking for booking in schedule.bookings}
        out = self._out if schedule.down is None else schedule
        for scope, (released, bookings) in self._by_scope(schedule):
            reservation = proposed.get(scope[0]) or self._bookings.get(scope[0])
            if reservation and not reservation.is_placed:
                if reservation.id not in verdict.placements:
                    continue  # The reservation has no nodes, so the schedule will be made again.
                reservation = reservation._replace(placement=verdict.placements[reservation.id])
            ledger = self._ledgers[scope].copy() if scope in self._ledgers else self._new(scope)
            if schedule.down is not None or scope[0] or scope not in self._ledgers:
                ledger.confine(reservation, out)
            for id in released:
                ledger.drop(id)
            for booking in bookings:
                if booking.is_placed:
                    ledger.put(booking)
            unplaced = [booking for booking in bookings if not booking.is_placed]
            ledger.map([booking for booking in unplaced if not booking.preemptible], verdict)
            for booking in unplaced:
                if booking.preemptible and (placement := ledger.lend(booking)):
                    verdict.placements[booking.id] = placement
        return verdict

    def adopt(self, schedule: Schedule) -> None:
        """Take over a schedule that has been verified, with its placements."""
        changes = self._by_scope(schedule)
        if schedule.down is not None:
            self._out = Schedule(down=schedule.down, gpus_out=schedule.gpus_out)
        for id in schedule.released:
            self._bookings.pop(id, None)
        self._bookings.update((booking.id, booking) for booking in schedule.bookings)
        for scope, (released, bookings) in changes:
            is_new = scope not in self._ledgers
            ledger = self._ledgers[scope] = self._new(scope) if is_new else self._ledgers[scope]
            if schedule.down is not None or scope[0] or is_new:
                ledger.confine(self._bookings.get(scope[0]), self._out)
            # Drop all bookings before adding any, since one may take another's nodes.
            for id in (*released, *(booking.id for booking in bookings)):
                ledger.drop(id)
            for booking in bookings:
                ledger.put(booking)
            ledger.settle()
        for scope in [s for s in self._ledgers if s[0] and s[0] not in self._bookings]:
            del self._ledgers[scope]

    def check(self) -> None:
        """Raise AssertionError if any node, core or GPU is booked twice."""
        for ledger in self._ledgers.values():
            ledger.check()

    def _new(self, scope: Scope) -> Ledger:
        bitmap = self._bitmaps.get(scope[1])
        if bitmap is None:
            return SharedNodes(self._nodes, self._layouts)
        return WholeNodes(bitmap, self._overhead)

    def _by_scope(self, schedule: Schedule) -> list[tuple[Scope, tuple[list[int], list[Booking]]]]:
        """Group changes by scope, the island first: jobs in a reservation need its nodes."""
        changes: dict[Scope, tuple[list[int], list[Booking]]] = {}
        if schedule.down is not None:
            changes = {scope: ([], []) for scope in self._ledgers}
        for id in schedule.released:
            if booking := self._bookings.get(id):
                changes.setdefault(self._scope(booking), ([], []))[0].append(id)
        for booking in schedule.bookings:
            changes.setdefault(self._scope(booking), ([], []))[1].append(booking)
        return sorted(changes.items(), key=lambda change: change[0])

    def _scope(self, booking: Booking) -> Scope:
        return booking.inside or 0, self._homes[booking.partition]
