"""Writes configs. They need so little of TOML that a dependency would not pay."""

import json
import re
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
    return f"{as_key(key)} = {as_value(value)}"


def as_key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else as_value(key)


def as_value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_pair(*item) for item in value.items() if item[1] is not None) + "}"
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
