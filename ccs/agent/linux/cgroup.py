"""One attempt's control group, which is a directory in each hierarchy of version 1 or 2."""

import contextlib
import errno
import fcntl
import os
import signal
import time
from collections.abc import Sequence
from typing import NamedTuple

from ccs.agent.linux import device_filter, processes
from ccs.agent.spool import File

DAEMONS = "ccs-daemons"
"""In version 2, the cgroup of the agent's own processes, unless they are in the root cgroup."""
_MOST_PROCESSES = 2**22
_ROOMY_MIB, _ROOMY_PROCESSES = 256, 1024
_REMOVE_SECONDS = 2


class Hierarchy(NamedTuple):
    parent: str
    """The agent's own cgroup, below which those of its jobs are made."""
    version: int
    controllers: frozenset[str]


class Limits(NamedTuple):
    """A job's limits. An empty value or 0 means no limit."""

    cpus: Sequence[int] = ()
    memory_mib: int = 0
    processes: int = 0
    denied_devices: Sequence[int] = ()


class Cgroup:
    """A job's cgroup. Without hierarchies it limits and measures nothing."""

    def __init__(self, hierarchies: Sequence[Hierarchy], name: str, limits: Limits) -> None:
        self._limits = limits
        unneeded = {"cpuset": not limits.cpus, "devices": not limits.denied_devices}
        self._places = {
            f"{each.parent}/{name}": each
            for each in hierarchies
            if not all(unneeded.get(controller) for controller in each.controllers)
        }
        self._locks: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._places)

    def create(self) -> None:
        for path, hierarchy in self._places.items():
            try:
                os.mkdir(path)
            except FileExistsError:  # An earlier island with the same home left the cgroup behind.
                os.rmdir(path)
                os.mkdir(path)
            self._locks.append(os.open(path, os.O_RDONLY))
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(self._locks[-1], fcntl.LOCK_SH | fcntl.LOCK_NB)  # Cleanup skips it now.
            for controller in hierarchy.controllers:
                self._limit(path, controller, hierarchy.version)

    def join(self) -> None:
        """Move this process, which must have only one thread, into the cgroup."""
        for path, hierarchy in self._places.items():
            _move_to(path, hierarchy.version)

    def leave(self) -> None:
        for hierarchy in self._places.values():
            daemons = f"{hierarchy.parent}/{DAEMONS}"
            is_there = hierarchy.version == 2 and os.access(daemons, os.F_OK)
            _move_to(daemons if is_there else hierarchy.parent, hierarchy.version)

    @property
    def is_safe_to_visit(self) -> bool:
        """Whether the limits are so large that a shepherd can join the cgroup for a moment without
        using up the job's share, or being the largest process if memory runs out."""
        _, memory_mib, processes, _ = self._limits
        return not (self and (0 < memory_mib < _ROOMY_MIB or 0 < processes < _ROOMY_PROCESSES))

    def members(self) -> list[int]:
        """Version 2 lists a process of another pid namespace as 0. Killing 0 would hit us."""
        listed = {int(pid) for path in self._places for pid in read(f"{path}/cgroup.procs")}
        return sorted(listed - {0})

    def kill(self) -> None:
        """Kill all members, even if they fork faster than we can signal them."""
        # Kill before forbidding forks, or a shell whose fork fails exits with its own status.
        processes.send(self.members(), signal.SIGKILL)
        for path in self._places:
            for file, value in (("pids.max", 0), ("cgroup.kill", 1)):
                with contextlib.suppress(OSError):
                    write(f"{path}/{file}", value)
        processes.send(self.members(), signal.SIGKILL)

    def remove(self) -> None:
        give_up = time.monotonic() + _REMOVE_SECONDS
        for path in self._places:
            while _is_busy(path) and time.monotonic() < give_up:
                self.kill()
                time.sleep(0.01)
        while self._locks:
            os.close(self._locks.pop())

    @property
    def cpu_time_ms(self) -> int | None:
        microseconds = self._number("cpuacct", None, "cpu.stat usage_usec")
        return None if microseconds is None else microseconds // 10**3

    @property
    def memory_bytes(self) -> int | None:
        """The memory in use, without the file cache, which the kernel can reclaim."""
        if (own := self._number("memory", "memory.stat total_rss", "memory.stat anon")) is None:
            return None
        return own + (self._number("memory", "memory.stat total_shmem", "memory.stat shmem") or 0)

    @property
    def peak_bytes(self) -> int | None:
        """The peak memory, with the file cache. Version 2 reports it since Linux 5.19."""
        return self._number("memory", "memory.max_usage_in_bytes", "memory.peak")

    @property
    def killed_for_memory(self) -> bool:
        """Whether the OOM killer hit a member, even for a limit of the node or a parent cgroup."""
        return bool(self._number("memory", "memory.oom_control oom_kill", "memory.events oom_kill"))

    @property
    def has_hit_memory_limit(self) -> bool:
        """Version 1 does not count OOM events, so there a peak near the limit is the sign."""
        if (times := self._number("memory", None, "memory.events oom")) is not None:
            return times > 0
        return 0 < 0.9 * self._limits.memory_mib * 2**20 < (self.peak_bytes or 0)

    def _limit(self, path: str, controller: str, version: int) -> None:
        limits = self._limits
        if controller == "cpuset" and limits.cpus:
            if version == 1:
                write(f"{path}/cpuset.mems", *read(f"{path}/../cpuset.mems"))
            write(f"{path}/cpuset.cpus", ",".join(map(str, limits.cpus)))
        elif controller == "memory" and (size := limits.memory_mib * 2**20):
            write(f"{path}/{'memory.limit_in_bytes' if version == 1 else 'memory.max'}", size)
            with contextlib.suppress(FileNotFoundError):  # The kernel does not count swap.
                if version == 1:
                    write(f"{path}/memory.memsw.limit_in_bytes", size)
                else:
                    write(f"{path}/memory.swap.max", 0)
        elif controller == "pids" and limits.processes:
            write(f"{path}/pids.max", min(limits.processes, _MOST_PROCESSES))
        elif controller == "devices" and version == 1:
            for device in limits.denied_devices:
                write(f"{path}/devices.deny", f"c {os.major(device)}:{os.minor(device)} rwm")
        elif controller == "devices" and limits.denied_devices:
            device_filter.deny(path, limits.denied_devices)

    def _number(self, controller: str, in_version_1: str | None, in_version_2: str) -> int | None:
        """Read a counter. Each location is "file" for a file of one number, or "file key"."""
        for path, hierarchy in self._places.items():
            where = in_version_1 if hierarchy.version == 1 else in_version_2
            if where and controller in hierarchy.controllers:
                file, _, key = where.partition(" ")
                words = read(f"{path}/{file}")
                with contextlib.suppress(ValueError, IndexError):
                    return int(words[words.index(key) + 1 if key else 0])
        return None


def read(file: str) -> list[str]:
    try:
        return File(file).read().decode().split()
    except OSError:
        return []


def write(file: str, value: object) -> None:
    descriptor = os.open(file, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def _move_to(cgroup: str, version: int) -> None:
    """Version 1 uses `tasks`, which unlike `cgroup.procs` takes no machine-wide lock."""
    write(f"{cgroup}/{'tasks' if version == 1 else 'cgroup.procs'}", 0)


def _is_busy(path: str) -> bool:
    """Try to remove a cgroup and any that a root job made below it. Return True if it remains."""
    try:
        os.rmdir(path)
    except OSError as error:
        if error.errno != errno.EBUSY:
            return False
        for below, _, _ in os.walk(path, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(below)
        return os.path.exists(path)
    return False
