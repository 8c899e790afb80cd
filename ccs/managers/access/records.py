"""Converts rows of the store to the API's records, with the ordinary slots filled in."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

from ccs.forecast.forecaster import Slotted
from ccs.managers.access.forecasts import Forecasts
from ccs.managers.access.ordinary_slots import OrdinarySlots, Shape
from ccs.model.errors import NotFound
from ccs.model.machine import AgentKind, Island
from ccs.model.slot import Size, nodes_of
from ccs.model.states import State
from ccs.model.time import Instant
from ccs.model.use import GpuTotals
from ccs.rpc.convert import STATE_FROM_PROTO, STATE_TO_PROTO, terms_to_proto, timestamp
from ccs.rpc.v1 import request_pb2 as pb
from ccs.rpc.v1.island_pb2 import Target
from ccs.store.reader import Reader
from ccs.store.rows import Progress, Row, placement_from_json, progress_from_json, terms_from_json

_ARRAY_STATES = (
    State.RUNNING,
    State.TENTATIVE,
    State.PLANNED,
    State.BLOCKED,
    State.HELD,
    State.FAILED,
    State.TIMEOUT,
    State.CANCELLED,
    State.COMPLETED,
)
"""An array is in the first of these states that any of its elements is in."""
_PLANNED = State.PLANNED
_FORECAST = frozenset({State.PLANNED, State.TENTATIVE})
_SMALL = 1_000
"""Rows are cached only if their terms and placement have fewer characters than this."""


class _Stored(NamedTuple):
    """The part of a record that changes only when its row does."""

    record: bytes
    partition: str
    waiting: Slotted | None
    """The input for a forecast, if the request waits with a slot."""


class Records:
    def __init__(
        self, island: Island, store: Reader, slots: OrdinarySlots, forecasts: Forecasts
    ) -> None:
        self._store = store
        self._slots = slots
        self._forecasts = forecasts
        self.configure(island)

    def configure(self, island: Island) -> None:
        homes = {node.partition for node in island.nodes if node.agent is AgentKind.EMULATED}
        self._emulated = {each.name for each in island.partitions if each.home in homes}

    def resolve(self, target: Target) -> int:
        """Return the id of the target request or array, or raise NotFound."""
        if target.HasField("array_index"):
            for row in self._store.elements(target.id, target.array_index):
                return int(row.id)
            raise NotFound(
                f"There is no {target.id}_{target.array_index}. `ccs ls --all` lists all."
            )
        if self._store.owner(target.id) is None:
            raise NotFound(f"There is no request {target.id}. `ccs ls --all` lists all.")
        return target.id

    def use_plain_id(self, target: Target) -> None:
        """Rewrite a target as its request's own id, which is all that other daemons read."""
        target.CopyFrom(Target(id=self.resolve(target)))

    def find(self, target: Target) -> tuple[int, Row | None]:
        """Return the target's id and its row. An array has no row."""
        if not target.HasField("array_index") and (row := self._store.request(target.id)):
            return target.id, row
        id = self.resolve(target)
        return id, self._store.request(id)

    def get(self, id: int) -> pb.Record:
        if row := self._store.request(id):
            return self.of(row)
        with self._store.connection.reading():
            record = self._summary(id, self._store.element_groups(id, ()))
            _add_usage(record, self._store.element_progress(id))
        return record

    def folded(self, element: Row, states: Sequence[State]) -> tuple[list[pb.Record], list[int]]:
        """Return an array's records for a listing, and the first and the last id in them."""
        id, by_partition = element.array_id, defaultdict(list)
        with self._store.connection.reading():
            groups = self._store.element_groups(id, states)
            for group in groups:
                by_partition[_terms(group.terms).demand.partition].append(group)
            records = [self._listed(id, own) for own in by_partition.values()]
        ids = [element.id, *(id for group in groups for id in (group.first_id, group.last_id))]
        return records, [min(ids), max(ids)]

    def _listed(self, id: int, groups: Sequence[Row]) -> pb.Record:
        if sum(group.size for group in groups) == 1:
            return self.get(groups[0].first_id)
        record = self._summary(id, groups)
        for field in ("cpu_seconds", "gpu_seconds", "cpu_time_ms", "peak_memory_mib", "agreement"):
            record.ClearField(field)
        _set_gpu_use(record, ())
        if (state := STATE_FROM_PROTO[record.state]) is State.RUNNING or state.is_final:
            terms = {group.terms for group in groups}
            record.nodes.extend(self._store.element_nodes(id, state, terms))
        return record

    async def new_rows(self, ids: Sequence[int]) -> dict[int, Row]:
        """Return new requests' rows by id, once a forecast covers them. Arrays are left out."""
        rows = self._store.these(ids)
        if waiting := [row.id for row in rows if row.state in _FORECAST]:
            await self._forecasts.include(waiting[0])
        return {row.id: row for row in rows}

    def of(self, row: Row) -> pb.Record:
        record = pb.Record()
        self.fill(record, row, int(time.time()))
        return record

    def fill(self, record: pb.Record, row: Row, now: Instant, *, new: bool = False) -> None:
        """Fill a record from its row, then add its current slot, usage and forecast."""
        read = _stored if len(row.terms) + len(row.placement or "") < _SMALL else _from_row
        stored = read(row)
        record.MergeFromString(stored.record)
        if stored.partition in self._emulated:
            record.emulated = True
        if row.progress != "{}":
            progress = progress_from_json(row.progress)
            record.cpu_seconds, record.gpu_seconds = progress.held(row, int(time.time()))
        cancelled = self._slots.cancelled
        if cancelled and not cancelled.isdisjoint((row.id, row.array_id, record.terms.inside)):
            _show_as_cancelled(record, State(row.state))
            return
        if (asked := stored.waiting) is None:
            return
        if asked.promised is None and row.state == _PLANNED:
            start, shape = self._ordinary_slot(row, now)
            record.start.seconds, record.end.seconds = start, start + shape.length
            _, limit, size = shape
            if size != asked.size or limit != asked.duration:
                record.time_limit.seconds = limit
                record.node_count, record.cpus, record.memory_mib, record.gpus = size
            asked = Slotted(asked.id, asked.user, size, limit, start, *asked[5:])
        forecast, it = self._forecasts.of(asked, now, new=new), record.expected
        it.start.seconds, it.end.seconds, it.earliest.seconds, it.latest.seconds = forecast

    def _ordinary_slot(self, row: Row, now: Instant) -> tuple[Instant, Shape]:
        """Return a job's last published slot. It may be stale, so its start is at least `now`."""
        if (start := self._slots.starts.get(row.id)) is None:
            return max(row.start, now), Shape(row.end - row.start, row.duration, _size(row))
        return max(start, now), self._slots.shapes[row.id]

    def _window(self, group: Row, now: Instant) -> tuple[Instant | None, Instant | None]:
        """Return the first start and the last end in a group of an array's elements."""
        starts, shapes = self._slots.starts, self._slots.shapes
        is_ordinary = group.state == State.PLANNED and group.promise is None
        ids = range(group.first_id, group.last_id + 1) if is_ordinary else ()
        if not (known := [id for id in ids if id in starts]):
            return group.start, group.end
        end = max(max(starts[id], now) + shapes[id].length for id in known)
        return max(min(map(starts.__getitem__, known)), now), end

    def _summary(self, id: int, groups: Sequence[Row]) -> pb.Record:
        """Summarize an array: its first start, its last end, and one element's size."""
        states: Counter[str] = Counter()
        for group in groups:
            states[group.state] += group.size
        state = next(state for state in _ARRAY_STATES if states[state])
        shown = [group for group in groups if group.state == state]
        record = self.get(min(group.first_id for group in shown))
        record.id = id
        for field in ("start", "end", "array_index", "nodes"):
            record.ClearField(field)
        record.index_range.append(min(group.lowest_index for group in groups))
        record.index_range.append(max(group.highest_index for group in groups))
        now = int(time.time())
        slots = [self._window(group, now) for group in groups]
        if starts := [start for start, _ in slots if start is not None]:
            record.start.seconds = min(starts)
        if ends := [end for _, end in slots if end is not None]:
            record.end.seconds = max(ends)
        if record.HasField("expected"):
            last = self.get(max(group.last_id for group in shown)).expected
            record.expected.end.seconds = max(last.end.seconds, record.expected.end.seconds)
        for state in _ARRAY_STATES:
            if states[state]:
                record.elements.add(state=STATE_TO_PROTO[state], count=states[state])
        return record


