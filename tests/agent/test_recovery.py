"""Whatever is killed, nothing is lost and nothing runs twice."""

import os
import shutil
import signal
import time
from pathlib import Path

import grpc
import psutil
import pytest

from ccs.agent.linux import processes
from ccs.agent.node.inventory import Inventory
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal import work_pb2 as work
from tests.agent.rig import is_alive, until

GATED = "echo $$; until [ -e go ]; do sleep 0.02; done; exit 7"


def test_a_job_and_its_exit_code_outlive_the_agent_and_the_fleet(new_rig):
    rig = new_rig()
    rig.start_agent()
    ends_unseen, runs_on = rig.start(GATED), rig.start("echo $$; sleep 600")
    pids = rig.pids(ends_unseen, 1) + rig.pids(runs_on, 1)
    (fork_server,) = psutil.Process(rig.agent.pid).children()
    rig.kill_agent()
    (rig.work / "go").touch()
    until(lambda: not is_alive(pids[0]) and not is_alive(fork_server.pid))

    never_began = rig.order("echo ran")
    rig.restart_fleet()
    rig.start_agent()
    until(rig.attached)
    rig.resync(starts=[ends_unseen, runs_on, never_began], stops=[never_began.attempt])
    assert rig.finish(ends_unseen).exit_code == 7
    assert not rig.finish(never_began).HasField("exit_code")
    assert is_alive(pids[1])
    rig.apply(stops=[runs_on.attempt])
    assert rig.finish(runs_on).exit_code == 143
    outputs = [rig.output(order) for order in (ends_unseen, runs_on, never_began)]
    assert outputs == [b"%d\n" % pids[0], b"%d\n" % pids[1], b""]
    assert rig.times_down == 0

    rig.finishes.clear()
    rig.resync(starts=[ends_unseen])
    assert rig.finish(ends_unseen).exit_code == 7
    until(lambda: [path.name for path in rig.attempts.iterdir()] == ["1.1"])


def test_agents_killed_amid_a_burst_of_starts_run_each_job_once(new_rig):
    rig = new_rig()
    ran = rig.work / "ran"
    ran.touch()
    orders = [rig.order("echo $CCS_JOB_ID >>ran") for _ in range(120)]
    rig.apply(starts=orders)
    for enough in (1, 40, 80):
        rig.start_agent()
        until(lambda enough=enough: len(ran.read_text().split()) >= enough)
        rig.kill_agent()
    rig.start_agent()
    assert {rig.finish(order).exit_code for order in orders} == {0}
    assert sorted(map(int, ran.read_text().split())) == list(range(1, 121))


def test_after_a_reboot_a_job_is_lost_and_not_started_again(new_rig):
    rig = new_rig()
    rig.start_agent()
    order = rig.start("echo $PPID; sleep 600")
    (shepherd,) = rig.pids(order, 1)
    rig.kill_agent()
    processes.send([shepherd, *processes.branded(rig.attempts / "1.1")], signal.SIGKILL)
    rig.start_agent()
    assert rig.finish(order).outcome == work.OUTCOME_LOST
    assert rig.output(order) == b"%d\n" % shepherd


@pytest.mark.parametrize("has_rebooted", [False, True])
def test_a_directory_without_a_marker_is_started_unless_a_power_cut_may_have_taken_that(
    new_rig, has_rebooted
):
    rig = new_rig()
    (rig.attempts / "1.1").mkdir(parents=True)
    this_boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    (rig.attempts.parent / "boot").write_text("another" if has_rebooted else this_boot)
    if has_rebooted:  # What the first agent of a boot has found must hold for the second.
        Inventory(rig.attempts.parent).left_behind()
    rig.start_agent()
    finish, output = rig.run("echo ran")
    expected = (work.OUTCOME_LOST, b"") if has_rebooted else (work.OUTCOME_EXITED, b"ran\n")
    assert (finish.outcome, output) == expected


