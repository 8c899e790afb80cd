"""The calls of ccs.v1.IslandService that tell what jobs use. None of them asks the planner."""

import asyncio
import heapq
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import grpc

from ccs.managers.access import checks
from ccs.managers.access.ordinary_slots import OrdinarySlots
from ccs.managers.access.records import Records
from ccs.model.access import Caller
from ccs.model.errors import InvalidInput
from ccs.model.states import State
from ccs.model.use import MOST_POINTS, History, Point, over_nodes
from ccs.rpc.convert import duration, timestamp
from ccs.rpc.internal import work_pb2 as work
from ccs.rpc.internal.agent_pb2 import ListUsesRequest
from ccs.rpc.use import point_from_proto
from ccs.rpc.v1 import island_pb2 as pb
from ccs.rpc.v1.request_pb2 import KIND_JOB, STATE_PLANNED, Record
from ccs.store.promised_starts import first_promised
from ccs.store.reader import Reader
from ccs.store.rows import progress_from_json

if TYPE_CHECKING:
    from ccs.rpc.internal.agent_pb2_grpc import FleetAsyncStub

_FLEET_SECONDS = 10
_NEW_SECONDS, _ORDER_SECONDS = 2, 0.1
_MOST_PAGE_BYTES = 3 * 1024 * 1024
_MOST_HISTORY_NODES = 16
_NEXT, _CANDIDATES = 5, 25
"""The forecast may change the order of the first slots, so more are read than are told."""
_MOST_ROWS_OF_A_USER = 1_000


@dataclass(frozen=True)
class TopCalls:
    _store: Reader
    _records: Records
    _slots: OrdinarySlots
    _fleet: "FleetAsyncStub"

    async def GetTop(self, request: pb.GetTopRequest, caller: Caller) -> pb.GetTopResponse:
        response = self._running(request)
        if not (request.page_token or request.ids):
            response.next.extend(self._next(request.user))
        jobs = [job for job in response.running if not job.record.emulated]
        await self._measure(jobs)
        # The store can show a start before the machine manager has got the order.
        since = time.time() - _NEW_SECONDS
        if new := [it for it in jobs if not it.measured_nodes and it.record.start.seconds > since]:
            await asyncio.sleep(_ORDER_SECONDS)
            await self._measure(new)
        return response

    async def GetUseHistory(
        self, request: pb.GetUseHistoryRequest, caller: Caller
    ) -> pb.GetUseHistoryResponse:
        id, row = self._records.find(request.target)
        if row is None:
            raise InvalidInput(f"{id} is an array. Name one of its elements, as in {id}_1.")
        record = self._records.of(row)
        attempt = work.Attempt(id=id, number=record.attempt)
        nodes = [] if record.emulated else record.nodes[:_MOST_HISTORY_NODES]
        uses = await self._ask(ListUsesRequest(nodes=nodes, attempts=[attempt], history=True))
        if not (uses := _one_a_node(uses, record)):
            return pb.GetUseHistoryResponse()
        step = max(max(use.step for use in uses), 1)
        return pb.GetUseHistoryResponse(
            samples=map(_sample, _added_up(uses, step)),
            step=duration(step),
            measured_nodes=len(uses),
            gpu_memory_mib=sum(use.gpu_memory_mib for use in uses),
        )

    def _running(self, request: pb.GetTopRequest) -> pb.GetTopResponse:
        checks.check_ids(request.ids)
        size, last_id = checks.page(request.page_size, request.page_token)
        rows = self._store.requests(
            states=[State.RUNNING],
            ids=list(request.ids),
            user=request.user,
            after_id=last_id,
            limit=size + 1,
        )
        response, room = pb.GetTopResponse(), _MOST_PAGE_BYTES
        for number, row in enumerate(rows):
            if number == size or room < 0:
                response.next_page_token = str(last_id)
                break
            last_id, room = row.id, room - len(row.terms) - len(row.placement or "")
            if (record := self._records.of(row)).terms.kind == KIND_JOB:
                idle_gpus = progress_from_json(row.progress).idle_gpus(row)
                response.running.add(record=record, idle_gpus=idle_gpus)
        return response

    def _next(self, user: str) -> list[Record]:
        starts = self._slots.starts
        ids: Iterable[int] = starts
        if user:
            own = self._store.requests(
                states=[State.PLANNED], user=user, limit=_MOST_ROWS_OF_A_USER
            )
            ids = (row.id for row in own if row.id in starts)
        ordinary = self._store.these(heapq.nsmallest(_CANDIDATES, ids, key=starts.__getitem__))
        rows = {row.id: row for row in (*first_promised(self._store, user, _CANDIDATES), *ordinary)}
        waiting = (it for it in map(self._records.of, rows.values()) if it.state == STATE_PLANNED)
        return sorted(waiting, key=lambda it: (_probable_start(it), it.id))[:_NEXT]

    async def _measure(self, jobs: Sequence[pb.RunningJob]) -> None:
        records = [job.record for job in jobs]
        query = ListUsesRequest(
            nodes=dict.fromkeys(node for record in records for node in record.nodes),
            attempts=(work.Attempt(id=record.id, number=record.attempt) for record in records),
        )
        by_id = defaultdict(list)
        for use in await self._ask(query):
            by_id[use.attempt.id].append(use)
        for job in jobs:
            if uses := _one_a_node(by_id[job.record.id], job.record):
                points = [point_from_proto(use.points[-1], use.gpus) for use in uses]
                job.sample.CopyFrom(_sample(over_nodes(points)))
                job.measured_nodes = len(uses)
                job.gpu_memory_mib = sum(use.gpu_memory_mib for use in uses)

    async def _ask(self, query: ListUsesRequest) -> Sequence[work.Use]:
        """While the machine manager is away, the jobs are still listed, without figures."""
        if not query.nodes:
            return ()
        try:
            return (await self._fleet.ListUses(query, timeout=_FLEET_SECONDS)).uses
        except grpc.aio.AioRpcError:
            return ()


def _one_a_node(uses: Iterable[work.Use], record: Record) -> list[work.Use]:
    """A host can speak only for the jobs that run on it."""
    nodes = set(record.nodes)
    return list({use.node: use for use in uses if use.points and use.node in nodes}.values())


def _added_up(uses: Sequence[work.Use], step: int) -> list[Point]:
    """Leave out the times for which a node has no figures, which would look like a drop in use."""
    by_time = defaultdict(list)
    for use in uses:
        for point in History(step, map(point_from_proto, use.points[-MOST_POINTS:])).points:
            by_time[point.time].append(point._replace(weight=use.gpus))
    return [over_nodes(points) for points in by_time.values() if len(points) == len(uses)]


def _probable_start(record: Record) -> int:
    probable = record.expected.start.seconds or record.start.seconds
    return min(probable, record.promised_start.seconds or probable)


def _sample(point: Point) -> pb.Sample:
    return pb.Sample(
        time=timestamp(point.time),
        cpus_used=round(point.cpus, 2),
        memory_used_mib=point.memory_mib,
        gpu_load=None if point.gpu_load is None else round(point.gpu_load, 1),
        gpu_memory_used_mib=point.gpu_memory_mib,
    )
