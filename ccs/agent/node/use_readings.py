"""Reads what jobs use at this moment: from their cgroups or else their processes, and their GPUs.

It all runs in a thread, since a GPU's driver can take seconds.
"""

import contextlib
import os
import resource
import time
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ccs.agent.linux import processes
from ccs.agent.linux.cgroup import Cgroup
from ccs.agent.spool import File
from ccs.config import gpus
from ccs.config.gpus import Device, GpuLost, Reading

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_SHEPHERDS = (b"ccs-shepherd", b"ccs-usher")
_TRIES = 3


class Subject(NamedTuple):
    """A job on this node."""

    path: str
    cgroup: Cgroup
    gpus: Mapping[int, Device]
    shares_gpu: bool


class GpuUse(NamedTuple):
    """A job's use of one GPU. None means that it is not known."""

    load: int | None = None
    memory_mib: int | None = None


class Counters(NamedTuple):
    at: float
    """On the monotonic clock."""
    cpu_seconds: float
    """Only its growth has a meaning, since a shepherd may have served earlier jobs."""
    memory_mib: int
    gpus: Mapping[int, GpuUse]


def read_all(subjects: Sequence[Subject]) -> list[Counters]:
    read_gpu, process_loads = cache(_read_gpu), cache(gpus.process_loads)
    counted = [_of_cgroup(it.cgroup) for it in subjects]
    pairs = list(zip(subjects, counted, strict=True))
    pids = processes.by_attempt(it.path for it, counters in pairs if it.gpus or not counters)
    found = []
    for job, counters in pairs:
        own, uses = pids.get(job.path, []), {}
        counters = counters or _of_processes(own)
        for index, device in job.gpus.items():
            reading = read_gpu(device)
            if job.shares_gpu:
                uses[index] = _part_of(reading, process_loads(device) if reading.load else {}, own)
            else:
                uses[index] = GpuUse(reading.load, _memory_of(reading, own) or reading.memory_mib)
        found.append(counters._replace(gpus=uses))
    return found


def _of_cgroup(cgroup: Cgroup) -> Counters | None:
    if (cpu_time_ms := cgroup.cpu_time_ms) is None or (size := cgroup.memory_bytes) is None:
        return None
    return Counters(time.monotonic(), cpu_time_ms / 1000, -(-size // 2**20), {})


def _of_processes(pids: Sequence[int]) -> Counters:
    """A reaped process's time passes to its parent, so read again if one ends meanwhile."""
    for _ in range(_TRIES):
        stats = {pid: stat for pid in pids if (stat := _stat(pid))}
        if len(stats) == len(pids):
            break
        pids = list(stats)
    ticks, pages = sum(it[0] for it in stats.values()), sum(it[1] for it in stats.values())
    memory_mib = -(-pages * resource.getpagesize() // 2**20)
    return Counters(time.monotonic(), ticks / _TICKS_PER_SECOND, memory_mib, {})


def _stat(pid: int) -> tuple[int, int] | None:
    """Return a process's CPU ticks with those of its reaped children, and its resident pages."""
    try:
        start, _, rest = File(f"/proc/{pid}/stat").read().rpartition(b")")
        fields = rest.split()
        is_shepherd = start.partition(b"(")[2] in _SHEPHERDS
        return sum(map(int, fields[11:15])), 0 if is_shepherd else int(fields[21])
    except (OSError, IndexError):
        return None


def _read_gpu(device: Device) -> Reading:
    try:
        reading = gpus.read(device)
    except GpuLost:
        return Reading()
    # Whatever load a driver gives for a MIG instance is not that instance's own.
    return Reading(None, reading.memory_mib, reading.processes) if device.is_mig else reading


def _memory_of(reading: Reading, pids: Collection[int]) -> int:
    return sum(mib for pid, mib in reading.processes.items() if pid in pids)


def _part_of(reading: Reading, loads: Mapping[int, int] | None, pids: Collection[int]) -> GpuUse:
    """Tell a job's own use of a GPU that it shares.

    A process that belongs to no job may still work for this one, as a container's or an MPS server
    does. So a job is said to use nothing only if each process on the GPU is known to be another's.
    """
    users = reading.processes.keys() | (loads or {}).keys()
    others = users.difference(pids)
    is_clear = all(map(_is_of_a_job, others)) and bool(users or reading.load == 0)
    memory_mib = _memory_of(reading, pids) or (0 if is_clear and users == others else None)
    if not reading.load:
        return GpuUse(reading.load, memory_mib)
    if loads is not None:
        load = min(sum(loads.get(pid, 0) for pid in pids), 100)
        return GpuUse(load if load or is_clear else None, memory_mib)
    if users and not others:
        return GpuUse(reading.load, memory_mib)
    is_absent = users == others and reading.drawing.isdisjoint(pids)
    return GpuUse(0 if is_clear and is_absent else None, memory_mib)


def _is_of_a_job(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return processes.is_of_a_job(pid)
    return False
