"""The schedule that the planning manager sends the machine manager, and the verdict on it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ccs.model.gpu import GpusOut
from ccs.model.request import Request
from ccs.model.slot import Placement, Slot
from ccs.model.time import Instant

_NONE: frozenset[str] = frozenset()


class Booking(NamedTuple):
    """A firm slot, as the mapper sees it."""

    id: int
    partition: str
    slot: Slot
    running: bool
    """Whether the request runs or starts now, and so must have its hardware."""
    inside: int | None = None
    on: frozenset[str] = frozenset()
    exclude: frozenset[str] = frozenset()
    placement: Placement = ()
    """The hardware picked so far. For running work that grows, the new nodes are missing."""
    preemptible: bool = False
    """Whether the job borrows idle hardware, which others avoid if they can but may take."""
    prefer: frozenset[str] = frozenset()

    @property
    def is_placed(self) -> bool:
        if not self.placement:
            return not self.slot.shares
        placed = sum(len(place.nodes) for place in self.placement)
        return placed == sum(share.nodes for share in self.slot.shares)

    @classmethod
    def of(
        cls, request: Request, slot: Slot, running: bool, placement: Placement = ()
    ) -> "Booking":
        demand = request.terms.demand
        # Running work that has been given other nodes is no longer bound to those that it named.
        on = _NONE if request.started is not None else demand.on
        what = request.id, demand.partition or "", slot, running
        where = request.within, on, demand.exclude, placement, request.preemptible, _NONE
        return tuple.__new__(cls, what + where)  # Twice as fast as the constructor.


@dataclass(slots=True)
class Schedule:
    """The changes since the mapper last adopted a schedule."""

    released: list[int] = field(default_factory=list)
    """The requests that give up what they held, before anything is booked."""
    bookings: list[Booking] = field(default_factory=list)
    """The bookings in planning order. Each replaces its request's earlier booking."""
    down: frozenset[str] | None = None
    """All nodes that take no new work, if that has changed."""
    gpus_out: GpusOut = frozenset()
    """This counts whenever `down` does."""
    silent: frozenset[str] = frozenset()
    """The down nodes whose agents are known to be away. Only a whole schedule has this."""

    def __bool__(self) -> bool:
        return bool(self.released or self.bookings) or self.down is not None


class Conflict(NamedTuple):
    """A booking that the hardware cannot honour, although the counts allow it."""

    id: int
    alternative: Instant
    """The next start at which the booking could be mapped, or FOREVER."""
    reason: str
    blockers: tuple[int, ...]
    displaced: bool = False
    """Whether the booking's previous slot is lost too, to a down node or a late release."""


@dataclass(slots=True)
class Verdict:
    placements: dict[int, Placement] = field(default_factory=dict)
    """The new placements, also of other bookings that had to change nodes to make room."""
    conflicts: list[Conflict] = field(default_factory=list)
