"""Reduces requests to resource totals, which prove no fit but are enough for a forecast."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Final, TypeAlias

from ccs.forecast.playback import Resource
from ccs.model.finished_run import total_of
from ccs.model.gpu import WHOLE, GpusOut
from ccs.model.machine import Island, Node, Sharing
from ccs.model.request import Request
from ccs.model.slot import Size, nodes_of
from ccs.model.states import State
from ccs.model.terms import ResourceRequest
from ccs.planner.fit import suits
from ccs.planner.quotas import Quotas

_NODE: Final = 2**20
"""A limit on nodes is counted in so many parts of a node."""
_MOST_SUBSETS: Final = 16

_Constraint: TypeAlias = tuple[
    str | None, frozenset[str], frozenset[str], frozenset[str], str | None, int | None
]
"""The terms that keep a request to some of its partition's nodes."""


class Resources:
    """What the nodes of each partition and reservation have in all, plus licences and limits."""

    def __init__(self, island: Island) -> None:
        self.reservations: dict[int, Request] = {}
        self._nodes = island.nodes
        self._partitions = {partition.name: partition for partition in island.partitions}
        self._quotas = Quotas(island, self.reservations)
        self._totals: dict[str, Size] = {}
        self._declared: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
        """For a partition and a resource of the site's, how many nodes have each amount."""
        self._kept = Counter[str]()
        """The CPUs that each partition keeps for its GPUs."""
        self._out: tuple[frozenset[str], GpusOut] | None = None
        self._up: list[Node] = []
        self._subsets: dict[_Constraint, tuple[frozenset[str], Size]] = {}
        """The nodes that some waiting requests are kept to, with their totals."""

    def update(
        self, reservations: dict[int, Request], out: frozenset[str], gpus_out: GpusOut
    ) -> bool:
        """Update the totals, and return whether that makes earlier claims invalid."""
        sizes = {id: it.size for id, it in self.reservations.items()}
        resized = any(sizes.get(id, it.size) != it.size for id, it in reservations.items())
        self.reservations.clear()
        self.reservations.update(reservations)
        if (out, gpus_out) == self._out:
            return resized
        self._out = out, gpus_out
        up = self._up = [_working(node, gpus_out) for node in self._nodes if node.name not in out]
        self._totals = {
            name: total_of([node for node in up if node.partition == name])
            for name in self._partitions
        }
        self._declared.clear()
        self._subsets.clear()
        self._kept.clear()
        for node in up:
            self._kept[node.partition] += (
                len(node.gpus) * self._partitions[node.partition].gpu_cpus(node)[0]
            )
            for name, amount in node.resources:
                self._declared[node.partition, name][amount] += 1
        return True

    def count_subsets(self, waiting: Iterable[Request]) -> bool:
        """Total the nodes that the first requests are kept to. Return whether any are new."""
        known, self._subsets = self._subsets, {}
        for request in waiting:
            if (key := self._constraint(request)) and key not in self._subsets:
                self._subsets[key] = known.get(key) or self._subset(request.terms.demand)
                if len(self._subsets) == _MOST_SUBSETS:
                    break
        return not self._subsets.keys() <= known.keys()

    def _constraint(self, request: Request) -> _Constraint | None:
        it = request.terms.demand
        is_picky = it.on or it.exclude or it.features or it.gpu_model or it.gpu_memory_mib
        partition = self._partitions.get(it.partition or "")
        if request.terms.inside or not (is_picky or (partition and partition.within)):
            return None
        return it.partition, it.on, it.exclude, it.features, it.gpu_model, it.gpu_memory_mib

    def _subset(self, demand: ResourceRequest) -> tuple[frozenset[str], Size]:
        names_gpus = demand.gpu_model or demand.gpu_memory_mib
        nodes = [
            node
            for node in self._up
            if demand.partition in (node.partition, *node.also_in)
            and node.name not in demand.exclude
            and (node.name in demand.on or not demand.on)
            and demand.accepts(node.features)
            and (not names_gpus or any(suits(gpu, demand) for gpu in node.gpus))
        ]
        return frozenset(node.name for node in nodes), total_of(nodes)

    def _subset_claims(self, request: Request) -> Iterator[tuple[Resource, int]]:
        """Running work counts where it runs, and waiting work where it cannot help running."""
        size, key = request.size, self._constraint(request)
        placed = nodes_of(request.placement) if request.state is State.RUNNING else []
        own = self._subsets[key][0] if key in self._subsets else None
        for names, total in dict(self._subsets.values()).items():
            if placed:
                there = len(names.intersection(placed))
            else:
                there = size.nodes if own and own <= names else 0
            for field in ("gpus", "cpus", "memory_mib") if there else ():
                if amount := getattr(size, field) * there // size.nodes:
                    unit = WHOLE if field == "gpus" else 1
                    weight = round(unit * request.terms.demand.gpu_weight) if unit > 1 else 1
                    yield ((names, field), getattr(total, field) * unit), amount * weight

    def claims(self, request: Request) -> Iterator[tuple[Resource, int]]:
        """Yield what a request takes, or nothing if its partition or reservation is gone."""
        size, inside = request.size, request.terms.inside
        partition = self._partitions.get(request.terms.demand.partition or "")
        if partition is None or (inside and inside not in self.reservations):
            return
        owner = inside or partition.home
        total = self.reservations[inside].size if inside else self._totals[partition.home]
        if size.gpus:
            yield ((owner, "gpus"), total.gpus * WHOLE), round(request.gpus * WHOLE)
        elif not inside and (kept := self._kept[partition.home]) and size.cpus <= total.cpus - kept:
            yield ((owner, "spare"), total.cpus - kept), size.cpus
        yield (owner, total.cpus), size.cpus
        if partition.sharing is Sharing.SHARED:
            yield ((owner, "memory"), total.memory_mib), size.memory_mib
        if self._subsets and not inside:
            yield from self._subset_claims(request)
        demand = request.terms.demand
        for name, amount in sorted(demand.resources):
            if not inside:
                for capacity in _nested_totals(self._declared[partition.home, name], amount):
                    yield ((owner, name), capacity), amount * size.nodes
            elif reserved := dict(self.reservations[inside].terms.demand.resources).get(name):
                yield ((owner, name), reserved * total.nodes), amount * size.nodes
        is_whole = demand.is_whole or partition.sharing is Sharing.WHOLE_NODE
        for meter in self._quotas.meters(request):
            if meter.takes == "nodes":
                parts = size.nodes * _NODE if is_whole else _parts_of_nodes(size, total)
                yield (meter.profile, meter.capacity * _NODE), parts
            else:
                yield (meter.profile, meter.capacity), meter.amount(size)


def _working(node: Node, out: GpusOut) -> Node:
    gpus = tuple(gpu for index, gpu in enumerate(node.gpus) if (node.name, index) not in out)
    return node if gpus == node.gpus else replace(node, gpus=gpus)


def _nested_totals(nodes: Counter[int], amount: int) -> Iterator[int]:
    """Yield the total of all nodes, and again without each size of node that is too small.

    One total would let a job count on nodes that cannot hold it.
    """
    total = sum(each * number for each, number in nodes.items())
    yield total
    for each in sorted(it for it in nodes if it < amount):
        total -= each * nodes[each]
        yield total


def _parts_of_nodes(size: Size, total: Size) -> int:
    """Jobs on one shared node count as one node, so each counts as its share of an average one."""
    by_cpus = _NODE * total.nodes * size.cpus // max(total.cpus, 1)
    by_memory = _NODE * total.nodes * size.memory_mib // max(total.memory_mib, 1)
    return min(max(by_cpus, by_memory), _NODE * size.nodes)
