"""Suggests shorter time limits from the run times of a user's similar jobs."""

import math
from collections.abc import Sequence
from typing import Final, NamedTuple

from ccs.model.notation import format_duration
from ccs.model.time import DAY, HOUR, MINUTE, Seconds

_FEWEST_RUNS: Final = 3
_MARGINS: Final = (1.5, 1.1)
_AMPLE: Final = MINUTE
"""A shorter limit than this is a last resort: a cold cache can use up a small margin."""
_ROUND: Final = (
    *(1, 2, 3, 5, 10, 15, 20, 30, 45),
    *(minutes * MINUTE for minutes in (1, 2, 3, 5, 10, 15, 20, 30, 45, 60, 90)),
    *(hours * HOUR for hours in (2, 3, 4, 6, 8, 12, 18)),
)


class Advice(NamedTuple):
    limit: Seconds
    runs: int
    longest: Seconds

    def __str__(self) -> str:
        unit = 1 if self.longest < 2 * MINUTE else MINUTE
        under = format_duration((self.longest // unit + 1) * unit)
        return (
            f"with --time {format_duration(self.limit)} this starts now; "
            f"your last {self.runs} such jobs took under {under}"
        )


def shorter_limits(runs: Sequence[Seconds], limit: Seconds) -> list[Advice]:
    """Return limits below `limit` that all of `runs` would have met, the safest first."""
    if len(runs) < _FEWEST_RUNS:
        return []
    longest = max(runs)
    safe, tight = (_rounded_up((longest + 1) * margin) for margin in _MARGINS)
    limits = dict.fromkeys([max(safe, _AMPLE), safe, tight])
    return [Advice(shorter, len(runs), longest) for shorter in limits if shorter < limit]


def _rounded_up(seconds: float) -> Seconds:
    whole = math.ceil(seconds / (DAY // 4)) * (DAY // 4)
    return next((length for length in _ROUND if length >= seconds), whole)
