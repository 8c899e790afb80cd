"""Sessions that a launcher's scripts start. Each has a private directory in the user's state."""

import contextlib
import itertools
import json
import os
import re
import shutil
import socket
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from ccs.config.home import make_private, write_atomically
from ccs.launchers import JobState, Launcher, LauncherError, Order
from ccs.model.errors import CcsError, InvalidInput, NotFound
from ccs.model.notation import count, format_size, parse_duration, parse_size
from ccs.model.time import DAY, HOUR, Seconds
from ccs.parsing import keywords
from ccs.parsing.command import directory
from ccs.parsing.notation import parse_count
from ccs.sessions import app_host, registration, streams
from ccs.sessions.apps import App, find_app
from ccs.sessions.preprocess import Nodes, SessionRequest
from ccs.sessions.session import Phase, Session, last_words

ID = re.compile(r"s[0-9]{1,9}")

_AS_OPTIONS = ("partition", "account")
_DEFAULT_TIME = 2 * HOUR
_IN_ORDERS = ("time", "cpus", "mem", "gpus", "at", "on", "exclude", "name", "chdir")
_KEPT_SECONDS = 7 * DAY
_POLL_SECONDS = 5


@dataclass(frozen=True, slots=True)
class _SavedSession:
    """A session's saved state. Once `ended` is set, its launcher is not asked again."""

    app: str
    launcher: str
    options: dict[str, str]
    name: str
    job: str
    resources: str
    identity: str
    submitted: int
    at: int | None
    stopped: bool = False
    ended: int | None = None
    failed: bool = False
    message: str = ""


