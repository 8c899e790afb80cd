"""A request's place: when and how much (the planner's slot), and where (the mapper's places)."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ccs.model.gpu import WHOLE, Gpu, GpuPart
from ccs.model.time import Instant


class Share(NamedTuple):
    """What a slot takes from one pool. All but `nodes` and `tasks` is on each node."""

    pool: str
    nodes: int
    tasks: int
    cpus: int
    memory_mib: int
    gpus: tuple[Gpu, ...] = ()
    resources: tuple[tuple[str, int], ...] = ()
    """The amounts of the resources that the site has declared, in order of name."""
    gpu_part: GpuPart | None = None

    @property
    def gpu_thousandths(self) -> int:
        return self.gpu_part.thousandths if self.gpu_part else WHOLE * len(self.gpus)

    def shares_gpu_with(self, other: "Share") -> bool:
        """Tell whether two shares of one node belong to the same group on one GPU."""
        own, theirs = self.gpu_part, other.gpu_part
        return bool(own and theirs and (own.group, self.gpus) == (theirs.group, other.gpus))


class Size(NamedTuple):
    """Totals over all nodes."""

    nodes: int = 0
    cpus: int = 0
    memory_mib: int = 0
    gpus: int = 0

    @classmethod
    def of(cls, shares: tuple[Share, ...]) -> "Size":
        nodes = cpus = memory_mib = gpus = 0
        for share in shares:
            nodes += share.nodes
            cpus += share.nodes * share.cpus
            memory_mib += share.nodes * share.memory_mib
            gpus += share.nodes * len(share.gpus)
        return cls(nodes, cpus, memory_mib, gpus)


class Slot(NamedTuple):
    start: Instant
    end: Instant
    shares: tuple[Share, ...]


class Place(NamedTuple):
    """The hardware behind one share. `cores` and `gpus` index those of each node."""

    nodes: tuple[str, ...]
    cores: tuple[int, ...]
    gpus: tuple[int, ...] = ()


Placement: TypeAlias = tuple[Place, ...]
"""One place for each share of a slot, or empty while the nodes are not yet picked."""


def nodes_of(placement: Placement) -> list[str]:
    """List a placement's nodes. A job's command runs on the first."""
    return [node for place in placement for node in place.nodes]


def without_nodes(slot: Slot, placement: Placement, gone: frozenset[str]) -> tuple[Slot, Placement]:
    shares, places = [], []
    for share, place in zip(slot.shares, placement, strict=True):
        if nodes := tuple(node for node in place.nodes if node not in gone):
            tasks = share.tasks * len(nodes) // share.nodes
            shares.append(share._replace(nodes=len(nodes), tasks=tasks))
            places.append(place._replace(nodes=nodes))
    return slot._replace(shares=tuple(shares)), tuple(places)


@dataclass(frozen=True, slots=True)
class Offer:
    """Something that the island would accept. `tasks` is set if the request counted in tasks."""

    start: Instant
    end: Instant
    node_count: int
    cpus: int
    gpus: int = 0
    tasks: int | None = None
    latest_start: Instant | None = None
    """If set, every start from `start` to this one can be had."""
