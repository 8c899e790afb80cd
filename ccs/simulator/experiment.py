"""Runs a scenario on a workload, or many side by side."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, BrokenExecutor, ProcessPoolExecutor, wait
from dataclasses import asdict, dataclass
from importlib.metadata import version
from multiprocessing.connection import Connection
from multiprocessing.sharedctypes import Synchronized

from ccs.model.errors import CcsError, InvalidInput
from ccs.model.machine import Island
from ccs.simulator.figures import Figures, figures_of
from ccs.simulator.machine import bare_island, fitting, island_for, remark_on_classes
from ccs.simulator.planning import Planner
from ccs.simulator.queue_machines import Nodes, Processors
from ccs.simulator.queue_schedulers import Easy, EasyShortestFirst, Queue
from ccs.simulator.replay import Scheduler, replay
from ccs.simulator.scenario import Method, Scenario
from ccs.simulator.slurm_priority import SlurmSettings
from ccs.simulator.slurm_scheduler import Slurm
from ccs.simulator.trace import Trace
from ccs.simulator.workload import Remarks, Workload

Progress = Callable[[int], None]
"""A callback that is told how many more jobs are done."""

_QUEUES = {Method.QUEUE: Queue, Method.EASY: Easy, Method.EASY_SJBF: EasyShortestFirst}


@dataclass(frozen=True, slots=True)
class Run:
    workload: Workload
    scenario: Scenario
    island: Island | None = None
    """Without an island, the machine is the scenario's bare processors."""
    check: bool = False
    forecasts: bool = True
    """Whether each job that waits is told when to expect its start. No start depends on it."""


@dataclass(frozen=True, slots=True)
class Result:
    run: Run
    figures: Figures
    remarks: Remarks
    trace: Trace

    def as_json(self) -> dict[str, object]:
        """Return the figures, and everything that is needed to reproduce them."""
        log = self.run.workload
        columns = {"columns": log.columns} if log.columns else {}
        return {
            "scheduler": self.run.scenario.scheduler,
            "skipped": self.remarks.skipped,
            **asdict(self.figures),
            "remarks": [asdict(remark) for remark in self.remarks],
            "version": version("ccs-planner"),
            "log": {"name": log.name, "format": log.format, "sha256": log.sha256, **columns},
            "parameters": self.run.scenario.parameters(),
        }


def simulate(run: Run, progress: Progress = lambda done: None) -> Result:
    scenario, remarks = run.scenario, Remarks(run.workload.remarks)
    jobs = run.workload.jobs
    if run.island is None:
        jobs = fitting(jobs, scenario.processors, remarks, run.workload.unit)
    else:
        remark_on_classes(jobs, run.island, remarks)
    jobs = scenario.adjusted(jobs, remarks)
    failures = scenario.failures(jobs, len(run.island.nodes) if run.island else scenario.processors)
    trace = Trace(jobs, remarks)
    replay(scenario.arrivals(jobs), failures, _scheduler(run, trace), run.check, progress)
    if len(trace.refusals) == len(jobs):
        raise InvalidInput(f"The island can run none of the jobs. The first: {trace.refusals[0]}")
    gpus = sum(len(node.gpus) for node in run.island.nodes) if run.island else 0
    return Result(run, figures_of(trace, scenario, gpus, run.forecasts), remarks, trace)


def _scheduler(run: Run, trace: Trace) -> Scheduler:
    scenario = run.scenario
    if scenario.scheduler.plans:
        name_nodes = bool(run.island or scenario.tells_nodes_apart or run.check)
        return Planner(island_for(scenario, run.island), scenario, trace, name_nodes, run.forecasts)
    if scenario.scheduler is Method.SLURM:
        settings = SlurmSettings.of(scenario.slurm_options)
        nodes = Nodes(run.island or bare_island(scenario.processors), settings.resolution)
        return Slurm(nodes, trace, settings, scenario.processors)
    machine = Nodes(run.island) if run.island else Processors(scenario.processors)
    return _QUEUES[scenario.scheduler](machine, trace)


def simulate_all(
    runs: Sequence[Run], workers: int | None = None, progress: Progress = lambda done: None
) -> list[Result]:
    """Replay `runs` in parallel, by default on all usable cores, and keep their order."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(workers or cores or 1, len(runs))
    if workers == 1:
        return [simulate(run, progress) for run in runs]

    context = multiprocessing.get_context("spawn")  # gRPC, once loaded, makes forking unsafe.
    done = context.Value("q", 0)
    parent_pipe, holder = context.Pipe(duplex=False)
    with ProcessPoolExecutor(workers, context, _set_up_worker, (done, parent_pipe)) as pool, holder:
        # Workers inherit the mask, so that Ctrl-C is for this process alone, even while they start.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            futures = [pool.submit(_work, run) for run in runs]
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        pending, told = set(futures), 0
        try:
            while pending:
                finished, pending = wait(pending, timeout=0.1, return_when=FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                progress((total := done.value) - told)
                told = total
        except BrokenExecutor as error:
            raise CcsError("A worker was killed, perhaps for memory. Try --workers 1.") from error
        return [future.result() for future in futures]


_done: "Synchronized[int]"
"""In a worker: the count of finished jobs, which all workers share."""


def _set_up_worker(done: "Synchronized[int]", parent_pipe: Connection) -> None:
    """Set up a worker, which exits as soon as its parent closes the pipe or dies."""

    def end_with_parent() -> None:
        parent_pipe.poll(None)
        os._exit(0)

    global _done
    _done = done
    threading.Thread(target=end_with_parent, daemon=True).start()


def _work(run: Run) -> Result:
    def progress(more: int) -> None:
        with _done.get_lock():
            _done.value += more

    return simulate(run, progress)
