"""Where each bar lies on the plan's vertical axis.

A whole node is one unit high. A shared node is higher, and each of its CPUs is a lane.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from ccs.client.results import Bar, Firmness, Node, Partition

_SHARED_HEIGHT = 4
_MOMENT = timedelta(seconds=1)


@dataclass(frozen=True, slots=True)
class Row:
    node: Node
    top: int
    height: int
    lanes: int


def rows_of(nodes: Iterable[Node], partitions: Sequence[Partition]) -> list[Row]:
    order = {partition.name: place for place, partition in enumerate(partitions)}
    shared = {partition.name for partition in partitions if partition.sharing == "shared"}
    rows, top = [], 0
    for node in sorted(nodes, key=lambda node: order.get(node.partition, 0)):
        lanes = node.cpus if node.partition in shared else 1
        rows.append(Row(node, top, min(lanes, _SHARED_HEIGHT), lanes))
        top += rows[-1].height
    return rows


def bands_of(
    bars: Iterable[Bar], rows: Iterable[Row], now: datetime
) -> Iterator[tuple[Bar, list[float]]]:
    """Yield each bar with the top and bottom of each of its bands, as one flat list."""
    by_name = {row.node.name: row for row in rows}
    lanes: dict[tuple[str, int | None], _Lanes] = defaultdict(_Lanes)
    given: dict[tuple[str, int | None], int] = {}
    for bar in sorted(
        bars, key=lambda bar: (bar.inside is not None, max(bar.start, now), _is_background(bar))
    ):
        # Running jobs get separate lanes. Later slots may reuse a background job's lanes.
        start = max(bar.start, now)
        end = max(now if _is_background(bar) else bar.end, now + _MOMENT)
        bands: list[tuple[float, float]] = []
        for part in bar.parts:
            for row in filter(None, map(by_name.get, part.nodes)):
                if row.lanes == 1:
                    bands.append((row.top, row.top + row.height))
                    continue
                name, scale = row.node.name, row.height / row.lanes
                usable = given.get((name, bar.inside), (1 << row.lanes) - 1)
                taken = given[name, bar.id] = lanes[name, bar.inside].take(
                    start, end, part.cpus, usable
                )
                bands += ((row.top + a * scale, row.top + b * scale) for a, b in _runs(taken))
        yield bar, _joined(bands)


def until_evicted(bars: Sequence[Bar], rows: Iterable[Row], now: datetime) -> list[Bar]:
    """Cut each background job's bar off where a slot first takes one of its whole nodes."""
    whole = {row.node.name for row in rows if row.lanes == 1}
    borrowed = whole & {name for bar in bars if _is_background(bar) for name in _nodes(bar)}
    needed: dict[str, datetime] = {}
    for bar in bars if borrowed else ():
        if bar.start > now:
            for name in borrowed.intersection(_nodes(bar)):
                needed[name] = min(bar.start, needed.get(name, bar.start))
    return [
        replace(bar, end=min([bar.end, *(needed.get(name, bar.end) for name in _nodes(bar))]))
        if _is_background(bar)
        else bar
        for bar in bars
    ]


def _nodes(bar: Bar) -> Iterator[str]:
    return (name for part in bar.parts for name in part.nodes)


class _Lanes:
    """Assigns one node's lanes, as bits. Bars must come in the order of their starts."""

    def __init__(self) -> None:
        self._busy = 0
        self._ends: list[tuple[datetime, int]] = []

    def take(self, start: datetime, end: datetime, count: int, usable: int) -> int:
        while self._ends and self._ends[0][0] <= start:
            self._busy &= ~heapq.heappop(self._ends)[1]
        free = usable & ~self._busy
        runs = list(_runs(free or usable))
        taken = 0
        for first, beyond in [run for run in runs if run[1] - run[0] >= count] or runs:
            width = min(beyond - first, count - taken.bit_count())
            taken |= ((1 << width) - 1) << first
        self._busy |= taken
        heapq.heappush(self._ends, (end, taken & free))
        return taken


def _is_background(bar: Bar) -> bool:
    return bar.firmness is Firmness.BACKGROUND


def _runs(bits: int) -> Iterator[tuple[int, int]]:
    while bits:
        lowest = bits & -bits
        beyond = (bits + lowest) & ~bits
        yield lowest.bit_length() - 1, beyond.bit_length() - 1
        bits &= -beyond


def _joined(bands: list[tuple[float, float]]) -> list[float]:
    edges: list[float] = []
    for top, bottom in sorted(bands):
        if edges and top - edges[-1] < 1e-6:
            edges[-1] = bottom
        else:
            edges += top, bottom
    return [round(edge, 4) for edge in edges]
