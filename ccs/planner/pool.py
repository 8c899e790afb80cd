"""Nodes that the planner treats alike.

Identical whole nodes are one pool with one profile, and the mapper picks among them late. A shared
node is a pool of its own, with a profile for each resource: totals do not prove that a job fits.
"""

from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

from ccs.model.machine import Gpu, Node, Partition, Sharing
from ccs.model.slot import Share
from ccs.model.time import FOREVER
from ccs.planner.profile import Profile

Claim: TypeAlias = tuple[Profile, int]


def pool_name(node: Node, partition: Partition) -> str:
    """Stored slots name their pools, so a name must survive adding and reordering nodes."""
    if partition.sharing is Sharing.SHARED:
        return node.name
    gpus = [f"{gpu.model}:{gpu.memory_mib}" for gpu in node.gpus]
    overlaps = [f"+{name}" for name in sorted(node.also_in)]
    return "/".join(
        [partition.name, f"{node.cpus}:{node.memory_mib}", *gpus, *sorted(node.features), *overlaps]
    )


class Pool:
    """`count` nodes, each like `node`, from among `names`.

    There are more names than nodes only inside a reservation whose nodes are not yet picked.
    """

    def __init__(
        self, name: str, partition: Partition, node: Node, names: Iterable[str], count: int
    ) -> None:
        self.name = name
        self.partition = partition
        self.node = node
        self.names = frozenset(names)
        self.count = count
        self.down: set[str] = set()
        self.is_shared = partition.sharing is Sharing.SHARED
        self.cpus = Profile(count * node.cpus)
        self.memory = Profile(node.memory_mib)
        self.gpus: dict[Gpu, Profile] = {
            gpu: Profile(number) for gpu, number in Counter(node.gpus).items()
        }

    def is_in(self, partition: str | None) -> bool:
        return partition == self.partition.name or partition in self.node.also_in

    def whole(self, nodes: int, tasks: int) -> Share:
        node = self.node
        return Share(self.name, nodes, tasks, node.cpus, node.memory_mib, node.gpus)

    def claims(self, share: Share) -> list[Claim]:
        claims = [(self.cpus, share.nodes * share.cpus)]
        if self.is_shared:  # On whole nodes the rest goes with the CPUs.
            claims.append((self.memory, share.memory_mib))
            for gpu in dict.fromkeys(share.gpus):
                claims.append((self.gpus[gpu], share.gpus.count(gpu)))
        return claims

    def could_hold(self, share: Share) -> bool:
        """False for a stored share if the node has since been configured smaller."""
        return (
            share.cpus <= self.node.cpus
            and share.memory_mib <= self.node.memory_mib
            and (not share.gpus or Counter(share.gpus) <= Counter(self.node.gpus))
        )

    def set_down(self, name: str, down: bool) -> None:
        if down == (name in self.down):
            return
        self.down ^= {name}
        for profile, amount in self.claims(self.whole(1, 1)):
            profile.add(-FOREVER, FOREVER, -amount if down else amount)
