"""A large island: its memory, its recovery, and a head with many agents."""

import asyncio
import contextlib
import multiprocessing
import time
from collections.abc import Iterator

from benchmarks import sites
from benchmarks.figure import Figure, seconds
from ccs import Client, State, Unreachable
from ccs.agent.connection.uplink import stay_attached
from ccs.agent.node.emulated import EmulatedNodes
from tests.harness import LiveIsland, wait_for

_ARRAY = 500
_NODES_AN_AGENT = 40
_HEARTBEAT_SECONDS, _ROUNDS = 3, 2
_MANAGERS = ("access", "planning", "machine")


def island(scale: float) -> Iterator[Figure]:
    nodes, arrays = sites.scaled(10_000, scale, step=16), sites.scaled(100_000 // _ARRAY, scale)
    with sites.live_island(sites.centre(nodes)) as live:
        client = Client(home=live.home.path, patient=True, timeout=120)
        client.submit(["true"], array=range(nodes // 16), nodes=16, time="1h")
        for job in sites.mixed_jobs(arrays, widest=nodes):
            size = {"nodes": job.nodes, "time": f"{job.minutes}m"}
            last = client.submit(["true"], array=range(_ARRAY), **size)
        client.why(last)
        what = f"{arrays * _ARRAY:,} jobs in arrays of {_ARRAY}, on {nodes:,} emulated nodes"
        gigabytes = sum(it.memory_info().rss for it in sites.daemons(live).values()) / 1e9
        memory = f"{1000 * gigabytes:.0f} MB"
        yield Figure(f"{what}: all daemons' memory", "1 GB", memory, shortfall=gigabytes)

        began = time.perf_counter()
        _kill(live, *_MANAGERS)
        wait_for(lambda: _is_planned(client, last.id), 120)
        length = time.perf_counter() - began
        client.close()
    what = "The same: from SIGKILL of three managers to a complete plan"
    yield Figure(what, "10 s", seconds(length), shortfall=length / 10)


def agents(scale: float) -> Iterator[Figure]:
    count = sites.scaled(250, scale)
    nodes = count * _NODES_AN_AGENT
    with sites.live_island(sites.centre(nodes, agent="remote")) as live:
        client = live.client()
        crowd = multiprocessing.get_context("spawn").Process(
            target=_be_agents, args=[live.home.address("machine"), count]
        )
        crowd.start()
        try:
            wait_for(lambda: time.sleep(0.5) or all(node.up for node in client.nodes()), 120)
            began = time.perf_counter()
            array = client.submit(["true"], array=range(nodes), nodes=1, time="1s")
            assert client.wait(array).elements == {State.COMPLETED: nodes}
            length = time.perf_counter() - began
            what = f"{count} agent connections, {nodes:,} emulated nodes: a short job on each"
            yield Figure(what, "", seconds(length))

            time.sleep(1)
            before = _cpu_seconds(live)
            time.sleep(_ROUNDS * _HEARTBEAT_SECONDS)
            each = (_cpu_seconds(live) - before) / (_ROUNDS * count)
            yield Figure("The same, idle: the machine manager's CPU a heartbeat", "", seconds(each))
        finally:
            crowd.kill()
            crowd.join()


def _be_agents(address: str, count: int) -> None:
    """The agent's own uplink, each with a connection of its own, in one process."""

    async def attach_all() -> None:
        async with asyncio.TaskGroup() as tasks:
            for first in range(1, count * _NODES_AN_AGENT, _NODES_AN_AGENT):
                names = [f"n{first + number}" for number in range(_NODES_AN_AGENT)]
                tasks.create_task(stay_attached(address, EmulatedNodes(names)))

    asyncio.run(attach_all())


def _kill(live: LiveIsland, *names: str) -> None:
    daemons = sites.daemons(live)
    for name in names:
        daemons[name].kill()


def _is_planned(client: Client, id: int) -> bool:
    with contextlib.suppress(Unreachable):
        return client.why(id).record.start is not None
    return False


def _cpu_seconds(live: LiveIsland) -> float:
    return sum(sites.daemons(live)["machine"].cpu_times()[:2])
