"""Drained nodes, health checks, prologs and epilogs, and an island that ends."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from ccs.engine.events import (
    Checked,
    Drain,
    Extend,
    Finished,
    NodesDown,
    NodesUp,
    Outcome,
    Requeue,
    Resume,
)
from ccs.model.errors import DoesNotFit, InvalidInput, Refused
from ccs.model.machine import Node
from ccs.model.slot import nodes_of
from ccs.model.states import State
from tests.engine import test_invariants, test_invariants_advanced
from tests.engine.rig import Rig, island_of, whole_nodes
from tests.engine.test_invariants import NAMES, PICK, choose


def test_work_on_a_drained_node_runs_to_its_end_and_nothing_follows_it(island):
    running = island.submit(nodes=2, time=60)
    island.do(Drain(("n1",), "disk errors"))
    beside, behind, wide = (island.submit(nodes=n, time=30) for n in (2, 3, 4))
    assert (running.state, beside.start, behind.start) == (State.RUNNING, 0, 60)
    assert wide.state is State.BLOCKED
    island.restart()
    island.finish(running, at=40)
    assert behind.nodes == ["n2", "n3", "n4"]
    island.do(Resume(("n1",)))
    assert wide.start == 70


def test_a_job_without_a_time_limit_goes_on_when_all_its_nodes_are_drained(island):
    job = island.submit(nodes=1)
    island.do(Drain(("n1",), "disk errors"))
    island.run_until(3600)
    assert (job.state, job.duration) == (State.RUNNING, 7200)


def test_a_drained_shared_node_takes_nothing_beside_its_jobs():
    island = Rig(island_of([Node("n1", "main", 4, 8)]))
    island.submit(time=60)
    island.do(Drain(("n1",), "reboot"))
    late = island.submit(time=60)
    assert late.state is State.BLOCKED
    island.do(Resume(("n1",)))
    assert late.start == 0


def test_draining_repairs_a_promise_and_says_why(island):
    island.submit(nodes=2, time=60)
    island.submit(nodes=2, time=30)
    promised = island.submit(nodes=2, time=10)
    island.do(Drain(("n4",), "fan"))
    assert promised.promise == 60
    assert "n4 was drained (fan)" in promised.story[-1]


def test_a_draining_node_that_falls_silent_loses_its_job_and_stays_drained(island):
    job = island.submit(nodes=1, time=60)
    island.do(Drain(("n1",), "fan"))
    island.do(NodesDown(("n1",), "silent"))
    assert (job.state, job.current.failure) == (State.FAILED, "node-lost")
    island.do(NodesUp(("n1",)))
    assert island.engine.plan.down == {"n1"}


def test_a_job_that_loses_its_first_node_holds_the_others_until_its_tasks_there_are_gone(island):
    job, waiting = island.submit(nodes=4, time=60), island.submit(nodes=3, time=10)
    island.do(NodesDown(("n1",), "silent"))
    assert (job.state, island.updates[-1].nodes) == (State.RUNNING, ["n2", "n3", "n4"])
    island.finish(job, at=2)
    assert (job.state, waiting.start) == (State.FAILED, 2)


def test_down_ends_work_at_once_and_it_runs_again_if_it_asked_to(island):
    job = island.submit(nodes=1, time=60, requeue=1)
    island.do(Drain(("n1",), "it overheats", now=True))
    assert (job.attempt, job.nodes) == (2, ["n2"])


@pytest.mark.parametrize("event", [Drain(("n9",), "x"), Drain(("n1",), " "), Resume(("n9",))])
def test_a_drain_needs_a_known_node_and_a_reason(island, event):
    with pytest.raises(InvalidInput):
        island.do(event)


def test_a_node_that_fails_its_health_check_comes_back_when_it_passes(island):
    island.do(Checked("n1", "/scratch is full"))
    wide = island.submit(nodes=4, time=10)
    with pytest.raises(Refused, match="health check"):
        island.do(Resume(("n1",)))
    island.do(Checked("n1", None))
    assert wide.start == 0


def test_a_failed_prolog_drains_the_node_and_costs_the_job_no_try(island):
    job = island.submit(nodes=1, time=60)
    island.finish(job, outcome=Outcome.UNFIT, unfit=(("n1", "its prolog failed"),))
    assert (job.attempt, job.nodes, job.losses) == (2, ["n2"], 0)
    assert island.nodes["n1"].drained == "its prolog failed"


def test_a_reservation_swaps_a_drained_node_once_its_job_there_has_ended(island):
    reservation = island.reserve(nodes=2, time=100)
    job = island.submit(nodes=1, time=50, inside=reservation.id)
    island.do(Drain(("n1",), "fan"))
    assert reservation.nodes == ["n1", "n2"]
    island.finish(job, at=10)
    assert sorted(reservation.nodes) == ["n2", "n3"]


def test_a_job_that_a_full_spool_has_barred_runs_on_its_reservations_next_node(island):
    reservation = island.reserve(nodes=1, time=100)
    job = island.submit(nodes=1, time=50, inside=reservation.id)
    island.cycle(Finished(job.id, 1, Outcome.UNFIT, None), Checked("n1", "its spool is full"))
    assert (job.state, job.nodes, job.losses) == (State.RUNNING, ["n2"], 0)


def test_a_slot_has_room_for_the_prolog_and_the_epilog():
    island = Rig(whole_nodes(1, prolog=10, epilog=10, kill_grace=5))
    island.submit(nodes=1, time=60)
    assert island.submit(nodes=1, time=60).promise == 85
    assert island.starts[0].gone_by == 75


def test_a_requeued_job_keeps_its_id_and_a_repeat_of_the_order_is_harmless(island):
    job = island.submit(nodes=1, time=60)
    island.do(Requeue(job.id, attempt=1))
    island.finish(job, at=5, exit_code=143)
    island.do(Requeue(job.id, attempt=1))
    assert (job.state, job.attempt, job.stopping, job.window) == (State.RUNNING, 2, None, (5, 65))


def test_nothing_is_planned_or_extended_beyond_the_end_of_the_island():
    island = Rig(whole_nodes(1, until=100))
    with pytest.raises(DoesNotFit, match="The island ends"):
        island.submit(nodes=1, time=101)
    first, second = island.submit(nodes=1, time=60), island.submit(nodes=1, time=60)
    assert second.state is State.BLOCKED
    assert "the island ends" in second.reason
    with pytest.raises(DoesNotFit, match="the island ends"):
        island.do(Extend(first.id, 101))
    island.finish(first, at=30)
    assert second.start == 30


class DrainingHistories(test_invariants_advanced.AdvancedHistories):
    @rule(name=NAMES, how=st.sampled_from(["drain", "down", "check"]), flush=st.booleans())
    def node_is_taken_out(self, name, how, flush):
        event = Checked(name, "ill") if how == "check" else Drain((name,), "why", how == "down")
        self.queue(event, flush)

    @rule(flush=st.booleans())
    def nodes_are_brought_back(self, flush):
        for name, state in self.plan.nodes.items():
            self.events += [Checked(name, None), *[Resume((name,))] * bool(state.drained)]
        if flush:
            self.step()

    @precondition(lambda self: self.rig.running_jobs())
    @rule(pick=PICK, unfit=st.booleans(), flush=st.booleans())
    def job_has_to_begin_again(self, pick, unfit, flush):
        job = choose(self.rig.running_jobs(), pick)
        why = ((nodes_of(job.placement)[-1], "prolog"),)
        failed = Finished(job.id, job.attempt, Outcome.UNFIT, None, unfit=why)
        self.queue(failed if unfit else Requeue(job.id), flush)

    def step(self, fault=False):
        harmful = any(
            isinstance(event, Drain | Checked | Requeue) or getattr(event, "unfit", ())
            for event in self.events
        )
        draining = any(self.plan.down & set(nodes_of(r.placement)) for r in self.plan.running())
        return super().step(fault or harmful or draining)

    def check_hardware(self, job):
        """A reservation goes on using a drained node until that is idle."""
        if not (job.within and self.plan.down & set(nodes_of(job.placement))):
            super().check_hardware(job)

    def teardown(self):
        if hasattr(self, "rig"):
            self.step()
            self.nodes_are_brought_back(True)
        super().teardown()


TestDrainingHistories = pytest.mark.slow(DrainingHistories.TestCase)
TestDrainingHistories.settings = settings(
    test_invariants.SETTINGS, max_examples=test_invariants.SETTINGS.max_examples // 2
)