def test_the_spool_of_the_first_release_is_taken_over(new_rig):
    """Never make that sample anew. Its first attempt has ended, and its second has not."""
    rig = new_rig()
    shutil.copytree(Path(__file__).with_name("released") / "attempts", rig.attempts)
    for attempt in rig.attempts.iterdir():
        os.mkfifo(attempt / "control")
    orders = [rig.order("echo again") for _ in range(2)]
    rig.apply(starts=orders)
    rig.start_agent()
    ended, lost = map(rig.finish, orders)
    assert (ended.exit_code, ended.ended, ended.cpu_time_ms) == (7, 1800000000, 12)
    assert (lost.outcome, lost.unfit) == (
        work.OUTCOME_LOST,
        {"n1": "the epilog exited with 5: cleared"},
    )


def test_a_killed_fork_server_is_replaced(rig):
    (fork_server,) = psutil.Process(rig.agent.pid).children()
    fork_server.kill()
    until(lambda: not is_alive(fork_server.pid))
    assert rig.run("echo fine")[1] == b"fine\n"


def test_a_silent_agent_is_down_until_its_stray_jobs_are_gone(new_rig):
    rig = new_rig(node_timeout=1)
    rig.start_agent()
    order = rig.start("trap '' TERM; echo $$; sleep 600")
    (pid,) = rig.pids(order, 1)
    rig.until_up()
    rig.agent.send_signal(signal.SIGSTOP)
    until(lambda: not rig.up)
    rig.apply(forgets=[order.attempt])
    assert is_alive(pid)
    rig.agent.send_signal(signal.SIGCONT)
    rig.until_up()
    assert not is_alive(pid)


def test_a_late_hello_of_an_agent_that_has_died_loses_no_job(rig):
    order = rig.start(GATED)
    rig.pids(order, 1)
    hello = pb.Hello(version=pb.PROTOCOL_VERSION, nodes=["n1"], incomplete=True)
    assert not list(rig.stub.Attach(iter([pb.FromAgent(hello=hello, sent_at=1)])))
    (rig.work / "go").touch()
    assert rig.finish(order).exit_code == 7


def test_an_agent_of_another_version_is_refused(rig):
    hello = pb.Hello(version=pb.PROTOCOL_VERSION + 1, nodes=["n1"])
    with pytest.raises(grpc.RpcError, match="Install the same ccs on both"):
        next(rig.stub.Attach(iter([pb.FromAgent(hello=hello)])))
    assert rig.attached() == ["n1"]


def test_a_node_runs_more_jobs_than_it_may_open_files(new_rig):
    rig = new_rig()
    rig.start_agent("ulimit -n 140")
    sleepers = [rig.order(arguments=[b"sleep", b"600"]) for _ in range(150)]
    missing = [rig.order(arguments=[b"nope"], limit=1) for _ in range(150)]
    rig.apply(starts=sleepers + missing)
    assert {rig.finish(order).reason for order in missing} == {"nope: command not found"}
    rig.apply(stops=[order.attempt for order in sleepers])
    assert {rig.finish(order).exit_code for order in sleepers} == {143}


def test_emulated_jobs_take_their_time_and_no_longer_for_a_restart(new_rig):
    rig = new_rig(local=0, emulated=2000)
    rig.start_agent()
    rig.until_up()
    end = int(time.time()) + 2
    slot = {"limit": 2, "grace": 30, "start": {"started": end - 2}}
    orders = [rig.order("exit 1", seats=[work.Seat(node=node)], **slot) for node in rig.up]
    rig.apply(starts=orders)
    rig.finish(orders[-1])
    assert time.time() > end - 0.01
    assert {(f.exit_code, f.ended) for f in map(rig.finish, orders)} == {(0, end)}

    rig.kill_agent()
    nearly_over = rig.start("exit 1", limit=600, start={"started": int(time.time()) - 600})
    cancelled = rig.start("exit 1", limit=600)
    rig.start_agent()
    assert rig.finish(nearly_over).exit_code == 0
    rig.apply(stops=[cancelled.attempt])
    assert rig.finish(cancelled).exit_code == 143
    assert list(rig.work.iterdir()) == []
