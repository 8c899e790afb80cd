"""How much a request takes of the hardware that it could run on."""

from collections import Counter
from typing import Final, NamedTuple, TypeAlias

from ccs.model.machine import Island
from ccs.model.request import Request
from ccs.model.terms import ResourceRequest
from ccs.planner.fit import suits
from ccs.planner.pool import CPUS, GPUS, MEMORY

WHOLE: Final = 720_720 * 16
"""Shares are whole numbers, so that sums are exact. Every count up to 16 divides this."""

_MOST_KINDS: Final = 1_000

Hardware: TypeAlias = tuple[object, ...]
"""Requests with equal values compete for the same nodes and licences."""


class MachineShare(NamedTuple):
    hardware: Hardware
    part: int
    """The largest part of `WHOLE` that the request takes of any one resource."""


class MachineShares:
    """One GPU is a quarter of a partition with four, however large the rest of the island is."""

    def __init__(self, island: Island) -> None:
        self._island = island
        self._kinds: dict[tuple[object, ...], tuple[Hardware, Counter[str]]] = {}
        """For each way to write a constraint: the hardware that it means, and its totals."""
        self._node_sets: dict[frozenset[str], frozenset[str]] = {}
        """Equal sets are one object, which is quick to compare."""

    def of(self, request: Request) -> MachineShare:
        demand, size = request.terms.demand, request.size
        if request.terms.inside is not None or request.preemptible:  # It keeps nobody waiting.
            return MachineShare((), 0)
        gpus = bool(size.gpus), demand.gpu_model, demand.gpu_memory_mib
        named = [name for name, _ in sorted(demand.resources | demand.licences)]
        written = demand.partition, demand.features, demand.on, *gpus, *named
        if written not in self._kinds:
            if len(self._kinds) > _MOST_KINDS:
                self._kinds.clear()
                self._node_sets.clear()
            nodes, totals = self._count(demand, bool(size.gpus))
            nodes = self._node_sets.setdefault(nodes, nodes)
            self._kinds[written] = (nodes, size.gpus and totals[GPUS], *named), totals
        hardware, totals = self._kinds[written]
        amounts = [(size.cpus, totals[CPUS]), (size.memory_mib, totals[MEMORY])]
        amounts.append((round(request.gpus * 1000), totals[GPUS] * 1000))
        amounts += [(number * size.nodes, totals[name]) for name, number in demand.resources]
        amounts += [
            (number, self._island.licences.get(name, 0)) for name, number in demand.licences
        ]
        parts = [-(-WHOLE * amount // total) for amount, total in amounts if total]
        return MachineShare(hardware, max(parts, default=0))

    def _count(
        self, demand: ResourceRequest, has_gpus: bool
    ) -> tuple[frozenset[str], Counter[str]]:
        names, totals = [], Counter[str]()
        for node in self._island.nodes:
            if demand.on and node.name not in demand.on:
                continue
            if demand.partition != node.partition and demand.partition not in node.also_in:
                continue
            gpus = sum([suits(gpu, demand) for gpu in node.gpus])
            if demand.accepts(node.features) and (gpus or not has_gpus):
                names.append(node.name)
                for name, amount in (CPUS, node.cpus), (MEMORY, node.memory_mib), (GPUS, gpus):
                    totals[name] += amount
                for name, amount in node.resources:
                    totals[name] += amount
        return frozenset(names), totals
