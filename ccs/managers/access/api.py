"""ccs.v1.IslandService. protos/ccs/v1 says what each call does."""

import os
import pwd
import time
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace
from importlib.metadata import version

from ccs.managers.access import checks, records
from ccs.managers.access.nodes import describe_nodes
from ccs.managers.access.planning import PlanningLink, unless_error
from ccs.managers.access.recurrence import starts_of
from ccs.managers.access.streams import Streams, command_of, output_file
from ccs.model.errors import InvalidInput, NotFound, Refused
from ccs.model.machine import Island
from ccs.model.states import State
from ccs.model.terms import Kind
from ccs.rpc.convert import (
    STATE_FROM_PROTO,
    duration,
    seconds_in,
    terms_from_proto,
    terms_to_proto,
    timestamp,
)
from ccs.rpc.internal.planning_pb2 import Reply, UserCall
from ccs.rpc.v1 import island_pb2 as pb
from ccs.rpc.v1.island_pb2_grpc import IslandServiceServicer
from ccs.rpc.v1.request_pb2 import Command, Record, Terms
from ccs.store.reader import UNFINISHED, Reader
from ccs.store.rows import terms_from_json

_MOST_HISTORY = 1_000
_MOST_PAGE_BYTES = 3 * 1024 * 1024  # Clients take 4 MiB by default.


