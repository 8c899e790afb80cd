"""Finds the jobs that can start on what the plan leaves idle: preemptible ones, and borrowers."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Final, TypeAlias

from ccs.engine.preemption.needs import time_to_leave
from ccs.engine.preemption.overdue import Overdue
from ccs.engine.preemption.overlay import overlay
from ccs.model.request import Request
from ccs.model.slot import Slot
from ccs.model.time import FOREVER, Instant
from ccs.planner.booked_slot import BookedSlot
from ccs.planner.plan import Plan
from ccs.planner.promises import is_open, would_borrow
from ccs.planner.search import query_in, time_left
from ccs.planner.slot_query import SlotQuery, earliest
from ccs.planner.slot_search import query_of, search_for
from ccs.planner.transaction import Transaction

IdleStarts: TypeAlias = dict[Request, tuple[Slot, int | None]]
"""Jobs that start as preemptible, each with its slot and the reservation that lends it, if any."""

_MOST_TRIED: Final = 1_000
"""Of the jobs that have room right now, so many of each user are tried in one cycle."""


def idle_starts(plan: Plan, now: Instant) -> IdleStarts:
    if not (plan.preemptible or plan.island.quotas) or (plan.ends and plan.ends[0][0] <= now):
        return {}  # Resources that count as idle may still be held by an overdue job.
    starts: IdleStarts = {}
    borrowers = list(_borrowers(plan, now)) if plan.island.quotas else []
    if not (borrowers or plan.preemptible):
        return {}
    lenders, too_large = _lenders(plan, now), set[SlotQuery]()
    with overlay(plan, now), Transaction(plan) as trial:
        jobs = _in_turn(plan, now, borrowers, lenders)
        if any(not job.preemptible for job in jobs):
            trial.free(_could_borrow(plan, now, borrowers, jobs))
        for job in jobs:
            if (query := query_of(plan, job)) in too_large:
                continue
            for host in (None, *lenders) if job.terms.background else (None,):
                if slot := _slot(plan, job, now, host):
                    starts[job] = slot.slot, host.id if host else None
                    trial.take(now, slot.end, slot.claims)
                    break
            else:
                too_large.add(query)
    return starts


def next_candidate(plan: Plan, now: Instant) -> Instant:
    """Return when `--not-before` next lets a job use what is idle. No slot begins at that time."""
    jobs = chain(plan.preemptible, plan.waiting if plan.island.quotas else ())
    times = (job.terms.not_before for job in jobs)
    return min((time for time in times if time and time > now), default=FOREVER)


def _borrowers(plan: Plan, now: Instant) -> Iterator[Request]:
    """A promise is never preempted, so a job that has one does not borrow."""
    for job in plan.waiting:
        if job.id not in plan.firm and job.promise is None and would_borrow(plan, job, now):
            yield job


def _could_borrow(
    plan: Plan, now: Instant, borrowers: list[Request], tried: list[Request]
) -> list[Request]:
    """List the borrowers whose later slots must not keep each other from starting now.

    Any other slot stays in the way, since it would preempt a job that took its place. So does one
    that begins within the grace, which would stop that job at once, again and again.
    """
    one_of_each = {query_of(plan, job): job for job in tried if not job.preemptible}
    with Transaction(plan) as trial:
        trial.free(borrowers)
        fitting = {query for query, job in one_of_each.items() if _slot(plan, job, now, None)}
    soon = now + time_to_leave(plan)
    slots = ((job, plan.booked.get(job.id)) for job in borrowers)
    return [
        it for it, slot in slots if slot and slot.start > soon and query_of(plan, it) in fitting
    ]


def _lenders(plan: Plan, now: Instant) -> list[Request]:
    """A reservation that has just begun may still wait for preempted jobs to go."""
    if not plan.lenders or Overdue(plan, now).jobs:
        return []
    return [reservation for reservation in plan.lenders.values() if is_open(reservation)]


def _in_turn(
    plan: Plan, now: Instant, borrowers: list[Request], lenders: list[Request]
) -> list[Request]:
    """Order the jobs that might start: by priority, and then the user with the fewest running."""
    running = Counter(job.user for job in plan.running_preemptible.values())
    tried, has_room, turns = Counter[str](), dict[SlotQuery, bool](), {}
    for job in chain(borrowers, plan.preemptible):
        if tried[job.user] == _MOST_TRIED:
            continue
        search = search_for(plan, job)
        if (query := search.query()) not in has_room:
            has_room[query] = plan.space.search(query.demand).find(1, now, now) == now
        if not (has_room[query] or (lenders and job.terms.background)):
            continue
        if not plan.has_parents(job) and search.not_before() <= now:
            tried[job.user] += 1
            turn = running[job.user] + tried[job.user]
            turns[job] = job.terms.background, -plan.priority(job), turn, job.id
    return sorted(turns, key=turns.__getitem__)


def _slot(plan: Plan, job: Request, now: Instant, host: Request | None) -> BookedSlot | None:
    """A job starts where the plan has room for all its time. A background job takes any gap."""
    query = query_in(plan, job, plan.inside(host) if host else plan.space, borrows=True)
    slot = query.best(now, now, plan.window(host)[1] if host else plan.until)
    if slot is None or not job.terms.background or job.terms.work:
        return slot
    length = min(time_left(plan, job) + query.overhead, FOREVER - now - 1)
    if not query.is_moldable:
        slot = earliest(query.search, length, now, now) or slot
    slot.end = now + length
    return slot
