"""The simulated island, and what a logged job asks of it."""

import itertools
import math
import sys
from dataclasses import replace
from functools import lru_cache
from typing import Final

from ccs.model.errors import InvalidInput
from ccs.model.gpu import WHOLE
from ccs.model.machine import Deployment, Island, Node, Partition, Qos, Sharing
from ccs.model.terms import ResourceRequest
from ccs.simulator.scenario import Method, Scenario
from ccs.simulator.workload import Job, Jobs, Remarks, Workload

MAX_PROCESSORS: Final = 1_000_000
MOST_KINDS: Final = 10_000
"""How many distinct demands are cached. Users repeat themselves, and terms are slow to check."""
_BARE: Final = Partition("processors", Sharing.WHOLE_NODE)
_PREEMPTIBLE: Final = Qos("simulated-preemptible", preemptible=True)


def bare_island(processors: int) -> Island:
    nodes = (Node(f"p{number}", _BARE.name, 1, 1) for number in range(processors))
    return Island("simulated", (_BARE,), tuple(nodes))


def island_for(scenario: Scenario, island: Island | None) -> Island:
    """Build the island, by default of one-CPU nodes. Slots have no overhead, as in the papers."""
    island = island or bare_island(scenario.processors)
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
    if scenario.preemptible and not any(qos.preemptible for qos in island.qos):
        island = replace(island, qos=(*island.qos, _PREEMPTIBLE))
    image = Deployment("image", "true", scenario.deploy_time, "true", scenario.deploy_time)
    return replace(island, planning=planning, deployments=island.deployments or (image,))


class Demands:
    """Puts the totals of a log into the terms of an island."""

    def __init__(self, island: Island) -> None:
        self._bare = island.partitions == (_BARE,)
        self._partitions = {partition.name for partition in island.partitions}
        self._widest = max(node.cpus for node in island.nodes)
        self._most_gpus = max(len(node.gpus) for node in island.nodes) or 1
        self._shares_nodes = all(it.sharing is Sharing.SHARED for it in island.partitions)
        self._classes = {qos.name for qos in island.qos}
        self._accounts = {
            *island.account_tree,
            *(it.account for it in island.quotas),
            *(it.account for it in island.limits),
            *(name for it in island.partitions for name in it.accounts),
            *(name for it in island.qos for name in it.accounts),
        }
        self._cached = lru_cache(MOST_KINDS)(self._demand)

    def of(self, job: Job) -> ResourceRequest:
        amounts = job.cpus, job.nodes, job.memory_mib, job.gpus, job.gpu_thousandths
        return self._cached(*amounts, job.partition)

    def account(self, job: Job) -> str | None:
        """Return the logged account if the island knows it, or has a limit on each account."""
        is_known = job.account in self._accounts or "*" in self._accounts
        return job.account if job.account and is_known else None

    def qos(self, job: Job) -> str | None:
        return job.qos if job.qos in self._classes else None

    def _demand(
        self, cpus: int, nodes: int, memory_mib: int, gpus: int, part: int, logged_partition: str
    ) -> ResourceRequest:
        if self._bare:
            return ResourceRequest(nodes=cpus, partition=_BARE.name)
        partition = logged_partition if logged_partition in self._partitions else None
        if not (nodes or memory_mib or gpus):
            return ResourceRequest(tasks=cpus, partition=partition)
        # Memory and GPUs are asked for by the node, so the job needs a count of nodes.
        nodes = nodes or math.ceil(gpus / self._most_gpus)
        nodes = min(max(nodes, math.ceil(cpus / self._widest)), cpus)
        is_part = part and nodes == 1 and self._shares_nodes
        return ResourceRequest(
            nodes=nodes,
            tasks=cpus,
            memory_mib=memory_mib // nodes or None,
            gpus=1 if is_part else None,
            gpu_fraction=part / WHOLE if is_part else None,
            gpus_per_node=None if is_part else math.ceil(gpus / nodes) or None,
            partition=partition,
        )


def fitting(jobs: Jobs, processors: int, remarks: Remarks, unit: str = "processors") -> Jobs:
    """Return the jobs that a machine of bare processors can run."""
    too_wide = 0
    for job in jobs:
        if job.cpus > processors:
            hint = ", though --nodes would count its nodes" * (0 < job.nodes <= processors)
            remarks.skip(job.id, f"wider than the {processors:,} {unit}{hint}")
            too_wide += 1
        elif job.gpus or job.memory_mib:
            remarks.alter(job.id, "its memory and GPUs count only with --config or --nodes FILE")
    if too_wide == len(jobs):
        raise InvalidInput(
            f"No job fits on {processors:,} {unit}. "
            f"Give --{unit} {max(job.cpus for job in jobs)} or more."
        )
    return Jobs(job for job in jobs if job.cpus <= processors) if too_wide else jobs


def remark_on_classes(jobs: Jobs, island: Island, remarks: Remarks) -> None:
    """A misspelt class would otherwise lose its priority or its limits unnoticed."""
    declared = {"", *(qos.name for qos in island.qos)}
    for job in jobs if island.qos else ():
        if job.qos not in declared:
            remarks.alter(f"{job.id}: {job.qos}", "the island lacks its class, so it has none")


def on_whole_nodes(workload: Workload, nodes: int) -> Workload:
    """Give each job its logged number of nodes to itself. A node then counts as one processor."""
    if not any(job.nodes for job in workload.jobs):
        raise InvalidInput(
            f"{workload.name} does not say how many nodes its jobs had. Give --processors instead."
        )
    remarks = Remarks(workload.remarks)
    for job in workload.jobs:
        if not job.nodes:
            remarks.skip(job.id, "no count of nodes")
    jobs = Jobs(
        job._replace(cpus=job.nodes, memory_mib=0, gpus=0) for job in workload.jobs if job.nodes
    )
    return replace(workload, jobs=jobs, processors=nodes, remarks=remarks, unit="nodes")


def sample_of(island: Island, size: int) -> Island:
    """Keep `size` nodes, at even steps from the smallest to the largest, so that the mix stays."""
    if size > len(island.nodes):
        raise InvalidInput(f"--sample-nodes {size} is more than the {len(island.nodes)} there are.")
    ranked = sorted(island.nodes, key=lambda node: (len(node.gpus), node.cpus, node.memory_mib))
    kept = (ranked[(2 * step + 1) * len(ranked) // (2 * size)] for step in range(size))
    return replace(island, nodes=tuple(kept))


def processors_of(workload: Workload) -> int:
    """Return the machine size that the log states. A guess would give plausible, wrong figures."""
    if workload.processors is None:
        busy = _most_at_once(workload.jobs)
        nodes = max(job.nodes for job in workload.jobs)
        whole = f"\nIf jobs had whole nodes, give --nodes N. The widest had {nodes}." * bool(nodes)
        raise InvalidInput(
            f"{workload.name} does not say how many processors its machine had. Its jobs used up "
            f"to {busy:,} at once.\nGive the size, such as --processors {busy}. For "
            "memory and GPUs, give the nodes as --nodes FILE.csv, or an island as --config FILE."
            + whole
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
