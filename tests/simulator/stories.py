"""Short ways to write a workload and replay it."""

from typing import Any
from unittest.mock import patch

from ccs.model.machine import Island, Node, Partition, Sharing
from ccs.simulator.experiment import Result, Run, simulate
from ccs.simulator.planning import Planner
from ccs.simulator.scenario import Method, Scenario
from ccs.simulator.workload import Job, Jobs, Workload


def job(submit: int, run: int, cpus: int, estimate: int = 0, user: str = "u", **more: Any) -> Job:
    return Job("", user, "", submit, run, estimate or run, cpus, **more)


def workload(*jobs: Job, processors: int = 4) -> Workload:
    numbered = (job._replace(id=str(number)) for number, job in enumerate(jobs, 1))
    return Workload("story", "swf", Jobs(numbered), processors)


def whole_nodes(count: int) -> Island:
    nodes = tuple(Node(f"n{number}", "main", 1, 1024) for number in range(count))
    return Island("lab", (Partition("main", Sharing.WHOLE_NODE),), nodes)


def replayed(
    log: Workload,
    scheduler: str = "plan",
    island: Island | None = None,
    check: bool = True,
    **what_ifs: Any,
) -> Result:
    what_ifs.setdefault("policy", "fcfs")
    what_ifs.setdefault(
        "processors", sum(n.cpus for n in island.nodes) if island else log.processors
    )
    return simulate(Run(log, Scenario(scheduler=Method(scheduler), **what_ifs), island, check))


def spot_checked(log: Workload, scheduler: str = "plan", **what_ifs: Any) -> Result:
    """Check a plan's rules after every 100th event. A check costs as much as ten events."""
    step = Planner.step

    def checked_step(planner: Planner, *arguments: Any) -> None:
        step(planner, *arguments)
        if planner.trace.replans % 100 == 0:
            planner.check()

    with patch.object(Planner, "step", checked_step):
        return replayed(log, scheduler, check=False, **what_ifs)


def starts(result: Result) -> list[int]:
    return [served.start for served in result.trace]


def swf_line(id: int, submit: int, run: float, cpus: int, estimate: int, user: int = 1) -> str:
    return f"{id} {submit} -1 {run} {cpus} -1 -1 {cpus} {estimate} -1 1 {user} -1 -1 -1 -1 -1 -1\n"
