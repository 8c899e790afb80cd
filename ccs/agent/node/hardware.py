"""Which of this host's CPUs and GPUs belong to a node."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ccs.agent.node.gpus import all_devices, devices_of
from ccs.config.detect import DetectedGpu, detect_gpus
from ccs.model.machine import AgentKind, Island, Node


@dataclass(frozen=True, slots=True)
class Hardware:
    cpus: tuple[int, ...]
    """The host's CPU number for each core of the node. Empty if the cores are only declared."""
    gpus: tuple[str, ...]
    """What CUDA calls each GPU: its UUID, or its index if it is only declared."""
    gpu_devices: tuple[int, ...] = ()
    """The device number of each GPU. Empty if the numbers are unknown."""
    all_gpu_devices: frozenset[int] = frozenset()
    """The host's GPU devices. A job is denied each of them that it was not given."""


def hardware_of(name: str, island: Island) -> Hardware:
    local = [node for node in island.nodes if node.agent is AgentKind.LOCAL]
    if not any(node.name == name for node in local):
        local = [node for node in island.nodes if node.name == name]
    gpus = detect_gpus() if any(node.gpus for node in local) else []
    hardware = divide(local, sorted(os.sched_getaffinity(0)), gpus)[name]
    devices = devices_of(hardware.gpus)
    if len(devices) < len(hardware.gpus):
        return hardware
    return replace(hardware, gpu_devices=devices, all_gpu_devices=frozenset(all_devices().values()))


def divide(
    nodes: Sequence[Node], cpus: Sequence[int], gpus: Sequence[DetectedGpu]
) -> dict[str, Hardware]:
    """Divide a host among its nodes. If they declare too many CPUs or GPUs, none gets real ones."""
    free_cpus = list(cpus) if sum(node.cpus for node in nodes) <= len(cpus) else []
    free_gpus = list(gpus) if sum(len(node.gpus) for node in nodes) <= len(gpus) else []
    shares = {}
    for node in nodes:
        own_cpus, free_cpus = free_cpus[: node.cpus], free_cpus[node.cpus :]
        own_gpus = [
            _take(free_gpus, gpu.model) if free_gpus else str(index)
            for index, gpu in enumerate(node.gpus)
        ]
        shares[node.name] = Hardware(tuple(own_cpus), tuple(own_gpus))
    return shares


def _take(free: list[DetectedGpu], model: str) -> str:
    taken = next((found for found in free if model.lower() in found.gpu.model), free[0])
    free.remove(taken)
    return taken.uuid
