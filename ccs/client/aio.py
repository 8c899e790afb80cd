"""`AsyncClient`: the SDK's calls in an asyncio event loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Self, TypeVar, cast

import grpc

from ccs.client.calls.island import IslandCalls
from ccs.client.connection import Connection
from ccs.client.constructor import ClientConstructor
from ccs.client.locate import Location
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


class AsyncClient(ClientConstructor, IslandCalls):
    """`Client` for the tasks of one event loop, with the same arguments, methods and errors."""

    def _open(self, location: Location, timeout: float, patient: bool) -> None:
        IslandCalls.__init__(self, _AsyncConnection(location, timeout, patient=patient))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
