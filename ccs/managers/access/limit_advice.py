"""Tells the owner of a new job if a shorter limit would have it start now."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ccs.forecast.limit_advice import shorter_limits
from ccs.managers.access.forecasts import Forecasts
from ccs.model.errors import CcsError
from ccs.model.slot import Size
from ccs.rpc.internal.planning_pb2 import Reply, UserCall
from ccs.rpc.v1 import request_pb2 as pb
from ccs.rpc.v1.island_pb2 import ListOffersRequest

_SPECIAL = (
    "at",
    "not_before",
    "range",
    "longest",
    "deploy",
    "after",
    "after_any",
    "after_failure",
    "restartable",
)
_PAUSE_SECONDS = 2.0
"""The least time between two pieces of advice for one user. Each costs planner queries."""


class Adviser:
    def __init__(self, forecasts: Forecasts) -> None:
        self._forecasts = forecasts
        self._asked: dict[str, float] = {}

    async def on(self, record: pb.Record, ask: Callable[[UserCall], Awaitable[Reply]]) -> str:
        """Return advice that the planner has confirmed, or "", which is the usual case."""
        terms = record.terms
        if record.state != pb.STATE_PLANNED or record.elements or not _is_plain(terms):
            return ""
        size = Size(record.node_count, record.cpus, record.memory_mib, record.gpus)
        runs = self._forecasts.run_times.of_its_like(record.user, size, record.time_limit.seconds)
        choices = shorter_limits(runs, record.time_limit.seconds)
        if not choices or not self._forecasts.has_room_for(record.id):
            return ""
        if time.monotonic() < self._asked.get(record.user, float("-inf")) + _PAUSE_SECONDS:
            return ""
        self._asked[record.user] = time.monotonic()
        question = ListOffersRequest(terms=terms)
        with suppress(CcsError):  # The submit has succeeded, even if the advice fails.
            for advice in choices:
                question.terms.duration.seconds = advice.limit
                for offer in (await ask(UserCall(offers=question))).offers[:1]:
                    start, end = offer.start.seconds, offer.end.seconds
                    is_whole = end - start >= advice.limit and offer.cpus >= size.cpus
                    if is_whole and start <= time.time():
                        return str(advice)
        return ""


def _is_plain(terms: pb.Terms) -> bool:
    """Tell whether a job waits only for resources, and has a single time limit."""
    given = {field.name for field, _ in terms.ListFields()}
    return terms.kind != pb.KIND_RESERVATION and given.isdisjoint(_SPECIAL)
