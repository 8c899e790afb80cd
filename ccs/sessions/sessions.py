"""`Sessions`: what the command line and the web pages do with a user's sessions."""

import builtins
import json
import os
from datetime import datetime, timedelta

from ccs.client import options
from ccs.client.client import Client
from ccs.client.command import read_script
from ccs.launchers.island import nodes_of
from ccs.model.errors import InvalidInput, Refused, Unreachable
from ccs.model.notation import parse_duration
from ccs.sessions import foreign, reach
from ccs.sessions.foreign import Foreign
from ccs.sessions.forms import Form
from ccs.sessions.host import Brief
from ccs.sessions.island import OnIsland
from ccs.sessions.preprocess import REWRITERS, Wish, preprocess, with_defaults
from ccs.sessions.session import Phase, Session

_PATIENCE = "5m"
_MAX_BRIEF_BYTES = 96 * 1024  # Linux takes 128 KiB for one variable.


class Sessions:
    """`island` is the client's name in the config, for an app whose own scripts ask the island."""

    def __init__(self, client: Client, island: str | None = None) -> None:
        self._client = client
        self._island = OnIsland(client)
        self._foreign = Foreign(island)

    def prepare(self, wish: Wish) -> Form | Wish:
        """The next form to answer, or else what `start` takes."""
        if wish.app.launcher:
            return preprocess(wish, lambda: self._foreign.nodes(wish.app))
        return preprocess(wish, lambda: nodes_of(self._client))

    def foresee(self, wish: Wish) -> datetime | None:
        """When it would start. None if scripts or another cluster have a say in that."""
        if wish.app.launcher or any(map(wish.app.scripts.file, REWRITERS)):
            return None
        return self._island.foresee(with_defaults(wish))

    def start(self, prepared: Wish) -> Session:
        place = self._foreign if prepared.app.launcher else self._island
        return place.start(prepared, _brief(prepared))

    def list(self, ended_within: timedelta | None = None) -> builtins.list[Session]:
        """The oldest first. Who uses only other clusters needs no island."""
        found = self._foreign.list(ended_within)
        try:
            found += self._island.list(ended_within)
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

    def extend(self, session: Session, by: options.Duration) -> None:
        if (seconds := options.seconds(by)) < 1:
            raise InvalidInput("An extension must be at least 1s.")
        self._place(session.id).extend(session, seconds)

    def way_to(self, session: Session) -> reach.Way:
        if session.phase is not Phase.READY or (found := session.registration) is None:
            raise Refused(f"Session {session.id} is not ready. Its state is {session.phase}.")
        if self._place(session.id) is self._foreign:
            return reach.by_tls(found, self._foreign.identity(session))
        if reach.is_here(found):
            return reach.directly(found)
        return reach.by_relay(found, self._client, session.job, session.node)

    def _place(self, id: str) -> OnIsland | Foreign:
        return self._foreign if foreign.ID.fullmatch(id) else self._island


def _brief(wish: Wish) -> Brief:
    scripts = wish.app.scripts
    if (run := scripts.file("run")) is None:
        raise InvalidInput(f"The app {wish.app.name} has no run script.")
    path = wish.app.setting("path") or "/"
    if not (path.isascii() and path.isprintable()) or path[0] != "/" or path[1:2] in ("/", "\\"):
        raise InvalidInput(f"The path of the app {wish.app.name} must be like /lab.")
    brief = Brief(
        script=os.fsdecode(read_script(run)),
        document={"options": scripts.options, **wish.document()},
        path=path,
        patience=parse_duration(wish.app.section("timeouts").get("run", _PATIENCE)),
    )
    if len(json.dumps([brief.script, brief.document])) > _MAX_BRIEF_BYTES:
        raise InvalidInput("The run script and the answers may have 96 KiB together.")
    return brief
