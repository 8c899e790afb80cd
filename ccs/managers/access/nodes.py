"""The config's nodes, with their state and what runs on them."""

from collections.abc import Sequence

from ccs.model.machine import Island, Node
from ccs.model.states import State
from ccs.rpc.v1 import island_pb2 as pb
from ccs.store.reader import Reader
from ccs.store.rows import placement_from_json, slot_from_json, terms_from_json


def describe_nodes(island: Island, nodes: Sequence[Node], store: Reader) -> list[pb.Node]:
    down = store.down(island)
    described = {node.name: _idle(node, down.get(node.name)) for node in nodes}
    for row in store.requests(states=[State.RUNNING]):
        is_inside = terms_from_json(row.terms).inside is not None
        places = placement_from_json(row.placement)
        for share, place in zip(slot_from_json(row.slot).shares, places, strict=True):
            for name in described.keys() & place.nodes:
                node = described[name]
                node.request_ids.append(row.id)
                if not is_inside:  # Its reservation has counted it.
                    node.cpus_used += share.cpus
                    node.memory_used_mib += share.memory_mib
                    node.gpus_used += len(share.gpus)
    return list(described.values())


def _idle(node: Node, why_down: str | None) -> pb.Node:
    return pb.Node(
        name=node.name,
        partition=node.partition,
        up=why_down is None,
        reason=why_down or "",
        cpus=node.cpus,
        memory_mib=node.memory_mib,
        gpus=[pb.Gpu(model=gpu.model, memory_mib=gpu.memory_mib) for gpu in node.gpus],
        features=sorted(node.features),
        switch=node.switch or "",
        agent=node.agent,
    )
