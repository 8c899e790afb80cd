"""An island as its administrator describes it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import Final

from ccs.model.access import Access
from ccs.model.account_tree import AccountNode
from ccs.model.gpu import Gpu as Gpu
from ccs.model.head import Head
from ccs.model.isolation import Isolation
from ccs.model.limits import MAX_DURATION
from ccs.model.operations import Operations
from ccs.model.scripts import Scripts
from ccs.model.time import HOUR, Instant, Seconds


class Sharing(StrEnum):
    SHARED = "shared"
    WHOLE_NODE = "whole-node"


class Topology(StrEnum):
    """Where the nodes of one request must lie. Only whole-node partitions can have a topology."""

    ANY = "any"
    ADJACENT = "adjacent"  # Consecutive, in the order of the config.
    SWITCH = "switch"  # All on one switch.


class AgentKind(StrEnum):
    REMOTE = "remote"
    LOCAL = "local"
    EMULATED = "emulated"


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    partition: str
    cpus: int
    memory_mib: int
    gpus: tuple[Gpu, ...] = ()
    features: frozenset[str] = frozenset()
    switch: str | None = None
    agent: AgentKind = AgentKind.REMOTE
    also_in: frozenset[str] = frozenset()
    """The partitions that overlap the node's own and include this node."""
    resources: tuple[tuple[str, int], ...] = ()
    """What else the site counts on the node, such as local disk, in order of name."""


@dataclass(frozen=True, slots=True)
class NodeState:
    """A node's state. Three causes keep new work off it, and each is cleared in its own way."""

    down: str | None = None
    """Why the node is down. This is cleared when its agent answers."""
    deployed: str | None = None
    drained: str | None = None
    """Why the node is drained. This is cleared when an operator resumes it."""
    unwell: str | None = None
    """Why the node is unwell. This is cleared when it passes its health check."""
    gpus_out: tuple[tuple[int, str], ...] = ()
    """The GPUs that no job may get, each with the cause. The rest of a shared node works on."""

    @property
    def out(self) -> str | None:
        return self.drained or self.down or self.unwell

    @property
    def gpu_trouble(self) -> str:
        return "; ".join(f"GPU {index} {cause}" for index, cause in self.gpus_out)


