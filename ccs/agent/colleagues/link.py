"""The owner's end of the connection to one colleague's agent."""

import asyncio
import itertools
import time

from ccs.agent.colleagues.frames import Frames
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal import work_pb2 as work


class Link:
    def __init__(self, frames: Frames[pb.FromAgent], key_id: str) -> None:
        self.frames = frames
        self.key_id = key_id
        self.heard_at = time.monotonic()
        self._numbers = itertools.count(1)
        self._calls: dict[int, asyncio.Future[work.Answer | None]] = {}

    def order(self, orders: work.Orders) -> None:
        self.frames.send(pb.ToAgent(orders=orders))

    async def call(self, call: work.Call) -> work.Answer | None:
        """Return None if the agent goes away first."""
        message, number = pb.ToAgent(calls=[call]), next(self._numbers)
        message.calls[0].number = number
        self._calls[number] = asyncio.get_running_loop().create_future()
        self.frames.send(message)
        try:
            return await self._calls[number]
        finally:
            del self._calls[number]

    def on_answer(self, answer: work.Answer) -> None:
        if (waiter := self._calls.get(answer.number)) and not waiter.done():
            waiter.set_result(answer)

    def close(self) -> None:
        self.frames.cancel()
        for waiter in self._calls.values():
            if not waiter.done():
                waiter.set_result(None)
