"""Divides a job's resources among its steps, as in `srun --exact -n1 a & srun --exact -n1 b`.

The island does not do that. So each srun writes what it has taken into a file, and locks that. The
kernel frees the lock when that srun ends, in whatever way, and the file then counts no more.
"""

import contextlib
import fcntl
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple
from pathlib import Path

from ccs.client.tasks import Share
from ccs.compat.slurm.step_placement import Placed, Room, Step

_PAUSE_SECONDS = 0.05


class StepResources:
    def __init__(self, job: int) -> None:
        """A step from elsewhere (--jobid) shares no files with the job's own."""
        if not os.path.isdir(scratch := os.environ.get("CCS_SCRATCH", "")):
            self._temporary = tempfile.TemporaryDirectory(prefix="ccs-")
            scratch = self._temporary.name
        self._directory = Path(scratch, f".steps-of-{job}")
        self._directory.mkdir(exist_ok=True)
        with self._locked("counter") as counter:
            self.id = os.fstat(counter).st_size
            os.ftruncate(counter, self.id + 1)

    def take(
        self, step: Step, rooms: Mapping[str, Room], on_wait: Callable[[], object]
    ) -> dict[str, Placed]:
        """Wait until the step fits, and hold its part until this process ends."""
        while True:
            with self._locked("turn"):
                if placed := step.place(self._free(rooms)):
                    own = os.open(self._directory / f"{self.id}.step", os.O_WRONLY | os.O_CREAT)
                    fcntl.lockf(own, fcntl.LOCK_EX)
                    shares = {node: astuple(it.share) for node, it in placed.items()}
                    os.write(own, json.dumps(shares).encode())
                    return placed
            on_wait()
            time.sleep(_PAUSE_SECONDS)

    def _free(self, rooms: Mapping[str, Room]) -> dict[str, Room]:
        free = dict(rooms)
        for path in self._directory.glob("*.step"):
            with path.open("r+b") as file:
                try:
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except (BlockingIOError, PermissionError):
                    for node, share in json.load(file).items():
                        if node in free:
                            free[node] = free[node].without(Share(*share))
                else:
                    path.unlink()
        return free

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[int]:
        with (self._directory / name).open("ab") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            yield file.fileno()
