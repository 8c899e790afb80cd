"""An operator makes a waiting job urgent. It starts now, whoever has to make way."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ccs.engine import ending
from ccs.engine.commands import not_started
from ccs.engine.cycle import Cycle
from ccs.engine.events import Expedite
from ccs.engine.losses import Loss
from ccs.engine.plan_changes import Admission, Round, forced_by
from ccs.engine.preemption.needs import time_to_leave
from ccs.engine.preemption.victims import Cost, Occupants
from ccs.model.errors import InvalidInput, Refused
from ccs.model.history import EventKind
from ccs.model.notation import listing
from ccs.model.request import Request
from ccs.model.slot import Slot, nodes_of
from ccs.model.states import HELD, PLANNED, RUNNING, State
from ccs.model.time import Instant
from ccs.planner.block_reasons import label_of
from ccs.planner.plan import Plan
from ccs.planner.search import query_in
from ccs.planner.slot_search import earliest_slot
from ccs.planner.transaction import Transaction

_Choice = tuple[Slot, list[Request]]
"""A slot, and the running jobs that are stopped for it."""


def on_expedite(cycle: Cycle, event: Expedite) -> None:
    plan, job = cycle.plan, _waiting_job(cycle, event.id)
    plan.release_ordinary()
    cycle.freed = True
    if (choice := _cheapest(plan, job, cycle.now)) is None:
        raise Refused(
            f"{job.label} would not fit even if all jobs were stopped that can be. Nodes are down, "
            "or reservations or other urgent jobs hold them. `ccs plan` shows which."
        )
    slot, victims = choice
    ending.withdraw(cycle, job)
    job.become(PLANNED)
    job.slot, job.promise, job.placement = None, None, ()
    job.preemptible, job.current.urgent_by = False, event.by
    plan.add(job)
    cycle.unplaced.append(job)
    cycle.note(job, EventKind.ALTERED, f"Made urgent by {event.by}.")
    cycle.needs_repair(cause := forced_by(job))
    for victim in victims:
        ending.bring_end_forward(cycle, victim, slot.start)
        ending.stop(cycle, victim, State.CANCELLED if victim.terms.interactive else PLANNED, cause)
    cycle.admissions.append(_Urgent([job], lambda _: None, force=True, slot=slot))


def check_start(plan: Plan, event: Expedite, now: Instant) -> None:
    """Refuse a rehearsal in which others lose, and the mapper still finds the job no nodes."""
    job = plan.requests[event.id]
    if job.slot is None or job.slot.start > now + time_to_leave(plan):
        raise Refused(
            f"Counting does not tell which jobs must stop so that {job.label} gets the right "
            f"nodes. Name them all with `ccs alter {job.label} --on NODES`, and try again."
        )


def check_losses(plan: Plan, event: Expedite, losses: list[Loss]) -> None:
    if more := sorted({loss.request_id for loss in losses}.difference(event.accepted or ())):
        labels = listing([label_of(plan, id) for id in more], 10)
        raise Refused(f"Nothing was done, since {labels} would lose too. Look at the losses again.")


@dataclass(eq=False)
class _Urgent(Admission):
    slot: Slot | None = None

    def book(self, round: Round) -> None:
        plan, slot = round.plan, self.slot
        for job in self.waiting:
            plan.release(job)
            if slot is None or job.id in plan.bounds or not plan.is_free(job, slot):
                slot = earliest_slot(plan, job, round.now)
            if slot and (round.only is None or job.id in round.only):
                plan.book(job, slot, firm=True)


def _waiting_job(cycle: Cycle, id: int) -> Request:
    plan = cycle.plan
    if id in plan.arrays:
        raise InvalidInput(f"{id} is an array. Name one of its elements, as {id}_INDEX.")
    (job,) = not_started(cycle, id, "made urgent")
    terms, label = job.terms, job.label
    if job.is_reservation or terms.inside or terms.background or terms.at is not None:
        raise Refused("Only a job without --in, --at and --background can be made urgent.")
    if job.state is HELD or job.lapses is not None:
        command = "release" if job.state is HELD else "confirm"
        raise Refused(f"{label} is {job.shown_state}. Run `ccs {command} {label}` first.")
    if plan.has_parents(job) or plan.surviving_parents(job) or (terms.not_before or 0) > cycle.now:
        raise Refused(f"{label} waits for other jobs or for its --not-before. Alter that first.")
    return job


def _cheapest(plan: Plan, job: Request, now: Instant) -> _Choice | None:
    """Stop the fewest jobs. Then spare promises that were asked for, work, and other promises."""
    others = [request for request in plan.firm.values() if request is not job]
    unasked = [request for request in others if not request.terms.asks_for_promise]
    choices: dict[tuple[int, bool, float], _Choice] = {}
    for giving_way in [], unasked, others:
        with Transaction(plan) as trial:
            trial.free([job, *giving_way])
            for choice, (stopped, lost_work) in _with_fewest_victims(plan, job, now):
                choices.setdefault((stopped, giving_way is others, lost_work), choice)
    return choices[min(choices)] if choices else None


def _with_fewest_victims(plan: Plan, job: Request, now: Instant) -> Iterator[tuple[_Choice, Cost]]:
    query, later = query_in(plan, job, plan.space, borrows=True), now + time_to_leave(plan)
    running = {it: plan.booked[it.id] for it in plan.running() if _can_be_stopped(it, job)}
    occupants, find = Occupants(plan, now, running), partial(query.best, later, later, plan.until)
    # Whole nodes are only counted, so a count does not show that the named ones are taken.
    demand = job.terms.demand
    needs_all = bool(demand.on) and len(demand.on) == job.size.nodes
    is_whole = not any(
        pool.is_shared for pool in plan.space.pools.values() if pool.names & demand.on
    )
    victims = occupants.lift(running if needs_all and is_whole else ())
    if not victims and (slot := query.best(now, now, plan.until)):
        yield (slot.slot, []), (0, 0)
    elif slot := occupants.cheapest_slot(find, query.search.candidates.ranks, later):
        slot.take()
        victims += occupants.lift_victims(later, (profile for profile, _ in slot.claims))
        slot.give_back()
        stopped = [victim for victim in victims if running[victim].end > later]
        yield (slot.slot, stopped), occupants.cost(stopped)
    occupants.put_back(victims)


def _can_be_stopped(other: Request, job: Request) -> bool:
    if other.preemptible or other.is_reservation or other.within or other.current.urgent_by:
        return False
    if other.trail or other.state is not RUNNING:  # Its nodes would take too long to restore.
        return False
    nodes, demand = set(nodes_of(other.placement)), job.terms.demand
    return bool((nodes & demand.on if demand.on else nodes) - demand.exclude)
