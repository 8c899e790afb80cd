"""Tracks which booking has which cores and GPUs of shared nodes.

The planner keeps a profile for each shared node and has picked the nodes, so its counts prove that
a slot fits. Cores and GPUs are picked at the start.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple, Self

from ccs.mapper.core_choice import pick_cpus, pick_gpus
from ccs.model.gpu import WHOLE, GpusOut
from ccs.model.layout import Layout
from ccs.model.machine import Node
from ccs.model.schedule import Booking, Conflict, Schedule, Verdict
from ccs.model.slot import Place, Placement, Share


class _Use(NamedTuple):
    id: int
    preemptible: bool
    share: Share
    place: Place


class SharedNodes:
    def __init__(self, nodes: Mapping[str, Node], layouts: Mapping[str, Layout]) -> None:
        self._layouts = layouts
        self._nodes = nodes
        self._reserved: dict[str, Place] | None = None
        self._gpus_out: GpusOut = frozenset()
        self._running: dict[int, Booking] = {}
        self._uses: dict[str, tuple[_Use, ...]] = {}

    def copy(self) -> Self:
        other = type(self)(self._nodes, self._layouts)
        other._reserved, other._gpus_out = self._reserved, self._gpus_out
        other._running, other._uses = dict(self._running), dict(self._uses)
        return other

    def confine(self, reservation: Booking | None, out: Schedule) -> None:
        self._gpus_out = out.gpus_out
        if reservation:
            self._reserved = {place.nodes[0]: place for place in reservation.placement}

    def put(self, booking: Booking) -> None:
        self.drop(booking.id)
        if booking.running:
            self._running[booking.id] = booking
            for share, place in zip(booking.slot.shares, booking.placement, strict=False):
                use = _Use(booking.id, booking.preemptible, share, place)
                self._uses[share.pool] = (*self._uses.get(share.pool, ()), use)

    def drop(self, id: int) -> None:
        for share in booking.slot.shares if (booking := self._running.pop(id, None)) else ():
            self._uses[share.pool] = tuple([it for it in self._uses[share.pool] if it.id != id])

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

    def _place(self, share: Share, preemptible: bool) -> Place | None:
        """Borrowed cores and GPUs are taken last, and never by a preemptible job."""
        node, uses = self._nodes[share.pool], self._uses.get(share.pool, ())
        layout = self._layouts.get(node.name) or Layout()
        if len(layout.cores) != node.cpus or len(layout.gpu_domains) != len(node.gpus):
            layout = Layout()  # The CPUs are only declared, or the config has changed since.
        there = self._reserved[node.name] if self._reserved is not None else None
        cores = set(there.cores if there else range(node.cpus))
        gpus = set(there.gpus if there else range(len(node.gpus)))
        gpus -= {gpu for gpu in gpus if (node.name, gpu) in self._gpus_out}
        own_gpus = _joined(share, uses, gpus, preemptible) if share.gpu_part else []
        borrowed_cores, borrowed_gpus = set[int](), set[int]()
        for use in uses:
            if use.preemptible and not preemptible:
                borrowed_cores.update(use.place.cores)
                borrowed_gpus.update(use.place.gpus)
            else:
                cores.difference_update(use.place.cores)
                gpus.difference_update(use.place.gpus)
        for kind, count in () if own_gpus else Counter(share.gpus).items():
            of_kind = {index for index in gpus if node.gpus[index] == kind}
            own_gpus += _pick(partial(pick_gpus, layout, cores), count, of_kind, borrowed_gpus)
        near = partial(pick_cpus, layout, own_gpus, sorted(gpus.difference(own_gpus)))
        own_cores = _pick(near, share.cpus, cores, borrowed_cores)
        if len(own_cores) < share.cpus or len(own_gpus) < len(share.gpus):
            return None
        return Place((node.name,), tuple(sorted(own_cores)), tuple(sorted(own_gpus)))

    def check(self) -> None:
        for uses in self._uses.values():
            cores = [(it.preemptible, core) for it in uses for core in it.place.cores]
            assert len(set(cores)) == len(cores), "a core is booked twice"
            gpus = Counter[tuple[bool, int]]()
            for it in uses:
                part = it.share.gpu_part
                for gpu in it.place.gpus:
                    gpus[it.preemptible, gpu] += part.thousandths if part else WHOLE
            assert max(gpus.values(), default=0) <= WHOLE, "a GPU is booked twice"


def _joined(
    share: Share, uses: tuple[_Use, ...], usable: Collection[int], preemptible: bool
) -> list[int]:
    """Return the GPU of the share's group, if any job of that runs and has not lost it."""
    for mate in sorted(uses, key=lambda it: it.preemptible):
        if share.shares_gpu_with(mate.share) and (gpu := mate.place.gpus[0]) in usable:
            others = (it for it in uses if preemptible or not it.preemptible)
            if all(share.shares_gpu_with(it.share) for it in others if gpu in it.place.gpus):
                return [gpu]
    return []


def _pick(
    pick: Callable[[list[int], int], list[int]], count: int, free: set[int], borrowed: set[int]
) -> list[int]:
    idle = sorted(free - borrowed)
    if len(idle) > count:
        return pick(idle, count)
    return idle + (pick(sorted(free & borrowed), count - len(idle)) if borrowed else [])
