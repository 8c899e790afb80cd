"""Reads metadata.ini. configparser cannot, as it has no `key[]` lists and no top-level keys."""

import re
from pathlib import Path
from typing import TypeAlias

from ccs.config.text import read_text, with_plain_spaces
from ccs.model.errors import InvalidInput

Section: TypeAlias = dict[str, str | list[str]]

_MAX_MIB = 1


def read_metadata(path: Path) -> dict[str, Section]:
    """Return the sections by name. The keys above the first header are in the section ""."""
    try:
        text = with_plain_spaces(read_text(path, _MAX_MIB))
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None
    sections: dict[str, Section] = {"": {}}
    section = sections[""]
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        key, equals, value = line.partition("=")
        key, value = key.strip().lower(), _plain(value)
        if not line or line.startswith(("#", ";")):
            continue
        if line.startswith("[") and line.endswith("]"):
            section = sections.setdefault(line[1:-1].strip().lower(), {})
        elif not key or not equals:
            raise InvalidInput(f"{path}, line {number}: write `key = value` or `[section]`.")
        elif not key.endswith("[]"):
            section[key] = value
        elif isinstance(values := section.setdefault(key[:-2], []), list):
            values.append(value)
        else:
            raise InvalidInput(f"{path}, line {number}: {key[:-2]} already has a single value.")
    return sections


def _plain(value: str) -> str:
    """Strip the quotes around a whole value, and any comment after it."""
    if found := re.fullmatch(r'\s*"([^"]*)"(?:\s+#.*)?|([^"\']*?)\s#.*', value):
        return found[1] or (found[2] or "").strip()
    return value.strip()
