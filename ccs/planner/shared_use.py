"""Counts a thing that several jobs can share, such as a node or a GPU, once while any uses it."""

from collections.abc import Iterator
from typing import Final

from ccs.model.time import FOREVER, Instant
from ccs.planner.profile import Profile

UNUSED: Final = 2**40


class SharedUse(Profile):
    """Each job claims 1 of this, and 0 of `count`. While there is any job, `count` has 1 less."""

    def __init__(self, count: Profile) -> None:
        super().__init__(UNUSED)
        self.count = count

    def add(self, start: Instant, end: Instant, amount: int) -> None:
        if amount > 0:
            super().add(start, end, amount)
        for since, until in self.unused(start, end):
            self.count.add(since, until, 1 if amount > 0 else -1)
        if amount < 0:
            super().add(start, end, amount)

    def unused(self, start: Instant, end: Instant) -> Iterator[tuple[Instant, Instant]]:
        while (since := self.earliest(UNUSED, 1, start, end - 1)) != FOREVER:
            start = min(self.first_short(UNUSED, since, end), end)
            yield since, start


def first_shortages(
    claims: list[tuple[Profile, int]], start: Instant, end: Instant
) -> dict[Profile, Instant]:
    """For each profile, the first instant of [start, end) that lacks the claim, or FOREVER."""
    # What several uses add to a count shows only if they are all taken.
    uses = [profile for profile, _ in claims if type(profile) is SharedUse]
    for use in uses:
        use.add(start, end, -1)
    found = {profile: profile.first_short(amount, start, end) for profile, amount in claims}
    for use in uses:
        use.add(start, end, +1)
    return found
