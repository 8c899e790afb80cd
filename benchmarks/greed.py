"""What one user's `show` and `submit` take, while another floods the island or stalls."""

import asyncio
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks import sites
from benchmarks.figure import Figure, seconds, times
from ccs.rpc.callers import on_behalf_of
from ccs.rpc.channels import aio_channel
from ccs.rpc.v1 import island_pb2 as pb
from ccs.rpc.v1.island_pb2_grpc import IslandServiceStub

_AT_ONCE = 500
_SETTLE_SECONDS = 2
_FLOODS = {
    "reads of one record": ("GetRecord", pb.GetRecordRequest(target=pb.Target(id=2))),
    "listings of 1,000": ("ListRecords", pb.ListRecordsRequest()),
    "calls for the plan": ("GetPlan", pb.GetPlanRequest()),
    "unread streams of all events": ("WatchEvents", pb.WatchEventsRequest(after_sequence=0)),
}


def greed(scale: float) -> Iterator[Figure]:
    spawn = multiprocessing.get_context("spawn")
    with sites.live_island(sites.centre(64)) as island:
        client = island.client()
        client.submit(["true"], array=range(sites.scaled(5_000, scale)), nodes=8, time="1h")
        job = client.submit(["true"], hold=True)
        calls: list[Callable[[], object]] = [
            lambda: client.get(job),
            lambda: client.submit(["true"], hold=True),
        ]
        idle = _medians(calls, 3 * scale)
        for what in _FLOODS:
            begun = spawn.Event()
            flood = spawn.Process(target=_flood, args=[island.home.address("access"), what, begun])
            flood.start()
            try:
                assert begun.wait(120)
                _medians(calls, _SETTLE_SECONDS)
                busy = _medians(calls, 3 * scale)
                assert flood.is_alive()
            finally:
                flood.kill()
                flood.join()
            yield Figure(
                f"`show` and `submit`, median, beside another user's {_AT_ONCE} {what} at once",
                "",
                " and ".join(map(seconds, busy)),
                f"idle: {' and '.join(map(seconds, idle))}",
                " and ".join(times(ours / usual) for ours, usual in zip(busy, idle, strict=True)),
            )


def _medians(calls: list[Callable[[], object]], length: float) -> list[float]:
    rounds, end = [], time.monotonic() + max(length, 1)
    while time.monotonic() < end:
        rounds.append([sites.timed(call) for call in calls])
        time.sleep(0.02)
    return list(map(statistics.median, zip(*rounds, strict=True)))


def _flood(address: str, what: str, begun: Any) -> None:
    name, request = _FLOODS[what]

    async def keep_calling(method: Any) -> None:
        while True:
            call = method(request, metadata=on_behalf_of("greedy"))
            await (asyncio.Event().wait() if hasattr(call, "read") else call)

    async def main() -> None:
        method = getattr(IslandServiceStub(aio_channel(address)), name)
        begun.set()
        await asyncio.gather(*(keep_calling(method) for _ in range(_AT_ONCE)))

    asyncio.run(main())
