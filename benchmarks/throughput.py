"""How many real jobs, and how many submits, an island takes in a second."""

import asyncio
import functools
import multiprocessing
import os
import subprocess
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

from benchmarks import sites
from benchmarks.figure import Figure, rate, times
from benchmarks.sites import Job
from ccs import AsyncClient, Client, Receipt, State
from tests.harness import LiveIsland

_T = TypeVar("_T")

_CLIENTS = 32
_BATCH, _BATCH_CLIENTS = 100, 8
_NO_CGROUPS = "[isolation]\ncgroups = false\n"
"""Like Slurm here, and like an island that does not run as root."""


def jobs(scale: float) -> Iterator[Figure]:
    count, others = sites.scaled(2000, scale), sites.scaled(10_000, scale, step=10)
    with sites.live_island(sites.WORKSTATION + _NO_CGROUPS) as island:
        client = island.client()
        alone = _rate_of_true(client, count)
        typed = count / sites.timed(lambda: _type_true(island, count))
        add_backlog(client, others)
        crowded = _rate_of_true(client, count // 2)
    command, lines = ["xargs", "-P", str(sites.CORES), "-n", "1", "true"], b"x\n" * count
    xargs = count / sites.timed(lambda: subprocess.run(command, input=lines, check=True))

    def beside_xargs(what: str, ours: float) -> Figure:
        peer, ratio = f"`xargs -P {sites.CORES}`: {rate(xargs)}", ours / xargs
        return Figure(what, "a third of `xargs`", rate(ours), peer, times(ratio), 1 / 3 / ratio)

    yield beside_xargs(f"{count:,} real `true` jobs, submit to finish, no cgroups", alone)
    yield _beside_slurm("The same", 5, alone, _slurm_jobs, sites.scaled(400, scale))
    yield beside_xargs("The same by `ccs submit` and `ccs wait`", typed)
    what, ratio = f"The same with {others:,} others waiting", crowded / alone
    yield Figure(what, "half of that rate", rate(crowded), "", times(ratio), 0.5 / ratio)
    if os.geteuid() == 0:
        with (
            sites.live_island(sites.WORKSTATION) as island,
            Client(home=island.home.path, user="nobody") as other,
        ):
            own, theirs = (_rate_of_true(it, count // 2) for it in (island.client(), other))
        yield beside_xargs("The same with none waiting, each job in its cgroups", own)
        yield beside_xargs("The same for another user than the agent's", theirs)


def submits(scale: float) -> Iterator[Figure]:
    nodes = sites.scaled(1024, scale, step=128)
    work, rates = sites.mixed_jobs(sites.scaled(4000, scale)), []
    for submit in submit_all, _submit_in_batches:
        with sites.live_island(sites.centre(nodes)) as island:
            island.client().submit(["true"], nodes=nodes, time="1h")
            rates.append(in_new_process(_run, submit, island.home.path, work))
    slurm = functools.cache(lambda: _slurm_submits(nodes, work[: len(work) // 4]))
    yield _beside_slurm(
        f"Durable submits, one a call, from {_CLIENTS} clients", 10, rates[0], slurm
    )
    what = f"Durable submits, {_BATCH} a call by `submit_many`, from {_BATCH_CLIENTS} clients"
    yield _beside_slurm(f"{what}; Slurm's are one a process", 10, rates[1], slurm)


def in_new_process(work: Callable[..., _T], *arguments: object) -> _T:
    """It finds nothing in the SDK's caches that an earlier measurement has left there."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def _run(work: Callable[..., Coroutine[None, None, _T]], *arguments: object) -> _T:
    return asyncio.run(work(*arguments))


def run_true(client: Client, count: int) -> None:
    array = client.submit(["true"], array=range(count), time="1m", output=os.devnull, chdir="/")
    assert client.wait(array).elements == {State.COMPLETED: count}


def _type_true(island: LiveIsland, count: int) -> None:
    options = f"--array 1-{count} --time 1m --output {os.devnull}".split()
    island.ccs("wait", island.json("submit", *options, "--", "true")["id"])


def _rate_of_true(client: Client, count: int) -> float:
    run_true(client, sites.DECLARED_CPUS)
    return count / sites.timed(lambda: run_true(client, count))


def add_backlog(client: Client, count: int) -> None:
    """Jobs that need the whole node, of which one CPU is taken for a day."""
    client.wait(client.submit(["sleep", "1d"], time="1d", output=os.devnull), start=True)
    for hours in range(1, 11):
        wide = {"cpus": sites.DECLARED_CPUS, "time": f"{hours}h"}
        last = client.submit(["true"], array=range(count // 10), **wide)
    client.why(last)


async def submit_all(home: Path, work: list[Job]) -> float:
    """Each client has a connection of its own, and waits for each receipt. Returns the rate."""

    async def submit(share: list[Job]) -> None:
        async with AsyncClient(home=home) as client:
            for job in share:
                await client.submit(["true"], nodes=job.nodes, time=f"{job.minutes}m")

    began = time.perf_counter()
    await asyncio.gather(*(submit(work[first::_CLIENTS]) for first in range(_CLIENTS)))
    return len(work) / (time.perf_counter() - began)


async def _submit_in_batches(home: Path, work: list[Job]) -> float:
    async def submit(share: list[Job]) -> None:
        async with AsyncClient(home=home) as client:
            for first in range(0, len(share), _BATCH):
                receipts = await client.submit_many(
                    {"command": ["true"], "nodes": job.nodes, "time": f"{job.minutes}m"}
                    for job in share[first : first + _BATCH]
                )
                assert all(isinstance(it, Receipt) and it.start for it in receipts)

    began = time.perf_counter()
    await asyncio.gather(*(submit(work[first::_BATCH_CLIENTS]) for first in range(_BATCH_CLIENTS)))
    return len(work) / (time.perf_counter() - began)


def _beside_slurm(
    what: str, factor: int, ours: float, measure: Callable[..., float], *arguments: object
) -> Figure:
    target = f"{factor} times Slurm"
    if absent := sites.without_slurm():
        return Figure(what, target, rate(ours), absent)
    theirs = measure(*arguments)
    ratio = ours / theirs
    return Figure(
        what,
        target,
        rate(ours),
        f"Slurm, by `sbatch`: {rate(theirs)}",
        times(ratio),
        factor / ratio,
    )


def _slurm_jobs(count: int) -> float:
    with sites.live_slurm() as slurm:
        began = time.perf_counter()
        slurm.run("sbatch", "-a", f"1-{count}", "-t", 1, "-o", os.devnull, "--wrap", "true")
        sites.until_slurm_is_empty(slurm)
        return count / (time.perf_counter() - began)


def _slurm_submits(nodes: int, work: list[Job]) -> float:
    with sites.live_slurm(sites.whole_cloud_nodes(nodes), "defer") as slurm:
        sites.sbatch_all(slurm, [Job(nodes, 60).options])
        options = [job.options for job in work]
        return len(work) / sites.timed(lambda: sites.sbatch_all(slurm, options, at_once=_CLIENTS))
