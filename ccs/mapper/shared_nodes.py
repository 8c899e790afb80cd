"""Tracks which booking has which cores and GPUs of shared nodes.

The planner keeps a profile for each shared node and has picked the nodes, so its counts prove that
a slot fits. Cores and GPUs are picked at the start.
"""

from collections.abc import Container, Iterable, Mapping
from typing import Self, TypeAlias

from ccs.model.machine import Node
from ccs.model.schedule import Booking, Conflict, Verdict
from ccs.model.slot import Place, Placement, Share

BusyGpus: TypeAlias = Mapping[str, Container[int]]
"""For each node, the GPUs that processes outside all jobs are using. They are picked last."""


class SharedNodes:
    def __init__(self, nodes: Mapping[str, Node], busy_gpus: BusyGpus) -> None:
        self._busy_gpus = busy_gpus
        self._nodes = nodes
        self._reserved: dict[str, Place] | None = None
        self._running: dict[int, Booking] = {}
        self._taken: dict[tuple[str, bool], Place] = {}
        """The cores and GPUs in use, by node and by whether preemptible jobs hold them."""

    def copy(self) -> Self:
        other = type(self)(self._nodes, self._busy_gpus)
        other._reserved = self._reserved
        other._running, other._taken = dict(self._running), dict(self._taken)
        return other

    def confine(self, reservation: Booking | None, down: frozenset[str]) -> None:
        if reservation:
            self._reserved = {place.nodes[0]: place for place in reservation.placement}

    def put(self, booking: Booking) -> None:
        self.drop(booking.id)
        if booking.running:
            self._running[booking.id] = booking
            self._toggle(booking)

    def drop(self, id: int) -> None:
        if booking := self._running.pop(id, None):
            self._toggle(booking)

    def settle(self) -> None:
        """Do nothing, since shared nodes have no tentative state."""

    def map(self, proposed: list[Booking], verdict: Verdict) -> None:
        for booking in proposed:
            if booking.running and (placement := self.lend(booking)):
                verdict.placements[booking.id] = placement
            elif booking.running:
                reason = "work that has just ended is not yet gone"
                verdict.conflicts.append(Conflict(booking.id, booking.slot.start + 1, reason, ()))

    def lend(self, booking: Booking) -> Placement:
        has = {place.nodes[0]: place for place in booking.placement if place.nodes}
        places = [
            has.get(s.pool) or self._place(s, booking.preemptible) for s in booking.slot.shares
        ]
        placement = tuple(filter(None, places))
        if len(placement) < len(places):
            return ()
        self.put(booking._replace(placement=placement))
        return placement

    def _toggle(self, booking: Booking) -> None:
        for (name,), cores, gpus in booking.placement:
            _, old_cores, old_gpus = self._in_use(name, booking.preemptible)
            cores, gpus = tuple({*old_cores} ^ {*cores}), tuple({*old_gpus} ^ {*gpus})
            self._taken[name, booking.preemptible] = Place((name,), cores, gpus)

    def _in_use(self, name: str, preemptible: bool) -> Place:
        return self._taken.get((name, preemptible)) or Place((name,), ())

    def _place(self, share: Share, preemptible: bool) -> Place | None:
        node = self._nodes[share.pool]
        whole = Place((node.name,), tuple(range(node.cpus)), tuple(range(len(node.gpus))))
        there = whole if self._reserved is None else self._reserved[node.name]
        taken, borrowed = self._in_use(node.name, False), self._in_use(node.name, True)
        cores = _best_first(there.cores, taken.cores, borrowed.cores, preemptible)
        free_gpus = _best_first(there.gpus, taken.gpus, borrowed.gpus, preemptible)
        free_gpus.sort(key=lambda index: index in self._busy_gpus.get(node.name, ()))
        gpus = []
        for kind in dict.fromkeys(share.gpus):
            of_kind = [index for index in free_gpus if node.gpus[index] == kind]
            gpus += of_kind[: share.gpus.count(kind)]
        if len(cores) < share.cpus or len(gpus) < len(share.gpus):
            return None
        return Place((node.name,), tuple(sorted(cores[: share.cpus])), tuple(sorted(gpus)))

    def check(self) -> None:
        places = [(b.preemptible, place) for b in self._running.values() for place in b.placement]
        cores = [(kind, place.nodes, core) for kind, place in places for core in place.cores]
        gpus = [(kind, place.nodes, gpu) for kind, place in places for gpu in place.gpus]
        assert len(set(cores)) == len(cores), "a core is booked twice"
        assert len(set(gpus)) == len(gpus), "a GPU is booked twice"


def _best_first(
    there: Iterable[int], taken: Iterable[int], borrowed: Iterable[int], preemptible: bool
) -> list[int]:
    """List the free cores or GPUs. Borrowed ones come last, and never go to a preemptible job."""
    free = set(there).difference(taken)
    idle = sorted(free.difference(borrowed))
    return idle if preemptible else idle + sorted(free.intersection(borrowed))
