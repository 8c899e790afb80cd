"""The forecast that an island would give each job at its submit, beside its slot."""

from collections.abc import Sequence
from itertools import islice

from ccs.engine.events import Decisions
from ccs.forecast.forecaster import MOST_PLAYED, Forecast, Forecaster, Slotted
from ccs.model.finished_run import run_of
from ccs.model.history import EventKind
from ccs.model.request import Request
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant
from ccs.planner.plan import Plan


class Forecasts:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.forecaster = Forecaster(plan.island)

    def follow(self, decisions: Decisions) -> None:
        for note in decisions.notes:
            if note.what is EventKind.STARTED:
                self.forecaster.started(note.request_id, note.at)
            elif note.what is EventKind.ENDED and (
                run := run_of(decisions.changed[note.request_id])
            ):
                self.forecaster.run_times.learn(run)

    def tell(self, newcomers: Sequence[Request], now: Instant) -> dict[int, Forecast]:
        """Forecast the new requests that wait with a slot."""
        plan, forecaster = self._plan, self.forecaster
        asked = {
            it.id: _slotted(it, it.window[0])
            for it in newcomers
            if it.state is State.PLANNED and it.window
        }
        if not asked:
            return {}
        played = {it.id: it for it in islice(plan.waiting, MOST_PLAYED)} | plan.firm
        # The tail of the plan is left unplanned here, so some have no slot.
        booked = plan.booked
        waiting = ((it, booked[id].start if id in booked else FOREVER) for id, it in played.items())
        running = (plan.requests[id] for _, id in plan.ends)
        ids = asked if asked.keys() <= played.keys() else None
        outlook = forecaster.look_ahead(running, waiting, plan.down, now, ids)
        forecasts = {id: forecaster.forecast(it, outlook, now) for id, it in asked.items()}
        for id, forecast in forecasts.items():
            forecaster.told(asked[id], forecast, now)
        return forecasts


def _slotted(request: Request, start: Instant) -> Slotted:
    terms = request.terms
    return Slotted(
        id=request.id,
        user=request.user,
        size=request.size,
        duration=request.duration,
        start=start,
        promised=request.promised_start,
        ready=terms.at or terms.not_before or 0,
        is_job=not request.is_reservation,
        has_conditions=bool(terms.parents or request.lapses),
    )
