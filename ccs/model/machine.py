"""An island as its administrator describes it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from ccs.model.limits import MAX_DURATION
from ccs.model.time import HOUR, Seconds


class Sharing(StrEnum):
    SHARED = "shared"
    WHOLE_NODE = "whole-node"


class Topology(StrEnum):
    """Where the nodes of one request must lie. Only whole-node partitions can ask for it."""

    ANY = "any"
    ADJACENT = "adjacent"  # Consecutive, in the order of the config.
    SWITCH = "switch"  # All on one switch.


class AgentKind(StrEnum):
    REMOTE = "remote"
    LOCAL = "local"
    EMULATED = "emulated"


class Gpu(NamedTuple):
    model: str
    memory_mib: int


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


@dataclass(frozen=True, slots=True)
class Partition:
    name: str
    sharing: Sharing = Sharing.SHARED
    topology: Topology = Topology.ANY
    default_time: Seconds = HOUR
    max_time: Seconds = MAX_DURATION


@dataclass(frozen=True, slots=True)
class Planning:
    policy: str = "fcfs"
    policy_options: dict[str, object] = field(default_factory=dict)
    guaranteed_per_user: int | None = 16
    """How many of a user's oldest waiting jobs get a promise without asking. None is all."""
    max_guaranteed_per_user: int = 64
    """How many waiting requests of a user may have asked for a promise."""
    kill_grace: Seconds = 30
    launch: Seconds = 1
    node_timeout: Seconds = 60
    """How long an agent may be away before its nodes count as down."""

    @property
    def overhead(self) -> Seconds:
        """What a job's slot has beyond its time limit."""
        return self.launch + self.kill_grace


@dataclass(frozen=True, slots=True)
class Island:
    name: str
    partitions: tuple[Partition, ...]
    nodes: tuple[Node, ...]
    planning: Planning = field(default_factory=Planning)
