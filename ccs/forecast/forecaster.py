"""Makes forecasts from the plan, and learns from finished runs and actual starts."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Final, NamedTuple

from ccs.forecast.calibration import Calibration
from ccs.forecast.playback import Playback, PlaybackJob
from ccs.forecast.resource_totals import Resources
from ccs.forecast.run_times import RunTimes
from ccs.model.gpu import GpusOut
from ccs.model.machine import Island
from ccs.model.request import Request
from ccs.model.slot import Size, Slot
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant, Seconds

MOST_PLAYED: Final = 1_000
"""The most waiting requests to play. The rest are assumed to gain the same share of their wait."""
_MOST_TOLD: Final = 10_000
_SHORTEST_FIRST: Final = ("balanced", "balanced-fairshare")


class Forecast(NamedTuple):
    start: Instant
    end: Instant
    earliest: Instant
    latest: Instant
    """Four times in five, the start lies between `earliest` and `latest`."""


class Slotted(NamedTuple):
    """A waiting request, with times as its user sees them."""

    id: int
    user: str
    size: Size
    duration: Seconds
    start: Instant
    promised: Instant | None
    ready: Instant
    """The earliest possible start. For a fixed start, this is `start`."""
    is_job: bool
    has_conditions: bool
    """It waits for other requests or for a confirmation, which only a playback can judge."""


@dataclass(frozen=True, slots=True)
class Outlook:
    """The result of playing the plan forward."""

    starts: dict[int, Instant]
    too_long: frozenset[int] = frozenset()
    """The requests for which enough is idle now, but not for as long as they ask."""
    share: float = 1
    """The fraction of its planned wait that the last played request is expected to wait."""
    planned: dict[int, Instant] = field(default_factory=dict)
    """The starts of the slots on which the outlook rests."""


class Forecaster:
    def __init__(self, island: Island) -> None:
        self.run_times = RunTimes()
        self._calibration = Calibration()
        self._told: dict[int, tuple[Instant, Seconds, Seconds]] = {}
        """The forecasts given at submit: when, the expected wait and the planned wait."""
        self._running: dict[int, tuple[Slot, PlaybackJob]] = {}
        """The running requests. An expected end stands until it passes, or the slot changes."""
        self.configure(island)

    def configure(self, island: Island) -> None:
        """Load a new config, keeping what has been learned."""
        self._planning = island.planning
        self._resources = Resources(island)

    def look_ahead(
        self,
        running: Iterable[Request],
        waiting: Iterable[tuple[Request, Instant]],
        out: frozenset[str],
        now: Instant,
        ids: Collection[int] | None = None,
    ) -> Outlook:
        """Each of `waiting` comes with the start of its slot, or with FOREVER.

        Nodes that are `out` take no work. With `ids`, it looks no further than their starts.
        """
        return next(filter(None, self.steps_ahead(running, waiting, out, now, ids)))

    def steps_ahead(
        self,
        running: Iterable[Request],
        waiting: Iterable[tuple[Request, Instant]],
        out: frozenset[str],
        now: Instant,
        ids: Collection[int] | None = None,
        gpus_out: GpusOut = frozenset(),
    ) -> Iterator[Outlook | None]:
        """Do `look_ahead` in short steps. Only the last step yields the outlook."""
        running, waiting = list(running), list(waiting)
        everything = (*running, *(request for request, _ in waiting))
        reservations = {it.id: it for it in everything if it.is_reservation}
        has_changed = self._resources.update(reservations, out, gpus_out)
        if self._resources.count_subsets(it for it, _ in waiting) or has_changed:
            self._running.clear()
        self.run_times.observe(
            ((it.user, it.size, it.duration), now - it.slot.start - it.lead)
            for it in running
            if it.slot and not it.is_reservation
        )
        jobs, known, self._running = [], self._running, {}
        for request, start in waiting:
            if (job := self._playback_job(request, start, now)).claims:
                jobs.append(job)
            yield None
        for request in running:
            self._follow(request, known.get(request.id), now)
            yield None
        if self._planning.policy in _SHORTEST_FIRST:
            # A job without a promise is as a rule out of its user's turn, and so comes later.
            promised = {request.id for request, _ in waiting if request.promise is not None}
            jobs.sort(key=lambda job: (0, job.runs) if job.id in promised else (1, job.start))
        else:
            jobs.sort(key=attrgetter("start"))
        planned = {job.id: job.start for job in jobs if job.start != FOREVER}
        yield None
        playback = Playback([job for _, job in self._running.values()], jobs, now)
        yield None
        too_long = frozenset(it.id for it in jobs if ids is None and playback.is_idle(it.claims))
        yield from playback.play(planned if ids is None else planned.keys() & ids)
        starts = playback.starts
        last = next((id for id in reversed(starts) if planned.get(id, now) > now), None)
        share = 1 if last is None else (starts[last] - now) / (planned[last] - now)
        leads = ((it.id, it.lead) for it, _ in waiting if it.id in starts)
        slots = {it.id: start + it.lead for it, start in waiting}
        yield Outlook({id: starts[id] + lead for id, lead in leads}, too_long, share, slots)

    def forecast(self, request: Slotted, outlook: Outlook, now: Instant) -> Forecast:
        planned, least = max(request.start - now, 0), max(request.ready - now, 0)
        played = outlook.starts.get(request.id)
        if played is not None and request.start <= outlook.planned[request.id]:
            wait = played - now
        else:  # It was not played, or its slot has moved back since.
            wait = planned if request.has_conditions else round(outlook.share * planned)
        wait = min(max(wait, least, 1), planned)
        low, high = self._calibration.range(wait, planned)
        if request.promised is not None:
            high = min(high, max(request.promised - now, wait))
        runs = request.duration
        if request.is_job:
            runs = self.run_times.expect(request.user, request.size, request.duration)
        return Forecast(now + wait, now + wait + runs, now + min(max(low, least), wait), now + high)

    def told(self, request: Slotted, forecast: Forecast, now: Instant) -> None:
        """Remember a forecast given at submit, to calibrate the range once the request starts."""
        if request.start > max(request.ready, now):
            self._told[request.id] = now, forecast.start - now, request.start - now
            if len(self._told) > _MOST_TOLD:
                del self._told[next(iter(self._told))]

    def started(self, id: int, start: Instant) -> None:
        if told := self._told.pop(id, None):
            at, expected, planned = told
            self._calibration.learn(expected, planned, start - at)

    def _follow(
        self, request: Request, known: tuple[Slot, PlaybackJob] | None, now: Instant
    ) -> None:
        if slot := request.slot:
            old, job = known or (None, None)
            if job is None or old != slot or job.start + job.runs <= now:
                job = self._playback_job(request, slot.start, now)
            self._running[request.id] = slot, job

    def _playback_job(self, request: Request, start: Instant, now: Instant) -> PlaybackJob:
        terms, duration = request.terms, request.duration
        length = runs = request.lead + duration + request.trail
        if not request.is_reservation:
            elapsed = now - start if request.state is State.RUNNING else 0
            runs -= duration - self.run_times.expect(request.user, request.size, duration, elapsed)
            length += self._planning.overhead
        claims = tuple(self._resources.claims(request))
        reservation = self._resources.reservations.get(terms.inside or 0)
        opens = reservation.window[0] if reservation and reservation.window else 0
        ready = start if terms.at or request.lapses else max(terms.not_before or 0, opens)
        parents = terms.awaited
        return PlaybackJob(
            request.id, claims, start, length, runs, ready, parents, request.array_id
        )
