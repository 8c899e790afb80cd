"""NVIDIA's GPUs and their MIG instances, through NVML."""

import contextlib
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from ccs.config.gpus.device import (
    MIB,
    Device,
    GpuLost,
    Reading,
    Vendor,
    gpu_model,
    number_in,
    numbered_files,
)
from ccs.model.gpu import Gpu

_UNKNOWN = Gpu("gpu", 0)
_LOAD_SECONDS = 2


@cache
def _library() -> Any:
    """Return NVML, or None without a driver. It stays open, since opening can take seconds."""
    try:
        import pynvml
    except ImportError:  # NVML is installed only on Linux.
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def device_files() -> dict[int, int]:
    return numbered_files(Path("/dev"), "nvidia")


def installed() -> list[Device]:
    """A lost GPU keeps its place, so that the others keep their numbers under running jobs."""
    if not (nvml := _library()):
        return []
    found: list[Device] = []
    forbidden = 0
    for place in range(nvml.nvmlDeviceGetCount()):
        try:
            found += list(_devices(nvml, nvml.nvmlDeviceGetHandleByIndex(place), place - forbidden))
        except nvml.NVMLError_NoPermission:  # CUDA does not count such a GPU either.
            forbidden += 1
        except nvml.NVMLError:
            found.append(Device(_UNKNOWN, Vendor.NVIDIA, place - forbidden))
    kinds = Counter(it.gpu for it in found if it.uuid and not it.is_mig)
    usual = max(kinds, key=kinds.__getitem__, default=_UNKNOWN)
    return [it if it.uuid else replace(it, gpu=usual) for it in found]


def _devices(nvml: Any, handle: Any, index: int) -> Iterator[Device]:
    file = device_files().get(_optional(nvml, nvml.nvmlDeviceGetMinorNumber, handle))
    numa = None
    if pci := _optional(nvml, nvml.nvmlDeviceGetPciInfo, handle):
        address = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
        numa = number_in(Path("/sys/bus/pci/devices", address, "numa_node"))
    is_split = (_optional(nvml, nvml.nvmlDeviceGetMigMode, handle) or [0])[0]
    for part in _instances(nvml, handle) if is_split else [handle]:
        memory = _optional(nvml, nvml.nvmlDeviceGetMemoryInfo, part)
        # A GPU without memory of its own shares the machine's.
        total = memory.total if memory else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        model = gpu_model(nvml.nvmlDeviceGetName(part))
        if is_split:  # Whoever asks for an `a100` must not get a seventh of one.
            model = "mig-" + model.rpartition("mig-")[2]
        uuid = nvml.nvmlDeviceGetUUID(part)
        yield Device(Gpu(model, total // MIB), Vendor.NVIDIA, index, uuid, file, numa)


def _instances(nvml: Any, parent: Any) -> Iterator[Any]:
    for place in range(nvml.nvmlDeviceGetMaxMigDeviceCount(parent)):
        with contextlib.suppress(nvml.NVMLError_NotFound):
            yield nvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, place)


def read(device: Device) -> Reading:
    nvml = _library()
    try:
        handle = nvml.nvmlDeviceGetHandleByUUID(device.uuid)
        rates = _optional(nvml, nvml.nvmlDeviceGetUtilizationRates, handle)
        memory = _optional(nvml, nvml.nvmlDeviceGetMemoryInfo, handle)
        computing = _optional(nvml, nvml.nvmlDeviceGetComputeRunningProcesses, handle) or ()
        drawing = _optional(nvml, nvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or ()
        # A job that only encodes or decodes video leaves the GPU's own load at 0.
        video = (nvml.nvmlDeviceGetEncoderUtilization, nvml.nvmlDeviceGetDecoderUtilization)
        video_loads = [(_optional(nvml, query, handle) or [0])[0] for query in video]
    except nvml.NVMLError as error:
        raise GpuLost from error
    return Reading(
        load=max(rates.gpu, *video_loads) if rates else None,
        memory_mib=memory.used // MIB if memory else None,
        processes={it.pid: (it.usedGpuMemory or 0) // MIB for it in computing},
        drawing=frozenset(it.pid for it in drawing),
    )


def process_loads(device: Device) -> dict[int, int] | None:
    nvml, since = _library(), int((time.time() - _LOAD_SECONDS) * 10**6)
    try:
        handle = nvml.nvmlDeviceGetHandleByUUID(device.uuid)
        samples = nvml.nvmlDeviceGetProcessUtilization(handle, since)
    except nvml.NVMLError:  # Having no samples is an error too.
        return None
    loads = defaultdict(list)
    for it in samples:
        if it.pid and (load := max(it.smUtil, it.encUtil, it.decUtil)) <= 100:
            loads[it.pid].append(load)
    return {pid: -(-sum(each) // len(each)) for pid, each in loads.items()} or None


def _optional(nvml: Any, query: Callable[[Any], Any], handle: Any) -> Any:
    """Return None if a working GPU, its driver or our rights do not allow this query."""
    try:
        return query(handle)
    except (
        nvml.NVMLError_NotSupported,
        nvml.NVMLError_FunctionNotFound,
        nvml.NVMLError_NoPermission,
        nvml.NVMLError_InvalidArgument,
        nvml.NVMLError_InsufficientSize,
    ):
        return None
