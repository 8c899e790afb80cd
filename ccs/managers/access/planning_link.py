"""The stream to the planning manager. It sends calls in batches, and receives slots and replies."""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import grpc

from ccs.managers.access.ordinary_slots import OrdinarySlots
from ccs.model.errors import CcsError, Denied, InvalidInput, NotFound, Refused, Unreachable
from ccs.rpc.channels import aio_channel
from ccs.rpc.convert import offer_from_proto
from ccs.rpc.handshake import VERSION
from ccs.rpc.internal import planning_pb2 as pb
from ccs.rpc.internal.planning_pb2_grpc import PlanningStub

log = logging.getLogger(__name__)

_ERRORS = {
    pb.Error.KIND_INVALID: InvalidInput,
    pb.Error.KIND_NOT_FOUND: NotFound,
    pb.Error.KIND_DENIED: Denied,
    pb.Error.KIND_UNREACHABLE: Unreachable,
}
_RESTARTING = "The planning manager is restarting. `ccs status` shows what runs."
_PATIENCE_SECONDS = 3
_ENOUGH_CALLS = 200
"""The size at which a batch is closed. Larger batches make the two managers work in turns."""
_PAUSE_SECONDS = 0.1


class PlanningLink:
    def __init__(self, address: str) -> None:
        self.slots = OrdinarySlots()
        self.attached = asyncio.Event()
        self.changed = asyncio.Event()
        """Set, and replaced, after each commit. Take it before reading the store, then wait."""
        self._stub = PlanningStub(aio_channel(address, internal=True))
        self._numbers = itertools.count(1)
        self._outbox: asyncio.Queue[Sequence[pb.UserCall]] = asyncio.Queue()
        self._answered = asyncio.Event()
        self._replies: dict[int, asyncio.Future[pb.Reply]] = {}

    async def call(self, call: pb.UserCall) -> pb.Reply:
        [reply] = await self.call_together([call])
        return unless_error(reply)

    async def call_together(self, calls: Sequence[pb.UserCall]) -> list[pb.Reply]:
        """Send the calls in one batch, so that one cycle handles them all."""
        if not calls:
            return []
        if not self.attached.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.attached.wait(), _PATIENCE_SECONDS)
        if not self.attached.is_set():
            if calls[0].HasField("accounts_changed"):
                # A planner that is recovering may have read the accounts already.
                self._outbox.put_nowait(calls)
            raise Unreachable(_RESTARTING)
        for call in calls:
            call.number = next(self._numbers)
            self._replies[call.number] = asyncio.get_running_loop().create_future()
        self._outbox.put_nowait(calls)
        if calls[0].HasField("cancel"):
            self._answered.set()  # A planner that is busy with the last batch makes way for this.
        try:
            return [await self._replies[call.number] for call in calls]
        finally:
            for call in calls:
                if (future := self._replies.pop(call.number)).done() and not future.cancelled():
                    future.exception()  # Otherwise asyncio logs the unread exception.

    async def run(self) -> None:
        while True:
            self._outbox, self._answered = asyncio.Queue(), asyncio.Event()
            try:
                async for update in self._stub.Attach(
                    _batches(self._outbox, self._answered), wait_for_ready=True
                ):
                    self._take(update)
            except grpc.aio.AioRpcError as error:
                log.warning("Lost the planning manager: %s", error.details())
            self.attached.clear()
            for future in self._replies.values():
                if not future.done():
                    future.set_exception(Unreachable(_RESTARTING))
            await asyncio.sleep(_PAUSE_SECONDS)

    def _take(self, update: pb.Update) -> None:
        self.slots.take(update)
        if update.replies:
            self._answered.set()  # The next batch should leave before receipts are made.
        for reply in update.replies:
            future = self._replies.get(reply.number)
            if future and not future.done():
                future.set_result(reply)
        self.attached.set()
        changed, self.changed = self.changed, asyncio.Event()
        changed.set()


async def _batches(
    outbox: asyncio.Queue[Sequence[pb.UserCall]], answered: asyncio.Event
) -> AsyncIterator[pb.UserCalls]:
    """Yield a batch once the last is answered. A cycle costs more than a call, so calls gather."""
    yield pb.UserCalls(version=VERSION)
    while True:
        calls = [*await outbox.get()]
        while len(calls) < _ENOUGH_CALLS and not outbox.empty():
            calls += outbox.get_nowait()
        answered.clear()
        yield pb.UserCalls(calls=calls)
        await answered.wait()


def unless_error(reply: pb.Reply) -> pb.Reply:
    if not reply.HasField("error"):
        return reply
    if reply.error.kind == pb.Error.KIND_REFUSED:
        raise Refused(reply.error.message, map(offer_from_proto, reply.offers))
    raise _ERRORS.get(reply.error.kind, CcsError)(reply.error.message)
