"""Works out the most that a request can take from a budget."""

from dataclasses import dataclass
from functools import cached_property

from ccs.model.errors import Refused
from ccs.model.machine import Island
from ccs.model.request import Request
from ccs.model.states import State
from ccs.model.terms import Terms
from ccs.model.time import Instant, Seconds
from ccs.planner.admission import admit
from ccs.planner.moldable_query import MoldableQuery
from ccs.planner.plan import Plan
from ccs.planner.search import query_in
from ccs.store.rows import Row, gpus_of, progress_from_json, terms_from_json


@dataclass(frozen=True, slots=True)
class Cost:
    cpu_seconds: float = 0
    gpu_seconds: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.cpu_seconds + other.cpu_seconds, self.gpu_seconds + other.gpu_seconds)

    def __mul__(self, factor: float) -> "Cost":
        return Cost(self.cpu_seconds * factor, self.gpu_seconds * factor)


def is_free(terms: Terms) -> bool:
    return bool(terms.inside or terms.background or terms.maintenance)


def each_second(row: Row) -> Cost:
    return Cost() if is_free(terms_from_json(row.terms)) else Cost(row.cpus, gpus_of(row))


class Costs:
    """Prices requests by asking the planner what they would get on an empty island."""

    def __init__(self, island: Island) -> None:
        self._island = island

    def time_limit(self, user: str, terms: Terms, now: Instant) -> Seconds | None:
        request = self._admitted(user, terms, now)
        return request.duration if request else None

    def of_terms(self, user: str, terms: Terms, now: Instant) -> Cost:
        """Return the cost of the request at its widest and longest, with all its extensions."""
        request = None if is_free(terms) else self._admitted(user, terms, now)
        if request is None:
            return Cost()
        shapes = [(request.size, terms.longest or terms.duration or request.duration)]
        query = query_in(self._empty, request, self._empty.space)
        if isinstance(query, MoldableQuery) and terms.range:
            width = query.widths[-1]
            size = query.size_of(width) or request.size
            shapes.append((size, terms.work_on(width) if terms.work else shapes[0][1]))
        costs = [
            Cost(it.cpus, it.gpus * terms.demand.gpu_weight) * (time + _extra(terms))
            for it, time in shapes
        ]
        return Cost(max(it.cpu_seconds for it in costs), max(it.gpu_seconds for it in costs))

    def still_to_come(self, row: Row, now: Instant) -> Cost:
        terms = terms_from_json(row.terms)
        if terms.is_diffuse and row.state != State.RUNNING:
            return self.of_terms(row.user, terms, now)
        return each_second(row) * time_left(row, now)

    def _admitted(self, user: str, terms: Terms, now: Instant) -> Request | None:
        try:
            return admit(self._empty, 0, user, terms, now)
        except Refused:
            return None  # The planning manager will refuse it too, and make offers.

    @cached_property
    def _empty(self) -> Plan:
        return Plan(self._island)


def time_left(row: Row, now: Instant) -> Seconds:
    terms, progress = terms_from_json(row.terms), progress_from_json(row.progress)
    limit = (terms.duration or 0) - progress.used if terms.restartable else row.duration
    return max(limit - time_run(row, now), 0) + _extra(terms, progress.extensions)


def time_run(row: Row, now: Instant) -> Seconds:
    """Return how long the current attempt has run."""
    return max(now - row.started, 0) if row.state == State.RUNNING and row.started else 0


def _extra(terms: Terms, extensions_had: int = 0) -> Seconds:
    extensions = max((terms.extensions or 1) - extensions_had, 0)
    return (terms.extend or 0) * extensions + (terms.spare_time or 0)
