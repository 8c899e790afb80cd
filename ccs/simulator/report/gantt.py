"""Gantt charts. A long log is shown around one moment, since a year of jobs would be a blur."""

import heapq
from collections.abc import Iterator, Sequence
from typing import Final

from ccs.model.time import DAY, HOUR, MINUTE, Instant
from ccs.simulator.comparison import brief
from ccs.simulator.experiment import Result
from ccs.simulator.report.svg import Axis, Chart
from ccs.simulator.trace import Segment

_TYPICAL_JOBS: Final = 400
_MOST_JOBS: Final = 1_500
_SHADES: Final = (
    (0, "started at once", "#c9d7e4"),
    (10 * MINUTE, "waited up to 10m", "#7fb2d6"),
    (HOUR, "up to 1h", "#3f86b8"),
    (6 * HOUR, "up to 6h", "#f2c14e"),
    (DAY, "up to 1d", "#e8833a"),
    (float("inf"), "longer", "#b3303a"),
)
_LOST: Final = "#555555"


def gantt(label: str, result: Result, around: float, until: float) -> Chart:
    """A short log is drawn whole, up to `until`. Both times count from the first submit."""
    trace, processors = result.trace, result.run.scenario.processors
    origin = trace.jobs[0].submit
    length = (trace.jobs[-1].submit - origin) * _TYPICAL_JOBS / len(trace.jobs)
    if whole := len(trace.jobs) <= _MOST_JOBS or length < MINUTE:
        low, high = 0.0, until
    else:
        low = max(around - length / 2, 0)
        high = low + length
    ran = [
        each for each in trace.segments() if each.end - origin > low and each.start - origin < high
    ]
    shown = heapq.nlargest(_MOST_JOBS, ran, key=lambda segment: segment.cpu_seconds)
    legend = {name: fill for _, name, fill in _SHADES}
    if not all(segment.work for segment in shown):
        legend["work lost"] = _LOST

    title = f"Gantt chart: {label}" + ("" if whole else ", around the deepest backlog")
    if len(shown) < len(ran):
        title += f" (the largest {len(shown):,} of {len(ran):,} jobs)"
    ticks = Axis.up_to("", processors).ticks
    lanes = {lane: text for lane, text in ticks.items() if lane <= processors and lane % 1 == 0}
    chart = Chart(
        title,
        Axis.of_time("since the first submit", low, high),
        Axis("processors", 0, processors, lanes),
        legend,
    )
    for segment, band in _stacked(sorted(shown, key=lambda segment: segment.start), processors):
        job = trace.jobs[segment.position]
        wait = segment.start - job.submit
        chart.box(
            (segment.start - origin, segment.end - origin),
            (band.start, band.stop),
            next(fill for most, _, fill in _SHADES if wait <= most) if segment.work else _LOST,
            f"job {job.id} of {job.user}: {segment.cpus} wide, waited {brief(wait)}, "
            f"ran {brief(segment.end - segment.start)} of {brief(job.estimate)}",
        )
    return chart


def _stacked(ran: Sequence[Segment], processors: int) -> Iterator[tuple[Segment, range]]:
    """Give each run a vertical band, or several if none is wide enough. Positions mean nothing."""
    taken: list[tuple[Instant, range]] = []
    for segment in ran:
        taken = [(end, band) for end, band in taken if end > segment.start]
        edges = [0, *sorted(e for _, band in taken for e in (band.start, band.stop)), processors]
        gaps = sorted(map(range, edges[::2], edges[1::2]), key=len)
        needed = segment.cpus
        while needed and gaps:
            gap = next((gap for gap in gaps if len(gap) >= needed), gaps[-1])
            gaps.remove(gap)
            band = gap[:needed]
            needed -= len(band)
            taken.append((segment.end, band))
            yield segment, band
