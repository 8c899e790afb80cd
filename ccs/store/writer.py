"""Commits the decisions of a cycle, in one transaction."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from operator import eq
from typing import Any, NamedTuple

from sqlalchemy import Dialect, UpdateBase, bindparam, delete, exists, insert, select, update

from ccs.engine.events import Decisions
from ccs.model.machine import NodeState
from ccs.model.time import Instant
from ccs.store.database import Database
from ccs.store.reader import Reader
from ccs.store.rows import request_to_row
from ccs.store.search_keys import label_digest, label_set_digest
from ccs.store.tables import attempts, counters, events, labels, nodes, requests, submissions


class Submission(NamedTuple):
    id: int
    user: str
    key: str | None
    command: bytes
    retry_of: int | None = None


_NEW_SUBMISSION = insert(submissions)
_NEW_REQUEST = insert(requests)
_CHANGE_REQUEST = update(requests).where(requests.c.id == bindparam("which"))
_LABEL = [bindparam(column.name, type_=column.type) for column in labels.c]
_NEW_LABEL = insert(labels).from_select(
    list(labels.c), select(*_LABEL).where(~exists().where(*map(eq, labels.c, _LABEL)))
)
_NEW_ATTEMPT = insert(attempts)
_END_ATTEMPT = update(attempts).where(
    attempts.c.request_id == bindparam("id"),
    attempts.c.number == bindparam("which"),
    attempts.c.released.is_(None),
)
_NEW_EVENT = insert(events)
_OLD_NODE = delete(nodes).where(nodes.c.name == bindparam("which"))
_NEW_NODE = insert(nodes)
_COUNT = update(counters).where(counters.c.name == bindparam("which"))


class Writer(Reader):
    """Writes the planning store. Replace it after a failed commit, which may have been stored."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._next_id = self.next_id()
        self._sequence = self.last_sequence() + 1

    def commit(
        self, decisions: Decisions, submitted: Sequence[Submission], next_id: int, now: Instant
    ) -> None:
        """Store a cycle's decisions atomically. They are on disk when this returns."""
        if not (decisions.changed or decisions.nodes):
            return
        sequence = self._sequence + len(decisions.notes)
        with self.connection.writing():
            self._run(_NEW_SUBMISSION, (submission._asdict() for submission in submitted))
            self._write_requests(decisions)
            self._write_labels({request.terms.labels for request in decisions.changed.values()})
            self._write_history(decisions, now)
            self._write_nodes(decisions.nodes, now)
            values = {"id": next_id, "sequence": sequence}
            self._run(_COUNT, ({"which": name, "value": n} for name, n in values.items()))
        self._next_id, self._sequence = next_id, sequence

    def _write_requests(self, decisions: Decisions) -> None:
        new, old = [], []
        for id, request in decisions.changed.items():
            row = request_to_row(request)
            if id >= self._next_id:
                new.append(row)
            else:
                row["which"] = row.pop("id")
                old.append(row)
        self._run(_NEW_REQUEST, new)
        self._run(_CHANGE_REQUEST, old)

    def _write_labels(self, sets: Iterable[frozenset[tuple[str, str]]]) -> None:
        rows = (
            {"label_set": digest, "label": label_digest(*label)}
            for members in filter(None, sets)
            for digest in [label_set_digest(members)]
            for label in members
        )
        self._run(_NEW_LABEL, rows)

    def _write_nodes(self, states: Mapping[str, NodeState], now: Instant) -> None:
        self._run(_OLD_NODE, ({"which": name} for name in states))
        rows = (
            {"name": name, "changed": now, **asdict(state), "gpus_out": json.dumps(state.gpus_out)}
            for name, state in states.items()
        )
        self._run(_NEW_NODE, rows)

    def _write_history(self, decisions: Decisions, now: Instant) -> None:
        ended = (
            {"id": id, "which": number, "released": now}
            for id, number, chore in decisions.forgets
            if not chore
        )
        self._run(_END_ATTEMPT, ended)
        begun = (
            {
                "request_id": job.id,
                "number": job.attempt,
                "started": job.started,
                "placement": json.dumps(job.placement),
            }
            for job, *_ in decisions.starts
        )
        self._run(_NEW_ATTEMPT, begun)
        notes = (
            note._asdict()
            | {"sequence": sequence, "array_id": decisions.changed[note.request_id].array_id}
            for sequence, note in enumerate(decisions.notes, self._sequence)
        )
        self._run(_NEW_EVENT, notes)

    def _run(self, statement: UpdateBase, rows: Iterable[Mapping[str, object]]) -> None:
        """Pass rows straight to the driver. SQLAlchemy takes longer per row than SQLite does."""
        if listed := list(rows):
            with self.connection.writing() as connection:
                text, arrange = _compile(statement, connection.dialect, tuple(listed[0]))
                connection.exec_driver_sql(text, list(map(arrange, listed)))


@lru_cache(maxsize=32)
def _compile(
    statement: UpdateBase, dialect: Dialect, keys: tuple[str, ...]
) -> tuple[str, Callable[[Mapping[str, object]], Any]]:
    """Return the SQL, and a function from a row to its parameters. No types are converted."""
    compiled = statement.compile(dialect=dialect, column_keys=list(keys))
    if order := compiled.positiontup:
        return compiled.string, lambda row: tuple(map(row.__getitem__, order))
    return compiled.string, dict