def _add_usage(summary: pb.Record, begun: Sequence[Row]) -> None:
    progress, now = [progress_from_json(row.progress) for row in begun], int(time.time())
    held = [each.held(row, now) for row, each in zip(begun, progress, strict=True)]
    summary.cpu_seconds = sum(cpu_seconds for cpu_seconds, _ in held)
    summary.gpu_seconds = sum(gpu_seconds for _, gpu_seconds in held)
    if measured := [each for each in progress if each.cpu_time_ms is not None]:
        summary.cpu_time_ms = sum(each.cpu_time_ms or 0 for each in measured)
        summary.peak_memory_mib = max(each.peak_memory_mib or 0 for each in measured)
    _set_gpu_use(summary, progress)
    if agreement := _agreement(summary.terms, STATE_FROM_PROTO[summary.state], progress):
        summary.agreement.CopyFrom(agreement)


def _set_gpu_use(record: pb.Record, progress: Sequence[Progress]) -> None:
    parts = (GpuTotals(*each.gpu_totals) for each in progress if each.gpu_totals)
    totals = reduce(GpuTotals.plus, parts, GpuTotals())
    record.ClearField("mean_gpu_load")
    record.ClearField("peak_gpu_memory_mib")
    record.MergeFrom(
        pb.Record(mean_gpu_load=totals.mean_load, peak_gpu_memory_mib=totals.peak_memory_mib)
    )


