"""A node that no longer has an attempt never starts it again."""

import shutil
import signal

import pytest

from ccs.agent.linux import processes
from ccs.agent.spool import AttemptDirectory
from ccs.rpc.internal import work_pb2 as work
from tests.agent.rig import is_alive, until

COUNTED = "echo once >> ran; echo $$; sleep 600"


def runs(rig):
    return len((rig.work / "ran").read_text().split())


def wipe(path):
    """A running agent may put something back meanwhile."""
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture
def rig(new_rig):
    return new_rig().start_agents()


@pytest.mark.parametrize("wiped", ["", "attempts", "attempts/1.1"])
@pytest.mark.slow
def test_a_result_that_was_wiped_is_lost_whichever_daemons_restart(rig, wiped):
    order = rig.start(COUNTED)
    (pid,) = rig.pids(order, 1)
    rig.kill_agent()
    processes.send(processes.branded(str(rig.attempts / "1.1")), signal.SIGKILL)
    until(lambda: not (is_alive(pid) or AttemptDirectory(rig.attempts / "1.1").is_attended()))
    wipe(rig.attempts.parent / wiped)

    for _ in range(2):  # The first report is never committed.
        rig.restart_fleet()
        rig.finishes.clear()
        rig.resync(starts=[order])
        rig.start_agent()
        assert rig.finish(order).outcome == work.OUTCOME_LOST
        assert rig.run("echo fine")[1] == b"fine\n"
        rig.kill_agent()
    assert runs(rig) == 1


def test_a_spool_from_a_boot_image_is_not_trusted(rig):
    order = rig.start(COUNTED)
    rig.pids(order, 1)
    rig.kill_agent()
    processes.send(processes.branded(str(rig.attempts / "1.1")), signal.SIGKILL)
    wipe(rig.attempts.parent)
    rig.attempts.mkdir(parents=True)
    (rig.attempts.parent / "boot").write_text("the one in which the image was made")
    rig.start_agent()
    assert (rig.finish(order).outcome, runs(rig)) == (work.OUTCOME_LOST, 1)


@pytest.mark.parametrize("agent_runs", [True, False])
def test_a_job_whose_spool_is_wiped_is_gone_before_it_counts_as_lost(rig, agent_runs):
    order = rig.start(COUNTED)
    (pid,) = rig.pids(order, 1)
    if not agent_runs:
        rig.kill_agent()
    wipe(rig.attempts.parent)
    if not agent_runs:
        rig.start_agent()
    finish = rig.finish(order)
    assert (finish.outcome, finish.reason) == (work.OUTCOME_LOST, "its node has lost its spool")
    assert (is_alive(pid), runs(rig)) == (False, 1)


def test_a_job_that_comes_just_after_a_wipe_runs(rig):
    rig.apply(forgets=[rig.run("true")[0].attempt])
    wipe(rig.attempts.parent)
    assert rig.run("echo fine")[1] == b"fine\n"


def test_an_order_that_never_arrived_is_repeated_once_the_spool_is_complete_again(rig):
    rig.kill_agent()
    wipe(rig.attempts.parent)
    rig.start_agent()
    until((rig.attempts.parent / "boot").exists)
    rig.kill_agent()
    rig.restart_fleet()
    order = rig.order("echo fine")
    rig.resync(starts=[order])
    rig.start_agent()
    assert (rig.finish(order).exit_code, rig.output(order)) == (0, b"fine\n")
