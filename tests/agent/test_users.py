"""Under a root agent, a job has its user's rights and no others."""

import fcntl
import grp
import os
import pwd
import re
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from ccs.agent.job import user_files, users
from ccs.agent.job.spec import CannotStart
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.v1.island_pb2 import Target
from ccs.rpc.v1.request_pb2 import Terminal
from ccs.rpc.v1.tasks_pb2 import RunTasksRequest, StepTask
from tests.agent.rig import until
from tests.needs import need


def start(rig, user, shell, **command):
    command = {"directory": os.fsencode(user.pw_dir), **command}
    return rig.start(shell, start={"user": user.pw_name}, **command)


def output_of(user, order):
    return Path(user.pw_dir, f"ccs-{order.attempt.id}.out")


@pytest.fixture
def secret(unix_users):
    """Readable by its mode, in a directory that only the second user can enter."""
    owner = unix_users[1]
    os.chmod(owner.pw_dir, 0o700)
    file = Path(owner.pw_dir, "secret")
    file.write_text("secret")
    return file


def test_a_job_has_its_users_ids_groups_and_files(rig, unix_users):
    ada = unix_users[0]
    script = """id -u; id -ru; id -G; grep CapEff /proc/self/status; echo $HOME; cat $CCS_NODEFILE
        mkdir -p $CCS_SCRATCH/a/b && ln -s $HOME $CCS_SCRATCH/link; kill -0 $PPID 2>&- || echo $0"""
    order = start(rig, ada, script)
    assert rig.finish(order).exit_code == 0
    *lines, script = output_of(ada, order).read_text().splitlines()
    groups = f"{ada.pw_gid} {grp.getgrnam(ada.pw_name[:-1]).gr_gid}"
    assert lines == [*[str(ada.pw_uid)] * 2, groups, f"CapEff:\t{0:016}", ada.pw_dir, "n1"]
    assert output_of(ada, order).stat()[4:6] == (ada.pw_uid, ada.pw_gid)
    assert not Path(script).parent.exists()


def test_no_other_user_can_read_a_jobs_script_or_environment(rig, unix_users):
    ada, bob = unix_users
    order = start(rig, ada, "echo $0 $CCS_NODEFILE /proc/$$/environ $CCS_SCRATCH/.; sleep 600")
    file = output_of(ada, order)
    paths = until(lambda: file.exists() and file.read_text().split())
    for user, status in ((ada, 0), (bob, 1)):
        ids = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups"]
        tries = [subprocess.run(["setpriv", *ids, "test", "-r", path]) for path in paths]
        assert [each.returncode for each in tries] == [status] * 4


@pytest.mark.parametrize("field", ["output", "error", "input", "directory"])
def test_a_jobs_files_are_opened_as_its_user(rig, unix_users, secret, field):
    ada = unix_users[0]
    link = Path(ada.pw_dir, f"link-{field}")
    link.symlink_to(secret.parent if field == "directory" else secret)
    finish = rig.finish(start(rig, ada, "cat", **{field: bytes(link)}))
    assert (finish.exit_code, finish.failure) == (126, "launch")
    assert "permission denied" in finish.reason
    assert secret.read_text() == "secret"


def test_output_is_read_back_as_its_user(rig, unix_users, secret):
    ada, bob = unix_users
    order = rig.order("true")
    assert rig.read(order, path=bytes(secret), user=bob.pw_name).data == b"secret"
    for user, path in ((ada.pw_name, secret), (ada.pw_name, "/proc/self/maps"), ("", secret)):
        chunk = rig.read(order, path=os.fsencode(path), user=user)
        assert (chunk.data, "cannot be read" in chunk.error) == (b"", True)


def test_what_root_has_open_is_not_within_a_users_reach(unix_users, secret):
    ada = users.look_up(unix_users[0].pw_name, "n1")
    with secret.open() as held, users.acting_as(ada), pytest.raises(PermissionError):
        user_files.open_to_read(b"/proc/self/fd/%d" % held.fileno())
    assert os.geteuid() == 0


@pytest.mark.parametrize("terminal", [None, Terminal(rows=24, columns=80)])
def test_an_attached_job_can_open_its_own_streams(rig, unix_users, terminal):
    script = "echo out >/dev/stdout; head -c0 /dev/stdin"
    order = start(rig, unix_users[0], script, attached=True, terminal=terminal)
    assert rig.finish(order).exit_code == 0
    assert rig.read(order).data.strip() == b"out"


def test_a_task_runs_as_its_jobs_user_on_a_terminal_of_that_users(rig, unix_users):
    ada = unix_users[0]
    order = start(rig, ada, "sleep 600")
    step = RunTasksRequest(
        target=Target(id=order.attempt.id),
        key="12345678",
        attempt=1,
        arguments=[b"sh", b"-c", b"echo $(id -un) $(stat -c %U $(tty)) $PWD"],
        tasks=[StepTask(node="n1")],
        terminal=Terminal(rows=24, columns=80),
    )
    call = pb.Call(node="n1", follow=pb.Follow(step=step, ranks=[0], wait=True))
    until(lambda: rig.stub.Relay(call).followed.events)
    said = rig.stub.Relay(call).followed.events[0].stdout
    assert said.decode().split() == [ada.pw_name, ada.pw_name, ada.pw_dir]