class Api(IslandServiceServicer):
    def __init__(
        self,
        island: Island,
        store: Reader,
        known: records.Records,
        planning: PlanningLink,
        streams: Streams,
    ) -> None:
        self._island = island
        self._store = store
        self._records = known
        self._planning = planning
        self._streams = streams
        self._user = _owner()
        self._gpus = Counter(
            name
            for node in island.nodes
            for name in (node.partition, *node.also_in)
            for _ in node.gpus
        )

    async def Submit(self, request: pb.SubmitRequest, context: object) -> pb.SubmitResponse:
        starts = self._admit(request)
        reply = await self._call(UserCall(submit=request, starts=starts))
        record = self._records.get(reply.id)
        gpus = self._gpus[record.terms.demand.partition]
        return pb.SubmitResponse(record=record, repeated=reply.repeated, partition_gpus=gpus)

    async def Rehearse(self, request: pb.RehearseRequest, context: object) -> pb.RehearseResponse:
        starts = self._admit(request.submit)
        reply = await self._call(UserCall(rehearse=request.submit, starts=starts))
        for loss in reply.losses:
            loss.record.CopyFrom(self._records.get(loss.record.id))
        return pb.RehearseResponse(losses=reply.losses)

    async def ListOffers(
        self, request: pb.ListOffersRequest, context: object
    ) -> pb.ListOffersResponse:
        terms_from_proto(request.terms)
        self._check_parents(request.terms)
        return pb.ListOffersResponse(offers=(await self._call(UserCall(offers=request))).offers)

    async def GetRecord(
        self, request: pb.GetRecordRequest, context: object
    ) -> pb.GetRecordResponse:
        id = self._records.resolve(request.target)
        row = self._store.request(id)
        command = Command.FromString(self._store.command(row.array_id or id if row else id))
        command.ClearField("script")
        command.ClearField("environment")
        return pb.GetRecordResponse(
            record=self._records.of(row) if row else self._records.get(id),
            history=map(records.event, self._store.history(id, _MOST_HISTORY)),
            command=command if command.directory else None,
            output_path=output_file(row, command) if row else b"",
        )

    async def ListRecords(
        self, request: pb.ListRecordsRequest, context: object
    ) -> pb.ListRecordsResponse:
        checks.check_ids(request.ids)
        size, after_id = checks.page(request.page_size, request.page_token)
        if unknown := set(request.states) - STATE_FROM_PROTO.keys():
            raise InvalidInput(f"This island knows no state numbered {min(unknown)}.")
        states = [STATE_FROM_PROTO[state] for state in request.states]
        response = pb.ListRecordsResponse(sequence=self._store.last_sequence())
        rows = self._store.requests(
            states=states or ([] if request.include_finished else UNFINISHED),
            ids=list(request.ids),
            user=request.user,
            ended_after=seconds_in(request, "ended_after"),
            labels=request.labels.items(),
            after_id=after_id,
            limit=size + 1,
        )
        room = _MOST_PAGE_BYTES
        for row in rows:
            if len(response.records) == size or room < 0:
                response.next_page_token = str(response.records[-1].id)
                break
            response.records.append(self._records.of(row))
            room -= len(row.terms) + len(row.placement or "")
        return response

    async def Explain(self, request: pb.ExplainRequest, context: object) -> pb.ExplainResponse:
        reply = await self._call(
            UserCall(explain=pb.ExplainRequest(target=self._id(request.target)))
        )
        reply.why.record.CopyFrom(self._records.get(reply.id))
        reply.why.blockers.extend(map(self._records.get, reply.blockers))
        return reply.why

    async def Cancel(self, request: pb.CancelRequest, context: object) -> pb.CancelResponse:
        call = UserCall(cancel=pb.CancelRequest(target=self._id(request.target)))
        return pb.CancelResponse(record=await self._change(call))

    async def Hold(self, request: pb.HoldRequest, context: object) -> pb.HoldResponse:
        call = UserCall(hold=pb.HoldRequest(target=self._id(request.target)))
        return pb.HoldResponse(record=await self._change(call))

    async def Withdraw(self, request: pb.WithdrawRequest, context: object) -> pb.WithdrawResponse:
        checks.check_ids(request.targets)
        outcomes = [pb.Withdrawal() for _ in request.targets]
        calls: dict[int, UserCall] = {}
        for place, target in enumerate(request.targets):
            try:
                id = self._records.resolve(target)
            except NotFound as error:
                outcomes[place].not_found = str(error)
            else:
                call = calls[place] = UserCall(user=self._user)
                (call.hold if request.hold else call.cancel).target.id = id
        replies = await self._planning.call_together(list(calls.values()))
        for place, reply in zip(calls, replies, strict=True):
            try:
                outcomes[place].record.CopyFrom(self._records.get(unless_error(reply).id))
            except NotFound as error:
                outcomes[place].not_found = str(error)
            except (InvalidInput, Refused) as error:
                outcomes[place].refused = str(error)
        return pb.WithdrawResponse(withdrawals=outcomes)

    async def Release(self, request: pb.ReleaseRequest, context: object) -> pb.ReleaseResponse:
        call = UserCall(release=pb.ReleaseRequest(target=self._id(request.target)))
        return pb.ReleaseResponse(record=await self._change(call))

    async def Alter(self, request: pb.AlterRequest, context: object) -> pb.AlterResponse:
        checks.check_alter(request)
        self._check_parents(request.terms)
        request.target.CopyFrom(self._id(request.target))
        return pb.AlterResponse(record=await self._change(UserCall(alter=request)))

    async def Signal(self, request: pb.SignalRequest, context: object) -> pb.SignalResponse:
        request.target.CopyFrom(self._id(request.target))
        return pb.SignalResponse(record=await self._change(UserCall(signal=request)))

    async def Confirm(self, request: pb.ConfirmRequest, context: object) -> pb.ConfirmResponse:
        call = UserCall(confirm=pb.ConfirmRequest(target=self._id(request.target)))
        return pb.ConfirmResponse(record=await self._change(call))

    async def Extend(self, request: pb.ExtendRequest, context: object) -> pb.ExtendResponse:
        checks.check_extend(request)
        request.target.CopyFrom(self._id(request.target))
        return pb.ExtendResponse(record=await self._change(UserCall(extend=request)))

    async def Resize(self, request: pb.ResizeRequest, context: object) -> pb.ResizeResponse:
        checks.check_resize(request)
        request.target.CopyFrom(self._id(request.target))
        return pb.ResizeResponse(record=await self._change(UserCall(resize=request)))

    async def Requeue(self, request: pb.RequeueRequest, context: object) -> pb.RequeueResponse:
        request.target.CopyFrom(self._id(request.target))
        return pb.RequeueResponse(record=await self._change(UserCall(requeue=request)))

    async def DrainNodes(
        self, request: pb.DrainNodesRequest, context: object
    ) -> pb.DrainNodesResponse:
        await self._call(UserCall(drain=request))
        return pb.DrainNodesResponse()

    async def ResumeNodes(
        self, request: pb.ResumeNodesRequest, context: object
    ) -> pb.ResumeNodesResponse:
        await self._call(UserCall(resume=request))
        return pb.ResumeNodesResponse()

    async def Retry(self, request: pb.RetryRequest, context: object) -> pb.RetryResponse:
        submit = self._again(self._records.resolve(request.target), request.only_failed)
        submit.idempotency_key = request.idempotency_key
        return pb.RetryResponse(record=(await self.Submit(submit, context)).record)

    async def WatchEvents(
        self, request: pb.WatchEventsRequest, context: object
    ) -> AsyncIterator[pb.WatchEventsResponse]:
        async for response in self._streams.events(request):
            yield response

    async def ReadOutput(
        self, request: pb.ReadOutputRequest, context: object
    ) -> AsyncIterator[pb.ReadOutputResponse]:
        async for response in self._streams.output(request):
            yield response

    async def WriteInput(
        self, request: pb.WriteInputRequest, context: object
    ) -> pb.WriteInputResponse:
        return await self._streams.input(request)

    async def GetPlan(self, request: pb.GetPlanRequest, context: object) -> pb.GetPlanResponse:
        return (await self._call(UserCall(plan=request))).plan

    async def ListNodes(
        self, request: pb.ListNodesRequest, context: object
    ) -> pb.ListNodesResponse:
        size, first = checks.page(request.page_size, request.page_token)
        nodes, end = self._island.nodes, first + size
        return pb.ListNodesResponse(
            nodes=describe_nodes(self._island, nodes[first:end], self._store),
            next_page_token=str(end) if end < len(nodes) else "",
        )

    async def GetIsland(
        self, request: pb.GetIslandRequest, context: object
    ) -> pb.GetIslandResponse:
        island = self._island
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
                )
                for partition in island.partitions
            ],
            licences=island.licences,
            deployments=[deployment.name for deployment in island.deployments],
        )

    async def _call(self, call: UserCall) -> Reply:
        call.user = self._user
        return await self._planning.call(call)

    async def _change(self, call: UserCall) -> Record:
        return self._records.get((await self._call(call)).id)

    def _id(self, target: pb.Target) -> pb.Target:
        return pb.Target(id=self._records.resolve(target))

    def _admit(self, submit: pb.SubmitRequest) -> list[int]:
        """Check and complete a submit. Returns its starts, if it recurs."""
        submit.terms.interactive = submit.command.attached
        checks.check_submit(submit)
        self._check_parents(submit.terms)
        recurs = submit.HasField("recurrence")
        return starts_of(submit.recurrence, submit.terms.at.seconds) if recurs else []

    def _check_parents(self, terms: Terms) -> None:
        """The engine forgets what has ended, so it cannot tell that from what never was."""
        for id in (
            *terms.after,
            *terms.after_any,
            *([terms.inside] if terms.HasField("inside") else []),
        ):
            self._records.resolve(pb.Target(id=id))

    def _again(self, id: int, only_failed: bool) -> pb.SubmitRequest:
        single = self._store.request(id)
        rows = [single] if single else self._store.elements(id)
        if not all(State(row.state).is_final for row in rows) and not (only_failed and not single):
            raise Refused(f"{id} has not ended. Wait for it or cancel it, and then retry.")
        if only_failed:
            rows = [r for r in rows if State(r.state).is_final and r.state != State.COMPLETED]
        if not rows:
            raise Refused(f"Nothing of {id} has failed. Leave out --failed to run it again.")
        terms = terms_from_json(rows[0].terms)
        if terms.kind is Kind.RESERVATION:
            raise Refused(f"{id} is a reservation. Make a new one with `ccs reserve`.")
        reservation = self._store.request(terms.inside) if terms.inside else None
        terms = replace(
            terms,
            at=None,
            not_before=None,
            tentative=None,
            deadline=None,
            spare_nodes=0,
            spare_time=None,
            after=frozenset(),
            after_any=frozenset(),
            inside=terms.inside if reservation and reservation.state in UNFINISHED else None,
        )
        submit = pb.SubmitRequest(
            terms=terms_to_proto(terms), command=command_of(rows[0], self._store)
        )
        submit.command.attached = False  # Nobody is there to feed it.
        submit.command.ClearField("terminal")
        if rows[0].array_id:
            submit.array.indices.extend(row.array_index for row in rows)
            if rows[0].array_at_once:
                submit.array.at_once = rows[0].array_at_once
        return submit


def _owner() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # In a container, often.
        return str(os.getuid())
