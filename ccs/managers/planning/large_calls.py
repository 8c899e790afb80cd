"""Chooses the moment at which large arrays are taken in.

Their submit is one transaction, so the loop cannot pause within it, and it can take seconds. It
therefore goes into a gap between the promised starts. A cancel or a hold is never put off, since
its elements could start in the meantime.
"""

from ccs.planner.plan import Plan

_SECONDS_PER_REQUEST = 80e-6
"""Twice what it takes to admit and store one request on a machine of today."""
_HARMLESS_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 10
"""The caller must have its answer within its time-out."""


def best_moment(plan: Plan, elements: int, now: float) -> float:
    """Return the start of the first gap that is long enough, or `now` if none comes soon."""
    if (length := elements * _SECONDS_PER_REQUEST) < _HARMLESS_SECONDS:
        return now
    moment = now
    for start in sorted(plan.booked[id].start for id in plan.firm):
        if start >= moment + length:
            break
        moment = max(moment, start + 1)  # The cycle that makes this start must be over.
    return moment if moment <= now + _LONGEST_WAIT_SECONDS else now
