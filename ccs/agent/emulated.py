"""Nodes that run nothing: a job takes its time limit, and exits 0."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Collection, Sequence

from ccs.agent.runner import Attempt, Runner
from ccs.model.time import Instant, Seconds
from ccs.rpc.internal import agent_pb2 as pb


class EmulatedNodes(Runner):
    """Keeps nothing. After a restart the orders come again, and each says when its slot ends."""

    def __init__(self, nodes: Sequence[str], launch: Seconds) -> None:
        super().__init__(nodes)
        self._launch = launch
        self._timers: dict[Attempt, asyncio.TimerHandle] = {}
        self._ended = asyncio.Event()

    @property
    def running(self) -> Collection[Attempt]:
        return self._timers

    def start(self, order: pb.Start) -> None:
        attempt = Attempt.of(order.attempt)
        now = time.time()
        end = min(int(now) + order.limit, order.gone_by - order.grace - self._launch)
        loop = asyncio.get_running_loop()
        self._timers[attempt] = loop.call_later(end - now, self._end, attempt, 0, end)

    def stop(self, attempt: Attempt) -> None:
        self.signal(attempt, signal.SIGTERM)

    def kill(self, attempt: Attempt) -> None:
        self.signal(attempt, signal.SIGKILL)

    def signal(self, attempt: Attempt, number: int) -> None:
        if number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
            self._end(attempt, 128 + number, int(time.time()))

    async def read(self, request: pb.Read) -> pb.Chunk:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(3):
                while request.wait and any(attempt.id == request.id for attempt in self._timers):
                    self._ended.clear()
                    await self._ended.wait()
        return pb.Chunk()

    async def write(self, request: pb.Write) -> pb.Written:
        return pb.Written(closed=True)

    def _end(self, attempt: Attempt, exit_code: int, ended: Instant) -> None:
        self._timers.pop(attempt).cancel()
        self._ended.set()
        self._report(
            pb.Finish(
                attempt=attempt.to_proto(),
                outcome=pb.OUTCOME_EXITED,
                exit_code=exit_code,
                ended=ended,
            )
        )
