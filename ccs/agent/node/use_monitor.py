"""Samples what a node's jobs use, answers questions about that, and reports idle GPUs.

Figures leave the node only when somebody asks, and a job's start costs nothing here.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn, Protocol

from ccs.agent.node.job_use import SHORTEST_SECONDS, JobUse
from ccs.agent.node.runner import Attempt
from ccs.agent.node.use_readings import Subject, read_all
from ccs.agent.spool import AttemptDirectory
from ccs.config.gpus import Device
from ccs.model.use import GpuTotals, Point
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.use import point_to_proto

log = logging.getLogger(__name__)

_SECONDS, _SECONDS_WITH_GPUS = 5, 2
_PATIENCE_SECONDS = 2
"""How long an answer waits for the first figures of a new job, or for a slow driver."""
_STALE_SECONDS = 15
_MOST_ENDED = 100
"""So many ended attempts keep their histories."""


class Running(Protocol):
    directory: AttemptDirectory
    order: pb.Start | None


class UseMonitor:
    def __init__(
        self,
        node: str,
        gpus: Sequence[Device],
        running: Mapping[Attempt, Running],
        on_report: Callable[[pb.Report], object],
    ) -> None:
        self._node = node
        self._gpus = dict(enumerate(gpus))
        self._running = running
        self._on_report = on_report
        self._uses: dict[Attempt, JobUse] = {}
        self._ended: dict[Attempt, JobUse] = {}
        self._reported: dict[Attempt, tuple[int, float]] = {}
        """The number of idle GPUs that was last reported, and when."""
        self._sampling: asyncio.Task[None] | None = None
        self._task = asyncio.create_task(self._keep_sampling())

    def adopt(self, attempt: Attempt, directory: AttemptDirectory) -> None:
        if not attempt.chore:
            self._uses[attempt] = JobUse(directory)
            self._uses[attempt].load()
            if self._gpus:  # An earlier agent may have reported idle GPUs, which we cannot confirm.
                self._reported[attempt] = 0, 0

    def report(self) -> pb.Report:
        idle = self._reported.items()
        return pb.Report(idle=[pb.Idle(attempt=it.to_proto(), gpus=n) for it, (n, _) in idle])

    def finish(self, attempt: Attempt) -> pb.GpuTotals | None:
        self._reported.pop(attempt, None)
        if (use := self._uses.pop(attempt, None)) is None:
            return None
        if len(use.history.points) > 1:
            self._ended[attempt] = use
            if len(self._ended) > _MOST_ENDED:
                del self._ended[next(iter(self._ended))]
        return None if use.gpu_totals == GpuTotals() else pb.GpuTotals(**use.gpu_totals._asdict())

    async def measure(self, asked: pb.Measure) -> list[pb.Use]:
        if asked.HasField("history_of"):
            attempt = Attempt.of(asked.history_of)
            use = self._uses.get(attempt) or self._ended.get(attempt)
            return [_to_proto(attempt, use, use.history.points)] if use else []
        await self._refresh()
        oldest = time.time() - _STALE_SECONDS
        return [
            _to_proto(attempt, use, [use.latest])
            for attempt, use in self._uses.items()
            if use.latest and use.latest.time >= oldest
        ]

    async def _refresh(self) -> None:
        """Take a sample. A job that has only just begun needs two for its CPU load."""
        self._note_new_jobs()
        jobs, give_up = dict(self._uses), time.monotonic() + _PATIENCE_SECONDS
        while True:
            await asyncio.wait([self._sample_soon()], timeout=max(give_up - time.monotonic(), 0))
            new = (use for key, use in jobs.items() if key in self._uses and not use.latest)
            if not any(time.monotonic() < use.seen_at + _PATIENCE_SECONDS for use in new):
                return
            await asyncio.sleep(SHORTEST_SECONDS / 5)

    async def _keep_sampling(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SECONDS_WITH_GPUS if self._gpus else _SECONDS)
            if self._running:
                await self._sample_soon()

    def _sample_soon(self) -> asyncio.Task[None]:
        """All callers share one sample, so that a driver that hangs takes only one thread."""
        if self._sampling is None or self._sampling.done():
            self._sampling = asyncio.create_task(self._sample())
        return self._sampling

    def _note_new_jobs(self) -> None:
        for attempt, job in self._running.items():
            if not attempt.chore and attempt not in self._uses:
                self._uses[attempt] = JobUse(job.directory)

    async def _sample(self) -> None:
        self._note_new_jobs()
        subjects = {
            attempt: self._subject(use, job.directory, job.order)
            for attempt, use in self._uses.items()
            if (job := self._running[attempt]).order
            and use.is_due
            and job.directory.launched.exists()
            and not job.directory.over.exists()
        }
        try:
            found = await asyncio.to_thread(read_all, [*subjects.values()]) if subjects else []
        except Exception:  # Jobs must go on, and so must the next sample.
            log.exception("The jobs could not be measured.")
            return
        report = pb.Report()
        for attempt, counters in zip(subjects, found, strict=True):
            if use := self._uses.get(attempt):
                use.add(counters)
                if (idle := self._idle_news(attempt, use)) is not None:
                    report.idle.add(attempt=attempt.to_proto(), gpus=idle)
        if report.idle:
            self._on_report(report)

    def _subject(self, use: JobUse, directory: AttemptDirectory, order: pb.Start) -> Subject:
        seat = next((it for it in order.seats if it.node == self._node), pb.Seat())
        gpus = {index: self._gpus[index] for index in seat.gpus if index in self._gpus}
        use.gpus = len(gpus)
        use.gpu_memory_mib = seat.gpu_memory_mib or sum(it.gpu.memory_mib for it in gpus.values())
        return Subject(directory.path, use.cgroup, gpus, bool(seat.gpu_thousandths))

    def _idle_news(self, attempt: Attempt, use: JobUse) -> int | None:
        """Return the number of idle GPUs, if a report of it is due."""
        order, now = self._running[attempt].order, time.monotonic()
        if not (order and order.idle_after):
            return None
        idle, (before, then) = use.idle_gpus(order.idle_after), self._reported.get(attempt, (0, 0))
        is_repeated = idle == use.gpus > 0 and 0 < order.idle_repeat <= now - then
        if idle == before and not is_repeated:
            return None
        self._reported[attempt] = idle, now
        return idle


def _to_proto(attempt: Attempt, use: JobUse, points: Sequence[Point]) -> pb.Use:
    return pb.Use(
        attempt=attempt.to_proto(),
        points=map(point_to_proto, points),
        step=use.history.step,
        gpus=use.gpus,
        gpu_memory_mib=use.gpu_memory_mib,
    )
