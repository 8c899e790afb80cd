from dataclasses import replace

import pytest

from ccs.engine.events import Finished, Hold, NodesDown, NodesUp, Release
from ccs.model.errors import Refused
from ccs.model.states import State
from ccs.model.terms import Array
from tests.engine.rig import Rig, past, whole_nodes

POLICIES = pytest.mark.parametrize("policy", ["fcfs", "sjf", "ljf", "balanced"])


def test_guaranteed_requests_move_up_one_at_a_time():
    island = Rig(whole_nodes(2))
    r1 = island.submit(time=10)
    island.submit(time=5)
    a = island.submit(nodes=2, time=10)
    b = island.submit(nodes=1, time=5)
    island.finish(r1, at=2)
    # Rebuilding in submit order would give a=5 and b=15, and break b's promise of 5.
    assert (a.start, b.start) == (10, 2)
    island.run_until(7)
    assert a.start == 7


@POLICIES
def test_a_stream_of_small_jobs_does_not_starve_a_wide_one(policy):
    island = Rig(whole_nodes(policy=policy), past(600))
    for minute in range(4):
        island.run_until(minute * 60)
        island.submit(time=600)
    wide = island.submit("wide", nodes=4, time=1200)
    told = wide.start
    for minute in range(4, 124):
        island.run_until(minute * 60)
        island.submit(time=600)
    assert wide.started <= told


@POLICIES
def test_200_later_jobs_do_not_move_a_promise(policy):
    island = Rig(whole_nodes(policy=policy))
    island.submit(nodes=4, time=100)
    job = island.submit(nodes=4, time=50)
    for n in range(200):
        island.submit(f"user{n % 5}", nodes=1 + n % 4, time=10 + n % 90)
    assert (job.start, job.promise) == (100, 100)


def test_only_the_oldest_of_each_user_are_promised():
    island = Rig(whole_nodes(guaranteed_per_user=2))
    running = island.submit(nodes=4, time=10)
    held = island.submit(time=10, hold=True)
    flood = island.submit(nodes=4, time=10, array=Array((1, 2, 3)))
    other = island.submit("u2", nodes=4, time=10)
    assert [job.promise for job in (held, *flood, other)] == [None, 10, 20, None, 40]
    island.finish(running, at=10)
    assert flood[2].promise == 30


def test_asking_for_a_promise_buys_no_priority(plain):
    plain.submit(nodes=4, time=10)
    earlier = plain.submit(nodes=4, time=10)
    asking = plain.submit(nodes=4, time=10, guarantee=True)
    assert (earlier.start, earlier.promise, asking.promise) == (10, None, 20)


def test_nobody_may_ask_for_more_promises_than_the_cap():
    island = Rig(whole_nodes(max_guaranteed_per_user=2))
    with pytest.raises(Refused, match="max_guaranteed_per_user"):
        island.submit(guarantee=True, array=Array((1, 2, 3)))


def test_a_fixed_reservation_pushes_ordinary_jobs_back(plain):
    plain.submit(nodes=4, time=10)
    job = plain.submit(nodes=4, time=30)
    fixed = plain.reserve(nodes=2, time=30, at=20)
    assert (fixed.start, job.start, plain.why(job).moved_by) == (20, 50, (fixed.id,))


def test_a_fixed_reservation_is_refused_where_promises_are_in_the_way(island):
    island.submit(nodes=4, time=10)
    job = island.submit(nodes=4, time=30)
    with pytest.raises(
        Refused, match=f"promised until .* \\(request {job.id}\\). Promises are in the way"
    ):
        island.reserve(nodes=2, time=30, at=20)
    assert job.start == 10


def test_a_fixed_reservation_may_push_a_slot_back_as_far_as_its_promise(island):
    first = island.submit(nodes=4, time=100)
    second = island.submit(nodes=4, time=20)
    job = island.submit(nodes=4, time=20)
    island.finish(first, at=10)
    assert (second.start, job.start, job.promise) == (10, 30, 120)
    with pytest.raises(Refused):
        island.reserve(nodes=1, time=91, at=30)
    assert job.start == 30
    island.reserve(nodes=1, time=90, at=30)
    assert (job.start, job.promise) == (120, 120)


