"""Divides a step's CPUs and GPUs on this node among its tasks, by the node's layout."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from ccs.agent.node.hardware import Hardware
from ccs.model.binding import Order, Unit
from ccs.model.errors import InvalidInput
from ccs.rpc.internal.work_pb2 import Seat
from ccs.rpc.v1.tasks_pb2 import RunTasksRequest, StepShare

_T = TypeVar("_T")


class Bound(NamedTuple):
    """What one task has, by the node's own numbers."""

    cores: list[int]
    gpus: list[int]


def bind(
    hardware: Hardware, seat: Seat, share: StepShare | None, step: RunTasksRequest
) -> tuple[list[Bound], str]:
    """Return what each task has, and a warning if a wish could not be met."""
    layout, binding, count = hardware.layout, step.binding, len(step.tasks)
    core = dict(enumerate(layout.cores)) or {cpu: cpu for cpu in seat.cores}
    domain = dict(enumerate(layout.domains)) or dict.fromkeys(seat.cores, 0)
    each, warning = max(binding.cpus_per_task, 1), ""
    unit, order = int(binding.unit), int(binding.order)

    def in_order(cpus: Iterable[int]) -> list[int]:
        return sorted(cpus, key=lambda cpu: (domain[cpu], core[cpu], cpu))

    # The step's CPUs. With one thread of each core, the first places are the first threads.
    places = in_order(seat.cores)
    places = _in_turn(places, core.__getitem__) if binding.one_thread_per_core else places
    own = usable = in_order(_at(share.cpus, places, "CPU") if share and share.cpus else places)
    if binding.one_thread_per_core:
        firsts = in_order({core[cpu]: cpu for cpu in reversed(own)}.values())
        if len(firsts) >= min(count * each, len(own)):
            usable = firsts
        else:
            warning = f"{count * each} threads share {len(firsts)} cores. Ask for more CPUs."

    # Each task's even part. If there are more tasks than CPUs, they take turns.
    if order == Order.INTERLEAVED:
        usable = _in_turn(usable, domain.__getitem__)
    starts = [len(usable) * index // count for index in range(count + 1)]
    parts = [usable[first : max(end, first + 1)] for first, end in pairwise(starts)]
    if order == Order.CYCLIC:
        parts = _in_turn(parts, lambda part: domain[part[0]])
    crowd = max(Counter(domain[cpu] for part in parts for cpu in part[:1]).values(), default=0)
    if 0 < binding.most_tasks_per_domain < crowd and layout.domains:
        warning = warning or f"{crowd} tasks share a socket. Ask for whole nodes."

    def pinned(part: list[int]) -> list[int]:
        if unit in (Unit.CORE, Unit.DOMAIN):
            group = core if unit == Unit.CORE else domain
            touched = {group[cpu] for cpu in part}
            return [cpu for cpu in usable if group[cpu] in touched]
        if unit == Unit.NODE:
            return usable
        return part[:each] if unit == Unit.THREAD else part

    bound, of_job = [], sorted(seat.gpus)
    for task, part in zip(step.tasks, parts, strict=True):
        cores = _named(task.host_cpus, hardware, seat) or pinned(part)
        gpus = _at(task.gpus or (share.gpus if share else range(len(of_job))), of_job, "GPU")
        if binding.closest_gpus and layout.gpu_domains:
            near = {domain[cpu] for cpu in cores}
            gpus = [gpu for gpu in gpus if layout.gpu_domains[gpu] in near] or gpus
        bound.append(Bound(cores, gpus))
    return bound, warning


def _in_turn(items: Sequence[_T], group_of: Callable[[_T], Hashable]) -> list[_T]:
    """Order the items so that the first of each group come first, then the second, and so on."""
    seen, turns = Counter[Hashable](), []
    for item in items:
        seen[group_of(item)] += 1
        turns.append(seen[group_of(item)])
    return [items[index] for index in sorted(range(len(items)), key=turns.__getitem__)]


def _at(places: Sequence[int], items: Sequence[int], what: str) -> list[int]:
    if outside := [place for place in places if not 0 <= place < len(items)]:
        raise InvalidInput(f"the job has {len(items)} {what}s here, and so none at {outside[0]}")
    return [items[place] for place in dict.fromkeys(places)]


def _named(host_cpus: Sequence[int], hardware: Hardware, seat: Seat) -> list[int]:
    """CPUs that are only declared have no numbers on the host, and nothing is pinned to them."""
    if not (host_cpus and hardware.cpus):
        return []
    cores = {hardware.cpus[core]: core for core in seat.cores if core < len(hardware.cpus)}
    if not (found := [cores[cpu] for cpu in host_cpus if cpu in cores]):
        have = ",".join(map(str, sorted(cores)))
        raise InvalidInput(f"a task asks for CPU {host_cpus[0]}, and the job has only {have}")
    return found
