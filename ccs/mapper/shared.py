"""Who has which core and GPU of shared nodes.

The planner has picked the nodes, with a profile for each, so counts are proof. Cores and GPUs are
picked at the start, and there are no conflicts.
"""

from collections.abc import Iterable, Mapping
from typing import Self

from ccs.model.machine import Node
from ccs.model.schedule import Booking, Verdict
from ccs.model.slot import Place, Share


class SharedNodes:
    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes
        self._reserved: dict[str, Place] | None = None
        self._running: dict[int, Booking] = {}
        self._cores: dict[str, frozenset[int]] = {}
        self._gpus: dict[str, frozenset[int]] = {}

    def copy(self) -> Self:
        other = type(self)(self._nodes)
        other._reserved = self._reserved
        other._running = dict(self._running)
        other._cores, other._gpus = dict(self._cores), dict(self._gpus)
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
        """Nothing here is tentative."""

    def map(self, proposed: list[Booking], verdict: Verdict) -> None:
        for booking in proposed:
            if booking.running:
                placement = tuple(self._place(share) for share in booking.slot.shares)
                verdict.placements[booking.id] = placement
                self.put(booking._replace(placement=placement))

    def _toggle(self, booking: Booking) -> None:
        for (name,), cores, gpus in booking.placement:
            self._cores[name] = self._cores.get(name, frozenset()) ^ set(cores)
            self._gpus[name] = self._gpus.get(name, frozenset()) ^ set(gpus)

    def _place(self, share: Share) -> Place:
        node = self._nodes[share.pool]
        if self._reserved is None:
            all_cores: Iterable[int] = range(node.cpus)
            all_gpus: Iterable[int] = range(len(node.gpus))
        else:
            _, all_cores, all_gpus = self._reserved[node.name]
        cores = sorted(set(all_cores) - self._cores.get(node.name, frozenset()))
        free_gpus = sorted(set(all_gpus) - self._gpus.get(node.name, frozenset()))
        assert len(cores) >= share.cpus, f"the planner has overbooked {node.name}"
        gpus = []
        for kind in share.gpus:
            gpus.append(next(index for index in free_gpus if node.gpus[index] == kind))
            free_gpus.remove(gpus[-1])
        return Place((node.name,), tuple(cores[: share.cpus]), tuple(sorted(gpus)))

    def check(self) -> None:
        places = [place for booking in self._running.values() for place in booking.placement]
        cores = [(place.nodes, core) for place in places for core in place.cores]
        gpus = [(place.nodes, gpu) for place in places for gpu in place.gpus]
        assert len(set(cores)) == len(cores), "a core is booked twice"
        assert len(set(gpus)) == len(gpus), "a GPU is booked twice"
