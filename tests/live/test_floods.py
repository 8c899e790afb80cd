"""Ten thousand jobs that end at once. How long that takes is for benchmarks/ to say."""

import asyncio
import contextlib
import os
import threading
import time
from collections import Counter

import psutil
import pytest

from ccs import State
from ccs.agent.connection.uplink import stay_attached
from ccs.agent.node.emulated import EmulatedNodes
from tests.harness import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

MANY = 10_000
ONE_NODE = """
[isolation]
cgroups = false

[[partitions]]
name = "main"

[[nodes]]
names = "n1"
partition = "main"
cpus = 64
memory = "64G"
gpus = 0
agent = "{agent}"
"""


class InstantNodes(EmulatedNodes):
    def start(self, order):
        order.limit, order.started = 0, int(time.time())
        super().start(order)


@contextlib.contextmanager
def instant_agent(island):
    loop = asyncio.new_event_loop()
    task = loop.create_task(stay_attached(island.home.address("machine"), InstantNodes(["n1"])))
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])])
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()


def test_no_short_job_times_out_on_a_loaded_machine(start_island):
    """The node declares far more CPUs than there are, so these jobs are each other's load."""
    client = start_island(ONE_NODE.format(agent="local")).client()
    array = client.submit(["true"], array=range(MANY), time="3s", output=os.devnull)
    assert client.wait(array).elements == {State.COMPLETED: MANY}


def test_early_finishes_cost_the_store_the_same_each_and_keep_no_listing_waiting(start_island):
    island = start_island(ONE_NODE.format(agent="remote"))
    client, planner = island.client(), psutil.Process(island.pids()["planning"])

    def flood(count):
        before = planner.io_counters().write_chars
        array = client.submit(["true"], array=range(count), time="1h")
        client.wait(array, start=True)
        planner.suspend()  # To a listing, this is a replan that never ends.
        try:
            assert len(client.list(array, all=True)) == count
        finally:
            planner.resume()
        assert client.wait(array).elements == {State.COMPLETED: count}
        last = client.list(array, all=True)[-1]
        assert max(Counter(event.what for event in client.history(last)).values()) == 1
        return (planner.io_counters().write_chars - before) / count

    with instant_agent(island):
        wait_for(lambda: client.nodes()[0].up)
        bytes_a_job = flood(MANY // 10)
        assert 0 < flood(MANY) < 2 * bytes_a_job
