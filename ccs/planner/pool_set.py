"""The pools that requests are planned on: those of the island, or those inside one reservation."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Final
from weakref import WeakValueDictionary

from ccs.model.machine import Gpu, Island, Node, Topology
from ccs.model.slot import Placement, Share
from ccs.model.terms import Dimension, ResourceRequest
from ccs.planner.envelope import Envelope, Steps
from ccs.planner.fit import Fit, Vector
from ccs.planner.node_search import Candidates, NodeSearch
from ccs.planner.pool import Claim, Pool, Resource, pool_name
from ccs.planner.profile import Changes, Profile

_GROUP: Final = 8
_MOST_CONSTRAINTS: Final = 64
_NONE: frozenset[str] = frozenset()


class PoolSet:
    def __init__(self, pools: Iterable[Pool], nodes: dict[str, Node], changes: Changes) -> None:
        self.pools = {pool.name: pool for pool in pools}
        self.nodes = nodes
        """All nodes of the island, in order."""
        self.changes = changes
        self._candidates: dict[object, Candidates] = {}
        """The pools that meet each constraint, the most recently used last."""
        self._searches: WeakValueDictionary[object, NodeSearch] = WeakValueDictionary()
        self._all_up: PoolSet | None = None
        self._has_down = False
        self.keeps_cpus = any(pool.spare for pool in self.pools.values())
        self._add_envelopes()

    @classmethod
    def of_island(cls, island: Island) -> "PoolSet":
        partitions = {partition.name: partition for partition in island.partitions}
        alike: dict[str, list[Node]] = {}
        for node in island.nodes:
            alike.setdefault(pool_name(node, partitions[node.partition]), []).append(node)
        changes = Changes()
        pools = (
            Pool(
                name, partitions[its[0].partition], its[0], [n.name for n in its], len(its), changes
            )
            for name, its in alike.items()
        )
        return cls(pools, {node.name: node for node in island.nodes}, changes)

    def within(self, shares: tuple[Share, ...], is_reserved: bool = True) -> "PoolSet":
        """Return the pools inside a reservation, where a node is only its reserved part."""
        pools = []
        for name, count, _, cpus, memory_mib, gpus, resources, _ in shares:
            outer = self.pools[name]
            node = replace(
                outer.node, cpus=cpus, memory_mib=memory_mib, gpus=gpus, resources=resources
            )
            fields = name, outer.partition, node, outer.names, count, self.changes, is_reserved
            pools.append(Pool(*fields))
        return PoolSet(pools, self.nodes, self.changes)

    @property
    def all_up(self) -> "PoolSet":
        """Pools for asking what a request could ever get, in which no node or GPU is out."""
        if self._has_down and self._all_up is None:
            pools = self.pools.values()
            shares = tuple(it.whole(it.count, 0)._replace(gpus=it.node.gpus) for it in pools)
            self._all_up = self.within(shares, any(it.is_reserved for it in pools))
        return self._all_up or self

    def confine(self, placement: Placement) -> None:
        """Restrict a reservation's pools to the nodes that it got when it began."""
        for pool, place in zip(self.pools.values(), placement, strict=True):
            pool.names = frozenset(place.nodes)
        self._forget_searches()

    def claims(self, shares: tuple[Share, ...]) -> list[Claim]:
        return [claim for share in shares for claim in self.pools[share.pool].claims(share)]

    def could_hold(self, share: Share) -> bool:
        return share.pool in self.pools and self.pools[share.pool].could_hold(share)

    def set_down(self, names: frozenset[str], down: bool) -> bool:
        """Return whether all searches must be made anew, as they count the whole nodes."""
        hit = [pool for pool in self.pools.values() if not pool.names.isdisjoint(names)]
        for pool in hit:
            for name in pool.names & names:
                pool.set_down(name, down)
        self._has_down |= bool(hit)
        has_whole_nodes = not all(pool.is_shared for pool in hit)
        if has_whole_nodes:
            self._forget_searches()
        return has_whole_nodes

    def set_gpus_out(self, out: Mapping[str, Iterable[Gpu]]) -> bool:
        """Set which GPUs of these nodes are out. Return whether all searches must be made anew."""
        pools = [self.pools[name] for name in out if name in self.pools]
        if has_changed := bool([it for it in pools if it.set_gpus_out(out[it.name])]):
            self._has_down = True
            self._forget_searches()
        return has_changed

    def most(self, dimension: Dimension) -> int:
        """Return an upper bound on any request's width in this dimension."""
        pools = self.pools.values()
        if dimension is Dimension.NODES:
            return sum(pool.count for pool in pools)
        if dimension is Dimension.GPUS:
            return sum(pool.count * len(pool.node.gpus) for pool in pools)
        return sum(pool.count * pool.node.cpus for pool in pools)

    def search(self, demand: ResourceRequest, may_strand: bool = False) -> NodeSearch:
        """`demand` must name its partition. Like demands share a search while any is in use."""
        *fewer, most = self._node_counts(demand)
        searches = (self._search(demand, nodes, may_strand) for nodes in fewer)
        return next((it for it in searches if it.size), None) or self._search(
            demand, most, may_strand
        )

    def _node_counts(self, demand: ResourceRequest) -> Iterator[int]:
        """Yield node counts to try, fewest first. A job has equally many GPUs on each node."""
        named = min(len(demand.on), demand.tasks or len(demand.on))
        if demand.tasks_per_node:
            yield demand.nodes or named or -(-(demand.tasks or 1) // demand.tasks_per_node)
        elif demand.nodes or not demand.gpus or (named and demand.gpus % named == 0):
            yield demand.nodes or named
        else:
            most = min(demand.gpus, max(len(self.nodes), 1))
            yield from (nodes for nodes in range(1, most + 1) if demand.gpus % nodes == 0)

    def _search(self, demand: ResourceRequest, nodes: int, may_strand: bool) -> NodeSearch:
        if (search := self._searches.get((demand, nodes, may_strand))) is None:
            vector = Vector(demand, nodes, may_strand)
            candidates = self._candidates_for(demand, vector.resources, demand.on, demand.exclude)
            search = NodeSearch(candidates, vector)
            # What is kept for GPUs must not make a request impossible.
            if self.keeps_cpus and vector.spares_gpus and not may_strand:
                strict = self.all_up._search(demand, nodes, False) if self._has_down else search
                if strict.vector.may_strand or strict.size is None:
                    search = self._search(demand, nodes, True)
            self._searches[demand, nodes, may_strand] = search
        return search

    def _candidates_for(
        self,
        demand: ResourceRequest,
        resources: tuple[str, ...],
        on: frozenset[str] = _NONE,
        exclude: frozenset[str] = _NONE,
    ) -> Candidates:
        kind = demand.partition, demand.features, demand.gpu_model, demand.gpu_memory_mib
        key = kind, demand.is_whole, bool(demand.gpu_fraction), resources, on, exclude
        if (found := self._candidates.pop(key, None)) is None:
            if on or exclude:  # A shared node's fit serves all lists of names.
                fits = self._candidates_for(demand, resources).fits
                fits = [it if it.pool.is_shared else Fit(it.pool, demand, resources) for it in fits]
            else:
                fits = self._fits(demand, resources)
            counts = [self._most_nodes(fit.pool, on, exclude) for fit in fits]
            for fit, nodes in zip(fits, counts, strict=True):
                fit.most_nodes = nodes or fit.most_nodes
            fits = [fit for fit, nodes in zip(fits, counts, strict=True) if nodes]
            one_pool = bool(fits) and fits[0].pool.partition.topology is not Topology.ANY
            found = Candidates(fits, one_pool, self.changes)
        self._candidates[key] = found
        if len(self._candidates) > _MOST_CONSTRAINTS:
            del self._candidates[next(iter(self._candidates))]
        return found

    def _fits(self, demand: ResourceRequest, resources: tuple[str, ...]) -> list[Fit]:
        """Prefer the least valuable node that suffices: GPU nodes last, whole nodes by size."""
        pools = (it for it in self.pools.values() if it.is_in(demand.partition))
        fits = [Fit(it, demand, resources) for it in pools if demand.accepts(it.node.features)]
        return sorted(
            (fit for fit in fits if all(it.capacity for it in fit.supplies[2:])),
            key=lambda it: (it.node_gpus, it.is_whole and (it.node_cpus, it.pool.node.memory_mib)),
        )

    def _most_nodes(self, pool: Pool, on: frozenset[str], exclude: frozenset[str]) -> int:
        """How many nodes of the pool one request could have at once."""
        if pool.is_shared:  # If the node is down, its profiles say so.
            return int(pool.name not in exclude and (pool.name in on or not on))
        usable = (pool.names & on if on else pool.names) - exclude - pool.down
        if pool.partition.topology is Topology.SWITCH:
            groups = list(Counter(self.nodes[name].switch for name in usable).values())
        elif pool.partition.topology is Topology.ADJACENT:
            row = (n.name for n in self.nodes.values() if n.partition == pool.partition.name)
            groups = [len(list(run)) for ok, run in groupby(row, usable.__contains__) if ok]
        else:
            groups = [len(usable)]
        return min(max(groups, default=0), pool.count)

    def _add_envelopes(self) -> None:
        """Group the profiles of shared nodes in the order in which searches go through them."""
        alike: dict[tuple[str, int, Resource], list[Profile]] = {}
        for pool in self.pools.values():
            for resource, profile in pool.profiles.items() if pool.is_shared else ():
                key = pool.partition.name, len(pool.node.gpus), resource
                alike.setdefault(key, []).append(profile)
        steps = Steps()
        for profiles in alike.values():
            for first in range(0, len(profiles), _GROUP) if len(profiles) > _GROUP else ():
                Envelope(profiles[first : first + _GROUP], steps)

    def _forget_searches(self) -> None:
        self._candidates.clear()
        self._searches.clear()
