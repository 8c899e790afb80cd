"""Reduces requests to resource totals, which prove no fit but are enough for a forecast."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Final

from ccs.forecast.playback import Resource
from ccs.model.finished_run import total_of
from ccs.model.machine import Island, Sharing
from ccs.model.request import Request
from ccs.model.slot import Size
from ccs.planner.quotas import Quotas

_NODE: Final = 2**20
"""A limit on nodes is counted in so many parts of a node."""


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
        self._out: frozenset[str] | None = None

    def update(self, reservations: dict[int, Request], out: frozenset[str]) -> bool:
        """Update the totals, and return whether that makes earlier claims invalid."""
        sizes = {id: it.size for id, it in self.reservations.items()}
        resized = any(sizes.get(id, it.size) != it.size for id, it in reservations.items())
        self.reservations.clear()
        self.reservations.update(reservations)
        if out == self._out:
            return resized
        self._out, up = out, [node for node in self._nodes if node.name not in out]
        self._totals = {
            name: total_of([node for node in up if node.partition == name])
            for name in self._partitions
        }
        self._declared.clear()
        for node in up:
            for name, amount in node.resources:
                self._declared[node.partition, name][amount] += 1
        return True

    def claims(self, request: Request) -> Iterator[tuple[Resource, int]]:
        """Yield what a request takes, or nothing if its partition or reservation is gone."""
        size, inside = request.size, request.terms.inside
        partition = self._partitions.get(request.terms.demand.partition or "")
        if partition is None or (inside and inside not in self.reservations):
            return
        owner = inside or partition.home
        total = self.reservations[inside].size if inside else self._totals[partition.home]
        if size.gpus:
            yield ((owner, "gpus"), total.gpus), size.gpus
        yield (owner, total.cpus), size.cpus
        if partition.sharing is Sharing.SHARED:
            yield ((owner, "memory"), total.memory_mib), size.memory_mib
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
