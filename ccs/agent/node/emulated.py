"""Nodes that run nothing: a job takes its time limit, and exits 0."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Sequence
from typing import NamedTuple

from ccs.agent.node.runner import Attempt, Runner
from ccs.model.time import Instant
from ccs.rpc.internal import work_pb2 as pb


class _Running(NamedTuple):
    began: Instant
    timer: asyncio.TimerHandle


class EmulatedNodes(Runner):
    """Stores nothing. After a restart the orders come again, each with its job's start time."""

    def __init__(self, nodes: Sequence[str]) -> None:
        super().__init__(nodes)
        self.running: dict[Attempt, _Running] = {}
        self._ended = asyncio.Event()

    def start(self, order: pb.Start) -> None:
        self._run(order, order.started or int(time.time()))

    def update(self, order: pb.Start) -> None:
        began, timer = self.running[Attempt.of(order.attempt)]
        timer.cancel()
        self._run(order, began)

    def stop(self, attempt: Attempt) -> None:
        self._die(attempt, signal.SIGTERM)

    def kill(self, attempt: Attempt) -> None:
        self._die(attempt, signal.SIGKILL)

    def signal(self, attempt: Attempt, number: int, only_if_caught: bool) -> None:
        if number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL) and not only_if_caught:
            self._die(attempt, number)

    async def read(self, request: pb.Read) -> pb.Chunk:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(3):
                while request.wait and any(attempt.id == request.id for attempt in self.running):
                    self._ended.clear()
                    await self._ended.wait()
        return pb.Chunk()

    async def write(self, request: pb.Write) -> pb.Written:
        return pb.Written(closed=True)

    def _run(self, order: pb.Start, began: Instant) -> None:
        end = began + order.limit
        outcome = pb.OUTCOME_TIMED_OUT if order.unfinished else pb.OUTCOME_EXITED
        finish = pb.Finish(attempt=order.attempt, outcome=outcome, exit_code=0, ended=end)
        timer = asyncio.get_running_loop().call_later(end - time.time(), self._end, finish)
        self.running[Attempt.of(order.attempt)] = _Running(began, timer)
        if order.hold:  # The job also has real nodes, which wait for this one.
            self.on_report(pb.Report(ready=[order.attempt]))

    def _die(self, attempt: Attempt, signal_number: int) -> None:
        self._end(
            pb.Finish(
                attempt=attempt.to_proto(),
                outcome=pb.OUTCOME_EXITED,
                exit_code=128 + signal_number,
                stopped=True,
                ended=int(time.time()),
            )
        )

    def _end(self, finish: pb.Finish) -> None:
        self.running.pop(Attempt.of(finish.attempt)).timer.cancel()
        self._ended.set()
        self._report(finish)
