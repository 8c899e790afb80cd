"""Slurm as sites run it: a main loop that keeps strictly to priority, and periodic backfilling."""

import bisect
from collections.abc import Iterator

from ccs.model.time import FOREVER, Instant
from ccs.simulator.queue_machines import Nodes, next_multiple
from ccs.simulator.queue_schedulers import Queue
from ccs.simulator.scenario import Arrival, NodeEvent
from ccs.simulator.slurm_priority import Multifactor, SlurmSettings
from ccs.simulator.trace import Trace


class Slurm(Queue):
    """The waiting jobs are kept in order of priority. Timers that can start nothing are skipped."""

    _machine: Nodes

    def __init__(
        self, machine: Nodes, trace: Trace, settings: SlurmSettings, processors: int
    ) -> None:
        super().__init__(machine, trace)
        self._settings = settings
        self._priority = Multifactor(settings, (job.user for job in trace.jobs), processors)
        self._has_changed = False
        """Slurm backfills only if a job, a node or a priority has changed since it last did."""
        self._has_event = False
        self._timer = FOREVER

    @property
    def wake_at(self) -> Instant:
        return min(super().wake_at, self._timer)

    def step(self, node_events: list[NodeEvent], arrived: list[Arrival], now: Instant) -> None:
        self._has_event = bool(node_events or arrived) or super().wake_at == now
        self._has_changed |= self._has_event
        if self._priority.calculate(now):
            self._waiting.sort(key=self._rank)
            self._has_changed = True
        super().step(node_events, arrived, now)

    def _rank(self, arrival: Arrival) -> tuple[int, int]:
        return -self._priority.of(arrival.job), arrival.position

    def _enqueue(self, arrival: Arrival) -> None:
        bisect.insort(self._waiting, arrival, key=self._rank)

    def _on_stop(self, arrival: Arrival, now: Instant) -> None:
        self._priority.charge(arrival.job.user, -arrival.job.cpus, now)

    def _start(self, now: Instant) -> Iterator[Arrival]:
        settings = self._settings
        depth = settings.main_depth if self._has_event else 0
        started = self._main_loop(FOREVER if now % settings.main_interval == 0 else depth, now)
        self._has_changed |= bool(started)
        if self._has_changed and now % settings.backfill_interval == 0:
            started += (backfilled := self._backfill(now))
            self._has_changed = bool(backfilled)
        self._timer = self._next_timer(now)
        for arrival in started:
            self._priority.charge(arrival.job.user, arrival.job.cpus, now)
            yield arrival

    def _main_loop(self, depth: int, now: Instant) -> list[Arrival]:
        started: list[Arrival] = []
        while self._waiting and len(started) < depth and self._machine.start(self._waiting[0], now):
            started.append(self._waiting.pop(0))
        return started

    def _backfill(self, now: Instant) -> list[Arrival]:
        """Start each job that fits now, and reserve for each that fits within the window."""
        machine, started = self._machine, []
        tested = self._waiting[: self._settings.backfill_depth]
        with machine.reserving(now, now + self._settings.window) as reserve:
            for place, arrival in enumerate(tested):
                # Reservations end with this pass, so none matters after the last job that fits.
                while len(tested) > place and not machine.fits(tested[-1], now):
                    tested.pop()
                if len(tested) == place:
                    break
                if machine.start(arrival, now):
                    started.append(arrival)
                else:
                    reserve(arrival)
        for arrival in started:
            self._waiting.remove(arrival)
        return started

    def _next_timer(self, now: Instant) -> Instant:
        settings = self._settings
        if self._has_changed and self._waiting:
            intervals = settings.main_interval, settings.backfill_interval
            return min(next_multiple(now + 1, interval) for interval in intervals)
        # Until a job comes or goes, only a new order can start one, and only if one has room.
        has_room = any(self._machine.fits(arrival, now) for arrival in self._waiting)
        return self._priority.next_calculation if has_room else FOREVER
