"""An attempt on several nodes, between its prologs and its epilogs."""

import signal
import time

import pytest

from ccs.agent.linux import processes
from ccs.agent.spool import AttemptDirectory
from ccs.model.scripts import Script, Scripts
from ccs.rpc.internal import work_pb2 as pb
from tests.agent.rig import Rig, is_alive, until

# It notes that it runs, and then does what the file of that name says, if there is one.
HOOK = """\
cd {work}; step=$CCS_JOB_ID-{name}-$CCS_NODE
echo $step >>diary
if [ -e $step ]; then . ./$step; fi
"""
WAIT = "while [ -e $step ]; do sleep 0.02; done"
RUN = "echo $CCS_JOB_ID-run-$CCS_NODE >>diary"
SLEEP = f"{RUN}; echo $$; exec sleep 600"


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    path = tmp_path_factory.mktemp("rig")
    hooks = (Script(HOOK.format(work=path / "work", name=n), 60) for n in ("prolog", "epilog"))
    with Rig(path, local=3, scripts=Scripts(*hooks)) as rig:
        (rig.work / "diary").touch()
        yield rig.start_agents()


def seats(*nodes, core=0):
    return [pb.Seat(node=node, tasks=1, cores=[core]) for node in nodes]


def start(rig, shell, *nodes, hooks=(), core=0, **options):
    order = rig.order(shell, seats=seats(*nodes, core=core), **options)
    for step, text in dict(hooks).items():
        (rig.work / f"{order.attempt.id}-{step}").write_text(text)
    rig.apply(starts=[order])
    return order


def let_go(rig, order, step):
    (rig.work / f"{order.attempt.id}-{step}").unlink()


def diary(rig, order):
    lines = [line.partition("-") for line in (rig.work / "diary").read_text().split()]
    return sorted(step for id, _, step in lines if id == str(order.attempt.id))


def directory(rig, order, node):
    return AttemptDirectory(rig.home.spool / node / "attempts" / f"{order.attempt.id}.1")


def restart_all(rig, *orders):
    for node in rig.agents:
        rig.kill_agent(node)
    rig.restart_fleet()
    rig.resync(starts=orders)
    for node in rig.agents:
        rig.start_agent(role=node)
    until(lambda: len(rig.attached()) == 3)


@pytest.mark.slow
def test_a_command_lies_between_all_prologs_and_all_epilogs_through_restarts(rig):
    hooks = {"prolog-n2": WAIT, "epilog-n1": WAIT, "epilog-n2": WAIT}
    order = start(rig, f"{RUN}; exit 3", "n1", "n2", hooks=hooks)
    until(directory(rig, order, "n1").ready.exists)
    restart_all(rig, order)
    assert diary(rig, order) == ["prolog-n1", "prolog-n2"]

    let_go(rig, order, "prolog-n2")
    until(lambda: "epilog-n2" in diary(rig, order))  # Side by side, or the slot would not hold.
    let_go(rig, order, "epilog-n1")
    until(directory(rig, order, "n1").load_result)
    restart_all(rig, order)
    rig.finish(start(rig, "true", "n1", "n2", core=1))
    assert order.attempt.id not in rig.finishes

    let_go(rig, order, "epilog-n2")
    assert (rig.finish(order).exit_code, rig.finish(order).unfit) == (3, {})
    assert diary(rig, order) == ["epilog-n1", "epilog-n2", "prolog-n1", "prolog-n2", "run-n1"]


def test_a_job_does_not_begin_on_a_core_that_a_stopped_one_has_yet_to_leave(rig):
    leaving = start(rig, SLEEP, "n2", hooks={"epilog-n2": WAIT})
    until(lambda: "run-n2" in diary(rig, leaving))
    rig.apply(stops=[leaving.attempt])
    comer = start(rig, RUN, "n2")
    rig.finish(start(rig, "true", "n2", core=1))  # It was ordered later, and has not waited.
    assert diary(rig, comer) == []
    let_go(rig, leaving, "epilog-n2")
    assert rig.finish(comer).exit_code == 0


def test_one_failed_prolog_keeps_the_command_from_running(rig):
    order = start(rig, RUN, "n1", "n2", hooks={"prolog-n2": "echo a; echo no scratch >&2; exit 9"})
    finish = rig.finish(order)
    assert (finish.outcome, finish.HasField("exit_code")) == (pb.OUTCOME_UNFIT, False)
    assert finish.unfit == {"n2": "the prolog exited with 9: no scratch"}
    assert diary(rig, order) == ["epilog-n1", "epilog-n2", "prolog-n1", "prolog-n2"]
    assert "a\nno scratch\n" in rig.home.log("scripts-n2").read_text()


