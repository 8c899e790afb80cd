"""Queries to NVIDIA's driver about this host's GPUs. Without a driver, the answers are empty."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ccs.agent.linux import processes


def all_devices(directory: Path = Path("/dev")) -> dict[int, int]:
    """Map the minor number of each GPU of this host to its full device number."""
    files = (file for file in directory.glob("nvidia*") if re.fullmatch(r"nvidia\d+", file.name))
    devices = (file.stat().st_rdev for file in files)
    return {os.minor(device): device for device in devices}


def devices_of(uuids: Sequence[str]) -> tuple[int, ...]:
    """Return the GPUs' device numbers, or nothing if any of them is unknown."""
    devices = all_devices()
    with contextlib.suppress(KeyError), _driver(uuids) as nvml:
        if nvml:
            handles = map(nvml.nvmlDeviceGetHandleByUUID, uuids)
            return tuple(devices[nvml.nvmlDeviceGetMinorNumber(handle)] for handle in handles)
    return ()


def in_foreign_use(uuids: Sequence[str]) -> list[int]:
    """Return the indices of the GPUs that are used by a process outside every job."""
    busy = []
    with _driver(uuids) as nvml:
        for index, uuid in enumerate(uuids) if nvml else ():
            with contextlib.suppress(nvml.NVMLError):
                handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
                users = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
                if not all(processes.is_of_a_job(user.pid) for user in users):
                    busy.append(index)
    return busy


@contextlib.contextmanager
def _driver(uuids: Sequence[str]) -> Iterator[Any]:
    """Yield NVML, or None without real GPUs or a driver. A driver error ends the block quietly."""
    if not any(uuid.startswith("GPU-") for uuid in uuids):
        yield None
        return
    import pynvml as nvml

    try:
        nvml.nvmlInit()
    except nvml.NVMLError:
        yield None
        return
    try:
        with contextlib.suppress(nvml.NVMLError):
            yield nvml
    finally:
        nvml.nvmlShutdown()
