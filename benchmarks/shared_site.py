"""The planner on a site of today: shared nodes, GPUs, limits, many users, and jobs that all differ.

    python -m benchmarks site varied-site site-growth

benchmarks/README.md describes both sites. The times are CPU times of the engine and its mapper.
"""

import gc
import math
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any, TypeAlias

from benchmarks import backfill, sites
from benchmarks.figure import Figure, Row, seconds, times
from benchmarks.planning import Bench, cpu_seconds, within
from ccs.engine.events import Drain, Finished, Submit
from ccs.model.machine import Gpu, Island, Limit, Node, Partition
from ccs.model.terms import Array, Dimension, Kind, Range, ResourceRequest, Terms
from ccs.model.time import DAY, HOUR, MINUTE

_Results: TypeAlias = dict[str, float]

_A100, _H100 = Gpu("a100", 40 * 1024), Gpu("h100", 80 * 1024)
_KINDS = [
    (90, Node("", "main", 64, 256 * 1024)),
    (10, Node("", "main", 64, 512 * 1024, (_A100,) * 4)),
]
"""How many of a hundred nodes are of each kind."""
_VARIED_KINDS = [
    (40, Node("", "main", 64, 256 * 1024)),
    (25, Node("", "main", 64, 128 * 1024, features=frozenset({"old"}))),
    (15, Node("", "main", 128, 384 * 1024, resources=(("scratch", 2000),))),
    (8, Node("", "main", 48, 1024 * 1024, resources=(("scratch", 8000),))),
    (8, Node("", "main", 64, 512 * 1024, (_A100,) * 4)),
    (4, Node("", "main", 96, 1024 * 1024, (_H100,) * 8)),
]
_FINISHES = 7
_GROWTH = {
    "submit": "submitting all, in ten cycles",
    "memory": "peak memory",
    "start": "to the next start",
    "finish": "to all new starts",
    "drain": "draining a node",
    "ranges": "ranges or `--work`",
}


