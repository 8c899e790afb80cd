"""Turns terms into a request, or refuses them if they could never run or exceed a limit."""

from collections.abc import Callable, Collection
from dataclasses import replace

from ccs.model.errors import Denied, DoesNotFit, Refused
from ccs.model.hosts import fold_hosts
from ccs.model.limits import HORIZON, MAX_UNFINISHED
from ccs.model.machine import Partition, Qos, Sharing, admits
from ccs.model.notation import count, format_duration, listing
from ccs.model.request import Request
from ccs.model.slot import Size
from ccs.model.states import State
from ccs.model.terms import Terms
from ccs.model.time import FOREVER, HOUR, Instant, Seconds, stamp
from ccs.planner.infeasible import why_never
from ccs.planner.moldable_query import MoldableQuery
from ccs.planner.plan import Plan
from ccs.planner.pool_set import PoolSet
from ccs.planner.promises import is_open
from ccs.planner.search import max_time, most_cpu_seconds, overhead, query_in, search_in, time_left

_MOST_VERDICTS = 5_000


def admit(plan: Plan, id: int, user: str, terms: Terms, now: Instant) -> Request:
    """Return a new request, with its partition filled in, without adding it to the plan.

    Users repeat themselves, so results that do not depend on the time are cached.
    """
    if (verdict := plan.admitted.get((user, terms))) is not None:
        return Request(id, user, now, *verdict)
    request = _admit(plan, id, user, terms, now)
    has_times = terms.is_reserved or terms.not_before or plan.island.planning.until
    is_rare = terms.parents or terms.deploy or terms.spare_nodes or terms.is_diffuse
    if not (has_times or is_rare or terms.demand.on or terms.demand.exclude):
        if len(plan.admitted) > _MOST_VERDICTS:
            plan.admitted.clear()
        plan.admitted[user, terms] = request.terms, request.duration, request.size
    return request


def _admit(plan: Plan, id: int, user: str, terms: Terms, now: Instant) -> Request:
    _check_names(plan, terms, now)
    _check_qos(plan, user, terms)
    if terms.deploy or terms.maintenance:
        terms = replace(terms, demand=replace(terms.demand, exclusive=True))
    request = Request(id, user, now, terms, 0, Size())
    request.spare_nodes = terms.spare_nodes
    if deployment := plan.deployments.get(terms.deploy or ""):
        request.lead = deployment.setup_time
        request.trail = deployment.restore_time
    if terms.inside is not None:
        return _admit_inside(plan, request, plan.requests.get(terms.inside), now)
    refusals = []
    for name in _partitions(plan, user, terms):
        request.terms = terms
        try:
            return _admit_to(plan, request, plan.space, name, f"partition {name}")
        except Refused as refusal:
            refusals.append(str(refusal))
    raise DoesNotFit(" ".join(list(dict.fromkeys(refusals))[:3]))


def check_counts(
    plan: Plan, request: Request, number: int, now: Instant, replaced: Collection[Request] = ()
) -> None:
    """Refuse `number` more requests like `request` if they would exceed a limit."""
    terms, replaced = request.terms, set(replaced)
    unfinished = plan.count_by_user.get(request.user, 0) + number - len(replaced)
    if unfinished > MAX_UNFINISHED:
        raise Refused(
            f"A user may have {MAX_UNFINISHED:,} unfinished requests, and this would make "
            f"{unfinished:,}. Wait until some have ended, or run many small tasks as a campaign."
        )
    if terms.asks_for_promise and terms.at is None and not terms.maintenance:
        cap = plan.island.planning.max_guaranteed_per_user
        asking = (r for r in plan.asking.values() if r.terms.at is None and r not in replaced)
        if (asked := number + sum(r.user == request.user for r in asking)) > cap:
            raise Refused(
                f"A user may ask for {count(cap, 'promise')} at a time (max_guaranteed_per_user), "
                f"and this would make {asked}. Leave out --guarantee, or wait for some to start."
            )
    for scope in plan.quotas.scopes(request) if plan.island.limits else ():
        limit, whom = scope
        whom = whom[0].upper() + whom[1:]
        members = plan.quotas.members.get(scope, {}).values()
        for key, measure in _counts(plan).items():
            most, more = getattr(limit, key), number * measure(request)
            others = (r for r in members if r not in replaced)
            if most is not None and more and (total := more + sum(map(measure, others))) > most:
                raise Refused(
                    f"{whom} has the limit {key} = {most}, and this would make "
                    f"{round(total, 2):g}. Ask for less, or wait until other requests have gone."
                )
        if terms.at is not None and terms.at < now + (limit.min_notice or 0):
            raise DoesNotFit(
                f"{whom} must give {format_duration(limit.min_notice or 0)} of notice for a fixed "
                f"start (min_notice). The earliest is {stamp(now + (limit.min_notice or 0))}."
            )


