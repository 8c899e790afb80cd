"""AMD's GPUs, from the files of the kernel's driver, so that no ROCm needs to be installed."""

import contextlib
import os
from pathlib import Path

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

_ROOT = Path("/")
_INTEGRATED_MIB = 2048
"""A GPU with no more memory than this is the graphics of a desktop's CPU."""


def device_files(root: Path = _ROOT) -> dict[int, int]:
    return numbered_files(root / "dev/dri", "renderD")


def installed(root: Path = _ROOT) -> list[Device]:
    found = []
    for index, properties in enumerate(_agents(root)):
        card = _card(root, properties)
        memory_mib = (number_in(card / "mem_info_vram_total") or 0) // MIB
        if memory_mib > _INTEGRATED_MIB:
            gpu = Gpu(_model(card, properties["gfx_target_version"]), memory_mib)
            file = device_files(root)[properties["drm_render_minor"]]
            numa = number_in(card / "numa_node")
            found.append(Device(gpu, Vendor.AMD, index, _uuid(properties), file, numa))
    return found


def read(device: Device, root: Path = _ROOT) -> Reading:
    properties = next((it for it in _agents(root) if _uuid(it) == device.uuid), None)
    if properties is None:
        raise GpuLost
    card, processes = _card(root, properties), {}
    # Each ROCm process has such a file for every GPU that it can see, mostly with 0 in it.
    for file in root.glob(f"sys/class/kfd/kfd/proc/[0-9]*/vram_{properties['gpu_id']}"):
        if mib := (number_in(file) or 0) // MIB:
            processes[int(file.parent.name)] = mib
    used = number_in(card / "mem_info_vram_used")
    return Reading(number_in(card / "gpu_busy_percent"), used and used // MIB, processes)


def _agents(root: Path) -> list[dict[str, int]]:
    """List the properties of the GPUs that we may open, in the order in which ROCm counts them."""
    agents = []
    nodes = root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*")
    for node in sorted(nodes, key=lambda it: int(it.name)):
        with contextlib.suppress(OSError):  # A device cgroup hides this one.
            lines = map(str.split, (node / "properties").read_text().splitlines())
            properties = {name: int(value) for name, value in lines}
            file = root / f"dev/dri/renderD{properties.get('drm_render_minor')}"
            if properties.get("simd_count") and os.access(file, os.R_OK | os.W_OK):
                agents.append({"gfx_target_version": 0, **properties})
                agents[-1]["gpu_id"] = number_in(node / "gpu_id") or 0
    return agents


def _card(root: Path, properties: dict[str, int]) -> Path:
    return root / f"sys/class/drm/renderD{properties['drm_render_minor']}/device"


def _uuid(properties: dict[str, int]) -> str:
    return f"GPU-{properties.get('unique_id') or properties['gpu_id']:016x}"


def _model(card: Path, version: int) -> str:
    """Only server cards know their name. Others are called by their architecture, as `gfx1100`."""
    with contextlib.suppress(OSError):
        if model := gpu_model((card / "product_name").read_text()):
            return model
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
