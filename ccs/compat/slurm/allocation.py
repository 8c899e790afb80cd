"""Resources that are held for as long as `salloc`, or an `srun` outside any job, lives."""

import contextlib
import queue
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from types import FrameType

import ccs
from ccs.client.results import Record
from ccs.compat.slurm import commands
from ccs.compat.slurm.arguments import Given
from ccs.compat.slurm.console import notice
from ccs.compat.slurm.enter import Seat, allocation_variables, on_path
from ccs.compat.slurm.island import connect
from ccs.compat.slurm.notation import format_instant, parse_number
from ccs.compat.slurm.request import job_variables, request
from ccs.model.errors import CcsError, Refused
from ccs.model.states import State

_BEAT_SECONDS = 30
# The job's own process only waits to be told its exit status. If we are killed it hears no more
# empty lines, and lets the resources go.
_HOLDER = (
    *("bash", "-c"),
    'trap "" USR1 USR2; while read -rt 300 code; do [ "$code" ] && exit "$code"; done; exit 1',
)


class Allocation:
    """A context manager. Set `status` before leaving it: the job ends with that."""

    def __init__(self, client: "ccs.Client", given: Given) -> None:
        self._client, self._given = client, given
        self._last_word: queue.SimpleQueue[int] = queue.SimpleQueue()
        self.status: int | None = None

    def __enter__(self) -> "Allocation":
        options = request(self._given, self._client, notice)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, _leave)
        self.job: Record = self._client.submit(_HOLDER, attached=True, **options)
        try:
            self.job = granted(self._client, self.job, self._given)
        except BaseException:
            self._client.cancel(self.job)
            raise
        self._scratch = tempfile.TemporaryDirectory(prefix="ccs-")
        threading.Thread(target=self._beat, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._scratch.cleanup()
        # Our own client would wait for an island that is down. The job lapses without us.
        with connect(self._given) as client:
            if self.status is None:
                client.withdraw(self.job)
                return
            client.get(self.job)
            self._last_word.put(self.status)
            ended = client.wait(self.job)
        if ended.state in (State.TIMEOUT, State.CANCELLED) or ended.failure:
            notice(f"Job {ended.id} has ended: {ended.reason or 'it was cancelled'}.")
            self.status = self.status or 1

    def variables(self) -> dict[str, str]:
        """For the commands that run under it."""
        seats = [Seat(s.node, s.tasks, s.cpus) for s in self._client.tasks.seats(self.job)]
        return allocation_variables(self.job.id, seats, job_variables(self._given)) | {
            "CCS_SCRATCH": self._scratch.name,
            "SLURM_JOB_PARTITION": self.job.partition,
            "CCS_JOB_ID": str(self.job.id),
            "PATH": on_path(str(commands.directory())),
        }

    def _beat(self) -> None:
        with contextlib.suppress(CcsError):  # `wait` says what has become of the job.
            self._client.write_input(self.job, self._lines())

    def _lines(self) -> Iterator[bytes]:
        while True:
            try:
                yield b"%d\n" % self._last_word.get(timeout=_BEAT_SECONDS)
                return
            except queue.Empty:
                yield b"\n"


def granted(client: "ccs.Client", job: Record, given: Given) -> Record:
    """Once it runs."""
    if job.state is not State.RUNNING and "quiet" not in given:
        start = f", planned for {format_instant(job.start)}" if job.start else ""
        notice(f"job {job.id} queued and waiting for resources{start}")
    patience = parse_number(given["immediate"] or "1") if "immediate" in given else None
    try:
        job = client.wait(job, patience, start=True)
    except TimeoutError:
        raise Refused("Unable to allocate resources: Requested nodes are busy") from None
    if job.state is not State.RUNNING:
        raise Refused(f"Job allocation {job.id} has been revoked: {job.reason or 'cancelled'}.")
    return job


def _leave(number: int, frame: FrameType | None) -> None:
    sys.exit(128 + number)