def asked_cpu_hours(plan: Plan, request: Request) -> float:
    """Return the CPU hours of a promise that was asked for. Automatic ones are never refused."""
    is_ahead = request.state is not State.RUNNING or request.is_reservation
    asks = request.terms.asks_for_promise and is_ahead
    return most_cpu_seconds(plan, request) / HOUR if asks else 0


def _counts(plan: Plan) -> dict[str, Callable[[Request], float]]:
    return {
        "max_waiting": lambda request: request.state is not State.RUNNING,
        "max_interactive": lambda request: request.terms.interactive,
        "max_reservations": lambda request: request.terms.is_reserved,
        "max_promised_cpu_hours": lambda request: asked_cpu_hours(plan, request),
    }


def _check_names(plan: Plan, terms: Terms, now: Instant) -> None:
    for option, instant in (("--at", terms.at), ("--not-before", terms.not_before)):
        if instant is not None and instant > now + HORIZON:
            raise Refused(f"{option} lies beyond the plan's horizon of {format_duration(HORIZON)}.")
    for name in sorted(terms.demand.on | terms.demand.exclude):
        if name not in plan.space.nodes:
            raise Refused(f"There is no node {name!r}. There are {fold_hosts(plan.space.nodes)}.")
    _check_name("partition", terms.demand.partition, plan.partitions)
    _check_name("deployment", terms.deploy, plan.deployments)
    for name, _ in sorted(terms.demand.licences):
        _check_name("licence", name, plan.island.licences)
    if terms.demand.resources:
        declared = sorted({name for node in plan.island.nodes for name, _ in node.resources})
        for name, _ in sorted(terms.demand.resources):
            _check_name("resource", name, declared)


def _check_name(kind: str, asked: str | None, there: Collection[str]) -> None:
    if asked is not None and asked not in there:
        has = listing(there, 20) or "none"
        raise Refused(f"The island has no {kind} {asked!r}. It has {has}.")


def _partitions(plan: Plan, user: str, terms: Terms) -> list[str]:
    """List the partitions to try in order. The first that can run the request gets it."""
    if not plan.space.nodes:
        raise Refused("The island has no nodes yet. `ccs admin invite` says how to join one.")
    if terms.demand.partition is not None:
        asked = [plan.partitions[terms.demand.partition]]
    else:
        homes = {plan.space.nodes[name].partition for name in terms.demand.on}
        asked = [it for it in plan.partitions.values() if it.home in homes or not homes]
    accounts = plan.quotas.lineage(terms.account)
    if names := [it.name for it in asked if terms.maintenance or admits(it, user, accounts)]:
        return names
    raise Denied(
        f"Partition {asked[0].name} is only for {_admitted_to(asked[0])}. "
        "Name another with -p or --account, or ask an administrator."
    )


def _check_qos(plan: Plan, user: str, terms: Terms) -> None:
    """An island without classes takes any name, since scripts from other sites have one."""
    if terms.qos is None or not plan.qos:
        return
    _check_name("class of service", terms.qos, plan.qos)
    qos = plan.qos[terms.qos]
    if not admits(qos, user, plan.quotas.lineage(terms.account)):
        raise Denied(
            f"The class {qos.name} is only for {_admitted_to(qos)}. "
            "Name another with --qos or --account, or ask an administrator."
        )
    if qos.preemptible and not terms.can_be_preempted:
        raise Refused(
            f"The class {qos.name} is preemptible, so it is not for reservations, `ccs run`, --in, "
            "--deploy, or jobs that ask for a promise. Name another with --qos, or none."
        )


def _admitted_to(closed: Partition | Qos) -> str:
    return listing(
        [*sorted(closed.users), *(f"account {it}" for it in sorted(closed.accounts))], 10
    )


