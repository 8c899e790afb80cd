"""Says what holds a waiting request back, in a few sentences with the most important first.

Each kind of cause is a function from a `Wait` to a `Cause`, or to None if it does not apply. To add
one, write its function and list it in `_SOLE_CAUSES` or `_CAUSES`.

No sentence gives the start of the request's slot. People are told two starts, the probable and the
latest, and the slot's is neither.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Final, NamedTuple, TypeAlias

from ccs.engine.why import sharing, shortage
from ccs.engine.why.shortage import is_or_are, named
from ccs.model.attempt import NO_AGENT, AwaitingLaunch, Deploying, Ending
from ccs.model.hosts import fold_hosts
from ccs.model.notation import count, format_duration, listing
from ccs.model.request import Request
from ccs.model.slot import Slot
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant, stamp
from ccs.planner.block_reasons import gpu_trouble
from ccs.planner.fair_tree import FairTree
from ccs.planner.moldable_query import MoldableQuery
from ccs.planner.plan import Plan
from ccs.planner.pool import CPUS, GPUS, MEMORY, NODES
from ccs.planner.quotas import Meter
from ccs.planner.slot_search import query_of, search_for, soonest_start
from ccs.planner.standing import standing_in_words

_MOST_NAMED: Final = 4
_MOST_BLOCKERS_A_CAUSE: Final = 8
_MOST_BLOCKERS: Final = 10


class Cause(NamedTuple):
    text: str
    blockers: Sequence[int] = ()
    """The requests behind this cause, the most important first."""
    resource: str | None = None


@dataclass(frozen=True, slots=True)
class Explanation:
    text: str
    """One line for each cause, and then one for each change that would start the request sooner."""
    resource: str | None = None
    blockers: tuple[int, ...] = ()
    last_move: str = ""
    moved_by: tuple[int, ...] = ()


@dataclass(frozen=True)
class Wait:
    """The facts that causes share. Those from `after` on need a request with a slot."""

    plan: Plan
    request: Request
    now: Instant
    behind: frozenset[int]
    """The ordinary requests that are placed after this one, and so are not in its way."""
    shares: FairTree | None = None

    @cached_property
    def start(self) -> Instant | None:
        """The start of the request's slot, if it waits with one."""
        slot = self.plan.booked.get(self.request.id)
        return slot.start if slot and self.request.state is State.PLANNED else None

    @cached_property
    def after(self) -> Instant:
        """The earliest start that the request's terms and parents allow."""
        return soonest_start(self.plan, self.request, self.now)

    @cached_property
    def room(self) -> Slot:
        """The first room for the request. It is before its slot if the policy has left slack."""
        own, search = self.plan.booked[self.request.id], search_for(self.plan, self.request)
        is_deferred = self.plan.patience and search.can_be_deferred()
        may_be_sooner = is_deferred and not search.query().is_moldable
        return ((may_be_sooner and search.best(self.after, own.start - 1, FOREVER)) or own).slot

    @cached_property
    def meter(self) -> Meter | None:
        """The limit or licence that keeps the request from starting before `room`."""
        if self.room.start <= self.after:
            return None
        return shortage.full_meter(self.plan, self.request, self.room.start - 1)

    @cached_property
    def meter_users(self) -> list[Request]:
        if self.meter is None:
            return []
        return self.ahead(shortage.users_of(self.plan, self.request, self.meter, self.room.start))

    @cached_property
    def resource(self) -> str | None:
        """What the nodes lack before `room`, unless the users of a meter explain the whole wait."""
        plan, request, last = self.plan, self.request, self.room.start - 1
        if last < self.after or (self.meter_users and shortage.has_nodes(plan, request, last)):
            return None
        return shortage.scarce(plan, request, last, self.pools)

    @cached_property
    def pools(self) -> set[str]:
        return {share.pool for share in self.room.shares}

    @cached_property
    def holders(self) -> list[Request]:
        """Who has that resource before `room`, on the nodes that the request will get."""
        if self.resource is None:
            return []
        times = self.after, self.room.start
        return self.ahead(
            shortage.holders(self.plan, self.request, self.resource, self.pools, *times)
        )

    def ahead(self, others: Iterable[Request]) -> list[Request]:
        """Sort by how near `room` each one ends, since the nearest is the direct cause."""
        booked, start = self.plan.booked, self.room.start
        return sorted(
            (it for it in others if it.id not in self.behind),
            key=lambda it: (booked[it.id].end > start, abs(booked[it.id].end - start), it.id),
        )


def placed_after(plan: Plan, request: Request, order: list[Request]) -> list[Request]:
    """List the ordinary requests that get their slots after this one. Parents may not."""
    later = order[order.index(request) + 1 :] if request in plan.waiting else []
    parents = plan.dependants
    return [
        it
        for it in later
        if it.id in plan.ordinary and it.id not in parents and it.array_id not in parents
    ]


def explain(wait: Wait) -> Explanation:
    """The tail must be planned, and the capacity of the request and of `behind` must be free."""
    plan, request = wait.plan, wait.request
    sole = next(filter(None, (find(wait) for find in _SOLE_CAUSES)), None)
    causes = [sole] if sole else [cause for find in _CAUSES if (cause := find(wait))]
    causes += filter(None, (find(wait) for find in _REMARKS))
    ids = (id for cause in causes for id in cause.blockers[:_MOST_BLOCKERS_A_CAUSE])
    move = plan.moves.get(request.id) if wait.start is not None else None
    return Explanation(
        "\n".join(cause.text for cause in causes),
        next((cause.resource for cause in causes if cause.resource), None),
        tuple(id for id in dict.fromkeys(ids) if id in plan.requests)[:_MOST_BLOCKERS],
        _last_move(plan, request) if move else "",
        move.overtaken_by if move else (),
    )


def _last_move(plan: Plan, request: Request) -> str:
    move = plan.moves[request.id]
    if move.overtaken_by:
        cause = f"{listing(move.overtaken_by)} went ahead of it"
    elif move.new > move.old:
        cause = "what is ahead of it takes longer, or has fewer nodes"
    else:
        cause = "resources were freed"
    way, length = "back" if move.new > move.old else "up", abs(move.new - move.old)
    return f"At {stamp(move.at)} it moved {way} in the plan by {format_duration(length)}: {cause}."


# Causes that are the whole answer


def _running(wait: Wait) -> Cause | None:
    return Cause(_what_it_does(wait)) if wait.request.state is State.RUNNING else None


def _held(wait: Wait) -> Cause | None:
    request = wait.request
    if request.state is not State.HELD:
        return None
    if request.held_by == NO_AGENT:
        return Cause(
            f"It waits for the agent of {request.user}, which `ccs up` on its node starts."
        )
    if request.held_by:
        return Cause(f"{request.held_by} has held it. An operator can release it.")
    return Cause(f"It is held. `ccs release {request.label}` puts it into the plan.")


def _blocked(wait: Wait) -> Cause | None:
    plan, request = wait.plan, wait.request
    if request.state is not State.BLOCKED:
        return None
    parents = (parent.id for id in request.terms.parents for parent in plan.named(id))
    without_slot = sorted(id for id in parents if id not in plan.booked)
    return Cause(f"It has no slot: {request.reason}.", without_slot)


def _own_terms(wait: Wait) -> Cause | None:
    request, start = wait.request, wait.start or 0
    if request.lapses is not None:
        lapses = stamp(request.lapses)
        return Cause(f"It lapses at {lapses} unless you run `ccs confirm {request.id}`.")
    if start <= wait.now:
        return Cause("It starts as soon as the work before it is gone.")
    if request.terms.at == start + request.lead:
        return Cause(f"It is fixed at {stamp(start + request.lead)}, as asked.")
    return None


def _silent_parent(wait: Wait) -> Cause | None:
    for parent in wait.plan.surviving_parents(wait.request):
        if parent.until == wait.room.start:
            return Cause(
                f"{parent.id} may still run on {fold_hosts(sorted(parent.nodes))}, from which "
                "nothing is heard. It waits until that is back, an operator has drained it, or the "
                f"time of {parent.id} is up."
            )
    return None


# Causes that add up


def _not_before(wait: Wait) -> Cause | None:
    asked = wait.request.terms.not_before
    if asked is None or asked - wait.request.lead <= wait.now:
        return None
    return Cause(f"It was asked not to start before {stamp(asked)}.")


def _parents(wait: Wait) -> Cause | None:
    plan, terms = wait.plan, wait.request.terms
    if not (parents := wait.ahead(plan.awaited(wait.request))):
        return None
    ids = sorted(id for id in terms.awaited if plan.named(id))
    labels = (plan.requests[id].label if id in plan.requests else id for id in ids)
    return Cause(f"It waits for {listing(labels)} to end.", [it.id for it in parents])


def _own_reservation(wait: Wait) -> Cause | None:
    id = wait.request.terms.inside
    if id is None or wait.plan.window(wait.plan.requests[id])[0] <= wait.now:
        return None
    return Cause(f"It waits for reservation {id} to begin.", [id])


def _particular_nodes(wait: Wait) -> Cause | None:
    bound = wait.plan.bounds.get(wait.request.id)
    if bound is None or bound.alternative < wait.room.start:
        return None
    return Cause(f"Enough nodes are free sooner, but {bound.reason}.", bound.blockers, NODES)


def _limit(wait: Wait) -> Cause | None:
    if wait.meter is None:
        return None
    text = f"It waits because {wait.meter.text}."
    running = [it for it in wait.meter_users if it.state is State.RUNNING]
    waiting = [it for it in wait.meter_users if it.state is not State.RUNNING]
    if running and waiting:
        text += f" That is used by {named(running)}, and then by {named(waiting)}."
    elif running or waiting:
        text += f" That is {'used by' if running else 'booked for'} {named(running + waiting)}."
    return Cause(text, [it.id for it in running + waiting])


def _gap(wait: Wait) -> Cause | None:
    """Name what begins too soon, if there is room for the request but not for long enough."""
    plan, request, first = wait.plan, wait.request, wait.after
    if wait.resource is None or wait.meter or not shortage.has_nodes(plan, request, first, 1):
        return None
    query = query_of(plan, request)
    fits, too_long = 1, query.length
    while too_long - fits > 1:
        middle = (fits + too_long) // 2
        has_room = shortage.has_nodes(plan, request, first, middle)
        fits, too_long = (middle, too_long) if has_room else (fits, middle)
    end, pools = first + fits, query.search.candidates.ranks
    resource = shortage.scarce(plan, request, first)
    there = wait.ahead(shortage.holders(plan, request, resource, pools, end, end + 1))
    if not (next_ones := [it for it in there if plan.booked[it.id].start == end]):
        return None
    room = format_duration(fits - fits % 60 if fits > 600 else fits)
    when = "now" if first == wait.now else "then"
    text = (
        f"{_needs(wait, resource)} Enough {is_or_are(resource)} free {when}, but only for {room}, "
        f"because of {named(next_ones)}."
    )
    return Cause(text, [it.id for it in next_ones], resource)


def _work_on_its_nodes(wait: Wait) -> Cause | None:
    """Name the work that the request waits for on the nodes that it will get."""
    plan, resource = wait.plan, wait.resource
    if resource is None:
        return None
    booked, start = plan.booked, wait.room.start
    # Work that goes on beside the request is in its way only if nothing else is.
    holders = [it for it in wait.holders if booked[it.id].end <= start] or wait.holders
    running = [it for it in holders if it.state is State.RUNNING]
    reserved = [it for it in holders if it.state is not State.RUNNING and it.terms.is_reserved]
    waiting = [it for it in holders if it.state is not State.RUNNING and not it.terms.is_reserved]
    parts = []
    if running:
        parts.append((running, f"in use by {named(running)} until {_end(running)}"))
    if reserved:
        is_direct = booked[reserved[0].id].end == start
        part = reserved, f"booked for {named(reserved)} until {_end(reserved)}"
        parts.insert(0 if is_direct else len(parts), part)
    where = ""
    if all(plan.space_of(wait.request).pools[name].is_shared for name in wait.pools):
        where = fold_hosts(sorted(wait.pools))
    if resource != NODES:
        subject = f"The {resource}{where and ' of '}{where} {is_or_are(resource)}"
    else:
        subject = f"{where} is" if len(wait.pools) == 1 and where else "The nodes are"
    gap = _gap(wait)
    lines = [gap.text if gap else _needs(wait, resource)]
    if parts:
        sentence = f"{subject} {', and '.join(text for _, text in parts)}."
        lines = [*lines, sentence] if gap else [f"{lines[0]} {sentence}"]
    if waiting:
        lines.append(f"Ahead of it there {'is' if len(waiting) == 1 else 'are'} {named(waiting)}.")
    groups = [gap.blockers if gap else [], *([it.id for it in own] for own, _ in parts)]
    ids = [id for group in groups for id in group[:_MOST_NAMED]]
    blockers = [*dict.fromkeys([*ids, *(it.id for it in waiting[:_MOST_NAMED])])]
    return Cause("\n".join(lines), blockers, gap.resource if gap else resource)


def _gpus_out(wait: Wait) -> Cause | None:
    plan, demand = wait.plan, query_of(wait.plan, wait.request).demand
    if not plan.gpus_out or wait.resource not in (GPUS, NODES):
        return None
    trouble = gpu_trouble(plan, plan.space_of(wait.request).all_up.search(demand).candidates.ranks)
    return Cause(f"{trouble}.") if trouble and wait.request.size.gpus else None


def _kept_for_gpus(wait: Wait) -> Cause | None:
    search = query_of(wait.plan, wait.request).search
    if wait.resource not in (CPUS, MEMORY) or not search.vector.spares_gpus:
        return None
    pools = (wait.plan.space_of(wait.request).pools[name] for name in sorted(wait.pools))
    if not (pool := next((it for it in pools if it.kept_cpus), None)):
        return None
    kept = count(pool.kept_cpus, "CPU")
    return Cause(
        f"{pool.name} keeps {kept} and their memory for each GPU, so that none is stranded."
    )


def _needs(wait: Wait, resource: str) -> str:
    request = wait.request
    return f"It needs {shortage.amount(request, resource)} for {format_duration(request.duration)}."


def _end(requests: Sequence[Request]) -> str:
    return stamp(max(window[1] for it in requests if (window := it.window)))


def _order(wait: Wait) -> Cause | None:
    """Say why the waiting work in its way goes first: by its class, or else by fair share."""
    ahead = [it for it in (*wait.holders, *wait.meter_users) if it.state is not State.RUNNING]
    if not ahead:
        return None
    plan, request = wait.plan, wait.request
    text = sharing.goes_first(plan, request, ahead)
    if wait.shares and not text:
        text = standing_in_words(wait.shares, request, plan.waiting, wait.now)
    return _told(text)


def _told(text: str) -> Cause | None:
    return Cause(text) if text else None


def _out_of_turn(wait: Wait) -> Cause | None:
    plan, request = wait.plan, wait.request
    if plan.user_turns is None or plan.user_turns.is_in_turn(request) or request.id in plan.firm:
        return None
    if not (wait.resource and search_for(plan, request).can_be_deferred()):
        return None
    return Cause(
        f"Users take turns, and older or running jobs of {request.user} fill this turn. "
        "So other users' later jobs may go first, unless it is given a promise with "
        f"`ccs alter {request.label} --guarantee`."
    )


def _slack(wait: Wait) -> Cause | None:
    if wait.room.start == wait.start:
        return None
    return Cause("It starts as soon as it can. Shorter jobs may go first, so its plan has slack.")


def _shape(wait: Wait) -> Cause | None:
    query = query_of(wait.plan, wait.request)
    if not (wait.resource and wait.request.terms.is_diffuse and isinstance(query, MoldableQuery)):
        return None
    return Cause(f"That is the shape that suits --prefer {query.prefer} best.")


def _deployment(wait: Wait) -> Cause | None:
    request = wait.request
    if not request.lead:
        return None
    return Cause(f"Deploying {request.terms.deploy} takes {format_duration(request.lead)}.")


# Remarks, which follow any cause


def _urgency(wait: Wait) -> Cause | None:
    operator = wait.request.current.urgent_by
    return Cause(f"{operator} has made it urgent.") if operator else None


def _first_gap(wait: Wait) -> Cause | None:
    if wait.request not in wait.plan.preemptible:
        return None
    return _told(sharing.first_gap(wait.plan, wait.request, wait.now))


def _borrowing(wait: Wait) -> Cause | None:
    return _told(sharing.borrowing(wait.plan, wait.request, wait.now))


def _own_open_ended_jobs(wait: Wait) -> Cause | None:
    condition = waits_longer_if(wait.plan, wait.request)
    return Cause(f"It waits longer if {condition}.") if condition else None


_Finder: TypeAlias = Callable[[Wait], Cause | None]

_SOLE_CAUSES: Final[tuple[_Finder, ...]] = (_running, _held, _blocked, _own_terms, _silent_parent)
"""The first of these that applies is the whole answer. After `_blocked`, there is a slot."""
_CAUSES: Final[tuple[_Finder, ...]] = (
    _parents,
    _own_reservation,
    _not_before,
    _particular_nodes,
    _limit,
    _work_on_its_nodes,
    _gpus_out,
    _kept_for_gpus,
    _order,
    _out_of_turn,
    _slack,
    _shape,
    _deployment,
)
"""Otherwise each of these that applies is told, in this order."""
_REMARKS: Final[tuple[_Finder, ...]] = (_urgency, _first_gap, _borrowing, _own_open_ended_jobs)
"""These are asked in every state, so they cannot count on a slot."""


def waits_longer_if(plan: Plan, request: Request) -> str:
    """Name the owner's jobs without a time limit that could delay this start, or return ""."""
    slot, own = request.slot, plan.open_ended.get(request.user)
    if not (own and slot) or request.terms.asks_for_promise or request.state is not State.PLANNED:
        return ""
    partition = request.terms.demand.partition
    ahead = (
        job.label
        for job in own.values()
        if job.slot
        and job.slot.end <= slot.start
        and (job.terms.inside, job.terms.demand.partition) == (request.terms.inside, partition)
    )
    if not (first := list(islice(ahead, _MOST_NAMED + 1))):
        return ""
    names = listing([*first[:_MOST_NAMED], *(["others"] if first[_MOST_NAMED:] else [])])
    if len(first) == 1:
        return f"your job {names}, which has no --time, runs on"
    return f"your jobs {names}, which have no --time, run on"


def _what_it_does(wait: Wait) -> str:
    request, phase = wait.request, wait.request.current.phase
    if isinstance(phase, Ending):
        if request.current.script_nodes:
            return "It has ended, and its nodes are being restored."
        return f"It is being stopped: {request.reason or 'its time is over'}."
    if isinstance(phase, Deploying):
        return f"It waits until {request.terms.deploy} is deployed on {fold_hosts(phase.nodes)}."
    if isinstance(phase, AwaitingLaunch):
        if request.terms.deploy:
            return "Its nodes are deployed."
        return sharing.making_way(wait.plan, request, wait.now)
    if request.preemptible:
        return sharing.while_preemptible(request)
    if request.current.warned:
        return "It runs, and stops at its limit: it could not be extended."
    if request.terms.is_open_ended:
        return "It runs, and is extended until another user or a fixed time needs its resources."
    return "It runs."
