"""Results side by side, as words and numbers for the terminal and the report alike."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from statistics import fmean, stdev
from typing import Final, NamedTuple

from ccs.model.notation import count, format_duration
from ccs.model.time import DAY, HOUR, MINUTE
from ccs.simulator.experiment import Result
from ccs.simulator.figures import Service
from ccs.simulator.scenario import SHARES
from ccs.simulator.trace import Counts
from ccs.simulator.workload import UNKNOWN, Remark


def brief(seconds: float) -> str:
    """Format a duration in one unit."""
    for unit, length, from_ in (("d", DAY, 4 * DAY), ("h", HOUR, HOUR), ("m", MINUTE, MINUTE)):
        if seconds >= from_:
            return f"{_three_digits(seconds / length)}{unit}"
    return f"{seconds:.0f}s"


def _three_digits(number: float) -> str:
    return f"{number:,.{2 if number < 9.995 else 1 if number < 99.95 else 0}f}"


def _hours(seconds: float) -> str:
    return _three_digits(seconds / HOUR)


def _milliseconds(seconds: float) -> str:
    return f"{_three_digits(seconds * 1000)}ms"


class Figure(NamedTuple):
    key: str
    title: str
    short: str
    """The heading in the narrow table of main figures. Empty if this is not a main figure."""
    show: Callable[[float], str]
    best: Callable[[Iterable[float]], float] | None = min
    rare: bool = False
    """A rare figure is left out where it is 0 throughout."""


_COUNT: Final = "{:,.0f}".format
_SHARE: Final = "{:.1%}".format
FIGURES: Final = (
    Figure("jobs", "jobs", "", _COUNT, None),
    Figure("mean_wait", "mean wait", "wait", brief),
    Figure("median_wait", "median wait", "", brief),
    Figure("p99_wait", "p99 wait", "p99", brief),
    Figure("max_wait", "longest wait", "longest", brief),
    Figure("mean_response", "mean response", "", brief),
    Figure("mean_bounded_slowdown", "bounded slowdown", "slowdown", _three_digits),
    Figure("planned_start_error", "error of planned start", "plan error", brief),
    Figure("utilisation", "utilisation", "used", _SHARE, max),
    Figure("occupancy", "occupancy", "busy", _SHARE, None),
    Figure("gpu_utilisation", "GPU utilisation", "", _SHARE, max),
    Figure("promises", "promises", "", _COUNT, None),
    Figure("broken_promises", "broken promises", "broken", _COUNT, None),
    Figure("expected_start_error", "error of expected start", "forecast error", brief),
    Figure("expected_range_coverage", "in expected range", "", _SHARE, None),
    Figure("fixed_on_time", "reservations on time", "on time", _SHARE, max),
    Figure("lost_attempts", "attempts lost", "lost", _COUNT, None, rare=True),
    Figure("lost_cpu_seconds", "CPU hours lost", "", _hours, None, rare=True),
    *(
        Figure(f"counts.{each.name}", each.name.replace("_", " "), "", _COUNT, None, rare=True)
        for each in fields(Counts)
    ),
    Figure("replans", "replans", "", _COUNT, None),
    Figure("mean_replan_seconds", "mean replan", "", _milliseconds, None),
    Figure("max_replan_seconds", "longest replan", "", _milliseconds, None),
)
BREAKDOWNS: Final = {"width": "processors", "length": "run time", "user": "user", "kind": "kind"}


@dataclass(frozen=True, slots=True)
class Entry:
    """One scenario, with a result for each seed."""

    label: str
    results: Sequence[Result]

    def mean(self, figure: Figure) -> float | None:
        values = self._values(figure)
        return fmean(values) if values else None

    def text(self, figure: Figure, spread: bool = True) -> str:
        """Format a figure. With several seeds, give their mean and its standard error."""
        if not (values := self._values(figure)):
            return "-"
        text = figure.show(fmean(values))
        if spread and len(values) > 1 and figure.best:
            text += f" ±{figure.show(stdev(values) / len(values) ** 0.5)}"
        return text

    def groups(self, breakdown: str) -> dict[str, Service]:
        """Return the groups of a breakdown, for the first seed only."""
        groups: dict[str, Service] = getattr(self.results[0].figures, f"by_{breakdown}")
        return groups

    def _values(self, figure: Figure) -> list[float]:
        values = (attrgetter(figure.key)(result.figures) for result in self.results)
        return [value for value in values if value is not None]


def compare(results: Sequence[Result]) -> list[Entry]:
    """Group results by label, which names the scheduler and each parameter that differs."""
    parameters = [result.run.scenario.parameters() for result in results]
    differing = {
        name
        for name in _LABELS
        if len({repr(each[name]) for each in parameters if name in each}) > 1
    }
    policies = {result.run.scenario.policy for result in results}
    classes = {policy: policy.rpartition(":")[2] for policy in policies}
    labels = dict(_LABELS)
    if len(set(classes.values())) == len(policies):  # Then the class alone will do.
        labels["policy"] = classes.__getitem__
    entries: dict[str, list[Result]] = {}
    for result, each in zip(results, parameters, strict=True):
        words = (labels[name](each[name]) for name in labels if name in differing & each.keys())
        entries.setdefault(", ".join([result.run.scenario.scheduler, *words]), []).append(result)
    return [Entry(label, grouped) for label, grouped in entries.items()]


def _share(word: str) -> Callable[[float], str]:
    return lambda share: f"{share * 100:g}% {word}"


def _time(word: str) -> Callable[[int], str]:
    return lambda seconds: f"{word} {format_duration(seconds)}"


_LABELS: Final[dict[str, Callable[..., str]]] = {
    "policy": str,
    "guaranteed_per_user": "{}/user".format,
    "processors": "on {}".format,
    "load": "load {:g}".format,
    "estimates": str,
    "scale_estimates": "x{:g}".format,
    **{wish: _share(wish) for wish in SHARES},
    "stretch": "stretch {:g}".format,
    "efficiency": "efficiency {:g}".format,
    "min_slice": _time("slice"),
    "checkpoint": _time("checkpoint"),
    "evicted": str,
    "hold": _time("hold"),
    "confirmed": _share("confirmed"),
    "deploy_time": _time("deploy"),
    "slack": "slack {:g}".format,
    "spare_nodes": "{} spare".format,
    "fail_every": lambda gap: f"fails {format_duration(gap) if gap else 'never'}",
}


def headline(entries: Sequence[Entry]) -> str:
    run = entries[0].results[0].run
    jobs = run.workload.jobs
    sizes = dict.fromkeys(f"{entry.results[0].run.scenario.processors:,}" for entry in entries)
    machine = f"{' or '.join(sizes)} {run.workload.unit}"
    if run.island:
        gpus = sum(len(node.gpus) for node in run.island.nodes)
        machine = f"{count(len(run.island.nodes), 'node')} with {machine}"
        machine += f" and {count(gpus, 'GPU')}" if gpus else ""
    text = f"{len(jobs):,} job{'s' * (len(jobs) > 1)} in {brief(jobs[-1].submit - jobs[0].submit)}"
    waits = array("q", (job.logged_wait for job in jobs if job.logged_wait != UNKNOWN))
    as_logged = f" As logged, the mean wait was {brief(fmean(waits))}." if waits else ""
    return f"{text}, on {machine}.{as_logged}"


def figures_in(entries: Sequence[Entry]) -> list[Figure]:
    """Return the figures that say something about these results."""

    def tells(figure: Figure, entry: Entry) -> bool:
        if figure.key == "occupancy":
            first = entry.results[0].figures
            return first.occupancy != first.utilisation
        return bool(entry.mean(figure)) if figure.rare else entry.mean(figure) is not None

    return [figure for figure in FIGURES if any(tells(figure, entry) for entry in entries)]


def winners(entries: Sequence[Entry], figure: Figure) -> set[str]:
    """Return the labels with the best value as displayed, or none if all are equal."""
    means = {entry.label: mean for entry in entries if (mean := entry.mean(figure)) is not None}
    if not figure.best or not means:
        return set()
    best = figure.show(figure.best(means.values()))
    labels = {label for label, mean in means.items() if figure.show(mean) == best}
    return labels if len(labels) < len(means) else set()


def breakdown(entries: Sequence[Entry], name: str, most: int = 20) -> list[list[str]]:
    """Return a heading, and a row per group with each entry's mean wait and bounded slowdown."""
    columns = [entry.groups(name) for entry in entries]
    groups = {group: service for column in columns for group, service in column.items()}
    rows = [[BREAKDOWNS[name], "jobs", *(entry.label for entry in entries)]]
    for group, service in list(groups.items())[:most]:
        cells = (
            f"{brief(found.mean_wait)} / {_three_digits(found.mean_bounded_slowdown)}"
            if (found := column.get(group))
            else "-"
            for column in columns
        )
        rows.append([group, _COUNT(service.jobs), *cells])
    if len(groups) > most:
        rows.append([f"{len(groups) - most} more", *[""] * (len(entries) + 1)])
    return rows


def remarks_on(entries: Sequence[Entry]) -> list[str]:
    """List each remark once, with the entries that it holds for unless it holds for all."""
    labels: dict[Remark, dict[str, None]] = {}
    for entry in entries:
        for result in entry.results:
            for remark in result.remarks:
                labels.setdefault(remark, {})[entry.label] = None
    return [
        f"{remark}" if len(among) == len(entries) else f"{remark}, under {'; '.join(among)}"
        for remark, among in labels.items()
    ]
