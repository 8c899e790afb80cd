"""How fast the engine plans: no daemon, no store, and CPU times of one core.

    python -m benchmarks replan shared large events

With CCS_KERNEL=python, the same source runs uncompiled.

The island is filled by jobs of 16 nodes that last 60, 70, ... 690 minutes. Waiting jobs of 20 users
draw their nodes from WIDTHS, and their time from MINUTES times a uniform 0.5 to 1. On shared nodes
each also draws its CPUs, memory and GPUs. A replan lasts from an early finish until every waiting
job has its new slot and the mapper has adopted the result. Its time is the median of five,
except for jobs on many shared nodes.
"""

import gc
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

from benchmarks.figure import Figure, Row, seconds, times
from ccs.config.policy_loader import load_policy
from ccs.engine import Engine
from ccs.engine.commands import copy_of
from ccs.engine.events import Decisions, Event, Finished, Submit
from ccs.mapper import Mapper
from ccs.model.errors import CcsError
from ccs.model.finished_run import FinishedRun
from ccs.model.machine import Gpu, Island, Node, Partition, Planning, Sharing
from ccs.model.request import Request
from ccs.model.slot import Size
from ccs.model.terms import Array, ResourceRequest, Terms
from ccs.model.time import DAY, HOUR, MINUTE

WIDTHS = (1, 1, 1, 1, 2, 2, 4, 4, 8, 16, 32, 64, 128)
MINUTES = (10, 30, 60, 120, 240, 480, 720)
USERS = 20
CPUS, MEMORY_MIB, GPUS = 64, 256 * 1024, (Gpu("a100", 80 * 1024),) * 4


