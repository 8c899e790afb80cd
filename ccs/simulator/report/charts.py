"""The charts that set all entries side by side. With several seeds, they show the first."""

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Final

from ccs.model.time import DAY, HOUR, MINUTE, Instant, Seconds
from ccs.simulator.comparison import BREAKDOWNS, Entry, brief
from ccs.simulator.experiment import Result
from ccs.simulator.figures import bounded_slowdown
from ccs.simulator.report.gantt import gantt
from ccs.simulator.report.svg import Axis, Chart, colour, time_unit
from ccs.simulator.trace import Trace

_BINS: Final = 120
_HALF_WIDTH: Final = 530
_MOST_GANTTS: Final = 8
_WAIT_TICKS: Final = {1: "1s", MINUTE: "1m", 10 * MINUTE: "10m", HOUR: "1h", 6 * HOUR: "6h"} | {
    days * DAY: f"{days}d" for days in (1, 7, 30, 365)
}

Curve = list[tuple[float, float]]


def charts_of(entries: Sequence[Entry]) -> dict[str, Chart]:
    """Return all charts, each under a name that suits a file."""
    results = [entry.results[0] for entry in entries]
    backlogs = [_backlog(result) for result in results]
    charts = {
        "waits": _waits(entries),
        "slowdowns": _slowdowns(entries),
        "wait-by-width": _mean_waits(entries, "width"),
        "wait-by-length": _mean_waits(entries, "length"),
        "utilisation": _over_time(
            entries,
            "Utilisation",
            [_utilisation(result) for result in results],
            Axis.up_to("processors in use", 1, "{:.0%}"),
        ),
        "backlog": _over_time(
            entries,
            "Backlog",
            backlogs,
            Axis.up_to("jobs waiting", max(y for curve in backlogs for _, y in curve)),
        ),
    }
    busiest = max(backlogs[0], key=lambda point: point[1])[0] * results[0].run.scenario.load
    until = max(_makespan(result.trace) for result in results)
    for number, entry in enumerate(entries[:_MOST_GANTTS], 1):
        result = entry.results[0]
        around = busiest / result.run.scenario.load
        charts[f"gantt-{number}"] = gantt(entry.label, result, around, until)
    return charts


def _legend(entries: Sequence[Entry]) -> dict[str, str]:
    return {entry.label: colour(series) for series, entry in enumerate(entries)}


def _waits(entries: Sequence[Entry]) -> Chart:
    samples = [sorted(served.wait for served in entry.results[0].trace) for entry in entries]
    return _distribution(entries, "Waits", "wait", samples, _WAIT_TICKS)


def _slowdowns(entries: Sequence[Entry]) -> Chart:
    samples = [sorted(map(bounded_slowdown, e.results[0].trace)) for e in entries]
    ticks = {10**power: f"{10**power:,}" for power in range(8)}
    return _distribution(entries, "Slowdowns", "bounded slowdown", samples, ticks)


def _distribution(
    entries: Sequence[Entry],
    title: str,
    measure: str,
    samples: Sequence[Sequence[float]],
    ticks: dict[int, str],
) -> Chart:
    """Draw a cumulative distribution on a logarithmic axis."""
    most = math.log(max(100, *(sample[-1] for sample in samples)))
    shown = {math.log(value): label for value, label in ticks.items() if math.log(value) <= most}
    x, y = Axis(measure, 0, most, shown), Axis.up_to("jobs with at most this", 1, "{:.0%}")
    chart = Chart(title, x, y, _legend(entries), _HALF_WIDTH)
    steps = [most * step / 200 for step in range(201)]
    for series, sample in enumerate(samples):
        chart.line(
            ((at, bisect.bisect(sample, math.exp(at) + 1e-6) / len(sample)) for at in steps), series
        )
    return chart


def _mean_waits(entries: Sequence[Entry], breakdown: str) -> Chart:
    columns = [entry.groups(breakdown) for entry in entries]
    names = list(dict.fromkeys(itertools.chain(*columns)))
    longest = max(group.mean_wait for column in columns for group in column.values())
    unit_name, unit = time_unit(longest)
    ticks = {place + 0.5: name for place, name in enumerate(names)}
    x, y = Axis(BREAKDOWNS[breakdown], 0, len(names), ticks), Axis.up_to(unit_name, longest / unit)
    chart = Chart(f"Mean wait by {breakdown}", x, y, _legend(entries), _HALF_WIDTH)
    bar = 0.8 / len(entries)
    for series, (entry, column) in enumerate(zip(entries, columns, strict=True)):
        for name, group in column.items():
            left = names.index(name) + 0.1 + series * bar
            tip = f"{entry.label}: {brief(group.mean_wait)}, over {group.jobs:,} jobs"
            chart.box((left, left + bar), (0, group.mean_wait / unit), colour(series), tip)
    return chart


def _over_time(entries: Sequence[Entry], title: str, curves: Sequence[Curve], y: Axis) -> Chart:
    x = Axis.of_time("since the first submit", 0, max(curve[-1][0] for curve in curves))
    chart = Chart(title, x, y, _legend(entries))
    for series, curve in enumerate(curves):
        chart.line(curve, series)
    return chart


def _utilisation(result: Result) -> Curve:
    machine = result.run.scenario.processors
    kept = (segment for segment in result.trace.segments() if segment.work)
    spans = ((start, end, cpus / machine) for _, start, end, cpus, _ in kept)
    return _binned(result.trace, spans)


def _backlog(result: Result) -> Curve:
    return _binned(result.trace, ((job.submit, start, 1) for job, start, *_ in result.trace))


def _makespan(trace: Trace) -> Seconds:
    return trace.end - trace.jobs[0].submit


def _binned(trace: Trace, spans: Iterable[tuple[Instant, Instant, float]]) -> Curve:
    """Stack the (start, end, height) spans, and return the mean height in equal time bins."""
    origin = trace.jobs[0].submit
    length = _makespan(trace) / _BINS
    rises = [0.0] * (_BINS + 2)
    for start, end, height in spans:
        for instant, rise in ((start, height), (end, -height)):
            whole, part = divmod((instant - origin) / length, 1)
            rises[int(whole)] += rise * (1 - part)
            rises[int(whole) + 1] += rise * part
    heights = itertools.accumulate(rises[:_BINS])
    return [((place + 0.5) * length, height) for place, height in enumerate(heights)]
