"""Extension, resizing and cycle stealing."""

from dataclasses import replace

import pytest

from ccs.engine.events import Cancel, Extend, Finished, NodesDown, Resize
from ccs.model.errors import Refused
from ccs.model.history import EventKind
from ccs.model.machine import Node, Partition, Sharing
from ccs.model.states import State
from tests.engine.rig import Rig, island_of, whole_nodes


def most_possible(island, job, duration):
    event = Extend(job.id, duration)
    with pytest.raises(Refused) as refusal:
        island.do(event)
    refusal = island.engine.with_offers(event, refusal.value)
    return [offer.end for offer in refusal.offers]


def test_an_extension_is_refused_with_the_most_that_is_possible(island):
    job = island.submit(nodes=4, time=100)
    island.submit("u2", nodes=4, time=10, not_before=130)
    assert most_possible(island, job, 1900) == [130]
    island.do(Extend(job.id, 130))
    (update,) = island.updates
    assert (job.window, update.limit, update.gone_by) == ((0, 130), 130, 130)
    assert most_possible(island, job, 131) == []


def test_an_extension_pushes_ordinary_jobs_and_slack_but_no_promise():
    island = Rig(whole_nodes(guaranteed_per_user=1))
    first = island.submit(nodes=4, time=100)
    job = island.submit("u2", nodes=4, time=20)
    promised, ordinary = (island.submit(nodes=4, time=10) for _ in range(2))
    island.finish(first, at=10)
    assert most_possible(island, job, 200) == [120]
    island.do(Extend(job.id, 110))
    assert (promised.start, promised.promise, ordinary.start) == (120, 120, 130)


def test_an_extension_does_not_take_a_node_that_is_reserved_by_name(island):
    job = island.submit(on=["n1"], time=100)
    island.reserve(on=["n1"], time=10, at=150)
    assert most_possible(island, job, 200) == [150]


def test_a_reservation_extends_before_and_after_it_begins(island):
    reservation = island.reserve(nodes=4, time=10, at=10)
    island.reserve(nodes=1, time=10, at=50)
    assert most_possible(island, reservation, 100) == [50]
    island.do(Extend(reservation.id, 20))
    island.run_until(15)
    island.do(Extend(reservation.id, 40))
    assert island.submit(time=35, inside=reservation.id).window == (15, 50)


def test_automatic_extension_is_decided_shortly_before_the_limit(island):
    job = island.submit(time=400, extend=400, extensions=2)
    island.run_until(1199)
    told = [(note.at, note.what) for note in island.notes if note.at]
    assert told == [(340, EventKind.EXTENDED), (740, EventKind.EXTENDED), (1140, EventKind.WARNED)]
    assert job.window == (0, 1200)


def test_a_job_without_a_time_goes_on_until_somebody_needs_its_nodes(plain):
    job = plain.submit(nodes=4)
    plain.run_until(8000)
    assert job.window == (0, 10800)
    other = plain.submit("u2", time=10)
    plain.run_until(10200)
    assert job.story[-1].endswith("it cannot be extended.")
    plain.do(Cancel(other.id))
    plain.run_until(10800)
    assert job.window == (0, 14400)


def test_nodes_that_are_given_back_are_replanned_at_once(island):
    job = island.submit(nodes=4, time=100)
    waiting = island.submit(nodes=2, time=10)
    island.do(Resize(job.id, 2))
    assert (island.updates[0].nodes, waiting.nodes) == (["n1", "n2"], ["n3", "n4"])


def test_running_work_grows_only_where_no_promise_is(island):
    job = island.submit(on=["n2"], time=100)
    island.reserve(nodes=2, time=10, at=50)
    with pytest.raises(Refused, match="not free of promises"):
        island.do(Resize(job.id, 3))
    island.do(Resize(job.id, 2))
    assert job.nodes == ["n2", "n1"]


def test_a_node_is_replaced_but_never_the_one_that_runs_the_command(island):
    job = island.submit(nodes=2, time=100)
    island.do(Resize(job.id, 2, frozenset({"n2"})))
    assert job.nodes == ["n1", "n3"]
    with pytest.raises(Refused, match="its command runs there"):
        island.do(Resize(job.id, 2, frozenset({"n1"})))


def test_a_reservation_that_stands_unused_is_released(island):
    reservation = island.reserve(nodes=4, time=1000, release_idle=60)
    island.run_until(50)
    island.submit(time=100, inside=reservation.id)
    island.run_until(1000)
    assert reservation.window == (0, 210)