@dataclass(frozen=True, slots=True)
class Partition:
    name: str
    sharing: Sharing = Sharing.SHARED
    topology: Topology = Topology.ANY
    default_time: Seconds = HOUR
    max_time: Seconds = MAX_DURATION
    priority: int = 0
    within: str | None = None
    """The partition whose nodes, sharing and topology this partition shares."""
    users: frozenset[str] = frozenset()
    accounts: frozenset[str] = frozenset()
    """If any users or accounts are named, only they may use the partition."""
    cpus_per_gpu: int | None = None
    kept_cpus_per_gpu: int | None = None

    @property
    def home(self) -> str:
        return self.within or self.name

    def gpu_cpus(self, node: Node) -> tuple[int, int]:
        """Return how many CPUs are kept for each of a node's GPUs, and how many each comes with.

        By default the GPUs come with all but an eighth, in even numbers so as not to split cores.
        """
        if not node.gpus or self.sharing is not Sharing.SHARED:
            return 0, 0
        even = node.cpus // len(node.gpus)
        most = max(even * 7 // 8, 1)
        most = min(self.cpus_per_gpu or most - most % 2 * (most > 3), even)
        kept = (
            min(max(even // 4, 1), 4) if self.kept_cpus_per_gpu is None else self.kept_cpus_per_gpu
        )
        return min(kept, most) if even > 1 else 0, most


@dataclass(frozen=True, slots=True)
class Qos:
    """A class of service. Its limits are among the island's."""

    name: str
    priority: int = 0
    preemptible: bool = False
    users: frozenset[str] = frozenset()
    accounts: frozenset[str] = frozenset()
    """If any users or accounts are named, only they may use the class."""


@dataclass(frozen=True, slots=True)
class Quota:
    """What an account owns, of the island or of one partition. Others may borrow what is idle."""

    account: str
    partition: str | None = None
    cpus: int | None = None
    gpus: int | None = None


def admits(place: Partition | Qos, user: str, lineage: Iterable[str]) -> bool:
    """`lineage` is the work's account and that account's ancestors."""
    is_open = not (place.users or place.accounts)
    return is_open or user in place.users or not place.accounts.isdisjoint(lineage)


@dataclass(frozen=True, slots=True)
class Deployment:
    """A state that the site's script puts whole nodes into. Without `restore`, they stay in it."""

    name: str
    setup: str
    setup_time: Seconds
    restore: str | None = None
    restore_time: Seconds = 0


@dataclass(frozen=True, slots=True)
class Limit:
    """A limit on matching requests. None counts all of them together, and "*" each separately.

    A named account includes the accounts below it.
    """

    user: str | None = None
    account: str | None = None
    partition: str | None = None

    max_nodes: int | None = None
    max_cpus: int | None = None
    max_gpus: int | None = None
    """The three limits above count what jobs and reservations hold at the same time."""
    max_time: Seconds | None = None
    max_waiting: int | None = None
    max_interactive: int | None = None
    max_promised_cpu_hours: int | None = None
    max_reservations: int | None = None
    max_reservation_cpus: int | None = None
    min_notice: Seconds | None = None
    """The three limits above apply to jobs with a fixed start too."""
    max_running: int | None = None
    max_nodes_per_job: int | None = None
    max_cpus_per_job: int | None = None
    max_gpus_per_job: int | None = None
    qos: str | None = None
    """Like `user`, this selects the requests."""


LIMIT_KEYS: Final = tuple(it.name for it in fields(Limit) if it.name.startswith(("max_", "min_")))
TIME_LIMITS: Final = ("max_time", "min_notice")


@dataclass(frozen=True, slots=True)
class Planning:
    policy: str = "balanced"
    policy_options: dict[str, object] = field(default_factory=dict)
    guaranteed_per_user: int | None = 16
    """How many of a user's oldest waiting jobs get a promise without asking. None means all."""
    max_guaranteed_per_user: int = 64
    """How many waiting requests of a user may have asked for a promise."""
    kill_grace: Seconds = 30
    launch: Seconds = 1
    prolog: Seconds = 0
    epilog: Seconds = 0
    """The time that the site's prolog and epilog may each take."""
    node_timeout: Seconds = 60
    """How long an agent may be away before its nodes count as down."""
    until: Instant | None = None
    """When the island ends. No slot may end later."""

    @property
    def overhead(self) -> Seconds:
        """The time that a job's slot has beyond the job's time limit."""
        return self.prolog + self.launch + self.kill_grace + self.epilog


@dataclass(frozen=True, slots=True)
class Island:
    name: str
    partitions: tuple[Partition, ...]
    nodes: tuple[Node, ...]
    planning: Planning = field(default_factory=Planning)
    limits: tuple[Limit, ...] = ()
    licences: dict[str, int] = field(default_factory=dict)
    deployments: tuple[Deployment, ...] = ()
    head: Head = field(default_factory=Head)
    access: Access = field(default_factory=Access)
    scripts: Scripts = field(default_factory=Scripts)
    isolation: Isolation = field(default_factory=Isolation)
    operations: Operations = field(default_factory=Operations)
    qos: tuple[Qos, ...] = ()
    quotas: tuple[Quota, ...] = ()
    account_tree: dict[str, AccountNode] = field(default_factory=dict)
    """The config has no accounts. The managers add them from the store, by `with_accounts`."""

    def total(self, resource: str, partition: str | None = None) -> int:
        """Count the "cpus" or "gpus" of a partition, or of all nodes."""
        nodes = (it for it in self.nodes if partition in (None, it.partition, *it.also_in))
        return sum(node.cpus if resource == "cpus" else len(node.gpus) for node in nodes)

    def with_accounts(self, tree: dict[str, AccountNode], limits: Iterable[Limit] = ()) -> "Island":
        all_limits = tuple(dict.fromkeys((*self.limits, *limits)))
        return replace(self, account_tree=tree, limits=all_limits)