def test_holding_gives_the_promise_up(island):
    island.submit(nodes=4, time=10)
    job = island.submit(nodes=4, time=10)
    other = island.submit(nodes=4, time=10)
    island.do(Hold(job.id))
    assert (job.promise, job.start, other.start) == (None, None, 10)
    island.do(Release(job.id))
    assert job.promise == 20


def test_an_alter_that_fits_its_slot_keeps_the_promise(island):
    island.submit(nodes=4, time=10)
    job = island.submit(nodes=4, time=20)
    behind = island.submit(nodes=4, time=10)
    island.alter(job, time=5)
    assert (job.promise, behind.start) == (10, 15)


def test_an_alter_that_does_not_fit_is_admitted_anew(island):
    island.submit(nodes=4, time=10)
    job = island.submit(nodes=4, time=10)
    behind = island.submit(nodes=4, time=10)
    island.alter(job, time=11)
    assert (job.promise, behind.start) == (30, 10)
    assert not any("cannot be kept" in line for line in job.story)


def test_a_refused_alter_changes_nothing(island):
    fixed = island.reserve(nodes=4, time=10, at=10)
    island.reserve(nodes=4, time=10, at=20)
    story = fixed.story
    with pytest.raises(Refused):
        island.alter(fixed, time=11)
    assert (fixed.window, fixed.story) == ((10, 20), story)


def test_a_parent_may_not_grow_past_the_promise_of_its_dependant(island):
    island.submit(nodes=4, time=10)
    parent = island.submit(time=10)
    island.submit(time=10, after=[parent.id])
    with pytest.raises(Refused, match="Hold that first"):
        island.alter(parent, time=11)


def test_a_repair_keeps_the_oldest_promises_and_tells_the_others(island):
    island.submit(nodes=3, time=10)
    older = island.submit(nodes=2, time=20)
    younger = island.submit(nodes=2, time=20)
    wide = island.submit(nodes=4, time=20)
    island.do(NodesDown(("n4",), "lost"))
    assert (older.promise, younger.promise, wide.promise) == (10, 30, None)
    assert "cannot be kept: n4 went down" in younger.story[-1]
    assert wide.reason == "the nodes that it needs are down"
    island.do(NodesUp(("n4",)))
    assert (younger.start, wide.promise) == (10, 30)


def test_a_late_release_is_repaired_and_the_next_job_starts_at_once(island):
    stuck = island.submit(nodes=4, time=10)
    job = island.submit(nodes=4, time=10)
    island.now = 11
    island.cycle()
    assert f"{stuck.id} was late in releasing" in job.story[-1]
    island.now = 12
    island.finish(stuck)
    assert job.started == 12


def test_after_downtime_a_reservation_keeps_its_end_and_a_fixed_job_its_length(island):
    reservation = island.reserve(nodes=2, time=100, at=10)
    job = island.submit(nodes=2, time=30, at=10)
    missed = island.reserve(nodes=2, time=5, at=40)
    later = island.submit(nodes=4, time=10, at=200)
    island.now = 50
    island.restart()
    assert (reservation.window, job.window, later.promise) == ((50, 110), (50, 80), 200)
    assert missed.state is State.FAILED
    assert "the island was down" in job.story[-2]


def test_a_job_that_loses_its_node_runs_again_if_it_asked_to(island):
    once = island.submit(time=10)
    twice = island.submit(time=10, requeue=1)
    island.now = 5
    island.do(NodesDown(("n1", "n2"), "lost"))
    assert (once.state, once.reason) == (State.FAILED, "n[1-2] went down")
    assert (twice.attempt, twice.window, twice.nodes) == (2, (5, 15), ["n3"])
    island.cycle(Finished(twice.id, 1))
    assert twice.state is State.RUNNING


def test_work_goes_on_when_its_nodes_are_configured_larger(island):
    running = island.submit(nodes=4, time=10)
    waiting = island.submit(nodes=2, time=10)
    larger = tuple(replace(node, cpus=8) for node in island.island.nodes)
    island.restart(replace(island.island, nodes=larger))
    assert (running.state, waiting.state, waiting.size.cpus) == (State.RUNNING, State.PLANNED, 16)
    island.restart(replace(island.island, nodes=larger[1:]))
    assert (running.state, waiting.state) == (State.FAILED, State.RUNNING)
