"""Divides a job's CPUs and GPUs among its steps, as in `srun -n1 a & srun -n1 b & wait`.

The island does not divide a job's resources. So each srun locks one byte of a file for each CPU and
GPU that it uses, and the kernel frees the locks when that srun ends, in whatever way.
"""

import fcntl
import os
import time
from collections.abc import Callable, Mapping

from ccs.compat.slurm.step_placement import FreeResources, Step

_COUNTER, _TURN, _FIRST = 0, 1, 2
_PAUSE_SECONDS = 0.05


class StepResources:
    def __init__(self, job: int, rooms: Mapping[str, FreeResources]) -> None:
        """`rooms` covers the whole job. A step from elsewhere (--jobid) shares no locks."""
        scratch = os.environ.get("CCS_SCRATCH", "")
        if os.path.isdir(scratch):
            self._file = os.open(f"{scratch}/steps-of-{job}", os.O_RDWR | os.O_CREAT, 0o600)
        else:
            self._file = os.memfd_create("one-step")
        self._bytes: dict[str, tuple[range, range]] = {}
        end = _FIRST
        for node, room in rooms.items():
            cpus = range(end, end + room.cpus)
            end = cpus.stop + room.gpus
            self._bytes[node] = cpus, range(cpus.stop, end)

    def next_id(self) -> int:
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _COUNTER)
        id = os.fstat(self._file).st_size
        os.ftruncate(self._file, id + 1)
        self._unlock(_COUNTER)
        return id

    def take(
        self, step: Step, rooms: Mapping[str, FreeResources], on_wait: Callable[[], object]
    ) -> dict[str, tuple[int, list[int]]]:
        """Wait until the step fits. Return each node's task count and the step's GPU indices."""
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _TURN)
        while True:
            held = {n: [list(filter(self._try, each)) for each in self._bytes[n]] for n in rooms}
            free = {n: FreeResources(rooms[n].tasks, *map(len, held[n])) for n in rooms}
            if counts := step.spread(free):
                break
            on_wait()
            time.sleep(_PAUSE_SECONDS)
        taken = {}
        for node, (cpus, gpus) in held.items():
            tasks = counts.get(node, 0)
            kept = step.gpus_for(tasks) if tasks else 0
            for byte in cpus[tasks * step.cpus_per_task :] + gpus[kept:]:
                self._unlock(byte)
            if tasks:
                taken[node] = tasks, [self._bytes[node][1].index(byte) for byte in gpus[:kept]]
        self._unlock(_TURN)
        return taken

    def _try(self, byte: int) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _unlock(self, byte: int) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, byte)
