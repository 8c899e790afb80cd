"""The paper's loop, in the cases that counts cannot see."""

import pytest

from ccs.engine import negotiation
from ccs.engine.events import NodesDown, Submit
from ccs.mapper import sketch
from ccs.model.errors import Refused
from ccs.model.machine import Topology
from ccs.model.schedule import Booking, Conflict, Verdict
from ccs.model.states import State
from ccs.model.terms import Array, ResourceRequest, Terms
from tests.engine.rig import Rig, whole_nodes


def conflicts(island):
    return [(c.id, c.alternative) for verdict in island.verdicts for c in verdict.conflicts]


def test_a_job_waits_for_its_named_node_although_others_are_free():
    island = Rig(whole_nodes())
    reservation = island.reserve(on=["n1"], time=100, at=10)
    job = island.submit(on=["n1"], time=50)
    assert (conflicts(island), job.promise) == ([(job.id, 110)], 110)
    why = island.why(job)
    assert "n1 is taken until" in why.text
    assert why.blockers == (reservation.id,)


def test_a_fixed_time_accepts_no_alternative_but_gets_it_as_an_offer():
    island = Rig(whole_nodes())
    island.reserve(on=["n1"], time=100, at=10)
    with pytest.raises(Refused, match="n1 is taken until"):
        island.reserve(on=["n1"], time=50, at=20)
    assert island.offers(on=["n1"], time=50, at=20)[0].start == 110


def test_other_jobs_keep_off_a_node_that_is_reserved_by_name():
    island = Rig(whole_nodes())
    reservation = island.reserve(on=["n1"], time=100, at=10)
    assert island.submit(nodes=3, time=50).nodes == ["n2", "n3", "n4"]
    island.run_until(10)
    assert reservation.nodes == ["n1"]


def test_those_that_do_not_care_make_way_for_one_that_does():
    island = Rig(whole_nodes())
    island.reserve(on=["n4"], time=10, at=500)
    anywhere = island.reserve(nodes=2, time=100, at=10)
    assert anywhere.nodes == ["n1", "n2"]
    named = island.reserve(on=["n1"], time=100, at=10)
    island.run_until(10)
    assert (named.nodes, "n1" in anywhere.nodes, conflicts(island)) == (["n1"], False, [])


def test_nodes_are_picked_late_while_counts_are_proof():
    island = Rig(whole_nodes())
    assert island.reserve(nodes=2, time=100, at=10).nodes == []


@pytest.mark.parametrize("topology", [Topology.ADJACENT, Topology.SWITCH])
def test_two_free_nodes_are_not_enough_if_they_lie_apart(topology):
    island = Rig(whole_nodes(topology=topology))
    jobs = [island.submit(on=[node], time=time) for node, time in (("n2", 100), ("n3", 60))]
    pair = island.submit(nodes=2, time=10)
    assert (conflicts(island), pair.promise) == ([(pair.id, 60)], 60)
    island.finish(jobs[0], at=20)
    assert (pair.started, pair.nodes) == (20, ["n1", "n2"])


def test_a_job_wider_than_any_switch_is_refused():
    with pytest.raises(Refused, match="on one switch"):
        Rig(whole_nodes(topology=Topology.SWITCH)).submit(nodes=3)


def test_a_lost_node_displaces_the_pins_on_it():
    island = Rig(whole_nodes(topology=Topology.ADJACENT))
    pair = island.reserve(nodes=2, time=10, at=50)
    island.do(NodesDown(("n2",), "lost"))
    assert (pair.promise, pair.nodes) == (50, ["n3", "n4"])


def test_if_the_loop_runs_out_verified_slots_stand_and_only_new_ones_are_refused():
    island = Rig(whole_nodes())
    island.submit(nodes=4, time=10)
    promised = island.submit(nodes=4, time=10)
    rounds = []

    def never_content(schedule):
        rounds.append(schedule)
        return Verdict(
            conflicts=[Conflict(b.id, b.slot.start + 1, "no", ()) for b in schedule.bookings]
        )

    island.engine._verify = never_content
    fixed, ordinary = island.cycle(
        Submit("u1", Terms(ResourceRequest(nodes=1), 10, at=500)),
        Submit("u1", Terms(ResourceRequest(nodes=1), 10)),
    ).answers
    assert isinstance(fixed, Refused)
    assert len(rounds) <= negotiation._MOST_ROUNDS + 1
    assert (promised.start, promised.promise) == (10, 10)
    assert (island.store[ordinary].state, island.store[ordinary].promise) == (State.PLANNED, None)


def test_a_sketch_gives_every_slot_nodes_of_its_own():
    island = Rig(whole_nodes(guaranteed_per_user=0))
    for nodes, time in ((3, 20), (2, 30), (1, 40), (1, 10)):
        island.submit(nodes=nodes, time=time)
    requests = island.engine.plan.requests.values()
    bookings = [Booking.of(r, r.slot, r.state is State.RUNNING, r.placement) for r in requests]
    assert sketch(island.island, bookings, ()) == {
        1: [("n1", "n2", "n3")],
        2: [("n1", "n2")],
        3: [("n4",)],
        4: [("n3",)],
    }


def test_many_jobs_for_one_node_leave_the_others_free():
    island = Rig(whole_nodes())
    jobs = island.submit(on=["n1"], time=10, array=Array(tuple(range(200))))
    assert (jobs[-1].start, island.submit(nodes=3, time=60).start) == (1990, 0)
