"""Limits, stops and signals, and that nothing of a job survives it."""

import signal
import time

from ccs.rpc.internal import work_pb2 as pb
from tests.agent.rig import is_alive, until

ESCAPE = """
trap '' TERM
(setsid env -i sleep 600 & echo $!)
sleep 600 & echo $!
"""
STUBBORN = "trap 'echo term' TERM; echo $$; while :; do sleep 600 & wait; done"


def test_at_the_limit_comes_sigterm_and_after_the_grace_sigkill(rig):
    began = time.monotonic()
    polite = rig.start("sleep 600", limit=1)
    late = rig.start(STUBBORN, limit=1, grace=600, start={"gone_by": int(time.time())})
    stubborn = rig.start(STUBBORN, limit=1, grace=1, start={"gone_by": int(time.time()) + 600})

    assert (rig.finish(late).outcome, rig.finish(late).exit_code) == (pb.OUTCOME_TIMED_OUT, 137)
    assert time.monotonic() - began >= 1, "The end of the slot shortens the grace, not the limit."
    assert (rig.finish(polite).outcome, rig.finish(polite).exit_code) == (pb.OUTCOME_TIMED_OUT, 143)
    assert rig.finish(stubborn).exit_code == 137
    assert time.monotonic() - began >= 2
    assert rig.output(stubborn).split().count(b"term") == 1


def test_a_child_keeps_its_grace_when_the_script_dies_first(rig):
    child = "trap 'sleep 1.5; echo saved; exit' TERM; echo $$; while :; do sleep 0.1 & wait; done"
    order = rig.start('sh -c "$1"; echo too far', arguments=[child.encode()])
    rig.pids(order, 1)
    rig.apply(stops=[order.attempt])
    finish = rig.finish(order)
    assert (finish.outcome, finish.exit_code, finish.reason) == (pb.OUTCOME_EXITED, 143, "")
    assert finish.stopped
    assert rig.output(order).split()[1:] == [b"saved"]


def test_what_a_command_leaves_behind_is_gone_before_its_finish(rig):
    order = rig.start(ESCAPE + "exit 3", grace=600)
    assert (rig.finish(order).outcome, rig.finish(order).exit_code) == (pb.OUTCOME_EXITED, 3)
    assert not any(map(is_alive, rig.pids(order, 2)))


def test_a_signal_reaches_the_job_and_a_fatal_one_is_named(rig):
    order = rig.start("trap 'echo got' USR1; echo $$; while :; do sleep 600 & wait; done")
    rig.pids(order, 1)
    rig.apply(signals=[pb.Signal(attempt=order.attempt, number=signal.SIGUSR1)])
    until(lambda: b"got" in rig.output(order))
    rig.apply(signals=[pb.Signal(attempt=order.attempt, number=signal.SIGKILL)])
    finish = rig.finish(order)
    assert (finish.exit_code, finish.reason) == (137, "it got signal 9 (Killed)")


def test_a_suspended_job_can_be_stopped(rig):
    order = rig.start("echo $$; kill -STOP $$; sleep 600", grace=600)
    rig.pids(order, 1)
    rig.apply(stops=[order.attempt])
    assert rig.finish(order).exit_code == 143


def test_a_job_that_kills_its_process_group_spares_its_shepherd(rig):
    finish, _ = rig.run("kill -9 0")
    assert (finish.outcome, finish.exit_code) == (pb.OUTCOME_EXITED, 137)
    assert not finish.stopped


def test_a_job_whose_shepherd_is_killed_is_ended_and_lost(rig):
    bystander = rig.start("echo $$; sleep 600")
    order = rig.start(ESCAPE + "kill -9 $PPID; exec env -i sleep 600")
    finish = rig.finish(order)
    assert (finish.outcome, finish.HasField("exit_code")) == (pb.OUTCOME_LOST, False)
    assert not any(map(is_alive, rig.pids(order, 2)))
    assert is_alive(*rig.pids(bystander, 1))


def test_a_forgotten_job_is_killed_and_leaves_no_trace(rig):
    order = rig.start(STUBBORN, grace=600)
    (pid,) = rig.pids(order, 1)
    rig.apply(forgets=[order.attempt])
    until(lambda: not (rig.attempts / f"{order.attempt.id}.1").exists())
    assert not is_alive(pid)
    assert order.attempt.id not in rig.finishes


def test_a_script_that_does_not_wait_is_told_what_became_of_its_work(rig):
    assert "`wait` for what starts with &" in rig.run("sleep 600 &")[0].reason
    assert rig.run("sleep 0.01 & wait")[0].reason == ""
