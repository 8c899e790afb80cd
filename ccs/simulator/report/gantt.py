"""Who ran when. A long log is shown around one moment, since a year of jobs would be a blur."""

import heapq
from collections.abc import Iterator, Sequence
from typing import Final

from ccs.model.time import DAY, HOUR, MINUTE, Instant
from ccs.simulator.comparison import brief
from ccs.simulator.experiment import Result
from ccs.simulator.report.svg import Axis, Chart
from ccs.simulator.trace import Stint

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
        each for each in trace.stints() if each.end - origin > low and each.start - origin < high
    ]
    shown = heapq.nlargest(_MOST_JOBS, ran, key=lambda stint: stint.cpu_seconds)
    legend = {name: fill for _, name, fill in _SHADES}
    if not all(stint.work for stint in shown):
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
    for stint, band in _stacked(sorted(shown, key=lambda stint: stint.start), processors):
        job = trace.jobs[stint.position]
        wait = stint.start - job.submit
        chart.box(
            (stint.start - origin, stint.end - origin),
            (band.start, band.stop),
            next(fill for most, _, fill in _SHADES if wait <= most) if stint.work else _LOST,
            f"job {job.id} of {job.user}: {stint.cpus} wide, waited {brief(wait)}, "
            f"ran {brief(stint.end - stint.start)} of {brief(job.estimate)}",
        )
    return chart


def _stacked(ran: Sequence[Stint], processors: int) -> Iterator[tuple[Stint, range]]:
    """Heights are for the eye only. A job takes one band if any is wide enough, or else several."""
    taken: list[tuple[Instant, range]] = []
    for stint in ran:
        taken = [(end, band) for end, band in taken if end > stint.start]
        edges = [0, *sorted(e for _, band in taken for e in (band.start, band.stop)), processors]
        gaps = sorted(map(range, edges[::2], edges[1::2]), key=len)
        needed = stint.cpus
        while needed and gaps:
            gap = next((gap for gap in gaps if len(gap) >= needed), gaps[-1])
            gaps.remove(gap)
            band = gap[:needed]
            needed -= len(band)
            taken.append((stint.end, band))
            yield stint, band
