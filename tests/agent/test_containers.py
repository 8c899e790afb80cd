"""A job in a container of the real Apptainer and the real rootless Podman, as a plain user."""

import json
import os
import pwd
import shutil
import signal
import time
import uuid
from pathlib import Path

import psutil
import pytest

from ccs.agent.spool import AttemptDirectory
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.v1.island_pb2 import Target
from ccs.rpc.v1.request_pb2 import Container, Mount, Terminal
from ccs.rpc.v1.tasks_pb2 import RunTasksRequest, StepTask
from tests import images
from tests.agent.rig import Rig, until

pytestmark = pytest.mark.slow

PATHS = {"apptainer": str(images.APPTAINER), "podman": "/usr/bin"}


class Jobs:
    """The jobs of one user, whose PATH has one runtime."""

    def __init__(self, rig, user, runtime):
        self.rig, self.user, self.runtime = rig, user, runtime
        self.home = Path(user.pw_dir)
        self.image = str(self.home / "images/tiny.sif") if runtime == "apptainer" else images.NAME

    def start(self, shell=None, *, image=None, env=(), container=(), **fields):
        variables = {"PATH": PATHS.get(self.runtime, "/nowhere"), **dict(env)}
        return self.rig.start(
            shell,
            start={"user": self.user.pw_name},
            environment=[f"{name}={value}".encode() for name, value in variables.items()],
            container=Container(image=os.fsencode(image or self.image), **dict(container)),
            **{"directory": bytes(self.home), **fields},
        )

    def run(self, *args, **kwargs):
        order = self.start(*args, **kwargs)
        return self.rig.finish(order), self.output(order)

    def output(self, order):
        file = Path(os.fsdecode(order.command.directory), f"ccs-{order.attempt.id}.out")
        return file.read_text() if file.exists() else ""

    def until_said(self, order, text):
        until(lambda: text in self.output(order) or order.attempt.id in self.rig.finishes)
        assert text in self.output(order)

    def step(self, order, shell, variables=(), **fields):
        step = RunTasksRequest(
            target=Target(id=order.attempt.id),
            key=uuid.uuid4().hex,
            attempt=1,
            arguments=[b"/bin/sh", b"-c", shell.encode()],
            tasks=[StepTask(node="n1", environment=variables)],
            **fields,
        )
        follow, said = pb.Follow(step=step, ranks=[0], all_tasks=1, all_nodes=1, wait=True), b""
        while not (got := self.rig.stub.Relay(pb.Call(node="n1", follow=follow)).followed).over:
            follow.offset = got.offset
            said += b"".join(event.stdout + event.stderr for event in got.events)
        return said.decode()

    def processes(self):
        everyone = psutil.process_iter(["uids", "status", "name"])
        own = (it for it in everyone if it.info["uids"].real == self.user.pw_uid)
        return [it for it in own if it.info["status"] != psutil.STATUS_ZOMBIE]

    def leftovers(self):
        state = (it for it in Path("/var/tmp").iterdir() if it.lstat().st_uid == self.user.pw_uid)
        return [*self.processes(), *state]


@pytest.fixture(scope="module")
def ada(unix_users):
    images.build(Path(unix_users[0].pw_dir, "images"), unix_users[0])
    return unix_users[0]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig")) as rig:
        rig.start_agent("PATH=/usr/sbin")  # So the job's PATH alone decides on the runtime.
        rig.until_up()
        yield rig


@pytest.fixture(params=PATHS)
def jobs(request, rig, ada):
    jobs = Jobs(rig, ada, request.param)
    yield jobs
    assert not jobs.leftovers()


def test_a_script_runs_in_the_image_as_its_user_with_the_jobs_files(jobs):
    work = jobs.home / f'odd, "work": {jobs.runtime}'
    work.mkdir()
    os.chown(work, jobs.user.pw_uid, jobs.user.pw_gid)
    script = """whereami; pwd; echo $HOME; umask; cat $CCS_NODEFILE; echo "$1"
        grep -E 'CapEff|NoNewPrivs' /proc/self/status; touch made $CCS_SCRATCH/made; exit 7"""
    finish, output = jobs.run(script, directory=bytes(work), umask=0o027, arguments=[b"$(id) *"])
    assert output.splitlines() == [
        *("in the image", str(work), str(jobs.home)),
        *("0027", "n1", "$(id) *", f"CapEff:\t{0:016}", "NoNewPrivs:\t1"),
    ]
    assert (finish.exit_code, finish.reason) == (7, "")
    assert (work / "made").stat()[4:6] == (jobs.user.pw_uid, jobs.user.pw_gid)


