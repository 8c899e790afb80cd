"""Measures what an attempt uses on one node, by its cgroup or else by its processes."""

import math
import resource
import time
from collections.abc import Callable

from ccs.agent.linux import processes
from ccs.agent.linux.cgroup import Cgroup

_FIRST_SECONDS, _MOST_SECONDS = 0.25, 5


class UsageMeter:
    """The kernel's own peak counts cached files, so a job that writes much would seem to need all
    its memory. We report the larger of the sampled peak and the largest process's peak."""

    def __init__(self, cgroup: Cgroup, pids: Callable[[], list[int]]) -> None:
        self._cgroup = cgroup
        self._pids = pids
        self._before = _children_ms()
        self._sampled = 0
        self._pause = _FIRST_SECONDS
        self._due = time.monotonic() + self._pause

    def sample(self) -> float:
        """Take a sample if one is due, and return the seconds until the next."""
        if (now := time.monotonic()) >= self._due:
            if (size := self._cgroup.memory_bytes) is None:
                size = processes.resident_bytes(self._pids())
            self._sampled = max(self._sampled, size)
            self._pause = min(self._pause * 1.25, _MOST_SECONDS)
            self._due = now + self._pause
        return self._due - now

    def cpu_time_ms(self) -> int:
        counted = self._cgroup.cpu_time_ms
        return _children_ms() - self._before if counted is None else counted

    def peak_memory_mib(self) -> int:
        largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        peak = max(self._sampled, largest)
        return math.ceil(min(peak, self._cgroup.peak_bytes or peak) / 2**20)


def _children_ms() -> int:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return round((usage.ru_utime + usage.ru_stime) * 1000)