class Bench:
    """An engine and its mapper. Every fourth shared node has GPUs."""

    def __init__(
        self, nodes: int, policy: str, shared: bool = False, guaranteed: int | None = 16
    ) -> None:
        partition = Partition("main", Sharing.SHARED if shared else Sharing.WHOLE_NODE)
        machines = (
            Node(f"n{n}", "main", CPUS, MEMORY_MIB, GPUS if shared and n % 4 == 3 else ())
            for n in range(nodes)
        )
        planning = Planning(policy, guaranteed_per_user=guaranteed)
        self.start(Island("bench", (partition,), tuple(machines), planning))

    def start(self, island: Island, has_past: bool = True) -> None:
        self.island, self.now = island, 1_800_000_000
        self._past = (
            [FinishedRun("past", Size(1, CPUS, MEMORY_MIB), 2 * HOUR, HOUR)] * 200 * has_past
        )
        self.recover([], 1)

    def recover(self, requests: list[Request], next_id: int) -> None:
        island = self.island
        self.mapper = Mapper(island)
        policy = load_policy(island.planning.policy, {})
        stored = {"requests": requests, "next_id": next_id}
        self.engine = Engine(
            island, policy, self.mapper.verify, must_pause=self.must_pause, **stored
        )
        self.engine.learn(self._past)
        self.mapper.adopt(self.engine.whole_schedule())
        self.replan()

    def must_pause(self, has_starts: bool) -> bool:
        return has_starts

    def cycle(self, *events: Event) -> Decisions:
        decisions = self.engine.cycle(events, self.now)
        self.mapper.adopt(decisions.mapping)
        for answer in decisions.answers:
            if isinstance(answer, CcsError):
                raise answer
        return decisions

    def extend_tail(self) -> Decisions:
        decisions = self.engine.extend_tail()
        self.mapper.adopt(decisions.mapping)
        return decisions

    def settle(self, *events: Event) -> None:
        """Go on until all starts and promises are decided, as a daemon does before it answers."""
        self.cycle(*events)
        while self.engine.is_paused:
            self.extend_tail()

    def replan(self, *events: Event) -> None:
        self.cycle(*events)
        while self.engine.tail:
            self.extend_tail()

    def fill(self, waiting: int, widths: Sequence[int] = WIDTHS) -> "Bench":
        minutes = (60 + 10 * (n % 64) for n in range(len(self.island.nodes) // 16))
        self.replan(
            *(Submit("first", Terms(ResourceRequest(nodes=16), m * MINUTE)) for m in minutes)
        )
        self.replan(*self.jobs(waiting, widths))
        return self

    def jobs(self, number: int, widths: Sequence[int] = WIDTHS) -> Iterator[Submit]:
        random = Random(1)
        for _ in range(number):
            demand = ResourceRequest(nodes=random.choice(widths))
            limit = _limit(random)
            if self.island.partitions[0].sharing is Sharing.SHARED:
                cpus = random.choice((1, 4, 16, 32))
                demand = ResourceRequest(
                    nodes=demand.nodes,
                    cpus_per_task=cpus,
                    memory_mib=cpus * random.choice((2048, 8192)),
                    gpus_per_node=random.choice((None, None, None, None, None, None, 1, 2)),
                )
            yield Submit(f"user{random.randrange(USERS)}", Terms(demand, limit))

    def replan_seconds(self, repeats: int = 5) -> float:
        """Each time, the job with the most time left ends."""
        taken = []
        for _ in range(repeats):
            self.now += 1
            _, id = self.engine.plan.ends[-1]
            taken.append(cpu_seconds(self.replan, Finished(id, 1)))
        plan = self.engine.plan
        assert not self.engine.tail
        assert len(plan.booked) == len(plan.requests)
        return statistics.median(taken)


def _limit(random: Random) -> int:
    return int(random.choice(MINUTES) * MINUTE * random.uniform(0.5, 1))


def cpu_seconds(function: Callable[..., object], *arguments: object) -> float:
    began = time.process_time()
    function(*arguments)
    return time.process_time() - began


def within(what: str, taken: float, target: float) -> Figure:
    return Figure(what, seconds(target), seconds(taken), shortfall=taken / target)


def replan(scale: float) -> Iterator[Figure]:
    jobs = round(10_000 * scale)
    what = f"One full replan of {jobs:,} on 1,024 whole nodes"
    for policy in "fcfs", "sjf", "fairshare":
        yield within(f"{what}, `{policy}`", Bench(1024, policy).fill(jobs).replan_seconds(), 0.03)
    taken = Bench(1024, "fcfs", guaranteed=None).fill(jobs).replan_seconds()
    yield within(f"{what}, `fcfs`, all guaranteed", taken, 0.2)
    taken = Bench(1024, "balanced").fill(jobs).replan_seconds()
    yield Figure(f"{what}, `balanced`", "", seconds(taken))


def shared(scale: float) -> Iterator[Figure]:
    jobs = round(10_000 * scale)
    what = f"One full replan of {jobs:,} on 1,024 shared nodes"
    taken = Bench(1024, "fcfs", shared=True).fill(jobs, (1,)).replan_seconds()
    yield within(f"{what}, one node each", taken, 0.5)
    taken = Bench(1024, "fcfs", shared=True).fill(jobs).replan_seconds(1)
    yield within(f"{what}, 1 to 128 nodes each", taken, 1)
    bench = Bench(1024, "fcfs", shared=True).fill(0)
    bench.replan(*_by_tasks(jobs))
    yield within(f"{what}, 2 to 256 tasks on any nodes", bench.replan_seconds(1), 1)


def _by_tasks(number: int) -> Iterator[Submit]:
    random = Random(1)
    for _ in range(number):
        tasks, memory_mib = 2 ** random.randint(1, 8), random.choice((2048, 8192))
        terms = Terms(ResourceRequest(tasks=tasks, memory_per_cpu_mib=memory_mib), _limit(random))
        yield Submit(f"user{random.randrange(USERS)}", terms)


def large(scale: float) -> Iterator[Figure]:
    """In a process of its own, whose peak memory is then this row's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield from pool.submit(_large, round(100_000 * scale)).result()


def _large(jobs: int) -> list[Figure]:
    gc.set_threshold(50_000)  # As in the daemons. Python's default would double the time.
    tenth = Bench(10_000, "fcfs").fill(jobs // 10).replan_seconds()
    bench = Bench(10_000, "fcfs").fill(jobs)
    taken = bench.replan_seconds()
    peak_kib = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    stored = [copy_of(request) for request in bench.engine.plan.requests.values()]
    for request in stored:
        request.slot = request.slot if request.is_firm else None
    recovery = cpu_seconds(bench.recover, stored, bench.engine.next_id)
    growth = taken / tenth
    return [
        within(f"One full replan of {jobs:,} on 10,000 whole nodes, `fcfs`", taken, 1),
        Figure(
            "The same against a tenth of the jobs", times(20), times(growth), "", "", growth / 20
        ),
        Figure("The same: peak memory of engine and mapper", "", f"{peak_kib / 1024:,.0f} MiB"),
        Figure("The same: a new engine, until its plan is whole", "", seconds(recovery)),
    ]


def events(scale: float) -> Iterator[Figure]:
    """What a cycle costs until its starts and promises are decided. The tail can wait."""
    many = round(10_000 * scale)
    for what, measure in (
        ("A cycle that admits one job", _submit_seconds),
        ("A cycle that ends one job of an array and starts the next", _finish_seconds),
        ("A cycle that starts 63 short jobs behind wide ones", _overtake_seconds),
    ):
        taken, alone = measure(many), measure(many // 100 + 1)
        peer = f"with {many // 100:,}: {seconds(alone)}"
        yield Figure(f"{what}, {many:,} waiting", "", seconds(taken), peer, times(taken / alone))


def _submit_seconds(waiting: int) -> float:
    bench = Bench(1024, "balanced").fill(waiting)
    return statistics.median(cpu_seconds(bench.settle, job) for job in bench.jobs(51))


def _finish_seconds(waiting: int) -> float:
    bench = Bench(2, "balanced")
    bench.replan(Submit("user", Terms(ResourceRequest(), HOUR), Array(tuple(range(waiting + 51)))))
    ends = bench.engine.plan.ends
    return statistics.median(cpu_seconds(bench.settle, Finished(ends[0][1], 1)) for _ in range(51))


def _overtake_seconds(waiting: int) -> float:
    """One CPU of the only node is taken for a day, and the wide jobs need all of them."""
    bench = Bench(1, "balanced", shared=True)
    bench.replan(Submit("first", Terms(ResourceRequest(), DAY)))
    bench.replan(
        Submit("wide", Terms(ResourceRequest(nodes=1), HOUR), Array(tuple(range(waiting))))
    )
    bench.replan(Submit("short", Terms(ResourceRequest(), MINUTE), Array(tuple(range(1000)))))
    ends = bench.engine.plan.ends
    finishes = ([Finished(id, 1) for _, id in ends[:-1]] for _ in range(9))
    return statistics.median(cpu_seconds(bench.settle, *each) for each in finishes)


ROWS: dict[str, Row] = {
    "replan": replan,
    "shared": shared,
    "large": large,
    "events": events,
}
