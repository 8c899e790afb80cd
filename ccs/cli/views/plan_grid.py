"""Lays the plan out in rows and columns, which the chart then draws."""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ccs.client.results import Bar, Firmness, Node, Plan

_MOST_LANES = 12
_COLUMNS_OF_A_TYPICAL_BAR = 6
_SHORTEST_WINDOW = timedelta(seconds=30)


@dataclass(frozen=True, slots=True)
class Window:
    start: datetime
    end: datetime
    columns: int

    @classmethod
    def showing(cls, plan: Plan, columns: int) -> "Window":
        """Show the whole plan, or as much of it as leaves a typical bar wide enough to read."""
        # A background job may go on for years, and would squeeze all else.
        bars = [bar for bar in plan.bars if bar.firmness is not Firmness.BACKGROUND]
        if not bars:
            return cls(plan.now, plan.now + timedelta(hours=1), columns)
        typical = statistics.median_low((bar.end - bar.start).total_seconds() for bar in bars)
        readable = plan.now + timedelta(seconds=typical * columns / _COLUMNS_OF_A_TYPICAL_BAR)
        limit = max(readable, min(bar.end for bar in bars))
        last = max(bar.end + bar.trail for bar in bars if bar.start <= limit)
        if plan.complete_until and plan.complete_until > plan.now:
            last = plan.complete_until  # Beyond that, omitted bars would look like free time.
        span = max(min(last, limit) - plan.now, _SHORTEST_WINDOW)
        return cls(plan.now, plan.now + span * (1 if plan.omitted else 1.04), columns)

    @property
    def step(self) -> timedelta:
        return (self.end - self.start) / self.columns

    def column(self, time: datetime) -> int:
        return round((time - self.start) / (self.end - self.start) * self.columns)

    def span(self, bar: Bar) -> range:
        """Return a bar's columns. Even the shortest bar has one."""
        first = min(max(0, self.column(bar.start)), self.columns - 1)
        return range(first, min(max(first + 1, self.column(bar.end)), self.columns))

    def extent(self, bar: Bar) -> range:
        """Return a bar's span, plus the time in which its nodes are deployed and restored."""
        span = self.span(bar)
        first = max(0, min(span.start, self.column(bar.start - bar.lead)))
        last = max(span.stop, self.column(bar.end + bar.trail))
        return range(first, min(last, self.columns))


@dataclass(slots=True)
class Row:
    """One lane of a shared node, one node, or several nodes."""

    nodes: Sequence[Node]
    lane: int = 0
    cells: defaultdict[int, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    """For each column, how much of it each bar takes, by id: in lanes 1, and otherwise CPUs."""

    def paint(self, bar: Bar, columns: range, weight: int) -> None:
        hosts = set(self.cells[columns[0]])
        for column in columns:
            # A background job is painted last, and lasts only until something else comes.
            if bar.firmness is Firmness.BACKGROUND and self.cells[column].keys() - hosts:
                break
            self.cells[column][bar.id] += weight

    def load(self, columns: range) -> int:
        return sum(len(self.cells[column]) for column in columns)


def lay_out(bars: Sequence[Bar], nodes: Sequence[Node], window: Window, height: int) -> list[Row]:
    """Lay the bars out in at most about `height` rows."""
    rows = _lanes(bars, nodes, height) if len(nodes) <= height else _groups(nodes, height)
    rows_of: defaultdict[str, list[int]] = defaultdict(list)
    for number, row in enumerate(rows):
        for node in row.nodes:
            rows_of[node.name].append(number)
    for bar in sorted(
        bars, key=lambda bar: (bar.firmness is Firmness.BACKGROUND, bool(bar.inside))
    ):
        columns, cpus = window.extent(bar), Counter[int]()
        for part in bar.parts:
            for name in part.nodes:
                numbers = rows_of[name]
                if len(numbers) > 1:
                    _paint_lanes([rows[number] for number in numbers], bar, columns, part.cpus)
                elif numbers:
                    cpus[numbers[0]] += part.cpus
        for number, weight in cpus.items():
            rows[number].paint(bar, columns, weight)
    return rows


def _paint_lanes(lanes: list[Row], bar: Bar, columns: range, cpus: int) -> None:
    needed = max(1, round(len(lanes) * cpus / lanes[0].nodes[0].cpus))
    if bar.inside is not None:
        lanes = [lane for lane in lanes if bar.inside in lane.cells[columns[0]]] or lanes
    for lane in sorted(lanes, key=lambda lane: lane.load(columns))[:needed]:
        lane.paint(bar, columns, 1)


def _lanes(bars: Sequence[Bar], nodes: Sequence[Node], height: int) -> list[Row]:
    """A node gets as many lanes as its bars need to be drawn to scale, if there is room."""
    grain = {node.name: node.cpus for node in nodes}
    for bar in bars:
        for part in bar.parts:
            for name in grain.keys() & part.nodes:
                grain[name] = math.gcd(grain[name], part.cpus)
    wanted = [node.cpus // grain[node.name] for node in nodes]
    most = _MOST_LANES
    while most > 1 and sum(min(lanes, most) for lanes in wanted) > height:
        most -= 1
    rows = []
    for node, lanes in zip(nodes, wanted, strict=True):
        # A lane count that divides evenly draws half a node as exactly half the lanes.
        lanes = next((n for n in range(most, most // 2, -1) if lanes % n == 0), min(lanes, most))
        rows += [Row([node], lane) for lane in range(lanes)]
    return rows


def _groups(nodes: Sequence[Node], height: int) -> list[Row]:
    """A partition of a few nodes keeps a row for each, and the others share the rest."""
    partitions = [list(same) for _, same in itertools.groupby(nodes, lambda node: node.partition)]
    spared = height // (2 * len(partitions))
    single = sum(len(members) for members in partitions if len(members) <= spared)
    least = math.ceil((len(nodes) - single) / (height - single))
    rows = []
    for members in partitions:
        size = 1 if len(members) <= spared else least if least < 5 else math.ceil(least / 5) * 5
        rows += [Row(members[first : first + size]) for first in range(0, len(members), size)]
    return rows
