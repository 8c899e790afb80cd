"""The chart of `ccs plan`. It is readable without colour, which only repeats the shapes."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from rich.text import Text

from ccs.cli.common.output import printable, shorten, width_of
from ccs.cli.views.plan_grid import Row, Window, lay_out
from ccs.client.results import Bar, Firmness, Node, Plan
from ccs.display import wording
from ccs.model.hosts import fold_hosts
from ccs.model.notation import count
from ccs.model.terms import Kind
from ccs.model.time import DAY, HOUR, MINUTE, YEAR


class _Look(NamedTuple):
    name: str
    glyph: str
    colours: tuple[str, ...]
    """The colours are used in turn, so that neighbouring bars differ."""


_LOOKS = {
    Firmness.RUNNING: _Look("running", "█", ("color(71)", "color(114)")),
    Firmness.FIXED: _Look("fixed", "▓", ("color(170)", "color(176)")),
    Firmness.GUARANTEED: _Look("guaranteed", "▒", ("color(75)", "color(111)")),
    Firmness.ORDINARY: _Look("ordinary", "░", ("color(247)", "color(251)")),
    Firmness.TENTATIVE: _Look("tentative", "?", ("color(141)", "color(183)")),
    Firmness.BACKGROUND: _Look("preemptible", "~", ("color(73)", "color(116)")),
    Firmness.MAINTENANCE: _Look("maintenance", "!", ("color(167)", "color(174)")),
}
_EVERYDAY = (Firmness.RUNNING, Firmness.FIXED, Firmness.GUARANTEED, Firmness.ORDINARY)
_DEPLOYING = _Look("deploying", "»", ("color(144)",))
_RESTORING = _Look("restoring", "«", ("color(144)",))
_RESERVATION = _Look("reservation", "▚", ("color(179)", "color(215)"))
_SPARSE = _Look("under half in use", "▂", ("color(247)",))
_FREE = _Look("free", "·", ("color(242)",))
_DOWN = _Look("down", "x", ("red",))
_LEVELS = " ▁▂▃▄▅▆▇█"
_ASCII = str.maketrans("█▓▒░▚▂·▸┌┬─│└…▁▃▄▅▆▇»«", "#%=-/_.>++-|+~__--==)(")

_TICKS = (
    *(5, 10, 15, 30),
    *(MINUTE * n for n in (1, 2, 5, 10, 15, 30)),
    *(HOUR * n for n in (1, 2, 3, 6, 12)),
    *(DAY * n for n in (1, 2, 7, 14, 30, 90, 180)),
)
_COLUMNS_OF_A_TICK = 10
_LINES_AROUND_THE_ROWS = 9


def draw(
    plan: Plan,
    nodes: Sequence[Node],
    width: int,
    height: int,
    until: datetime | None = None,
    *,
    plain: bool = False,
) -> list[Text]:
    """Draw the plan for a terminal of the given size, in ASCII if `plain`."""
    partitions = len({node.partition for node in nodes})
    room = max(8, height - _LINES_AROUND_THE_ROWS - (partitions if partitions > 1 else 0))
    # Lay out the row names first: they decide the width that is left for the bars.
    sketch = lay_out((), nodes, Window.showing(plan, 1), room)
    margin = min(max(8, *(width_of(_row_name(row)) for row in sketch)), max(8, width // 4))
    columns = max(10, width - margin - 3)
    window = Window(plan.now, until, columns) if until else Window.showing(plan, columns)
    bars = _without_seams([it for it in plan.bars if it.start - it.lead < window.end], window)
    rows = lay_out(bars, nodes, window, room)

    chart = _Chart(window, bars, margin)
    lines = list(chart.axis())
    for partition, members in itertools.groupby(rows, key=lambda row: row.nodes[0].partition):
        if partitions > 1:
            lines.append(chart.line(Text(shorten(printable(partition), margin), "bold"), Text()))
        lines += map(chart.row, members)
    lines += [chart.usage(nodes), Text(), *_wrapped(chart.legend(), width)]
    lines += _wrapped([Text(note, "dim") for note in _notes(plan, bars, rows)], width)
    for line in lines:
        line.rstrip()
        if plain:
            line.plain = line.plain.translate(_ASCII)
    return lines


def _without_seams(bars: Sequence[Bar], window: Window) -> list[Bar]:
    """Join bars that nearly touch, or rounding would draw the seconds between as a free column."""
    starts: dict[str, list[datetime]] = {}
    for bar in sorted(bars, key=lambda bar: bar.start):
        for part in bar.parts:
            for node in part.nodes:
                starts.setdefault(node, []).append(bar.start)

    def joined(bar: Bar) -> Bar:
        on_its_node = starts[bar.parts[0].nodes[0]] if bar.parts and bar.parts[0].nodes else []
        place = bisect.bisect_left(on_its_node, bar.end)
        following = on_its_node[place : place + 1]
        is_close = following and following[0] - bar.end < window.step
        return replace(bar, end=following[0]) if is_close else bar

    return [joined(bar) for bar in bars]


class _Chart:
    def __init__(self, window: Window, bars: Sequence[Bar], margin: int) -> None:
        self._window = window
        self._bars = {bar.id: bar for bar in bars}
        self._wholes: dict[tuple[int, Firmness], Bar] = {}
        self._margin = margin
        self._named: set[int] = set()
        self._used: set[_Look] = set()

    def line(self, name: Text, body: Text, edge: str = "│") -> Text:
        return Text.assemble(name, " " * (self._margin - name.cell_len + 1), (edge, "dim"), body)

    def axis(self) -> Iterator[Text]:
        labels, ruler = "now", ["─"] * self._window.columns
        for time, label in _ticks(self._window):
            column = self._window.column(time)
            if len(labels) <= column <= self._window.columns - len(label):
                labels = labels.ljust(column + 1) + label
                ruler[column] = "┬"
        yield self.line(Text(), Text(labels), edge="")
        yield self.line(Text(), Text("".join(ruler), "dim"), edge="┌")

    def row(self, row: Row) -> Text:
        cells = [self._cell(row, column) for column in range(self._window.columns)]
        runs = [(cell, len(list(same))) for cell, same in itertools.groupby(cells)]
        body = Text()
        for cell, length in runs:
            body += self._bar(cell, length) if isinstance(cell, Bar) else self._fill(cell, length)
        if isinstance(cells[-1], Bar) and cells[-1].end > self._window.end:
            body.append("▸", "dim")
        name = shorten(_row_name(row), self._margin)
        return self.line(Text(name, "dim" if row.lane else ""), body)

    def usage(self, nodes: Sequence[Node]) -> Text:
        """Draw CPU use to scale. Lanes are not to scale, since even a small job fills one."""
        total, window = sum(node.cpus for node in nodes), self._window
        used = [0.0] * window.columns
        for bar in self._bars.values():
            if bar.inside is None and bar.firmness is not Firmness.BACKGROUND:
                cpus = sum(part.cpus * len(part.nodes) for part in bar.parts)
                for column in window.span(bar):
                    used[column] += cpus * min(1, (bar.end - bar.start) / window.step)
        top = len(_LEVELS) - 1
        levels = "".join(_LEVELS[min(top, math.ceil(cpus / total * top))] for cpus in used)
        return self.line(Text("CPU use", "dim"), Text(levels, "dim"), edge="└")

    def legend(self) -> list[Text]:
        always = (*map(_LOOKS.__getitem__, _EVERYDAY), _RESERVATION, _FREE)
        rare = (*_LOOKS.values(), _DEPLOYING, _RESTORING, _SPARSE, _DOWN)
        looks = dict.fromkeys([*always, *(look for look in rare if look in self._used)])
        return [Text.assemble((look.glyph * 2, look.colours[0]), f" {look.name}") for look in looks]

    def _cell(self, row: Row, column: int) -> Bar | _Look:
        """Return the bar that takes most of a cell, or else the look to fill the cell with."""
        shares = [(self._bars[id], weight) for id, weight in row.cells[column].items()]
        if len(row.nodes) > 1:
            shares = self._by_array(shares)
        if not shares:
            return _FREE if any(node.up for node in row.nodes) else _DOWN
        taken = sum(weight for bar, weight in shares if bar.inside is None)
        if len(row.nodes) > 1 and 2 * taken < sum(node.cpus for node in row.nodes):
            return _SPARSE
        bar, weight = max(shares, key=lambda share: share[1] * _prominence(share[0]))
        if bar.lead or bar.trail:
            span = self._window.span(bar)
            if column not in span:
                return _DEPLOYING if column < span.start else _RESTORING
        is_one_of_many = len(row.nodes) > 1 and 2 * weight < taken
        return _look(bar) if is_one_of_many else bar

    def _by_array(self, shares: list[tuple[Bar, int]]) -> list[tuple[Bar, int]]:
        """Where elements are too small to see, one bar stands for their array."""
        totals = Counter[tuple[int, Firmness]]()
        for bar, weight in shares:
            key = bar.array_id or bar.id, bar.firmness
            totals[key] += weight
            if key not in self._wholes:
                self._wholes[key] = replace(bar, id=key[0], array_index=None)
        return [(self._wholes[key], weight) for key, weight in totals.items()]

    def _fill(self, look: _Look, length: int) -> Text:
        self._used.add(look)
        return Text(look.glyph * length, look.colours[0])

    def _bar(self, bar: Bar, length: int) -> Text:
        """Draw a bar. In every row it begins with its id, which sets it off from its neighbours."""
        look = _look(bar)
        self._used.add(look)
        colour = look.colours[bar.id % len(look.colours)]
        label = bar.ref if len(bar.ref) < length else ""
        if bar.name and bar.id not in self._named and length >= len(bar.ref) + 6:
            label = shorten(f"{label} {printable(bar.name)}", length - 2)
            self._named.add(bar.id)
        rest = look.glyph * (length - width_of(label))
        return Text.assemble((label, f"color(16) on {colour}"), (rest, colour))


def _look(bar: Bar) -> _Look:
    is_plain_reservation = bar.kind is Kind.RESERVATION and bar.firmness in _EVERYDAY
    return _RESERVATION if is_plain_reservation else _LOOKS[bar.firmness]


def _prominence(bar: Bar) -> float:
    """A job shows in front of the reservation that it runs in, or borrows from."""
    if bar.inside is not None:
        return 2
    return 1.5 if bar.firmness is Firmness.BACKGROUND else 1


def _row_name(row: Row) -> str:
    if row.lane:
        return count(row.nodes[0].cpus, "CPU") if row.lane == 1 else ""
    return printable(fold_hosts(node.name for node in row.nodes))


def _ticks(window: Window) -> Iterator[tuple[datetime, str]]:
    """Yield ticks at round local times. Midnight is labelled with its day."""
    least = (window.end - window.start).total_seconds() / window.columns * _COLUMNS_OF_A_TICK
    step = next((step for step in _TICKS if step >= least), YEAR * math.ceil(least / YEAR))
    wall = datetime.combine(window.start.astimezone().date(), datetime.min.time())
    while (time := (wall := wall + timedelta(seconds=step)).astimezone()) < window.end:
        if time <= window.start:
            continue
        if wall.time() == datetime.min.time():
            yield time, time.strftime("%a %d" if step < 7 * DAY else "%Y-%m-%d")
        else:
            yield time, time.strftime("%H:%M:%S" if step < MINUTE else "%H:%M")


def _notes(plan: Plan, bars: Sequence[Bar], rows: Sequence[Row]) -> Iterator[str]:
    if plan.end is None and not plan.bars:
        yield "The plan is empty."
    if (later := len(plan.bars) - len(bars) + plan.omitted) and plan.end:
        yield f"Not drawn: {later:,} more, until {wording.clock(plan.end)}."
        if plan.complete_until:
            yield f"Slots are missing from {wording.clock(plan.complete_until)} on."
        elif len(plan.bars) > len(bars):
            hours = math.ceil((plan.end - plan.now) / timedelta(hours=1))
            yield f"See them: ccs plan --until +{hours}h"
    if any(node.agent == "emulated" for row in rows for node in row.nodes):
        yield "Emulated nodes run nothing."


def _wrapped(items: Sequence[Text], width: int) -> list[Text]:
    lines: list[Text] = []
    for item in items:
        if lines and lines[-1].cell_len + 2 + item.cell_len <= width:
            lines[-1] = Text.assemble(lines[-1], "  ", item)
        else:
            lines.append(item)
    return lines