def test_variables_stay_data_and_the_hosts_do_not_hide_the_images(jobs):
    odd = "s3cret $(touch evaluated) `id` 'a' \"b\" \\n"
    env = {"ORIGIN": "host", "CHOSEN": odd, "PLAIN": odd, "LINES_": f"{odd}\n2"}
    env |= {"PYTHONPATH": "/host", "LD_LIBRARY_PATH": "/host"}
    script = """printf '%s|' "$ORIGIN" "$CHOSEN" "$PLAIN" "$LINES_" "$PYTHONPATH" "${PATH%%:*}"
        echo "$CCS_NODE|$LD_LIBRARY_PATH|done"; sleep 600"""
    order = jobs.start(script, env=env, container={"variables": [b"CHOSEN"]})
    jobs.until_said(order, "done")
    assert jobs.output(order) == f"image|{odd}|{odd}|{odd}\n2||/opt/tiny|n1||done\n"
    assert not [it for it in jobs.processes() if "s3cret" in " ".join(it.cmdline())]
    jobs.rig.apply(stops=[order.attempt])
    assert jobs.rig.finish(order).exit_code == 128 + signal.SIGTERM
    assert not (jobs.home / "evaluated").exists()


def test_mounts_are_added(jobs):
    data = jobs.home / "images/root/opt"
    mounts = [Mount(source=bytes(data), destination=b"/data/in", read_only=True)]
    script = "pwd; ls; touch new 2>&- || echo read-only"
    _, output = jobs.run(script, container={"mounts": mounts, "directory": b"/data/in"})
    assert output == "/data/in\ntiny\nread-only\n"


def test_the_home_directory_is_there_unless_it_is_left_out(jobs):
    env = {"HOME": "/usr/share"}  # The users' real homes are in /tmp, which is always there.
    env |= {"XDG_DATA_HOME": jobs.home / ".local/share", "XDG_CONFIG_HOME": jobs.home / ".config"}
    script = "[ -d /usr/share/doc ] && echo $HOME || echo absent"
    assert jobs.run(script, env=env)[1] == "/usr/share\n"
    assert jobs.run(script, env=env, container={"no_home": True})[1] == "absent\n"


def test_a_warning_and_then_sigterm_reach_the_program_once_and_it_keeps_its_grace(jobs):
    script = """trap 'echo warned' USR1; trap 'echo term; stop=1' TERM; echo ready
        until [ "$stop" ]; do sleep 0.05 & wait; done 2>&-; sleep 0.5; whereami; exit 3"""
    order = jobs.start(script)
    jobs.until_said(order, "ready")
    for times, if_caught in enumerate((True, False), 1):
        warning = pb.Signal(attempt=order.attempt, number=signal.SIGUSR1, only_if_caught=if_caught)
        jobs.rig.apply(signals=[warning])
        jobs.until_said(order, "warned\n" * times)
    jobs.rig.apply(stops=[order.attempt])
    assert jobs.rig.finish(order).exit_code == 3
    assert jobs.output(order) == "ready\nwarned\nwarned\nterm\nin the image\n"


@pytest.mark.parametrize("end", ["time limit", "dead shepherd"])
def test_all_stays_in_the_jobs_cgroup_and_nothing_outlives_sigkill(jobs, end):
    script = "trap '' TERM; setsid sleep 600 & echo ready; sleep 600"
    order = jobs.start(script)
    jobs.until_said(order, "ready")
    processes = jobs.processes()
    [supervisor] = [it for it in processes if it.name() == "ccs-container"]
    cgroups = {Path(f"/proc/{it.pid}/cgroup").read_text() for it in processes}
    assert len(cgroups) == 1
    assert f"/ccs-job-{order.attempt.id}.1-" in cgroups.pop()
    assert {len(it.cpu_affinity()) for it in processes} == {1}
    if end == "time limit":
        jobs.rig.update(order, limit=1, grace=0)
    else:
        supervisor.parent().kill()
    outcome = pb.OUTCOME_TIMED_OUT if end == "time limit" else pb.OUTCOME_LOST
    assert jobs.rig.finish(order).outcome == outcome
    if jobs.runtime == "podman":
        assert images.podman(jobs.user, "ps", "--all", "--external", "--quiet") == ""


def test_a_container_is_held_to_the_jobs_memory(jobs):
    seat = pb.Seat(node="n1", tasks=1, cores=[0], memory_mib=200)
    finish, output = jobs.run(
        "whereami; dd if=/dev/zero of=/dev/null bs=400M count=1", seats=[seat]
    )
    assert (finish.failure, output.splitlines()[0]) == ("memory", "in the image")


def test_a_cancel_while_the_container_starts_needs_no_sigkill(jobs):
    for moment in range(0, 250, 50):
        order = jobs.start(arguments=[b"sleep", b"600"], limit=600, grace=600)
        until(jobs.processes)
        time.sleep(moment / 1000)
        jobs.rig.apply(stops=[order.attempt])
        assert jobs.rig.finish(order).stopped


@pytest.mark.parametrize("terminal", [None, Terminal(rows=31, columns=99)], ids=["pipe", "tty"])
def test_an_attached_job_has_its_input_and_terminal(jobs, terminal):
    script = 'echo ready; read line; echo "got $line"; stty size 2>&- || echo none; echo e >&2'
    order = jobs.start(script, attached=True, terminal=terminal)
    until(lambda: b"ready" in jobs.rig.read(order).data)
    jobs.rig.write(order, data=b"hello\n")
    assert jobs.rig.finish(order).exit_code == 0
    out, err = (jobs.rig.read(order, stderr=it).data.split() for it in (False, True))
    if terminal:
        assert out[-5:] == [b"got", b"hello", b"31", b"99", b"e"]
    else:
        assert (out, err) == ([b"ready", b"got", b"hello", b"none"], [b"e"])


