"""Starts and ends pilots through a launcher as the service asks, and reports their states."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from ccs.campaigns.service.pilot_sizing import is_for
from ccs.launchers import JobState, JobStatus, Order
from ccs.model.errors import CcsError
from ccs.model.time import DAY, MINUTE
from ccs.rpc.v1 import campaign_pb2 as pb

_STATES = {
    JobState.PENDING: pb.PILOT_STATE_PENDING,
    JobState.RUNNING: pb.PILOT_STATE_STARTING,
    JobState.ENDED: pb.PILOT_STATE_ENDED,
}
_LOG_CHARACTERS = 500
_UNSEEN_SECONDS = 5 * MINUTE
"""How long a pilot may take to call while `status` fails. Its job may have died unseen."""
_OUTAGE_SECONDS = DAY
"""This applies once `status` has worked, so that an outage costs no place in a long queue."""


class Starter(Protocol):
    """A launcher, or what the service has in place of one."""

    def start(self, order: Order) -> str: ...
    def status(self, ids: Sequence[str]) -> Mapping[str, JobStatus]: ...
    def log(self, id: str, output: str) -> str: ...
    def terminate(self, ids: Sequence[str]) -> None: ...


class PilotControl:
    def __init__(
        self,
        starter: Starter,
        campaign: int,
        definition: pb.Definition,
        environment: Mapping[str, str],
        python: str = "",
    ) -> None:
        self._starter, self._campaign, self._definition = starter, campaign, definition
        self._environment = environment
        self._python = python or os.fsdecode(definition.pilots.command.arguments[0])
        self._has_answered = False
        self._unseen_since: dict[str, float] = {}

    def run(
        self,
        call: Callable[[pb.DriveRequest], pb.DriveResponse],
        launcher: int,
        most_pending: int,
        poll_seconds: float,
    ) -> None:
        """Drive the launcher until the service dismisses this driver."""
        request = pb.DriveRequest(
            campaign=self._campaign,
            launcher=launcher,
            since=time.time(),
            most_pending=most_pending,
            wait_seconds=poll_seconds,
        )
        due = 0.0
        while not (answer := call(request)).dismissed:
            request.ClearField("news")
            request.error = ""
            request.news.extend(self._start(answer.pilots))
            is_due = bool(request.news) or time.monotonic() >= due
            # A job that cannot be ended must not hide what becomes of the others.
            for action in (self._end, self._look) if is_due else (self._end,):
                try:
                    request.news.extend(action(answer.pilots))
                except CcsError as error:
                    request.error = str(error)
            if is_due:
                due = time.monotonic() + poll_seconds
            if request.error:
                time.sleep(poll_seconds)

    def _start(self, pilots: Sequence[pb.Pilot]) -> Iterator[pb.PilotNews]:
        failure = ""
        for pilot in (each for each in pilots if each.state == pb.PILOT_STATE_WANTED):
            try:
                if not failure:
                    pilot.job = self._starter.start(self._order(pilot))
            except CcsError as error:
                failure = str(error)
            state = pb.PILOT_STATE_ENDED if failure else pb.PILOT_STATE_PENDING
            yield pb.PilotNews(number=pilot.number, state=state, job=pilot.job, message=failure)

    def _end(self, pilots: Sequence[pb.Pilot]) -> list[pb.PilotNews]:
        ending = [each for each in pilots if each.state == pb.PILOT_STATE_ENDING]
        if jobs := [each.job for each in ending if each.job]:
            self._starter.terminate(jobs)
        return [
            pb.PilotNews(number=each.number, state=pb.PILOT_STATE_ENDED, job=each.job)
            for each in ending
        ]

    def _look(self, pilots: Sequence[pb.Pilot]) -> list[pb.PilotNews]:
        alive = {each.job: each for each in pilots if each.state != pb.PILOT_STATE_ENDING}
        alive.pop("", None)
        found = []
        for job, status in self._status(alive).items() if alive else ():
            news = pb.PilotNews(
                number=alive[job].number,
                state=_STATES[status.state],
                job=job,
                start=status.start or 0,
                cpus=status.cpus,
                message=status.message,
                extensible_until=status.extensible_until or 0,
            )
            if status.state is JobState.ENDED and alive[job].state != pb.PILOT_STATE_RUNNING:
                with contextlib.suppress(CcsError):
                    self._starter.terminate([job])  # Some clusters keep a job that cannot start.
                    log = self._starter.log(job, self._order(alive[job]).output)
                    news.message = f"{news.message} {log.strip()[-_LOG_CHARACTERS:]}".strip()
            found.append(news)
        return found

    def _status(self, alive: Mapping[str, pb.Pilot]) -> Mapping[str, JobStatus]:
        """Ask for the jobs' statuses. If that fails for long, jobs without a pilot have ended."""
        try:
            found = self._starter.status(list(alive))
        except CcsError as error:
            now = time.monotonic()
            patience = _OUTAGE_SECONDS if self._has_answered else _UNSEEN_SECONDS
            self._unseen_since = {
                job: self._unseen_since.get(job, now)
                for job, pilot in alive.items()
                if pilot.state != pb.PILOT_STATE_RUNNING  # Running pilots have leases.
            }
            if lost := [job for job, since in self._unseen_since.items() if now - since > patience]:
                return dict.fromkeys(lost, JobStatus(JobState.ENDED, message=str(error)))
            raise
        self._has_answered, self._unseen_since = True, {}
        return found

    def _order(self, pilot: pb.Pilot) -> Order:
        settings, name = self._definition.pilots, f"{self._campaign}-{pilot.number}"
        steps = enumerate(self._definition.steps)
        is_untimed = any(is_for(pilot, at, step) and not step.seconds for at, step in steps)
        return Order(
            name=f"{self._definition.name}.pilot",
            command=[self._python, "-P", "-m", "ccs.campaigns.pilot", *name.split("-")],
            directory="/",  # The pilot must start even where the campaign's directory is missing.
            output=os.path.join(os.fsdecode(settings.command.output), f"pilot-{name}.log"),
            seconds=pilot.seconds,
            most_seconds=pilot.most_seconds,
            nodes=self._definition.steps[pilot.step].nodes if pilot.HasField("step") else 1,
            cpus=pilot.least.cpus,
            most_cpus=pilot.most_cpus,
            memory_mib=pilot.least.memory_mib,
            gpus=pilot.least.gpus,
            exclude=list(pilot.exclude),
            background=settings.background,
            open_ended=is_untimed and not settings.seconds,
            environment=self._environment,
        )
