"""Picks a job's CPUs and GPUs among the free ones of a node, by the node's layout."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ccs.model.layout import Layout


def pick_gpus(layout: Layout, cpus: Iterable[int], free: Sequence[int], count: int) -> list[int]:
    """Take them from the fullest domain that has enough, so that wider jobs stay possible.

    Among equals, the domain with more of the free `cpus` wins.
    """
    if not layout.gpu_domains:
        return list(free[:count])
    domain = layout.gpu_domains
    gpus = Counter(domain[gpu] for gpu in free)
    room = Counter(layout.domains[cpu] for cpu in cpus) if layout.domains else Counter()

    def key(gpu: int) -> tuple[bool, int, int, int]:
        there = gpus[domain[gpu]]
        return there < count, there if there >= count else -there, -room[domain[gpu]], domain[gpu]

    return sorted(free, key=key)[:count]


def pick_cpus(
    layout: Layout,
    own_gpus: Sequence[int],
    idle_gpus: Sequence[int],
    free: Sequence[int],
    count: int,
) -> list[int]:
    """Take whole cores, near the job's own GPUs. A job without GPUs keeps away from idle ones."""
    if not layout.cores:
        return list(free[:count])
    by_domain: dict[int, list[int]] = {}
    for cpu in free:
        by_domain.setdefault(layout.domains[cpu], []).append(cpu)
    own, idle = (Counter(_domains_of(it, layout)) for it in (own_gpus, idle_gpus))

    def key(domain: int) -> tuple[int, bool, float, int]:
        room = len(by_domain[domain])
        return -own[domain], room < count, idle[domain] / room, room if room >= count else -room

    threads, chosen = max(Counter(layout.cores).values()), list[int]()
    order = sorted(by_domain, key=key)
    # First each domain gets its GPUs' part of the CPUs, and then any domain gives the rest.
    parts = [(it, count * own[it] // len(own_gpus) // threads * threads) for it in order if own[it]]
    for may_split in (False, True):
        for domain, most in (*parts, *((it, count) for it in order)):
            left = [cpu for cpu in by_domain[domain] if cpu not in chosen]
            chosen += _cores(left, min(most, count - len(chosen)), layout, threads, may_split)
        parts = []
    return chosen


def _domains_of(gpus: Iterable[int], layout: Layout) -> list[int]:
    return [layout.gpu_domains[gpu] for gpu in gpus] if layout.gpu_domains else []


def _cores(free: list[int], count: int, layout: Layout, threads: int, may_split: bool) -> list[int]:
    """Take whole cores. An odd rest goes to a core that is partly taken, if there is one."""
    sizes, cores = Counter(layout.cores), dict[int, list[int]]()
    for cpu in free:
        cores.setdefault(layout.cores[cpu], []).append(cpu)
    chosen: list[int] = []
    rest = []
    for core, cpus in cores.items():
        if len(cpus) == sizes[core] and len(chosen) + len(cpus) <= count:
            chosen += cpus
        else:
            rest.append(cpus)
    if may_split or count - len(chosen) < threads:
        chosen += [cpu for cpus in sorted(rest, key=len) for cpu in cpus][: count - len(chosen)]
    return chosen
