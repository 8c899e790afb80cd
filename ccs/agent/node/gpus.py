"""Finds the GPUs of a node that must not be handed out: lost ones, and those in foreign use."""

from collections.abc import Container, Sequence

import psutil

from ccs.agent.linux import processes
from ccs.config.gpus import Device, GpuLost, read

_DESKTOP_MIB = 1024
"""A process that draws and holds less than this is a part of a desktop, even if it computes."""


def unusable(gpus: Sequence[Device], held: Container[int]) -> dict[int, str]:
    """Return the cause for each such GPU. `held` are those that the node's jobs have."""
    causes = {index: _cause(device, index in held) for index, device in enumerate(gpus)}
    return {index: cause for index, cause in causes.items() if cause}


def _cause(device: Device, is_held: bool) -> str | None:
    try:
        reading = read(device)
    except GpuLost:
        return "is lost"
    for pid, mib in sorted(reading.processes.items()):
        if pid in reading.drawing and mib < _DESKTOP_MIB:
            continue
        try:
            is_job, user = processes.is_of_a_job(pid), psutil.Process(pid).username()
            if not (is_job and is_held):  # Another island's job is as much in the way.
                where = "this plan" if is_job else "ccs"
                return f"is in use outside {where}, by process {pid} of {user}"
        except (OSError, psutil.Error):
            # The driver gives the host's pids, which a container cannot see, even of its own jobs.
            if not is_held:
                return f"is in use outside ccs, by process {pid}"
    return None
