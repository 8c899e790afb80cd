"""Counts a thing that several jobs can share, such as a node or a GPU, once while any uses it."""

from typing import Final
from weakref import WeakValueDictionary

from ccs.model.time import FOREVER, Instant
from ccs.planner.profile import Changes, Profile

UNUSED: Final = 2**40


class SharedUse(Profile):
    """Each job claims 1 of this, and 0 of `count`. While there is any job, `count` has 1 less."""

    def __init__(self, count: Profile, name: str = "") -> None:
        Profile.__init__(self, UNUSED)
        self.count = count
        self.name = name

    def add(self, start: Instant, end: Instant, amount: int) -> None:
        if amount > 0:
            Profile.add(self, start, end, amount)
        for since, until in self.unused(start, end):
            self.count.add(since, until, 1 if amount > 0 else -1)
        if amount < 0:
            Profile.add(self, start, end, amount)

    def unused(self, start: Instant, end: Instant) -> list[tuple[Instant, Instant]]:
        spans = []
        while (since := self.earliest(UNUSED, 1, start, end - 1)) != FOREVER:
            start = min(self.first_short(UNUSED, since, end), end)
            spans.append((since, start))
        return spans


class NodeCount(Profile):
    """How many more nodes a scope may use. Its jobs on one shared node count as one node."""

    def __init__(self, capacity: int, changes: Changes | None) -> None:
        Profile.__init__(self, capacity, changes)
        self._uses: WeakValueDictionary[str, SharedUse] = WeakValueDictionary()

    def use_of(self, node: str) -> SharedUse:
        return self._uses.get(node) or self._uses.setdefault(node, SharedUse(self, node))

    def in_use(self, instant: Instant) -> tuple[set[str], Instant]:
        """Return the shared nodes in use, and when the next of the others comes into use."""
        names, joins = set(), FOREVER
        for reference in self._uses.valuerefs():  # This is several times as fast as `items`.
            if (use := reference()) is not None:
                if (since := use.first_short(UNUSED, instant, joins)) == instant:
                    names.add(use.name)
                elif since < joins:
                    joins = since
        return names, joins


def first_shortages(
    claims: list[tuple[Profile, int]], start: Instant, end: Instant
) -> dict[Profile, Instant]:
    """For each profile, the first instant of [start, end) that lacks the claim, or FOREVER."""
    # What several uses add to a count shows only if they are all taken.
    uses: list[Profile] = [claim[0] for claim in claims if type(claim[0]) is SharedUse]
    found = {}
    for profile in uses:
        profile.add(start, end, -1)
    for profile, amount in claims:
        found[profile] = profile.first_short(amount, start, end)
    for profile in uses:
        profile.add(start, end, +1)
    return found
