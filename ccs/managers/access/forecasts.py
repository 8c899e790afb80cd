"""Expected starts, worked out here from the store, so that the planner spends nothing on them.

The plan is played forward only when someone asks, and for a bounded share of the time. In between,
the last outlook serves.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from ccs.forecast.forecaster import MOST_PLAYED, Forecast, Forecaster, Outlook, Slotted
from ccs.managers.access.planning import OrdinarySlot
from ccs.model.machine import Island
from ccs.model.request import Request
from ccs.model.slot import Size, Slot
from ccs.model.states import State
from ccs.model.terms import Kind
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.store.reader import Reader
from ccs.store.rows import Row, progress_from_json, terms_from_json
from ccs.store.runs import latest_runs

_SHARE_OF_TIME: Final = 0.03
_BURST_SECONDS: Final = 0.1
"""So much time can be saved up, which lets a few submits in a row each have a new outlook."""
_FRESH_SECONDS: Final = 1.0


class Forecasts:
    def __init__(self, island: Island, store: Reader, slots: Mapping[int, OrdinarySlot]) -> None:
        self._forecaster = Forecaster(island)
        self.run_times = self._forecaster.run_times
        self._island = island
        self._store = store
        self._slots = slots
        self._outlook = Outlook({})
        self._planned: dict[int, Instant] = {}
        """The starts that the outlook rests on."""
        self._heard = 0
        self._made = self._paid_until = float("-inf")

    def configure(self, island: Island) -> None:
        self._island = island
        self._forecaster.configure(island)

    def of(
        self, row: Row, start: Instant, size: Size, duration: Seconds, *, new: bool = False
    ) -> Forecast:
        """Of a request that waits with a slot. If it is `new`, the range learns from this."""
        clock, now, terms = time.monotonic(), int(time.time()), terms_from_json(row.terms)
        played = len(self._planned) < MOST_PLAYED or row.id in self._planned
        is_stale = new or (played and self._planned.get(row.id) != start)
        if (is_stale or clock > self._made + _FRESH_SECONDS) and clock > self._paid_until:
            self._look_ahead(now)
        lead = progress_from_json(row.progress).lead if terms.deploy else 0
        request = Slotted(
            id=row.id,
            user=row.user,
            size=size,
            duration=duration,
            start=start,
            promised=None if row.promise is None else row.promise + lead,
            ready=terms.at or terms.not_before or 0,
            is_job=terms.kind is Kind.JOB,
        )
        forecast = self._forecaster.forecast(request, self._outlook, now)
        if new:
            self._forecaster.told(request, forecast, now)
        return forecast

    def has_room_for(self, id: int) -> bool:
        """Whether it waits only because its limit is too long for what is idle."""
        return id in self._outlook.too_long

    def _look_ahead(self, now: Instant) -> None:
        began, store, forecaster = time.thread_time(), self._store, self._forecaster
        sequence = store.last_sequence()
        for id, started, run in latest_runs(store, self._heard, sequence):
            forecaster.started(id, started)
            forecaster.run_times.learn(run)
        self._heard = sequence
        running = [_request(row) for row in store.holding()]
        for request in running:
            forecaster.started(request.id, request.started or now)
        rows = store.requests(states=[State.PLANNED, State.TENTATIVE], limit=MOST_PLAYED)
        waiting = list(self._with_starts(rows))
        self._planned = {it.id: start + it.progress.lead for it, start in waiting}
        out = frozenset(name for name, state in store.nodes(self._island).items() if state.out)
        running = [request for request in running if not request.terms.background]
        self._outlook = forecaster.look_ahead(running, waiting, out, now)

        self._made = time.monotonic()
        owed = (time.thread_time() - began) / _SHARE_OF_TIME
        self._paid_until = (
            max(self._paid_until, self._made - _BURST_SECONDS / _SHARE_OF_TIME) + owed
        )

    def _with_starts(self, rows: Sequence[Row]) -> Iterator[tuple[Request, Instant]]:
        for row in rows:
            if row.real_state != State.RUNNING:
                request = _request(row)
                slot = self._slots.get(row.id) if row.promise is None else None
                start = slot.start if slot else row.start
                yield request, FOREVER if start is None else start - request.progress.lead


def _request(row: Row) -> Request:
    """As much of it as a forecast reads."""
    progress = progress_from_json(row.progress)
    slot = (
        None if row.start is None else Slot(row.start - progress.lead, row.end + progress.trail, ())
    )
    return Request(
        row.id,
        row.user,
        row.submitted,
        terms_from_json(row.terms),
        row.duration,
        Size(row.nodes, row.cpus, row.memory_mib, row.gpus),
        row.array_id,
        array_at_once=row.array_at_once,
        state=State(row.real_state),
        slot=slot,
        started=row.started,
        progress=progress,
    )