@pytest.fixture
def stalling_program(unix_users):
    """A lease makes each who opens it wait, as a file system that hangs would."""
    program = Path(shutil.copy("/bin/true", unix_users[0].pw_dir))
    with program.open() as held:
        fcntl.fcntl(held, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield bytes(program)


def test_a_launch_that_hangs_is_held_to_the_limit_and_can_be_stopped(
    rig, unix_users, stalling_program
):
    limited, stopped = (
        start(rig, unix_users[0], None, arguments=[stalling_program], limit=limit)
        for limit in (1, 600)
    )
    finish = rig.finish(limited)
    assert (finish.outcome, finish.exit_code) == (pb.OUTCOME_TIMED_OUT, 143)
    assert finish.reason.startswith("it never began")
    rig.apply(stops=[stopped.attempt])
    assert rig.finish(stopped).exit_code == 143


def test_a_terminal_is_copied_to_a_file_that_its_user_has_named(rig, unix_users):
    streams = {"output": b"typescript", "attached": True, "terminal": Terminal(rows=2, columns=3)}
    file = Path(unix_users[0].pw_dir, "typescript")
    assert rig.finish(start(rig, unix_users[0], "stty size; seq 9999", **streams)).exit_code == 0
    assert file.read_text().split() == ["2", "3", *map(str, range(1, 10000))]
    assert file.stat().st_uid == unix_users[0].pw_uid


def test_an_unknown_user_fails_the_job_and_not_the_node(rig):
    finish = rig.finish(rig.start("true", start={"user": "no-such-user"}))
    assert (finish.outcome, finish.exit_code, finish.unfit) == (pb.OUTCOME_EXITED, 126, {})
    assert ("knows no user" if os.getuid() == 0 else "is not root") in finish.reason


def test_an_agent_that_is_not_root_serves_only_its_own_user(monkeypatch):
    own = users.own_name()
    monkeypatch.setattr(os, "getuid", lambda: 1000)
    assert users.look_up(own, "n1") is None
    with pytest.raises(CannotStart, match=f"not root, and serves only {own}"):
        users.look_up(f"not-{own}", "n1")


@pytest.mark.parametrize("attached", [False, True])
def test_output_is_written_as_its_user_and_not_only_opened_so(rig, unix_users, attached):
    """The kernel clears a set-uid bit at a write, unless it is root's. Quotas go the same way."""
    ada = unix_users[0]
    file = Path(ada.pw_dir, f"marked-{attached}")
    file.touch()
    os.chown(file, ada.pw_uid, ada.pw_gid)
    file.chmod(0o4700)
    # A batch job writes for itself, unless it cannot be started.
    program = b"date" if attached else b"no-such-program"
    streams = {"output": bytes(file), "append": True, "attached": attached}
    rig.finish(start(rig, ada, None, arguments=[program], **streams))
    assert file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o700


def test_output_cannot_go_into_proc(rig, unix_users):
    ada = unix_users[0]
    link = Path(ada.pw_dir, "link-proc")
    link.symlink_to("/proc/thread-self/comm")
    finish = rig.finish(start(rig, ada, "true", output=bytes(link)))
    assert (finish.exit_code, "permission denied" in finish.reason) == (126, True)


def test_output_that_is_kept_does_not_fill_the_nodes_disk(rig, unix_users):
    kept = rig.attempts.parent / "output"
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "small", kept])
    need(mount.returncode == 0, "the right to mount")
    try:
        flood = start(rig, unix_users[0], "exec yes", attached=True)
        assert rig.finish(flood).exit_code == 128 + signal.SIGPIPE
        assert (kept / f"{flood.attempt.id}.out").read_text().endswith("with --output\n")
        modest = start(rig, unix_users[1], "echo still", attached=True)
        assert (rig.finish(modest).exit_code, rig.read(modest).data) == (0, b"still\n")
    finally:
        subprocess.run(["umount", "--lazy", kept], check=True)


def test_root_does_not_stay_in_a_users_directory(rig, unix_users):
    order = start(rig, unix_users[0], "echo $PPID; sleep 600")
    file = output_of(unix_users[0], order)
    shepherd = int(until(lambda: file.exists() and file.read_text()))
    until(lambda: os.readlink(f"/proc/{shepherd}/cwd") == "/")


def test_a_job_does_not_inherit_the_keyring_of_the_login_that_started_its_agent(unix_users):
    program = """if True:
        import sys
        from ccs.agent.job import users
        from ccs.agent.linux import syscalls
        roots = syscalls.syscall("keyctl", 1, 0)  # As pam_keyinit does at a login.
        users.look_up(sys.argv[1], "n1").become()
        print(syscalls.syscall("keyctl", 0, -3, 0) == roots)
    """
    ran = subprocess.run(
        [sys.executable, "-c", program, unix_users[0].pw_name], capture_output=True, text=True
    )
    is_shut_off = not ran.stdout and re.search(r"\[Errno (1|38)\]", ran.stderr)
    need(not is_shut_off, "keyrings, which most containers shut off")
    assert ran.stdout == "False\n", ran.stderr


def test_another_name_for_root_gets_no_job(monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: 0)
    monkeypatch.setattr(pwd, "getpwnam", lambda name: pwd.getpwuid(0))
    with pytest.raises(CannotStart, match="toor is root"):
        users.look_up("toor", "n1")
