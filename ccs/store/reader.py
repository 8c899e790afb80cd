"""Queries of the planning store. Each sees one committed state."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import BigInteger, Executable, Select, bindparam, func, literal, or_, select

from ccs.model.charge import Charge
from ccs.model.gpu import GpusOut
from ccs.model.machine import Island, NodeState
from ccs.model.slot import nodes_of
from ccs.model.states import State
from ccs.model.time import Instant
from ccs.store.database import Database
from ccs.store.rows import (
    Row,
    gpus_of,
    node_state_from_row,
    placement_from_json,
    progress_from_json,
    terms_from_json,
)
from ccs.store.search_keys import fold_name, label_digest
from ccs.store.tables import attempts, counters, events, labels, nodes, requests, submissions

UNFINISHED = [state for state in State if not state.is_final]
_ALL = 2**31 - 1
_MOST_VALUES = 900  # An older SQLite takes few more in one statement.
_UNSEEN = NodeState(down="its agent has not connected")

# Built once: building a statement costs more than running it.
_REQUEST = select(requests).where(requests.c.id == bindparam("id"))
_OWNER = (
    select(requests.c.user)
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
_IN_ARRAY = requests.c.array_id == bindparam("id")
_ELEMENTS = select(requests).where(_IN_ARRAY).order_by(requests.c.id)
_ELEMENT = _ELEMENTS.where(requests.c.array_index == bindparam("index"))
_GROUPS = (
    select(
        requests.c.state,
        requests.c.terms,
        func.max(requests.c.promise).label("promise"),
        func.count().label("size"),
        func.min(requests.c.id).label("first_id"),
        func.max(requests.c.id).label("last_id"),
        func.min(requests.c.array_index).label("lowest_index"),
        func.max(requests.c.array_index).label("highest_index"),
        func.min(requests.c.start).label("start"),
        func.max(requests.c.end).label("end"),
    )
    .where(_IN_ARRAY)
    .group_by(requests.c.state, requests.c.terms, requests.c.promise.is_(None))
)
_PROGRESS = select(*requests.c["progress", "ended", "cpus", "gpus", "terms"]).where(
    _IN_ARRAY, requests.c.progress != "{}"
)
_PLACEMENTS = select(requests.c.terms, requests.c.placement).where(_IN_ARRAY).distinct()
_PAGE = select(requests).where(requests.c.id > bindparam("after_id")).limit(bindparam("limit"))
_HOLDING = _PAGE.where(requests.c.real_state == State.RUNNING.value).order_by(requests.c.id)
_FILTERS = {
    "ids": or_(requests.c.id.in_(_IDS), requests.c.array_id.in_(_IDS)),
    "user": requests.c.user == bindparam("user"),
    "ended_after": or_(
        requests.c.state.in_(UNFINISHED), requests.c.end >= bindparam("ended_after")
    ),
    "before_id": requests.c.id < bindparam("before_id"),
    # With LIKE, the wildcards in the text would need escapes.
    "name": func.replace(requests.c.folded_name, bindparam("name"), "") != requests.c.folded_name,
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
        self._rows = connection.rows

    def owner(self, id: int) -> str | None:
        """Return the owner of a request or an array, or None if there is no such id."""
        return next((row.user for row in self._rows(_OWNER, id=id)), None)

    def request(self, id: int) -> Row | None:
        return next(iter(self._rows(_REQUEST, id=id)), None)

    def elements(self, array_id: int, index: int | None = None) -> Sequence[Row]:
        if index is None:
            return self._rows(_ELEMENTS, id=array_id)
        return self._rows(_ELEMENT, id=array_id, index=index)

    def element_groups(self, array_id: int, states: Iterable[State]) -> Sequence[Row]:
        """Count an array's elements, by state, by terms and by whether they have a promise."""
        return self._rows(_in_states(_GROUPS, frozenset(states)), id=array_id)

    def element_progress(self, array_id: int) -> Sequence[Row]:
        """Return what `Progress.held` needs of the elements that have any progress."""
        return self._rows(_PROGRESS, id=array_id)

    def element_nodes(self, array_id: int, state: State, terms: Collection[str]) -> list[str]:
        rows = self._rows(_in_states(_PLACEMENTS, frozenset([state])), id=array_id)
        placements = (placement_from_json(row.placement) for row in rows if row.terms in terms)
        return sorted({node for placement in placements for node in nodes_of(placement)})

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
        """List matching requests in the order of their ids. An empty filter matches all."""
        filters = {
            "ids": list(ids) or None,
            "user": user or None,
            "ended_after": ended_after,
            "before_id": before_id,
            "name": fold_name(name) or None,
        }
        given = {name: value for name, value in filters.items() if value is not None}
        digests = {f"label_{n}": label_digest(*label) for n, label in enumerate(labels)}
        query = _listing(frozenset(states), tuple(given), tuple(digests), newest_first)
        return self._rows(query, after_id=after_id, limit=limit, **given, **digests)

    def these(self, ids: Sequence[int]) -> Sequence[Row]:
        """Return the rows of these ids in any order, leaving out arrays and unknown ids."""
        if len(ids) == 1:
            return self._rows(_REQUEST, id=ids[0])
        return self._rows(_THESE, ids=ids) if ids else ()

    def holding(self, after_id: int = 0, limit: int = _ALL) -> Sequence[Row]:
        """Return the requests that hold nodes now, whatever state they are shown in."""
        return self._rows(_HOLDING, after_id=after_id, limit=limit)

    def unfinished(self) -> dict[str, int]:
        """Count the unfinished requests in each state."""
        state = requests.c.state
        query = select(state, func.count()).where(state.in_(UNFINISHED)).group_by(state)
        return {row[0]: row[1] for row in self._rows(query)}

    def held(self) -> tuple[int, float, int]:
        """Return the CPUs, GPUs and MiB held, without background jobs and jobs in reservations."""
        rows = [row for row in self.holding() if not _borrows(row)]
        return sum(r.cpus for r in rows), sum(map(gpus_of, rows)), sum(r.memory_mib for r in rows)

    def last_node(self, id: int) -> str | None:
        """Return the node on which a job's command runs, or ran last."""
        rows = self._rows(_LAST_PLACEMENT, id=id)
        return nodes_of(placement_from_json(rows[0].placement))[0] if rows else None

    def usage(self, since: Instant) -> Iterator[Charge]:
        """Yield what each finished request has held, as of its end, oldest first.

        A reservation counts for its jobs, and background jobs are free.
        """
        column = requests.c
        query = select(
            column.user, column.account, column.terms, column.progress, column.end
        ).where(column.state.not_in([state.value for state in UNFINISHED]), column.end >= since)
        for row in self._rows(query.order_by(column.end)):
            if (used := progress_from_json(row.progress)).cpu_seconds and not _borrows(row):
                yield Charge(row.user, used.cpu_seconds, row.end, row.account, used.gpu_seconds)

    def failed(self, ids: Collection[int]) -> frozenset[int]:
        """Return the requests and arrays among `ids` of which any part ended without success.

        Purged requests count too, since their success can no longer be known.
        """
        if not ids:
            return frozenset()
        bad = [state for state in State if state.is_final and state is not State.COMPLETED]
        rows = self.requests(states=bad, ids=ids)
        purged = {id for id in ids if self.owner(id) is None and id < self.next_id()}
        return frozenset(id for row in rows for id in (row.id, row.array_id) if id in ids) | purged

    def command(self, id: int) -> bytes:
        """Return the serialized command of an array, or of a request outside any array."""
        return next((row.command for row in self._rows(_COMMAND, id=id)), b"")

    def submitted_with(self, user: str, key: str) -> int | None:
        return next((row.id for row in self._rows(_BY_KEY, user=user, key=key)), None)

    def known_keys(self, user: str, keys: Sequence[str]) -> Iterator[tuple[str, int]]:
        """Yield the idempotency keys that have already made a request, each with its id."""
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
        """Return the number of the `count`-th next event, or the last. Numbers can have gaps."""
        last = self.last_sequence()
        if 0 <= last - sequence <= count:
            return last
        rows = self._rows(_FURTHER, after=sequence, until=last, skip=count - 1)
        return int(rows[0].sequence) if rows else last

    def nodes(self, island: Island) -> dict[str, NodeState]:
        rows = self._rows(select(nodes))
        seen = {row.name: node_state_from_row(row) for row in rows}
        return {node.name: seen.get(node.name, _UNSEEN) for node in island.nodes}

    def out(self, island: Island) -> frozenset[str]:
        """Return the nodes that take no work."""
        names = frozenset(node.name for node in island.nodes)
        return names.difference(name for (name,) in self._rows(_NODES_IN))

    def gpus_out(self) -> GpusOut:
        rows = self._rows(select(nodes).where(nodes.c.gpus_out != "[]"))
        return frozenset((it.name, n) for it in rows for n, _ in node_state_from_row(it).gpus_out)


def _borrows(row: Row) -> bool:
    """Tell whether a job runs inside a reservation or in the background."""
    terms = terms_from_json(row.terms)
    return terms.inside is not None or terms.background


@lru_cache(maxsize=256)
def _listing(
    states: frozenset[State],
    filters: tuple[str, ...],
    label_keys: tuple[str, ...],
    newest_first: bool,
) -> Executable:
    column = requests.c
    query = _PAGE.where(*(_FILTERS[name] for name in filters))
    for key in label_keys:
        sets = select(labels.c.label_set).where(labels.c.label == bindparam(key))
        query = query.where(column.label_set.in_(sets))
    return _in_states(query, states).order_by(column.id.desc() if newest_first else column.id)


@lru_cache(maxsize=256)
def _in_states(query: Select[Any], states: frozenset[State]) -> Select[Any]:
    """Use literals, since a bound list would be expanded at every call."""
    values = [literal(state.value) for state in sorted(states)]
    return query.where(requests.c.state.in_(values)) if states else query
