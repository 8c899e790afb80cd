"""`AsyncClient` and `AsyncIslands`: the SDK's calls in an asyncio event loop."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any, Self, TypeVar, cast

import grpc

from ccs.client.calls.island import IslandCalls
from ccs.client.coallocation import Coallocator
from ccs.client.connection import Connection
from ccs.client.locate import Location
from ccs.client.opening import Opening
from ccs.model.errors import CcsError

_T = TypeVar("_T")


class _AsyncConnection(Connection):
    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, work: Callable[[], _T]) -> _T:
        return await asyncio.to_thread(work)

    async def finish(self, work: Awaitable[_T], undo: Callable[[_T], Awaitable[object]]) -> _T:
        task = asyncio.ensure_future(work)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            with contextlib.suppress(CcsError):
                await undo(await task)
            raise

    def _dial(self) -> grpc.aio.Channel:
        return self._route.aio_channel()

    async def _answer(self, call: Any) -> Any:
        return await call

    def _each(self, responses: Any) -> AsyncIterator[Any]:
        return cast(AsyncIterator[Any], responses)


class AsyncClient(Opening, IslandCalls):
    """`Client` for the tasks of one event loop, with the same arguments, methods and errors."""

    def _open(self, location: Location, timeout: float, patient: bool) -> None:
        IslandCalls.__init__(self, _AsyncConnection(location, timeout, patient=patient))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class AsyncIslands(Coallocator):
    """`Islands` for the tasks of one event loop."""

    def __init__(
        self, islands: Iterable[str] | Mapping[str, AsyncClient] = (), *, timeout: float = 30
    ) -> None:
        clients = islands if isinstance(islands, Mapping) else {}

        def connect(name: str) -> IslandCalls:
            if name in clients:
                return IslandCalls(copy.copy(clients[name]._connection))
            return AsyncClient(name, timeout=timeout)

        super().__init__(islands, connect, asyncio.gather)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
