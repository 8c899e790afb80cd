"""Islands and Slurm clusters that last for one measurement, and the work that they are given."""

import contextlib
import io
import os
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.harness import LiveIsland, wait_for
from tests.peers.slurm import PATH, Slurm

CORES = len(os.sched_getaffinity(0))
DECLARED_CPUS = 64
"""So many jobs run at once, under ccs and under Slurm. `true` leaves a real CPU mostly idle."""

WORKSTATION = f"""
[[partitions]]
name = "main"

[[nodes]]
names = "here"
partition = "main"
cpus = {DECLARED_CPUS}
memory = "{DECLARED_CPUS}G"
gpus = 0
agent = "local"
"""

_CENTRE = """
[[partitions]]
name = "main"
sharing = "whole-node"

[[nodes]]
names = "n[1-{nodes}]"
partition = "main"
cpus = 1
memory = "1G"
agent = "{agent}"
"""
_CLOUD = """
SchedulerParameters={parameters}
ResumeProgram=/bin/true
SuspendProgram=/bin/true
ResumeRate=0
ResumeTimeout=30000
SuspendTime=30000
{nodes}
PartitionName=main Nodes=ALL Default=YES State=UP
"""
_NOT_IN_THE_CLOUD = ("Select", "DefMem", "SchedulerParameters", "NodeName", "PartitionName")


class Job(NamedTuple):
    nodes: int
    minutes: int

    @property
    def options(self) -> str:
        return f"-N {self.nodes} -t {self.minutes}"


def running_jobs(nodes: int) -> list[Job]:
    """They fill the machine, and end one after another."""
    return [Job(16, 60 + 10 * number) for number in range(nodes // 16)]


def mixed_jobs(count: int, widest: int = 128) -> list[Job]:
    draw = random.Random(1)
    widths = (1, 1, 1, 1, 2, 2, 4, 4, 8, 16, 32, 64, 128)
    lengths = (10, 30, 60, 120, 240, 480, 720)
    return [
        Job(min(draw.choice(widths), widest), round(draw.choice(lengths) * draw.uniform(0.5, 1)))
        for _ in range(count)
    ]


def scaled(number: int, scale: float, step: int = 1) -> int:
    return max(round(number * scale / step), 1) * step


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def centre(nodes: int, agent: str = "emulated") -> str:
    return _CENTRE.format(nodes=nodes, agent=agent)


@contextlib.contextmanager
def live_island(config: str) -> Iterator[LiveIsland]:
    with tempfile.TemporaryDirectory(prefix="ccs-benchmark-") as directory:
        island = LiveIsland(Path(directory))
        try:
            island.up(config)
            yield island
        finally:
            island.end()


def daemons(island: LiveIsland) -> dict[str, psutil.Process]:
    return {name: psutil.Process(pid) for name, pid in island.pids().items()}


def without_slurm() -> str:
    """Why Slurm cannot be measured here. Empty if it can."""
    if not all(shutil.which(name, path=PATH) for name in ("slurmctld", "slurmd", "sbatch")):
        return "Slurm skipped: not installed"
    return "Slurm skipped: it needs root" if os.geteuid() else ""


def whole_cloud_nodes(nodes: int) -> str:
    return f"SelectType=select/linear\nNodeName=n[1-{nodes}] CPUs=1 State=CLOUD"


@contextlib.contextmanager
def live_slurm(cloud_nodes: str = "", parameters: str = "") -> Iterator[Slurm]:
    """One real node, or nodes without a slurmd, on which jobs hold their place and never run."""
    with tempfile.TemporaryDirectory(prefix="ccs-benchmark-") as directory:
        slurm = Slurm(Path(directory), nodes=1, cpus=DECLARED_CPUS)
        lines = slurm.config.read_text().replace("linuxproc", "pgid").splitlines()
        if cloud_nodes:
            slurm.nodes = []
            lines = [line for line in lines if not line.startswith(_NOT_IN_THE_CLOUD)]
            lines.append(_CLOUD.format(nodes=cloud_nodes, parameters=parameters))
        slurm.config.write_text("\n".join([*lines, "MaxArraySize=100001", ""]))
        slurm.__enter__()
        try:
            yield slurm
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                slurm.__exit__()


def sbatch_all(slurm: Slurm, jobs: list[str], at_once: int = 1) -> None:
    lines = "".join(f"{options}\n" for options in jobs)
    sbatch = ("sbatch", "-Q", "-o", os.devnull, "--wrap", "true")
    slurm.run("xargs", "-P", at_once, "-L", 1, *sbatch, input=lines, timeout=600)


def until_slurm_is_empty(slurm: Slurm) -> None:
    def is_empty() -> bool:
        time.sleep(0.1)  # Asking slows it down.
        return not slurm.run("squeue", "-h", "-o", "%i").stdout

    wait_for(is_empty, 600)
