"""How fast the engine plans: no daemon, no store, and CPU times of one core.

    python -m benchmarks replan shared large events simulate
    python -m benchmarks.planning LOG... --pyss 'python2 -O pyss/src/run_simulator.py'

With CCS_KERNEL=python, the same source runs uncompiled.

The island is filled by jobs of 16 nodes that last 60, 70, ... 690 minutes. Waiting jobs of 20 users
draw their nodes from WIDTHS, and their time from MINUTES times a uniform 0.5 to 1. On shared nodes
each also draws its CPUs, memory and GPUs. A replan lasts from an early finish until every waiting
job has its new slot and the mapper has adopted the result. Its time is the median of five,
except for wide jobs on shared nodes. The jobs are plain: one with a limit, a licence, a parent or a
time of its own is searched for more slowly.
"""

import multiprocessing
import resource
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

import click

from benchmarks.figure import Figure, Row, seconds, times
from ccs.config.policy import load_policy
from ccs.engine import Engine
from ccs.engine.commands import copy_of
from ccs.engine.events import Decisions, Event, Finished, Submit
from ccs.mapper import Mapper
from ccs.model.errors import CcsError
from ccs.model.machine import Gpu, Island, Node, Partition, Planning, Sharing
from ccs.model.request import Request
from ccs.model.run import Run
from ccs.model.slot import Size
from ccs.model.terms import Array, Demand, Terms
from ccs.model.time import DAY, HOUR, MINUTE
from ccs.simulator import experiment
from ccs.simulator.logs.reading import read_log
from ccs.simulator.machine import fitting, processors_of
from ccs.simulator.scenario import Method, Scenario
from ccs.simulator.synthetic import synthetic
from ccs.simulator.workload import Job, Remarks, Workload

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
        self.island = Island("bench", (partition,), tuple(machines), planning)
        self.now = 1_800_000_000
        self.recover([], 1)

    def recover(self, requests: list[Request], next_id: int) -> None:
        island = self.island
        self.mapper = Mapper(island)
        policy = load_policy(island.planning.policy, {})
        self.engine = Engine(island, policy, self.mapper.verify, requests=requests, next_id=next_id)
        self.engine.learn([Run("past", Size(1, CPUS, MEMORY_MIB), 2 * HOUR, HOUR)] * 200)
        self.mapper.adopt(self.engine.whole_schedule())
        self.replan()

    def cycle(self, *events: Event) -> Decisions:
        decisions = self.engine.cycle(events, self.now)
        self.mapper.adopt(decisions.mapping)
        for answer in decisions.answers:
            if isinstance(answer, CcsError):
                raise answer
        return decisions

    def replan(self, *events: Event) -> None:
        self.cycle(*events)
        self.engine.extend_tail()

    def fill(self, waiting: int, widths: Sequence[int] = WIDTHS) -> "Bench":
        minutes = (60 + 10 * (n % 64) for n in range(len(self.island.nodes) // 16))
        self.replan(*(Submit("first", Terms(Demand(nodes=16), m * MINUTE)) for m in minutes))
        self.replan(*self.jobs(waiting, widths))
        return self

    def jobs(self, number: int, widths: Sequence[int] = WIDTHS) -> Iterator[Submit]:
        random = Random(1)
        for _ in range(number):
            demand = Demand(nodes=random.choice(widths))
            limit = int(random.choice(MINUTES) * MINUTE * random.uniform(0.5, 1))
            if self.island.partitions[0].sharing is Sharing.SHARED:
                cpus = random.choice((1, 4, 16, 32))
                demand = Demand(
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


def cpu_seconds(function: Callable[..., object], *arguments: object) -> float:
    began = time.process_time()
    function(*arguments)
    return time.process_time() - began


def _within(what: str, taken: float, target: float) -> Figure:
    return Figure(what, seconds(target), seconds(taken), shortfall=taken / target)


def replan(scale: float) -> Iterator[Figure]:
    jobs = round(10_000 * scale)
    what = f"One full replan of {jobs:,} on 1,024 whole nodes"
    for policy in "fcfs", "sjf", "fairshare":
        yield _within(f"{what}, `{policy}`", Bench(1024, policy).fill(jobs).replan_seconds(), 0.03)
    taken = Bench(1024, "fcfs", guaranteed=None).fill(jobs).replan_seconds()
    yield _within(f"{what}, `fcfs`, all guaranteed", taken, 0.2)
    taken = Bench(1024, "balanced").fill(jobs).replan_seconds()
    yield Figure(f"{what}, `balanced`", "", seconds(taken))


def shared(scale: float) -> Iterator[Figure]:
    jobs = round(10_000 * scale)
    for kind, widths, repeats in ("one node each", (1,), 5), ("1 to 128 nodes each", WIDTHS, 1):
        taken = Bench(1024, "fcfs", shared=True).fill(jobs, widths).replan_seconds(repeats)
        yield _within(f"One full replan of {jobs:,} on 1,024 shared nodes, {kind}", taken, 0.5)


def large(scale: float) -> Iterator[Figure]:
    """In a process of its own, whose peak memory is then this row's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield from pool.submit(_large, round(100_000 * scale)).result()


def _large(jobs: int) -> list[Figure]:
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
        _within(f"One full replan of {jobs:,} on 10,000 whole nodes, `fcfs`", taken, 1),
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
    return statistics.median(cpu_seconds(bench.cycle, job) for job in bench.jobs(51))


def _finish_seconds(waiting: int) -> float:
    bench = Bench(2, "balanced")
    bench.replan(Submit("user", Terms(Demand(), HOUR), Array(tuple(range(waiting + 51)))))
    ends = bench.engine.plan.ends
    return statistics.median(cpu_seconds(bench.cycle, Finished(ends[0][1], 1)) for _ in range(51))


def _overtake_seconds(waiting: int) -> float:
    """One CPU of the only node is taken for a day, and the wide jobs need all of them."""
    bench = Bench(1, "balanced", shared=True)
    bench.replan(Submit("first", Terms(Demand(), DAY)))
    bench.replan(Submit("wide", Terms(Demand(nodes=1), HOUR), Array(tuple(range(waiting)))))
    bench.replan(Submit("short", Terms(Demand(), MINUTE), Array(tuple(range(1000)))))
    ends = bench.engine.plan.ends
    finishes = ([Finished(id, 1) for _, id in ends[:-1]] for _ in range(9))
    return statistics.median(cpu_seconds(bench.cycle, *each) for each in finishes)


def simulate(scale: float) -> Iterator[Figure]:
    """Without a download. The target is for real logs, beside pyss: see `main`."""
    jobs = round(10_000 * scale)
    taken = cpu_seconds(_conservative, synthetic(jobs))
    what = f"`simulate --no-forecasts`, conservative, {jobs:,} synthetic jobs"
    yield Figure(what, "", seconds(taken), "pyss: skipped, see `benchmarks.planning`")


def _conservative(workload: Workload) -> None:
    processors = processors_of(workload)
    scenario = Scenario(processors=processors, scheduler=Method.CONSERVATIVE, policy="fcfs")
    experiment.simulate(experiment.Run(workload, scenario, forecasts=False))


def beside_pyss(path: str, pyss: str | None) -> Figure:
    began = time.process_time()
    _conservative(workload := read_log([path]))
    taken = time.process_time() - began
    what = f"`simulate --no-forecasts`, conservative, {workload.name}"
    target = "5 times as fast as pyss"
    if not pyss:
        return Figure(what, target, seconds(taken), "pyss: skipped, as --pyss is not given")
    processors = processors_of(workload)
    theirs = _pyss_seconds(pyss, fitting(workload.jobs, processors, Remarks()), processors)
    ratio = theirs / taken
    return Figure(what, target, seconds(taken), f"pyss: {seconds(theirs)}", times(ratio), 5 / ratio)


def _pyss_seconds(command: str, jobs: Sequence[Job], processors: int) -> float:
    """It gets the jobs as ccs has cleaned them."""
    with tempfile.NamedTemporaryFile("w", suffix=".swf") as log:
        for number, job in enumerate(jobs, 1):
            used = f"{job.run} {job.cpus} -1 -1 {job.cpus} {job.estimate}"
            log.write(f"{number} {job.submit} -1 {used} -1 1 1 1 1 1 1 -1 -1\n")
        log.flush()
        options = f"--num-processors={processors}", f"--input-file={log.name}"
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        call = [*shlex.split(command), *options, "--scheduler=ConservativeScheduler"]
        subprocess.run(call, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


ROWS: dict[str, Row] = {
    "replan": replan,
    "shared": shared,
    "large": large,
    "events": events,
    "simulate": simulate,
}


@click.command(help="Simulate whole logs with conservative backfilling, beside pyss.")
@click.argument("logs", nargs=-1, required=True)
@click.option("--pyss", help="The command that runs pyss's run_simulator.py.")
def main(logs: Sequence[str], pyss: str | None) -> None:
    try:
        for log in logs:
            print("|", " | ".join(beside_pyss(log, pyss).cells), "|", flush=True)
    except (CcsError, OSError, subprocess.CalledProcessError) as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
