"""The keyword options that describe a request, read into its terms.

A new option is one line in `Options` and one in `_READERS`.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, tzinfo
from time import time as unix_time
from typing import Any, TypeAlias, TypedDict, TypeVar, cast

from ccs.client import notation
from ccs.client.command import StrPath
from ccs.client.results import Record
from ccs.client.times import localise, parse_time
from ccs.model.errors import InvalidInput
from ccs.model.hosts import expand_hosts
from ccs.model.notation import parse_duration, parse_size
from ccs.model.terms import Demand, Dimension, Range, Terms
from ccs.model.time import Instant, Seconds

Ref: TypeAlias = int | str | Record
"""Names a request: `7`, `"7_42"`, or a record of it."""
Duration: TypeAlias = str | timedelta | int
"""A number counts seconds."""
Time: TypeAlias = str | datetime | timedelta | int
"""A timedelta counts from now, and a number is Unix time."""
Words: TypeAlias = str | Iterable[str]

_T = TypeVar("_T", Terms, Demand)
_Fields: TypeAlias = dict[str, Any]
"""Values by their paths in the terms. None is a field's default."""


class Options(TypedDict, total=False):
    """Named like the command line's, but `inside` for `--in`. A size as a number is in MiB."""

    time: Duration | tuple[Duration, Duration] | None
    nodes: int | str | None
    exclusive: bool
    tasks: int | str | None
    tasks_per_node: int | None
    cpus: int | str | None
    mem: str | int | None
    mem_per_cpu: str | int | None
    gpus: str | int | None
    gpus_per_node: str | int | None
    gpu_mem: str | int | None
    partition: str | None
    feature: Words | None
    on: Words | None
    exclude: Words | None
    licence: Words | Mapping[str, int] | None
    deploy: str | None
    name: str | None
    account: str | None
    priority: int | None
    at: Time | None
    guarantee: bool
    tentative: Duration | None
    not_before: Time | None
    after: Ref | Iterable[Ref] | None
    after_any: Ref | Iterable[Ref] | None
    inside: Ref | None
    work: Duration | None
    efficiency: float | str | None
    prefer: str | None
    extend: Duration | None
    extensions: int | None
    signal: int | str | None
    if_caught: bool
    requeue: int | None
    restartable: bool
    min_slice: Duration | None
    background: bool
    deadline: Time | None
    spare_nodes: int | None
    spare_time: Duration | None
    lend: bool
    release_idle: Duration | None
    users: Words | None
    accounts: Words | None
    label: Mapping[str, str] | None
    notify: Words | None
    mail: str | None


class JobOptions(Options, total=False):
    """And how its command runs. A `wrapper` is run with the command as further arguments."""

    chdir: StrPath | None
    env: Mapping[str, str] | None
    clean_env: bool
    input: StrPath | None
    output: StrPath | None
    error: StrPath | None
    append: bool
    wrapper: Sequence[StrPath]


_OF_COMMANDS = JobOptions.__optional_keys__ - Options.__optional_keys__

DISPLACES = {
    "at": ("not_before",),
    "not_before": ("at",),
    "gpus": ("gpus_per_node",),
    "gpus_per_node": ("gpus",),
    "mem": ("mem_per_cpu",),
    "mem_per_cpu": ("mem",),
    "time": ("work", "efficiency"),
    "work": ("time",),
}
"""Given later, an option takes the place of these, with which it cannot go."""


def of_terms(options: JobOptions) -> Options:
    return cast(Options, {name: it for name, it in options.items() if name not in _OF_COMMANDS})


def overlay(weak: JobOptions, strong: JobOptions, without: Iterable[str] = ()) -> JobOptions:
    """Both. `strong` also beats an option that cannot go with one of its own."""
    under, over = cast(_Fields, weak), cast(_Fields, strong)
    beaten = {*without, *(rival for name in over for rival in DISPLACES.get(name, ()))}
    options = {name: value for name, value in under.items() if name not in beaten} | over
    for name in options.keys() & {"env", "label"}:
        options[name] = {**(under.get(name) or {}), **(over.get(name) or {})}
    return cast(JobOptions, options)


def instant(value: Time, zone: tzinfo | None = None) -> Instant:
    if isinstance(value, str):
        value = parse_time(value, zone=zone)
    if isinstance(value, timedelta):
        return int(unix_time() + value.total_seconds())
    if isinstance(value, datetime):
        return int((value if value.tzinfo else localise(value, zone)).timestamp())
    return int(value)


def seconds(value: Duration) -> Seconds:
    if isinstance(value, str):
        return parse_duration(value)
    return math.ceil(value.total_seconds() if isinstance(value, timedelta) else value)


def text(value: str) -> str:
    """A file name may hold bytes that are not UTF-8, and the API's strings may not."""
    return value.encode(errors="replace").decode()


def hosts(value: Words) -> frozenset[str]:
    return frozenset(host for part in each(value) for host in expand_hosts(part))


def _mib(value: str | int) -> int:
    return parse_size(value) if isinstance(value, str) else value


def _count(value: str | int) -> int:
    return notation.parse_count(str(value))


def _width(value: str | int) -> notation.Width:
    return notation.parse_width(str(value))


def each(value: Any) -> Iterable[Any]:
    return [value] if isinstance(value, Ref) else value


def _words(value: Words) -> frozenset[str]:
    return frozenset(word for part in each(value) for word in text(part).replace(",", " ").split())


def _licences(value: Words | Mapping[str, int]) -> frozenset[tuple[str, int]]:
    if isinstance(value, Mapping):
        return frozenset(value.items())
    return frozenset(notation.parse_licences(text(",".join(each(value)))).items())


