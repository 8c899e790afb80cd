"""Reads the config file into an Island. A mistake names the key and the fix."""

import codecs
import functools
import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ccs.config.detect import this_machine
from ccs.config.policy import load_policy
from ccs.config.schema import (
    GpuTable,
    IslandTable,
    NodesTable,
    PartitionTable,
    PlanningTable,
    suggestion,
)
from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_HOSTS
from ccs.model.machine import AgentKind, Gpu, Island, Node, Partition, Planning, Sharing, Topology
from ccs.model.notation import format_duration
from ccs.model.time import HOUR

_MAX_LOCAL_NODES = 64  # Each has a process of its own.
_FIXES = {
    "missing": "This key is needed.",
    "int_type": "Write a whole number, without quotes.",
    "string_type": "Write it in quotes.",
    "string_too_short": "It must not be empty.",
    "list_type": "Write a list, in [brackets].",
    "dict_type": "Write a table, such as {key = 1}.",
    "model_type": "Write a table of keys and values.",
}
_HEADERS = {"planning": "[planning]", "partitions": "[[partitions]]", "nodes": "[[nodes]]"}


def read_island(path: str | os.PathLike[str]) -> Island:
    path = Path(path)
    try:
        return _island(_checked(_toml(path)), path.absolute().parent)
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None


def _toml(path: Path) -> dict[str, Any]:
    try:
        text = _decoded(path.read_bytes())
    except OSError as error:
        raise InvalidInput(f"It cannot be read: {error.strerror}.") from None
    if not text.strip():
        raise InvalidInput("It is empty. For just this machine, use --no-config.")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        message = f"This is not TOML: {error}."
        if place := re.search(r"at line (\d+)", message):
            line = text.split("\n")[int(place[1]) - 1].strip()
            message += f"\n  {line[:200]}"
            if "=" in line and "overwrite" not in message:
                message += '\nText, sizes and durations go in plain quotes: memory = "2G"'
        raise InvalidInput(message) from None


def _decoded(data: bytes) -> str:
    """Whatever an editor has saved. TOML itself allows only UTF-8 without a byte order mark."""
    encoding = "utf-8-sig"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return re.sub(r"\r+\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")


def _checked(document: dict[str, Any]) -> IslandTable:
    try:
        return IslandTable.model_validate(document)
    except ValidationError as error:
        raise InvalidInput("\n".join(map(_explained, error.errors()[:10]))) from None


def _explained(error: ErrorDetails) -> str:
    path, kind = error["loc"], error["type"]
    if kind == "value_error":
        fix = str(error["ctx"]["error"])
    elif kind == "enum":
        choices = re.findall(r"'(.*?)'", error["ctx"]["expected"])
        fix = f"{error['input']!r} is unknown. {suggestion(str(error['input']), choices)}"
    elif len(path) == 1 and path[0] in _HEADERS:
        fix = f"Begin this table with the line {_HEADERS[str(path[0])]}"
    else:
        fix = _FIXES.get(kind) or error["msg"].replace("Input should", "It must") + "."
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path)
    return f"{key[1:]}: {fix}" if key else fix


def _island(table: IslandTable, directory: Path) -> Island:
    partitions: dict[str, Partition] = {}
    for number, entry in enumerate(table.partitions or [PartitionTable(name="main")], 1):
        if entry.name in partitions:
            raise InvalidInput(f'partitions[{number}].name: "{entry.name}" is there twice.')
        partitions[entry.name] = _partition(entry, f"partitions[{number}]")

    detect = functools.cache(this_machine)
    nodes: dict[str, Node] = {}
    for number, group in enumerate(table.nodes, 1):
        key = f"nodes[{number}]"
        here = detect() if group.agent is AgentKind.LOCAL else None
        for node in _nodes(group, key, _partition_of(group, key, partitions), here):
            if node.name in nodes:
                raise InvalidInput(f"{key}.names: {node.name} is there twice. Name each node once.")
            nodes[node.name] = node
        if len(nodes) > MAX_HOSTS:
            raise InvalidInput(f"{key}.names: An island has at most {MAX_HOSTS:,} nodes.")
    if not nodes:
        nodes[detect().name] = replace(detect(), partition=next(iter(partitions)))
    if sum(node.agent is AgentKind.LOCAL for node in nodes.values()) > _MAX_LOCAL_NODES:
        raise InvalidInput(
            f"nodes: At most {_MAX_LOCAL_NODES} nodes can be local, since each has a process. "
            'To rehearse with more, use agent = "emulated".'
        )
    for number, partition in enumerate(partitions.values(), 1):
        members = [node for node in nodes.values() if node.partition == partition.name]
        _check_members(partition, f"partitions[{number}]", members)
    return Island(
        table.name or detect().name,
        tuple(partitions.values()),
        tuple(nodes.values()),
        _planning(table.planning, directory),
    )


