"""`Sessions`: what the command line and the web pages do with a user's sessions."""

import builtins
import json
import os
from datetime import datetime, timedelta

from ccs.client.client import Client
from ccs.client.results import Loss
from ccs.launchers.island import nodes_of
from ccs.model.errors import InvalidInput, Refused, Unreachable
from ccs.model.notation import parse_duration
from ccs.parsing import keywords
from ccs.parsing.command import read_script
from ccs.sessions import on_launcher, transports
from ccs.sessions.app_host import HostSettings
from ccs.sessions.forms import Form
from ccs.sessions.on_island import OnIsland
from ccs.sessions.on_launcher import OnLauncher
from ccs.sessions.preprocess import REWRITERS, SessionRequest, preprocess, with_defaults
from ccs.sessions.session import Phase, Session

_START_TIMEOUT = "5m"
_MAX_SETTINGS_BYTES = 96 * 1024  # Linux takes 128 KiB for one variable.


class Sessions:
    """`island` is the client's name in the config, for an app whose own scripts ask the island."""

    def __init__(self, client: Client, island: str | None = None) -> None:
        self._client = client
        self._on_island = OnIsland(client)
        self._on_launcher = OnLauncher(island)

    def prepare(self, spec: SessionRequest) -> Form | SessionRequest:
        """Return the next form to answer, or else the request that `start` takes."""
        if spec.app.launcher:
            return preprocess(spec, lambda: self._on_launcher.nodes(spec.app))
        return preprocess(spec, lambda: nodes_of(self._client))

    def foresee(self, spec: SessionRequest) -> datetime | None:
        """Predict the start. Return None if scripts or another cluster have a say in it."""
        if spec.app.launcher or any(map(spec.app.scripts.file, REWRITERS)):
            return None
        return self._on_island.foresee(with_defaults(spec))

    def start(self, prepared: SessionRequest) -> Session:
        place = self._on_launcher if prepared.app.launcher else self._on_island
        return place.start(prepared, _host_settings(prepared))

    def list(self, ended_within: timedelta | None = None) -> builtins.list[Session]:
        """List sessions, oldest first. A user with only launcher sessions needs no island."""
        found = self._on_launcher.list(ended_within)
        try:
            found += self._on_island.list(ended_within)
        except Unreachable:
            if not found:
                raise
        return sorted(found, key=lambda session: session.submitted)

    def get(self, id: str) -> Session:
        return self._place(id).get(id)

    def log(self, session: Session) -> str:
        return self._place(session.id).log(session)

    def stop(self, session: Session) -> None:
        self._place(session.id).stop(session)

    def losses(self, session: Session, by: keywords.Duration) -> builtins.list[Loss]:
        """List what `extend` would cost. For a launcher's session that is unknown."""
        is_on_launcher = self._place(session.id) is self._on_launcher
        return [] if is_on_launcher else self._client.extend_losses(session.job, by)

    def extend(self, session: Session, by: keywords.Duration) -> None:
        if (seconds := keywords.seconds(by)) < 1:
            raise InvalidInput("An extension must be at least 1s.")
        self._place(session.id).extend(session, seconds)

    def way_to(self, session: Session) -> transports.Transport:
        if session.phase is not Phase.READY or (found := session.registration) is None:
            raise Refused(f"Session {session.id} is not ready. Its state is {session.phase}.")
        if self._place(session.id) is self._on_launcher:
            return transports.by_tls(found, self._on_launcher.identity(session))
        if transports.is_here(found):
            return transports.directly(found)
        return transports.by_relay(found, self._client, session.job, session.node)

    def _place(self, id: str) -> OnIsland | OnLauncher:
        return self._on_launcher if on_launcher.ID.fullmatch(id) else self._on_island


def _host_settings(spec: SessionRequest) -> HostSettings:
    scripts = spec.app.scripts
    if (run := scripts.file("run")) is None:
        raise InvalidInput(f"The app {spec.app.name} has no run script.")
    path = spec.app.setting("path") or "/"
    if not (path.isascii() and path.isprintable()) or path[0] != "/" or path[1:2] in ("/", "\\"):
        raise InvalidInput(f"The path of the app {spec.app.name} must be like /lab.")
    settings = HostSettings(
        script=os.fsdecode(read_script(run)),
        document={"options": scripts.options, **spec.document()},
        path=path,
        patience=parse_duration(spec.app.section("timeouts").get("run", _START_TIMEOUT)),
    )
    if len(json.dumps([settings.script, settings.document])) > _MAX_SETTINGS_BYTES:
        raise InvalidInput("The run script and the answers may have 96 KiB together.")
    return settings