def _labels(value: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    return frozenset((text(key), text(part)) for key, part in value.items())


def _time(value: Duration | tuple[Duration, Duration] | None) -> _Fields:
    if isinstance(value, str):
        value = notation.parse_durations(value)
    if isinstance(value, tuple):
        return {"duration": seconds(value[0]), "longest": seconds(value[1])}
    return {"duration": None if value is None else seconds(value), "longest": None}


def _gpus(path: str, read: Callable[[str], object]) -> Callable[[Any], _Fields]:
    def fields(value: str | int | None) -> _Fields:
        if value is None:
            return {path: None}
        model, number = notation.split_gpus(text(str(value)))
        if number == "0":
            return {path: None, "demand.gpu_model": None}
        return {path: read(number)} | ({"demand.gpu_model": model} if model else {})

    return fields


def _signal(value: str | int | None) -> _Fields:
    number, notice = (None, None) if value is None else notation.parse_warning(str(value))
    return {"warning_signal": number, "warning": notice}


def _into(path: str, read: Callable[[Any], object]) -> Callable[[Any], _Fields]:
    return lambda value: {path: None if value is None else read(value)}


_NO_DEMAND, _NO_TERMS = Demand(), Terms()
_WIDTHS = {f"demand.{dimension}": dimension for dimension in Dimension}
_READERS: dict[str, Callable[[Any], _Fields]] = {
    "time": _time,
    "nodes": _into("demand.nodes", _width),
    "exclusive": _into("demand.exclusive", bool),
    "tasks": _into("demand.tasks", _width),
    "tasks_per_node": _into("demand.tasks_per_node", _count),
    "cpus": _into("demand.cpus_per_task", _width),
    "mem": _into("demand.memory_mib", _mib),
    "mem_per_cpu": _into("demand.memory_per_cpu_mib", _mib),
    "gpus": _gpus("demand.gpus", _width),
    "gpus_per_node": _gpus("demand.gpus_per_node", _count),
    "gpu_mem": _into("demand.gpu_memory_mib", _mib),
    "partition": _into("demand.partition", text),
    "feature": _into("demand.features", _words),
    "on": _into("demand.on", hosts),
    "exclude": _into("demand.exclude", hosts),
    "licence": _into("demand.licences", _licences),
    "deploy": _into("deploy", text),
    "name": _into("name", text),
    "account": _into("account", text),
    "priority": _into("priority", _count),
    "at": _into("at", instant),
    "guarantee": _into("guarantee", bool),
    "tentative": _into("tentative", seconds),
    "not_before": _into("not_before", instant),
    "after": _into("after", frozenset),
    "after_any": _into("after_any", frozenset),
    "inside": _into("inside", int),
    "work": _into("work", seconds),
    "efficiency": _into("efficiency", lambda value: notation.parse_fraction(str(value))),
    "prefer": _into("prefer", notation.parse_prefer),
    "extend": _into("extend", seconds),
    "extensions": _into("extensions", _count),
    "signal": _signal,
    "if_caught": _into("if_caught", bool),
    "requeue": _into("requeue", _count),
    "restartable": _into("restartable", bool),
    "min_slice": _into("min_slice", seconds),
    "background": _into("background", bool),
    "deadline": _into("deadline", instant),
    "spare_nodes": _into("spare_nodes", _count),
    "spare_time": _into("spare_time", seconds),
    "lend": _into("lend", bool),
    "release_idle": _into("release_idle", seconds),
    "users": _into("users", _words),
    "accounts": _into("accounts", _words),
    "label": _into("labels", _labels),
    "notify": _into("notify", _words),
    "mail": _into("mail", text),
}


def read_terms(options: Options, base: Terms) -> tuple[Terms, list[str]]:
    """`base` as `options` change it, and the paths of the fields that they name.

    Other requests are named by their ids here.
    """
    fields: _Fields = {}
    given = (option for option, value in options.items() if value)
    displaced = dict.fromkeys(rival for option in given for rival in DISPLACES.get(option, ()))
    for option, value in (displaced | options).items():
        if option not in _READERS:
            raise TypeError(f"There is no option {option!r}. There are: {', '.join(_READERS)}.")
        fields |= _READERS[option](value)
    _separate_range(fields, base)

    own = {path: value for path, value in fields.items() if "." not in path}
    demand = {path.removeprefix("demand."): fields[path] for path in fields.keys() - own.keys()}
    own["demand"] = _changed(base.demand, demand, _NO_DEMAND)
    return _changed(base, own, _NO_TERMS), list(fields)


def _separate_range(fields: _Fields, base: Terms) -> None:
    """The demand keeps the lower end of each width, and the rest of one becomes the range."""
    ranges = []
    for path, dimension in _WIDTHS.items():
        if path in fields and base.range and base.range.dimension is dimension:
            fields["range"] = None
        if width := fields.get(path):
            fields[path] = width.least
            if width.is_range:
                ranges.append(Range(dimension, width.most, width.step, width.powers_of_two))
    if len(ranges) > 1:
        raise InvalidInput("Only one of --nodes, --tasks, --cpus and --gpus can be a range.")
    if ranges:
        fields["range"] = ranges[0]
    if base.prefer and not (fields.get("range", base.range) or fields.get("longest", base.longest)):
        fields.setdefault("prefer", None)


def _changed(base: _T, values: _Fields, blank: _T) -> _T:
    """None is a field's default. Where nothing is kept, making one anew is quicker."""
    values = {name: getattr(blank, name) if new is None else new for name, new in values.items()}
    return type(blank)(**values) if base == blank else replace(base, **values)
