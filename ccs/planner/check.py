"""The rules that hold for every plan. Tests check them after each step."""

from collections import defaultdict

from ccs.model.states import State
from ccs.model.time import FOREVER, Instant
from ccs.planner.plan import Plan
from ccs.planner.profile import Profile
from ccs.planner.search import parents_end


def check(plan: Plan, now: Instant) -> None:
    """Raise AssertionError if a complete plan breaks a rule."""
    _nothing_is_booked_twice(plan, now)
    _everything_has_a_slot_or_a_reason(plan, now)
    _promises_hold(plan)
    _conditions_hold(plan)
    for starts, ids in (plan.firm_starts, plan.firm), (plan.ordinary_starts, plan.ordinary):
        first = min((plan.booked[id].start for id in ids), default=FOREVER)
        assert starts.first() == first, "the first start is not the one that is remembered"


def _nothing_is_booked_twice(plan: Plan, now: Instant) -> None:
    """Summed from the slots, so that it does not rest on the profiles that it checks."""
    changes: dict[Profile, dict[Instant, int]] = defaultdict(lambda: defaultdict(int))
    capacity: dict[Profile, int] = {}
    for id, booked in plan.booked.items():
        request, slot, claims = plan.requests[id], booked.slot, booked.claims
        space = plan.space_of(request)
        for share in slot.shares:
            pool = space.pools[share.pool]
            for profile, amount in pool.claims(pool.whole(1, 1)):
                capacity[profile] = amount * (pool.count - len(pool.down))
        capacity |= {meter.profile: meter.capacity for meter in plan.quotas.meters(request)}
        for profile, amount in claims:
            changes[profile][slot.start] += amount
            changes[profile][slot.end] -= amount
    for profile, change in changes.items():
        free, steps = capacity[profile], [(-FOREVER, capacity[profile])]
        for instant, amount in sorted(change.items()):
            free -= amount
            if amount:
                steps.append((instant, free))
        assert steps == profile.steps(), "a profile does not match the slots"
        assert profile.least(now, FOREVER) >= 0, "something is booked twice"


def _everything_has_a_slot_or_a_reason(plan: Plan, now: Instant) -> None:
    for id, request in plan.requests.items():
        booked = plan.booked.get(id)
        if request.terms.background:
            assert booked is None, f"{id} is in the background, and yet holds a slot"
            continue
        assert request.slot == (booked and booked.slot), f"{id} is not booked as it was told"
        if request.state is State.PLANNED:
            assert request.slot, f"{id} is planned without a slot"
            assert request.slot.start >= now, f"{id} waits for a start in the past"
        elif request.state is State.RUNNING:
            assert request.slot, f"{id} runs without a slot"
            assert request.slot.end >= now, f"{id} still runs, but its resources count as free"
            assert len(request.placement) == len(request.slot.shares), f"{id} runs nowhere"
        else:
            assert request.slot is None, f"{id} is {request.state} and has a slot"
            assert request.reason or request.state is State.HELD, f"{id} is blocked for no reason"


def _promises_hold(plan: Plan) -> None:
    for request in plan.waiting:
        assert (request.promise is not None) == (request.id in plan.firm), request.id
        if request.promise is not None:
            assert request.slot, f"{request.id} has a promise and no slot"
            assert request.slot.start <= request.promise, f"{request.id} is behind its promise"
            assert all(parent.is_firm for parent in plan.awaited(request)), request.id


def _conditions_hold(plan: Plan) -> None:
    for request in plan.waiting:
        slot, terms = request.slot, request.terms
        if slot:
            start = slot.start + request.progress.lead
            assert start >= (terms.at or terms.not_before or 0), f"{request.id} is too early"
            assert slot.start >= parents_end(plan, request), f"{request.id} is before a parent"
            if terms.inside is not None:
                opens, closes = plan.window(plan.requests[terms.inside])
                assert opens <= slot.start < slot.end <= closes, request.id
            if terms.deadline is not None and not request.progress.breach:
                assert slot.end - request.progress.trail <= terms.deadline, request.id
