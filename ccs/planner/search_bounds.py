"""Remembers what searches have ruled out, so that a deep backlog is not scanned for each job.

Where a request has found no start, no request can start that takes as much or more, for as long or
longer. That holds until capacity is freed there, which the plan's `Changes` tell.
"""

from typing import TYPE_CHECKING, Final

from ccs.model.slot import Share, Size
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.fit import Vector
from ccs.planner.pool import Claim
from ccs.planner.profile import Changes

if TYPE_CHECKING:
    from ccs.planner.node_search import Candidates

_MOST_SHARED, _MOST_OWN = 256, 24
_MOST_GAPS: Final = 64
"""This is the length of the rings in `Changes`."""


class _Bound:
    """No slot for `vector` and `length` can start in [since, until)."""

    vector: Vector
    length: Seconds
    since: Instant
    until: Instant


class Bounds:
    """The bounds of some searches over the same profiles. Those that reach furthest come last."""

    def __init__(self, changes: Changes, most: int = _MOST_SHARED) -> None:
        self._most = most
        self.changes = changes
        self._gaps = changes.gaps
        self._bounds: list[_Bound] = []

    def best(
        self, vector: Vector, length: Seconds, after: Instant, latest: Instant
    ) -> _Bound | None:
        """Return a bound that rules out much of [after, latest]."""
        self._follow_gaps()
        for index in range(len(self._bounds) - 1, -1, -1):
            bound = self._bounds[index]
            if bound.length > length or bound.until <= after:
                continue
            # To search before a bound and again after it pays only if it covers more than that.
            skipped = min(bound.until, latest) - bound.since
            is_of_use = bound.since <= after or skipped > bound.since - after + length
            if is_of_use and (bound.vector is vector or bound.vector.is_within(vector)):
                return bound
        return None

    def add(self, vector: Vector, length: Seconds, since: Instant, until: Instant) -> None:
        """Put a bound in its place, and drop those before it that it makes needless."""
        bounds, new = self._bounds, _Bound.__new__(_Bound)
        new.vector, new.length, new.since, new.until = vector, length, since, until
        bounds.append(new)
        index = len(bounds) - 1
        while index:
            bound = bounds[index - 1]
            if bound.until <= until:
                break
            bounds[index], bounds[index - 1] = bound, new
            index -= 1
        for before in range(index - 1, -1, -1):
            bound = bounds[before]
            if bound.length < length or bound.since < since:
                continue
            if bound.vector is vector or vector.is_within(bound.vector):
                del bounds[before]
        if len(bounds) > self._most:
            del bounds[until % self._most]  # Any will do, as long as it is not always the same.

    def _follow_gaps(self) -> None:
        """Of a bound that a gap cuts in two, keep the longer part."""
        changes = self.changes
        changes.was_freed = False
        if changes.gaps - self._gaps > _MOST_GAPS:
            self._gaps, self._bounds = changes.gaps, []
        while self._gaps < changes.gaps:
            self._gaps += 1
            start, end = (
                changes.starts[self._gaps % _MOST_GAPS],
                changes.ends[self._gaps % _MOST_GAPS],
            )
            for bound in self._bounds:
                reaches_gap = start - bound.length + 1
                if reaches_gap - bound.since >= bound.until - end:
                    bound.until = min(bound.until, reaches_gap)
                else:
                    bound.since = max(bound.since, end)


class Search:
    """The search for one vector's earliest start. A subclass says where it fits."""

    def __init__(self, vector: Vector, candidates: "Candidates", bounds: Bounds) -> None:
        self.vector = vector
        self.candidates = candidates
        self._shared, self._own = bounds, Bounds(bounds.changes, _MOST_OWN)
        """Where many requests are alike, their own few bounds are closer, and quicker to find."""
        self.shares: tuple[Share, ...] = ()
        self.claims: list[Claim] = []
        """`take` sets these two."""

    def find(self, length: Seconds, after: Instant, latest: Instant) -> Instant:
        """Return the first start in [after, latest], or FOREVER."""
        if after > latest:
            return FOREVER
        own = self._own.best(self.vector, length, after, latest)
        bound = self._shared.best(self.vector, length, after, latest) if own is None else own
        since, known = (after, after) if bound is None else (bound.since, bound.until)
        start = self.scan(length, after, since - 1) if after < since else FOREVER
        if start == FOREVER and known <= latest:
            start = self.scan(length, known, latest)
        until = min(start, latest + 1)
        is_new = after < min(since, until) or until > known
        if is_new or (own is None and until > after):
            self._own.add(self.vector, length, min(after, since), until)
        if is_new and own is None:
            self._shared.add(self.vector, length, min(after, since), until)
        return start

    def scan(self, length: Seconds, after: Instant, latest: Instant) -> Instant:
        """Like `find`, but without the bounds."""
        raise NotImplementedError

    def take(self, start: Instant, end: Instant) -> None:
        """Set the shares and the claims for the start that was found last."""
        raise NotImplementedError

    @property
    def size(self) -> Size | None:
        """The size of the slot once all bookings are over, or None if even then it has none."""
        if self.scan(1, FOREVER - 1, FOREVER - 1) == FOREVER:
            return None
        self.take(FOREVER - 1, FOREVER)
        return Size.of(self.shares)
