"""Short ways to write a workload and replay it."""

from typing import Any

from ccs.model.machine import Island, Node, Partition, Sharing
from ccs.simulator.experiment import Result, Run, simulate
from ccs.simulator.scenario import Method, Scenario
from ccs.simulator.workload import Job, Jobs, Workload


def job(submit: int, run: int, cpus: int, estimate: int = 0, user: str = "u", **more: int) -> Job:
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
    **knobs: Any,
) -> Result:
    knobs.setdefault("policy", "fcfs")
    knobs.setdefault("processors", sum(n.cpus for n in island.nodes) if island else log.processors)
    return simulate(Run(log, Scenario(scheduler=Method(scheduler), **knobs), island, check))


def starts(result: Result) -> list[int]:
    return [served.start for served in result.trace]


def swf_line(id: int, submit: int, run: float, cpus: int, estimate: int, user: int = 1) -> str:
    return f"{id} {submit} -1 {run} {cpus} -1 -1 {cpus} {estimate} -1 1 {user} -1 -1 -1 -1 -1 -1\n"
