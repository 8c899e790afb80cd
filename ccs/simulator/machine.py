"""The simulated island, and what a logged job asks of it."""

import itertools
import math
import sys
from dataclasses import replace
from typing import Final

from ccs.model.errors import InvalidInput
from ccs.model.machine import Deployment, Island, Node, Partition, Sharing
from ccs.model.terms import Demand
from ccs.simulator.scenario import Method, Scenario
from ccs.simulator.workload import Job, Jobs, Remarks, Workload

MAX_PROCESSORS: Final = 1_000_000
MOST_KINDS: Final = 10_000
"""Users repeat themselves, and terms take long to check. So many are kept."""
_BARE: Final = Partition("processors", Sharing.WHOLE_NODE)


def island_for(scenario: Scenario, island: Island | None) -> Island:
    """`island`, or else one-CPU nodes. A slot is exactly the estimate, as in the literature."""
    if island is None:
        nodes = (Node(f"p{number}", _BARE.name, 1, 1) for number in range(scenario.processors))
        island = Island("simulated", (_BARE,), tuple(nodes))
    conservative = scenario.scheduler is Method.CONSERVATIVE
    planning = replace(
        island.planning,
        policy=scenario.policy,
        policy_options=scenario.policy_options,
        guaranteed_per_user=None if conservative else scenario.guaranteed_per_user,
        max_guaranteed_per_user=sys.maxsize,  # The scenario says who asks for a promise.
        kill_grace=0,
        launch=0,
    )
    if scenario.licensed and not island.licences:
        raise InvalidInput("--licensed needs licences. Give a --config that has [licences].")
    image = Deployment("image", "true", scenario.deploy_time, "true", scenario.deploy_time)
    return replace(island, planning=planning, deployments=island.deployments or (image,))


class Demands:
    """Puts the totals of a log into the terms of an island."""

    def __init__(self, island: Island) -> None:
        self._bare = island.partitions == (_BARE,)
        self._partitions = {partition.name for partition in island.partitions}
        self._widest = max(node.cpus for node in island.nodes)
        self._known: dict[object, Demand] = {}

    def of(self, job: Job) -> Demand:
        key = job.cpus, job.nodes, job.memory_mib, job.gpus, job.partition
        if key not in self._known:
            if len(self._known) > MOST_KINDS:
                self._known.clear()
            self._known[key] = self._made_of(job)
        return self._known[key]

    def _made_of(self, job: Job) -> Demand:
        if self._bare:
            return Demand(nodes=job.cpus, partition=_BARE.name)
        partition = job.partition if job.partition in self._partitions else None
        if not (job.nodes or job.memory_mib or job.gpus):
            return Demand(tasks=job.cpus, partition=partition)
        # Memory and GPUs are asked for by the node, so the job needs a count of nodes.
        nodes = min(max(job.nodes, math.ceil(job.cpus / self._widest)), job.cpus)
        return Demand(
            nodes=nodes,
            tasks=job.cpus,
            memory_mib=job.memory_mib // nodes or None,
            gpus_per_node=math.ceil(job.gpus / nodes) or None,
            partition=partition,
        )


def fitting(jobs: Jobs, processors: int, remarks: Remarks) -> Jobs:
    """Those that a machine of bare processors can run."""
    too_wide = 0
    for job in jobs:
        if job.cpus > processors:
            remarks.skip(job.id, f"wider than the {processors:,} processors")
            too_wide += 1
        elif job.gpus or job.memory_mib:
            remarks.alter(job.id, "its memory and GPUs count only with --config")
    if too_wide == len(jobs):
        raise InvalidInput(
            f"No job fits on {processors:,} processors. "
            f"Give --processors {max(job.cpus for job in jobs)} or more."
        )
    return Jobs(job for job in jobs if job.cpus <= processors) if too_wide else jobs


def processors_of(workload: Workload) -> int:
    """As the log states it. A guess would give figures that look right and are not."""
    if workload.processors is None:
        busy = _most_at_once(workload.jobs)
        raise InvalidInput(
            f"{workload.name} does not say how many processors its machine had. Its jobs used up "
            f"to {busy:,} at once.\nGive the size, such as --processors {busy}, or the whole "
            "island, with memory and GPUs, as --config FILE."
        )
    if workload.processors > MAX_PROCESSORS:
        raise InvalidInput(
            f"{workload.name} has {workload.processors:,} processors. "
            f"Give --processors {MAX_PROCESSORS} or fewer, or group them into nodes with --config."
        )
    return workload.processors


def _most_at_once(jobs: Jobs) -> int:
    changes: list[tuple[int, int]] = []
    for job in jobs:
        start = job.submit + max(job.logged_wait, 0)
        changes += (start, job.cpus), (start + job.run, -job.cpus)
    return max(itertools.accumulate(change for _, change in sorted(changes)))
