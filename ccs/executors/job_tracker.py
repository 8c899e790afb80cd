"""Follows any number of requests on one stream of events."""

import copy
import logging
import queue
import threading
import time
from collections.abc import Callable
from typing import TypeAlias

from ccs.client.client import Client
from ccs.client.results import Record
from ccs.model.errors import CcsError, NotFound, Unreachable
from ccs.model.limits import MAX_PAGE_SIZE
from ccs.model.states import State

Listener: TypeAlias = Callable[[Record | CcsError], None]

_PATIENCE_SECONDS = 600
"""Jobs outlive an outage of the island, so the tracker waits this long before giving up."""
_PAUSE_SECONDS = 0.5
_log = logging.getLogger(__name__)


class JobTracker:
    """Tells a listener how its request stands now, when it starts, and when it has ended.

    An event is only a hint to read the record. So one that overtakes the reply to its submit, or
    is missed in an outage, does no harm. One thread calls all listeners, and never with an older
    record after a newer one. A final record or an error is the last that a listener hears.
    """

    def __init__(self, client: Client) -> None:
        self._client = copy.copy(client)
        self._listeners: dict[int, list[Listener]] = {}
        self._lock = threading.Lock()
        self._stale: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._closed = threading.Event()
        for work in (self._listen, self._notify):
            threading.Thread(target=work, name="ccs-tracker", daemon=True).start()

    def follow(self, id: int, listener: Listener) -> None:
        with self._lock:
            self._listeners[id] = [*self._listeners.get(id, ()), listener]
        self._stale.put(id)

    def close(self) -> None:
        self._closed.set()
        self._stale.put(0)
        self._client.close()

    def _listen(self) -> None:
        while not self._closed.is_set():
            try:
                events = self._client.events()
                self._mark_all_stale()
                for event in events:
                    matters = event.state is State.RUNNING or event.state.is_final
                    if matters and event.request_id in self._listeners:
                        self._stale.put(event.request_id)
            except CcsError:
                self._mark_all_stale()  # Reading the records meets the same error, and handles it.
                self._closed.wait(_PAUSE_SECONDS)

    def _mark_all_stale(self) -> None:
        for id in list(self._listeners):
            self._stale.put(id)

    def _notify(self) -> None:
        while True:
            ids = {self._stale.get()}
            while len(ids) < MAX_PAGE_SIZE and not self._stale.empty():
                ids.add(self._stale.get())
            if self._closed.is_set():
                return
            # A listener that is added from now on gets its own read, which comes after this one.
            listeners = {id: self._listeners[id] for id in sorted(ids) if id in self._listeners}
            try:
                records = self._read(*listeners) if listeners else {}
            except CcsError as error:
                for id, some in list(self._listeners.items()):
                    self._deliver(id, some, error)
                continue
            for id, some in listeners.items():
                self._deliver(id, some, records.get(id) or NotFound(f"There is no job {id}."))

    def _read(self, *ids: int) -> dict[int, Record]:
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return {record.id: record for record in self._client.list(*ids, all=True)}
            except Unreachable:
                if time.monotonic() > give_up or self._closed.wait(_PAUSE_SECONDS):
                    raise

    def _deliver(self, id: int, listeners: list[Listener], update: Record | CcsError) -> None:
        if isinstance(update, CcsError) or update.state.is_final:
            with self._lock:
                if later := self._listeners.pop(id)[len(listeners) :]:
                    self._listeners[id] = later
        for listener in listeners:
            try:
                listener(update)
            except Exception:
                _log.exception("A listener of request %d has failed.", id)
