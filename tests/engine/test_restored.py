"""An attempt that is known only from a backup may have ended long ago."""

import pytest

from ccs.engine.events import Finished, NodesDown, Outcome, Release
from ccs.model.states import State
from tests.engine.rig import Rig, whole_nodes


def restored(**options):
    rig = Rig(whole_nodes(2))
    job = rig.submit(nodes=1, time=100, **options)
    rig.store[job.id].current.is_from_backup = True
    rig.restart()
    return rig, job


@pytest.mark.parametrize(
    "options", [{"requeue": 1}, {"restartable": True}, {"background": True}, {"deadline": 900}]
)
def test_if_it_is_gone_it_runs_again_only_when_released(options):
    rig, job = restored(**options)
    rig.finish(job, outcome=Outcome.LOST, exit_code=None)
    assert (job.state, job.attempt) == (State.HELD, 1)
    rig.do(Release(job.id))
    assert (job.state, job.attempt) == (State.RUNNING, 2)
    rig.finish(job)
    assert job.state is State.COMPLETED


def test_nor_does_it_run_again_if_its_node_is_gone():
    rig, job = restored(requeue=1)
    rig.cycle(NodesDown(tuple(job.nodes), "it is silent"))
    rig.finish(job, outcome=Outcome.LOST, exit_code=None)
    assert (job.state, job.attempt) == (State.HELD, 1)


def test_it_is_charged_no_more_than_its_slot():
    rig, job = restored()
    rig.now = 1_000_000
    rig.cycle(Finished(job.id, 1, Outcome.LOST, exit_code=None))
    assert (job.state, job.usage.cpu_seconds) == (State.FAILED, 200)
