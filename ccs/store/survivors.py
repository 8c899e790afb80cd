"""Jobs that count as ended, although a node that is cut off may still run them."""

from collections.abc import Iterable

from sqlalchemy import or_, select

from ccs.engine.ending import survives_loss
from ccs.model.slot import nodes_of
from ccs.model.survivor import Survivor
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.store.reader import Reader
from ccs.store.rows import Row, placement_from_json, unfinished_request_from_row
from ccs.store.tables import attempts, nodes, requests

_SILENT = select(nodes).where(nodes.c.down.is_not(None), nodes.c.drained.is_(None))
_UNCONFIRMED = (
    select(requests, attempts.c.started.label("begun"), attempts.c.placement.label("seats"))
    .add_columns(attempts.c.released.label("given_up"))
    .join(attempts, attempts.c.request_id == requests.c.id)
    .where(
        requests.c.real_state.in_(["failed", "cancelled", "timeout", "running"]),
        or_(requests.c.real_state != "running", requests.c.stopping.is_not(None)),
        attempts.c.number == requests.c.attempt,
    )
)


def survivors(store: Reader, now: Instant, overhead: Seconds = 0) -> list[Survivor]:
    """List the survivors. Drained nodes do not count, nor jobs that a lease has ended."""
    silent_since = {row.name: row.changed or 0 for row in store.connection.rows(_SILENT)}
    if not silent_since:
        return []
    is_recent = or_(
        attempts.c.started + requests.c.duration > now - overhead,
        attempts.c.released.is_(None),
        attempts.c.released >= min(silent_since.values()),
    )
    found = []
    for row in store.connection.rows(_UNCONFIRMED.where(is_recent)):
        job = unfinished_request_from_row(row)
        if row.exit_code is not None and job.current.failure != "node-lost":
            continue
        until = FOREVER if job.terms.is_open_ended else row.begun + row.duration + overhead
        # A node that has been back since the job was given up has killed it.
        names = frozenset(
            name
            for name in nodes_of(placement_from_json(row.seats))
            if name in silent_since and (row.given_up is None or row.given_up >= silent_since[name])
        )
        if names and until > now and not survives_loss(job):
            found.append(Survivor(row.id, row.array_id, names, until))
    return found


def may_live_on(store: Reader, ended: Iterable[Row], now: Instant) -> set[str]:
    """Return the cut-off nodes on which these ended jobs may still run."""
    ids = {job.id for job in ended}
    return {node for it in survivors(store, now) if it.id in ids for node in it.nodes}
