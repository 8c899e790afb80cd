"""Lays out the charts of what one job has used over time."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from ccs.client.aio import AsyncClient
from ccs.client.results import Record
from ccs.client.top import UseHistory
from ccs.display import use
from ccs.model.errors import CcsError
from ccs.model.terms import Kind

_WIDTH, _HEIGHT = 1000, 100
"""The template's `viewBox` is the same."""
_MARGIN = 1.08


class Chart(NamedTuple):
    title: str
    last: str
    peak: str
    asked: str
    asked_y: float | None
    line: str
    area: str
    """`line` and `area` are the data of SVG paths."""


class Charts(NamedTuple):
    each: list[Chart]
    since: datetime
    until: datetime
    step: timedelta
    nodes: str
    """Which nodes the charts cover, if those are not all."""


async def charts_of(client: AsyncClient, record: Record) -> Charts | None:
    if record.kind is not Kind.JOB or record.elements or record.emulated or not record.nodes:
        return None
    try:
        history = await client.use_history(record.ref)
    except CcsError:  # The page must still offer Cancel.
        return None
    if not (samples := history.samples):
        return None
    share = history.measured_nodes / record.node_count
    series: list[tuple[str, Sequence[float | None], float | None, Callable[[float], str]]] = [
        ("CPUs", [it.cpus_used for it in samples], record.cpus * share, use.cpus),
        ("Memory", [it.memory_used_mib for it in samples], record.memory_mib * share, use.size),
        ("GPU load", [it.gpu_load for it in samples], 100 * (record.gpu_fraction or 1), use.load),
        (
            "GPU memory",
            [it.gpu_memory_used_mib for it in samples],
            history.gpu_memory_mib,
            use.size,
        ),
    ]
    return Charts(
        [_chart(history, *it) for it in series if any(value is not None for value in it[1])],
        samples[0].time,
        samples[-1].time + history.step,
        history.step,
        f"{history.measured_nodes} of its {record.node_count} nodes" if share < 1 else "",
    )


def _chart(
    history: UseHistory,
    title: str,
    values: Sequence[float | None],
    asked: float | None,
    in_words: Callable[[float], str],
) -> Chart:
    """Draw each value across its step, and leave a gap where it is not known."""
    known = [value for value in values if value is not None]
    top = _MARGIN * (max(*known, asked or 0) or 1)
    since, step = history.samples[0].time, history.step
    span = history.samples[-1].time + step - since
    lefts = [round(_WIDTH * ((it.time - since) / span), 1) for it in history.samples]
    steps = zip(lefts, [*lefts[1:], _WIDTH], values, strict=True)

    def y(value: float) -> float:
        return round(_HEIGHT * (1 - value / top), 1)

    line = area = ""
    for is_known, group in groupby(steps, key=lambda it: it[2] is not None):
        if is_known:
            run = list(group)
            path = "".join(f"V{y(value or 0)}H{right}" for _, right, value in run)
            line += f"M{run[0][0]} {y(run[0][2] or 0)}{path}"
            area += f"M{run[0][0]} {_HEIGHT}{path}V{_HEIGHT}Z"
    last = use.UNKNOWN if values[-1] is None else in_words(values[-1])
    limit = in_words(asked).removesuffix(".0") if asked else ""
    return Chart(title, last, in_words(max(known)), limit, y(asked) if asked else None, line, area)
