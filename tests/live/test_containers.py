"""`--image` from the command line, on a plain user's personal island."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests import images
from tests.harness import LiveIsland, as_user, wait_for
from tests.mpi import programs

pytestmark = pytest.mark.slow

CONFIG = """\
[planning]
kill_grace = "1s"

[[nodes]]
names = "n1"
cpus = 4
memory = "2G"
gpus = 0
agent = "local"
"""


class Shell:
    """Runs shell commands as the island's owner, in a directory with the images."""

    def __init__(self, user, island, programs):
        self.user, self.directory = user, island.workdir
        path = f"{island.workdir}/slurm:{programs}:{images.APPTAINER}:/usr/bin:/bin"
        names = dict.fromkeys(("USER", "LOGNAME"), user.pw_name)
        self._env = island.env | names | {"HOME": user.pw_dir, "PATH": path}
        del self._env["XDG_CONFIG_HOME"]  # Podman's settings are in the user's home.

    def __call__(self, command, status=0):
        done = subprocess.run(
            [*as_user(self.user), "sh", "-c", command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            cwd=self.directory,
            env=self._env,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    def submit(self, words):
        return json.loads(self(f"ccs submit --json {words}"))["id"]


@pytest.fixture(scope="module")
def sh(unix_users, public_bin):
    user = unix_users[1]
    (directory := Path(user.pw_dir, "island")).mkdir()
    island = LiveIsland(directory)
    island.config.write_text(CONFIG)
    images.build(island.workdir, user)
    os.chown(directory, user.pw_uid, user.pw_gid)
    shell = Shell(user, island, public_bin)
    try:
        shell(f"ccs up --config {island.config} && ccs slurm install slurm")
        yield shell
    finally:
        island.destroy()


def test_a_scripts_image_and_mounts_are_shown_and_retried(sh):
    script = "#CCS --image tiny.sif --mount root/opt:/in:ro\nwhereami; ls /in; echo $ORIGIN $CHOSEN"
    (sh.directory / "job.sh").write_text(script)
    id = json.loads(sh("ORIGIN=shell ccs submit --json --env CHOSEN=me job.sh"))["id"]
    sh(f"ccs wait {id}")
    again = json.loads(sh(f"ccs retry --json {id}"))["id"]
    sh(f"ccs wait {again}")
    assert sh(f"ccs logs {id}") == sh(f"ccs logs {again}") == "in the image\ntiny\nimage me\n"
    shown = json.loads(sh(f"ccs show --json {again}"))
    assert shown["image"] == f"{sh.directory}/tiny.sif"
    assert shown["mounts"] == [f"{sh.directory}/root/opt:/in:ro"]


def test_each_task_of_a_step_gets_a_container(sh):
    said = sh(f"ccs run -n 2 -- ccs exec -l --image {images.NAME} -- sh -c 'echo $ORIGIN$CCS_RANK'")
    assert sorted(said.splitlines()) == ["0: image0", "1: image1"]


@pytest.mark.parametrize("image", ["./tiny.sif", images.NAME])
def test_the_containers_of_a_step_form_one_mpi_world(sh, image):
    programs.build(sh.directory)
    libraries = "/usr", "/lib", "/lib64", "/etc/alternatives", "/etc/openmpi"
    mounts = " ".join(f"--mount {path}:{path}:ro" for path in libraries if os.path.exists(path))
    for mpi in programs.MPIS:
        said = sh(f"ccs run -n 2 -- ccs exec --image {image} {mounts} -- ./{mpi}")
        assert sorted(said.splitlines()) == ["0/2 2 1", "1/2 2 1"]


def test_a_plain_agent_leaves_nothing_of_a_killed_container(sh):
    writes = 'mkdir -p /opt/a/b && chmod 555 /opt/a; trap "" TERM; echo ready; sleep 600'
    id = sh.submit(f"--image {images.NAME} -- sh -c '{writes}'")
    output = sh.directory / f"ccs-{id}.out"
    wait_for(lambda: output.exists() and output.read_text() == "ready\n")
    assert sh(f"ccs exec --job {id} whereami") == "in the image\n"
    assert sh(f"echo whereami | SHELL=/usr/bin/fish ccs shell {id}") == "in the image\n"
    sh(f"ccs exec --job {id} --image none whereami", status=127)
    own = f"find /var/tmp -maxdepth 1 -user {sh.user.pw_name}"
    assert sh(own)
    sh(f"ccs cancel {id}")
    sh(f"ccs wait {id}", status=1)
    assert sh(own) == ""


@pytest.mark.parametrize("image", ["./tiny.sif", images.NAME])
def test_sbatch_and_srun_take_the_options_of_pyxis(sh, image):
    options = f"--container-image={image} --container-mounts=root/opt:/in --container-workdir=/in"
    command = "echo $ORIGIN $PWD $(ls) $SLURM_JOB_NAME"
    sh(f"sbatch --wait -J batch -o batch.out {options} --wrap '{command}'")
    assert (sh.directory / "batch.out").read_text() == "image /in tiny batch\n"
    said = sh(f"ORIGIN=me srun -J step {options} --container-env=ORIGIN sh -c '{command}'")
    assert said == "me /in tiny step\n"


def test_a_mistake_is_refused_at_once(sh):
    for words, refusal in {
        "--image absent.sif": "absent.sif does not exist. Name another with --image.",
        "--image=--privileged": "--image takes a name such as",
        "--image tiny.sif --mount root:/": "would hide the image",
    }.items():
        assert refusal in sh(f"ccs submit {words} -- true", status=2)
