"""What accounting asks of the planning store."""

import json
from collections.abc import Sequence

from sqlalchemy import ColumnElement, func, or_, select

from ccs.model.history import Happening
from ccs.model.states import State
from ccs.model.terms import Kind
from ccs.model.time import Instant
from ccs.store.access.ledger import Charge
from ccs.store.database import Database
from ccs.store.reader import UNFINISHED
from ccs.store.rows import Row, progress_from_json, terms_from_json
from ccs.store.tables import attempts, events, requests

_FIRST_START = (
    select(func.min(attempts.c.started))
    .where(attempts.c.request_id == requests.c.id)
    .scalar_subquery()
)
_REQUESTS = select(requests, _FIRST_START.label("first_start"))
_IS_UNFINISHED = requests.c.state.in_([state.value for state in UNFINISHED])
_NOT_SIZE_TIMES_LIMIT = ("range", "longest", "extend", "restartable", "inside", "background")


def ended(planning: Database, after: int, until: int) -> list[Charge]:
    """Of the requests that ended between these two events."""
    column = events.c
    ids = select(column.request_id).where(
        column.sequence > after, column.sequence <= until, column.what == Happening.ENDED.value
    )
    return _charges(planning.rows(_REQUESTS.where(requests.c.id.in_(ids))), now=0)


def begun(planning: Database, now: Instant) -> list[Charge]:
    """Of the requests that have started and not ended, up to now."""
    return _charges(planning.rows(_REQUESTS.where(_IS_UNFINISHED, requests.c.attempt > 0)), now)


def outstanding(planning: Database, account: str) -> tuple[int, int, Sequence[Row]]:
    """Of an account: the CPU and GPU seconds of plain waiting work, and all else unfinished."""
    column = requests.c
    where = _IS_UNFINISHED, _has_term(f'"account": {json.dumps(account)}')
    is_special = or_(column.attempt > 0, *(_has_term(f'"{it}": ') for it in _NOT_SIZE_TIMES_LIMIT))
    plain = select(func.sum(column.cpus * column.duration), func.sum(column.gpus * column.duration))
    [(cpu_seconds, gpu_seconds)] = planning.rows(plain.where(*where, ~is_special))
    rest = planning.rows(select(requests).where(*where, is_special))
    return int(cpu_seconds or 0), int(gpu_seconds or 0), rest


def _has_term(text: str) -> ColumnElement[bool]:
    """LIKE would ignore case on SQLite. Users' own text has its quotes escaped, so cannot match."""
    return func.replace(requests.c.terms, text, "") != requests.c.terms


def _charges(rows: Sequence[Row], now: Instant) -> list[Charge]:
    return [charge for row in rows if (charge := _charge(row, now))]


def _charge(row: Row, now: Instant) -> Charge | None:
    if not row.attempt and '"deadline": ' not in row.terms:
        return None
    terms, progress = terms_from_json(row.terms), progress_from_json(row.progress)
    is_withdrawn = row.state == State.CANCELLED and not progress.breach
    is_judged = terms.deadline is not None and State(row.state).is_final and not is_withdrawn
    if terms.maintenance or not (row.attempt or is_judged):
        return None
    end = now if row.ended is None else row.ended
    unmetered = 0 if progress.metered is None else max(end - progress.metered, 0)
    # A reservation is charged in full, so the jobs inside it are not. Background jobs are free,
    # as in fair share: what they borrow may be charged to a reservation already.
    rate = 0 if terms.inside or terms.background else 1
    return Charge(
        id=row.id,
        user=row.user,
        account=terms.account or "",
        name=terms.name,
        jobs=int(row.attempt > 0 and terms.kind is Kind.JOB),
        reservations=int(row.attempt > 0 and terms.kind is Kind.RESERVATION),
        start=min(row.first_start or row.started or end, end),
        end=end,
        cpu_seconds=rate * (progress.cpu_seconds + row.cpus * unmetered),
        gpu_seconds=rate * (progress.gpu_seconds + row.gpus * unmetered),
        cpu_time_ms=progress.cpu_time_ms,
        peak_memory_mib=progress.peak_memory_mib,
        deadline=terms.deadline,
        met=not progress.breach if is_judged else None,
        breach=progress.breach if is_judged else None,
    )
