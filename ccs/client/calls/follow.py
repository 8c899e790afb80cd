"""Calls that go on for a while: events, output and input."""

import os
import time
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Generator, Iterable
from functools import partial
from typing import Any, Literal, Self

from ccs.client import decode, encode
from ccs.client.calls.base import ISLAND
from ccs.client.calls.query import QueryCalls
from ccs.client.results import Event, Record
from ccs.model.states import State
from ccs.parsing.keywords import Ref
from ccs.rpc.v1 import island_pb2 as api

_INPUT_BYTES = 64 * 1024
_STREAMS = {"stdout": api.STREAM_STDOUT, "stderr": api.STREAM_STDERR}


class Events(AsyncIterator[Event]):
    """A stream of events. Awaiting it opens it, so that nothing done afterwards is missed."""

    def __init__(self, batches: AsyncIterator[list[Event]]) -> None:
        self._batches = batches
        self._unread: deque[Event] = deque()
        self._is_open = False

    def __await__(self) -> Generator[Any, None, Self]:
        if not self._is_open:
            yield from self._read().__await__()  # The first batch comes at once.
        return self

    async def __anext__(self) -> Event:
        while not self._unread:
            await self._read()
        return self._unread.popleft()

    async def _read(self) -> None:
        self._unread += await anext(self._batches)
        self._is_open = True


class FollowCalls(QueryCalls):
    async def wait(
        self, request: Ref, timeout: float | None = None, *, start: bool = False
    ) -> Record:
        """Wait until the request ends, or with `start` until it starts. Raises TimeoutError."""

        def is_there(state: State) -> bool:
            return state.is_final or (start and state is State.RUNNING)

        began = time.monotonic()
        record = await self.get(request)
        if is_there(record.state):
            return record
        timeout = None if timeout is None else timeout - (time.monotonic() - began)
        # Read the record again at the first batch, which comes at once, to close the gap. Reading
        # an array is slow, so afterwards count its elements down. The count can only run early.
        unfinished = 0
        async for events in self._watch([record.id], None, timeout):
            unfinished -= sum(event.state.is_final for event in events)
            if unfinished <= 0 or (start and any(e.state is State.RUNNING for e in events)):
                record = decode.record((await self._get(record, patient=True)).record)
                if is_there(record.state):
                    break
                states = record.elements or {record.state: 1}
                unfinished = sum(count for state, count in states.items() if not state.is_final)
        return record

    def events(
        self, *requests: Ref, after: int | None = None, timeout: float | None = None
    ) -> Events:
        """Events from now on, or `after` a sequence number, with no gap and no repeat.

        With asyncio, now is when the result is awaited or first read.
        """
        return Events(self._watch(requests, after, timeout))

    async def output(
        self,
        job: Ref,
        *,
        follow: bool = False,
        stream: Literal["stdout", "stderr"] = "stdout",
        offset: int = 0,
    ) -> AsyncIterator[bytes]:
        """Yield a job's output; with `follow`, until it ends. Only attached jobs keep stderr."""
        query = api.ReadOutputRequest(
            target=encode.target(job), stream=_STREAMS[stream], offset=offset, follow=follow
        )

        def advance(piece: api.ReadOutputResponse) -> None:
            query.offset = piece.offset + len(piece.data)

        async for piece in self._connection.stream(ISLAND.ReadOutput, query, advance):
            if piece.data:
                yield piece.data

    async def write_input(self, job: Ref, pieces: Iterable[bytes] | AsyncIterable[bytes]) -> None:
        """Make `pieces` the whole stdin of a running, attached job, as far as it reads."""
        order = api.WriteInputRequest(target=encode.target(job))
        await send_input(order, pieces, partial(self._call, ISLAND.WriteInput, patient=True))

    async def resize_terminal(self, job: Ref, size: os.terminal_size) -> None:
        order = api.WriteInputRequest(target=encode.target(job), resize=encode.terminal(size))
        await self._call(ISLAND.WriteInput, order)

    async def _watch(
        self, requests: Iterable[Ref], after: int | None, timeout: float | None
    ) -> AsyncIterator[list[Event]]:
        query = api.WatchEventsRequest(ids=await self._ids(requests), after_sequence=after)

        def advance(batch: api.WatchEventsResponse) -> None:
            query.after_sequence = batch.sequence

        while True:  # An event stream ends only when a manager stops, so open it again.
            async for batch in self._connection.stream(ISLAND.WatchEvents, query, advance, timeout):
                yield [decode.event(event) for event in batch.events]


async def send_input(
    order: Any, pieces: Iterable[bytes] | AsyncIterable[bytes], send: Callable[..., Awaitable[Any]]
) -> None:
    """Send `pieces` in `order`, a request of WriteInput or ControlTasks, and then close stdin."""
    async for piece in pieces if isinstance(pieces, AsyncIterable) else _one_by_one(pieces):
        if not await send_piece(order, piece, send):
            return
    order.data, order.close = b"", True
    await send(order)


async def send_piece(order: Any, piece: bytes, send: Callable[..., Awaitable[Any]]) -> bool:
    """Send `piece` in `order`, and advance its offset. Return False if nobody takes any more."""
    rest = memoryview(piece)
    while rest:
        order.data = bytes(rest[:_INPUT_BYTES])
        taken = await send(order)
        if taken.closed:
            return False
        rest, order.offset = rest[taken.offset - order.offset :], taken.offset
    return True


async def _one_by_one(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece
