"""This host's GPUs: which there are, and what each of them is doing."""

import os

from ccs.config.gpus import amd, nvidia
from ccs.config.gpus.device import Device, GpuLost, Reading, Vendor

__all__ = [
    "Device",
    "GpuLost",
    "Reading",
    "Vendor",
    "detect_gpus",
    "device_files",
    "process_loads",
    "read",
]


def detect_gpus() -> list[Device]:
    """List the GPUs that this process may use. AMD's count only on a host without NVIDIA's."""
    if installed := nvidia.installed():
        return visible_gpus(installed, os.environ.get("CUDA_VISIBLE_DEVICES"))
    return visible_gpus(amd.installed(), os.environ.get("ROCR_VISIBLE_DEVICES"))


def visible_gpus(installed: list[Device], setting: str | None) -> list[Device]:
    """Apply the setting as CUDA does: indices or UUID prefixes, up to the first invalid one."""
    if setting is None:
        return installed
    visible: list[Device] = []
    for word in map(str.strip, setting.split(",")):
        is_uuid = word.startswith(("GPU-", "MIG-"))
        named = [
            it
            for it in installed
            if (it.uuid.startswith(word) if is_uuid else word == str(it.index))
        ]
        if not named or (is_uuid and len(named) > 1) or named[0] in visible:
            break
        visible += named
    return visible


def device_files(vendor: Vendor) -> frozenset[int]:
    """Return the device numbers of all the host's GPUs of one make, visible or not."""
    return frozenset((amd if vendor is Vendor.AMD else nvidia).device_files().values())


def read(device: Device) -> Reading:
    """Ask the driver, which can take seconds. Raise `GpuLost` if the GPU does not answer."""
    if device.vendor is Vendor.DECLARED:
        return Reading()
    if not device.uuid:
        raise GpuLost
    return amd.read(device) if device.vendor is Vendor.AMD else nvidia.read(device)


def process_loads(device: Device) -> dict[int, int] | None:
    """Return the load in per cent of each process that has had any, or None if it is not known."""
    return nvidia.process_loads(device) if device.vendor is Vendor.NVIDIA else None
