"""Frozen dataclasses that share their methods.

`dataclass` compiles four methods for each class. For the SDK's results that would take a tenth of
the time of a `ccs ls`.
"""

import dataclasses
from collections import deque
from collections.abc import Mapping
from itertools import repeat
from typing import Any, TypeVar, dataclass_transform

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(cls: type[_T]) -> type[_T]:
    """Like `dataclass(frozen=True, slots=True)`, without `default_factory` or `__post_init__`."""
    for name, method in _METHODS.items():
        setattr(cls, name, method)
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or a signature is worked out for it.
    return dataclasses.dataclass(cls, init=False, repr=False, eq=False, frozen=True, slots=True)


def filled(cls: type[_T], values: Mapping[str, object]) -> _T:
    """Quicker than calling the class, and unchecked: `values` must have each of its fields."""
    instance = object.__new__(cls)
    deque(map(_set, repeat(instance), values, values.values()), maxlen=0)
    return instance


def _init(self: Any, *arguments: object, **values: object) -> None:
    names, given = self.__dataclass_fields__, len(arguments) + len(values)
    values.update(zip(names, arguments, strict=False))
    is_distinct = len(values) == given
    if given < len(names):
        defaults = {name: it.default for name, it in names.items() if it.default is not _MISSING}
        values = defaults | values
    if not is_distinct or values.keys() != names.keys():
        raise TypeError(f"{type(self).__name__} takes each of {', '.join(names)} once.")
    for name, value in values.items():
        _set(self, name, value)


def _repr(self: Any) -> str:
    pairs = (f"{name}={getattr(self, name)!r}" for name in self.__dataclass_fields__)
    return f"{type(self).__qualname__}({', '.join(pairs)})"


def _eq(self: Any, other: Any) -> Any:
    if other.__class__ is not self.__class__:
        return NotImplemented
    return all(getattr(self, name) == getattr(other, name) for name in self.__dataclass_fields__)


def _hash(self: Any) -> int:
    hashed = (it for it in self.__dataclass_fields__.values() if it.hash is not False)
    return hash(tuple(getattr(self, it.name) for it in hashed))


_MISSING, _set = dataclasses.MISSING, object.__setattr__
_METHODS = {"__init__": _init, "__repr__": _repr, "__eq__": _eq, "__hash__": _hash}
