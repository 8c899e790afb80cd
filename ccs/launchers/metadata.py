"""Reads metadata.ini. configparser cannot: it knows no `key[]` lists, and no keys on top."""

import re
from pathlib import Path
from typing import TypeAlias

from ccs.model.errors import InvalidInput

Section: TypeAlias = dict[str, str | list[str]]

_MAX_BYTES = 64 * 1024


def read_metadata(path: Path) -> dict[str, Section]:
    """The sections by name. That of the keys above the first header is ""."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise InvalidInput(f"{path} is over 64 KiB.")
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8. Save it as that.") from None
    sections: dict[str, Section] = {"": {}}
    section = sections[""]
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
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
    """Without quotes around all of it, and without a comment after it."""
    if found := re.fullmatch(r'\s*"([^"]*)"(?:\s+#.*)?|([^"\']*?)\s#.*', value):
        return found[1] or (found[2] or "").strip()
    return value.strip()
