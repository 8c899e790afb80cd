"""Jobs that count as ended, although a node that is cut off may still run them."""

from collections.abc import Iterable

from sqlalchemy import select

from ccs.model.slot import nodes_of
from ccs.model.time import Instant
from ccs.store.reader import Reader
from ccs.store.rows import Row, placement_from_json, progress_from_json
from ccs.store.tables import attempts, nodes

_SILENT = select(nodes.c.name).where(nodes.c.down.is_not(None), nodes.c.drained.is_(None))


def may_live_on(store: Reader, ended: Iterable[Row], now: Instant) -> set[str]:
    """The nodes on which they may. An operator who takes one out answers for it."""
    silent = {row.name for row in store.connection.rows(_SILENT)}
    found: set[str] = set()
    for job in ended if silent else ():
        if job.exit_code is None or progress_from_json(job.progress).failure == "node-lost":
            query = select(attempts.c.placement).where(
                attempts.c.request_id == job.id,
                attempts.c.number == job.attempt,
                attempts.c.started > now - job.duration,
            )
            for attempt in store.connection.rows(query):
                found |= silent.intersection(nodes_of(placement_from_json(attempt.placement)))
    return found
