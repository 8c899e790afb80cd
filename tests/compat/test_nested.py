"""An island inside an allocation of Debian's Slurm, as a user who is not root."""

import json
import os
import shutil
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

from tests.harness import wait_for
from tests.peers.namespace import PATH
from tests.peers.slurm import Slurm

SESSION = """\
ccs nodes --json > nodes.json
ccs run -q -t 1m -N2 -- ccs exec -- sh -c 'echo $CCS_NODE $(id -un)' | sort > tasks.txt
ccs submit -t 1h -- true 2> too-long.txt
ccs submit --json -t 12m -N2 -- sleep 600 > first.json
ccs submit --json -t 12m -N2 -- sleep 600 > second.json
exit 7
"""


class Tenant:
    def __init__(self, slurm: Slurm, user, programs: Path) -> None:
        self.slurm, self.user, self.work = slurm, user, slurm.workdir
        self.env = {"PATH": f"{programs}:{PATH}", "HOME": user.pw_dir}
        self.env |= {"USER": user.pw_name, "LOGNAME": user.pw_name, "XDG_RUNTIME_DIR": ""}

    def sbatch(self, *words: str) -> str:
        become = ("setpriv", f"--reuid={self.user.pw_uid}", f"--regid={self.user.pw_gid}")
        words = ("sbatch", "--parsable", "-o", "out", *words)
        return self.slurm.run(*become, "--init-groups", *words, env=self.env).stdout.strip()

    def read(self, name: str) -> str:
        assert (self.work / name).exists(), (self.work / "out").read_text()
        return (self.work / name).read_text()

    def processes(self) -> list[psutil.Process]:
        return [
            process
            for process in psutil.process_iter(["uids", "status"])
            if process.info["uids"].real == self.user.pw_uid and process.info["status"] != "zombie"
        ]


@pytest.fixture
def tenant(unix_users, public_bin):
    with tempfile.TemporaryDirectory(prefix="ccs-peer-") as directory:
        os.chmod(directory, 0o755)
        with Slurm(Path(directory), nodes=3) as slurm:
            shutil.chown(slurm.workdir, unix_users[0].pw_uid)
            yield Tenant(slurm, unix_users[0], public_bin)


@pytest.mark.slow
def test_an_island_has_the_allocations_nodes_and_plans_up_to_its_end(tenant):
    (tenant.work / "session.sh").write_text(SESSION)
    job = tenant.sbatch(
        *("-N2", "-xn1", "--ntasks-per-node=2", "--mem=1500", "-t20"),
        "--wrap=ccs slurm up --address 127.0.0.1 -- sh session.sh",
    )
    wait_for(lambda: tenant.slurm.state(job) in ("COMPLETED", "FAILED"), 160)

    nodes = json.loads(tenant.read("nodes.json"))
    assert [(each["name"], each["cpus"], each["memory_mib"]) for each in nodes] == [
        ("n2", 2, 1500),
        ("n3", 2, 1500),
    ]
    assert tenant.read("tasks.txt") == f"n2 {tenant.user.pw_name}\nn3 {tenant.user.pw_name}\n"
    assert "end" in tenant.read("too-long.txt")
    first, second = (json.loads(tenant.read(f"{name}.json")) for name in ("first", "second"))
    assert datetime.fromisoformat(first["end"]) < datetime.now(UTC) + timedelta(minutes=20)
    assert (second["state"], second["start"]) == ("blocked", None)
    assert "ExitCode=7:0" in tenant.slurm.run("scontrol", "show", "job", job).stdout
    wait_for(lambda: not tenant.processes())


@pytest.mark.slow
def test_the_jobs_that_a_command_leaves_run_to_their_end(tenant):
    (tenant.work / "session.sh").write_text(
        "ccs submit -t 1m --not-before +3s -- touch first\n"
        "ccs submit -t 1m --after 1 -- cp first second\n"
        "ccs submit -t 1m --hold -- true\n"
    )
    job = tenant.sbatch("-t20", "--wrap=ccs slurm up --address 127.0.0.1 -- sh session.sh")
    wait_for(lambda: tenant.slurm.state(job) in ("COMPLETED", "FAILED"), 160)
    assert (tenant.read("second"), tenant.slurm.state(job)) == ("", "FAILED")
    assert "cannot run before the end: 3." in tenant.read("out")


@pytest.mark.slow
def test_nothing_outlives_an_allocation_that_slurm_ends(tenant):
    work = "ccs run -t 10m -- sh -c 'touch begun; sleep 600'"
    job = tenant.sbatch("-N2", "-t20", f"--wrap=ccs slurm up --address 127.0.0.1 -- {work}")
    wait_for((tenant.work / "begun").exists, 120)
    tenant.slurm.run("scancel", job)
    wait_for(lambda: tenant.slurm.state(job) == "CANCELLED", 60)
    wait_for(lambda: not tenant.processes())


def test_outside_an_allocation_it_says_where_to_run_it(start_island):
    island = start_island(up=False)
    island.env.pop("SLURM_JOB_ID", None)
    assert "under sbatch or salloc" in island.ccs("slurm", "up", "true", check=False).stderr
