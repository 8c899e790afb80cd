"""The terms on which a logged job is submitted, for each of the planning functions."""

import math
from dataclasses import replace
from functools import lru_cache, partial

from ccs.model.limits import MAX_COUNT, MAX_DURATION
from ccs.model.machine import Island
from ccs.model.terms import Dimension, Range, Terms
from ccs.model.time import Seconds
from ccs.simulator.machine import MOST_KINDS, Demands
from ccs.simulator.scenario import Arrival, PlanningFunction, Scenario


class FunctionTerms:
    def __init__(self, scenario: Scenario, island: Island) -> None:
        self._scenario = scenario
        self._island = island
        self._demands = Demands(island)
        self._plain = lru_cache(MOST_KINDS)(partial(Terms, requeue=MAX_COUNT))

    def terms(self, arrival: Arrival, done: Seconds = 0) -> Terms:
        """Return a job's terms. `done` is the run time that its checkpoints have saved."""
        job = arrival.job
        early = job.submit if arrival.at < job.submit else None
        account, qos = self._demands.account(job), self._demands.qos(job)
        plain = self._plain(
            self._demands.of(job), job.estimate - done, not_before=early, account=account, qos=qos
        )
        return plain if arrival.wish is PlanningFunction.ORDINARY else self._changed(plain, arrival)

    def _changed(self, terms: Terms, arrival: Arrival) -> Terms:
        job, scenario, island = arrival.job, self._scenario, self._island
        match arrival.wish:
            case PlanningFunction.GUARANTEED:
                return replace(terms, guarantee=True)
            case PlanningFunction.FIXED:
                return replace(terms, at=job.submit, not_before=None)
            case PlanningFunction.DIFFUSE:
                return self._diffuse(terms, arrival)
            case PlanningFunction.RESTARTABLE:
                return self._restartable(terms, arrival)
            case PlanningFunction.BACKGROUND:
                terms = self._restartable(terms, arrival) if scenario.resumes else terms
                return replace(terms, background=True)
            case PlanningFunction.PREEMPTIBLE:
                terms = self._restartable(terms, arrival) if scenario.resumes else terms
                return replace(terms, qos=next(it.name for it in island.qos if it.preemptible))
            case PlanningFunction.EXTENDING:
                # The job asks for half of the time that it needs, and then twice for a quarter.
                half, quarter = math.ceil(job.run / 2), math.ceil(job.run / 4)
                return replace(terms, duration=half, extend=quarter, extensions=2)
            case PlanningFunction.TENTATIVE:
                return replace(terms, tentative=scenario.hold)
            case PlanningFunction.DEPLOYING:
                deployment = island.deployments[arrival.position % len(island.deployments)]
                return replace(terms, deploy=deployment.name)
            case PlanningFunction.DEADLINE:
                deadline = job.submit + math.ceil(job.estimate * scenario.slack)
                return replace(terms, deadline=deadline, spare_nodes=scenario.spare_nodes)
            case PlanningFunction.LICENSED:
                names = list(island.licences)
                licences = frozenset({(names[arrival.position % len(names)], 1)})
                return replace(terms, demand=replace(terms.demand, licences=licences))
        return terms  # A shrinking job has no terms of its own: it gives nodes back while it runs.

    def _diffuse(self, terms: Terms, arrival: Arrival) -> Terms:
        """Choose the work so that, at the logged width, the limit is the logged estimate."""
        job, demand = arrival.job, terms.demand
        stretch, efficiency = self._scenario.stretch, self._scenario.efficiency
        least = math.ceil(job.cpus / stretch)
        if demand.tasks:
            dimension = Dimension.TASKS
            demand = replace(demand, tasks=max(least, demand.nodes or 1))
        else:
            dimension, demand = Dimension.NODES, replace(demand, nodes=least)
        return replace(
            terms,
            demand=demand,
            range=Range(dimension, min(int(job.cpus * stretch), MAX_COUNT)),
            duration=None,
            work=int(job.estimate * job.cpus * efficiency ** math.log2(job.cpus)),
            efficiency=efficiency,
        )

    def _restartable(self, terms: Terms, arrival: Arrival) -> Terms:
        """Add time for all the checkpoints that the shortest pieces would take."""
        estimate, shortest = arrival.job.estimate, self._scenario.min_slice
        checkpoint = self._scenario.checkpoint
        duration = min(estimate + estimate // (shortest - checkpoint) * checkpoint, MAX_DURATION)
        return replace(terms, duration=duration, restartable=True, min_slice=shortest)
