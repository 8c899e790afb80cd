"""Describes the config's nodes, with their state and what runs on them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ccs.model.machine import AgentKind, Island, Node, NodeState, Sharing
from ccs.rpc.v1 import island_pb2 as pb
from ccs.store.reader import Reader
from ccs.store.rows import placement_from_json, progress_from_json, slot_from_json, terms_from_json


def describe_nodes(
    island: Island, nodes: Sequence[Node], store: Reader, addresses: Mapping[str, str]
) -> list[pb.Node]:
    """Describe `nodes` for the API. `addresses` maps each host to its agent's address."""
    states = store.nodes(island)
    whole = {it.name for it in island.partitions if it.sharing is Sharing.WHOLE_NODE}
    described = {it.name: _idle(it, states[it.name], it.partition in whole) for it in nodes}
    for each in nodes:
        if each.agent is AgentKind.REMOTE:
            described[each.name].address = addresses.get(each.name, "")
        elif each.agent is AgentKind.LOCAL and island.head.addresses:
            described[each.name].address = island.head.addresses[0]
    gpus = defaultdict[str, set[int]](set)
    for row in store.holding():
        is_inside = terms_from_json(row.terms).inside or progress_from_json(row.progress).host
        places = placement_from_json(row.placement)
        for share, place in zip(slot_from_json(row.slot).shares, places, strict=False):
            for name in described.keys() & place.nodes:
                node = described[name]
                node.request_ids.append(row.id)
                if not is_inside:  # Otherwise its reservation counts already.
                    node.cpus_used += share.cpus
                    node.memory_used_mib += share.memory_mib
                    gpus[name].update(place.gpus)  # Several jobs may share one.
                    node.gpus_used = len(gpus[name])
                    for resource, amount in share.resources:
                        node.resources_used[resource] += amount
    return list(described.values())


def _idle(node: Node, state: NodeState, is_whole: bool) -> pb.Node:
    reason = state.out or (state.gpu_trouble if is_whole else "")
    return pb.Node(
        name=node.name,
        partition=node.partition,
        also_in=sorted(node.also_in),
        up=not reason,
        reason=reason,
        gpus_out=dict(state.gpus_out),
        drained=state.drained is not None,
        silent=state.down is not None,
        deployed=state.deployed or "",
        cpus=node.cpus,
        memory_mib=node.memory_mib,
        gpus=[pb.Gpu(model=gpu.model, memory_mib=gpu.memory_mib) for gpu in node.gpus],
        resources=dict(node.resources),
        resources_used={name: 0 for name, _ in node.resources},
        features=sorted(node.features),
        switch=node.switch or "",
        agent=node.agent,
    )