def test_ctrl_c_reaches_the_program_once(jobs):
    script = "trap 'echo caught' INT; echo ready; sleep 600; sleep 0.3; whereami"
    order = jobs.start(script, attached=True, terminal=Terminal(rows=24, columns=80))
    until(lambda: any(it.info["name"] == "sleep" for it in jobs.processes()))
    jobs.rig.write(order, data=b"\x03")
    assert jobs.rig.finish(order).exit_code == 0
    assert jobs.rig.read(order).data == b"ready\r\n^Ccaught\r\nin the image\r\n"


def test_a_step_has_the_jobs_image_or_its_own_or_none(jobs):
    order = jobs.start("echo ready; sleep 600")
    jobs.until_said(order, "ready")
    shell = "/opt/tiny/whereami 2>&- || echo on the host; echo $CCS_RANK"
    assert jobs.step(order, shell) == "in the image\n0\n"
    assert jobs.step(order, shell, container=Container()) == "on the host\n0\n"
    for other in ("root", "tiny.tar"):
        own = Container(image=bytes(jobs.home / "images" / other))
        assert jobs.step(order, shell, container=own) == "in the image\n0\n"
    attempt = AttemptDirectory(jobs.rig.attempts / f"{order.attempt.id}.1")
    assert len(os.listdir(f"{attempt.path}/containers")) == 1  # The steps' state is gone already.
    jobs.rig.apply(stops=[order.attempt])
    jobs.rig.finish(order)


def test_podman_gets_exactly_the_jobs_gpus_numbered_from_0(rig, ada):
    """The GPUs are entries in a real CDI file, and each brings a plain file along."""
    jobs, gpus = Jobs(rig, ada, "podman"), [f"GPU-{uuid.uuid4()}" for _ in range(3)]
    files = [
        {"hostPath": "/etc/group", "containerPath": f"/gpu{n}", "options": ["bind"]}
        for n in range(3)
    ]
    devices = [
        {"name": gpu, "containerEdits": {"mounts": [file]}}
        for gpu, file in zip(gpus, files, strict=True)
    ]
    (file := Path(f"/var/run/cdi/{ada.pw_name}.json")).parent.mkdir(exist_ok=True)
    file.write_text(
        json.dumps({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices})
    )
    order = jobs.start("sleep 600")
    try:
        given = [f"CCS_GPU_UUIDS={gpus[1]},{gpus[2]}".encode(), b"CUDA_VISIBLE_DEVICES=1,2"]
        said = jobs.step(order, "echo /gpu* $CUDA_VISIBLE_DEVICES", given)
        assert said == "/gpu1 /gpu2 0,1\n"
    finally:
        file.unlink()
        rig.apply(stops=[order.attempt])
        rig.finish(order)


@pytest.mark.parametrize(
    ("runtime", "image", "code", "words"),
    [
        ("podman", "images/tiny.sif", 127, "needs apptainer, which is not on the PATH"),
        ("neither", "images/tiny.tar", 127, "needs podman or apptainer"),
        ("podman", "images/absent.sif", 127, "cannot be read (no such file or directory)"),
        ("podman", "images/root/etc/group", 126, "is no image; --image takes"),
        ("podman", "localhost/absent", 127, "the node has no image localhost/absent; build it"),
    ],
)
def test_a_missing_runtime_or_image_is_explained(rig, ada, runtime, image, code, words):
    jobs = Jobs(rig, ada, runtime)
    finish, output = jobs.run("true", image=jobs.home / image if "images" in image else image)
    assert (finish.exit_code, finish.failure) == (code, "launch")
    assert words in finish.reason
    assert words in output
    assert not jobs.leftovers()


def test_roots_container_has_no_capabilities_and_its_image_outlasts_sigterm(rig, ada):
    """Root can use FUSE even where users cannot, and then a daemon serves the image."""
    jobs = Jobs(rig, pwd.getpwuid(0), "apptainer")
    script = """trap 'whereami; exit 3' TERM; grep CapEff /proc/self/status
        while :; do sleep 0.05 & wait; done"""
    image = shutil.copy(Path(ada.pw_dir, "images/tiny.sif"), rig.work)
    order = jobs.start(script, image=image, directory=bytes(rig.work))
    jobs.until_said(order, "CapEff")
    rig.apply(stops=[order.attempt])
    assert rig.finish(order).exit_code == 3
    assert jobs.output(order) == f"CapEff:\t{0:016}\nin the image\n"


def test_an_image_is_opened_with_its_users_rights(rig, ada, tmp_path):
    tmp_path.chmod(0o700)
    finish, _ = Jobs(rig, ada, "podman").run("true", image=tmp_path / "root")
    assert "permission denied" in finish.reason
