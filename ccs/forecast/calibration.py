"""Derives the width of a forecast's range from the errors of recent forecasts."""

import math
from bisect import bisect_left, insort
from collections import deque
from typing import Final

from ccs.model.time import Seconds

_REMEMBERED: Final = 500
_ENOUGH: Final = 20
_TAIL: Final = 0.09
"""The share of errors cut from each side. It is under a tenth, as long waits are reported late."""
_AT_FIRST: Final = (-0.3, 0.5)
"""The error range to use until enough is known. It is typical of the archive logs."""


class Calibration:
    """Recent errors, scaled by the wait so that they carry over from one job to another."""

    def __init__(self) -> None:
        self._errors: deque[float] = deque()
        self._sorted: list[float] = []

    def learn(self, expected: Seconds, planned: Seconds, waited: Seconds) -> None:
        self._errors.append(error := (waited - expected) / _unit(expected, planned))
        insort(self._sorted, error)
        if len(self._errors) > _REMEMBERED:
            del self._sorted[bisect_left(self._sorted, self._errors.popleft())]

    def range(self, expected: Seconds, planned: Seconds) -> tuple[Seconds, Seconds]:
        """Return the range within which four in five waits lie."""
        low, high = _AT_FIRST
        if len(self._sorted) >= _ENOUGH:
            left_out = int(_TAIL * len(self._sorted))
            low, high = min(self._sorted[left_out], 0), max(self._sorted[-1 - left_out], 0)
        unit = _unit(expected, planned)
        return max(expected + round(low * unit), 0), expected + round(high * unit)


def _unit(expected: Seconds, planned: Seconds) -> float:
    return math.sqrt((expected + 1) * (planned + 1))
