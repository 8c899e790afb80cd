"""Debian's Slurm, in a network namespace of its own: only there can it do without authentication.

Import the fixture `slurm` into a test module, which then shares one cluster.
"""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil
import pytest

from tests.harness import wait_for
from tests.needs import need

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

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


class Slurm:
    """Nodes n1, n2... in the partition `main`, with 1G for each CPU. There is no accounting.

    `run` runs any program inside the namespace, in `workdir`. For `Popen`, put `enter` before it
    and pass `env`.
    """

    def __init__(self, directory: Path, nodes: int = 2, cpus: int = 2) -> None:
        for program in ("/usr/sbin/slurmctld", "/usr/sbin/slurmd", "/usr/bin/sbatch"):
            need(os.path.exists(program), "Debian's slurmctld, slurmd and slurm-client")
        need(os.geteuid() == 0, "root, for a network namespace")
        self.home, self.workdir = directory / "slurm", directory / "work"
        self.home.mkdir()
        self.workdir.mkdir(exist_ok=True)
        self.nodes = [f"n{number}" for number in range(1, nodes + 1)]
        self.config = self.home / "slurm.conf"
        self.config.write_text(
            _CONFIG.format(
                home=self.home,
                names=f"n[1-{nodes}]",
                ports=f"17001-{17000 + nodes}",
                cpus=cpus,
                memory=1024 * cpus,
            )
        )
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "CCS_"))}
        self.env |= {"SLURM_CONF": str(self.config), "PATH": PATH}
        self._daemons: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> "Slurm":
        # Slurm's name look-ups fail on a host that has no address but 127.0.0.1.
        prepare = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo && exec cat"
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", prepare],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.env,
        )
        assert self._holder.stdout.readline(), "cannot make a network namespace"
        self._namespace = os.readlink(f"/proc/{self._holder.pid}/ns/net")
        assert self._namespace != os.readlink("/proc/self/ns/net")
        self.enter = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]
        try:
            self._start("slurmctld", "-D", "-i")
            wait_for(lambda: "UP" in self.run("scontrol", "ping", check=False).stdout, 60)
            for node in self.nodes:
                self._start("slurmd", "-D", "-N", node)
            idle = ("sinfo", "-h", "-N", "-t", "idle", "-o", "%N")
            wait_for(lambda: self.run(*idle).stdout.split() == self.nodes, 60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        wait_for(self._kill_all)
        self._holder.communicate()
        for daemon in self._daemons:
            daemon.wait()
        for log in sorted(self.home.glob("*.log")):  # pytest shows this if a test has failed.
            print(f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}")

    def run(
        self,
        *words: object,
        input: str = "",
        env: Mapping[str, str] | None = None,
        check: bool = True,
        timeout: float = 120,
    ) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            [*self.enter, *map(str, words)],
            input=input,
            capture_output=True,
            text=True,
            cwd=self.workdir,
            env=self.env | dict(env or {}),
            timeout=timeout,
        )
        assert not (check and result.returncode), result
        return result

    def state(self, job: object) -> str:
        """Such as PENDING, RUNNING or COMPLETED."""
        return self.run("squeue", "-h", "-t", "all", "-j", job, "-o", "%T").stdout.strip()

    def _start(self, *words: str) -> None:
        quiet = subprocess.DEVNULL
        self._daemons.append(
            subprocess.Popen(
                [*self.enter, *words], stdin=quiet, stdout=quiet, stderr=quiet, env=self.env
            )
        )

    def _kill_all(self) -> bool:
        """Jobs are no children of ours, but all that is in the namespace comes from us."""
        found = False
        for pid in psutil.pids():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/ns/net") == self._namespace:
                    os.kill(pid, signal.SIGKILL)
                    found = True
        return not found


@pytest.fixture(scope="module")
def slurm(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Slurm]:
    with Slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster
