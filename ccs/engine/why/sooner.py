"""Finds the changes that would start a waiting request sooner, as commands for its owner.

A search in the plan as it stands picks the changes, which is cheap. But it cannot tell who else
would take the room, so unless the plan is large the real replan then carries out the best few, and
takes them back.
"""

import shlex
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Final, NamedTuple

from ccs.engine.alter import on_alter
from ccs.engine.cycle import Cycle
from ccs.engine.events import Alter
from ccs.engine.negotiation import Agreement
from ccs.engine.offers import narrowing
from ccs.engine.why.causes import Wait
from ccs.model.errors import CcsError
from ccs.model.limits import HORIZON
from ccs.model.notation import format_duration, format_size, round_limits
from ccs.model.request import Request
from ccs.model.states import State
from ccs.model.terms import Terms
from ccs.model.time import FOREVER, MINUTE, Instant, stamp
from ccs.planner.admission import admit
from ccs.planner.plan import Plan
from ccs.planner.slot_search import SlotSearch, query_of
from ccs.planner.transaction import Transaction

_MOST_CHANGES: Final = 3
_MOST_SHARES: Final = 1_000
"""Changes are tried if the waiting slots have at most this many shares, counting one a pool."""
_MOST_OF_THE_WAIT: Final = 0.75
"""A change is worth telling only if it leaves at most this share of the planned wait."""
_TIME_TO_TYPE: Final = 2 * MINUTE
"""A gap shrinks each second, so a shorter limit must still fit this much later."""
_LEAST_SHARE: Final = 1 / 16
_USEFUL_LIMIT: Final = 30 * MINUTE
"""A limit under `_LEAST_SHARE` of the one asked for is advised only if it is this long."""


class _Choices(NamedTuple):
    """The values that one option could have, in rising order, and the terms for each."""

    values: Sequence[int]
    terms_for: Callable[[int], Terms]
    margin: int = 0


class Change(NamedTuple):
    terms: Terms
    start: Instant
    is_tried: bool = False


