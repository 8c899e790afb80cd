"""Debian's Slurm, in a network namespace of its own: only there can it do without authentication.

Import the fixture `slurm` into a test module, which then shares one cluster.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.harness import wait_for
from tests.needs import need
from tests.peers.namespace import PATH, Namespaced

_CONFIG = """\
ClusterName=peer
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1024
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
MailProg=/bin/true
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd-%n.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd-%n.log
NodeName={names} NodeHostname=localhost Port=[{ports}] CPUs={cpus} RealMemory={memory}
PartitionName=main Nodes=ALL Default=YES State=UP
"""


class Slurm(Namespaced):
    """Nodes n1, n2... in the partition `main`, with 1G for each CPU. There is no accounting."""

    def __init__(self, directory: Path, nodes: int = 2, cpus: int = 2) -> None:
        for program in ("/usr/sbin/slurmctld", "/usr/sbin/slurmd", "/usr/bin/sbatch"):
            need(os.path.exists(program), "Debian's slurmctld, slurmd and slurm-client")
        self.home = directory / "slurm"
        self.config = self.home / "slurm.conf"
        env = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "CCS_"))}
        super().__init__(directory, env | {"SLURM_CONF": str(self.config), "PATH": PATH})
        self.home.mkdir()
        self.nodes = [f"n{number}" for number in range(1, nodes + 1)]
        self.config.write_text(
            _CONFIG.format(
                home=self.home,
                names=f"n[1-{nodes}]",
                ports=f"17001-{17000 + nodes}",
                cpus=cpus,
                memory=1024 * cpus,
            )
        )

    def _boot(self) -> None:
        self._start("slurmctld", "-D", "-i")
        wait_for(lambda: "UP" in self.run("scontrol", "ping", check=False).stdout, 60)
        for node in self.nodes:
            self._start("slurmd", "-D", "-N", node)
        idle = ("sinfo", "-h", "-N", "-t", "idle", "-o", "%N")
        wait_for(lambda: self.run(*idle).stdout.split() == self.nodes, 60)

    def _logs(self) -> Iterator[Path]:
        return self.home.glob("*.log")

    def state(self, job: object) -> str:
        """Such as PENDING, RUNNING or COMPLETED."""
        return self.run("squeue", "-h", "-t", "all", "-j", job, "-o", "%T").stdout.strip()


@pytest.fixture(scope="module")
def slurm(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Slurm]:
    with Slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster
