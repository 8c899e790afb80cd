"""ccs.v1.TaskService. It is stateless: a step lives on its nodes, and its caller can resume it."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from ccs.config.watch import ConfigWatch
from ccs.managers.access import checks
from ccs.managers.access.records import Records
from ccs.model.access import Caller
from ccs.model.errors import CcsError, InvalidInput, Refused, Unreachable
from ccs.model.machine import AgentKind
from ccs.model.states import State
from ccs.model.terms import Kind
from ccs.rpc.command_checks import check_step, check_step_key
from ccs.rpc.errors import relayed
from ccs.rpc.internal import work_pb2 as work
from ccs.rpc.v1 import tasks_pb2 as pb
from ccs.rpc.v1.island_pb2 import Target
from ccs.store.reader import Reader
from ccs.store.rows import terms_from_json

if TYPE_CHECKING:
    from ccs.rpc.internal.agent_pb2_grpc import FleetAsyncStub

_MOST_TASKS_ON_A_NODE = 1_024
_AGENT_SECONDS = 30
_INSPECTION_SECONDS = 3
_SEATS_SECONDS = 3
_AGAIN_SECONDS = 0.2
_STOPPING_SECONDS = 1
"""The delay before a step is abandoned. A manager that is stopping has exited by then."""


class Tasks:
    def __init__(
        self, config: ConfigWatch, store: Reader, records: Records, fleet: "FleetAsyncStub"
    ) -> None:
        self._config = config
        self._store = store
        self._records = records
        self._fleet = fleet
        self._cleanups: set[asyncio.Task[None]] = set()

    async def ListSeats(self, request: pb.ListSeatsRequest, caller: Caller) -> pb.ListSeatsResponse:
        attempt, nodes = self._running(request.target)
        try:
            async with asyncio.timeout(_SEATS_SECONDS):
                answer = await self._ask(attempt, work.Call(node=nodes[0], list_seats=attempt))
        except TimeoutError:
            return pb.ListSeatsResponse()
        if answer is None:
            raise Refused(f"{attempt.id} is not running any more.")
        return pb.ListSeatsResponse(seats=answer.seats, attempt=attempt.number)

    async def RunTasks(
        self, request: pb.RunTasksRequest, caller: Caller
    ) -> AsyncIterator[pb.RunTasksResponse]:
        check_step(request)
        attempt = work.Attempt(id=self._records.resolve(request.target), number=request.attempt)
        calls = _split(request, attempt)
        if not request.offsets:
            nodes = self._running(request.target)[1]
            if foreign := {call.node for call in calls}.difference(nodes):
                raise InvalidInput(f"{min(foreign)[:100]!r} is not a node of job {attempt.id}.")
        # An item is a response, a node's error, or None when a node has no more.
        news: asyncio.Queue[pb.RunTasksResponse | Exception | None] = asyncio.Queue(8)
        followers: list[asyncio.Task[None]] = []
        try:
            followers += (asyncio.create_task(self._begin(attempt, call)) for call in calls)
            await asyncio.gather(*followers)
            yield pb.RunTasksResponse()
            followers += (asyncio.create_task(self._follow(attempt, call, news)) for call in calls)
            for _ in calls:
                while (item := await news.get()) is not None:
                    if isinstance(item, Exception):
                        raise item
                    yield item
        finally:
            for follower in followers:
                follower.cancel()
            cleanup = asyncio.create_task(self._abandon(attempt, calls))
            self._cleanups.add(cleanup)
            cleanup.add_done_callback(self._cleanups.discard)

    async def ControlTasks(
        self, request: pb.ControlTasksRequest, caller: Caller
    ) -> pb.ControlTasksResponse:
        _check_control(request)
        self._records.use_plain_id(request.target)
        attempt = work.Attempt(id=request.target.id, number=request.attempt)
        nodes = set(request.nodes).intersection(self._nodes_of(attempt))
        request.ClearField("nodes")
        calls = (work.Call(node=node, control=request) for node in nodes)
        answers = await asyncio.gather(*(self._ask(attempt, call) for call in calls))
        offsets = [a.written.offset for a in answers if a and not a.written.closed]
        return pb.ControlTasksResponse(offset=min(offsets, default=0), closed=not offsets)

    async def InspectNodes(
        self, request: pb.InspectNodesRequest, caller: Caller
    ) -> pb.InspectNodesResponse:
        async def inspect(node: str) -> pb.Inspection | None:
            with contextlib.suppress(CcsError):
                call = work.Call(node=node, inspect=request)
                return (await self._relay(call, _INSPECTION_SECONDS)).inspection
            return None

        island = self._config.island
        nodes = (node.name for node in island.nodes if node.agent is not AgentKind.EMULATED)
        inspections = await asyncio.gather(*map(inspect, nodes))
        return pb.InspectNodesResponse(inspections=filter(None, inspections))

    async def _begin(self, attempt: work.Attempt, call: work.Call) -> None:
        await self._ask(attempt, call)
        call.follow.wait = True
        step = call.follow.step  # Later calls need only the step's key.
        step.CopyFrom(pb.RunTasksRequest(target=step.target, key=step.key, attempt=step.attempt))

    async def _follow(
        self,
        attempt: work.Attempt,
        call: work.Call,
        news: "asyncio.Queue[pb.RunTasksResponse | Exception | None]",
    ) -> None:
        try:
            while (answer := await self._ask(attempt, call)) and not answer.followed.over:
                offset = call.follow.offset = answer.followed.offset
                if events := answer.followed.events:
                    await news.put(
                        pb.RunTasksResponse(node=call.node, offset=offset, events=events)
                    )
            await news.put(
                pb.RunTasksResponse(node=call.node, offset=call.follow.offset, over=True)
            )
        except Exception as error:
            await news.put(error)
        await news.put(None)

    async def _abandon(self, attempt: work.Attempt, calls: list[work.Call]) -> None:
        await asyncio.sleep(_STOPPING_SECONDS)
        follow = calls[0].follow
        abandon = work.Abandon(attempt=attempt, key=follow.step.key, follower=follow.follower)
        nodes = {call.node for call in calls}.intersection(self._nodes_of(attempt))
        asks = (self._ask(attempt, work.Call(node=node, abandon=abandon)) for node in nodes)
        await asyncio.gather(*asks, return_exceptions=True)

    async def _ask(self, attempt: work.Attempt, call: work.Call) -> work.Answer | None:
        """Call an agent, retrying until it is ready. Return None if the attempt left the node."""
        while True:
            with contextlib.suppress(Unreachable):
                if not (answer := await self._relay(call, _AGENT_SECONDS)).too_early:
                    return answer
            if call.node not in self._nodes_of(attempt):
                return None
            await asyncio.sleep(_AGAIN_SECONDS)

    async def _relay(self, call: work.Call, seconds: float) -> work.Answer:
        answer = await relayed(self._fleet.Relay(call, timeout=seconds))
        if answer.refusal:
            raise Refused(answer.refusal)
        return answer

    def _running(self, target: Target) -> tuple[work.Attempt, list[str]]:
        id = self._records.resolve(target)
        if (row := self._store.request(id)) is None:
            raise InvalidInput(f"{id} is an array. Name one of its elements, as in {id}_1.")
        if terms_from_json(row.terms).kind is Kind.RESERVATION:
            raise InvalidInput(f"{id} is a reservation. Run a job in it, with --in {id}.")
        attempt = work.Attempt(id=id, number=row.attempt)
        if not (nodes := self._nodes_of(attempt)):
            raise Refused(f"{id} is not running. Its state is {row.state}.")
        return attempt, nodes

    def _nodes_of(self, attempt: work.Attempt) -> list[str]:
        row = self._store.request(attempt.id)
        runs = row and row.state == State.RUNNING and row.attempt == attempt.number
        return list(self._records.of(row).nodes) if row and runs else []


def _split(request: pb.RunTasksRequest, attempt: work.Attempt) -> list[work.Call]:
    """Split a step into one call for each node."""
    ranks: dict[str, list[int]] = defaultdict(list)
    for rank, task in enumerate(request.tasks):
        ranks[task.node].append(rank)
    if max(map(len, ranks.values())) > _MOST_TASKS_ON_A_NODE:
        raise InvalidInput(f"A step may have at most {_MOST_TASKS_ON_A_NODE:,} tasks on a node.")
    common = pb.RunTasksRequest()
    common.CopyFrom(request)
    common.target.CopyFrom(Target(id=attempt.id))
    common.ClearField("tasks")
    common.ClearField("offsets")
    common.ClearField("shares")
    follower, calls = time.time_ns(), []
    for node_rank, (node, own) in enumerate(ranks.items()):
        follow = work.Follow(
            step=common,
            ranks=own,
            all_tasks=len(request.tasks),
            node_rank=node_rank,
            all_nodes=len(ranks),
            first_node=request.tasks[0].node,
            offset=request.offsets.get(node, 0),
            follower=follower,
        )
        follow.step.tasks.extend(request.tasks[rank] for rank in own)
        if node in request.shares:
            follow.step.shares[node].CopyFrom(request.shares[node])
        calls.append(work.Call(node=node, follow=follow))
    return calls


def _check_control(control: pb.ControlTasksRequest) -> None:
    check_step_key(control.key)
    checks.check_input(control.data, control.offset, control.resize)
    if not 0 <= control.signal <= 64:
        raise InvalidInput("A signal's number is from 1 to 64.")
