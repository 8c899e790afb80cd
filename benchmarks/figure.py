"""One line of the table in docs/performance.md."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Figure:
    what: str
    target: str
    ccs: str
    peer: str = ""
    ratio: str = ""
    shortfall: float | None = None
    """By what factor the target is missed. Up to 1 it is met, and None judges nothing."""

    @property
    def cells(self) -> list[str]:
        verdict = ""
        if self.shortfall is not None:
            verdict = "met" if self.shortfall <= 1 else f"**missed**, by {times(self.shortfall)}"
        return [self.what, self.target, self.ccs, self.peer, self.ratio, verdict]


Row: TypeAlias = Callable[[float], Iterator[Figure]]
"""Measures at a scale, of which 1 is the size that the targets are for."""


def seconds(value: float) -> str:
    return f"{_rounded(value)} s" if value >= 1 else f"{_rounded(1000 * value)} ms"


def rate(value: float) -> str:
    return f"{_rounded(value)}/s"


def times(value: float) -> str:
    return f"{_rounded(value)}×"  # noqa: RUF001


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"
