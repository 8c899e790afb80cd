"""A pilot's main loop, which exchanges reports and leases with the campaign service."""

import contextlib
import logging
import os
import secrets
import subprocess
import time
from collections.abc import Iterator

from ccs.campaigns.pilot.errors import Interrupted, NodeFailure
from ccs.campaigns.pilot.processes import Processes
from ccs.campaigns.pilot.scratch import Scratch
from ccs.campaigns.pilot.stage_out import Stores
from ccs.campaigns.pilot.task_runner import TaskRunner
from ccs.campaigns.pilot.task_wrapper import PilotContext
from ccs.client.blocking import BlockingConnection, run
from ccs.client.campaigns import files
from ccs.client.campaigns.service import CAMPAIGNS, may_pass
from ccs.launchers.jobs import LONGEST_LIMIT, OPEN_ENDED, TOO_LONG
from ccs.model.errors import CcsError
from ccs.model.notation import format_duration
from ccs.parsing.keywords import text
from ccs.rpc.v1 import campaign_pb2 as pb

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.1
_REPORT_SECONDS = 0.5
_LONGEST_SILENCE_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 2.0
_LINGER_SECONDS = 10.0
"""How long an idle pilot stays while other pilots run tasks that will produce more work."""
_WAIT_SECONDS = 1.0
_PATIENCE_SECONDS = 15 * 60
"""How long a pilot keeps calling an island that does not answer."""
_CHECK_SECONDS = 60
_LAST_SECONDS = 5
_MARGIN_SECONDS = 60
"""A job's limit also covers the launcher's setup and the start of Python."""
_NEARLY_ALL = 0.9


