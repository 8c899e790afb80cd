"""Writes configs as TOML, in the layout that the manual shows."""

from collections.abc import Mapping
from typing import Any

import tomli_w


def as_toml(document: Mapping[str, Any]) -> str:
    """Format a document as TOML, leaving out values that are None or empty."""
    document = _without_blanks(document)
    parts = [tomli_w.dumps({key: it for key, it in document.items() if not isinstance(it, list)})]
    # tomli-w would write short tables as an inline array, to which nobody can append `[[nodes]]`.
    for key, tables in document.items():
        for table in tables if isinstance(tables, list) else ():
            text = tomli_w.dumps({key: table})
            parts.append(text.replace(f"[{key}]", f"[[{key}]]", 1))
    return "\n".join(filter(None, parts))


def _without_blanks(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_blanks, value))
    if isinstance(value, dict):
        return {key: _without_blanks(it) for key, it in value.items() if it not in (None, [], {})}
    return value