class Site(Bench):
    """`size` hundreds of nodes, nearly full. The policy has seen runs, and so has patience."""

    def __init__(self, size: float, varied: bool = False, has_past: bool = True) -> None:
        self._varied, self._random = varied, Random(1)
        kinds = (
            node
            for number, node in (_VARIED_KINDS if varied else _KINDS)
            for _ in range(math.ceil(number * size))
        )
        nodes = tuple(replace(node, name=f"n{n}") for n, node in enumerate(kinds))
        self._nodes, self._users = len(nodes), max(len(nodes) // 10, 1)
        limits = Limit(user="*", max_cpus=4096, max_gpus=32 if varied else None)
        few_nodes = (
            Limit(user=f"user{n}", max_nodes=16) for n in range(0, self._users * varied, 10)
        )
        licences = {"solver": round(4 * size)} if varied else {}
        island = Island(
            "site", (Partition("main"),), nodes, limits=(limits, *few_nodes), licences=licences
        )
        self.start(island, has_past)
        self.replan(*self.running_jobs())

    def running_jobs(self) -> Iterator[Submit]:
        random = Random(2)
        for number in range(3 * self._nodes):
            cpus = random.choice((16, 16, 32))
            demand = ResourceRequest(
                cpus_per_task=cpus, memory_mib=cpus * random.randint(1000, 2000)
            )
            terms = Terms(demand, random.randint(HOUR, DAY))
            yield Submit(f"user{number % self._users}", terms)

    def waiting_jobs(self) -> Iterator[Submit]:
        """Each submit must be handled before the next is drawn, which may depend on it."""
        for number in range(3 * self._nodes):
            terms = Terms(self._demand(), self._random.randint(10 * MINUTE, 2 * DAY))
            job = Submit(f"user{number % self._users}", terms)
            yield self._vary(job) if self._varied else job

    def ranges(self, number: int) -> Iterator[Submit]:
        random = Random(3)
        for index in range(number):
            dimension, least, most = random.choice(
                [(Dimension.NODES, 2, 32), (Dimension.TASKS, 16, 512), (Dimension.CPUS, 4, 64)]
            )
            amounts: dict[str, Any] = {"cpus_per_task": 1 if dimension is Dimension.TASKS else 32}
            amounts |= {dimension.value: least, "memory_per_cpu_mib": random.randint(1000, 3900)}
            length = random.randint(HOUR, DAY)
            how: dict[str, Any] = random.choice(
                [{"duration": length}, {"duration": HOUR, "longest": length}, {"work": 8 * length}]
            )
            terms = Terms(ResourceRequest(**amounts), range=Range(dimension, most), **how)
            yield Submit(f"user{index % self._users}", terms)

    def finish_early(self) -> tuple[float | None, float]:
        """Return the time until a job is started, if any is, and until the plan is whole."""
        self.now += 1
        _, id = self._random.choice(self.engine.plan.ends)
        began, until_start = time.process_time(), None
        decisions = self.cycle(Finished(id, 1))
        while True:
            if decisions.starts and until_start is None:
                until_start = time.process_time() - began
            if not self.engine.tail:
                return until_start, time.process_time() - began
            decisions = self.extend_tail()

    def _demand(self) -> ResourceRequest:
        random = self._random
        kind, cpus, per_cpu = random.random(), random.randint(1, 64), random.randint(1000, 3900)
        if kind < 0.8:
            return ResourceRequest(cpus_per_task=cpus, memory_mib=cpus * per_cpu)
        if kind < 0.85:
            gpus = random.randint(1, 4)
            return ResourceRequest(gpus=gpus, cpus_per_task=8 * gpus, memory_mib=8 * gpus * per_cpu)
        if kind < 0.925:
            return ResourceRequest(
                random.randint(2, 16), cpus_per_task=cpus, memory_mib=cpus * per_cpu
            )
        return ResourceRequest(tasks=random.randint(32, 256), memory_per_cpu_mib=per_cpu)

    def _vary(self, job: Submit) -> Submit:
        random, terms, demand = self._random, job.terms, job.terms.demand
        own = self.engine.plan.waiting_by_user.get(job.user, ())
        kind = random.randrange(100)
        if kind < 10:
            terms = replace(terms, after_any=frozenset(it.id for it in [*own][-1:]))
        elif kind < 13:
            return replace(job, array=Array(tuple(range(8)), at_once=2))
        elif kind < 17:
            demand = replace(demand, licences=frozenset({("solver", 1)}))
        elif kind < 22 and not demand.gpus:
            demand = replace(demand, resources=frozenset({("scratch", random.randint(50, 2000))}))
        elif kind < 25 and not demand.gpus:
            demand = replace(demand, exclude=frozenset({f"n{random.randrange(self._nodes)}"}))
        elif kind < 28:
            terms = replace(terms, not_before=self.now + random.randint(HOUR, DAY))
        elif kind < 30 and demand.tasks:
            terms = replace(terms, range=Range(Dimension.TASKS, 2 * demand.tasks))
        elif kind == 30:
            terms = replace(terms, kind=Kind.RESERVATION)
        return replace(job, terms=replace(terms, demand=demand))


def _measure(size: float, varied: bool, has_past: bool, at_once: int) -> _Results:
    gc.set_threshold(50_000)  # As in the daemons.
    site, began = Site(size, varied, has_past), time.process_time()
    jobs = site.waiting_jobs()
    while batch := [job for _, job in zip(range(at_once or 1), jobs, strict=False)]:
        site.settle(*batch)
    site.replan()
    results = {"submit": time.process_time() - began, "memory": _peak_mib()}
    finishes = [site.finish_early() for _ in range(_FINISHES)]
    starts = [start for start, _ in finishes if start is not None] or [math.nan]
    results["start"], results["latest start"] = statistics.median(starts), max(starts)
    results["finish"] = statistics.median(whole for _, whole in finishes)
    drains = (Drain((f"n{n}",), "a test") for n in (7, 33, 61))
    results["drain"] = statistics.median(cpu_seconds(site.replan, drain) for drain in drains)
    results["ranges"] = cpu_seconds(site.replan, *site.ranges(round(24 * size)))
    site.engine.check()
    return results


def _peak_mib() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def _apart(function: Callable[..., _Results], *arguments: object) -> _Results:
    """Run it in a process of its own, whose peak memory is then this row's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _figures(where: str, results: _Results) -> Iterator[Figure]:
    yield within(f"{where}: submitting all, one a cycle", results["submit"], 3)
    mib = results["memory"]
    yield Figure("The same: peak memory", "200 MiB", f"{mib:,.0f} MiB", shortfall=mib / 200)
    start = within("The same: from an early finish to the next start", results["start"], 0.02)
    yield replace(start, ccs=f"{start.ccs} (at most {seconds(results['latest start'])})")
    yield within("The same: from an early finish to all new starts", results["finish"], 0.3)
    yield within("The same: draining a node, until the plan is whole", results["drain"], 0.4)
    yield within("The same: planning 240 more with ranges or `--work`", results["ranges"], 2)


def site(scale: float) -> Iterator[Figure]:
    size = 10 * scale
    where = f"The site, {300 * size:,.0f} waiting on {100 * size:,.0f} shared nodes"
    yield from _figures(f"{where}, when it is new", _apart(_measure, size, False, False, 1))
    yield from _figures("The site with a past", results := _apart(_measure, size, False, True, 1))
    ours, what = results["finish"], "The same: to all new starts, beside `select/cons_tres`"
    if absent := sites.without_slurm():
        yield Figure(what, "500 times faster", seconds(ours), absent)
        return
    theirs, planned = _slurm(Site(size))
    peer = f"Slurm: {seconds(theirs)}, for {planned:,} of them"
    yield Figure(
        what, "500 times faster", seconds(ours), peer, times(theirs / ours), 500 * ours / theirs
    )


def _slurm(site: Site) -> tuple[float, int]:
    """Slurm gets the same nodes and jobs, but no limit, which would need its database."""
    nodes = "".join(
        f"NodeName={node.name} CPUs={node.cpus} RealMemory={node.memory_mib} State=CLOUD"
        f"{f' Gres=gpu:{len(node.gpus)}' if node.gpus else ''}\n"
        for node in site.island.nodes
    )
    select = "SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nGresTypes=gpu\n"
    running = [_sbatch_options(job.terms) for job in site.engine.plan.running()]
    waiting = [_sbatch_options(job.terms) for job in site.waiting_jobs()]
    return backfill.slurm_cycle(select + nodes, running, waiting)


def _sbatch_options(terms: Terms) -> str:
    demand = terms.demand
    options = {
        "time": math.ceil((terms.duration or 0) / MINUTE),
        "nodes": demand.nodes or (None if demand.tasks else 1),
        "ntasks": demand.tasks,
        "cpus-per-task": demand.cpus_per_task,
        "mem": demand.memory_mib,
        "mem-per-cpu": demand.memory_per_cpu_mib,
        "gres": demand.gpus and f"gpu:{demand.gpus}",
    }
    return " ".join(f"--{name}={value}" for name, value in options.items() if value)


def varied_site(scale: float) -> Iterator[Figure]:
    yield from _figures("The varied site with a past", _apart(_measure, 10 * scale, True, True, 1))


def growth(scale: float) -> Iterator[Figure]:
    """The submits come in ten cycles at either size."""
    few, many = (_apart(_measure, n * scale, False, True, round(30 * n * scale)) for n in (10, 100))
    for key, what in _GROWTH.items():
        target, factor = 10 if key == "memory" else 20, many[key] / few[key]
        ours, theirs = (
            f"{it[key]:,.0f} MiB" if key == "memory" else seconds(it[key]) for it in (many, few)
        )
        title, peer = f"Ten times the site with a past: {what}", f"the site: {theirs}"
        yield Figure(title, times(target), ours, peer, times(factor), factor / target)


ROWS: dict[str, Row] = {"site": site, "varied-site": varied_site, "site-growth": growth}
