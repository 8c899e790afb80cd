"""A pool is a set of nodes that the planner treats as interchangeable.

Identical whole nodes are one pool with one profile, and the mapper picks among them late. A shared
node is a pool of its own, with a profile for each resource: totals do not prove that a job fits.
"""

from collections.abc import Iterable
from typing import TypeAlias

from ccs.model.machine import Gpu, Node, Partition, Sharing
from ccs.model.slot import Share
from ccs.model.time import FOREVER
from ccs.planner.profile import Changes, Profile

Claim: TypeAlias = tuple[Profile, int]
Resource: TypeAlias = str | Gpu
"""CPUs, memory, one kind of GPU, or the name of a resource that the site has declared."""

NODES, CPUS, MEMORY, GPUS = "nodes", "CPUs", "memory", "GPUs"


def amounts(of: Node | Share) -> dict[Resource, int]:
    """Return what a node has, or what a share takes of each of its nodes."""
    found: dict[Resource, int] = {CPUS: of.cpus, MEMORY: of.memory_mib}
    for gpu in of.gpus:
        found[gpu] = found.get(gpu, 0) + 1
    found.update(of.resources)
    return found


def pool_name(node: Node, partition: Partition) -> str:
    """Stored slots name their pools, so a name must survive adding and reordering nodes."""
    if partition.sharing is Sharing.SHARED:
        return node.name
    gpus = [f"{gpu.model}:{gpu.memory_mib}" for gpu in node.gpus]
    overlaps = [f"+{name}" for name in sorted(node.also_in)]
    others = *sorted(node.features), *overlaps, *(f"{name}={n}" for name, n in node.resources)
    return "/".join([partition.name, f"{node.cpus}:{node.memory_mib}", *gpus, *others])


class Pool:
    """`count` nodes, each like `node`, from among `names`.

    There are more names than nodes only inside a reservation whose nodes are not yet picked.
    """

    def __init__(
        self,
        name: str,
        partition: Partition,
        node: Node,
        names: Iterable[str],
        count: int,
        changes: Changes,
    ) -> None:
        self.name = name
        self.partition = partition
        self.node = node
        self.names = frozenset(names)
        self.count = count
        self.down: set[str] = set()
        self.is_shared = partition.sharing is Sharing.SHARED
        self.capacity = amounts(node)
        # On whole nodes, all other resources go with the CPUs.
        counted = self.capacity if self.is_shared else {CPUS: count * node.cpus}
        self.profiles = {it: Profile(amount, changes) for it, amount in counted.items()}

    def is_in(self, partition: str | None) -> bool:
        return partition == self.partition.name or partition in self.node.also_in

    def whole(self, nodes: int, tasks: int) -> Share:
        node = self.node
        return Share(self.name, nodes, tasks, node.cpus, node.memory_mib, node.gpus, node.resources)

    def claims(self, share: Share) -> list[Claim]:
        taken = amounts(share).items() if self.is_shared else [(CPUS, share.nodes * share.cpus)]
        return [(self.profiles[resource], amount) for resource, amount in taken]

    def could_hold(self, share: Share) -> bool:
        """Tell whether a stored share fits. The node may have been configured smaller since."""
        return all(amount <= self.capacity.get(it, 0) for it, amount in amounts(share).items())

    def set_down(self, name: str, down: bool) -> None:
        if down == (name in self.down):
            return
        self.down ^= {name}
        for profile, amount in self.claims(self.whole(1, 1)):
            profile.add(-FOREVER, FOREVER, -amount if down else amount)
