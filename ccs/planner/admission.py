"""Refuses what can never run, with the cause."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ccs.model.errors import DoesNotFit, Refused
from ccs.model.hosts import fold_hosts
from ccs.model.limits import HORIZON
from ccs.model.machine import Node, Topology
from ccs.model.notation import count, format_duration, format_size, listing
from ccs.model.request import Demand, Request, Terms
from ccs.model.slot import Size
from ccs.model.states import State
from ccs.model.time import Instant, Seconds, stamp
from ccs.planner.fit import suits
from ccs.planner.plan import Plan
from ccs.planner.pool import Pool
from ccs.planner.space import Space, gpus_on_each


def admit(plan: Plan, terms: Terms, now: Instant) -> tuple[Terms, Seconds, Size]:
    """The terms with their partition filled in, the time limit, and the size on an empty island."""
    for option, instant in (("--at", terms.at), ("--not-before", terms.not_before)):
        if instant is not None and instant > now + HORIZON:
            raise Refused(f"{option} lies beyond the plan's horizon of {format_duration(HORIZON)}.")
    for name in sorted(terms.demand.on | terms.demand.exclude):
        if name not in plan.space.nodes:
            raise Refused(f"There is no node {name!r}. There are {fold_hosts(plan.space.nodes)}.")
    if terms.inside is not None:
        return _admit_inside(plan, terms, plan.requests.get(terms.inside), now)
    refusals = []
    for name in _partitions(plan, terms.demand):
        try:
            return _admit_to(plan, plan.space, name, terms, f"partition {name}")
        except Refused as refusal:
            refusals.append(str(refusal))
    raise DoesNotFit(" ".join(refusals[:3]))


def _partitions(plan: Plan, demand: Demand) -> list[str]:
    """Unless one is named, the first partition that can run a request gets it."""
    if demand.partition is None:
        homes = {plan.space.nodes[name].partition for name in demand.on}
        return [name for name in plan.partitions if name in homes or not homes]
    if demand.partition not in plan.partitions:
        raise Refused(
            f"The island has no partition {demand.partition!r}. "
            f"It has {listing(plan.partitions, 20)}."
        )
    return [demand.partition]


def _admit_inside(
    plan: Plan, terms: Terms, reservation: Request | None, now: Instant
) -> tuple[Terms, Seconds, Size]:
    where = f"reservation {terms.inside}"
    if reservation is None or reservation.stopping:
        raise Refused(f"Request {terms.inside} has ended, so nothing can run in it.")
    if not reservation.is_reservation:
        raise Refused(f"Request {terms.inside} is a job. --in takes the id of a reservation.")
    slot, partition = reservation.slot, reservation.terms.demand.partition
    if slot is None or partition is None:
        raise Refused(f"Reservation {terms.inside} has no slot now. `ccs why` says why.")
    if terms.demand.partition not in (None, partition):
        raise Refused(f"Reservation {terms.inside} is in partition {partition}. Leave out -p.")
    running = reservation.state is State.RUNNING
    if terms.at is not None and not running:
        raise Refused("--at needs a reservation that has begun. Use --not-before.")
    left = slot.end - max(now, slot.start, terms.at or terms.not_before or 0)
    if left < (terms.duration or 1):
        raise DoesNotFit(
            f"Reservation {terms.inside} ends at {stamp(slot.end)}, which leaves this job "
            f"{format_duration(max(left, 0))}. Without --time, a job takes what is left."
        )
    space = plan.space.within(slot.shares, reservation.placement if running else ())
    return _admit_to(plan, space, partition, terms, where)


def _admit_to(
    plan: Plan, space: Space, name: str, terms: Terms, where: str
) -> tuple[Terms, Seconds, Size]:
    partition = plan.partitions[name]
    if terms.demand.partition is None:
        terms = replace(terms, demand=replace(terms.demand, partition=name))
    size = space.need(terms.demand, all_up=True).size
    if size is None:
        pools = [pool for pool in space.pools.values() if pool.partition is partition]
        raise DoesNotFit(_why_never(pools, terms.demand, where))
    duration = terms.duration or min(partition.default_time, partition.max_time)
    if duration > partition.max_time:
        raise Refused(
            f"Partition {name} allows --time {format_duration(partition.max_time)} at most, "
            f"not {format_duration(duration)}."
        )
    return terms, duration, size


def _why_never(pools: Sequence[Pool], demand: Demand, where: str) -> str:
    """Narrow the nodes down, one condition at a time, and name the one that leaves none."""
    if strangers := demand.on.difference(*(pool.names for pool in pools)):
        return f"{fold_hosts(sorted(strangers))} is not in {where}."
    usable = {
        pool: number
        for pool in pools
        if (
            number := min(
                len((pool.names & (demand.on or pool.names)) - demand.exclude), pool.count
            )
        )
    }
    if not usable:
        return f"--exclude leaves no node of {where}."
    gpus = gpus_on_each(demand, demand.nodes or demand.gpus)
    cpus, memory_mib = demand.cpus_per_task or 1, demand.memory_mib or 0
    conditions: list[tuple[Callable[[Node], bool], str, Callable[[list[Node]], str]]] = [
        (
            lambda node: demand.features <= node.features,
            f"the feature {listing(map(repr, sorted(demand.features)))}",
            _features_there,
        ),
        (
            lambda node: sum(suits(gpu, demand) for gpu in node.gpus) >= gpus,
            _gpus_asked(demand, gpus),
            _gpus_there,
        ),
        (
            lambda node: node.cpus >= cpus,
            count(cpus, "CPU"),
            lambda nodes: f"the most is {max(node.cpus for node in nodes)}",
        ),
        (
            lambda node: node.memory_mib >= memory_mib,
            f"{format_size(memory_mib)} of memory",
            lambda nodes: f"the most is {format_size(max(node.memory_mib for node in nodes))}",
        ),
    ]
    which = "" if sum(usable.values()) == sum(pool.count for pool in pools) else "suitable "
    for holds, asked, there in conditions:
        left = {pool: number for pool, number in usable.items() if holds(pool.node)}
        if not left:
            return f"No {which}node of {where} has {asked}: {there([p.node for p in usable])}."
        which, usable = which if left == usable else "suitable ", left
    return _why_too_few(usable, demand, where[0].upper() + where[1:], which)


def _why_too_few(usable: dict[Pool, int], demand: Demand, where: str, which: str) -> str:
    nodes = sum(usable.values())
    asked = demand.nodes or min(len(demand.on), demand.tasks or len(demand.on))
    if asked > nodes:
        return f"{where} has {count(nodes, which + 'node')}, not {asked}."
    gpus = sum(n * sum(suits(gpu, demand) for gpu in pool.node.gpus) for pool, n in usable.items())
    if demand.gpus and demand.gpus > gpus:
        any_will_do = demand == Demand(demand.nodes, gpus=demand.gpus, partition=demand.partition)
        noun = "GPU" if any_will_do else "suitable GPU"
        return f"{where} has {count(gpus, noun)}, not {demand.gpus}."
    cpus = demand.cpus_per_task or 1
    room = sorted((pool.node.cpus // cpus for pool, n in usable.items() for _ in range(n)))
    most = sum(room[-asked:])
    if demand.tasks and demand.tasks > most:
        on = f" on {count(asked, 'node')}" if asked else ""
        room_for = f"{count(most, 'task')} of {count(cpus, 'CPU')}{on}"
        return f"{where} has room for {room_for}, not {demand.tasks}."
    topology = next(iter(usable)).partition.topology
    if topology is not Topology.ANY:
        together = "adjacent" if topology is Topology.ADJACENT else "on one switch"
        return f"{where} has too few like nodes that are {together}. Ask for fewer."
    return (
        f"{where} cannot hold {count(demand.gpus or 0, 'GPU')} with equally many on each node. "
        "Use --nodes with --gpus-per-node."
    )


def _features_there(nodes: list[Node]) -> str:
    features = sorted({feature for node in nodes for feature in node.features})
    return f"there {'is' if len(features) == 1 else 'are'} {listing(features, 10) or 'none'}"


def _gpus_asked(demand: Demand, gpus: int) -> str:
    model = f" of model {demand.gpu_model!r}" if demand.gpu_model else ""
    memory = f" with {format_size(demand.gpu_memory_mib)}" if demand.gpu_memory_mib else ""
    return f"{'a GPU' if gpus == 1 else count(gpus, 'GPU')}{model}{memory}"


def _gpus_there(nodes: list[Node]) -> str:
    kinds = {
        f"{node.gpus.count(gpu)} {gpu.model} ({format_size(gpu.memory_mib)})"
        for node in nodes
        for gpu in node.gpus
    }
    return f"nodes have {listing(sorted(kinds))}" if kinds else "there are none"
