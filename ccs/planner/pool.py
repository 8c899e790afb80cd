"""A pool is a set of nodes that the planner treats as interchangeable.

Identical whole nodes are one pool with one profile, and the mapper picks among them late. A shared
node is a pool of its own, with a profile for each resource: totals do not prove that a job fits.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Final, TypeAlias

from ccs.model.gpu import WHOLE
from ccs.model.machine import Gpu, Node, Partition, Sharing
from ccs.model.slot import Share
from ccs.model.time import FOREVER
from ccs.planner.gpu_parts import GpuParts
from ccs.planner.profile import Changes, Profile

Claim: TypeAlias = tuple[Profile, int]
Resource: TypeAlias = str | Gpu
"""CPUs, memory, one kind of GPU, or the name of a resource that the site has declared."""

NODES, CPUS, MEMORY, GPUS = "nodes", "CPUs", "memory", "GPUs"
SPARE_FLOOR: Final = 2**50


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
        is_reserved: bool = False,
    ) -> None:
        self.name = name
        self.partition = partition
        self.node = node
        self.names = frozenset(names)
        self.count = count
        self.is_reserved = is_reserved
        self.down: set[str] = set()
        self.gpus = node.gpus
        """The GPUs of a node that are not out."""
        self.is_shared = partition.sharing is Sharing.SHARED
        self.capacity = amounts(node)
        # On whole nodes, all other resources go with the CPUs.
        counted = self.capacity if self.is_shared else {CPUS: count * node.cpus}
        self.profiles = {it: Profile(amount, changes) for it, amount in counted.items()}
        kinds = dict.fromkeys(node.gpus if self.is_shared else ())
        self.parts = {kind: GpuParts(kind, self.profiles[kind]) for kind in kinds}
        even = node.cpus // max(len(node.gpus), 1)
        self.kept_cpus, self.gpu_cpus = (0, even) if is_reserved else partition.gpu_cpus(node)
        """A GPU job that names no CPUs gets from the first to the second number for each GPU."""
        self.spare_capacity = self._beyond_kept(self.whole(1, 1)) if self.kept_cpus else []
        self.spare = {it: Profile(SPARE_FLOOR + most, changes) for it, most in self.spare_capacity}
        """The CPUs and memory beyond what is kept for the GPUs, which jobs without GPUs must fit.

        That guides only the search, and must never end a job or break a promise. So these profiles
        count from `SPARE_FLOOR`, and nothing else ever finds them short.
        """

    def is_in(self, partition: str | None) -> bool:
        return partition == self.partition.name or partition in self.node.also_in

    def whole(self, nodes: int, tasks: int) -> Share:
        node = self.node
        return Share(self.name, nodes, tasks, node.cpus, node.memory_mib, self.gpus, node.resources)

    def claims(self, share: Share, out: tuple[Gpu, ...] = ()) -> list[Claim]:
        """`out` are those of the share's GPUs that count as no capacity."""
        if not self.is_shared:
            return [(self.profiles[CPUS], share.nodes * share.cpus)]
        taken = amounts(share)
        claims = [(self.spare[it], n) for it, n in self._beyond_kept(share)] if self.spare else []
        if share.gpu_part and not out:
            claims += self.parts[share.gpus[0]].claims(share.gpu_part)
        for gpu in share.gpus if share.gpu_part else out:
            taken[gpu] -= 1
        counted = ((it, amount) for it, amount in taken.items() if amount or type(it) is str)
        return [(self.profiles[it], amount) for it, amount in counted] + claims

    def _beyond_kept(self, share: Share) -> list[tuple[Resource, int]]:
        cpus = -(-self.kept_cpus * share.gpu_thousandths // WHOLE)
        memory_mib = self.node.memory_mib * cpus // self.node.cpus
        return [(CPUS, max(share.cpus - cpus, 0)), (MEMORY, max(share.memory_mib - memory_mib, 0))]

    def closed_groups(self, share: Share) -> set[int]:
        return self.parts[share.gpus[0]].closed

    def could_hold(self, share: Share) -> bool:
        """Tell whether a stored share fits. The node may have been configured smaller since."""
        return all(amount <= self.capacity.get(it, 0) for it, amount in amounts(share).items())

    def set_down(self, name: str, down: bool) -> None:
        if down == (name in self.down):
            return
        self.down ^= {name}
        for profile, amount in self.claims(self.whole(1, 1)._replace(gpus=self.node.gpus)):
            profile.add(-FOREVER, FOREVER, -amount if down else amount)

    def set_gpus_out(self, out: Iterable[Gpu]) -> bool:
        """Take these GPUs of a shared node out, put the others back, and tell if that is news."""
        before, left = Counter(self.gpus), Counter(self.node.gpus) - Counter(out)
        for kind, parts in self.parts.items():
            if left[kind] == self.capacity[kind]:
                parts.closed.clear()
            self.profiles[kind].add(-FOREVER, FOREVER, left[kind] - before[kind])
        self.gpus = tuple(left.elements()) if left.total() < len(self.node.gpus) else self.node.gpus
        return left != before
