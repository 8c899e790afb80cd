"""The spool's `job` file, in its present version and in version 1."""

import base64
import json
import pickle
import subprocess
import sys
from collections import namedtuple
from types import SimpleNamespace

import pytest

from ccs.agent.job import spec_file
from ccs.agent.job.output_owner import Owner
from ccs.agent.job.spec import Container, Hook, Job, Program, Step, Streams, Task
from ccs.agent.linux.cgroup import Hierarchy, Limits
from ccs.agent.spool import AttemptDirectory
from tests.samples.sample import SAMPLES

ANY_BYTES = bytes(range(256))
PROGRAM = Program([b"sh", ANY_BYTES], b"/\xff", {b"A": ANY_BYTES, ANY_BYTES: b"A"}, 0o22, [0, 1])
STEP = Step([Task(0, PROGRAM, True), Task(300, PROGRAM, False)], [24, 80], [[7, 2**64 - 1, None]])


@pytest.fixture
def attempt(tmp_path):
    (tmp_path / "steps" / "key").mkdir(parents=True)
    return AttemptDirectory(tmp_path)


@pytest.fixture
def old_attempt(attempt):
    saved = SAMPLES / "0.1.0" / "home" / "spool" / "here" / "attempts" / "31.1" / "job.base64"
    attempt.job.write(base64.decodebytes(saved.read_bytes()))
    return attempt


def test_a_job_and_its_step_come_back_as_they_were(attempt):
    owner = Owner(b"7", b"6", frozenset({b"a"}))
    streams = Streams(b"out", True, b"err", b"in", frozenset({b"out"}), [24, 80], owner)
    job = Job(
        *("nœud", (PROGRAM, streams), 60, 5, 99, True, True, "ada", "label"),
        hierarchies=(Hierarchy("/sys/\udcff", 2, frozenset({"cpuset", "memory"})),),
        limits=Limits([1], 2, 3, [4]),
        prolog=Hook("prolog", ANY_BYTES, 9, {b"A": b"1"}, b"log"),
        rlimits=[[7, 1, 2]],
    )
    spec_file.save_job(attempt, job)
    spec_file.save_step(attempt, attempt.step("key"), STEP)
    assert spec_file.load(attempt, Job) == job
    assert spec_file.load(attempt.step("key"), Step) == STEP


def test_a_file_of_version_2_may_have_more_or_fewer_fields(attempt):
    program = {"arguments": ["é"], "directory": "/", "environment": {"A": "1"}, "colour": "red"}
    command = [program, {"stdout": "out", "append": False}]
    attempt.job.write(
        json.dumps({"version": 2, "node": "n1", "command": command, "limit": 9}).encode()
    )
    expected = Program([b"\xe9"], b"/", {b"A": b"1"}), Streams(b"out", False)
    assert spec_file.load(attempt, Job) == Job("n1", expected, 9)


def test_a_job_of_version_1_is_read(old_attempt):
    job = spec_file.load(old_attempt, Job)
    program, streams = job.command
    assert (job.node, job.limit, job.limits.memory_mib) == ("here", 3600, 1024)
    assert (program.arguments[-1], program.environment[b"CCS_JOB_ID"]) == (b"ends", b"31")
    assert streams == Streams(b"/dev/null", False)


def test_under_a_shepherd_of_version_1_a_step_with_an_image_fails(old_attempt):
    container = Container(b"image", "state", b"/", b"", [], b"", [], False, [])
    task = Task(0, Program([b"true"], b"/", {}, container=container), False)
    spec_file.save_step(old_attempt, step := old_attempt.step("key"), Step([task], None))
    [loaded] = spec_file.load(step, Step).tasks
    done = subprocess.run(loaded.program.arguments, capture_output=True)
    assert (done.returncode, b"submit it anew" in done.stderr) == (126, True)


def test_a_shepherd_of_version_1_gets_its_steps_as_its_own_classes(old_attempt, monkeypatch):
    spec_file.save_step(old_attempt, step := old_attempt.step("key"), STEP)
    assert spec_file.load(step, Step) == STEP._replace(rlimits=())
    old = SimpleNamespace(
        Step=namedtuple("Step", "tasks terminal"),
        Task=namedtuple("Task", "rank program is_fed"),
        Program=namedtuple("Program", "arguments directory environment umask cpus"),
    )
    monkeypatch.setitem(sys.modules, ".".join(("ccs", "agent", "job")), old)
    version, loaded = pickle.loads(step.job.read())
    tasks = [task._replace(program=PROGRAM[:5]) for task in STEP.tasks]
    assert (version, loaded) == (1, (tasks, STEP.terminal))
    assert type(loaded.tasks[1].program) is old.Program
