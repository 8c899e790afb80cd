"""The agent's stream to the machine manager."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import NoReturn

import grpc

from ccs.agent.runner import Attempt, Runner
from ccs.rpc.channels import aio_channel
from ccs.rpc.errors import error_from
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal import work_pb2 as work
from ccs.rpc.internal.agent_pb2_grpc import FleetStub

log = logging.getLogger(__name__)

_REDIAL_SECONDS = 0.1


async def stay_attached(address: str, runner: Runner) -> NoReturn:
    async with aio_channel(address, internal=True) as channel:
        while True:
            try:
                await _Uplink(runner).serve(channel)
            except grpc.RpcError as error:
                if error.code() is grpc.StatusCode.FAILED_PRECONDITION:
                    raise error_from(error) from error
            log.info("The machine manager has gone. Jobs run on, and the agent dials again.")
            await asyncio.sleep(_REDIAL_SECONDS)


class _Uplink:
    """One stream. What it fails to send needs no care: the next one starts by telling all."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        hello = pb.Hello(
            version=pb.PROTOCOL_VERSION,
            nodes=runner.nodes,
            running=map(Attempt.to_proto, runner.running),
        )
        self._batch = pb.FromAgent(hello=hello, finishes=runner.finished.values())
        self._due = asyncio.Event()
        self._due.set()
        self._answering: set[asyncio.Task[None]] = set()
        runner.on_finish = self._on_finish

    async def serve(self, channel: grpc.aio.Channel) -> None:
        stream = FleetStub(channel).Attach(self._batches(), wait_for_ready=True)
        try:
            async for message in stream:
                if message.ping:
                    self._due.set()
                await self._obey(message.orders)
                for call in message.calls:
                    task = asyncio.create_task(self._answer(call))
                    self._answering.add(task)
                    task.add_done_callback(self._answering.discard)
        finally:
            stream.cancel()
            for task in self._answering:
                task.cancel()

    async def _obey(self, orders: work.Orders) -> None:
        runner = self._runner
        for start in orders.starts:
            attempt = Attempt.of(start.attempt)
            if attempt in runner.running:
                runner.update(start)
            elif attempt not in runner.finished:
                runner.start(start)
                await asyncio.sleep(0)  # A long batch must not hold finishes back.
        for signal in orders.signals:
            if (attempt := Attempt.of(signal.attempt)) in runner.running:
                runner.signal(attempt, signal.number, signal.only_if_caught)
        for attempt in map(Attempt.of, orders.stops):
            if attempt in runner.running:
                runner.stop(attempt)
        for attempt in map(Attempt.of, orders.forgets):
            if attempt in runner.running:
                runner.kill(attempt)  # Its finish will bring another forget.
            elif attempt in runner.finished:
                runner.forget(attempt)

    async def _answer(self, call: work.Call) -> None:
        if call.HasField("read"):
            answer = work.Answer(number=call.number, chunk=await self._runner.read(call.read))
        else:
            answer = work.Answer(number=call.number, written=await self._runner.write(call.write))
        self._batch.answers.append(answer)
        self._due.set()

    def _on_finish(self, finish: work.Finish) -> None:
        self._batch.finishes.append(finish)
        self._due.set()

    async def _batches(self) -> AsyncIterator[pb.FromAgent]:
        while await self._due.wait():
            self._due.clear()
            batch, self._batch = self._batch, pb.FromAgent()
            yield batch