def test_a_failed_epilog_is_held_against_the_node_and_not_the_job(rig):
    hooks = {"epilog-n1": "exit $CCS_EXIT_CODE"}
    finish = rig.finish(start(rig, "exit 4", "n1", "n2", hooks=hooks))
    assert (finish.outcome, finish.exit_code) == (pb.OUTCOME_EXITED, 4)
    assert finish.unfit == {"n1": "the epilog exited with 4"}


def test_a_stop_during_the_prolog_spares_the_command(rig):
    order = start(rig, RUN, "n1", hooks={"prolog-n1": WAIT})
    until(lambda: diary(rig, order))
    directory(rig, order, "n1").tell("stop")
    let_go(rig, order, "prolog-n1")
    assert not rig.finish(order).HasField("exit_code")
    assert diary(rig, order) == ["epilog-n1", "prolog-n1"]


def test_a_shepherd_killed_on_another_node_ends_the_job_and_no_epilog_is_left_out(rig):
    order = start(rig, SLEEP, "n1", "n2")
    (pid,) = rig.pids(order, 1)
    processes.send(processes.branded(directory(rig, order, "n2").path), signal.SIGKILL)
    assert rig.finish(order).outcome == pb.OUTCOME_LOST
    assert not is_alive(pid)
    assert diary(rig, order)[:2] == ["epilog-n1", "epilog-n2"]


def test_a_node_that_a_job_gives_back_is_handed_on_only_after_its_epilog(rig):
    order = start(rig, SLEEP, "n1", "n2", hooks={"epilog-n2": f"{WAIT}; exit 1"})
    (pid,) = rig.pids(order, 1)
    rig.update(order, seats=seats("n1", "n3"))
    heir = start(rig, RUN, "n2")
    until(lambda: {"epilog-n2", "prolog-n3"} <= set(diary(rig, order)))
    rig.finish(start(rig, "true", "n3"))
    assert diary(rig, heir) == []

    let_go(rig, order, "epilog-n2")
    assert rig.finish(heir).exit_code == 0
    assert until(lambda: rig.finishes.get(0)).unfit == {"n2": "the epilog exited with 1"}
    assert is_alive(pid)
    rig.update(order, seats=seats("n1", "n2"))
    until(lambda: diary(rig, order).count("prolog-n2") == 2)
    rig.apply(stops=[order.attempt])
    assert rig.finish(order).exit_code == 143


def test_the_command_never_moves_to_the_next_node_when_the_first_is_lost(rig):
    order = start(rig, RUN, "n1", "n2", hooks={"prolog-n1": WAIT})
    until(directory(rig, order, "n2").ready.exists)
    del order.seats[0]
    rig.apply(starts=[order], stops=[order.attempt])
    assert not rig.finish(order).HasField("exit_code")
    let_go(rig, order, "prolog-n1")
    until(lambda: not directory(rig, order, "n1").path.exists())
    assert diary(rig, order) == ["epilog-n1", "epilog-n2", "prolog-n1", "prolog-n2"]


def test_only_a_leased_job_dies_with_the_lease(rig):
    lease = rig.home.spool / "n1" / "lease"
    leased, other = start(rig, SLEEP, "n1", start={"leased": True}), start(rig, SLEEP, "n1")
    pids = rig.pids(leased, 1) + rig.pids(other, 1)
    lease.write_text(str(time.clock_gettime(time.CLOCK_BOOTTIME)))
    rig.update(leased, limit=61)  # Or it would look only seconds later.
    too_late = start(rig, RUN, "n1", start={"leased": True})
    assert {rig.finish(order).outcome for order in (leased, too_late)} == {pb.OUTCOME_LOST}
    lease.unlink()
    assert [is_alive(pid) for pid in pids] == [False, True]
    assert "run-n1" not in diary(rig, too_late)


def test_scripts_that_take_too_long_are_killed_and_a_node_recovers_its_health(new_rig, tmp_path):
    sick, pid = tmp_path / "sick", tmp_path / "pid"
    scripts = Scripts(
        prolog=Script(f"sleep 600 & echo $! >{pid}; wait", 1),
        health_check=Script(f"#!/bin/sh\n! cat {sick} 2>/dev/null\n", 60),
        health_interval=1,
    )
    sick.write_text("\x1b[2Jdisk full")
    rig = new_rig(scripts=scripts).start_agents()
    order = rig.start("true")
    assert until(lambda: rig.health) == {"n1": "the health check exited with 1: [2Jdisk full"}
    sick.unlink()
    assert rig.finish(order).unfit == {"n1": "the prolog took over 1 s"}
    until(lambda: not is_alive(int(pid.read_text())))
    until(lambda: rig.health == {"n1": ""})
