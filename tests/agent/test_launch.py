"""What a job sees, and what it is told if it cannot start."""

import os
import stat
import sys

import pytest

from ccs.agent.node.hardware import Hardware, divide
from ccs.config.gpus import Device, Vendor
from ccs.model.machine import Gpu, Node
from ccs.rpc.internal import work_pb2 as pb

OTHERS = (b"HYDR", b"OMPI", b"PRTE", b"PET_")


def test_a_job_has_the_environment_of_its_submit_and_learns_its_place(new_rig):
    rig = new_rig(emulated=1).start_agents()
    seats = [
        pb.Seat(node="n1", tasks=2, cores=[0, 1], gpus=[1, 3]),
        pb.Seat(node="n2", tasks=1, cores=[0], gpus=[0]),
    ]
    order = rig.start(
        arguments=[b"/usr/bin/env"],
        environment=[b"LATIN=caf\xe9=1", b"CCS_JOB_ID=999"],
        seats=seats,
        start={"array_id": 1, "array_index": 0},
    )
    rig.finish(order)
    nodefile = rig.attempts / f"{order.attempt.id}.1" / "nodes"
    variables = dict(line.split(b"=", 1) for line in rig.output(order).splitlines())
    del variables[b"CCS_DEFAULTS"]
    assert {name: value for name, value in variables.items() if name[:4] not in OTHERS} == {
        b"LATIN": b"caf\xe9=1",
        b"PWD": bytes(rig.work),
        b"CCS_JOB_ID": b"%d" % order.attempt.id,
        b"CCS_ATTEMPT": b"1",
        b"CCS_ARRAY_ID": b"1",
        b"CCS_ARRAY_INDEX": b"0",
        b"CCS_NODE": b"n1",
        b"CCS_NODES": b"n1,n2",
        b"CCS_NODEFILE": bytes(nodefile),
        b"CCS_SCRATCH": bytes(nodefile.with_name("scratch")),
        b"CCS_HOME": bytes(rig.home.path),
        b"CCS_PYTHON": sys.executable.encode(),
        b"CCS_NODE_CPUS": b"2,1",
        b"CCS_MEMORY": b"0",
        b"CCS_CPUS": b"3",
        b"CCS_TASKS": b"3",
        b"CCS_GPUS": b"3",
        b"CCS_TIME_LIMIT": b"60",
        b"CUDA_VISIBLE_DEVICES": b"1,3",
        b"CCS_GPU_INDICES": b"1,3",
        b"CCS_GPU_UUIDS": b"",
    }
    assert nodefile.read_text() == "n1\nn1\nn2\n"


def test_a_job_inherits_neither_the_index_nor_the_gpus_of_the_job_that_submitted_it(rig):
    _, output = rig.run(
        'echo "${CCS_ARRAY_INDEX-unset} [${CUDA_VISIBLE_DEVICES-unset}]"',
        environment=[b"CCS_ARRAY_INDEX=7", b"CUDA_VISIBLE_DEVICES=0"],
    )
    assert output == b"unset []\n"


def test_a_job_runs_in_its_directory_with_its_umask_and_on_its_core(rig):
    cpus = sorted(os.sched_getaffinity(0))
    order = rig.start(
        "pwd; umask; taskset -cp $$ | cut -d: -f2",
        umask=0o027,
        seats=[pb.Seat(node="n1", tasks=1, cores=[len(cpus) - 1])],
    )
    assert rig.finish(order).exit_code == 0
    assert rig.output(order).split() == [bytes(rig.work), b"0027", b"%d" % cpus[-1]]
    assert stat.S_IMODE((rig.work / f"ccs-{order.attempt.id}.out").stat().st_mode) == 0o640


def test_nothing_of_the_agent_leaks_into_a_job(new_rig):
    rig = new_rig()
    rig.start_agent("trap '' HUP INT USR1; exec 7</dev/null")
    _, descriptors = rig.run(arguments=[b"ls", b"/proc/self/fd"])
    assert descriptors.split() == [b"0", b"1", b"2", b"3"]  # The last is the listing's own.
    _, masks = rig.run(arguments=[b"grep", b"-E", b"Sig(Ign|Blk)", b"/proc/self/status"])
    assert [int(mask, 16) % 2**31 for mask in masks.split()[1::2]] == [0, 0]


@pytest.mark.parametrize(
    "script",
    [
        b'echo "$1"',
        b'#!/bin/sh\r\necho "$1"\r\n',
        b'\xef\xbb\xbf#! /usr/bin/env sh\necho "$1"\n',
        b'#!/bin/sh -e\necho "$1"\nfalse\necho too far',
    ],
)
def test_scripts_run_as_people_write_them(rig, script):
    assert rig.run(script=script, arguments=[b"a b"])[1] == b"a b\n"


