"""Detects this machine's CPUs, memory and GPUs, as far as this process may use them."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ccs.config.gpus import detect_gpus
from ccs.model.machine import AgentKind, Node

_MIB = 1024 * 1024


def host_name() -> str:
    name = re.sub(r"[^\w-]", "-", os.uname().nodename.partition(".")[0], flags=re.ASCII)
    return name or "localhost"


def this_machine() -> Node:
    return Node(
        name=host_name(),
        partition="main",
        cpus=_cpus(),
        memory_mib=_memory_bytes() // _MIB,
        gpus=tuple(found.gpu for found in detect_gpus()),
        agent=AgentKind.LOCAL,
    )


def _cpus() -> int:
    counts = [len(os.sched_getaffinity(0))]
    for group in _control_groups("cpu"):
        words = _words(group / "cpu.max") or (
            _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        )
        if len(words) == 2 and words[0].isdigit():
            counts.append(math.ceil(int(words[0]) / int(words[1])))
    return min(counts)


def _memory_bytes() -> int:
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _control_groups("memory"):
        words = _words(group / "memory.max") + _words(group / "memory.limit_in_bytes")
        sizes += (int(word) for word in words if word.isdigit())
    return min(sizes)


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup (v1 or v2) and its ancestors, since each may set a limit."""
    for line in _words(Path("/proc/self/cgroup")):
        if match := re.fullmatch(r"\d+:([^:]*):/(.*)", line):
            controllers, own = match[1], Path(match[2])
            if not controllers or controller in controllers.split(","):
                yield from (Path("/sys/fs/cgroup", controllers, g) for g in (own, *own.parents))


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
