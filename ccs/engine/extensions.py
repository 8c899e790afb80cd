"""Shortly before its limit, running work is extended by itself or else warned."""

from collections.abc import Iterable, Iterator

from ccs.engine.cycle import Cycle
from ccs.engine.events import Allowances, AttemptId, Notice
from ccs.engine.running_changes import extend_unbooked, extension
from ccs.engine.time_limits import extended_end, longest_limit, runs_until_told
from ccs.model.attempt import Executing
from ccs.model.history import Cause, EventKind
from ccs.model.request import Request
from ccs.model.time import FOREVER, MINUTE, Instant, Seconds, stamp
from ccs.planner.plan import Plan
from ccs.planner.profile import Profile
from ccs.planner.promises import can_be_promised, giving_way
from ccs.planner.search import default_time
from ccs.planner.shared_use import first_shortages
from ccs.planner.transaction import Transaction

_SIGUSR1 = 10


def notice_for(plan: Plan, request: Request) -> Seconds:
    """How long before its limit the request is extended or warned, or 0 if it is neither."""
    terms = request.terms
    if terms.is_open_ended and not terms.background:
        return terms.warning or max(min(default_time(plan, request) // 4, 10 * MINUTE), 1)
    if terms.extend or terms.restartable or terms.warning or terms.warning_signal:
        shortest = min(request.duration, terms.extend or FOREVER)
        return terms.warning or max(min(shortest // 4, MINUTE), 1)
    return 0


def on_allowances(cycle: Cycle, event: Allowances) -> None:
    for id, limit in event.limits:
        if (job := cycle.plan.requests.get(id)) and job.started is not None:
            job.current.allowance = limit


def extend_or_warn(cycle: Cycle, due: Iterable[Request]) -> None:
    """Extend or warn what is near its limit. The caller must first plan all ordinary slots."""
    plan = cycle.plan
    pieces: dict[Request, Seconds] = {}
    open_ended: dict[str, dict[Request, Seconds]] = {}
    for request in due:
        if not _is_near_its_limit(cycle, request):
            continue
        terms = request.terms
        most, ran = longest_limit(plan, request)[0], cycle.now - (request.started or 0)
        if terms.background or (ran >= request.duration and not runs_until_told(request)):
            warn(cycle, request)
        elif request.preemptible:
            _extend_preemptible(cycle, request, most)
        elif terms.extend and request.times_extended < (terms.extensions or 1):
            _apply(cycle, request, min(request.duration + terms.extend, most), push=True)
        elif terms.restartable:
            pieces[request] = most
        elif terms.is_open_ended:
            open_ended.setdefault(request.user, {})[request] = _next_limit(cycle, request, most)
        else:
            warn(cycle, request)
    limits = _limits_that_fit(cycle, pieces, [])
    for user, wanted_limits in open_ended.items():
        limits |= _limits_that_fit(cycle, wanted_limits, _own_giving_way(plan, user))
    for request, duration in limits.items():
        _apply(cycle, request, duration, push=False)


def _next_limit(cycle: Cycle, job: Request, most: Seconds) -> Seconds:
    """Return the limit that a job without `--time` asks for next."""
    wanted = max(job.duration, cycle.now - (job.started or 0)) + default_time(cycle.plan, job)
    return min(wanted, most, job.current.allowance)


def _extend_preemptible(cycle: Cycle, job: Request, most: Seconds) -> None:
    """The job books nothing, so nobody minds. If its resources are needed, it is preempted."""
    terms, limit = job.terms, job.duration
    if terms.extend and job.times_extended < (terms.extensions or 1):
        limit = min(limit + terms.extend, most)
    elif terms.is_open_ended:
        limit = _next_limit(cycle, job, most)
    if limit <= max(job.duration, cycle.now - (job.started or 0)):
        warn(cycle, job)
    else:
        job.times_extended += bool(terms.extend)
        extend_unbooked(cycle, job, limit, Cause.AUTOMATIC)


def _is_near_its_limit(cycle: Cycle, request: Request) -> bool:
    attempt = request.current
    if not isinstance(attempt.phase, Executing) or attempt.preemption:
        return False
    if request.id in cycle.rebookings or (attempt.warned and not request.terms.is_open_ended):
        return False
    notice = notice_for(cycle.plan, request)
    return notice > 0 and cycle.now >= (request.started or 0) + request.duration - notice


def _apply(cycle: Cycle, request: Request, duration: Seconds, push: bool) -> None:
    """Apply for the new limit. With `push`, ordinary slots and promises with slack may move."""
    if duration <= max(request.duration, cycle.now - (request.started or 0)):
        warn(cycle, request)
        return
    rebooking = extension(cycle, request, duration, push, Cause.AUTOMATIC)
    extend = rebooking.granted

    def granted() -> None:
        request.times_extended += bool(request.terms.extend)
        extend()

    def decline(_: str) -> None:
        if not push:
            warn(cycle, request)
            return
        # The ordinary requests are out by now, so this is all that the promises leave.
        own = _own_giving_way(cycle.plan, request.user)
        limits = _limits_that_fit(cycle, {request: duration}, own)
        _apply(cycle, request, limits[request], push=False)

    rebooking.granted, rebooking.decline = granted, decline
    cycle.rebookings[request.id] = rebooking


def _own_giving_way(plan: Plan, user: str) -> list[Request]:
    return giving_way(plan, plan.waiting_by_user.get(user, ()))


def _limits_that_fit(
    cycle: Cycle, wanted_limits: dict[Request, Seconds], aside: list[Request]
) -> dict[Request, Seconds]:
    """Cut each wanted limit so that it moves no slot, except of `aside` and of dependants.

    Each extension is held while the next is judged. Otherwise four jobs would each count on the
    same three free GPUs.
    """
    plan, limits, out = cycle.plan, {}, set(aside)
    wanted: set[tuple[Profile, Instant]] = set()
    with Transaction(plan) as trial:
        trial.free(aside)
        for request, limit in wanted_limits.items():
            booked = plan.booked[request.id]
            with Transaction(plan) as inner:
                inner.free(_dependants(plan, request, out))
                shortages = first_shortages(booked.claims, booked.end, FOREVER)
            wanted |= shortages.items()
            needed = min(shortages.values(), default=FOREVER)  # On drained nodes it has no claims.
            limits[request] = min(limit, needed - extended_end(plan, request, 0))
            if (end := extended_end(plan, request, limits[request])) > booked.end:
                trial.take(booked.end, end, booked.claims)
    # Work that is late is about to get a longer slot, which the ordinary slots do not know yet.
    if aside and not plan.ending_before(cycle.now + 1):
        _promise_the_next(cycle, aside[0].user, wanted)
    return limits


def _promise_the_next(cycle: Cycle, user: str, wanted: set[tuple[Profile, Instant]]) -> None:
    """Promise the first slots of other users that need these profiles.

    An ordinary slot behind the jobs that give way would be pushed back with them at every
    extension, and so would never come near enough to end one.
    """
    plan, starts = cycle.plan, {start for _, start in wanted}
    for id, request in list(plan.ordinary.items()):
        booked = plan.booked[id]
        # A slot lies in the past if this cycle is late. The replan gives it a new one.
        if booked.start not in starts or booked.start < cycle.now or request.user == user:
            continue
        is_next = any((profile, booked.start) in wanted for profile, _ in booked.claims)
        if is_next and can_be_promised(plan, request):
            plan.make_firm(request)
            cycle.freed = True  # The paused pass has the slot as ordinary, so it must restart.


def _dependants(plan: Plan, request: Request, out: set[Request]) -> Iterator[Request]:
    """All that must wait for the request, however indirectly, except what is `out` already."""
    seen: set[int] = set()
    parents = [request]
    for parent in parents:
        for id in (parent.id, parent.array_id):
            if id is not None and id not in seen:
                seen.add(id)
                parents += plan.dependants.get(id, {}).values()
    return (it for it in dict.fromkeys(parents[1:]) if it not in out)


def warn(cycle: Cycle, request: Request) -> None:
    """Note that the request will be stopped. A job gets a signal only if it asked for one."""
    terms, attempt = request.terms, request.current
    if attempt.warned or request.stopping or request.started is None:
        return
    if runs_until_told(request):
        cycle.tell_agent(request)
    attempt.warned = True
    text = f"Will be stopped at {stamp(max(request.started + request.duration, cycle.now))}"
    if terms.restartable:
        text += ", when its piece is over"
    elif attempt.allowance <= request.duration:
        text += f": the budget of the account {terms.account} covers no more"
    elif terms.is_open_ended or request.times_extended < (terms.extensions or bool(terms.extend)):
        text += ": it cannot be extended"
    cycle.note(request, EventKind.WARNED, f"{text}.")
    send_warning_signal(cycle, request)


def send_warning_signal(cycle: Cycle, job: Request) -> None:
    if (terms := job.terms).asks_for_signal:
        number = terms.warning_signal or _SIGUSR1
        only_if_caught = terms.if_caught or not terms.warning_signal
        cycle.decisions.signals.append(
            Notice(AttemptId(job.id, job.attempt), number, only_if_caught)
        )
