"""`Islands`: co-allocation and the choice of an island, blocking."""

import copy
from collections.abc import Awaitable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from ccs.client.blocking import Blocking, blocking, run
from ccs.client.calls.island import IslandCalls
from ccs.client.client import Client
from ccs.coallocation.coallocator import Coallocator


class Islands(Blocking[Coallocator]):
    """Several islands: by their names in the client config, by default all, or by their clients."""

    def __init__(
        self, islands: Iterable[str] | Mapping[str, Client] = (), *, timeout: float = 30
    ) -> None:
        clients = islands if isinstance(islands, Mapping) else {}

        def connect(name: str) -> IslandCalls:
            client = copy.copy(clients[name]) if name in clients else Client(name, timeout=timeout)
            return client._calls

        super().__init__(Coallocator(islands, connect, _in_threads))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    starts = blocking(Coallocator.starts)
    submit = blocking(Coallocator.submit)

    common_start = blocking(Coallocator.common_start)
    coallocate = blocking(Coallocator.coallocate)
    group = blocking(Coallocator.group)
    wait = blocking(Coallocator.wait)
    confirm = blocking(Coallocator.confirm)
    cancel = blocking(Coallocator.cancel)

    close = blocking(Coallocator.close)


async def _in_threads(*calls: Awaitable[Any]) -> list[Any]:
    pool = ThreadPoolExecutor(len(calls) or 1)
    try:
        return list(pool.map(run, calls))
    finally:
        pool.shutdown(wait=False)  # After a Ctrl-C, closing the clients ends their calls.
