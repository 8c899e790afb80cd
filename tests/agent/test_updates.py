"""What changes under a running job: its limit, its end and its nodes."""

import signal
import time

from ccs.rpc.internal import work_pb2 as pb
from tests.agent.rig import is_alive, until

DEAF = "trap '' TERM; echo $$; sleep 600"


def seats(*nodes):
    return [pb.Seat(node=node, tasks=1, cores=[0]) for node in nodes]


def test_a_new_limit_counts_from_the_start_of_the_process(rig):
    began = time.monotonic()
    longer, shorter = rig.start(DEAF, limit=1, grace=0), rig.start(DEAF, limit=600, grace=0)
    rig.update(longer, limit=2)
    rig.pids(shorter, 1)
    rig.update(shorter, limit=1)
    assert rig.finish(shorter).outcome == pb.OUTCOME_TIMED_OUT
    assert is_alive(*rig.pids(longer, 1))
    assert rig.finish(longer).outcome == pb.OUTCOME_TIMED_OUT
    assert 2 <= time.monotonic() - began < 3


def test_an_earlier_end_hurries_a_stop_and_never_the_limit(rig):
    script = "trap 'echo term' TERM; echo $$; while :; do sleep 600 & wait; done"
    stopped, running = rig.start(script, grace=600), rig.start(DEAF, grace=600)
    rig.pids(stopped, 1)
    rig.apply(stops=[stopped.attempt])
    until(lambda: b"term" in rig.output(stopped))
    rig.update(running, gone_by=1)
    rig.update(stopped, gone_by=1)
    assert (rig.finish(stopped).outcome, rig.finish(stopped).exit_code) == (pb.OUTCOME_EXITED, 137)
    assert is_alive(*rig.pids(running, 1))
    rig.apply(stops=[running.attempt])
    assert rig.finish(running).exit_code == 137


def test_hints_reach_only_the_processes_that_catch_them(new_rig):
    rig = new_rig(emulated=3).start_agents()
    script = """
        trap 'echo $(cat $CCS_NODEFILE)' USR2
        trap 'echo warned' USR1
        sh -c 'echo $$; exec sleep 600' &
        while :; do wait; done
    """
    order = rig.start(script, seats=seats("n1", "n2"), resize_signal=signal.SIGUSR2)
    (child,) = rig.pids(order, 1)
    rig.update(order, limit=100)
    rig.update(order, seats=seats("n1", "n3", "n4"))
    until(lambda: b"n4" in rig.output(order))
    hint = pb.Signal(attempt=order.attempt, number=signal.SIGUSR1, only_if_caught=True)
    rig.apply(signals=[hint])
    until(lambda: b"warned" in rig.output(order))
    assert rig.output(order).splitlines()[1:] == [b"n1 n3 n4", b"warned"]
    assert is_alive(child)


def test_a_change_waits_for_an_agent_that_is_away(rig):
    order = rig.start(DEAF, limit=600, grace=0)
    rig.pids(order, 1)
    rig.kill_agent()
    rig.update(order, limit=1)
    rig.start_agent()
    assert rig.finish(order).outcome == pb.OUTCOME_TIMED_OUT


def test_an_emulated_job_is_extended_too(new_rig):
    rig = new_rig(local=0, emulated=1)
    rig.start_agent()
    rig.until_up()
    now = int(time.time())
    job = rig.start("exit 1", limit=600, start={"started": now - 599})
    piece = rig.start("exit 1", limit=1, start={"unfinished": True})
    rig.update(job, limit=601)
    assert rig.finish(piece).outcome == pb.OUTCOME_TIMED_OUT
    assert (rig.finish(job).exit_code, rig.finish(job).ended) == (0, now + 2)


def test_a_change_of_nodes_brings_no_signal_unasked(new_rig):
    rig = new_rig(emulated=3).start_agents()
    script = """
        trap 'echo unasked' USR2
        echo $$
        until grep -q n3 $CCS_NODEFILE; do sleep 0.02; done
        until [ -e heard ]; do sleep 0.02; done
    """
    order = rig.start(f"trap 'touch heard' USR1; {script}", seats=seats("n1", "n2"))
    rig.pids(order, 1)
    rig.update(order, seats=seats("n1", "n3"))
    rig.apply(
        signals=[pb.Signal(attempt=order.attempt, number=signal.SIGUSR1, only_if_caught=True)]
    )
    rig.finish(order)
    assert b"unasked" not in rig.output(order)
