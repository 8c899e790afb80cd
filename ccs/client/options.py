"""The keyword options that describe a request, read into its terms.

A new option is one line in `Options` and one in `_FIELDS`.
"""

import math
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from time import time as unix_time
from typing import Any, TypeAlias, TypedDict

from ccs.client.notation import parse_count, parse_gpus
from ccs.client.results import Record
from ccs.client.times import localise, parse_time
from ccs.model.hosts import expand_hosts
from ccs.model.notation import parse_duration, parse_size
from ccs.model.request import Demand, Kind, Terms
from ccs.model.time import Instant, Seconds

Ref: TypeAlias = int | str | Record
"""Names a request: `7`, `"7_42"`, or a record of it."""
Duration: TypeAlias = str | timedelta | int
"""A number counts seconds."""
Time: TypeAlias = str | datetime | timedelta | int
"""A timedelta counts from now, and a number is Unix time."""


class Options(TypedDict, total=False):
    """Named like the command line's, but `inside` for `--in`. A size as a number is in MiB."""

    time: Duration | None
    nodes: int | None
    exclusive: bool
    tasks: int | None
    cpus: int | None
    mem: str | int | None
    gpus: str | int | None
    gpus_per_node: str | int | None
    gpu_mem: str | int | None
    partition: str | None
    feature: str | Iterable[str] | None
    on: str | Iterable[str] | None
    exclude: str | Iterable[str] | None
    name: str | None
    requeue: int | None
    at: Time | None
    guarantee: bool
    not_before: Time | None
    after: Ref | Iterable[Ref] | None
    after_any: Ref | Iterable[Ref] | None
    inside: Ref | None


def instant(value: Time) -> Instant:
    if isinstance(value, str):
        value = parse_time(value)
    if isinstance(value, timedelta):
        return int(unix_time() + value.total_seconds())
    if isinstance(value, datetime):
        return int((value if value.tzinfo else localise(value)).timestamp())
    return int(value)


def text(value: str) -> str:
    """A file name may hold bytes that are not UTF-8, and the API's strings may not."""
    return value.encode(errors="replace").decode()


def _seconds(value: Duration) -> Seconds:
    if isinstance(value, str):
        return parse_duration(value)
    return math.ceil(value.total_seconds() if isinstance(value, timedelta) else value)


def _mib(value: str | int) -> int:
    return parse_size(value) if isinstance(value, str) else value


def _count(value: str | int) -> int:
    return parse_count(str(value))


def _each(value: Any) -> Iterable[Any]:
    return [value] if isinstance(value, Ref) else value


def _words(value: str | Iterable[str]) -> frozenset[str]:
    return frozenset(word for each in _each(value) for word in text(each).replace(",", " ").split())


def _hosts(value: str | Iterable[str]) -> frozenset[str]:
    return frozenset(host for each in _each(value) for host in expand_hosts(each))


_FIELDS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "time": ("duration", _seconds),
    "nodes": ("demand.nodes", _count),
    "exclusive": ("demand.exclusive", bool),
    "tasks": ("demand.tasks", _count),
    "cpus": ("demand.cpus_per_task", _count),
    "mem": ("demand.memory_mib", _mib),
    "gpus": ("demand.gpus", str),
    "gpus_per_node": ("demand.gpus_per_node", str),
    "gpu_mem": ("demand.gpu_memory_mib", _mib),
    "partition": ("demand.partition", text),
    "feature": ("demand.features", _words),
    "on": ("demand.on", _hosts),
    "exclude": ("demand.exclude", _hosts),
    "name": ("name", text),
    "requeue": ("requeue", _count),
    "at": ("at", instant),
    "guarantee": ("guarantee", bool),
    "not_before": ("not_before", instant),
    "after": ("after", _each),
    "after_any": ("after_any", _each),
    "inside": ("inside", lambda ref: ref),
}


def read_terms(
    options: Options, kind: Kind, id_of: Callable[[Ref], int]
) -> tuple[Terms, list[str]]:
    """The terms, and the paths of the fields that `options` names, even with None."""
    fields: dict[str, Any] = {}
    for option, value in options.items():
        if option not in _FIELDS:
            raise TypeError(f"There is no option {option!r}. There are: {', '.join(_FIELDS)}.")
        path, read = _FIELDS[option]
        fields[path] = None if value is None else read(value)
    for path in ("demand.gpus", "demand.gpus_per_node"):
        if fields.get(path):
            model, number = parse_gpus(text(fields[path]))
            fields[path] = number or None
            if model or not number:
                fields["demand.gpu_model"] = model if number else None
    for path in ("after", "after_any"):
        if fields.get(path) is not None:
            fields[path] = frozenset(map(id_of, fields[path]))
    if fields.get("inside") is not None:
        fields["inside"] = id_of(fields["inside"])

    given = {path: value for path, value in fields.items() if value is not None}
    demand = {path.removeprefix("demand."): given.pop(path) for path in list(given) if "." in path}
    return Terms(Demand(**demand), kind=kind, **given), list(fields)
