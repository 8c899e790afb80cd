"""Output through the fleet, and the input and terminal of attached jobs."""

import asyncio
import hashlib
import os
import random
import threading
import time

import grpc
import pytest

from ccs.agent.node import output_reader
from ccs.agent.node.output_reader import KEEP_DAYS
from ccs.model.time import DAY
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.v1.request_pb2 import Terminal
from tests.agent.rig import until


def follow(rig, order, expected, **fields):
    data = b""
    while expected not in data:
        data += rig.read(order, offset=len(data), wait=True, **fields).data
    return data


def test_stdout_and_stderr_are_kept_apart_and_outlive_the_job(rig):
    order = rig.start("echo out; echo one >/dev/stderr; echo two >/dev/stderr", attached=True)
    rig.finish(order)
    rig.apply(forgets=[order.attempt])
    until(lambda: not (rig.attempts / f"{order.attempt.id}.1").exists())
    assert rig.read(order).data == b"out\n"
    assert rig.read(order, stderr=True).data == b"one\ntwo\n"
    assert rig.read(order, offset=2, wait=True).data == b"t\n"
    assert rig.output(order) == b""


def test_repeated_input_arrives_once(rig):
    order = rig.start("cat; cat /dev/stdin", attached=True)
    assert rig.write(order, data=b"abc").offset == 3
    assert follow(rig, order, b"abc") == b"abc"
    assert rig.write(order, data=b"bcde", offset=1).offset == 5
    assert rig.write(order, data=b"gap", offset=9, close=True).offset == 5
    assert rig.write(order, data=b"f", offset=5, close=True).closed
    assert rig.finish(order).exit_code == 0
    assert rig.read(order).data == b"abcdef"


def test_input_waits_for_the_job_and_goes_on_after_a_restart_of_the_agent(new_rig):
    rig = new_rig()
    rig.start_agent()
    rig.until_up()
    data = random.Random(1).randbytes(1_000_000)
    order = rig.start("until [ -e go ]; do sleep 0.02; done; md5sum", attached=True)
    held_back = rig.write(order, data=data, close=True)
    assert 0 < held_back.offset <= 3 * 65536
    assert not held_back.closed

    rig.kill_agent()
    with pytest.raises(grpc.RpcError) as raised:
        rig.write(order, data=data)
    assert raised.value.code() is grpc.StatusCode.UNAVAILABLE
    rig.start_agent()
    until(rig.attached)
    (rig.work / "go").touch()
    until(lambda: rig.write(order, data=data, close=True).closed)
    rig.finish(order)
    assert rig.read(order).data.split()[0] == hashlib.md5(data).hexdigest().encode()


def test_a_job_that_closes_its_input_takes_no_more(rig):
    order = rig.start("exec <&-; sleep 600", attached=True)
    assert rig.write(order, data=bytes(1_000_000)).closed


def test_a_terminal_has_a_size_and_obeys_control_c(rig):
    script = "trap 'stty size' WINCH; stty size </dev/tty; while :; do sleep 0.02; done"
    order = rig.start(script, attached=True, terminal=Terminal(rows=24, columns=80))
    follow(rig, order, b"24 80\r\n")
    rig.write(order, resize=Terminal(rows=50, columns=132))
    follow(rig, order, b"50 132\r\n")
    rig.write(order, data=b"\x03")
    assert rig.finish(order).exit_code == 130


def test_a_terminal_passes_on_the_end_of_input_and_all_output(rig):
    order = rig.start("cat; seq 20000", attached=True, terminal=Terminal(rows=24, columns=80))
    rig.write(order, close=True)
    assert rig.finish(order).exit_code == 0
    assert rig.read(order).data.split() == [b"%d" % (n + 1) for n in range(20000)]


def test_a_follower_never_sees_what_the_file_held_before(rig):
    file = rig.work / "log"
    file.write_text("from long ago")
    order = rig.start("echo new; sleep 600", output=b"log")
    assert follow(rig, order, b"new", path=bytes(file)) == b"new\n"


def test_output_that_is_no_file_is_explained_and_blocks_nothing(rig):
    order = rig.order("true")
    os.mkfifo(rig.work / "fifo")
    for path in (bytes(rig.work / "fifo"), bytes(rig.work), b"/dev/zero"):
        assert "not a plain file" in rig.read(order, path=path).error
    assert rig.read(order, path=b"/no/such").error == "/no/such does not exist on n1."


def test_one_users_files_that_hang_hold_up_nobody_elses(tmp_path, monkeypatch):
    outputs, mended = output_reader.Outputs(tmp_path), threading.Event()

    def read(path, request):
        if request.user == "ada":
            mended.wait()
        return pb.Chunk(data=b"read")

    async def read_behind_many():
        reads = [outputs.read(pb.Read(user=user), running=True) for user in ["ada"] * 50 + ["bob"]]
        *_, bobs = map(asyncio.create_task, reads)
        try:
            return await asyncio.wait_for(bobs, 30)
        finally:
            mended.set()

    monkeypatch.setattr(output_reader, "_read", read)
    assert asyncio.run(read_behind_many()).data == b"read"


def test_kept_output_is_deleted_when_it_is_old(new_rig):
    rig = new_rig()
    kept = rig.home.spool / "n1" / "output"
    kept.mkdir(parents=True)
    for name, days in (("1.out", KEEP_DAYS + 1), ("2.out", KEEP_DAYS - 1)):
        (kept / name).touch()
        os.utime(kept / name, (0, time.time() - days * DAY))
    rig.start_agent()
    rig.until_up()
    assert os.listdir(kept) == ["2.out"]


def test_a_job_that_never_begins_does_not_show_what_its_id_once_wrote(rig):
    order = rig.order("true", attached=True, directory=b"/no/such/place")
    (rig.attempts.parent / "output" / f"{order.attempt.id}.out").write_text("another user's")
    rig.apply(starts=[order])
    assert rig.finish(order).exit_code == 127
    assert rig.read(order).data == b""
