"""Computes expected starts from the store, so that they cost the planner no time.

The plan is played forward for a bounded share of the time, and the last outlook serves between. A
short playback runs when someone asks. A long one runs in slices between other calls: a thread would
make them wait for the interpreter, and a process would double this manager's memory.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Final, NoReturn

from ccs.forecast.forecaster import MOST_PLAYED, Forecast, Forecaster, Outlook, Slotted
from ccs.managers.access.ordinary_slots import OrdinarySlots
from ccs.model.attempt import Attempt
from ccs.model.errors import CcsError
from ccs.model.machine import Island
from ccs.model.request import Request
from ccs.model.slot import Size, Slot
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant
from ccs.store.finished_runs import latest_runs
from ccs.store.reader import Reader
from ccs.store.rows import Row, placement_from_json, progress_from_json, terms_from_json

log = logging.getLogger(__name__)

_SHARE_OF_TIME: Final = 0.03
_BURST_SECONDS: Final = 0.1
"""The playback time that can be saved up, so that a few submits in a row get new outlooks."""
_FRESH_SECONDS: Final = 1.0
_UNASKED_SECONDS: Final = 10.0
"""No listing waits for a long playback, so it is repeated this often even if nobody asks."""
_SHORT_SECONDS: Final = 0.005
_PATIENT_SECONDS: Final = 0.05
"""A playback that was short gets this long, since the last outlook may be hours old."""
_SLICE_SECONDS: Final = 0.0005
_PAUSE_SECONDS: Final = 0.001
_ROWS_AT_ONCE: Final = 100
_EVENTS_AT_ONCE: Final = 400
_MOST_EVENTS_FOLLOWED: Final = 100_000


class Forecasts:
    def __init__(self, island: Island, store: Reader, slots: OrdinarySlots) -> None:
        self._forecaster = Forecaster(island)
        self.run_times = self._forecaster.run_times
        self._island = island
        self._store = store
        self._starts = slots.starts
        self._outlook = Outlook({})
        self._heard = 0
        self._made = self._paid_until = float("-inf")
        self._play: Iterator[object] | None = None
        """The remaining steps of the playback that is under way."""
        self._spent = 0.0
        """The CPU time spent on the current playback, or else on the last."""
        self._begun, self._done = asyncio.Event(), asyncio.Event()

    def configure(self, island: Island) -> None:
        self._island = island
        self._forecaster.configure(island)
        self._end()

    async def run(self) -> NoReturn:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._begun.wait(), _UNASKED_SECONDS)
            if self._spent > _SHORT_SECONDS and self._may_play():
                self._begin()
            while self._play:
                await asyncio.sleep(_PAUSE_SECONDS)
                self._go_on(_SLICE_SECONDS)

    async def include(self, id: int) -> None:
        """Run a new playback for a request that was just submitted, if there is time for one."""
        if self._is_played(id) and self._may_play():
            self._begin()
            await self._done.wait()

    def of(self, request: Slotted, now: Instant, *, new: bool = False) -> Forecast:
        """Forecast a planned request. If it is `new`, the forecast is kept for calibration."""
        if self._may_play() and self._is_stale(request):
            self._begin()
        forecast = self._forecaster.forecast(request, self._outlook, now)
        if new:
            self._forecaster.told(request, forecast, now)
        return forecast

    def has_room_for(self, id: int) -> bool:
        """Tell whether a job waits only because its limit is too long for what is idle."""
        return id in self._outlook.too_long

    def _is_played(self, id: int) -> bool:
        return len(self._outlook.planned) < MOST_PLAYED or id in self._outlook.planned

    def _is_stale(self, request: Slotted) -> bool:
        if self._outlook.planned.get(request.id) != request.start and self._is_played(request.id):
            return True
        return time.monotonic() > self._made + _FRESH_SECONDS

    def _may_play(self) -> bool:
        return not self._play and time.monotonic() > self._paid_until

    def _begin(self) -> None:
        was_short, self._spent = self._spent <= _SHORT_SECONDS, 0
        self._play = self._look_ahead(int(time.time()))
        self._done.clear()
        self._begun.set()
        if was_short:
            self._go_on(_PATIENT_SECONDS)

    def _go_on(self, seconds: float) -> None:
        began, until = time.thread_time(), time.perf_counter() + seconds
        try:
            is_over = all(time.perf_counter() < until for _ in self._play or ())
        except Exception as error:  # An error here must affect only the forecasts.
            log.warning("No new forecasts: %s", error, exc_info=not isinstance(error, CcsError))
            is_over = True
        self._spent += time.thread_time() - began
        if is_over:
            self._made = time.monotonic()
            saved_since = self._made - _BURST_SECONDS / _SHARE_OF_TIME
            self._paid_until = max(self._paid_until, saved_since) + self._spent / _SHARE_OF_TIME
            self._end()

    def _end(self) -> None:
        self._play = None
        self._begun.clear()
        self._done.set()

    def _look_ahead(self, now: Instant) -> Iterator[object]:
        """Play the plan in steps. A job that starts between two steps is missed this time."""
        store, forecaster = self._store, self._forecaster
        yield from self._learn()
        running, waiting = [], []
        for row in _paged(store.holding):
            forecaster.started(row.id, row.started or now)
            if not (request := _request(row)).preemptible:  # It gives way to all that waits.
                running.append(request)
            yield None
        for row in _paged(partial(store.requests, states=[State.PLANNED, State.TENTATIVE])):
            if row.real_state != State.RUNNING:
                request = _request(row)
                start = self._starts.get(row.id, row.start) if row.promise is None else row.start
                waiting.append((request, FOREVER if start is None else start - request.lead))
            if len(waiting) == MOST_PLAYED:
                break
            yield None
        out, gpus_out = store.out(self._island), store.gpus_out()
        for outlook in forecaster.steps_ahead(running, waiting, out, now, gpus_out=gpus_out):
            if outlook:
                self._outlook = outlook
            else:
                yield None

    def _learn(self) -> Iterator[object]:
        last = self._store.last_sequence()
        is_far = not 0 <= last - self._heard <= _MOST_EVENTS_FOLLOWED
        while self._heard != last:
            until = last if is_far else min(self._heard + _EVENTS_AT_ONCE, last)
            for id, started, run in latest_runs(self._store, self._heard, until):
                self._forecaster.started(id, started)
                self.run_times.learn(run)
                yield None
            self._heard = until
            yield None


def _paged(read: Callable[..., Sequence[Row]]) -> Iterator[Row]:
    rows = read(limit=_ROWS_AT_ONCE)
    while len(rows) == _ROWS_AT_ONCE:
        yield from rows
        rows = read(after_id=rows[-1].id, limit=_ROWS_AT_ONCE)
    yield from rows


def _request(row: Row) -> Request:
    """Build as much of a request as a forecast reads."""
    progress, terms = progress_from_json(row.progress), terms_from_json(row.terms)
    slot = (
        None if row.start is None else Slot(row.start - progress.lead, row.end + progress.trail, ())
    )
    return Request(
        row.id,
        row.user,
        row.submitted,
        terms,
        row.duration,
        Size(row.nodes, row.cpus, row.memory_mib, row.gpus),
        row.array_id,
        array_at_once=row.array_at_once,
        state=State(row.real_state),
        slot=slot,
        promise=row.promise,
        placement=placement_from_json(row.placement) if row.real_state == State.RUNNING else (),
        lead=progress.lead,
        trail=progress.trail,
        lapses=progress.lapses,
        preemptible=progress.preemptible or terms.background,
        current=Attempt(started=row.started, lender=progress.host),
    )
