"""Reads and validates a TOML file. Each error message names the key and the fix."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ccs.config.text import read_text, with_plain_spaces
from ccs.config.values import Table, suggestion
from ccs.model.errors import InvalidInput
from ccs.model.notation import quoted

T = TypeVar("T", bound=Table)

_MAX_MIB = 16
_FIXES = {
    "missing": "This key is needed.",
    "int_type": "Write a whole number, without quotes.",
    "string_type": "Write it in quotes.",
    "string_too_short": "It must not be empty.",
    "bool_type": "Write true or false, without quotes.",
    "list_type": "Write a list, in [brackets].",
    "dict_type": "Write a table, such as {key = 1}.",
    "model_type": "Write a table of keys and values.",
}


def read_toml(path: Path, if_empty: str = "") -> dict[str, Any]:
    text = with_plain_spaces(read_text(path, _MAX_MIB))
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
    except (ValueError, RecursionError):
        raise InvalidInput("A number in it is too long, or a value is nested too deeply.") from None


def checked(kind: type[T], document: dict[str, Any], headers: Mapping[str, str] = {}) -> T:
    """Validate a document. `headers` maps each table's key to its header line, for errors."""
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
        fix = (
            f"{quoted(str(error['input']))} is unknown. {suggestion(str(error['input']), choices)}"
        )
    elif len(path) == 1 and path[0] in headers:
        fix = f"Begin this table with the line {headers[str(path[0])]}"
    else:
        fix = _FIXES.get(kind) or error["msg"].replace("Input should", "It must") + "."
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path)
    return f"{key[1:]}: {fix}" if key else fix
