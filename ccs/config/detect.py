"""Detects this machine's CPUs, memory and GPUs, as far as this process may use them."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ccs.model.machine import AgentKind, Gpu, Node

_MIB = 1024 * 1024


class DetectedGpu(NamedTuple):
    uuid: str
    gpu: Gpu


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


def detect_gpus() -> list[DetectedGpu]:
    """The NVIDIA GPUs that CUDA_VISIBLE_DEVICES allows. Without a driver there are none."""
    return visible_gpus(_installed_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES"))


def visible_gpus(installed: list[DetectedGpu], setting: str | None) -> list[DetectedGpu]:
    """Apply the setting as CUDA does: indices or UUID prefixes, up to the first invalid one."""
    if setting is None:
        return installed
    visible: list[DetectedGpu] = []
    for word in map(str.strip, setting.split(",")):
        named = [
            found
            for index, found in enumerate(installed)
            if word == str(index) or (word.startswith("GPU-") and found.uuid.startswith(word))
        ]
        if len(named) != 1 or named[0] in visible:
            break
        visible += named
    return visible


def gpu_model(product: str) -> str:
    """Turn a product name such as `NVIDIA H100 80GB HBM3` into `h100-80gb-hbm3`."""
    return "-".join(word for word in re.findall(r"[a-z0-9]+", product.lower()) if word != "nvidia")


def _installed_gpus() -> list[DetectedGpu]:
    try:
        import pynvml as nvml
    except ImportError:  # NVML is installed only on Linux.
        return []
    try:
        nvml.nvmlInit()
    except nvml.NVMLError:
        return []
    found = []
    for index in range(nvml.nvmlDeviceGetCount()):
        with contextlib.suppress(nvml.NVMLError):  # The GPU may be forbidden, or off the bus.
            device = nvml.nvmlDeviceGetHandleByIndex(index)
            try:
                memory = nvml.nvmlDeviceGetMemoryInfo(device).total
            except nvml.NVMLError_NotSupported:  # The GPU shares the machine's memory.
                memory = _memory_bytes()
            gpu = Gpu(gpu_model(nvml.nvmlDeviceGetName(device)), memory // _MIB)
            found.append(DetectedGpu(nvml.nvmlDeviceGetUUID(device), gpu))
    nvml.nvmlShutdown()
    return found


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
