"""Reads a TOML file as people save it, and checks it. A mistake names the key and the fix."""

import codecs
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ccs.config.values import Table, suggestion
from ccs.model.errors import InvalidInput

T = TypeVar("T", bound=Table)

_FIXES = {
    "missing": "This key is needed.",
    "int_type": "Write a whole number, without quotes.",
    "string_type": "Write it in quotes.",
    "string_too_short": "It must not be empty.",
    "list_type": "Write a list, in [brackets].",
    "dict_type": "Write a table, such as {key = 1}.",
    "model_type": "Write a table of keys and values.",
}


def read_toml(path: Path, if_empty: str = "") -> dict[str, Any]:
    try:
        text = decoded(path.read_bytes())
    except OSError as error:
        raise InvalidInput(f"It cannot be read: {error.strerror}.") from None
    if not text.strip():
        raise InvalidInput(f"It is empty. {if_empty}".strip())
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


def decoded(data: bytes) -> str:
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


def checked(kind: type[T], document: dict[str, Any], headers: Mapping[str, str] = {}) -> T:
    """`headers` has, by key, the line that begins each table."""
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        lines = (_explained(each, headers) for each in error.errors()[:10])
        raise InvalidInput("\n".join(lines)) from None


def _explained(error: ErrorDetails, headers: Mapping[str, str]) -> str:
    path, kind = [part for part in error["loc"] if part != "[key]"], error["type"]
    if kind == "value_error":
        fix = str(error["ctx"]["error"])
    elif kind == "enum":
        choices = re.findall(r"'(.*?)'", error["ctx"]["expected"])
        fix = f"{error['input']!r} is unknown. {suggestion(str(error['input']), choices)}"
    elif len(path) == 1 and path[0] in headers:
        fix = f"Begin this table with the line {headers[str(path[0])]}"
    else:
        fix = _FIXES.get(kind) or error["msg"].replace("Input should", "It must") + "."
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path)
    return f"{key[1:]}: {fix}" if key else fix