def test_a_job_that_runs_again_is_planned_anew_after_a_reservation():
    island = Rig(whole_nodes(2))
    reservation = island.reserve(on=["n2"], time=600, at=1800)
    job = island.submit(time=1500, requeue=1)
    island.now = 600
    island.do(NodesDown(("n1",), "lost"))
    assert (reservation.start, job.window) == (1800, (2400, 3900))
    assert not any(note.state.is_final for note in island.notes)


def test_a_background_job_is_gone_before_the_rightful_start():
    island = Rig(whole_nodes(kill_grace=30, launch=1))
    reservation = island.reserve(nodes=4, time=100, at=500)
    background = island.submit(nodes=2, time=3600, background=True)
    island.run_until(469)
    assert (island.stops, island.updates[0].gone_by) == ([(background.id, 1, "")], 499)
    island.finish(background, at=499, exit_code=137)
    island.run_until(600)
    assert (reservation.started, background.attempt, background.started) == (500, 2, 600)


def test_a_background_job_does_not_start_on_a_node_that_it_would_have_to_leave_at_once():
    island = Rig(whole_nodes(kill_grace=30, launch=1))
    island.reserve(on=["n2"], time=100, at=20)
    background = island.submit(exclude=["n1", "n3", "n4"], time=3600, background=True)
    assert (background.attempt, island.stops) == (0, [])


def test_a_background_job_does_not_start_just_before_a_slot_that_has_no_promise():
    island = Rig(whole_nodes(kill_grace=30, launch=1, guaranteed_per_user=0))
    island.reserve(nodes=1, time=20)
    island.submit(nodes=4, time=100)
    island.submit(time=3600, background=True)
    island.cycle(Cancel(island.submit(time=100).id))
    assert (island.starts, island.stops) == ([], [])


def test_background_jobs_change_no_start(island):
    background_jobs = [island.submit(time=3600, background=True) for _ in range(4)]
    job = island.submit(time=10)
    assert (job.start, len(island.stops), len(island.starts)) == (0, 1, 4)
    island.cycle(Finished(island.stops[0].id, 1, exit_code=137))
    assert island.starts[-1].request.id == job.id
    assert sorted(it.state for it in background_jobs) == [State.BLOCKED, *[State.RUNNING] * 3]


def test_a_start_takes_idle_cores_before_borrowed_ones():
    island = Rig(island_of([Node("n1", "main", 4, 400)]))
    island.submit(cpus_per_task=2, background=True)
    assert (island.submit(cpus_per_task=2).placement[0].cores, island.stops) == ((2, 3), [])


@pytest.mark.parametrize("sharing", list(Sharing))
def test_a_reservation_lends_only_if_its_owner_allows(sharing):
    island = Rig(replace(whole_nodes(2), partitions=(Partition("main", sharing),)))
    island.reserve(nodes=1, time=100)
    background = island.submit(nodes=1, time=1000, background=True, not_before=1)
    lender = island.reserve(nodes=1, time=100, lend=True)
    island.run_until(1)
    assert background.nodes == lender.nodes
    island.submit(nodes=1, time=10, inside=lender.id)
    assert island.stops == [(background.id, 1, "")]


def test_a_job_that_ended_before_it_was_told_to_stop_keeps_its_own_outcome(island):
    reservation = island.reserve(nodes=1, time=10)
    job = island.submit(time=5, inside=reservation.id)
    island.now = 20
    island.cycle()
    island.finish(job, ended=3)
    assert (job.state, job.window) == (State.COMPLETED, (0, 3))


def test_a_cancelled_job_is_cancelled_even_if_the_clock_of_its_node_is_behind(island):
    job = island.submit(time=60)
    island.run_until(20)
    island.do(Cancel(job.id))
    island.finish(job, ended=15, exit_code=143, stopped=True)
    assert job.state is State.CANCELLED


def test_an_automatic_extension_takes_what_the_promises_leave(island):
    job = island.submit(nodes=4, time=100, extend=3600)
    island.reserve(nodes=4, time=10, at=500)
    island.run_until(100)
    assert job.window == (0, 500)


def test_a_restartable_background_job_is_warned_before_its_eviction(island):
    island.reserve(nodes=4, time=10, at=500)
    island.submit(time=3600, background=True, restartable=True, warning=100)
    island.run_until(399)
    assert island.signals == []
    island.run_until(400)
    assert (len(island.signals), island.stops) == (1, [])


def test_a_resize_beyond_the_partition_says_so(island):
    with pytest.raises(Refused, match="Partition main does not have 8 more suitable nodes"):
        island.do(Resize(island.submit(time=10).id, 9))