def hopeful_changes(wait: Wait) -> list[Change]:
    """Return the best few changes. The request's own capacity must be free."""
    plan, request, now = wait.plan, wait.request, wait.now
    terms = request.terms
    if request.state not in (State.PLANNED, State.BLOCKED) or request.lapses or request.preemptible:
        return []
    if terms.at is not None or (terms.inside is not None and terms.inside not in plan.booked):
        return []
    latest, found = _latest_of_use(wait), []
    for values, terms_for, margin in _choices(plan, request):

        def start(value: int) -> Instant:
            try:
                changed = terms_for(value + min(margin, value // 4))  # noqa: B023
                return _free_start(plan, request, changed, now, latest)
            except CcsError:
                return FOREVER

        if values and (best := start(values[0])) != FOREVER:
            # The mildest change that gives the best start.
            beyond = bisect_left(values, True, 1, key=lambda value: start(value) > best)
            found.append(Change(terms_for(values[beyond - 1]), best))
    return sorted(found, key=attrgetter("start"))[:_MOST_CHANGES]


def is_cheap_to_try(plan: Plan) -> bool:
    """Each trial costs a replan, during which the planner answers nobody else."""
    shares = (len(plan.booked[it.id].shares) for it in plan.waiting if it.id in plan.booked)
    return len(plan.waiting) <= _MOST_SHARES and sum(shares) <= _MOST_SHARES


def tried(
    wait: Wait, changes: list[Change], negotiate: Callable[[Cycle], Agreement]
) -> list[Change]:
    """Return the changes that hold in a real replan. No ordinary slot is booked afterwards."""
    latest, found = _latest_of_use(wait), []
    for change in changes:
        start = _start_after(wait.plan, wait.request, change.terms, wait.now, negotiate)
        if start is not None and start <= latest:
            found.append(Change(change.terms, start, is_tried=True))
    return sorted(found, key=attrgetter("start"))


def advice(wait: Wait, change: Change) -> str:
    command, start = _command(wait.request, change.terms), change.start + wait.request.lead
    if start > wait.now:
        return f"`{command}` would probably start it by {stamp(start)}."
    return f"`{command}` would {'' if change.is_tried else 'probably '}start it now."


def _latest_of_use(wait: Wait) -> Instant:
    """A change must beat the first room for the request. Less slack alone is no sooner start."""
    if wait.start is None:
        return wait.now + HORIZON
    room = wait.room.start
    return min(wait.now + int(_MOST_OF_THE_WAIT * (room - wait.now)), room - MINUTE)


def _choices(plan: Plan, request: Request) -> Iterator[_Choices]:
    """Yield what could be changed. Of two changes with the same start, the first is told first."""
    terms, demand = request.terms, request.terms.demand

    def asking(**amounts: int | str | None) -> Terms:
        return replace(terms, demand=replace(demand, **amounts))  # type: ignore[arg-type]

    for name in plan.partitions if terms.inside is None else ():
        if name != demand.partition:
            yield _Choices([0], lambda _, name=name: asking(partition=name))  # type: ignore[misc]
    if terms.is_diffuse:
        return  # The planner has already chosen among its shapes.
    if not terms.restartable:
        least = min(_LEAST_SHARE * request.duration, _USEFUL_LIMIT)
        limits = [it for it in round_limits(request.duration) if it >= least]
        yield _Choices(limits, lambda it: replace(terms, duration=it), _TIME_TO_TYPE)
    slot = plan.booked.get(request.id)
    if slot and not query_of(plan, request).search.candidates.is_whole:
        share = slot.shares[0]
        if demand.memory_per_cpu_mib:
            sizes = _sizes(demand.memory_per_cpu_mib)
            yield _Choices(sizes, lambda it: asking(memory_per_cpu_mib=it))
        else:
            yield _Choices(_sizes(share.memory_mib), lambda it: asking(memory_mib=it))
        cpus = demand.cpus_per_task or share.cpus // max(share.tasks, 1)
    else:
        cpus = demand.cpus_per_task or 1
    yield _Choices(range(1, cpus), lambda it: asking(cpus_per_task=it))
    if demand.tasks or demand.nodes or demand.gpus:
        width, narrower = narrowing(demand)
        yield _Choices(range(1, width), lambda it: replace(terms, demand=narrower(it)))
    yield _Choices(range(1, demand.gpus_per_node or 0), lambda it: asking(gpus_per_node=it))


def _sizes(mib: int) -> range:
    step = 1024 if mib > 2048 else 128
    return range(-(-int(_LEAST_SHARE * mib) // step) * step or step, min(mib, 1024**2), step)


def _free_start(
    plan: Plan, request: Request, terms: Terms, now: Instant, latest: Instant
) -> Instant:
    """Return the start that the request could have with these terms, if nothing else moved."""
    admitted = admit(plan, request.id, request.user, terms, now)
    changed = replace(request, terms=admitted.terms, duration=admitted.duration, size=admitted.size)
    search = SlotSearch(plan, changed)
    after = max(now, search.not_before(), plan.parents_end(changed))
    slot = search.patiently(now, after, latest, FOREVER)
    plan.queries.latest = None
    return FOREVER if slot is None else slot.start


def _start_after(
    plan: Plan,
    request: Request,
    terms: Terms,
    now: Instant,
    negotiate: Callable[[Cycle], Agreement],
) -> Instant | None:
    """Return the start that `ccs alter` would give, or None if it is refused or time is short."""
    cycle, bounds, moves = Cycle(plan, now), plan.bounds, plan.moves.copy()
    plan.bounds = {}
    try:
        with Transaction(plan, replans=True):
            on_alter(cycle, Alter(request.id, lambda _: terms))
            cycle.decisions.answers.append(request.id)
            if negotiate(cycle).replan.is_paused or cycle.decisions.answers != [request.id]:
                return None
            return plan.booked[request.id].start if request.id in plan.booked else None
    except CcsError:
        return None
    finally:
        plan.bounds, plan.moves = bounds, moves


def _command(request: Request, terms: Terms) -> str:
    old, new = _options(request.terms), _options(terms)
    changed = (word for it in new.items() if it[1] != old[it[0]] for word in it)
    return shlex.join(["ccs", "alter", request.label, *changed])


def _options(terms: Terms) -> dict[str, str]:
    demand = terms.demand
    model = f"{demand.gpu_model}:" if demand.gpu_model else ""
    return {
        "--time": format_duration(terms.duration or 0),
        "--partition": str(demand.partition),
        "--nodes": str(demand.nodes),
        "--tasks": str(demand.tasks),
        "--cpus": str(demand.cpus_per_task),
        "--gpus": f"{model}{demand.gpus}",
        "--gpus-per-node": f"{model}{demand.gpus_per_node}",
        "--mem": format_size(demand.memory_mib or 0),
        "--mem-per-cpu": format_size(demand.memory_per_cpu_mib or 0),
    }
