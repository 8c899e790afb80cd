"""Turns the readings of one attempt into its current use, its history and its GPUs' totals."""

import contextlib
import json
import os
import time

from ccs.agent.job import spec_file
from ccs.agent.job.spec import Job
from ccs.agent.linux.cgroup import Cgroup, Limits
from ccs.agent.node.use_readings import Counters
from ccs.agent.spool import AttemptDirectory
from ccs.model.use import GpuTotals, History, Point

SHORTEST_SECONDS = 0.5
"""The kernel counts CPU time in hundredths of a second, so a shorter interval is too coarse."""
_LONGEST_SECONDS = 10
"""A GPU's load is that of a moment, and does not count for a longer gap than this."""
_SAVED_BYTES = 80


class JobUse:
    def __init__(self, directory: AttemptDirectory) -> None:
        self.seen_at = time.monotonic()
        self.latest: Point | None = None
        self.history = History()
        self.gpu_totals = GpuTotals()
        self.gpus = self.gpu_memory_mib = 0
        """What the job holds on this node."""
        self._directory = directory
        self._cgroup: Cgroup | None = None
        self._last: Counters | None = None
        self._idle_since: dict[int, float] = {}

    @property
    def cgroup(self) -> Cgroup:
        """The job's own file names its cgroup, since the config may have changed by now."""
        if self._cgroup is None:
            try:
                job = spec_file.load(self._directory, Job)
                self._cgroup = Cgroup(job.hierarchies, job.label, job.limits)
            except Exception:  # The job can reach that file, and may have put anything there.
                self._cgroup = Cgroup((), "", Limits())
        return self._cgroup

    @property
    def is_due(self) -> bool:
        return not self._last or time.monotonic() >= self._last.at + SHORTEST_SECONDS

    def add(self, now: Counters) -> None:
        last, self._last = self._last, now
        seconds = now.at - last.at if last else SHORTEST_SECONDS
        loads = [it.load for it in now.gpus.values() if it.load is not None]
        sizes = [it.memory_mib for it in now.gpus.values() if it.memory_mib is not None]
        idle = (index for index, it in now.gpus.items() if it.load == 0)
        self._idle_since = {index: self._idle_since.get(index, now.at) for index in idle}
        if loads or sizes:
            ms = round(1000 * min(seconds, _LONGEST_SECONDS))
            more = GpuTotals(
                ms * len(loads), round(ms * sum(loads) / 100), max(sizes, default=None)
            )
            self.gpu_totals = more.plus(self.gpu_totals)
            self._save()
        if last:
            cpus = min(max(now.cpu_seconds - last.cpu_seconds, 0) / seconds, os.cpu_count() or 1)
            load = sum(loads) / len(loads) if loads else None
            gpu_memory_mib = sum(sizes) if sizes else None
            self.latest = Point(
                int(time.time()), cpus, now.memory_mib, load, gpu_memory_mib, seconds
            )
            self.history.add(self.latest)

    def idle_gpus(self, seconds: int) -> int:
        """Count the GPUs that have shown no load in any reading for so long."""
        now = self._last.at if self._last else 0
        return sum(now - since >= seconds for since in self._idle_since.values())

    def load(self) -> None:
        """Go on from the totals of an earlier agent, so that the job's peak is not forgotten."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            measured, busy, peak = json.loads(self._directory.gpu_use.read())
            if all(type(it) is int and 0 <= it < 2**48 for it in (measured, busy, peak or 0)):
                self.gpu_totals = GpuTotals(measured, busy, peak and min(peak, 2**31))

    def _save(self) -> None:
        with contextlib.suppress(OSError):  # Emptying the file first would make ext4 flush it.
            text = json.dumps(self.gpu_totals).encode().ljust(_SAVED_BYTES)
            self._directory.gpu_use.write(text, in_place=True)
