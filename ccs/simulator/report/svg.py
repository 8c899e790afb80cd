"""Just enough SVG for charts: a frame with two axes, a legend, lines and boxes."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Final

from ccs.model.time import DAY, HOUR, MINUTE

# Okabe and Ito's palette, which people with colour blindness can tell apart.
_COLOURS: Final = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#333333")
_DASHES: Final = ("none", "7 3", "2 3")
_LEFT, _RIGHT, _BOTTOM, _LINE = 62, 22, 46, 20
_LETTER: Final = 7
"""The approximate width of a letter, since nothing here can measure text."""


def colour(series: int) -> str:
    return _COLOURS[series % len(_COLOURS)]


@dataclass(frozen=True, slots=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]

    @classmethod
    def up_to(cls, title: str, most: float, form: str = "{:,g}") -> "Axis":
        """Make an axis from 0 to a round number."""
        step = _round_step((most or 1) / 5)
        values = [step * number for number in range(math.ceil((most or 1) / step) + 1)]
        return cls(title, 0, values[-1], {value: form.format(value) for value in values})

    @classmethod
    def of_time(cls, title: str, low: float, high: float) -> "Axis":
        """Make an axis in seconds, with ticks in the unit that suits the range."""
        name, unit = time_unit(high - low)
        step = _round_step((high - low) / unit / 10)
        numbers = range(math.ceil(low / unit / step), math.floor(high / unit / step) + 1)
        ticks = {n * step * unit: f"{round(n * step, 6):,.10g}" for n in numbers}
        return cls(f"{name} {title}", low, high, ticks)

    def share(self, value: float) -> float:
        return (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)


def time_unit(seconds: float) -> tuple[str, int]:
    units = (("days", DAY), ("hours", HOUR), ("minutes", MINUTE))
    return next((unit for unit in units if seconds >= 4 * unit[1]), ("seconds", 1))


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


class Chart:
    """Draw in the axes' own units, then take `svg()`."""

    def __init__(
        self, title: str, x: Axis, y: Axis, legend: dict[str, str], width: int = 1080
    ) -> None:
        self.title = title
        self._x, self._y, self._width = x, y, width
        self._parts = [_text(0, 16, title, 'font-size="15" font-weight="600" fill="#111"')]
        self._top = self._draw_legend(legend) + _LINE
        self._bottom = self._top + 240
        self._draw_axes()

    def line(self, points: Iterable[tuple[float, float]], series: int) -> None:
        path = " ".join(f"{self._across(x):.1f},{self._down(y):.1f}" for x, y in points)
        dashes = _DASHES[series // len(_COLOURS) % len(_DASHES)]
        width = 1.4 if series else 3.2  # The first line must show under the others.
        self._parts.append(
            f'<polyline points="{path}" fill="none" stroke="{colour(series)}" '
            f'stroke-width="{width}" stroke-linejoin="round" stroke-dasharray="{dashes}"/>'
        )

    def box(self, xs: Sequence[float], ys: Sequence[float], fill: str, tip: str) -> None:
        left, right = map(self._across, xs)
        bottom, top = map(self._down, ys)
        edge = ' stroke="#fff" stroke-width=".5"' if min(right - left, bottom - top) > 1.5 else ""
        self._parts.append(
            f'<rect x="{left:.1f}" y="{top:.1f}" width="{max(right - left, 0.2):.1f}" '
            f'height="{max(bottom - top, 0.2):.1f}" fill="{fill}"{edge}>'
            f"<title>{_legible(tip)}</title></rect>"
        )

    def svg(self) -> str:
        width, height = self._width, self._bottom + _BOTTOM
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            f'width="{width}" height="{height}" role="img" aria-label="{_legible(self.title)}" '
            'font-family="system-ui, sans-serif" font-size="12" fill="#555">'
            f'<rect width="100%" height="100%" fill="#fff"/>{"".join(self._parts)}</svg>'
        )

    def _across(self, x: float) -> float:
        return _LEFT + self._x.share(x) * (self._width - _LEFT - _RIGHT)

    def _down(self, y: float) -> float:
        return self._bottom - self._y.share(y) * (self._bottom - self._top)

    def _draw_legend(self, legend: dict[str, str]) -> int:
        """Draw the legend, and return how far down it reaches."""
        x, rows = 0, itertools.count(2 * _LINE, _LINE)
        y = next(rows)
        for label, fill in legend.items():
            room = 32 + _LETTER * len(label)
            if x and x + room > self._width:
                x, y = 0, next(rows)
            self._parts += (
                f'<rect x="{x}" y="{y - 10}" width="12" height="12" rx="2" fill="{fill}"/>',
                _text(x + 17, y, label),
            )
            x += room
        return y

    def _draw_axes(self) -> None:
        centred, right = 'text-anchor="middle"', self._width - _RIGHT
        for value, label in self._y.ticks.items():
            y = self._down(value)
            self._parts += (
                f'<path d="M{_LEFT} {y:.1f}H{right}" stroke="{"#e6e6e6" if value else "#888"}"/>',
                _text(_LEFT - 6, y + 4, label, 'text-anchor="end"'),
            )
        for value, label in self._x.ticks.items():
            x = self._across(value)
            self._parts += (
                f'<path d="M{x:.1f} {self._bottom}v4" stroke="#888"/>',
                _text(x, self._bottom + 18, label, centred),
            )
        middle = (self._top + self._bottom) / 2
        self._parts += (
            _text((_LEFT + right) / 2, self._bottom + 37, self._x.title, centred),
            _text(-middle, 11, self._y.title, f'{centred} transform="rotate(-90)"'),
        )


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{_legible(words)}</text>'


def _legible(text: str) -> str:
    """Names come from logs, and XML forbids control characters even when escaped."""
    return escape("".join(char if char.isprintable() else " " for char in text))
