"""What the mapper is asked to verify of the waiting requests."""

from ccs.model.request import Request
from ccs.model.schedule import Booking, Schedule
from ccs.model.slot import Slot
from ccs.model.states import RUNNING
from ccs.model.time import Instant
from ccs.planner.plan import Plan
from ccs.planner.profile import Profile
from ccs.planner.promises import is_open


def starting(plan: Plan, now: Instant) -> list[Request]:
    """The requests that start now. A request waits if work that ends now is not yet gone."""
    due = plan.firm_starts.at(now) + plan.ordinary_starts.at(now)
    if not due:
        return []
    in_use = profiles_still_in_use(plan, now)
    starts: dict[int, Request] = {}
    for id in sorted(due):
        request = plan.requests[id]
        inside = request.terms.inside
        if inside and inside not in starts and not is_open(plan.requests[inside]):
            continue
        if (not in_use or in_use.isdisjoint(_profiles(plan, id))) and not plan.has_parents(request):
            starts[id] = request
    return list(starts.values())


def profiles_still_in_use(plan: Plan, now: Instant) -> set[Profile]:
    in_use: set[Profile] = set()
    for _, id in plan.ending_before(now + 1):
        in_use.update(_profiles(plan, id))
    return in_use


def propose(
    schedule: Schedule, plan: Plan, starts: list[Request], stale: set[int], only_up: bool
) -> None:
    """Add what starts, and what is newly promised or has moved.

    The ids in `stale` are mapped anew even if their slots have not moved. With `only_up`, slots
    keep their old nodes until they have new ones.
    """
    start_ids = {request.id: None for request in starts}
    for id in plan.touched:
        if id in plan.firm or id in start_ids:
            _propose(schedule, plan, id, id in start_ids, id in stale, only_up)
        elif not only_up and _promised_slot(plan.requests[id]) is not None:
            schedule.released.append(id)
    for id in start_ids:
        if id not in plan.touched:
            _propose(schedule, plan, id, True, id in stale, only_up)


def _propose(
    schedule: Schedule, plan: Plan, id: int, starts: bool, is_stale: bool, only_up: bool
) -> None:
    request, booked = plan.requests[id], plan.booked[id]
    old = _promised_slot(request)
    changed = is_stale or not booked.is_as(old)
    if old is not None and changed and not only_up:
        schedule.released.append(id)
    if changed or starts:
        schedule.bookings.append(_booking(plan, request, booked.slot, starts))


def _promised_slot(request: Request) -> Slot | None:
    return None if request.promise is None or request.state is RUNNING else request.slot


def _booking(plan: Plan, request: Request, slot: Slot, starts: bool) -> Booking:
    booking = Booking.of(request, slot, starts)
    if deploy := request.terms.deploy:
        ready = [name for name, node in plan.nodes.items() if node.deployed == deploy]
        return booking._replace(prefer=frozenset(ready))
    return booking


def _profiles(plan: Plan, id: int) -> list[Profile]:
    return [profile for profile, _ in plan.booked[id].claims]
