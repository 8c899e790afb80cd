"""A node that is cut off ends only the jobs that survive its loss, so no other may run again."""

import pytest

from ccs.engine.events import NodesDown, Requeue
from ccs.model.states import State


@pytest.mark.parametrize(("requeue", "state"), [(0, State.FAILED), (1, State.RUNNING)])
def test_a_requeue_on_a_node_that_is_cut_off_starts_no_second_copy(island, requeue, state):
    job = island.submit(nodes=1, time=60, requeue=requeue)
    island.do(Requeue(job.id))
    island.do(NodesDown(("n1",), "silent"))
    assert (job.state, job.attempt) == (state, 1 + requeue)


def test_a_job_whose_nodes_fall_silent_one_by_one_loses_one_try(island):
    job = island.submit(nodes=2, time=60, requeue=1)
    for node in ("n1", "n2"):
        island.do(NodesDown((node,), "silent"))
    assert (job.attempt, job.nodes) == (2, ["n3", "n4"])
