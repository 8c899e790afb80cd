"""How far off the last forecasts were, and so how wide a range must be."""

import math
from bisect import bisect_left, insort
from collections import deque
from typing import Final

from ccs.model.time import Seconds

_REMEMBERED: Final = 500
_ENOUGH: Final = 20
_TAIL: Final = 0.09
"""Left out on each side. A little under a tenth, because the long waits are heard of late."""
_AT_FIRST: Final = (-0.3, 0.5)
"""Typical of the archive logs."""


class Calibration:
    """Errors count relative to the wait, so that those of one job say something about another."""

    def __init__(self) -> None:
        self._errors: deque[float] = deque()
        self._sorted: list[float] = []

    def learn(self, expected: Seconds, planned: Seconds, waited: Seconds) -> None:
        self._errors.append(error := (waited - expected) / _unit(expected, planned))
        insort(self._sorted, error)
        if len(self._errors) > _REMEMBERED:
            del self._sorted[bisect_left(self._sorted, self._errors.popleft())]

    def range(self, expected: Seconds, planned: Seconds) -> tuple[Seconds, Seconds]:
        """Four in five waits lie within it."""
        low, high = _AT_FIRST
        if len(self._sorted) >= _ENOUGH:
            left_out = int(_TAIL * len(self._sorted))
            low, high = min(self._sorted[left_out], 0), max(self._sorted[-1 - left_out], 0)
        unit = _unit(expected, planned)
        return max(expected + round(low * unit), 0), expected + round(high * unit)


def _unit(expected: Seconds, planned: Seconds) -> float:
    return math.sqrt((expected + 1) * (planned + 1))
