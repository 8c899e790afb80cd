"""The nodes that slurm.conf, gres.conf and topology.conf describe."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ccs.compat.slurm.conf_parser import Line, Setting
from ccs.model.errors import InvalidInput
from ccs.model.hosts import expand_hosts, fold_hosts
from ccs.model.limits import MAX_HOSTS
from ccs.parsing.slurm.getopt import items

Miss = Callable[[Setting, str], None]
"""A callback that reports a setting that is not carried over, and why."""

_Gpus = tuple[tuple[str | None, int], ...]
"""Models, and how many of each."""

_GRES = re.compile(r"([\w-]+)(?::(?!\d+$)([^:]+))?(?::no_consume)?(?::(\d{1,9})[kKmMgG]?)?")
_ASSUMED_MIB_PER_CPU = 1024


@dataclass(frozen=True, slots=True)
class Hardware:
    cpus: int
    memory_mib: int
    gpus: _Gpus
    features: tuple[str, ...]
    switch: str | None = None


def with_defaults(lines: Sequence[Line], kind: str) -> Iterator[Line]:
    """Yield the lines that begin with `kind`, filled in from the DEFAULT lines above them."""
    defaults: dict[str, Setting] = {}
    for line in lines:
        if line.first.key.lower() != kind:
            continue
        if (line.take(kind) or "").upper() == "DEFAULT":
            defaults |= line
            for setting in line.values():
                setting.used = True
        else:
            inherited = {key: replace(each, used=False) for key, each in defaults.items()}
            line |= {key: each for key, each in inherited.items() if key not in line}
            yield line


def hosts(setting: Setting) -> list[str]:
    setting.used = True
    try:
        return expand_hosts(setting.value)
    except InvalidInput as error:
        raise InvalidInput(f"{setting.place}: {error}") from None


def read_nodes(
    main: Sequence[Line], gres: Sequence[Line], topology: Sequence[Line], miss: Miss
) -> dict[str, Hardware]:
    devices = _devices(gres)
    switches = {
        node: line.take("switchname")
        for line in topology
        if "nodes" in line
        for node in hosts(line["nodes"])
    }
    nodes = {}
    for line in with_defaults(main, "nodename"):
        hardware = _hardware(line, miss)
        for name in hosts(line.first):
            if name in nodes:
                raise InvalidInput(
                    f"{line.first.place}: {name} is in an earlier NodeName line too."
                )
            gpus = _with_models(hardware.gpus, devices.get(name) or devices.get(""))
            if gpus is None:
                miss(line["gres"], "gres.conf has another number of GPUs, so no model is carried")
                gpus = hardware.gpus
            nodes[name] = replace(hardware, gpus=gpus, switch=switches.get(name))
        if len(nodes) > MAX_HOSTS:
            raise InvalidInput(f"{line.first.place}: An island has at most {MAX_HOSTS:,} nodes.")
    return nodes


def node_tables(nodes: Iterable[tuple[str, str | None, Hardware]]) -> list[dict[str, Any]]:
    """Group (name, partition, hardware) triples into one `[[nodes]]` table for each kind."""
    groups: dict[tuple[str | None, Hardware], list[str]] = {}
    for name, partition, hardware in nodes:
        groups.setdefault((partition, hardware), []).append(name)
    return [
        {
            "names": fold_hosts(names),
            "partition": partition,
            "cpus": hardware.cpus,
            "memory": f"{hardware.memory_mib}M",
            "gpus": [{"model": model, "count": count} for model, count in hardware.gpus],
            "features": list(hardware.features),
            "switch": hardware.switch,
        }
        for (partition, hardware), names in groups.items()
    ]


def _with_models(gpus: _Gpus, found: Counter[str | None] | None) -> _Gpus | None:
    """Add the models from gres.conf to the count from slurm.conf. Return None if they conflict."""
    if not found or [model for model, _ in gpus] != [None]:
        return gpus
    count = gpus[0][1]
    if len(found) == 1:
        return ((next(iter(found)), count),)
    return tuple((+found).items()) if found.total() == count else None


def _hardware(line: Line, miss: Miss) -> Hardware:
    per_board = line.number("boards", 1) * line.number("socketsperboard")
    sockets, threads = line.number("sockets", per_board or 1), line.number("threadspercore", 1)
    cpus = line.number(
        "cpus", line.number("procs", sockets * line.number("corespersocket", 1) * threads)
    )
    cpus -= line.number("corespeccount") * threads
    memory = line.number("realmemory") - line.number("memspeclimit")
    if "realmemory" not in line:
        memory = cpus * _ASSUMED_MIB_PER_CPU
        miss(line.first, "it has no RealMemory, so 1G for each CPU is assumed: correct `memory`")
    if cpus < 1 or memory < 1:
        raise InvalidInput(f"{line.first.place}: {line.first} has no CPU or no memory for jobs.")
    if line.get("state") and line["state"].value.upper() in ("UNKNOWN", "IDLE", "UP"):
        line.take("state")
    gpus: Counter[str | None] = Counter()
    for each in items(re.sub(r"\([^()]*\)", "", line.take("gres") or "")):
        if (match := _GRES.fullmatch(each)) and match[1].lower() == "gpu":
            gpus[match[2]] += int(match[3] or 1)
        else:
            miss(replace(line["gres"], value=each), "of generic resources, ccs has only GPUs")
    features = items(line.take("features")) + items(line.take("feature"))
    return Hardware(cpus, memory, tuple((+gpus).items()), tuple(features))


def _devices(gres: Sequence[Line]) -> dict[str, Counter[str | None]]:
    """Count each node's GPUs by model. Lines that name no node count under the key ""."""
    devices: dict[str, Counter[str | None]] = {}
    for line in gres:
        line.take("autodetect")  # Agents always detect their GPUs.
        if "name" not in line:
            line.take("nodename")
        elif line["name"].value.lower() == "gpu":
            line.take("name")
            files = line.take("file") or ""
            number = len(hosts(replace(line.first, value=files.replace("/", "_")))) if files else 1
            for node in hosts(line["nodename"]) if "nodename" in line else [""]:
                found = devices.setdefault(node, Counter())
                found[line.take("type")] += line.number("count", number)
    return devices
