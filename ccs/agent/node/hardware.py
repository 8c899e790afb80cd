"""Which of this host's CPUs and GPUs belong to a node, and how a job is told of its GPUs."""

import contextlib
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ccs.config.gpus import Device, Vendor, detect_gpus, device_files
from ccs.config.topology import layout_of
from ccs.model.layout import Layout
from ccs.model.machine import AgentKind, Island, Node

_OF_AMD = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


@dataclass(frozen=True, slots=True)
class Hardware:
    cpus: tuple[int, ...]
    """The host's number for each CPU of the node. Empty if the CPUs are only declared."""
    gpus: tuple[Device, ...]
    gpu_files: frozenset[int] = frozenset()
    """The device numbers of all the host's GPUs. Empty if a job cannot be denied any of them."""
    layout: Layout = field(default_factory=Layout)

    def denied_to(self, gpus: Collection[int]) -> list[int]:
        return sorted(self.gpu_files - {it.file for it in self._devices(gpus)})

    def host_cpus(self, cores: Collection[int]) -> list[int]:
        return [self.cpus[core] for core in sorted(cores) if core < len(self.cpus)]

    def gpu_variables(
        self, gpus: Collection[int], of_job: Collection[int] = ()
    ) -> dict[str, str | None]:
        """Name GPUs by index, since vLLM, DeepSpeed and Ray fail on UUIDs.

        CUDA and ROCm count only the GPUs that they can open. So where the others are denied, a
        job's own are numbered from 0, also for a task that has only some of them. Only a UUID
        selects a MIG instance.
        """
        own, vendor = self._devices(gpus), self.gpus[0].vendor if self.gpus else None
        indices = sorted({it.index for it in self._devices(of_job or gpus)})
        names = [
            it.uuid if it.is_mig else indices.index(it.index) if self.gpu_files else it.index
            for it in own
        ]
        variables: dict[str, str | None] = {
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, names)),
            "CCS_GPU_INDICES": ",".join(str(it.index) for it in own),
            "CCS_GPU_UUIDS": ",".join(it.uuid for it in own if it.uuid),
        }
        if vendor is Vendor.NVIDIA:  # CUDA's own order is the fastest first, which is not NVML's.
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
            variables |= dict.fromkeys(_OF_AMD)
        elif vendor is Vendor.AMD:  # HIP counts among the GPUs that ROCr has left visible.
            places = ",".join(map(str, range(len(own))))
            variables |= zip(
                _OF_AMD, (variables["CUDA_VISIBLE_DEVICES"], places, None), strict=True
            )
            variables["CUDA_VISIBLE_DEVICES"] = places
        return variables

    def _devices(self, gpus: Collection[int]) -> list[Device]:
        own = (it for place, it in enumerate(self.gpus) if place in gpus)
        return sorted(own, key=lambda it: it.index)


def hardware_of(name: str, island: Island, spool: Path) -> Hardware:
    local = [node for node in island.nodes if node.agent is AgentKind.LOCAL]
    if not any(node.name == name for node in local):
        local = [node for node in island.nodes if node.name == name]
    found = detect_gpus() if any(node.gpus for node in local) else []
    hardware = divide(local, sorted(os.sched_getaffinity(0)), found)[name]
    hardware = replace(hardware, gpus=in_earlier_places(hardware.gpus, spool))
    layout = layout_of(hardware.cpus, (it.numa for it in hardware.gpus))
    working = [it for it in hardware.gpus if it.uuid]
    can_deny = working and all(it.file is not None for it in working)
    files = device_files(working[0].vendor) if can_deny else frozenset()
    return replace(hardware, gpu_files=files, layout=layout)


def in_earlier_places(gpus: tuple[Device, ...], spool: Path) -> tuple[Device, ...]:
    """Jobs hold GPUs by their places. So while any runs, a GPU that is added moves no other."""
    file, ordered = spool / "gpus", list(gpus)
    with contextlib.suppress(OSError):
        is_busy = any(spool.glob("attempts/*")) or any(spool.glob("colleagues/*"))
        for place, uuid in enumerate(file.read_text().split("\n")[: len(gpus)] if is_busy else ()):
            now = next((at for at, it in enumerate(ordered) if uuid and it.uuid == uuid), place)
            if ordered[now].gpu == ordered[place].gpu:
                ordered[place], ordered[now] = ordered[now], ordered[place]
    if any(it.uuid for it in gpus):
        with contextlib.suppress(OSError):
            spool.mkdir(parents=True, exist_ok=True)
            file.write_text("\n".join(it.uuid for it in ordered))
    return tuple(ordered)


def divide(
    nodes: Sequence[Node], cpus: Sequence[int], gpus: Sequence[Device]
) -> dict[str, Hardware]:
    """Divide a host among its nodes. If they declare too many CPUs, none gets real ones.

    The same goes for GPUs, except that a host's only node has lost those that are not found.
    """
    free_cpus = list(cpus) if sum(node.cpus for node in nodes) <= len(cpus) else []
    are_real = gpus and (len(nodes) == 1 or sum(len(node.gpus) for node in nodes) <= len(gpus))
    free_gpus, shares = list(gpus), {}
    for node in nodes:
        own_cpus, free_cpus = free_cpus[: node.cpus], free_cpus[node.cpus :]
        if are_real:
            own_gpus = _take(free_gpus, node, gpus[0].vendor)
        else:
            own_gpus = [Device(gpu, Vendor.DECLARED, index) for index, gpu in enumerate(node.gpus)]
        shares[node.name] = Hardware(tuple(own_cpus), tuple(own_gpus))
    return shares


def _take(free: list[Device], node: Node, vendor: Vendor) -> list[Device]:
    """Match the declared GPUs by model first, and then in order."""
    taken: dict[int, Device] = {}
    for by_model in (True, False):
        for place, gpu in enumerate(node.gpus):
            suitable = (it for it in free if not by_model or gpu.model.lower() in it.gpu.model)
            if place not in taken and (device := next(suitable, None)):
                free.remove(taken.setdefault(place, device))
    return [taken.get(place) or Device(gpu, vendor, place) for place, gpu in enumerate(node.gpus)]
