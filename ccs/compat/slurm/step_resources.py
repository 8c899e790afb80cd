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
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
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
                free = dict(rooms)
                for node, share in self._held("*.step", rooms):
                    free[node] = free[node].without(share)
                if placed := step.place(free):
                    return self._hold(placed, "step")
            on_wait()
            time.sleep(_PAUSE_SECONDS)

    def overlap(self, step: Step, rooms: Mapping[str, Room]) -> dict[str, Placed]:
        """Place a step that waits for no other, and keeps none waiting, on what is least used."""
        with self._locked("turn"):
            cpus, gpus = Counter[tuple[str, int]](), Counter[tuple[str, int]]()
            for node, share in self._held("*.*", rooms):
                cpus.update((node, place) for place in share.cpus)
                gpus.update((node, place) for place in share.gpus)
            ordered = {
                node: room._replace(
                    cpus=_least_used(room.cpus, node, cpus), gpus=_least_used(room.gpus, node, gpus)
                )
                for node, room in rooms.items()
            }
            return self._hold(step.place(ordered) or {}, "overlap")

    def _hold(self, placed: dict[str, Placed], kind: str) -> dict[str, Placed]:
        own = os.open(self._directory / f"{self.id}.{kind}", os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.lockf(own, fcntl.LOCK_EX)
        os.write(own, json.dumps({node: astuple(it.share) for node, it in placed.items()}).encode())
        return placed

    def _held(self, pattern: str, nodes: Container[str]) -> Iterator[tuple[str, Share]]:
        for path in self._directory.glob(pattern):
            with path.open("r+b") as file:
                try:
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except (BlockingIOError, PermissionError):
                    shares = json.load(file).items()
                    yield from ((node, Share(*it)) for node, it in shares if node in nodes)
                else:
                    path.unlink()

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[int]:
        with (self._directory / name).open("ab") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            yield file.fileno()


def _least_used(places: Sequence[int], node: str, uses: Counter[tuple[str, int]]) -> list[int]:
    return sorted(places, key=lambda place: uses[node, place])