def test_a_program_without_a_first_line_is_run_by_bash(rig):
    (rig.work / "bare").write_text("[[ a == a ]] && echo ran; exit 3")
    (rig.work / "bare").chmod(0o755)
    finish, output = rig.run(arguments=[b"./bare"])
    assert (finish.exit_code, output) == (3, b"ran\n")


@pytest.mark.parametrize(
    ("command", "exit_code", "reason"),
    [
        ({"arguments": [b"n\xf6pe"]}, 127, "n\\xf6pe: command not found"),
        ({"arguments": [b"echo hi"]}, 127, "unless you write sh -c"),
        ({"arguments": [b"plain"]}, 127, "write ./plain"),
        ({"arguments": [b"./plain"]}, 126, "./plain cannot be run: permission denied"),
        ({"arguments": [b"./windows"]}, 127, "its interpreter is missing"),
        ({"arguments": [b"echo", b"\0"]}, 126, "null byte"),
        ({"script": b"#!/no/python\n"}, 127, "/no/python: command not found"),
        ({"script": b"true", "directory": b"/no/such"}, 127, "the directory /no/such cannot be"),
        ({"script": b"true", "output": b"plain/a/x"}, 126, "cannot be made (not a directory)"),
        ({"script": b"true", "output": b"."}, 126, "is a directory"),
        ({"script": b"true", "output": b"fifo"}, 126, "nothing reads from it"),
    ],
)
def test_a_job_that_cannot_start_says_why(rig, command, exit_code, reason):
    if not (rig.work / "fifo").exists():
        os.mkfifo(rig.work / "fifo")
        (rig.work / "plain").write_text("true")
        (rig.work / "windows").write_bytes(b"#!/bin/sh\r\n")
        (rig.work / "windows").chmod(0o755)
    finish, _ = rig.run(**command)
    assert (finish.outcome, finish.exit_code) == (pb.OUTCOME_EXITED, exit_code)
    assert reason in finish.reason


def test_the_directories_of_a_jobs_output_are_made(rig):
    order = rig.start("echo out; echo err >&2", output=b"logs/%j/out", error=b"errors/%j")
    assert rig.finish(order).exit_code == 0
    assert (rig.work / f"logs/{order.attempt.id}/out").read_text() == "out\n"
    assert (rig.work / f"errors/{order.attempt.id}").read_text() == "err\n"


def test_a_missing_command_is_named_in_the_output_too(rig):
    assert rig.run(arguments=[b"nope"])[1] == b"ccs: nope: command not found\n"


def test_a_first_attempt_empties_the_output_and_a_later_one_adds_to_it(rig):
    (rig.work / "log-900").write_text("from long ago\n")
    for number in (1, 2):
        attempt = pb.Attempt(id=900, number=number)
        rig.run("echo $CCS_ATTEMPT >&2", output=b"log-%j", start={"attempt": attempt})
        del rig.finishes[900]
    assert (rig.work / "log-900").read_text() == "1\n2\n"


def test_a_job_can_have_a_wrapper_and_a_file_for_each_stream(rig):
    (rig.work / "in").write_text("read\n")
    (rig.work / "out-n1").write_text("kept\n")
    files = {"input": b"in", "output": b"out-%N", "error": b"err-%6j-%%-%x", "append": True}
    order = rig.start("cat; echo $A >&2", wrapper=[b"env", b"A=wrapped"], **files)
    assert rig.finish(order).exit_code == 0
    assert (rig.work / "out-n1").read_text() == "kept\nread\n"
    assert (rig.work / f"err-{order.attempt.id:06}-%-%x").read_text() == "wrapped\n"


def test_local_nodes_share_the_host_out_only_if_they_all_fit():
    small, large = Gpu("t4", 1), Gpu("a100-sxm4", 1)
    found = [
        Device(small, Vendor.NVIDIA, 0, "GPU-small"),
        Device(large, Vendor.NVIDIA, 1, "GPU-large"),
    ]
    nodes = [Node("a", "main", 2, 1, (Gpu("A100", 1),)), Node("b", "main", 1, 1, (small,))]
    assert divide(nodes, [4, 5, 8, 9], found) == {
        "a": Hardware((4, 5), (found[1],)),
        "b": Hardware((8,), (found[0],)),
    }
    assert divide(nodes, [4, 5], found[:1]) == {
        "a": Hardware((), (Device(Gpu("A100", 1), Vendor.DECLARED, 0),)),
        "b": Hardware((), (Device(small, Vendor.DECLARED, 0),)),
    }
