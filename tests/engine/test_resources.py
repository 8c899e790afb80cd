"""Resources that a site declares for its nodes, such as local disk."""

import pytest

from ccs.engine.commands import copy_of
from ccs.engine.events import Resize
from ccs.model.errors import Refused
from ccs.model.machine import Node, Partition, Sharing
from ccs.model.states import State
from ccs.store.config_check import spare
from tests.engine.rig import Rig, island_of


def with_scratch(*amounts, sharing=Sharing.SHARED):
    nodes = [
        Node(f"n{number}", "main", 8, 8192, resources=(("scratch", amount),) if amount else ())
        for number, amount in enumerate(amounts, 1)
    ]
    return island_of(nodes, Partition("main", sharing))


def scratch(amount):
    return {("scratch", amount)}


def test_jobs_wait_for_each_other_only_if_the_resource_is_short():
    island = Rig(with_scratch(100))
    first, second, small = (island.submit(time=100, resources=scratch(n)) for n in (60, 60, 40))
    assert [it.start for it in (first, second, small, island.submit(time=100))] == [0, 100, 0, 0]
    assert "scratch" in str(island.why(second))
    island.finish(first, at=30)
    assert second.started == 30


def test_the_amount_is_for_each_node_however_many_tasks_are_on_it():
    island = Rig(with_scratch(0, 100, 100))
    job = island.submit(tasks=16, time=100, resources=scratch(100))
    assert sorted(job.nodes) == ["n2", "n3"]


def test_an_exclusive_job_holds_all_of_the_resource():
    island = Rig(with_scratch(100, 0))
    island.submit(exclusive=True, time=100, resources=scratch(1))
    assert island.submit(time=100, resources=scratch(1)).start == 100


def test_jobs_in_a_reservation_divide_what_it_has_booked():
    island = Rig(with_scratch(100))
    reservation = island.reserve(tasks=4, time=1000, resources=scratch(50))
    inside = [island.submit(time=100, inside=reservation.id, resources=scratch(30)) for _ in "ab"]
    outside = [island.submit(time=100, resources=scratch(n)) for n in (50, 51)]
    assert [it.start for it in (*inside, *outside)] == [0, 100, 0, 1000]
    with pytest.raises(Refused, match="51 of scratch: the most is 50"):
        island.submit(time=100, inside=reservation.id, resources=scratch(51))


def test_a_reservation_of_whole_nodes_has_all_of_their_resources():
    island = Rig(with_scratch(100))
    reservation = island.reserve(nodes=1, time=1000)
    assert island.submit(time=100, inside=reservation.id, resources=scratch(100)).start == 0


def test_in_a_whole_node_partition_the_resource_picks_the_nodes():
    island = Rig(with_scratch(0, 50, 100, sharing=Sharing.WHOLE_NODE))
    jobs = [island.submit(time=100, resources=scratch(n)) for n in (60, 60, 10)]
    assert [(it.start, it.nodes) for it in jobs[::2]] == [(0, ["n3"]), (0, ["n2"])]
    assert jobs[1].start == 100


def test_what_is_held_and_promised_survives_a_restart():
    island = Rig(with_scratch(100))
    jobs = [island.submit(time=100, resources=scratch(60)) for _ in "ab"]
    island.restart()
    jobs.append(island.submit(time=100, resources=scratch(60)))
    assert [it.start for it in jobs] == [0, 100, 200]


def test_a_job_grows_only_onto_nodes_that_have_the_resource_free():
    island = Rig(with_scratch(100, 0, 100, 100))
    job = island.submit(nodes=1, time=100, resources=scratch(60))
    other = island.submit(time=100, resources=scratch(60))
    island.do(Resize(job.id, nodes=2))
    assert {*job.nodes, *other.nodes} == {"n1", "n3", "n4"}
    with pytest.raises(Refused):
        island.do(Resize(job.id, nodes=3))
    waiting = island.submit(time=100, resources=scratch(60))
    assert waiting.start == 100
    island.do(Resize(job.id, nodes=1))
    assert waiting.state is State.RUNNING


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({("disk", 1)}, "no resource 'disk'. It has scratch"),
        ({("memory", 1)}, "no resource 'memory'"),
        (scratch(101), "has 101 of scratch: the most is 100"),
    ],
)
def test_what_no_node_has_is_refused(asked, message):
    island = Rig(with_scratch(100, 50))
    with pytest.raises(Refused, match=message):
        island.submit(resources=asked)
    with pytest.raises(Refused, match=message):
        island.alter(island.submit(hold=True), resources=asked)


@pytest.mark.parametrize("sharing", Sharing)
def test_a_new_config_may_take_away_only_what_running_work_has_not_asked_for(sharing):
    island = Rig(with_scratch(100, sharing=sharing))
    job = island.submit(time=100, resources=scratch(60))
    for amount in (59, 0):
        with pytest.raises(Refused, match="changes n1, which would end what runs there: 1"):
            spare([copy_of(island.store[job.id])], with_scratch(amount, sharing=sharing))
    for amount in (200, 60):
        spare([copy_of(island.store[job.id])], with_scratch(amount, sharing=sharing))
        island.restart(with_scratch(amount, sharing=sharing))
        assert (job.state, job.attempt) == (State.RUNNING, 1)


def test_a_resource_that_is_declared_under_an_exclusive_job_is_not_given_to_others():
    island = Rig(with_scratch(0))
    job = island.submit(exclusive=True, time=100)
    island.restart(with_scratch(100))
    assert (job.state, island.submit(resources=scratch(1)).start) == (State.RUNNING, 100)


def test_a_waiting_job_is_blocked_while_its_resource_is_not_in_the_config():
    island = Rig(with_scratch(100))
    job = island.submit(time=100, not_before=500, resources=scratch(60))
    island.restart(with_scratch(0))
    assert job.state is State.BLOCKED
    island.restart(with_scratch(100))
    assert job.start == 500
