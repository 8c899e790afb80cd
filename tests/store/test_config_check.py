"""Which changes of a config running work can live with."""

from dataclasses import replace

import pytest

from ccs.engine.commands import copy_of
from ccs.model.errors import Refused
from ccs.model.machine import Gpu, Node, Partition, Sharing
from ccs.model.states import State
from ccs.store.config_check import spare
from tests.engine.rig import Rig, island_of, whole_nodes

NODE = Node("n1", "main", 4, 4000, (Gpu("a100", 80),))


def running(rig):
    return [copy_of(it) for it in rig.store.values() if it.state is State.RUNNING]


@pytest.fixture
def shared():
    rig = Rig(island_of([NODE]))
    rig.submit(gpus=1, cpus_per_task=1, memory_mib=100)
    rig.submit(memory_mib=100)
    return running(rig)


@pytest.mark.parametrize(
    ("island", "ids"),
    [
        (island_of([replace(NODE, name="n2")]), "1 and 2"),
        (island_of([replace(NODE, cpus=1)]), "1 and 2"),
        (island_of([replace(NODE, gpus=(Gpu("h100", 80),))]), "1"),
        (island_of([replace(NODE, partition="other")], Partition("other")), "1 and 2"),
        (island_of([NODE], Partition("main", Sharing.WHOLE_NODE)), "1 and 2"),
    ],
    ids=["gone", "small", "other GPU", "partition", "sharing"],
)
def test_a_change_under_running_work_is_refused(shared, island, ids):
    with pytest.raises(Refused, match=rf"changes n1, which would end what runs there: {ids}\."):
        spare(shared, island)


def test_idle_nodes_and_idle_parts_of_a_node_may_go(shared):
    assert spare(shared, island_of([replace(NODE, cpus=2, memory_mib=200)])) is None


def test_whole_nodes_may_grow_under_a_reservation_and_its_job():
    rig = Rig(island := whole_nodes(2))
    rig.submit(inside=rig.reserve(nodes=2, time=100).id, time=10)
    larger = tuple(replace(node, memory_mib=4096) for node in island.nodes)
    assert len(running(rig)) == 2
    spare(running(rig), replace(island, nodes=larger))
    with pytest.raises(Refused, match="changes n2, "):
        spare(running(rig), replace(island, nodes=island.nodes[:1]))
