"""The calls of ccs.v1.IslandService that are not in booking.py, streams.py or top.py."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING

import grpc

from ccs.config.watch import ConfigWatch
from ccs.managers.access import checks, records
from ccs.managers.access.budgets import Budgets
from ccs.managers.access.next_time import next_time
from ccs.managers.access.nodes import describe_nodes
from ccs.managers.access.ownership import not_yours
from ccs.managers.access.planning_link import PlanningLink, unless_error
from ccs.managers.access.streams import output_of
from ccs.model.access import Caller
from ccs.model.errors import Denied, InvalidInput, NotFound, Refused
from ccs.rpc.convert import STATE_FROM_PROTO, duration, seconds_in, timestamp
from ccs.rpc.errors import error_to_proto
from ccs.rpc.internal.agent_pb2 import ListAgentsRequest
from ccs.rpc.internal.planning_pb2 import Reply, UserCall
from ccs.rpc.v1 import island_pb2 as pb
from ccs.rpc.v1.request_pb2 import Command, Record
from ccs.store.reader import UNFINISHED, Reader
from ccs.store.rows import progress_from_json

if TYPE_CHECKING:
    from ccs.rpc.internal.agent_pb2_grpc import FleetAsyncStub

_MOST_HISTORY = 1_000
_MOST_PAGE_BYTES = 3 * 1024 * 1024  # Clients take 4 MiB by default.


@dataclass(frozen=True)
class Api:
    _config: ConfigWatch
    _store: Reader
    _records: records.Records
    _planning: PlanningLink
    _fleet: "FleetAsyncStub"
    _budgets: Budgets

    async def GetRecord(self, request: pb.GetRecordRequest, caller: Caller) -> pb.GetRecordResponse:
        id, row = self._records.find(request.target)
        record = self._records.of(row) if row else self._records.get(id)
        saved = self._store.command(record.array_id or id) if record.user == caller.user else b""
        command = Command.FromString(saved)
        command.ClearField("script")
        command.ClearField("environment")
        node = self._store.last_node(id) if row and row.attempt else None
        return pb.GetRecordResponse(
            record=record,
            history=map(records.event, self._store.history(id, _MOST_HISTORY)),
            command=command if command.directory else None,
            output_path=output_of(row, command, node) if row else b"",
            idle_gpus=progress_from_json(row.progress).idle_gpus(row) if row else 0,
            next_time=next_time(row, self._config.island) if row else (),
        )

    async def ListRecords(
        self, request: pb.ListRecordsRequest, caller: Caller
    ) -> pb.ListRecordsResponse:
        checks.check_filters(request)
        size, last_id = checks.page(request.page_size, request.page_token)
        after_id, before_id = last_id, request.before_id if request.HasField("before_id") else None
        if request.newest_first and last_id:
            after_id, before_id = 0, last_id
        if unknown := set(request.states) - STATE_FROM_PROTO.keys():
            raise InvalidInput(f"This island knows no state numbered {min(unknown)}.")
        states = [STATE_FROM_PROTO[state] for state in request.states]
        states = states or ([] if request.include_finished else UNFINISHED)
        response = pb.ListRecordsResponse(sequence=self._store.last_sequence())
        rows = self._store.requests(
            states=states,
            ids=list(request.ids),
            user=request.user,
            ended_after=seconds_in(request, "ended_after"),
            labels=request.labels.items(),
            name=request.name,
            after_id=after_id,
            before_id=before_id,
            newest_first=request.newest_first,
            limit=size + 1,
        )
        room, now, add = _MOST_PAGE_BYTES, int(time.time()), response.records.add
        folded = None
        for number, row in enumerate(rows):
            if number == size or room < 0:
                response.next_page_token = str(last_id)
                break
            if not (request.fold_arrays and row.array_id):
                self._records.fill(add(), row, now)
                last_id = row.id
            elif row.array_id != folded:  # An array's ids follow each other.
                summaries, ids = self._records.folded(row, states)
                response.records.extend(summaries)
                folded, last_id = row.array_id, ids[0 if request.newest_first else -1]
            room -= len(row.terms) + len(row.placement or "")
        return response

    async def ListStarts(
        self, request: pb.ListStartsRequest, caller: Caller
    ) -> pb.ListStartsResponse:
        return (await self._call(caller, UserCall(list_starts=request))).starts

    async def Explain(self, request: pb.ExplainRequest, caller: Caller) -> pb.ExplainResponse:
        self._records.use_plain_id(request.target)
        reply = await self._call(caller, UserCall(explain=request))
        reply.why.record.CopyFrom(self._records.get(reply.id))
        reply.why.blockers.extend(map(self._records.get, reply.blockers))
        return reply.why

    async def Cancel(self, request: pb.CancelRequest, caller: Caller) -> pb.CancelResponse:
        return pb.CancelResponse(record=await self._change(caller, UserCall(cancel=request)))

    async def Hold(self, request: pb.HoldRequest, caller: Caller) -> pb.HoldResponse:
        return pb.HoldResponse(record=await self._change(caller, UserCall(hold=request)))

    async def Withdraw(self, request: pb.WithdrawRequest, caller: Caller) -> pb.WithdrawResponse:
        checks.check_ids(request.targets)
        outcomes = [pb.WithdrawOutcome() for _ in request.targets]
        calls: dict[int, UserCall] = {}
        for place, target in enumerate(request.targets):
            try:
                id = self._records.resolve(target)
                if not caller.operates and (owner := self._store.owner(id) or "") != caller.user:
                    raise not_yours(id, owner, operators_may=True)
            except (NotFound, Denied) as error:
                outcomes[place].error.CopyFrom(error_to_proto(error))
                continue
            call = calls[place] = UserCall(user=caller.user)
            (call.hold if request.hold else call.cancel).target.id = id
        replies = await self._planning.call_together(list(calls.values()))
        for place, reply in zip(calls, replies, strict=True):
            try:
                outcomes[place].record.CopyFrom(self._records.get(unless_error(reply).id))
            except (InvalidInput, Refused) as error:
                outcomes[place].error.CopyFrom(error_to_proto(error))
        return pb.WithdrawResponse(outcomes=outcomes)

    async def Release(self, request: pb.ReleaseRequest, caller: Caller) -> pb.ReleaseResponse:
        return pb.ReleaseResponse(record=await self._change(caller, UserCall(release=request)))

    async def Signal(self, request: pb.SignalRequest, caller: Caller) -> pb.SignalResponse:
        return pb.SignalResponse(record=await self._change(caller, UserCall(signal=request)))

    async def Confirm(self, request: pb.ConfirmRequest, caller: Caller) -> pb.ConfirmResponse:
        return pb.ConfirmResponse(record=await self._change(caller, UserCall(confirm=request)))

    async def Extend(self, request: pb.ExtendRequest, caller: Caller) -> pb.ExtendResponse:
        checks.check_extend(request)
        return pb.ExtendResponse(record=await self._change(caller, UserCall(extend=request)))

    async def Resize(self, request: pb.ResizeRequest, caller: Caller) -> pb.ResizeResponse:
        checks.check_resize(request)
        return pb.ResizeResponse(record=await self._change(caller, UserCall(resize=request)))

    async def Expedite(self, request: pb.ExpediteRequest, caller: Caller) -> pb.ExpediteResponse:
        checks.check_ids(request.accepted_losses)
        return pb.ExpediteResponse(record=await self._change(caller, UserCall(expedite=request)))

    async def Requeue(self, request: pb.RequeueRequest, caller: Caller) -> pb.RequeueResponse:
        return pb.RequeueResponse(record=await self._change(caller, UserCall(requeue=request)))

    async def DrainNodes(
        self, request: pb.DrainNodesRequest, caller: Caller
    ) -> pb.DrainNodesResponse:
        await self._call(caller, UserCall(drain=request))
        return pb.DrainNodesResponse()

    async def ResumeNodes(
        self, request: pb.ResumeNodesRequest, caller: Caller
    ) -> pb.ResumeNodesResponse:
        await self._call(caller, UserCall(resume=request))
        return pb.ResumeNodesResponse()

    async def GetPlan(self, request: pb.GetPlanRequest, caller: Caller) -> pb.GetPlanResponse:
        return (await self._call(caller, UserCall(plan=request))).plan

    async def ListNodes(self, request: pb.ListNodesRequest, caller: Caller) -> pb.ListNodesResponse:
        size, first = checks.page(request.page_size, request.page_token)
        island, end = self._config.island, first + size
        addresses = await self._addresses() if island.head.addresses else {}
        return pb.ListNodesResponse(
            nodes=describe_nodes(island, island.nodes[first:end], self._store, addresses),
            next_page_token=str(end) if end < len(island.nodes) else "",
        )

    async def GetIsland(self, request: pb.GetIslandRequest, caller: Caller) -> pb.GetIslandResponse:
        island = self._config.island
        return pb.GetIslandResponse(
            name=island.name,
            version=version("ccs-planner"),
            now=timestamp(int(time.time())),
            policy=island.planning.policy,
            kill_grace=duration(island.planning.kill_grace),
            overhead=duration(island.planning.overhead),
            partitions=[
                pb.Partition(
                    name=partition.name,
                    sharing=partition.sharing,
                    topology=partition.topology,
                    default_time=duration(partition.default_time),
                    max_time=duration(partition.max_time),
                    priority=partition.priority,
                    users=sorted(partition.users),
                    accounts=sorted(partition.accounts),
                )
                for partition in island.partitions
            ],
            until=timestamp(island.planning.until),
            licences=island.licences,
            deployments=[deployment.name for deployment in island.deployments],
        )

    async def _call(self, caller: Caller, call: UserCall) -> Reply:
        call.user = caller.user
        return await self._budgets.within(call, self._planning.call)

    async def _change(self, caller: Caller, call: UserCall) -> Record:
        """Make a call that changes its `target`, and return the target's new record."""
        self._records.use_plain_id(getattr(call, call.WhichOneof("what") or "").target)
        return self._records.get((await self._call(caller, call)).id)

    async def _addresses(self) -> Mapping[str, str]:
        """Return the address from which each host's agent has connected."""
        try:
            return (await self._fleet.ListAgents(ListAgentsRequest(), timeout=2)).hosts
        except grpc.aio.AioRpcError:
            return {}
