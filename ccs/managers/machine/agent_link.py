"""The machine manager's end of one agent's stream."""

import asyncio
import itertools
from collections import deque
from collections.abc import AsyncIterator
from typing import TypeAlias

from ccs.model.errors import Unreachable
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal import work_pb2 as work

Key: TypeAlias = tuple[int, int, str]
"""Identifies an attempt: the job's id, the attempt's number, and a deploy script's name or ""."""

_BATCH_BYTES = 2**20


def key_of(attempt: work.Attempt) -> Key:
    return attempt.id, attempt.number, attempt.chore


class AgentLink:
    """The attempts that an agent has or was sent, and the messages still to be sent to it."""

    def __init__(self, hello: pb.Hello) -> None:
        self.nodes = tuple(hello.nodes)
        self.only_user = hello.only_user
        self.reads_runs = hello.reads_runs
        self.address = ""
        """The IP address that the agent dials from. Empty if it is on this host."""
        self.attached_at = 0.0
        """When the agent sent its hello, in seconds since its host has booted."""
        self.running = {key_of(attempt) for attempt in hello.running}
        self.is_complete = not hello.incomplete
        """Whether an attempt that the agent does not have has surely not begun there."""
        self.finished: dict[Key, work.Finish] = {}
        self.ready: set[Key] = set()
        self.over: set[Key] = set()
        """`ready` and `over` mean the same as in the `Report` message."""
        self.health: dict[str, work.Health] = {}
        self.devices: dict[str, work.Devices] = {}
        self.colleagues: dict[str, work.Colleagues] = {}
        self.queued: set[Key] = set()
        """Attempts that start here once the strays are gone."""
        self.strays: set[Key] = set()
        """Attempts that still run although the island is done with them."""
        self.given_up: set[Key] = set()
        """The strays, and the former strays whose finish the agent has yet to forget."""
        self.closed = False
        self._sent: dict[Key, work.Start] = {}
        self._outbox: deque[pb.ToAgent] = deque()
        self._batch_bytes = 0
        self._forgets: set[Key] = set()
        """The attempts that the last message in the outbox tells the agent to forget."""
        self._has_output = asyncio.Event()
        self._numbers = itertools.count(1)
        self._calls: dict[int, asyncio.Future[work.Answer | None]] = {}

    def start(self, start: work.Start) -> None:
        """Send a start, even of a running attempt: the agent may have missed a change to it."""
        key = key_of(start.attempt)
        if self._sent.get(key) != start:
            self._sent[key] = start
            self.running.add(key)
            if key in self._forgets:  # An agent obeys the starts of a message before its forgets.
                self._batch_bytes = _BATCH_BYTES
            self._batch(start.ByteSize()).orders.starts.append(start)

    def stop(self, key: Key) -> None:
        self._batch().orders.stops.add(id=key[0], number=key[1], chore=key[2])

    def signal(self, signal: work.Signal) -> None:
        self._batch().orders.signals.append(signal)

    def forget(self, key: Key) -> None:
        self.finished.pop(key, None)
        if key in self.running:
            self.strays.add(key)
            self.given_up.add(key)
        else:
            self.given_up.discard(key)
        self._batch().orders.forgets.add(id=key[0], number=key[1], chore=key[2])
        self._forgets.add(key)

    def mark_complete(self) -> None:
        self.is_complete = self._batch().complete = True

    def ping(self) -> None:
        self._batch().ping = True

    async def call(self, call: work.Call) -> work.Answer:
        call.number = next(self._numbers)
        self._calls[call.number] = asyncio.get_running_loop().create_future()
        self._batch(call.ByteSize()).calls.append(call)
        try:
            answer = await self._calls[call.number]
        finally:
            del self._calls[call.number]
        if answer is None:
            raise Unreachable(f"The agent of {self.nodes[0]} went away. Try again.")
        return answer

    def on_answer(self, answer: work.Answer) -> None:
        if (waiter := self._calls.get(answer.number)) and not waiter.done():
            waiter.set_result(answer)

    def on_finish(self, finish: work.Finish) -> None:
        key = key_of(finish.attempt)
        self.running.discard(key)
        self.strays.discard(key)
        self.ready.discard(key)
        self.over.discard(key)
        self._sent.pop(key, None)
        self.finished[key] = finish

    def close(self) -> None:
        self.closed = True
        self._has_output.set()
        for waiter in self._calls.values():
            if not waiter.done():
                waiter.set_result(None)

    async def batches(self) -> AsyncIterator[pb.ToAgent]:
        while not self.closed:
            if self._outbox:
                yield self._outbox.popleft()
            else:
                self._has_output.clear()
                await self._has_output.wait()

    def _batch(self, size: int = 16) -> pb.ToAgent:
        """Return an outgoing message that has room for `size` more bytes."""
        if not self._outbox or self._batch_bytes + size > _BATCH_BYTES:
            self._outbox.append(pb.ToAgent())
            self._batch_bytes = 0
            self._forgets.clear()
        self._batch_bytes += size
        self._has_output.set()
        return self._outbox[-1]
