"""Reads each commit's events once for all watchers, and wakes only those that they concern."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from typing import TypeAlias

from ccs.managers.access import records
from ccs.managers.access.planning_link import PlanningLink
from ccs.rpc.v1.island_pb2 import WatchEventsResponse
from ccs.store.reader import Reader

_Watcher: TypeAlias = asyncio.Future[WatchEventsResponse]

_EVENTS_AT_ONCE = 2_000
_ALL = 0
"""The key of those who watch all requests. No request has this id."""


class EventFeed:
    def __init__(self, store: Reader, planning: PlanningLink) -> None:
        self._store = store
        self._planning = planning
        self._sequence = 0
        """The last event that was passed on. Every waiting watcher has got exactly this far."""
        self._watchers: dict[int, set[_Watcher]] = {}
        self._following: asyncio.Task[None] | None = None

    async def after(self, sequence: int, ids: Collection[int]) -> WatchEventsResponse:
        """Wait for the next events of these requests, or of all. A replay's batch may be empty."""
        if not self._following:
            self._sequence = self._store.last_sequence()
            self._following = asyncio.create_task(self._follow())
        while self._sequence < sequence and self._pass_on():
            pass
        if sequence < self._sequence:
            until = self._store.sequence_after(sequence, _EVENTS_AT_ONCE)
            rows = self._store.events(sequence, until, ids)
            return WatchEventsResponse(events=map(records.event, rows), sequence=until)
        watcher: _Watcher = asyncio.get_running_loop().create_future()
        keys = set(ids) - {_ALL} if ids else {_ALL}
        for key in keys:
            self._watchers.setdefault(key, set()).add(watcher)
        try:
            return await watcher
        finally:
            for key in keys:
                self._watchers[key].remove(watcher)
                if not self._watchers[key]:
                    del self._watchers[key]

    async def _follow(self) -> None:
        try:
            while self._watchers:
                changed = self._planning.changed
                await (asyncio.sleep(0) if self._pass_on() else changed.wait())
        except Exception as error:
            for watcher in set().union(*self._watchers.values()):
                if not watcher.done():
                    watcher.set_exception(error)
        finally:
            self._following = None

    def _pass_on(self) -> bool:
        """Give the next events to their watchers, and return whether there were any."""
        until = self._store.sequence_after(self._sequence, _EVENTS_AT_ONCE)
        if until <= self._sequence:
            return False
        everything = WatchEventsResponse(sequence=until)
        batches = defaultdict[_Watcher, WatchEventsResponse](
            lambda: WatchEventsResponse(sequence=until)
        )
        for row in self._store.events(self._sequence, until, ()):
            if keys := self._watchers.keys() & {_ALL, row.request_id, row.array_id}:
                everything.events.append(event := records.event(row))
                for watcher in set().union(*(self._watchers[key] for key in keys - {_ALL})):
                    batches[watcher].events.append(event)
        self._sequence = until
        batches |= dict.fromkeys(self._watchers.get(_ALL, ()), everything)
        for watcher, batch in batches.items():
            if not watcher.done():
                watcher.set_result(batch)
        return True
