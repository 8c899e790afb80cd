"""The pools that requests are planned on: those of the island, or those inside one reservation."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from ccs.model.machine import Island, Node, Topology
from ccs.model.slot import Placement, Share
from ccs.model.terms import Demand, Dimension
from ccs.planner.fit import Fit, Room, SharedFit, WholeFit, suits, tasks_on
from ccs.planner.need import Need
from ccs.planner.pool import Claim, Pool, pool_name

_MOST_CACHED_NEEDS = 10_000


class Space:
    def __init__(self, pools: Iterable[Pool], nodes: dict[str, Node]) -> None:
        self.pools = {pool.name: pool for pool in pools}
        self.nodes = nodes
        """All nodes of the island, in order."""
        self.version = 0
        """Counts the changes to which nodes there are."""
        self._needs: dict[tuple[Demand, bool], Need] = {}

    @classmethod
    def of_island(cls, island: Island) -> "Space":
        partitions = {partition.name: partition for partition in island.partitions}
        alike: dict[str, list[Node]] = {}
        for node in island.nodes:
            alike.setdefault(pool_name(node, partitions[node.partition]), []).append(node)
        pools = (
            Pool(
                name, partitions[nodes[0].partition], nodes[0], (n.name for n in nodes), len(nodes)
            )
            for name, nodes in alike.items()
        )
        return cls(pools, {node.name: node for node in island.nodes})

    def within(self, shares: tuple[Share, ...]) -> "Space":
        """The inside of a reservation, where a node is only as large as its reserved part."""
        pools = []
        for share in shares:
            outer = self.pools[share.pool]
            part = replace(
                outer.node, cpus=share.cpus, memory_mib=share.memory_mib, gpus=share.gpus
            )
            pools.append(Pool(outer.name, outer.partition, part, outer.names, share.nodes))
        return Space(pools, self.nodes)

    def confine(self, placement: Placement) -> None:
        """The reservation has begun, so its nodes are known."""
        for pool, place in zip(self.pools.values(), placement, strict=True):
            pool.names = frozenset(place.nodes)
        self._changed()

    def claims(self, shares: tuple[Share, ...]) -> list[Claim]:
        return [claim for share in shares for claim in self.pools[share.pool].claims(share)]

    def could_hold(self, share: Share) -> bool:
        return share.pool in self.pools and self.pools[share.pool].could_hold(share)

    def set_down(self, names: frozenset[str], down: bool) -> None:
        for pool in self.pools.values():
            for name in pool.names & names:
                pool.set_down(name, down)
        self._changed()

    def _changed(self) -> None:
        self._needs.clear()
        self.version += 1

    def most(self, dimension: Dimension) -> int:
        """No request is wider than this."""
        pools = self.pools.values()
        if dimension is Dimension.NODES:
            return sum(pool.count for pool in pools)
        if dimension is Dimension.GPUS:
            return sum(pool.count * len(pool.node.gpus) for pool in pools)
        return sum(pool.count * pool.node.cpus for pool in pools)

    def need(self, demand: Demand, *, all_up: bool = False) -> Need:
        """`demand` must name its partition. With `all_up`, nodes that are down count too."""
        need = self._needs.get((demand, all_up))
        if need is None:
            if len(self._needs) > _MOST_CACHED_NEEDS:
                self._needs.clear()
            for nodes in self._node_counts(demand):
                need = self._need(demand, nodes, all_up)
                if need.size:
                    break
            assert need is not None
            self._needs[demand, all_up] = need
        return need

    def _node_counts(self, demand: Demand) -> Iterator[int | None]:
        """A job's GPUs lie on the fewest nodes that can hold them, equally many on each."""
        named = min(len(demand.on), demand.tasks or len(demand.on))
        if demand.tasks_per_node:
            yield demand.nodes or named or -(-(demand.tasks or 1) // demand.tasks_per_node)
        elif demand.nodes or not demand.gpus or (named and demand.gpus % named == 0):
            yield demand.nodes or named or None
        else:
            most = min(demand.gpus, max(len(self.nodes), 1))
            yield from (nodes for nodes in range(1, most + 1) if demand.gpus % nodes == 0)

    def _need(self, demand: Demand, nodes: int | None, all_up: bool) -> Need:
        tasks = max(
            demand.tasks or 1, (nodes or 1) * (1 if demand.tasks else demand.tasks_per_node or 1)
        )
        gpus = gpus_on_each(demand, nodes)
        whole = demand.is_whole
        fits: list[Fit] = []
        one_pool = False
        for pool in self.pools.values():
            node = pool.node
            if not pool.is_in(demand.partition) or not qualifies(node, demand, gpus):
                continue
            one_pool = pool.partition.topology is not Topology.ANY
            each = min(tasks_on(node, demand, gpus), tasks - (nodes or 1) + 1)
            most = Room(self._most_nodes(pool, demand, all_up), each)
            if most.nodes and each:
                shared = pool.is_shared and not whole
                fits.append(SharedFit(pool, most, demand, gpus) if shared else WholeFit(pool, most))
        # The least valuable node that will do: GPU nodes last, and whole ones by size.
        fits.sort(key=lambda fit: (len(fit.pool.node.gpus), _waste(fit)))
        return Need(fits, nodes, tasks, one_pool)

    def _most_nodes(self, pool: Pool, demand: Demand, all_up: bool) -> int:
        """How many nodes of the pool one request could have at once."""
        down = set() if all_up else pool.down
        topology = pool.partition.topology
        if not demand.on and not demand.exclude and topology is Topology.ANY:
            return pool.count - len(down)
        usable = (pool.names & demand.on if demand.on else pool.names) - demand.exclude - down
        if topology is Topology.SWITCH:
            groups = list(Counter(self.nodes[name].switch for name in usable).values())
        elif topology is Topology.ADJACENT:
            row = (n.name for n in self.nodes.values() if n.partition == pool.partition.name)
            groups = [len(list(run)) for ok, run in groupby(row, usable.__contains__) if ok]
        else:
            groups = [len(usable)]
        return min(max(groups, default=0), pool.count)


def gpus_on_each(demand: Demand, nodes: int | None) -> int:
    if demand.gpus:
        return -(-demand.gpus // (nodes or 1))
    return demand.gpus_per_node or (1 if demand.gpu_model or demand.gpu_memory_mib else 0)


def qualifies(node: Node, demand: Demand, gpus: int) -> bool:
    """Whether an empty node could take one task."""
    return (
        demand.accepts(node.features)
        and node.cpus >= (demand.cpus_per_task or 1)
        and node.memory_mib >= demand.least_memory_mib
        and (not gpus or sum(suits(gpu, demand) for gpu in node.gpus) >= gpus)
    )


def _waste(fit: Fit) -> tuple[int, int]:
    node = fit.pool.node
    return (node.cpus, node.memory_mib) if isinstance(fit, WholeFit) else (0, 0)
