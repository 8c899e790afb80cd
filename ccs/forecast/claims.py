"""What a request takes, in totals. They prove nothing, but they are enough for a forecast."""

from collections.abc import Iterator

from ccs.forecast.preview import Claims, Resource
from ccs.model.machine import Island, Sharing
from ccs.model.request import Request
from ccs.model.run import total_of
from ccs.model.slot import Size
from ccs.planner.quotas import Quotas


class Resources:
    """A partition or a reservation has CPUs, memory and GPUs. Licences and limits come on top."""

    def __init__(self, island: Island) -> None:
        self.reservations: dict[int, Request] = {}
        self._nodes = island.nodes
        self._partitions = {partition.name: partition for partition in island.partitions}
        self._quotas = Quotas(island, self.reservations)
        self._totals: dict[str, Size] = {}
        self._out: frozenset[str] | None = None

    def update(self, reservations: dict[int, Request], out: frozenset[str]) -> bool:
        """Returns whether claims that were made before no longer hold."""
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
        return True

    def claims(self, request: Request) -> Claims:
        """Empty if its partition or its reservation is gone."""
        return tuple(self._claims(request))

    def _claims(self, request: Request) -> Iterator[tuple[Resource, int]]:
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
        for meter in self._quotas.meters(request):
            yield (meter.profile, meter.capacity), meter.amount(size)