class OnLauncher:
    def __init__(self, island: str | None) -> None:
        self._island = island
        self._seen: dict[tuple[str, bool], tuple[float, Session]] = {}
        state = os.environ.get("XDG_STATE_HOME", "")
        self._root = Path(state if os.path.isabs(state) else "~/.local/state").expanduser()
        self._root /= "ccs/sessions"

    def nodes(self, app: App) -> Nodes:
        if app.scripts.file("preprocess") and not app.scripts.file("nodes"):
            return []
        match app.scripts.with_options(self._options(app, {})).run("nodes", {}).get("nodes"):
            case list(nodes) if all(isinstance(n, dict) and n.get("name") for n in nodes):
                return [node | {"name": str(node["name"])} for node in nodes]
        raise LauncherError(f'The nodes script of {app.name} must print "nodes" with a "name".')

    def start(self, spec: SessionRequest, settings: app_host.HostSettings) -> Session:
        app, chosen = spec.app, self._options(spec.app, spec.request)
        if other := spec.request.keys() - {*chosen, *_IN_ORDERS}:
            raise InvalidInput(f"The launcher {app.launcher} takes no {min(other)}.")
        settings = replace(settings, identity=streams.new_identity(), starter=socket.gethostname())
        id = self._new_id()
        try:
            order = _order(spec, settings, self._root / id / "output")
            job = app.scripts.with_options(chosen).start(order, spec.document())
        except CcsError:
            shutil.rmtree(self._root / id)
            raise
        saved = _SavedSession(
            *(app.name, app.launcher, chosen, order.name, job, _resources(order)),
            *(settings.identity, int(time.time()), order.at),
        )
        self._save(id, saved)
        return self.get(id)

    def list(self, ended_within: timedelta | None) -> list[Session]:
        now, found = time.time(), []
        for path in self._root.glob("s*/session.json"):
            with contextlib.suppress(NotFound):
                session = self.get(path.parent.name)
                age = now - session.end.timestamp() if session.end else 0
                if age > _KEPT_SECONDS:
                    shutil.rmtree(path.parent, ignore_errors=True)
                elif not session.end or (ended_within and age < ended_within.total_seconds()):
                    found.append(session)
        return found

    def get(self, id: str) -> Session:
        """Get a session, cached so that a page that refreshes does not load the scheduler."""
        saved = self._load(id)
        if (seen := self._seen.get((id, saved.stopped))) and time.monotonic() < seen[0]:
            return seen[1]
        session, pause = self._poll(id, saved), _POLL_SECONDS
        with contextlib.suppress(InvalidInput):
            pause = parse_duration(find_app(saved.app, saved.launcher).setting("poll"))
        self._seen[id, saved.stopped] = time.monotonic() + pause, session
        return session

    def _poll(self, id: str, saved: _SavedSession) -> Session:
        session = Session(
            *(id, saved.app, saved.name, saved.launcher, saved.job, Phase.PENDING),
            submitted=datetime.fromtimestamp(saved.submitted, UTC),
            fixed=saved.at is not None,
            resources=saved.resources,
        )
        if saved.ended is None:
            try:
                status = _launcher(saved).status([saved.job])[saved.job]
                if status.state is JobState.PENDING:
                    start = _time(status.start or saved.at)
                    return replace(session, start=start, message=status.message)
                found, log = registration.split(self._output(id, saved))
            except CcsError as error:
                return replace(session, phase=Phase.UNKNOWN, message=str(error))
            if status.state is JobState.RUNNING and saved.stopped:
                return replace(session, phase=Phase.STOPPING)
            if status.state is JobState.RUNNING:
                phase = Phase.READY if found else Phase.STARTING
                return replace(session, phase=phase, registration=found)
            failed = not found and not saved.stopped
            message = (failed and last_words(log)) or status.message
            saved = replace(saved, ended=int(time.time()), failed=failed, message=message)
            self._save(id, saved)
        phase = Phase.FAILED if saved.failed else Phase.ENDED
        return replace(session, phase=phase, end=_time(saved.ended), message=saved.message)

    def identity(self, session: Session) -> str:
        return self._load(session.id).identity

    def log(self, session: Session) -> str:
        return registration.split(self._output(session.id, self._load(session.id)))[1]

    def stop(self, session: Session) -> None:
        saved = self._load(session.id)
        _launcher(saved).terminate([saved.job])
        self._save(session.id, replace(saved, stopped=True, failed=False))

    def extend(self, session: Session, seconds: Seconds) -> None:
        saved = self._load(session.id)
        _launcher(saved).run("extend", {"id": saved.job, "seconds": seconds})

    def _options(self, app: App, request: Mapping[str, Any]) -> dict[str, str]:
        chosen = {key: str(request[key]) for key in _AS_OPTIONS if key in request}
        if self._island and app.scripts.options.get("island") == "":
            chosen["island"] = self._island
        return {key: value for key, value in chosen.items() if key in app.scripts.options}

    def _output(self, id: str, saved: _SavedSession) -> str:
        return _launcher(saved).log(saved.job, str(self._root / id / "output"))

    def _new_id(self) -> str:
        taken = (path.name for path in make_private(self._root).iterdir())
        last = max((int(name[1:]) for name in taken if ID.fullmatch(name)), default=0)
        for number in itertools.count(last + 1):
            with contextlib.suppress(FileExistsError):
                (self._root / f"s{number}").mkdir(0o700)
                break
        return f"s{number}"

    def _load(self, id: str) -> _SavedSession:
        try:
            return _SavedSession(**json.loads((self._root / id / "session.json").read_text()))
        except (FileNotFoundError, ValueError, TypeError):
            raise NotFound(f"There is no session {id}. `ccs session ls` lists them.") from None

    def _save(self, id: str, saved: _SavedSession) -> None:
        write_atomically(self._root / id / "session.json", json.dumps(asdict(saved)), 0o600)


def _launcher(saved: _SavedSession) -> Launcher:
    return find_app(saved.app, saved.launcher).scripts.with_options(saved.options)


def _order(spec: SessionRequest, settings: app_host.HostSettings, output: Path) -> Order:
    request = spec.request
    seconds, memory = keywords.seconds(request.get("time", _DEFAULT_TIME)), request.get("mem", 0)
    cpus = parse_count(str(request.get("cpus", 1)))
    return Order(
        name=str(request.get("name", spec.app.name)),
        command=[spec.app.python, *app_host.ARGUMENTS],
        directory=os.fsdecode(directory(str(request.get("chdir", "")))),
        output=str(output),
        seconds=seconds,
        most_seconds=seconds,
        cpus=cpus,
        most_cpus=cpus,
        memory_mib=parse_size(memory) if isinstance(memory, str) else memory,
        gpus=parse_count(str(request.get("gpus", 0))),
        on=sorted(keywords.hosts(str(request.get("on", "")).split())),
        exclude=sorted(keywords.hosts(str(request.get("exclude", "")).split())),
        at=keywords.instant(request["at"]) if "at" in request else None,
        environment=settings.variables(),
    )


def _resources(order: Order) -> str:
    memory = order.memory_mib and format_size(order.memory_mib)
    parts = (count(order.cpus, "CPU"), memory, order.gpus and count(order.gpus, "GPU"))
    return ", ".join(str(part) for part in parts if part)


def _time(seconds: int | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
