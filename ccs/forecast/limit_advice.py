"""Suggests shorter time limits from the run times of a user's similar jobs."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from ccs.model.notation import format_duration, round_limits
from ccs.model.time import DAY, MINUTE, Seconds

_FEWEST_RUNS: Final = 3
_MARGINS: Final = (1.5, 1.1)
_AMPLE: Final = MINUTE
"""A shorter limit than this is a last resort: a cold cache can use up a small margin."""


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
    return next(it for it in round_limits(int(seconds) + DAY) if it >= seconds)