def _admit_inside(plan: Plan, job: Request, reservation: Request | None, now: Instant) -> Request:
    terms, id = job.terms, job.terms.inside
    if reservation is None or reservation.stopping:
        raise Refused(f"Request {id} has ended, so nothing can run in it.")
    if not reservation.is_reservation or reservation.terms.maintenance:
        what = "maintenance" if reservation.is_reservation else "a job"
        raise Refused(f"Request {id} is {what}. --in takes the id of a reservation.")
    users = {reservation.user, *reservation.terms.users}
    accounts = plan.quotas.lineage(terms.account)
    if job.user not in users and reservation.terms.accounts.isdisjoint(accounts):
        raise Denied(f"Reservation {id} is not for {job.user}. {reservation.user} can add users.")
    if reservation.lapses is not None:
        raise Refused(f"Reservation {id} is tentative. `ccs confirm {id}` makes it stand.")
    slot, window, partition = (
        reservation.slot,
        reservation.window,
        reservation.terms.demand.partition,
    )
    if slot is None or window is None or partition is None:
        raise Refused(f"Reservation {id} has no slot now. `ccs why` says why.")
    if terms.demand.partition not in (None, partition):
        raise Refused(f"Reservation {id} is in partition {partition}. Leave out -p.")
    if (terms.at is not None or terms.deadline) and not is_open(reservation):
        raise Refused("--at and --deadline need a reservation that has begun.")
    left = window[1] - max(now, window[0], terms.at or terms.not_before or 0)
    if left < (1 if terms.restartable else terms.duration or 1):
        raise DoesNotFit(
            f"Reservation {id} ends at {stamp(window[1])}, which leaves this job "
            f"{format_duration(max(left, 0))}. Without --time, a job may use all of that."
        )
    running, named = reservation.state is State.RUNNING, reservation.terms.demand.on
    is_sure = terms.demand.on <= named and reservation.size.nodes == len(named)
    if terms.demand.on and not running and not is_sure:
        raise Refused(
            f"Reservation {id} gets its nodes when it begins. Until then, leave out --on."
        )
    space = plan.inside(reservation) if running else plan.space.within(slot.shares)
    return _admit_to(plan, job, space, partition, f"reservation {id}")


def _admit_to(plan: Plan, request: Request, space: PoolSet, partition: str, where: str) -> Request:
    terms = request.terms
    if terms.demand.partition is None:
        terms = request.terms = replace(terms, demand=replace(terms.demand, partition=partition))
    if terms.demand.gpu_fraction and plan.partitions[partition].sharing is not Sharing.SHARED:
        raise DoesNotFit(f"Partition {partition} gives only whole nodes, and no part of a GPU.")
    scopes = plan.quotas.scopes(request) if request.is_reservation and terms.at is None else None
    if scopes and (notice := max((it.min_notice or 0 for it, _ in scopes), default=0)):
        soonest = max(request.submitted + notice, terms.not_before or 0)
        terms = request.terms = replace(terms, not_before=soonest)
    request.duration = time_left(plan, request)
    left = _time_to_the_end(plan, request)
    if not terms.duration:  # A default limit must leave the job time to wait.
        request.duration = min(request.duration, max(left // 2, 1))
    query = query_in(plan, request, space, borrows=terms.can_be_preempted)
    size = space.all_up.search(query.demand).size
    if size is None:
        pools = [pool for pool in space.pools.values() if pool.is_in(partition)]
        raise DoesNotFit(why_never(pools, query.demand, where))
    meters = tuple(dict.fromkeys((*query.meters, *plan.quotas.caps(request))))
    if over := next((it for it in meters if it.amount(size) > it.capacity), None):
        # Other nodes than the preferred ones may keep to the limits.
        if (other := search_in(plan, space.all_up, meters, query.demand).size) is None:
            more = " Only a batch job that asks for no promise can borrow more." * over.is_quota
            raise DoesNotFit(f"It asks for {over.in_words(size)}, but {over.text}.{more}")
        size = other
    request.size = size

    shortest = terms.min_slice or 1 if terms.restartable else terms.duration or 1
    if isinstance(query, MoldableQuery) and query.work_on:
        shortest, request.duration = query.work_on(query.widths[-1]), query.work_on(query.widths[0])
    most, whom = max_time(plan, request)
    if shortest > most:
        raise Refused(
            f"{whom[0].upper()}{whom[1:]} allows --time {format_duration(most)} at most, "
            f"not {format_duration(shortest)}."
        )
    if shortest > left:
        raise DoesNotFit(
            f"The island ends at {stamp(plan.island.planning.until or 0)}, which leaves this "
            f"request {format_duration(max(left, 0))}."
        )
    return request


def _time_to_the_end(plan: Plan, request: Request) -> Seconds:
    terms, until = request.terms, plan.island.planning.until or FOREVER
    start = max(request.submitted, terms.at or terms.not_before or 0)
    return until - start - overhead(plan, request)
