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
from ccs.client.results import Receipt, Record
from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.console import notice
from ccs.display import wording
from ccs.model.errors import CcsError, Refused
from ccs.model.states import State
from ccs.parsing.slurm import install
from ccs.parsing.slurm.getopt import Given
from ccs.parsing.slurm.job_wrapper import Seat, allocation_variables, on_path
from ccs.parsing.slurm.notation import parse_number
from ccs.parsing.slurm.request import job_variables, request

_HEARTBEAT_SECONDS = 30
# The job's own process only waits to be told its exit status. If we are killed, our empty heartbeat
# lines stop, and the process exits and frees the resources.
_HOLDER = (
    *("bash", "-c"),
    'trap "" USR1 USR2; while read -rt 300 code; do [ "$code" ] && exit "$code"; done; exit 1',
)


class Allocation:
    """A context manager for the job. Set `status` before leaving, and the job exits with it."""

    def __init__(self, client: "ccs.Client", given: Given, command: str) -> None:
        self._client, self._given, self._command = client, given, command
        self._exit_statuses: queue.SimpleQueue[int] = queue.SimpleQueue()
        self.status: int | None = None

    def __enter__(self) -> "Allocation":
        options = request(self._given, notice, self._command)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, _exit_on_signal)
        receipt = self._client.submit(_HOLDER, attached=True, **options)
        self.job = granted(self._client, receipt, self._given)
        self._scratch = tempfile.TemporaryDirectory(prefix="ccs-")
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._scratch.cleanup()
        # Use a new client: ours would wait for a stopped island. The job lapses without us.
        with connect(self._given) as client:
            if self.status is None:
                client.withdraw(self.job)
                return
            client.get(self.job)
            self._exit_statuses.put(self.status)
            ended = client.wait(self.job)
        if ended.state in (State.TIMEOUT, State.CANCELLED) or ended.failure:
            notice(f"Job {ended.id} has ended: {ended.reason or 'it was cancelled'}.")
            self.status = self.status or 1

    def variables(self) -> dict[str, str]:
        """Return the variables for the commands that run in the allocation."""
        seats = [Seat(s.node, s.tasks, s.cpus) for s in self._client.tasks.seats(self.job)]
        return allocation_variables(self.job.id, seats, job_variables(self._given)) | {
            "CCS_SCRATCH": self._scratch.name,
            "SLURM_JOB_PARTITION": self.job.partition,
            "CCS_JOB_ID": str(self.job.id),
            "PATH": on_path(str(install.directory())),
        }

    def _send_heartbeats(self) -> None:
        with contextlib.suppress(CcsError):  # `wait` says what has become of the job.
            self._client.write_input(self.job, self._lines())

    def _lines(self) -> Iterator[bytes]:
        while True:
            try:
                yield b"%d\n" % self._exit_statuses.get(timeout=_HEARTBEAT_SECONDS)
                return
            except queue.Empty:
                yield b"\n"


def granted(client: "ccs.Client", job: Receipt, given: Given) -> Record:
    """Wait until a new job runs, and return its record. If the wait fails, cancel the job."""
    for warning in () if "quiet" in given else job.warnings:
        notice(warning)
    try:
        return _wait_for_start(client, job, given)
    except BaseException:
        client.cancel(job)
        raise


def told_start(job: Receipt) -> str:
    later = f", and later if {job.waits_longer_if}" if job.waits_longer_if else ""
    return wording.start(job) + later


def _wait_for_start(client: "ccs.Client", job: Receipt, given: Given) -> Record:
    if job.state is not State.RUNNING and "quiet" not in given:
        start = f", and starts {told_start(job)}" if job.start else ""
        notice(f"job {job.id} queued and waiting for resources{start}")
    patience = parse_number(given["immediate"] or "1") if "immediate" in given else None
    try:
        record = client.wait(job, patience, start=True)
    except TimeoutError:
        raise Refused("Unable to allocate resources: Requested nodes are busy") from None
    if record.state is not State.RUNNING:
        raise Refused(f"Job allocation {job.id} has been revoked: {record.reason or 'cancelled'}.")
    return record


def _exit_on_signal(number: int, frame: FrameType | None) -> None:
    sys.exit(128 + number)
