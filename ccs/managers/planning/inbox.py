"""The gRPC service that queues the access manager's calls and streams updates back."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from queue import SimpleQueue
from typing import NamedTuple, TypeAlias

from ccs.managers.planning.machine_link import MachineLink
from ccs.model.machine import Island
from ccs.rpc.handshake import check_version
from ccs.rpc.internal import planning_pb2 as pb
from ccs.rpc.internal.agent_pb2 import News
from ccs.rpc.internal.planning_pb2_grpc import PlanningServicer


class Caller:
    """One stream from an access manager. Its methods may be called from any thread."""

    def __init__(self) -> None:
        self.updates: asyncio.Queue[pb.Update] = asyncio.Queue()
        self.is_gone = False
        self._loop = asyncio.get_running_loop()

    def send(self, update: pb.Update) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self.updates.put_nowait, update)


@dataclass(frozen=True, eq=False)
class FromAccess:
    caller: Caller
    call: pb.UserCall


class FromMachine(NamedTuple):
    link: MachineLink
    news: News | None
    """The machine manager's news, or None if the link is lost."""


Mail: TypeAlias = Caller | list[FromAccess] | FromMachine | Island
"""An inbox item: a new caller, a batch of calls for one cycle, news, or a reloaded config."""


class InboxServer(PlanningServicer):
    def __init__(self) -> None:
        self.inbox: SimpleQueue[Mail] = SimpleQueue()
        self.cancels = 0
        """How many batches with a cancel have come. A busy planner makes way for them."""

    async def Attach(
        self, request_iterator: AsyncIterator[pb.UserCalls], context: object
    ) -> AsyncIterator[pb.Update]:
        first = await anext(aiter(request_iterator), pb.UserCalls())
        check_version("access", first.version)
        caller = Caller()
        self.inbox.put(caller)
        listener = asyncio.create_task(self._listen(caller, request_iterator))
        try:
            while True:
                yield await caller.updates.get()
        finally:
            caller.is_gone = True
            listener.cancel()

    async def _listen(self, caller: Caller, batches: AsyncIterator[pb.UserCalls]) -> None:
        async for batch in batches:
            self.cancels += any(call.HasField("cancel") for call in batch.calls)
            self.inbox.put([FromAccess(caller, call) for call in batch.calls])