def _planning(table: PlanningTable, directory: Path) -> Planning:
    planning = Planning(**table.model_dump())
    file, _, attribute = planning.policy.rpartition(":")
    if file.endswith(".py"):  # The daemons do not run in the config's directory.
        planning = replace(planning, policy=f"{directory / os.path.expanduser(file)}:{attribute}")
    try:
        load_policy(planning.policy, planning.policy_options)
    except InvalidInput as error:
        raise InvalidInput(f"planning.policy: {error}") from None
    return planning


def _partition(table: PartitionTable, key: str) -> Partition:
    if table.topology is not Topology.ANY and table.sharing is Sharing.SHARED:
        raise InvalidInput(
            f'{key}.topology: "{table.topology}" needs whole nodes. Add sharing = "whole-node".'
        )
    default_time = table.default_time or min(HOUR, table.max_time)
    if default_time > table.max_time:
        raise InvalidInput(
            f"{key}.default_time: It must be at most max_time, {format_duration(table.max_time)}."
        )
    return Partition(table.name, table.sharing, table.topology, default_time, table.max_time)


def _partition_of(table: NodesTable, key: str, partitions: dict[str, Partition]) -> str:
    if table.partition is None and len(partitions) == 1:
        return next(iter(partitions))
    if table.partition is None:
        raise InvalidInput(f"{key}.partition: This key is needed. {suggestion('', partitions)}")
    if table.partition not in partitions:
        raise InvalidInput(
            f'{key}.partition: No [[partitions]] table has the name "{table.partition}". '
            + suggestion(table.partition, partitions)
        )
    return table.partition


def _nodes(table: NodesTable, key: str, partition: str, here: Node | None) -> Iterator[Node]:
    """`here` is this machine, for local nodes. They divide it for the keys that they leave out."""
    cpus, memory, parts = table.cpus, table.memory, len(table.names)
    if here:
        cpus = cpus or max(1, here.cpus // parts)
        memory = memory or max(1, here.memory_mib // parts)
    if not cpus or not memory:
        raise InvalidInput(
            f"{key}.{'memory' if cpus else 'cpus'}: This key is needed. "
            'Only nodes with agent = "local" are detected.'
        )
    real = here.gpus if here else ()
    each = len(real) // parts if table.gpus is None else sum(gpu.count for gpu in table.gpus)
    features = frozenset(table.features)
    for index, name in enumerate(table.names):
        own = real[index * each : (index + 1) * each]
        gpus = own if table.gpus is None else _gpus(table.gpus, own)
        yield Node(name, partition, cpus, memory, gpus, features, table.switch, table.agent)


def _gpus(tables: list[GpuTable], real: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
    """What an entry leaves out comes from the real GPU in its place, if there is one."""
    found = iter(real)
    return tuple(
        Gpu((table.model or gpu.model).lower(), table.memory or gpu.memory_mib)
        for table in tables
        for gpu in (next(found, Gpu("gpu", 0)) for _ in range(table.count))
    )


def _check_members(partition: Partition, key: str, nodes: list[Node]) -> None:
    name = partition.name
    if not nodes:
        raise InvalidInput(
            f'{key}: "{name}" has no nodes. Give some partition = "{name}", or remove it.'
        )
    if len({node.agent is AgentKind.EMULATED for node in nodes}) > 1:
        raise InvalidInput(
            f'{key}: "{name}" mixes emulated and real nodes, so a job might or might not be run. '
            "Give the emulated ones a partition of their own."
        )
    if partition.topology is Topology.SWITCH:
        for node in nodes:
            if node.switch is None:
                raise InvalidInput(
                    f"{key}.topology: {node.name} has no switch. "
                    'Add a line such as switch = "leaf1" to its [[nodes]] table.'
                )
