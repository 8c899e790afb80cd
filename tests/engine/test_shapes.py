"""Diffuse requests, negotiation and restart: requests that would take more than one shape."""

import pytest

from ccs.engine.events import Confirm, Outcome
from ccs.model.errors import InvalidInput, Refused
from ccs.model.machine import Gpu, Node
from ccs.model.states import State
from ccs.model.terms import Dimension, Prefer, Range, Terms
from tests.engine.rig import Rig, island_of, whole_nodes, with_options

UP_TO_MAX = {"nodes": 1, "range": Range(Dimension.NODES)}


@pytest.mark.parametrize(
    ("options", "start", "nodes", "duration"),
    [
        ({"time": 60}, 0, 1, 60),
        ({"time": 60, "prefer": Prefer.LARGEST}, 100, 4, 60),
        ({"work": 80}, 0, 1, 80),
        ({"work": 800}, 100, 4, 200),
        ({"work": 800, "prefer": Prefer.SOONEST}, 0, 1, 800),
        ({"work": 800, "efficiency": 0.8}, 100, 4, 313),
        ({"work": 800, "efficiency": 0.5}, 0, 1, 800),
    ],
)
def test_the_preference_decides_between_sooner_and_wider(island, options, start, nodes, duration):
    island.submit(nodes=3, time=100)
    job = island.submit(**UP_TO_MAX, **options)
    assert (job.start, job.size.nodes, job.duration) == (start, nodes, duration)


@pytest.mark.parametrize(
    ("least", "range", "nodes"),
    [
        (1, Range(Dimension.NODES), 997),
        (1, Range(Dimension.NODES, 500), 500),
        (5, Range(Dimension.NODES, step=10), 995),
        (2, Range(Dimension.NODES, powers_of_two=True), 512),
    ],
)
def test_a_range_takes_the_most_that_its_steps_allow(least, range, nodes):
    island = Rig(whole_nodes(1000))
    island.submit(nodes=3, time=100)
    assert island.submit(nodes=least, range=range, time=10).size.nodes == nodes


def test_a_range_of_durations_takes_the_longest_that_fits(island):
    island.reserve(nodes=4, time=10, at=500)
    assert island.submit(time=60, longest=3600).window == (0, 500)


def test_a_promised_shape_changes_only_for_the_better(island):
    short = island.submit(nodes=2, time=50)
    long = island.submit(nodes=2, time=100)
    job = island.submit(nodes=2, range=Range(Dimension.NODES), time=10, not_before=50)
    assert (job.start, job.size.nodes) == (50, 2)
    island.finish(long, at=5)
    assert (job.start, job.size.nodes, short.state) == (50, 4, State.RUNNING)


def test_a_shape_does_not_grow_past_the_promise_of_a_dependant(island):
    blocker = island.reserve(nodes=4, time=10, at=50)
    parent = island.submit(time=10, longest=100, not_before=20)
    child = island.submit(time=10, after=[parent.id])
    island.alter(blocker, at=500)
    assert (parent.window, child.start) == ((20, 60), 60)


def test_a_range_with_a_fixed_start_is_chosen_for_that_time(island):
    island.reserve(nodes=1, time=100, at=10)
    assert island.reserve(**UP_TO_MAX, time=10, at=20).size.nodes == 3


def test_a_range_whose_ends_are_swapped_is_refused(island):
    with pytest.raises(InvalidInput, match="must run upwards"):
        island.submit(nodes=4, range=Range(Dimension.NODES, 2))


def test_offers_for_a_range_are_its_trade_offs(island):
    island.submit(nodes=1, time=100)
    island.submit(nodes=2, time=50)
    offers = island.offers(**UP_TO_MAX, work=120)
    shapes = [(offer.start, offer.end, offer.node_count) for offer in offers]
    assert shapes == [(50, 90, 3), (100, 130, 4), (0, 120, 1)]


def test_intervals_hold_every_start_that_can_be_had(island):
    island.reserve(nodes=4, time=10, at=30)
    island.reserve(nodes=3, time=10, at=45)
    island.reserve(nodes=1, time=10, at=70)
    offers = island.engine.start_intervals("u1", with_options(Terms(), nodes=2, time=10), 90)
    assert [(offer.start, offer.latest_start) for offer in offers] == [(0, 20), (55, 90)]


def test_a_held_offer_lapses_by_itself_across_a_restart(island):
    hold = island.reserve(nodes=4, time=100, at=50, tentative=20)
    job = island.submit(nodes=4, time=60)
    assert (hold.shown_state, job.start) == (State.TENTATIVE, 150)
    island.restart()
    island.run_until(20)
    assert (hold.state, job.started) == (State.CANCELLED, 20)
    with pytest.raises(Refused, match="has lapsed"):
        island.do(Confirm(hold.id))


def test_a_tentative_job_starts_only_once_it_is_confirmed(island):
    job = island.submit(time=10, tentative=60)
    island.run_until(30)
    assert job.shown_state is State.TENTATIVE
    island.do(Confirm(job.id))
    assert job.started == 30


def test_a_restartable_job_fills_the_gaps_that_are_long_enough(island):
    for at in (30, 45, 100):
        island.reserve(nodes=4, time=10, at=at)
    job = island.submit(nodes=4, time=100, restartable=True, min_slice=20)
    island.run_until(1000)
    pieces = [start.limit for start in island.starts]
    assert (pieces, job.attempt, job.window) == ([30, 45, 25], 3, (110, 135))
    assert (job.state, job.reason) == (State.TIMEOUT, "it has used up its time")
    assert [notice.attempt.number for notice in island.signals] == [1, 2, 3]


@pytest.mark.parametrize(
    ("at", "how", "state"),
    [
        (10, {"exit_code": 1}, State.FAILED),
        (28, {"exit_code": 1}, State.PLANNED),
        (28, {"exit_code": 0}, State.COMPLETED),
        (30, {"outcome": Outcome.TIMED_OUT}, State.PLANNED),
    ],
)
def test_only_a_piece_that_was_warned_asks_for_another(island, at, how, state):
    island.reserve(nodes=4, time=10, at=30)
    job = island.submit(time=100, restartable=True, min_slice=20)
    island.finish(job, at=at, **how)
    assert job.state is state


def test_an_altered_range_that_keeps_its_nodes_keeps_its_size(island):
    job = island.submit(nodes=1, range=Range(Dimension.NODES), work=400, not_before=50)
    island.alter(job, efficiency=0.5, prefer=Prefer.LARGEST)
    assert (job.size.nodes, job.duration) == (4, 400)


def test_a_range_of_gpus_gets_the_most_that_can_be_divided_among_the_nodes():
    island = Rig(island_of([Node(f"n{n}", "main", 4, 4, (Gpu("a", 1),) * 4) for n in range(40)]))
    assert island.submit(gpus=1, range=Range(Dimension.GPUS, 127), time=60).size.gpus == 124
