"""The rules of a step's MPI world that real programs cannot show in a fixed order."""

import pytest

from ccs import InvalidInput
from ccs.agent.shepherd.mpi import pmi_wire
from ccs.agent.shepherd.mpi.events import Event
from ccs.agent.shepherd.mpi.frames import FrameReader
from ccs.agent.shepherd.mpi.pmi_server import process_mapping
from ccs.client.mpi_world import World, describe
from ccs.rpc.command_checks import check_step
from ccs.rpc.v1.tasks_pb2 import MpiEvent, RunTasksRequest, StepTask


def initialized(*ranks):
    world = World(describe(["n1", "n2", "n1"]))
    for rank in ranks:
        tell(world, rank, Event.INIT)
    return world


def tell(world, rank, kind, data=b""):
    return world.on_event(rank, MpiEvent(kind=kind, data=data))


def test_the_shepherds_events_are_those_of_the_api():
    assert {f"KIND_{it.name}": it.value for it in Event} == dict(MpiEvent.Kind.items()[1:])


def test_a_fence_keeps_each_nodes_pieces_together():
    world = initialized(0, 1, 2)
    for _ in range(2):
        assert tell(world, 0, Event.DATA, b"a") is None
        assert tell(world, 1, Event.NODE_FENCE, b"X") is None
        assert list(FrameReader().add(tell(world, 0, Event.NODE_FENCE, b"b"))) == [b"abX"]


def test_a_task_that_left_before_the_others_began_ends_the_step_when_they_do():
    world = initialized()
    world.on_exit(1, 0)
    assert world.failure is None
    tell(world, 0, Event.INIT)
    assert world.failure[:2] == (1, 1)


def test_a_rank_that_ends_early_spares_the_others_until_they_wait_for_it():
    world = initialized(0, 1, 2)
    tell(world, 1, Event.FINALIZE)
    world.on_exit(1, 5)
    world.on_exit(2, 0)
    assert world.failure is None
    tell(world, 0, Event.FENCE)
    assert world.failure[:2] == (1, 5)


def test_the_mapping_joins_like_nodes_and_is_left_out_if_it_is_too_long():
    assert process_mapping([0, 0, 1, 1, 2, 0]) == "(vector,(0,2,2),(2,1,1),(0,1,1))"
    assert process_mapping([0, 1] * 200) is None


@pytest.mark.parametrize("version", [1, 2])
def test_a_message_may_arrive_byte_by_byte(version):
    fields, buffer, taken = {"cmd": "put", "value": "a;=b;"}, bytearray(), []
    for byte in pmi_wire.encode(version, fields) * 2:
        buffer.append(byte)
        taken += filter(None, [pmi_wire.take(buffer)])
    assert taken == [(version, fields)] * 2


@pytest.mark.parametrize("data", [b"-1    cmd=x;", b"999999", b"cmd=" + b"x" * 2**16], ids=len)
def test_a_message_without_a_sound_length_is_refused(data):
    with pytest.raises(ValueError, match="PMI"):
        pmi_wire.take(bytearray(data))


@pytest.mark.parametrize("change", [{"name": "short"}, {"places": [0]}, {"nodes": ["n3"]}])
def test_a_world_must_have_a_secret_name_and_match_its_step(change):
    tasks = [StepTask(node="n1"), StepTask(node="n2")]
    step = RunTasksRequest(key="k" * 8, arguments=[b"x"], tasks=tasks, mpi=describe(["n1", "n2"]))
    check_step(step)
    step.mpi.MergeFrom(type(step.mpi)(**change))
    with pytest.raises(InvalidInput, match="An MPI world"):
        check_step(step)
