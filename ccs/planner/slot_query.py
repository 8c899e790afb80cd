"""The search for a slot of one shape. Most requests have only one."""

from ccs.model.slot import Slot
from ccs.model.terms import ResourceRequest
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.booked_slot import BookedSlot
from ccs.planner.quotas import Meter
from ccs.planner.search_bounds import Search


class SlotQuery:
    """All that a slot search depends on, except the time. Identical requests share one query."""

    def __init__(
        self,
        demand: ResourceRequest,
        meters: tuple[Meter, ...],
        search: Search,
        duration: Seconds,
        overhead: Seconds,
    ) -> None:
        self.demand = demand
        self.meters = meters
        self.search = search
        self.duration = duration
        self.overhead = overhead
        self.length = duration + overhead
        """No slot can start where `search` finds none of this length."""
        self.is_moldable = False
        self.takes_first_chance = True
        """Whether the request starts as soon as its smallest shape fits."""

    def best(self, after: Instant, latest: Instant, end_by: Instant) -> BookedSlot | None:
        """Return the best free slot that starts in [after, latest] and ends by `end_by`."""
        return earliest(self.search, self.length, after, min(latest, end_by - self.length))

    def rank(self, slot: Slot) -> tuple[int, ...]:
        """Return a sort key for slots, in which lower is better."""
        return (slot.start,)

    def is_no_less(self, slot: Slot, other: Slot) -> bool:
        return True


def earliest(search: Search, length: Seconds, after: Instant, latest: Instant) -> BookedSlot | None:
    start = search.find(length, after, latest)
    if start == FOREVER:
        return None
    search.take(start, start + length)
    slot = BookedSlot.__new__(BookedSlot)  # Unlike a call of the class, this compiles to plain C.
    slot.start, slot.end, slot.shares, slot.claims = (
        start,
        start + length,
        search.shares,
        search.claims,
    )
    return slot
