"""Reads recently finished runs, from which policies and forecasts learn."""

from collections.abc import Iterator
from functools import lru_cache

from sqlalchemy import bindparam, select

from ccs.model.finished_run import FinishedRun, finished_run, is_typical
from ccs.model.history import EventKind
from ccs.model.slot import Size
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant
from ccs.store.reader import Reader
from ccs.store.rows import progress_from_json, terms_from_json
from ccs.store.tables import events, requests

_MOST_RUNS = 8_000

_ENDED = (
    select(
        *requests.c["id", "user", "terms", "duration", "started", "ended", "state"],
        *requests.c["exit_code", "progress"],
        *requests.c[Size._fields],
    )
    .join_from(events, requests, events.c.request_id == requests.c.id)
    .where(
        events.c.sequence > bindparam("after"),
        events.c.sequence <= bindparam("until"),
        events.c.what == EventKind.ENDED.value,
        requests.c.started.is_not(None),
    )
    .order_by(events.c.sequence.desc())
    .limit(_MOST_RUNS)
)


def latest_runs(
    store: Reader, after: int = 0, until: int = FOREVER
) -> Iterator[tuple[int, Instant, FinishedRun]]:
    """Yield id, start and run of the jobs that ended between two events, in order of ending."""
    rows = store.connection.rows(_ENDED, after=after, until=until)
    for id, user, terms, duration, started, ended, state, exit_code, progress, *size in reversed(
        rows
    ):
        if _is_typical(terms):
            failure = progress_from_json(progress).failure if state == State.FAILED else None
            ending = State(state), exit_code, failure
            yield id, started, finished_run(user, Size(*size), duration, ended - started, *ending)


@lru_cache(maxsize=1024)
def _is_typical(terms: str) -> bool:
    return is_typical(terms_from_json(terms))
