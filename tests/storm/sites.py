"""The islands that a seed chooses from. They are small, so that requests compete."""

from ccs.config.policy_loader import POLICIES
from ccs.model.machine import (
    Deployment,
    Gpu,
    Island,
    Limit,
    Node,
    Partition,
    Planning,
    Qos,
    Quota,
    Sharing,
    Topology,
)

NAMES = ("n1", "n2", "n3", "n4")
NODE_TIMEOUT = 16

_GPU = Gpu("a", 16)
_ALIKE = tuple(Node(name, "main", 2, 8, switch=f"s{i // 2}") for i, name in enumerate(NAMES))
_MIXED = (
    Node("n1", "main", 4, 8, (_GPU, _GPU)),
    Node("n2", "main", 2, 8),
    Node("n3", "main", 2, 8),
    Node("n4", "main", 3, 7, (_GPU,)),
)
_MACHINES = (
    (_ALIKE, Sharing.WHOLE_NODE, Topology.ANY),
    (_ALIKE, Sharing.WHOLE_NODE, Topology.ADJACENT),
    (_ALIKE, Sharing.WHOLE_NODE, Topology.SWITCH),
    (_MIXED, Sharing.WHOLE_NODE, Topology.ANY),
    (_MIXED, Sharing.SHARED, Topology.ANY),
    (_MIXED, Sharing.SHARED, Topology.ANY),
)


def choose_island(random):
    nodes, sharing, topology = random.choice(_MACHINES)
    planning = Planning(
        policy=random.choice(list(POLICIES)),
        guaranteed_per_user=random.choice([0, 1, 16, None]),
        kill_grace=random.choice([0, 2]),
        launch=random.choice([0, 1, 1]),
        node_timeout=NODE_TIMEOUT,
    )
    return Island(
        "storm",
        (Partition("main", sharing, topology, default_time=8, max_time=60),),
        nodes,
        planning,
        limits=(Limit(user="bob", max_cpus=9),),
        qos=(Qos("low", -1, preemptible=True), Qos("high", 3)),
        quotas=random.choice([(), (Quota("lab", cpus=2),)]),
        licences={"matlab": 1},
        deployments=(Deployment("kept", "/up", 2), Deployment("restored", "/up", 2, "/down", 1)),
    )


def describe(island):
    partition, planning = island.partitions[0], island.planning
    return (
        f"{'like' if island.nodes is _ALIKE else 'mixed'} nodes, {partition.sharing}, "
        f"topology {partition.topology}, policy {planning.policy}, "
        f"guaranteed_per_user {planning.guaranteed_per_user}, "
        f"kill_grace {planning.kill_grace}, launch {planning.launch}"
    )
