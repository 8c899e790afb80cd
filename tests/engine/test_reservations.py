import pytest

from ccs.engine.events import Cancel, NodesDown, Submit
from ccs.model.errors import Refused
from ccs.model.machine import Node
from ccs.model.slot import Offer
from ccs.model.states import State
from ccs.model.terms import Terms
from tests.engine.rig import Rig, island_of, whole_nodes


def test_jobs_are_planned_inside_their_reservation(island):
    reservation = island.reserve(nodes=2, time=100, at=50)
    inside = [island.submit(nodes=n, time=30, inside=reservation.id) for n in (2, 1, 1)]
    outside = island.submit(nodes=3, time=60)
    assert [job.start for job in (*inside, outside)] == [50, 80, 80, 150]
    island.run_until(50)
    assert inside[0].nodes == reservation.nodes


def test_jobs_follow_a_variable_reservation_that_moves_up(island):
    first = island.submit(nodes=4, time=100)
    reservation = island.reserve(nodes=2, time=100)
    job = island.submit(time=10, inside=reservation.id)
    assert (reservation.promise, job.start) == (100, 100)
    island.finish(first, at=20)
    assert (reservation.started, job.started) == (20, 20)


def test_windows_are_exact_and_a_job_is_gone_by_the_end():
    island = Rig(whole_nodes(kill_grace=30, launch=1))
    first = island.reserve(nodes=4, time=3600, at=100)
    second = island.reserve(nodes=4, time=3600, at=3700)
    island.submit(time=3600, inside=first.id)
    island.run_until(3700)
    (start,) = island.starts
    assert (start.limit, start.grace) == (3569, 30)
    assert (first.state, first.window, second.started) == (State.COMPLETED, (100, 3700), 3700)


def test_a_job_without_a_time_takes_what_is_left(island):
    reservation = island.reserve(nodes=1, time=100)
    island.now = 40
    with pytest.raises(Refused, match="which leaves this job 1m"):
        island.submit(time=61, inside=reservation.id)
    assert island.submit(inside=reservation.id).window == (40, 100)


def test_a_job_cannot_have_more_than_its_reservation():
    island = Rig(island_of([Node("n1", "main", 8, 800)]))
    island.submit(cpus_per_task=2)
    reservation = island.reserve(cpus_per_task=3, time=100)
    with pytest.raises(Refused, match=f"No node of reservation {reservation.id} has 4 CPUs"):
        island.submit(cpus_per_task=4, inside=reservation.id)
    job = island.submit(cpus_per_task=2, inside=reservation.id)
    assert (job.placement[0].cores, job.size.memory_mib) == ((2, 3), 200)


def test_an_early_release_frees_the_nodes_once_its_jobs_are_gone(island):
    reservation = island.reserve(nodes=4, time=100)
    running, waiting = (island.submit(nodes=4, time=40, inside=reservation.id) for _ in range(2))
    outside = island.submit(nodes=4, time=10)
    island.now = 10
    island.do(Cancel(reservation.id))
    assert (island.stops, waiting.state) == ([(running.id, 1, "")], State.CANCELLED)
    assert outside.state is State.PLANNED
    island.finish(running, at=12, exit_code=143)
    assert (reservation.window, outside.started) == ((0, 12), 12)


def test_only_the_lost_node_of_a_reservation_is_swapped(island):
    reservation = island.reserve(nodes=2, time=100)
    job = island.submit(time=50, inside=reservation.id)
    island.do(NodesDown(("n2",), "lost"))
    assert (reservation.nodes, job.nodes, job.attempt, island.stops) == (
        ["n1", "n3"],
        ["n1"],
        1,
        [],
    )
    assert island.submit(time=10, inside=reservation.id).nodes == ["n3"]


def test_with_no_spare_a_reservation_is_degraded_and_its_owner_told(island):
    reservation = island.reserve(nodes=2, time=100)
    island.submit(nodes=2, time=200)
    job = island.submit(time=50, inside=reservation.id)
    island.do(NodesDown(("n2",), "lost"))
    assert (reservation.nodes, job.state) == (["n1"], State.RUNNING)
    assert reservation.story[-1] == "Goes on with fewer nodes: n2 went down, and no other is free."
    assert island.submit(time=10, inside=reservation.id).start == 50


def test_offers_near_a_fixed_time_are_later_earlier_smaller_and_shorter(island):
    island.reserve(nodes=1, time=100, at=1000)
    assert island.offers(nodes=4, time=200, at=950) == [
        Offer(1100, 1300, 4, 8),
        Offer(800, 1000, 4, 8),
        Offer(950, 1150, 3, 6),
        Offer(950, 1000, 4, 8),
    ]


def test_offers_trade_size_against_start_and_book_nothing(plain):
    plain.submit(nodes=1, time=100)
    plain.submit(nodes=2, time=50)
    offers = plain.offers(nodes=4, time=30)
    assert [(offer.start, offer.node_count) for offer in offers] == [(100, 4), (50, 3), (0, 1)]
    assert plain.submit(nodes=4, time=30).start == 100


def test_what_is_too_large_gets_the_largest_there_is(island):
    assert [offer.node_count for offer in island.offers(nodes=9, time=10)] == [4]
    with pytest.raises(Refused, match="feature"):
        island.offers(features=["arm"])


def test_a_job_that_the_policy_puts_ahead_of_its_reservation_starts_with_it():
    island = Rig(whole_nodes(policy="sjf", guaranteed_per_user=0))
    reservation = island.reserve(nodes=1, at=10, time=1000)
    job = island.submit(inside=reservation.id, time=5)
    island.now = 10
    island.cycle(Submit("u1", Terms(duration=50)), complete=False)
    assert job.started == 10
