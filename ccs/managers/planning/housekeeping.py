"""Background threads of the planning manager: notices, retention and metrics."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from ccs.config.home import Home
from ccs.engine.events import Decisions
from ccs.managers.planning import notices, notify
from ccs.model.errors import CcsError
from ccs.model.machine import Island
from ccs.model.notation import count
from ccs.model.operations import Metrics
from ccs.model.time import HOUR
from ccs.store.access.ledger import booked_through
from ccs.store.database import Database
from ccs.store.lease import epoch_of
from ccs.store.outbox import Outbox
from ccs.store.reader import Reader
from ccs.store.retention import purge

if TYPE_CHECKING:
    from ccs.managers.planning.metrics import Endpoint, Figures

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.5
"""The pause before events are read, so that a busy island's notices share one commit."""
_RETRY_SECONDS = 5


class _Routine(threading.Thread):
    """Calls `step` again after the seconds that it returns, or when woken."""

    def __init__(self, name: str, step: Callable[[], float | None]) -> None:
        super().__init__(name=name, daemon=True)
        self._step = step
        self._woken = threading.Event()
        self.wake = self._woken.set

    def run(self) -> None:
        while True:
            self._woken.clear()
            try:
                self._woken.wait(self._step())
            except CcsError as error:
                log.warning("%s", error, extra={"routine": self.name})
                time.sleep(_RETRY_SECONDS)
            except Exception:
                log.exception("A routine failed.", extra={"routine": self.name})
                time.sleep(_RETRY_SECONDS)


class Housekeeping:
    def __init__(self, home: Home, island: Island, database: Database) -> None:
        self._island = island
        self._epoch = epoch_of(home)
        self._writable = database
        self._readable = Database.for_reading(home, "planning")
        self._ledger = Database.for_reading(home, "access")
        self._outbox = Outbox(database, self._readable)
        self._figures: Figures | None = None
        self._serving: tuple[Metrics, Endpoint] | None = None
        self._collector = _Routine("notices", self._collect)
        self._notifiers = [_Routine(c, partial(self._deliver, c)) for c in notify.CHANNELS]
        self._routines = [self._collector, *self._notifiers]
        self._routines += [_Routine("retention", self._purge), _Routine("metrics", self._serve)]

    def start(self) -> None:
        self._make_figures()
        for routine in self._routines:
            routine.start()

    def reload(self, island: Island) -> None:
        self._island = island
        self._make_figures()
        for routine in self._routines:
            routine.wake()

    def on_commit(self, decisions: Decisions, seconds: float | None) -> None:
        """`seconds` is how long the cycle took, or None if the commit was not a cycle's."""
        if decisions.notes:
            self._collector.wake()
        if self._figures:
            self._figures.count(decisions, seconds)

    def _collect(self) -> None:
        time.sleep(_GATHER_SECONDS)
        notices.collect(self._outbox, self._island, int(time.time()))
        for notifier in self._notifiers:
            notifier.wake()

    def _deliver(self, channel: str) -> float | None:
        return notify.deliver(self._outbox, channel, self._island, int(time.time()))

    def _purge(self) -> float | None:
        keep = self._island.operations.keep_history
        if keep is None:
            return None
        with self._ledger.reading() as connection:
            through = min(booked_through(connection), self._outbox.cursor())
        if purged := purge(self._writable, self._readable, int(time.time()) - keep, through):
            log.info("Purged %s.", count(purged, "request"), extra={"purged": purged})
        return min(max(keep / 10, 1), HOUR)

    def _make_figures(self) -> None:
        if self._island.operations.metrics and not self._figures:
            from ccs.managers.planning.metrics import Figures  # Most islands have none.

            store = Reader(self._readable)
            self._figures = Figures(lambda: self._island, store, self._outbox, self._epoch)

    def _serve(self) -> None:
        """Serve metrics. This runs as a routine, so that a taken port cannot stop the island."""
        settings = self._island.operations.metrics
        if self._serving and (self._serving[0] != settings or self._serving[0].certificate):
            self._serving[1].close()  # A certificate may have been renewed.
            self._serving = None
        if settings and self._figures and not self._serving:
            from ccs.managers.planning.metrics import Endpoint

            try:
                self._serving = settings, Endpoint(settings, self._figures)
            except OSError as error:
                raise CcsError(
                    f"Metrics cannot listen on {settings.host}:{settings.port}: {error.strerror}."
                ) from error
