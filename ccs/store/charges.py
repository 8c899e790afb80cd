"""The queries that accounting makes of the planning store."""

from collections.abc import Collection, Sequence

from sqlalchemy import func, or_, select

from ccs.model.history import EventKind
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


def ended(planning: Database, after: int, until: int) -> list[Charge]:
    """Return the charges of the requests that ended between these two events."""
    column = events.c
    ids = select(column.request_id).where(
        column.sequence > after, column.sequence <= until, column.what == EventKind.ENDED.value
    )
    return _charges(planning.rows(_REQUESTS.where(requests.c.id.in_(ids))), now=0)


def begun(planning: Database, now: Instant) -> list[Charge]:
    """Return the charges up to now of the requests that have started and not ended."""
    return _charges(planning.rows(_REQUESTS.where(_IS_UNFINISHED, requests.c.attempt > 0)), now)


def outstanding(planning: Database, accounts: Collection[str]) -> tuple[int, int, Sequence[Row]]:
    """Return the accounts' plain waiting CPU and GPU seconds, and their other unfinished rows."""
    column = requests.c
    where = _IS_UNFINISHED, column.account.in_(sorted(accounts))
    is_special = or_(column.attempt > 0, ~column.has_plain_cost)
    plain = select(func.sum(column.cpus * column.duration), func.sum(column.gpus * column.duration))
    [(cpu_seconds, gpu_seconds)] = planning.rows(plain.where(*where, ~is_special))
    rest = planning.rows(select(requests).where(*where, is_special))
    return int(cpu_seconds or 0), int(gpu_seconds or 0), rest


def _charges(rows: Sequence[Row], now: Instant) -> list[Charge]:
    return [charge for row in rows if (charge := _charge(row, now))]


def _charge(row: Row, now: Instant) -> Charge | None:
    terms, progress = terms_from_json(row.terms), progress_from_json(row.progress)
    is_withdrawn = row.state == State.CANCELLED and not progress.breach
    is_judged = terms.deadline is not None and State(row.state).is_final and not is_withdrawn
    if terms.maintenance or not (row.attempt or is_judged):
        return None
    end = now if row.ended is None else row.ended
    # A reservation is charged in full, so the jobs inside it are not. Background jobs are free,
    # as in fair share: what they borrow may be charged to a reservation already.
    is_free = terms.inside or terms.background
    cpu_seconds, gpu_seconds = (0, 0) if is_free else progress.held(row, now)
    return Charge(
        id=row.id,
        user=row.user,
        account=terms.account or "",
        name=terms.name,
        jobs=int(row.attempt > 0 and terms.kind is Kind.JOB),
        reservations=int(row.attempt > 0 and terms.kind is Kind.RESERVATION),
        start=min(row.first_start or row.started or end, end),
        end=end,
        cpu_seconds=cpu_seconds,
        gpu_seconds=gpu_seconds,
        cpu_time_ms=progress.cpu_time_ms,
        peak_memory_mib=progress.peak_memory_mib,
        deadline=terms.deadline,
        met=not progress.breach if is_judged else None,
        breach=progress.breach if is_judged else None,
    )
