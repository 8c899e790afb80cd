"""Holds a step to its own memory. Only the job has a cgroup, so the step's use is sampled."""

import contextlib
import math
import re
import signal
import time

from ccs.agent.linux import processes

_SECONDS = 0.25
_OWN = re.compile(rb"^Pss_(?:Anon|Shmem):\s*(\d+)", re.MULTILINE)


class MemoryLimit:
    def __init__(self, mib: int) -> None:
        self._most = mib * 2**20
        self._due = 0.0
        self.was_exceeded = False

    def enforce(self) -> float:
        """Kill all descendants if they hold too much. Return the seconds until the next look."""
        if self._most <= 0:
            return math.inf
        if (now := time.monotonic()) >= self._due:
            pids = processes.descendants()
            # The quick sum counts libraries, and shared pages once for each process.
            if processes.resident_bytes(pids) > self._most and sum(map(_held, pids)) > self._most:
                self.was_exceeded = True
                processes.send(pids, signal.SIGKILL)
            # The exact sum walks the page tables, so a large step is looked at less often.
            self._due = now + max(_SECONDS, 50 * (time.monotonic() - now))
        return self._due - now


def _held(pid: int) -> int:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/smaps_rollup", "rb") as file:
        return 1024 * sum(map(int, _OWN.findall(file.read())))
    return 0
