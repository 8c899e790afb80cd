"""From an early finish on a full machine until a client has the new start of every waiting job."""

import re
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import grpc

from benchmarks import sites
from benchmarks.figure import Figure, seconds, times
from benchmarks.sites import Job
from ccs import State
from ccs.rpc.v1.island_pb2 import ListRecordsRequest
from ccs.rpc.v1.island_pb2_grpc import IslandServiceStub
from ccs.rpc.v1.request_pb2 import STATE_PLANNED
from tests.harness import wait_for

_Starts: TypeAlias = Mapping[int, object]

_FINISHES = 7
_RAISED_LIMITS = (
    "bf_interval=1,bf_max_job_test=1000000,bf_window=43200,bf_max_time=160,bf_continue,"
    "bf_node_space_size=100000,bf_yield_sleep=10000"
)


def early_finish(scale: float) -> Iterator[Figure]:
    nodes = sites.scaled(1024, scale, step=128)
    running, waiting = sites.running_jobs(nodes), sites.mixed_jobs(sites.scaled(2000, scale))
    what = f"{len(waiting):,} jobs on {nodes:,} busy nodes: early finish to all new starts seen"
    lengths = _ccs(nodes, running, waiting)
    linear = sites.whole_cloud_nodes(nodes)
    options = ([job.options for job in jobs] for jobs in (running, waiting))
    absent = sites.without_slurm()
    theirs, planned = (0, 0) if absent else slurm_cycle(linear, *options)
    peer = absent or f"Slurm: {seconds(theirs)}, for {planned:,} of them"
    titles = (
        f"{what}, by the SDK's `starts`",
        "The same, as whole records of the API",
        "The same, as whole records of the SDK",
    )
    for title, ours in zip(titles, lengths, strict=True):
        compared = () if absent else (times(theirs / ours), 1000 * ours / theirs)
        yield Figure(title, "1,000 times faster than Slurm", seconds(ours), peer, *compared)


def _ccs(nodes: int, running: list[Job], waiting: list[Job]) -> list[float]:
    with (
        sites.live_island(sites.centre(nodes)) as island,
        grpc.insecure_channel(island.home.address("access")) as channel,
    ):
        client, stub = island.client(), IslandServiceStub(channel)
        endings = [client.submit(["true"], nodes=it.nodes, time=f"{it.minutes}m") for it in running]
        client.submit_many(
            {"command": ["true"], "nodes": it.nodes, "time": f"{it.minutes}m"} for it in waiting
        )
        assert len(client.starts()) == len(waiting)

        def by_api() -> _Starts:
            client.starts(user="nobody")  # It is answered only from a complete plan.
            query, starts = ListRecordsRequest(states=[STATE_PLANNED]), {}
            while True:
                page = stub.ListRecords(query)
                starts |= {job.id: job.start.seconds for job in page.records}
                query.page_token = page.next_page_token
                if not query.page_token:
                    return starts

        def by_sdk() -> _Starts:
            client.starts(user="nobody")
            return {job.id: job.start for job in client.list(states=[State.PLANNED])}

        def finish_early(starts: Callable[[], _Starts]) -> float:
            time.sleep(0.5)
            before, began = starts(), time.perf_counter()
            client.wait(client.cancel(endings.pop()))
            after, length = starts(), time.perf_counter() - began
            assert all(after.values()), "a job has no start"
            assert after.keys() == by_sdk().keys(), "a job is missing"
            assert any(start != before[id] for id, start in after.items()), "nothing has moved"
            return length

        ways = client.starts, by_api, by_sdk
        turns = range(min(_FINISHES, len(running) // len(ways)))
        lengths = [[finish_early(way) for way in ways] for _ in turns]
        return [statistics.median(column) for column in zip(*lengths, strict=True)]


def slurm_cycle(nodes: str, running: list[str], waiting: list[str]) -> tuple[float, int]:
    """One backfill cycle by Slurm's own clock, and how many jobs it gave a start."""
    with sites.live_slurm(nodes, _RAISED_LIMITS) as slurm:

        def jobs(state: str, field: str) -> list[str]:
            return slurm.run("squeue", "-h", "-t", state, "-o", field).stdout.split()

        def cycle() -> float:
            time.sleep(1)
            text = slurm.run("sdiag").stdout.partition("Backfilling stats")[2]
            numbers = dict(re.findall(r"(Last cycle|Last depth cycle): (\d+)", text))
            is_whole = int(numbers.get("Last depth cycle", 0)) > 1
            return int(numbers["Last cycle"]) / 1e6 if is_whole else 0

        sites.sbatch_all(slurm, running)
        wait_for(lambda: not jobs("PD", "%i"), 60)
        # No cycle may begin before all are there.
        slurm.run("scontrol", "update", "PartitionName=main", "State=DOWN")
        sites.sbatch_all(slurm, waiting, at_once=sites.CORES)
        slurm.run("scancel", len(running))
        slurm.run("sdiag", "--reset")
        slurm.run("scontrol", "update", "PartitionName=main", "State=UP")
        length = wait_for(cycle, 600)
        return length, len(waiting) - jobs("PD", "%S").count("N/A")
