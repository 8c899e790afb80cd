"""Serves the planning manager: verifies its schedules, and passes on orders and news."""

import asyncio
from collections.abc import AsyncIterator

from ccs.config.snapshot import from_json
from ccs.managers.machine.fleet import Fleet
from ccs.mapper import Mapper
from ccs.model.machine import Island
from ccs.rpc.handshake import check_version
from ccs.rpc.internal import machine_pb2 as pb
from ccs.rpc.internal.machine_pb2_grpc import MachineServicer
from ccs.rpc.schedule import schedule_from_proto, verdict_to_proto


class MappingService(MachineServicer):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._tasks: list[asyncio.Task[None]] = []
        self._attached_at = 0.0

    async def Attach(
        self, request_iterator: AsyncIterator[pb.ToMachine], context: object
    ) -> AsyncIterator[pb.FromMachine]:
        first = await anext(aiter(request_iterator), pb.ToMachine())
        check_version("planning", first.version)
        if first.sent_at < self._attached_at:
            return  # A later stream has overtaken this one, whose orders could run a job again.
        self._attached_at = first.sent_at
        for task in self._tasks:  # An earlier stream may not have noticed its disconnection yet.
            task.cancel()
        mapper = Mapper(from_json(Island, first.island), self._fleet.layouts)
        mapper.adopt(schedule_from_proto(first.commit.schedule))
        self._fleet.resync(first.commit.orders, first.commit.schedule.silent)

        outbox: asyncio.Queue[pb.FromMachine | None] = asyncio.Queue()
        listener = asyncio.create_task(self._listen(request_iterator, mapper, outbox))
        listener.add_done_callback(lambda _: outbox.put_nowait(None))
        tasks = self._tasks = [listener, asyncio.create_task(self._report(outbox))]
        try:
            while message := await outbox.get():
                yield message
            if not listener.cancelled():
                listener.result()
        finally:
            for task in tasks:
                task.cancel()

    async def _listen(
        self,
        messages: AsyncIterator[pb.ToMachine],
        mapper: Mapper,
        outbox: asyncio.Queue[pb.FromMachine | None],
    ) -> None:
        async for message in messages:
            if message.HasField("verify"):
                verdict = mapper.verify(schedule_from_proto(message.verify))
                outbox.put_nowait(pb.FromMachine(verdict=verdict_to_proto(verdict)))
            else:
                self._fleet.apply(message.commit.orders)
                mapper.adopt(schedule_from_proto(message.commit.schedule))

    async def _report(self, outbox: asyncio.Queue[pb.FromMachine | None]) -> None:
        while True:
            outbox.put_nowait(pb.FromMachine(news=await self._fleet.news()))
