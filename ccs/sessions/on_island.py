"""Sessions that are requests on the user's island. A label finds them again, from any machine."""

import contextlib
import shlex
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from ccs.client.client import Client
from ccs.client.results import Record, Refused
from ccs.display import wording
from ccs.model.errors import CcsError, NotFound
from ccs.model.states import State
from ccs.model.time import Seconds
from ccs.parsing.keywords import instant
from ccs.sessions import app_host, registration
from ccs.sessions.preprocess import SessionRequest
from ccs.sessions.registration import Registration
from ccs.sessions.session import Phase, Session, last_words

LABEL = "ccs.session"
_APP_LABEL = "ccs.app"
_LOG_BYTES = 64 * 1024


class OnIsland:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._user: str | None = None
        self._registered: dict[tuple[Any, ...], Registration] = {}

    def foresee(self, spec: SessionRequest) -> datetime | None:
        options = _options(spec)
        options.pop("chdir", None)
        offers = self._client.offers(job=True, **options)
        if "at" in options and not any(
            abs(it.start.timestamp() - options["at"]) < 5 for it in offers[:1]
        ):
            raise Refused("It is not free then.", offers)
        return offers[0].start if offers else None

    def start(self, spec: SessionRequest, settings: app_host.HostSettings) -> Session:
        python = shlex.quote(spec.app.python)
        # Where that Python is missing, the node's agent has one with ccs.
        choose = f'p={python}; command -v "$p" >/dev/null || p=$CCS_PYTHON; exec "$p" "$@" 2>&1'
        receipt = self._client.submit(
            ["/bin/sh", "-c", choose, "session", *app_host.ARGUMENTS],
            attached=True,  # The island keeps its output, so no file system need be shared.
            input="/dev/null",
            env=settings.variables(),
            label={LABEL: "1", _APP_LABEL: spec.app.name},
            **_options(spec),
        )
        return self._session(receipt)

    def list(self, ended_within: timedelta | None) -> list[Session]:
        records = self._client.list(
            user=self._me(),
            label={LABEL: "1"},
            all=ended_within is not None,
            ended_after=None if ended_within is None else -ended_within,
        )
        return [self._session(record) for record in records]

    def get(self, id: str) -> Session:
        record = self._client.get(id)
        if LABEL not in record.labels or record.user != self._me():
            raise NotFound(f"{id} is not a session of yours. `ccs session ls` lists them.")
        return self._session(record)

    def log(self, session: Session) -> str:
        return registration.split(self._output(session.job))[1]

    def stop(self, session: Session) -> None:
        self._client.cancel(session.job)

    def extend(self, session: Session, seconds: Seconds) -> None:
        self._client.extend(session.job, seconds)

    def _me(self) -> str:
        self._user = self._user or self._client.access.whoami().user
        return self._user

    def _output(self, job: str) -> str:
        end = b""
        for piece in self._client.output(job):
            end = (end + piece)[-_LOG_BYTES:]
        return end.decode(errors="replace")

    def _session(self, record: Record) -> Session:
        session = Session(
            id=record.ref,
            app=record.labels.get(_APP_LABEL, ""),
            name=record.name,
            launcher="ccs",
            job=record.ref,
            phase=Phase.ENDED if record.state.is_final else Phase.PENDING,
            submitted=record.submitted,
            start=record.start,
            end=record.end,
            probable_start=record.probable_start,
            latest_start=record.latest_start,
            open_ended=record.open_ended,
            fixed=record.at is not None,
            resources=wording.resources(record),
            node="".join(record.nodes[:1]),
            message=wording.cause(record),
        )
        if record.state is State.FAILED:
            said = ""
            with contextlib.suppress(CcsError):
                said = last_words(self.log(session))
            return replace(session, phase=Phase.FAILED, message=said or session.message)
        if record.state is not State.RUNNING:
            return session
        if record.reason:
            return replace(session, phase=Phase.STOPPING)
        if record.emulated:
            return replace(session, phase=Phase.STARTING, message="Its node is only emulated.")
        attempt = (record.id, record.submitted, record.attempt)
        try:
            found = (
                self._registered.get(attempt) or registration.split(self._output(session.job))[0]
            )
        except CcsError as error:  # One silent node must not hide all sessions.
            return replace(session, phase=Phase.UNKNOWN, message=str(error))
        # An earlier attempt has left its registration in the output, but not its socket.
        if found is None or found.attempt != record.attempt:
            return replace(session, phase=Phase.STARTING)
        self._registered[attempt] = found
        return replace(session, phase=Phase.READY, registration=found)


def _options(spec: SessionRequest) -> dict[str, Any]:
    options: dict[str, Any] = {"name": spec.app.name, **spec.request}
    for key in options.keys() - {"time", "at", "mem", "gpu_mem"}:
        options[key] = str(options[key])
    if "at" in options:
        options["at"] = instant(options["at"])
    return options
