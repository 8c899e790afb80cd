"""The invariants that hold for every plan. Tests check them after each step."""

from collections import Counter, defaultdict

from ccs.model.attempt import Waiting
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant
from ccs.planner.plan import Plan
from ccs.planner.profile import Profile
from ccs.planner.shared_use import SharedUse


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
    """Sum the usage from the slots, so that the check does not rely on the profiles."""
    changes: dict[Profile, dict[Instant, int]] = defaultdict(lambda: defaultdict(int))
    capacity: dict[Profile, int] = {}
    uses: dict[SharedUse, list[tuple[Instant, Instant]]] = defaultdict(list)
    limits = _check_limits(plan, now)
    for id, booked in plan.booked.items():
        request, slot, claims = plan.requests[id], booked.slot, booked.claims
        space = plan.space_of(request)
        for share in slot.shares:
            pool = space.pools[share.pool]
            out = Counter(pool.node.gpus) - Counter(pool.gpus)
            for resource, profile in pool.profiles.items():
                working = pool.capacity[resource] * (pool.count - len(pool.down))
                capacity[profile] = working - out[resource]  # type: ignore[index]
        capacity |= {meter.profile: meter.capacity for meter in plan.quotas.meters(request)}
        for profile, amount in claims:
            if profile in capacity:
                changes[profile][slot.start] += amount
                changes[profile][slot.end] -= amount
            if isinstance(profile, SharedUse):
                uses[profile].append((slot.start, slot.end))
            elif profile not in capacity:
                assert profile.least(max(now, slot.start), slot.end) >= 0, "a GPU is overbooked"
    for use, times in uses.items():  # A shared node or GPU counts once, however many use it.
        profile, counted = use.count, -FOREVER
        for start, end in sorted(times):
            changes[profile][max(start, counted)] += 1
            changes[profile][counted := max(end, counted)] -= 1
    for profile, change in changes.items():
        free, steps = capacity[profile], [(-FOREVER, capacity[profile])]
        for instant, amount in sorted(change.items()):
            free -= amount
            if amount:
                steps.append((instant, free))
        assert steps == profile.steps(), "a profile does not match the slots"
        is_idle = len(steps) == 1  # A GPU can be out on a node that is down.
        assert is_idle or profile in limits or profile.least(now, FOREVER) >= 0, "booked twice"


def _check_limits(plan: Plan, now: Instant) -> set[Profile]:
    """Only slots that are older than a limit may exceed it. Return the profiles of the limits."""
    limits: set[Profile] = set()
    for id, booked in plan.booked.items() if plan.quotas.excused else ():
        limits |= (own := plan.quotas.limit_profiles(request := plan.requests[id]))
        # An excused slot keeps its promise even beside work that is late, or urgent.
        if request.current.urgent_by or (request.state is State.RUNNING and booked.start < now):
            continue
        start = max(booked.start, now)
        is_within = start >= booked.end or all(it.least(start, booked.end) >= 0 for it in own)
        assert is_within or id in plan.quotas.excused, f"{id} exceeds a limit"
    return limits


def _everything_has_a_slot_or_a_reason(plan: Plan, now: Instant) -> None:
    for id, request in plan.requests.items():
        booked = plan.booked.get(id)
        if request.preemptible:
            assert booked is None, f"{id} is preemptible, and yet holds a slot"
            assert request.promise is None, f"{id} is preemptible, and yet has a promise"
            continue
        assert request.slot == (booked and booked.slot), f"{id} is not booked as it was told"
        is_waiting = isinstance(request.current.phase, Waiting)
        assert is_waiting != (request.state is State.RUNNING), f"{id} is in the wrong phase"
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
            start = slot.start + request.lead
            assert start >= (terms.at or terms.not_before or 0), f"{request.id} is too early"
            assert slot.start >= plan.parents_end(request), f"{request.id} is before a parent"
            if terms.inside is not None:
                opens, closes = plan.window(plan.requests[terms.inside])
                assert opens <= slot.start < slot.end <= closes, request.id
            if terms.deadline is not None and not request.breach:
                assert slot.end - request.trail <= terms.deadline, request.id
