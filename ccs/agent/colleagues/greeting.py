"""What a node's agent tells a colleague's agent of the node, and what that one takes from it."""

import re

from ccs.agent.node.hardware import Hardware
from ccs.config.gpus import Device, Vendor
from ccs.config.topology import layout_of
from ccs.model.gpu import Gpu
from ccs.model.isolation import Isolation
from ccs.rpc.internal.agent_pb2 import PROTOCOL_VERSION
from ccs.rpc.internal.colleague_pb2 import Greeting


def harmless(text: str) -> str:
    """The owner's words go into a job's variables and file names, so only plain ones may."""
    return text if re.fullmatch(r"[\w:][\w.+:@-]{0,99}", text) else ""


def greeting_for(node: str, hardware: Hardware, isolation: Isolation) -> Greeting:
    greeting = Greeting(
        version=PROTOCOL_VERSION,
        node=node,
        cpus=hardware.cpus,
        gpu_files=sorted(hardware.gpu_files),
        cgroups=isolation.cgroups,
        processes_per_cpu=isolation.processes_per_cpu,
    )
    for it in hardware.gpus:
        greeting.gpus.add(
            memory_mib=it.gpu.memory_mib,
            vendor=it.vendor,
            index=it.index,
            uuid=it.uuid,
            file=it.file,
        )
    return greeting


def hardware_in(greeting: Greeting) -> Hardware:
    gpus = (
        Device(
            Gpu("gpu", it.memory_mib),
            Vendor(it.vendor),
            it.index,
            harmless(it.uuid),
            it.file if it.HasField("file") else None,
        )
        for it in greeting.gpus
    )
    layout = layout_of(greeting.cpus, ())
    return Hardware(tuple(greeting.cpus), tuple(gpus), frozenset(greeting.gpu_files), layout)
