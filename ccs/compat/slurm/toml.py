"""Writes an island's config. It needs so little of TOML that a dependency would not pay."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any


def as_toml(document: Mapping[str, Any]) -> str:
    """Values that are None or empty are left out."""
    tables = {key: value for key, value in document.items() if isinstance(value, dict | list)}
    parts = [_pairs({key: value for key, value in document.items() if key not in tables})]
    for name, value in tables.items():
        if isinstance(value, list):
            parts += (f"[[{name}]]\n{_pairs(table)}" for table in value)
        elif pairs := _pairs(value):
            parts.append(f"[{name}]\n{pairs}")
    return "\n".join(filter(None, parts))


def _pairs(table: Mapping[str, Any]) -> str:
    return "".join(f"{_pair(*item)}\n" for item in table.items() if item[1] not in (None, [], {}))


def _pair(key: str, value: object) -> str:
    return f"{key if key.isascii() and key.isidentifier() else _value(key)} = {_value(value)}"


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_pair(*item) for item in value.items() if item[1] is not None) + "}"
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