def _show_as_cancelled(record: pb.Record, state: State) -> None:
    if state is State.RUNNING:
        record.reason = "it was cancelled, and its end is recorded once the store's disk has room"
    elif not state.is_final:
        record.state = STATE_TO_PROTO[State.CANCELLED]
        record.reason = "that is recorded once the store's disk has room"
        for field in ("start", "end", "promised_start"):
            record.ClearField(field)


def _from_row(row: Row) -> _Stored:
    terms, progress, size = _terms(row.terms), progress_from_json(row.progress), _size(row)
    promised = None if row.promise is None else row.promise + progress.lead
    record = pb.Record(
        id=row.id,
        user=row.user,
        terms=terms,
        state=STATE_TO_PROTO[row.state],
        reason=row.reason,
        node_count=size.nodes,
        cpus=size.cpus,
        memory_mib=size.memory_mib,
        gpus=size.gpus,
        nodes=_nodes(row),
        attempt=row.attempt,
        exit_code=row.exit_code,
        array_id=row.array_id,
        array_index=row.array_index,
        extended=progress.extensions,
        preemptible=progress.preemptible or terms.background,
        borrowed=progress.borrowed,
        urgent_by=progress.urgent_by,
        agreement=_agreement(terms, row.state, [progress]),
        cpu_time_ms=progress.cpu_time_ms,
        peak_memory_mib=progress.peak_memory_mib,
        failure=(row.state == State.FAILED and progress.failure) or "",
    )
    for field, seconds in (  # In place, which is quicker than making each and copying it.
        ("submitted", row.submitted),
        ("start", row.start),
        ("end", row.end),
        ("promised_start", promised),
        ("time_limit", row.duration),
        ("lapses", progress.lapses if row.state == State.TENTATIVE else None),
        ("used", progress.used if terms.restartable else None),
    ):
        if seconds is not None:
            getattr(record, field).seconds = seconds
    if progress.gpu_totals:
        _set_gpu_use(record, [progress])
    waiting = None
    if row.state in _FORECAST and row.start is not None:
        ready, is_job = terms.at.seconds or terms.not_before.seconds, terms.kind == pb.KIND_JOB
        if row.real_state == State.RUNNING:  # Its nodes are being deployed, or it has begun.
            ready = row.start
        has_conditions = bool(
            terms.after or terms.after_any or terms.after_failure or terms.inside or progress.lapses
        )
        times = row.duration, row.start, promised, ready
        waiting = Slotted(row.id, row.user, size, *times, is_job, has_conditions)
    return _Stored(record.SerializeToString(), terms.demand.partition, waiting)


_stored = lru_cache(maxsize=16_384)(_from_row)


def _size(row: Row) -> Size:
    return Size(row.nodes, row.cpus, row.memory_mib, row.gpus)


def _agreement(terms: pb.Terms, state: str, progress: list[Progress]) -> pb.Agreement | None:
    if not (terms.HasField("deadline") and State(state).is_final):
        return None
    breach = next((each.breach for each in progress if each.breach), "")
    if state == State.CANCELLED and not breach:
        return None  # Its owner has withdrawn it.
    return pb.Agreement(met=not breach, cause=breach)


def _nodes(row: Row) -> list[str]:
    """Return a started request's nodes. Before the start, a placement can still change."""
    begun = row.state == State.RUNNING or State(row.state).is_final
    return nodes_of(placement_from_json(row.placement)) if begun else []


def event(row: Row) -> pb.Event:
    return pb.Event(
        sequence=row.sequence,
        request_id=row.request_id,
        array_id=row.array_id,
        time=timestamp(row.at),
        what=row.what,
        state=STATE_TO_PROTO[row.state],
        text=row.text,
        cause=row.cause,
    )


@lru_cache(maxsize=4096)
def _terms(text: str) -> pb.Terms:
    return terms_to_proto(terms_from_json(text))
