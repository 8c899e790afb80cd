"""The nodes of one whole-node partition, with sets of them as the bits of an int."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from ccs.model.machine import Island, Partition, Sharing, Topology
from ccs.model.schedule import Booking
from ccs.model.slot import Place, Placement
from ccs.planner.pool import pool_name

Nodes: TypeAlias = int


class NodeBitmap:
    def __init__(self, island: Island, partition: Partition) -> None:
        nodes = [node for node in island.nodes if node.partition == partition.name]
        self.topology = partition.topology
        self.names = [node.name for node in nodes]
        self.all: Nodes = (1 << len(nodes)) - 1
        self._index = {name: index for index, name in enumerate(self.names)}
        pools: dict[str, list[str]] = {}
        switches: dict[str | None, list[str]] = {}
        for node in nodes:
            pools.setdefault(pool_name(node, partition), []).append(node.name)
            switches.setdefault(node.switch, []).append(node.name)
        self._pools = {pool: self.bits(names) for pool, names in pools.items()}
        self._switches = [self.bits(names) for names in switches.values()]

    def bits(self, names: Iterable[str]) -> Nodes:
        """Return the set of these nodes. Names outside this partition are ignored."""
        indices = sorted(self._index[name] for name in names if name in self._index)
        nodes = first = 0
        for position, index in enumerate(indices):  # Go by runs, as each `|` copies a long int.
            if position + 1 == len(indices) or indices[position + 1] != index + 1:
                nodes |= (2 << index) - (1 << indices[first])
                first = position + 1
        return nodes

    def named(self, nodes: Nodes) -> list[str]:
        return [name for first, end in _runs(nodes) for name in self.names[first:end]]

    def is_picky(self, booking: Booking) -> bool:
        """Whether it matters which nodes of a pool the booking gets."""
        return bool(booking.on or booking.exclude) or self.topology is not Topology.ANY

    def candidates(self, booking: Booking) -> Nodes:
        nodes = sum(self._pools.get(share.pool, 0) for share in booking.slot.shares)
        return nodes & self._allowed(booking)

    def pick(self, booking: Booking, free: Nodes, prefer: Nodes = 0) -> Nodes:
        """Pick nodes for all the booking's shares, or return 0 if `free` has too few."""
        if booking.on or booking.exclude:
            free &= self._allowed(booking)
        picked = 0
        for share in booking.slot.shares:
            there = free & self._pools.get(share.pool, 0)
            if there.bit_count() < share.nodes:
                return 0
            if self.topology is Topology.ANY:
                liked = _first(there & prefer, share.nodes)
                picked |= liked | _first(there ^ liked, share.nodes - liked.bit_count())
            else:  # The planner keeps a slot with a topology within one pool.
                return self._group(there & prefer, share.nodes) or self._group(there, share.nodes)
        return picked

    def placement(self, booking: Booking, nodes: Nodes) -> Placement:
        return tuple(
            Place(
                tuple(self.named(nodes & self._pools[share.pool])),
                tuple(range(share.cpus)),
                tuple(range(len(share.gpus))),
            )
            for share in booking.slot.shares
        )

    def _allowed(self, booking: Booking) -> Nodes:
        return (self.bits(booking.on) if booking.on else self.all) & ~self.bits(booking.exclude)

    def _group(self, free: Nodes, wanted: int) -> Nodes:
        """Pick from the smallest switch or run that suffices, to keep the large ones whole."""
        if self.topology is Topology.SWITCH:
            groups = [free & switch for switch in self._switches]
        else:
            groups = [(1 << end) - (1 << first) for first, end in _runs(free)]
        large_enough = (group for group in groups if group.bit_count() >= wanted)
        return _first(min(large_enough, key=int.bit_count, default=0), wanted)


def bitmaps_of(island: Island) -> dict[str, NodeBitmap]:
    """Return the bitmap of each partition that has whole nodes of its own."""
    whole = (it for it in island.partitions if it.sharing is Sharing.WHOLE_NODE and not it.within)
    return {partition.name: NodeBitmap(island, partition) for partition in whole}


def _runs(nodes: Nodes) -> Iterator[tuple[int, int]]:
    """The half-open ranges of consecutive bits that are set, lowest first."""
    offset = 0
    while nodes:
        gap = (nodes ^ (nodes - 1)).bit_length() - 1
        nodes >>= gap
        length = (nodes ^ (nodes + 1)).bit_length() - 1
        nodes >>= length
        yield offset + gap, offset + gap + length
        offset += gap + length


def _first(nodes: Nodes, wanted: int) -> Nodes:
    """The lowest `wanted` of `nodes`, or all if there are fewer."""
    for first, end in _runs(nodes):
        if end - first >= wanted:
            return nodes & ((1 << (first + wanted)) - 1)
        wanted -= end - first
    return nodes
