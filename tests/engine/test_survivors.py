"""A job on a node that is cut off counts as failed, but may still run."""

import pytest

from ccs.engine.events import Drain, NodesDown, NodesUp
from ccs.model.states import State
from ccs.model.terms import Array
from ccs.model.time import DAY


def cut_off(island, job):
    island.run_until(10)
    island.do(NodesDown(tuple(job.nodes), "its agent does not answer"))


@pytest.mark.parametrize("proof", [NodesUp(("n1",)), Drain(("n1",), "it is dead"), None])
def test_its_dependants_wait_until_it_is_surely_gone(island, proof):
    job = island.submit(nodes=1, time=100)
    early = island.submit(nodes=1, time=10, after_any=[job.id])
    cut_off(island, job)
    late = island.submit(nodes=1, time=10, after_any=[job.id])
    assert (job.state, early.start, late.start) == (State.FAILED, 100, 100)
    assert "1 may still run on n1" in island.engine.why(late.id).text
    island.do(proof) if proof else island.run_until(100)
    assert (early.state, late.state) == (State.RUNNING, State.RUNNING)


def test_the_dependant_of_an_array_waits_for_each_element(island):
    island.submit(nodes=1, time=100, array=Array((1,)))
    dependant = island.submit(nodes=1, time=10, after_any=[1])
    island.run_until(10)
    island.do(NodesDown(("n1",), "its agent does not answer"))
    assert dependant.start == 100


@pytest.mark.parametrize("proof", [NodesUp(("n1",)), Drain(("n1",), "it is dead")])
def test_a_job_without_a_time_limit_is_not_gone_after_its_default_time(island, proof):
    job = island.submit(nodes=1, time=None)
    dependant = island.submit(nodes=1, time=10, after_any=[job.id])
    cut_off(island, job)
    island.run_until(30 * DAY)
    assert dependant.state is State.BLOCKED
    assert "1 may still run on n1" in island.engine.why(dependant.id).text
    island.do(proof)
    assert dependant.state is State.RUNNING
