"""Questions to the store. Each sees one committed state."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache

from sqlalchemy import BigInteger, Executable, bindparam, func, literal, or_, select

from ccs.model.machine import Island, NodeState
from ccs.model.slot import nodes_of
from ccs.model.states import State
from ccs.model.time import Instant
from ccs.store.database import Database
from ccs.store.rows import (
    Row,
    labels_pattern,
    placement_from_json,
    progress_from_json,
    terms_from_json,
)
from ccs.store.tables import attempts, counters, events, nodes, requests, submissions

UNFINISHED = [state for state in State if not state.is_final]
_ALL = 2**31 - 1
_MOST_VALUES = 900  # In one statement of an older SQLite.
_UNSEEN = NodeState(down="its agent has not connected")

# Built once: building a statement costs more than running it.
_REQUEST = select(requests).where(requests.c.id == bindparam("id"))
_EXISTS = (
    select(requests.c.id)
    .where(or_(requests.c.id == bindparam("id"), requests.c.array_id == bindparam("id")))
    .limit(1)
)
_COMMAND = select(submissions.c.command).where(submissions.c.id == bindparam("id"))
_LAST_PLACEMENT = (
    select(attempts.c.placement)
    .where(attempts.c.request_id == bindparam("id"))
    .order_by(attempts.c.number.desc())
    .limit(1)
)
_HISTORY = (
    select(events)
    .where(events.c.request_id == bindparam("id"))
    .order_by(events.c.sequence.desc())
    .limit(bindparam("limit"))
)
_EVENTS = (
    select(events)
    .where(events.c.sequence > bindparam("after"), events.c.sequence <= bindparam("until"))
    .order_by(events.c.sequence)
)
_IDS = bindparam("ids", expanding=True, type_=BigInteger)
_EVENTS_OF = _EVENTS.where(or_(events.c.request_id.in_(_IDS), events.c.array_id.in_(_IDS)))
_THESE = select(requests).where(requests.c.id.in_(_IDS))
_ELEMENTS = select(requests).where(requests.c.array_id == bindparam("id")).order_by(requests.c.id)
_ELEMENT = _ELEMENTS.where(requests.c.array_index == bindparam("index"))
_PAGE = select(requests).where(requests.c.id > bindparam("after_id")).limit(bindparam("limit"))
_HOLDING = _PAGE.where(requests.c.real_state == State.RUNNING.value).order_by(requests.c.id)
_FILTERS = {
    "ids": or_(requests.c.id.in_(_IDS), requests.c.array_id.in_(_IDS)),
    "user": requests.c.user == bindparam("user"),
    "ended_after": or_(
        requests.c.state.in_(UNFINISHED), requests.c.end >= bindparam("ended_after")
    ),
    "before_id": requests.c.id < bindparam("before_id"),
}
_NODES_IN = select(nodes.c.name).where(
    nodes.c.down.is_(None), nodes.c.drained.is_(None), nodes.c.unwell.is_(None)
)
_FURTHER = _EVENTS.with_only_columns(events.c.sequence).offset(bindparam("skip")).limit(1)
_COUNTER = select(counters.c.value).where(counters.c.name == bindparam("name"))
_BY_KEY = select(submissions.c.id).where(
    submissions.c.user == bindparam("user"), submissions.c.key == bindparam("key")
)
_BY_KEYS = select(submissions.c.key, submissions.c.id).where(
    submissions.c.user == bindparam("user"),
    submissions.c.key.in_(bindparam("keys", expanding=True)),
)


class Reader:
    def __init__(self, connection: Database) -> None:
        self.connection = connection

    def exists(self, id: int) -> bool:
        """As a request or as an array."""
        return bool(self._rows(_EXISTS, id=id))

    def request(self, id: int) -> Row | None:
        return next(iter(self._rows(_REQUEST, id=id)), None)

    def elements(self, array_id: int, index: int | None = None) -> Sequence[Row]:
        if index is None:
            return self._rows(_ELEMENTS, id=array_id)
        return self._rows(_ELEMENT, id=array_id, index=index)

    def requests(
        self,
        *,
        states: Iterable[State] = (),
        ids: Collection[int] = (),
        user: str = "",
        ended_after: Instant | None = None,
        labels: Iterable[tuple[str, str]] = (),
        name: str = "",
        after_id: int = 0,
        before_id: int | None = None,
        newest_first: bool = False,
        limit: int = _ALL,
    ) -> Sequence[Row]:
        """In the order of their ids. An empty filter lets everything through."""
        patterns = [labels_pattern(*label) for label in labels]
        patterns += [_name_pattern(name)] if name else []
        filters = {
            "ids": list(ids) or None,
            "user": user or None,
            "ended_after": ended_after,
            "before_id": before_id,
        }
        given = {name: value for name, value in filters.items() if value is not None}
        query = _listing(frozenset(states), tuple(given), len(patterns), newest_first)
        given |= {f"pattern_{number}": pattern for number, pattern in enumerate(patterns)}
        return self._rows(query, after_id=after_id, limit=limit, **given)

    def these(self, ids: Sequence[int]) -> Sequence[Row]:
        """Those that exist and are no arrays, in any order."""
        if len(ids) == 1:
            return self._rows(_REQUEST, id=ids[0])
        return self._rows(_THESE, ids=ids) if ids else ()

    def holding(self, after_id: int = 0, limit: int = _ALL) -> Sequence[Row]:
        """All that has nodes now, whatever state it is shown in."""
        return self._rows(_HOLDING, after_id=after_id, limit=limit)

    def unfinished(self) -> dict[str, int]:
        """How many there are in each state."""
        state = requests.c.state
        query = select(state, func.count()).where(state.in_(UNFINISHED)).group_by(state)
        return {row[0]: row[1] for row in self._rows(query)}

    def held(self) -> tuple[int, int, int]:
        """CPUs, GPUs and MiB. A reservation counts for its jobs, and background jobs borrow."""
        cpus = gpus = memory_mib = 0
        for row in self.holding():
            terms = terms_from_json(row.terms)
            if terms.inside is None and not terms.background:
                cpus, gpus, memory_mib = (
                    cpus + row.cpus,
                    gpus + row.gpus,
                    memory_mib + row.memory_mib,
                )
        return cpus, gpus, memory_mib

    def last_node(self, id: int) -> str | None:
        """Where a job's command runs, or ran last."""
        rows = self._rows(_LAST_PLACEMENT, id=id)
        return nodes_of(placement_from_json(rows[0].placement))[0] if rows else None

    def usage(self, since: Instant) -> Iterator[tuple[str, int, Instant]]:
        """User, CPU seconds and end of what has finished, oldest first.

        A reservation counts for its jobs, and background jobs are free.
        """
        column = requests.c
        query = select(column.user, column.terms, column.progress, column.end).where(
            column.state.not_in([state.value for state in UNFINISHED]), column.end >= since
        )
        for row in self._rows(query.order_by(column.end)):
            terms, used = terms_from_json(row.terms), progress_from_json(row.progress).cpu_seconds
            if used and terms.inside is None and not terms.background:
                yield row.user, used, row.end

    def failed(self, ids: Collection[int]) -> frozenset[int]:
        """Those of these requests and arrays that have ended, in whole or part, without success.

        What has been purged counts too, since nobody knows any more that it had success.
        """
        if not ids:
            return frozenset()
        bad = [state for state in State if state.is_final and state is not State.COMPLETED]
        rows = self.requests(states=bad, ids=ids)
        purged = {id for id in ids if not self.exists(id) and id < self.next_id()}
        return frozenset(id for row in rows for id in (row.id, row.array_id) if id in ids) | purged

    def command(self, id: int) -> bytes:
        """Of a request that is in no array, or of an array."""
        return next((row.command for row in self._rows(_COMMAND, id=id)), b"")

    def submitted_with(self, user: str, key: str) -> int | None:
        return next((row.id for row in self._rows(_BY_KEY, user=user, key=key)), None)

    def known_keys(self, user: str, keys: Sequence[str]) -> Iterator[tuple[str, int]]:
        """Those of these idempotency keys that have made a request, each with its id."""
        for first in range(0, len(keys), _MOST_VALUES):
            yield from self._rows(_BY_KEYS, user=user, keys=keys[first : first + _MOST_VALUES])

    def history(self, id: int, limit: int) -> Sequence[Row]:
        return self._rows(_HISTORY, id=id, limit=limit)[::-1]

    def events(self, after: int, until: int, ids: Collection[int]) -> Sequence[Row]:
        if ids:
            return self._rows(_EVENTS_OF, after=after, until=until, ids=list(ids))
        return self._rows(_EVENTS, after=after, until=until)

    def next_id(self) -> int:
        return int(self._rows(_COUNTER, name="id")[0].value)

    def last_sequence(self) -> int:
        return int(self._rows(_COUNTER, name="sequence")[0].value) - 1

    def sequence_after(self, sequence: int, count: int) -> int:
        """That of the event so many further on, or the last. Restores and purges leave gaps."""
        last = self.last_sequence()
        if 0 <= last - sequence <= count:
            return last
        rows = self._rows(_FURTHER, after=sequence, until=last, skip=count - 1)
        return int(rows[0].sequence) if rows else last

    def nodes(self, island: Island) -> dict[str, NodeState]:
        rows = self._rows(select(nodes))
        seen = {
            row.name: NodeState(row.down, row.deployed, row.drained, row.unwell) for row in rows
        }
        return {node.name: seen.get(node.name, _UNSEEN) for node in island.nodes}

    def out(self, island: Island) -> frozenset[str]:
        """The nodes that take no work."""
        names = frozenset(node.name for node in island.nodes)
        return names.difference(name for (name,) in self._rows(_NODES_IN))

    def _rows(self, query: Executable, **values: object) -> Sequence[Row]:
        return self.connection.rows(query, **values)


@lru_cache(maxsize=256)
def _listing(
    states: frozenset[State], filters: tuple[str, ...], patterns: int, newest_first: bool
) -> Executable:
    column = requests.c
    query = _PAGE.where(
        *(_FILTERS[name] for name in filters),
        *(column.terms.regexp_match(bindparam(f"pattern_{number}")) for number in range(patterns)),
    )
    if states:  # Each by itself, since a list would be expanded anew at every call.
        query = query.where(column.state.in_([literal(state.value) for state in sorted(states)]))
    return query.order_by(column.id.desc() if newest_first else column.id)


def _name_pattern(part: str) -> str:
    """A regular expression for stored terms that have this in their name."""
    return rf'(?i)[{{ ]"name": "(?:[^"\\]|\\u.{{4}}|\\[^u])*{re.escape(json.dumps(part)[1:-1])}'
