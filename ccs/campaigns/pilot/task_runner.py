"""A pilot's task runner: the queue of leases, the worker threads, and the pending reports."""

import os
import threading
import time
from collections import deque
from collections.abc import Iterable

from ccs.campaigns.pilot.errors import NodeFailure
from ccs.campaigns.pilot.task_wrapper import PilotContext, TaskWrapper
from ccs.rpc.v1 import campaign_pb2 as pb

_STALE_SECONDS = 2.0
"""A lease that has been queued this long is returned, so that an idle pilot can take it."""
_TIDY_SECONDS = 10
_REPORT_BYTES = 2 * 1024 * 1024


class TaskRunner:
    def __init__(self, pilot_context: PilotContext, pilot: pb.Pilot) -> None:
        capacity = pilot.capacity
        self._pilot_context, self._has_it_all = pilot_context, pilot.HasField("step")
        self._needs = [
            pb.Capacity(cpus=capacity.cpus)
            if step.nodes
            else pb.Capacity(cpus=step.cpus, memory_mib=step.memory_mib, gpus=step.gpus)
            for step in pilot_context.definition.steps
        ]
        self._cpus, self._memory_mib = capacity.cpus, capacity.memory_mib
        visible = os.environb.get(b"CUDA_VISIBLE_DEVICES", b"")
        numbered = [b"%d" % each for each in range(capacity.gpus)]
        self._gpus = visible.split(b",")[: capacity.gpus] if visible else numbered
        self._has_gpus = bool(self._gpus)
        self._guard = threading.Lock()
        self._has_work = threading.Condition(self._guard)
        self._queue: deque[tuple[float, pb.Lease]] = deque()
        self._reports: deque[pb.Report] = deque()
        self._running = self._low_water = 0
        self.wants_more = threading.Event()
        self.unfit = ""
        for _ in range(1 if self._has_it_all else capacity.cpus):
            wrapper = TaskWrapper(pilot_context)
            threading.Thread(target=self._work, args=[wrapper], daemon=True).start()

    @property
    def is_empty(self) -> bool:
        with self._guard:
            return not (self._queue or self._running or self._reports)

    @property
    def has_reports(self) -> bool:
        return bool(self._reports)

    @property
    def has_room(self) -> bool:
        return self._cpus > 0 and not self._queue

    def add(self, leases: Iterable[pb.Lease]) -> None:
        with self._guard:
            self._queue.extend((time.monotonic(), lease) for lease in leases)
            self._low_water = max(0, len(self._queue) - self._cpus) // 2
            self._has_work.notify_all()

    def give_back(self, *, everything: bool = False) -> None:
        with self._guard:
            stale = time.monotonic() - (0 if everything else _STALE_SECONDS)
            while self._queue and self._queue[0][0] <= stale:
                self._reports.append(_returned(self._queue.popleft()[1]))

    def stop(self) -> None:
        """Kill the tasks, and give those that are staging out time to remove their drafts."""
        self._pilot_context.processes.stop()
        give_up = time.monotonic() + _TIDY_SECONDS
        while self._running and time.monotonic() < give_up:
            time.sleep(0.01)

    def fill_in(self, request: pb.ExchangeRequest) -> None:
        """Move reports into the request, and say how much room there is."""
        with self._guard:
            self.wants_more.clear()
            size = 0
            while self._reports and size < _REPORT_BYTES:
                size += self._reports[0].ByteSize()
                request.reports.append(self._reports.popleft())
            if self._reports:
                self.wants_more.set()
            request.queued = len(self._queue)
            request.full |= bool(self.unfit)
            if not request.full:
                request.idle.cpus, request.idle.gpus = self._cpus, len(self._gpus)
                request.idle.memory_mib = self._memory_mib

    def _work(self, wrapper: TaskWrapper) -> None:
        while True:
            lease, need, gpus = self._next()
            variables = {} if self._has_it_all else {b"CCS_CPUS": b"%d" % need.cpus}
            if self._has_gpus and not self._has_it_all:
                for name in {
                    b"CUDA_VISIBLE_DEVICES",
                    *os.environb.keys() & {b"HIP_VISIBLE_DEVICES"},
                }:
                    variables[name] = b",".join(gpus)
            try:
                is_stopped = self._pilot_context.processes.is_stopped
                report = _returned(lease) if is_stopped else wrapper.run(lease, variables)
            except NodeFailure as error:
                self.unfit, report = str(error), _returned(lease)
            with self._guard:
                self._reports.append(report)
                self._running -= 1
                self._cpus += need.cpus
                self._memory_mib += need.memory_mib
                self._gpus += gpus
                if len(self._queue) <= self._low_water or self.unfit:
                    self.wants_more.set()

    def _next(self) -> tuple[pb.Lease, pb.Capacity, list[bytes]]:
        with self._guard:
            while not self._can_start():
                self._has_work.wait()
            _, lease = self._queue.popleft()
            need = self._needs[lease.spec.step]
            self._running += 1
            self._cpus -= need.cpus
            self._memory_mib -= need.memory_mib
            gpus, self._gpus = self._gpus[: need.gpus], self._gpus[need.gpus :]
            if self._can_start():
                self._has_work.notify()
        return lease, need, gpus

    def _can_start(self) -> bool:
        if not self._queue or self.unfit:
            return False
        need = self._needs[self._queue[0][1].spec.step]
        return (
            need.cpus <= self._cpus
            and need.memory_mib <= self._memory_mib
            and need.gpus <= len(self._gpus)
        )


def _returned(lease: pb.Lease) -> pb.Report:
    attempt = pb.Try(ending=pb.ENDING_RETURNED)
    return pb.Report(number=lease.number, serial=lease.serial, attempt=attempt)
