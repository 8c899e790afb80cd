"""Simulated agents, whose attempts take their logged time and are recorded in the trace."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass

from ccs.engine.events import Event, Finished, Outcome, Resize, Start
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.simulator.scenario import Arrival, PlanningFunction
from ccs.simulator.trace import Segment, Trace


@dataclass(slots=True)
class Task:
    """A job of the log, over all its requests and attempts."""

    arrival: Arrival
    done: Seconds = 0
    """How much of the job's run time is saved in its last checkpoint."""
    promise: Instant | None = None
    deadline: Instant | None = None
    is_finished: bool = False


@dataclass(slots=True)
class _Attempt:
    task: Task
    order: Start
    number: int
    nodes: list[str]
    started: Instant
    needs: Seconds
    """The time that the attempt needs to finish the job, at this width."""
    cpus: int
    shrunk: tuple[tuple[Instant, int], ...] = ()
    """When it gave CPUs back, and how many it had left."""
    shrinks_at: Instant = FOREVER
    appointment: tuple[Instant, int, int] = (FOREVER, 0, 0)
    """Its entry in the agenda."""


class Agents:
    def __init__(self, trace: Trace, checkpoint: Seconds) -> None:
        self._trace = trace
        self._checkpoint = checkpoint
        self._attempts: dict[int, _Attempt] = {}
        self._agenda: list[tuple[Instant, int, int]] = []

    @property
    def wake_at(self) -> Instant:
        return self._agenda[0][0] if self._agenda else FOREVER

    def start(self, task: Task, order: Start, now: Instant) -> None:
        job, request = task.arrival.job, order.request
        needs, cpus = job.run - task.done, job.cpus
        if request.terms.work and request.slot:  # Keep the share of its limit that the job uses.
            needs = math.ceil(job.run * order.limit / job.estimate)
            cpus = sum(share.tasks for share in request.slot.shares)
        attempt = _Attempt(task, order, request.attempt, order.nodes, now, needs, cpus)
        self._trace.counts.borrowed_starts += request.current.borrowed
        if len(attempt.nodes) > 1 and needs > 1 and task.arrival.wish is PlanningFunction.SHRINKING:
            attempt.shrinks_at = now + needs // 2
        self._put(attempt)

    def update(self, order: Start, now: Instant) -> None:
        if order.request.id not in self._attempts:
            return
        attempt = self._take(order.request.id)
        had, has = len(attempt.nodes), len(order.nodes)
        if has < had and attempt.task.arrival.wish is PlanningFunction.SHRINKING:
            attempt.shrunk += ((now, math.ceil(attempt.task.arrival.job.cpus * has / had)),)
            self._trace.counts.nodes_returned += had - has
            attempt.nodes = order.nodes
        attempt.order = order
        self._put(attempt)

    def reports(self, now: Instant) -> Iterator[Event]:
        while self._agenda and self._agenda[0][0] == now:
            attempt = self._take(id := self._agenda[0][2])
            if attempt.shrinks_at == now:
                attempt.shrinks_at = FOREVER
                self._put(attempt)
                yield Resize(id, math.ceil(len(attempt.nodes) / 2))
            elif attempt.started + attempt.needs == now:
                self._finish(attempt, now)
                yield Finished(id, attempt.number)
            else:
                self._interrupt(attempt, now)
                yield Finished(id, attempt.number, Outcome.TIMED_OUT, None)

    def stop(self, id: int, down: frozenset[str], now: Instant) -> None:
        """End an attempt from outside, because it has lost a node or has to give way."""
        if id not in self._attempts:
            return
        attempt = self._take(id)
        if attempt.order.request.preemptible and down.isdisjoint(attempt.nodes):
            in_background = attempt.order.request.terms.background
            self._trace.counts.evictions += in_background
            self._trace.counts.preemptions += not in_background
            self._interrupt(attempt, now)
        else:
            self._trace.lost_attempts += 1
            self._record(attempt, now, worth=0)

    def _finish(self, attempt: _Attempt, now: Instant) -> None:
        task, job = attempt.task, attempt.task.arrival.job
        logged_work = job.cpus * (job.run - task.done)
        self._record(attempt, now, logged_work / (attempt.cpus * attempt.needs))
        task.is_finished = True
        self._trace.finish(task.arrival.position, now)
        if task.deadline is not None:
            self._trace.counts.agreements_met += now <= task.deadline
            self._trace.counts.agreements_violated += now > task.deadline

    def _interrupt(self, attempt: _Attempt, now: Instant) -> None:
        """Stop an attempt. A restartable job keeps its work, less a checkpoint; others lose all."""
        ran = now - attempt.started
        kept = max(ran - self._checkpoint, 0) if attempt.order.request.terms.restartable else 0
        attempt.task.done += kept
        self._trace.counts.checkpoints += kept > 0
        self._record(attempt, now, worth=kept and kept / ran)

    def _record(self, attempt: _Attempt, now: Instant, worth: float) -> None:
        """Add an attempt to the trace. `worth` is the useful work per CPU second."""
        position, start, cpus = attempt.task.arrival.position, attempt.started, attempt.cpus
        for end, fewer in (*attempt.shrunk, (now, 0)):
            if end > start:
                work = round(cpus * (end - start) * worth)
                self._trace.add(Segment(position, start, end, cpus, work))
            start, cpus = end, fewer

    def _put(self, attempt: _Attempt) -> None:
        self._attempts[attempt.order.request.id] = attempt
        at = min(attempt.started + min(attempt.needs, attempt.order.limit), attempt.shrinks_at)
        attempt.appointment = at, attempt.task.arrival.position, attempt.order.request.id
        insort(self._agenda, attempt.appointment)

    def _take(self, id: int) -> _Attempt:
        attempt = self._attempts.pop(id)
        del self._agenda[bisect_left(self._agenda, attempt.appointment)]
        return attempt
