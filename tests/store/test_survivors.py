import pytest

from ccs.engine.events import Cancel, Drain, NodesDown, NodesUp
from ccs.model.time import DAY
from ccs.store.survivors import may_live_on
from tests.store.stored import StoredRig


@pytest.mark.parametrize("relief", [NodesUp(("n1",)), Drain(("n1",), "it is switched off")])
def test_a_lost_job_may_live_on_until_its_node_is_accounted_for_or_its_time_is_up(home, relief):
    rig = StoredRig(home)
    done, lost, cancelled = (rig.submit(time=100) for _ in range(3))
    rig.finish(done, exit_code=3)
    rig.cycle(Cancel(cancelled.id, "u1"))
    rig.cycle(NodesDown(("n1",), "silent"))

    def living(now):
        rows = rig.writer.requests()
        return [row.id for row in rows if may_live_on(rig.writer, [row], now) == {"n1"}]

    assert (living(99), living(100)) == ([lost.id, cancelled.id], [])
    rig.cycle(relief)
    assert living(99) == []


def test_a_job_without_a_time_limit_may_live_on_until_its_node_has_been_back(home):
    rig = StoredRig(home)
    rig.submit(time=None)
    rig.cycle(NodesDown(("n1",), "silent"))
    assert may_live_on(rig.writer, rig.writer.requests(), 30 * DAY) == {"n1"}
    rig.cycle(NodesUp(("n1",)))
    rig.run_until(10)
    rig.cycle(NodesDown(("n1",), "silent again"))
    assert may_live_on(rig.writer, rig.writer.requests(), 10) == set()