class PilotLoop:
    def __init__(self, connection: BlockingConnection, campaign: int, number: int) -> None:
        self._connection, self._began = connection, time.monotonic()
        self._processes = Processes()
        self._limit = float(_number("CCS_TIME_LIMIT"))
        self._is_open_ended = bool(os.environ.pop(OPEN_ENDED, ""))
        self._longest_limit = _number(LONGEST_LIMIT)
        os.environ.pop(LONGEST_LIMIT, None)
        self._caller = pb.ExchangeRequest(
            campaign=campaign,
            pilot=number,
            instance=secrets.randbits(62),
            node=os.environ.get("CCS_NODE") or os.uname().nodename,
            capacity=pb.Capacity(
                cpus=_number("CCS_CPUS"), memory_mib=_number("CCS_MEMORY"), gpus=_number("CCS_GPUS")
            ),
        )

    def work(self) -> None:
        welcome = self._exchange(pb.ExchangeRequest())
        if welcome.dismissed:
            return
        self._limit = self._limit or welcome.pilot.seconds
        if not self._is_open_ended:
            # Stop a little early, to report back even where the limit comes as SIGKILL.
            self._limit -= min(_MARGIN_SECONDS, self._limit / 20)
        last = pb.ExchangeRequest(leaving=True)
        try:
            with self._pilot_context(welcome.definition) as pilot_context:
                task_runner = TaskRunner(pilot_context, welcome.pilot)
                try:
                    self._serve(task_runner, welcome.definition.pilots.lease_seconds)
                    last.stopped = self._processes.is_stopped
                finally:
                    task_runner.stop()
                self._clear(task_runner)
                last.unfit = text(task_runner.unfit)
        except NodeFailure as error:
            last.unfit = text(str(error))
        except Interrupted:
            log.warning("The service has dismissed this pilot.")
            return
        if last.unfit:
            log.warning("This node is unfit. %s", last.unfit)
        self._exchange(last)

    def _serve(self, task_runner: TaskRunner, lease_seconds: float) -> None:
        silence = min(lease_seconds / 4, _LONGEST_SILENCE_SECONDS)
        busy_until = changed = time.monotonic()
        while not self._must_stop():
            request, was_empty = pb.ExchangeRequest(), task_runner.is_empty
            request.wait_seconds = min(_WAIT_SECONDS, silence) if was_empty else 0
            task_runner.fill_in(request)
            answer = self._exchange(request)
            if answer.dismissed:
                raise Interrupted
            task_runner.add(answer.leases)
            now = time.monotonic()
            busy_until = now if answer.leases or not was_empty else busy_until
            if task_runner.is_empty:
                if answer.drained or task_runner.unfit or now - busy_until > _LINGER_SECONDS:
                    return
                continue
            # A busy pilot cannot block in a call to the service, so it polls, ever less often.
            changed = now if request.reports or answer.leases else changed
            pause = min((now - changed) / 4, _LONGEST_PAUSE_SECONDS)
            while not task_runner.wants_more.wait(_LOOK_SECONDS) and not self._must_stop():
                task_runner.give_back(everything=bool(task_runner.unfit))
                quiet = time.monotonic() - now
                if (
                    quiet >= silence
                    or (task_runner.has_reports and quiet >= _REPORT_SECONDS)
                    or (task_runner.has_room and quiet >= pause)
                ):
                    break
            task_runner.give_back(everything=bool(task_runner.unfit))

    def _clear(self, task_runner: TaskRunner) -> None:
        """Report on the tasks that were killed, and give the others back."""
        kind = "pilot out of time" if self._seconds_left() < _LAST_SECONDS else "pilot stopped"
        while not task_runner.is_empty:
            task_runner.give_back(everything=True)
            task_runner.wants_more.wait(_LOOK_SECONDS)
            task_runner.fill_in(request := pb.ExchangeRequest(full=True))
            for attempt in (report.attempt for report in request.reports):
                if attempt.ending != pb.ENDING_LOST:
                    continue
                attempt.kind = kind
                had = attempt.end - attempt.start + _LAST_SECONDS
                if 0 < _NEARLY_ALL * self._longest_limit < had:
                    attempt.kind = TOO_LONG
                    attempt.message = (
                        f"This cluster lets a job run for {format_duration(self._longest_limit)}. "
                        "Make the task smaller, or name a partition or queue that allows more."
                    )
            self._exchange(request)

    def _must_stop(self) -> bool:
        return self._processes.is_stopped or (not self._is_open_ended and self._seconds_left() <= 0)

    def _seconds_left(self) -> float:
        return self._began + self._limit - time.monotonic()

    def _exchange(self, request: pb.ExchangeRequest) -> pb.ExchangeResponse:
        self._caller.sequence += 1
        request.MergeFrom(self._caller)
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while True:
            request.seconds_left = max(0, self._seconds_left())
            try:
                return run(self._connection.call(CAMPAIGNS.Exchange, request))
            except CcsError as error:
                if not may_pass(error) or self._processes.is_stopped or time.monotonic() > give_up:
                    raise
                log.warning("%s", error)
                time.sleep(_WAIT_SECONDS)

    def _holds(self, lease: pb.Lease) -> bool:
        request = pb.CheckLeaseRequest(
            campaign=self._caller.campaign, number=lease.number, serial=lease.serial
        )
        while not self._processes.is_stopped:
            with contextlib.suppress(CcsError):
                return run(self._connection.call(CAMPAIGNS.CheckLease, request)).held
            time.sleep(_WAIT_SECONDS)
        return False

    @contextlib.contextmanager
    def _pilot_context(self, definition: pb.Definition) -> Iterator[PilotContext]:
        settings, campaign = definition.pilots, self._caller.campaign
        try:
            os.chdir(settings.command.directory)
            os.environb[b"PWD"] = settings.command.directory
            if settings.command.HasField("umask"):
                os.umask(settings.command.umask)
            name = repr((campaign, self._caller.node, definition.stores[0])).encode()
            scratch = Scratch(settings.scratch, name)
        except OSError as error:
            path = os.fsdecode(error.filename or "Its scratch")
            raise NodeFailure(f"{path}: {files.cause_of(error)}.") from None
        with contextlib.closing(scratch):
            self._check(settings)
            stores = Stores(definition.stores)
            yield PilotContext(campaign, definition, scratch, stores, self._processes, self._holds)

    def _check(self, settings: pb.PilotSettings) -> None:
        if not settings.check:
            return
        try:
            done = subprocess.run(
                list(settings.check),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=min(_CHECK_SECONDS, 0.75 * settings.lease_seconds),
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise NodeFailure(f"The check failed: {files.cause_of(error)}.") from None
        if done.returncode:
            said = (done.stdout + done.stderr)[-500:].decode(errors="replace").strip()
            raise NodeFailure(f"The check exited with {done.returncode}. {said}".strip())


def _number(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0
