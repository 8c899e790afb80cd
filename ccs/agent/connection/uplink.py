"""The agent's stream to the machine manager."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable
from typing import NoReturn, Protocol

import grpc

from ccs.agent.node.runner import Attempt, Runner
from ccs.config.current_user import own_name
from ccs.config.home import boot_time
from ccs.rpc.channels import aio_channel
from ccs.rpc.errors import error_from
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal import work_pb2 as work
from ccs.rpc.internal.agent_pb2_grpc import FleetStub

log = logging.getLogger(__name__)

_REDIAL_SECONDS = 0.1
_GATHER_SECONDS, _MANY = 0.04, 64
"""After a finish, a busy node waits briefly for more, so that they share one planning cycle."""


async def stay_attached(address: str, runner: Runner) -> NoReturn:
    """Keep a stream open to the machine manager on this host."""
    async with aio_channel(address, internal=True) as channel:
        while True:
            uplink = Uplink(runner)
            try:
                await uplink.serve(FleetStub(channel).Attach(uplink.batches(), wait_for_ready=True))
            except grpc.RpcError as error:
                if error.code() is grpc.StatusCode.FAILED_PRECONDITION:
                    raise error_from(error) from error
            log.info("The machine manager has gone. Jobs run on, and the agent dials again.")
            await asyncio.sleep(_REDIAL_SECONDS)


class _Stream(Protocol):
    def __aiter__(self) -> AsyncIterator[pb.ToAgent]: ...
    def cancel(self) -> object: ...


class Uplink:
    """One stream. Unsent messages may be dropped, since the next stream starts with all state."""

    def __init__(self, runner: Runner, key_id: str = "") -> None:
        self._runner = runner
        hello = pb.Hello(
            version=pb.PROTOCOL_VERSION,
            nodes=runner.nodes,
            only_user=own_name() if os.getuid() else "",
            running=map(Attempt.to_proto, runner.running),
            incomplete=not runner.is_complete,
            reads_runs=True,
            key_id=key_id,
        )
        self._batch = pb.FromAgent(
            hello=hello, finishes=runner.finished.values(), report=runner.report()
        )
        self._most_jobs = 0
        self._due = asyncio.Event()
        self._due.set()
        self._answering: set[asyncio.Task[None]] = set()
        runner.on_finish = self._on_finish
        runner.on_report = self._on_report

    async def batches(self) -> AsyncIterator[pb.FromAgent]:
        while await self._due.wait():
            self._due.clear()
            batch, self._batch = self._batch, pb.FromAgent()
            batch.sent_at = boot_time()
            yield batch
            if batch.finishes:
                await asyncio.sleep(_GATHER_SECONDS * min(self._most_jobs / _MANY, 1))

    async def serve(
        self,
        stream: _Stream,
        admit: Callable[[pb.ToAgent], None] = lambda message: None,
    ) -> None:
        """`admit` sees each message first, and may raise."""
        try:
            async for message in stream:
                admit(message)
                if message.ping:
                    self._due.set()
                if message.complete:
                    self._runner.mark_complete()
                jobs = len(self._runner.running) + len(message.orders.starts)
                self._most_jobs = max(self._most_jobs, jobs)
                await self._runner.obey(message.orders)
                for call in message.calls:
                    task = asyncio.create_task(self._answer(call))
                    self._answering.add(task)
                    task.add_done_callback(self._answering.discard)
        finally:
            stream.cancel()
            for task in self._answering:
                task.cancel()

    async def _answer(self, call: work.Call) -> None:
        answer = await self._runner.answer(call)
        self._batch.answers.append(answer)
        self._due.set()

    def _on_finish(self, finish: work.Finish) -> None:
        self._batch.finishes.append(finish)
        self._due.set()

    def _on_report(self, report: work.Report) -> None:
        self._batch.report.MergeFrom(report)
        self._due.set()
