"""How long one user waits: for a job to start, for an answer, and for a command."""

import itertools
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import grpc

from benchmarks import sites, throughput
from benchmarks.figure import Figure, seconds, times
from ccs import Client
from ccs.managers.access.nice import go_first
from ccs.rpc.v1.island_pb2 import GetRecordRequest, ListRecordsRequest, Target
from ccs.rpc.v1.island_pb2_grpc import IslandServiceStub
from tests.harness import CCS, wait_for

_NOW = "date +%s.%N"
_PAGE = 100


def start(scale: float) -> Iterator[Figure]:
    what, target = "Submit to process start, idle, through the SDK", "a tenth of Slurm's"
    with sites.live_island(sites.WORKSTATION) as island:
        client, delays = island.client(), []
        for _ in range(sites.scaled(20, scale) + 2):
            time.sleep(0.1)
            began = time.time()
            job = client.submit(_NOW.split(), time="1m", chdir=island.workdir, output="now")
            client.wait(job)
            delays.append(float((island.workdir / "now").read_text()) - began)
    ours = statistics.median(delays)
    if absent := sites.without_slurm():
        yield Figure(what, target, seconds(ours), absent)
        return
    with sites.live_slurm() as slurm:
        delays, script = [], f"{_NOW}; sbatch -Q -t 1 -o now --wrap '{_NOW}'"
        for _ in range(sites.scaled(7, scale) + 2):
            time.sleep(random.random())  # Or each would meet its scheduler's loop at one point.
            began = float(slurm.run("sh", "-c", script).stdout)
            sites.until_slurm_is_empty(slurm)
            delays.append(float((slurm.workdir / "now").read_text()) - began)
    theirs = statistics.median(delays)
    peer, ratio = f"Slurm: {seconds(theirs)}", ours / theirs
    yield Figure(what, target, seconds(ours), peer, times(ratio), 10 * ratio)


def reads(scale: float) -> Iterator[Figure]:
    waiting = sites.scaled(10_000, scale, step=10)
    with sites.live_island(sites.WORKSTATION) as island:
        client = island.client()
        throughput.add_backlog(client, waiting)
        job = client.submit(["true"], cpus=sites.DECLARED_CPUS, time="1h")
        sample = partial(throughput.in_new_process, _sample, island.home.address("access"), job.id)
        idle = sample(2 * scale)
        load = multiprocessing.get_context("spawn").Process(
            target=_keep_busy, args=[island.home.path]
        )
        load.start()
        try:
            wait_for(lambda: client.list(all=True, states=["completed"]), 120)
            busy = {f"while jobs run and {waiting:,} wait": sample(8 * scale)}
            if os.geteuid() == 0:
                busy["likewise, but the client gets a core before jobs"] = sample(8 * scale, True)
            assert load.is_alive()
        finally:
            load.kill()
            load.join()
    for (when, lengths), name in itertools.product(busy.items(), idle):
        usual, worst = statistics.median(idle[name]), _p99(lengths[name])
        yield Figure(
            f"{name}, p99, {when}",
            "5 times the idle time",
            f"{seconds(worst)} (median {seconds(statistics.median(lengths[name]))})",
            f"idle: {seconds(usual)} (p99 {seconds(_p99(idle[name]))})",
            times(worst / usual),
            worst / usual / 5,
        )


def cli(scale: float) -> Iterator[Figure]:
    commands = {
        "grpc": [sys.executable, "-c", "import grpc"],
        "ls": [CCS, "ls"],
        "submit": [CCS, "submit", "--time", "1s", "--", "true"],
    }
    lengths: dict[str, list[float]] = {name: [] for name in commands}
    with sites.live_island(sites.centre(4)) as island:
        run = partial(subprocess.run, env=island.env, cwd=island.workdir, capture_output=True)
        for _ in range(sites.scaled(10, scale) + 1):
            for name, command in commands.items():
                lengths[name].append(sites.timed(partial(run, command, check=True)))
    floor = statistics.median(lengths.pop("grpc"))
    for name, found in lengths.items():
        ours, peer = statistics.median(found), f"`import grpc`: {seconds(floor)}"
        what, target, ratio = f"One `ccs {name}` process", "1.5 times `import grpc`", ours / floor
        yield Figure(what, target, seconds(ours), peer, times(ratio), ratio / 1.5)


def _keep_busy(home: Path) -> None:
    """One submit after another, of as many jobs as can run at once."""
    with Client(home=home) as client:
        earlier = None
        while True:
            array = range(sites.DECLARED_CPUS)
            latest = client.submit(["true"], array=array, time="1m", output=os.devnull)
            client.wait(earlier or latest)
            earlier = latest


def _sample(address: str, id: int, length: float, first: bool = False) -> dict[str, list[float]]:
    """A client that goes `first` stands for one on a host that runs no jobs."""
    if first:
        os.setsid()
        go_first()
    with grpc.insecure_channel(address) as channel:
        grpc.channel_ready_future(channel).result()
        stub, page = IslandServiceStub(channel), ListRecordsRequest(page_size=_PAGE)
        calls = {
            "`show`": partial(stub.GetRecord, GetRecordRequest(target=Target(id=id))),
            f"A page of {_PAGE} of `ls`": partial(stub.ListRecords, page),
        }
        lengths: dict[str, list[float]] = {name: [] for name in calls}
        end = time.monotonic() + max(length, 1)
        while time.monotonic() < end:
            for name, call in calls.items():
                lengths[name].append(sites.timed(call))
                time.sleep(0.005)
    return lengths


def _p99(lengths: list[float]) -> float:
    return sorted(lengths)[int(0.99 * len(lengths))]
