"""Converts the model's dataclasses to JSON and back, guided by their annotations."""

import json
from collections.abc import Callable
from dataclasses import asdict, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")

_NEW_KEYS = {"resources", "account_tree", "qos", "quotas", "idle_gpus", "shared_by"}
_NEW_NUMBERS = {
    *("max_running", "max_nodes_per_job", "max_cpus_per_job", "max_gpus_per_job"),
    *("cpus_per_gpu", "kept_cpus_per_gpu"),
}


def to_json(value: Any) -> str:
    return json.dumps(asdict(value, dict_factory=_fields), default=sorted)


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An agent of 0.1.0 refuses a key that it does not know, and the head is upgraded first."""
    pairs = [it for it in pairs if it[1] is not None or it[0] not in _NEW_NUMBERS]
    return {name: value for name, value in pairs if value or name not in _NEW_KEYS}


def from_json(kind: type[T], text: str | bytes) -> T:
    """Parse a value. A missing field takes its default, so older files can be read."""
    value: T = _reader(kind)(json.loads(text))  # type: ignore[arg-type]
    return value


@cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        read = _reader(next(each for each in arguments if each is not NoneType))
        return lambda saved: None if saved is None else read(saved)
    if origin in (tuple, frozenset):
        read = _reader(arguments[0])
        return lambda saved: origin(map(read, saved))
    if origin is dict:
        read = _reader(arguments[1])
        return lambda saved: {key: read(value) for key, value in saved.items()}
    if is_dataclass(kind) and isinstance(kind, type):
        fields = {name: _reader(hint) for name, hint in get_type_hints(kind).items()}
        return lambda saved: kind(**{name: fields[name](value) for name, value in saved.items()})
    if issubclass(kind, tuple):
        return lambda saved: kind(*saved)
    if issubclass(kind, Enum):
        return lambda saved: kind(saved)
    return lambda saved: saved
