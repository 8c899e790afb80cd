"""Two real Unix users, each known only by the uid of their process, and jobs that really run."""

import asyncio
import contextlib
import json
import os
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from ccs.agent.connection.identity import serve_identity
from ccs.config.client import Entry, write_entry
from ccs.rpc.keys import Keys
from tests.cluster.loopback import Loopback
from tests.harness import as_user, wait_for

pytestmark = pytest.mark.slow

NODE = """
[[nodes]]
names = "n1"
cpus = 2
memory = "2G"
agent = "local"
"""


@pytest.fixture(scope="module")
def cluster(start_module_island, unix_users):
    return Loopback(start_module_island, NODE)


@pytest.fixture(scope="module")
def ccs_as(cluster, public_bin):
    """Only the system's own home has a socket that all can reach, so this serves one beside it."""
    keys = Keys(cluster.head.home)
    with tempfile.TemporaryDirectory(prefix="ccs-host-") as directory:
        os.chmod(directory, 0o755)
        identity, config = Path(directory, "identity.sock"), Path(directory, "client.toml")
        addresses = (f"127.0.0.1:{cluster.port}",)
        write_entry(config, "lab", Entry(addresses, keys.authority.read_text(), str(identity)))

        def run(user, *words, program=public_bin / "ccs"):
            return subprocess.run(
                [*as_user(user), program, *map(str, words)],
                cwd=user.pw_dir,
                env={
                    "PATH": os.defpath,
                    "HOME": user.pw_dir,
                    "CCS_CLIENT_CONFIG": str(config),
                    "USER": "root",  # Nobody asks the environment.
                },
                capture_output=True,
                text=True,
                timeout=120,
            )

        with in_the_background(serve_identity(identity, keys.identity)):
            wait_for(identity.exists)
            yield run


@contextlib.contextmanager
def in_the_background(work):
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])])
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()


def test_each_user_works_as_themselves_and_is_refused_on_the_others_job(
    cluster, ccs_as, unix_users
):
    ada, bob = unix_users
    id = json.loads(ccs_as(ada, "submit", "--json", "--", "id", "-un").stdout)["id"]
    assert cluster.head.client().wait(id, 60).user == ada.pw_name
    assert ccs_as(ada, "logs", id).stdout == f"{ada.pw_name}\n"
    for verb in ("logs", "cancel"):
        refused = ccs_as(bob, verb, id)
        assert (refused.returncode, f"is {ada.pw_name}'s" in refused.stderr) == (3, True)


def test_slurms_commands_know_each_user_and_their_accounts(cluster, ccs_as, unix_users):
    def slurm(user, name, *words):
        return ccs_as(user, *words, program=Path(user.pw_dir, "slurm", name))

    def out(*words):
        result = slurm(*words)
        assert result.returncode == 0, result
        return result.stdout.split()

    ada, bob = unix_users
    for user in unix_users:
        assert ccs_as(user, "slurm", "install", "slurm").returncode == 0
    access = cluster.head.client().access
    access.set_account("physics", add=[ada.pw_name], default_for=[ada.pw_name])
    access.set_account("art", add=[bob.pw_name])
    query = ("sacctmgr", "-n", "-s", "list", "user", ada.pw_name, "format=account%256")
    assert out(ada, *query) == ["physics"]
    assert out(bob, "sshare", "-U", "--format", "Account%256", "--noheader") == ["art"]

    script = """unset CCS_SERVER CCS_CA CCS_IDENTITY  # They lead into a home that is root's alone.
        srun -n2 id -un; echo $SLURM_JOB_ACCOUNT; squeue --me -ho %T"""
    out(ada, "sbatch", "-W", "-n2", "-Jranks", "-oranks", "--wrap", script)
    said = Path(ada.pw_dir, "ranks").read_text().split()
    assert said == [ada.pw_name, ada.pw_name, "physics", "RUNNING"]

    (id,) = out(ada, "sbatch", "--parsable", "-H", "-Dsecret", "--wrap=true")
    assert out(bob, "squeue", "-ho", "%i %u %a %Z") == [id, ada.pw_name, "physics", "(null)"]
    assert out(bob, "sacct", "-nX", "--name=ranks") == []
    for words in ([id], ["-u", ada.pw_name]):
        assert slurm(bob, "scancel", *words).returncode == 1
    out(bob, "scancel", "--name=wrap")
    assert out(ada, "squeue", "--me", "-ho", "%i") == [id]
    out(ada, "scancel", "--me")


def test_nobody_else_learns_a_jobs_program_or_directory_not_even_root(cluster, unix_users):
    root = cluster.head.client()
    token = root.access.create_token("portal", scopes="delegate,submit").secret
    options = {"home": cluster.head.home.path, "token": token}
    with type(root)(user=unix_users[0].pw_name, **options) as ada:
        lost = ada.submit(["true"], chdir="/secret/place", name="a")
        typo = ada.submit(["secret-program", "secret"], chdir=unix_users[0].pw_dir, name="b")
        for job in (lost, typo):
            assert "secret" in ada.wait(job, 60).reason
            assert "secret" in str(ada.history(job))
            seen = root.story(job), root.why(job), root.list(job, all=True), root.cancel(job)
            assert "secret" not in str(seen)
            assert unix_users[0].pw_dir not in str(seen)
            ending = next(it for it in root.events(job, after=0) if it.what == "ended")
            assert ending.text.startswith("Failed with exit code")
            assert "secret" not in ending.text
        shown = ada.submit(["env"], chdir=unix_users[0].pw_dir, env={"CCS_TOKEN": token, "A": "1"})
        ada.wait(shown, 60)
        environment = b"".join(ada.output(shown)).decode().splitlines()
    assert "A=1" in environment
    assert token not in str(environment)


def test_a_user_cannot_open_the_socket_of_any_manager(cluster, public_bin, unix_users):
    dial = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
    for manager in ("access", "planning", "machine"):
        command = [public_bin / "python", "-c", dial, cluster.head.home.socket(manager)]
        subprocess.run(command, check=True)
        tried = subprocess.run([*as_user(unix_users[0]), *command], capture_output=True, cwd="/")
        assert b"PermissionError" in tried.stderr
