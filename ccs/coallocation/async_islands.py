"""`AsyncIslands`: co-allocation in an asyncio event loop."""

import asyncio
import copy
from collections.abc import Iterable, Mapping
from typing import Self

from ccs.client.aio import AsyncClient
from ccs.client.calls.island import IslandCalls
from ccs.coallocation.coallocator import Coallocator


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
