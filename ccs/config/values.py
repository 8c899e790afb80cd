"""The kinds of value in a config file, and the base of its tables."""

import difflib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from ccs.model import notation
from ccs.model.errors import InvalidInput
from ccs.model.hosts import expand_hosts
from ccs.model.limits import MAX_COUNT, MAX_DURATION, MAX_MEMORY_MIB
from ccs.model.time import HOUR

T = TypeVar("T")

_PLACES: dict[type["Table"], str] = {}


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if close := difflib.get_close_matches(word[:80].lower(), choices, 1):
        return f'Did you mean "{close[0]}"?'
    return f"The choices are {notation.listing(choices, 16)}."


def _quantity(
    parse: Callable[[str], int], show: Callable[[int], str], least: int, most: int
) -> Any:
    def read(value: object) -> int:
        number = 0 if str(value) == "0" else parse(str(value))
        if not least <= number <= most:
            raise InvalidInput(f"It must be from {show(least)} to {show(most)}.")
        return number

    return BeforeValidator(read)


def _word(text: str) -> str:
    if not text or not text.isprintable() or set(text) & set(" ,:"):
        raise InvalidInput(
            f"{notation.quoted(text)} must be one word, without spaces, commas or colons."
        )
    return text


def _hosts(value: object) -> list[str]:
    patterns = value if isinstance(value, list) else [value]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise InvalidInput('Write the names in quotes, such as "n[1-4]".')
    names = expand_hosts(",".join(map(str, patterns)))
    for name in names:
        if name[0] in ".-" or name == "emulated" or len(name) > 100:
            raise InvalidInput(f"A node cannot be called {name[:100]!r}. Choose another name.")
    return names


Word = Annotated[str, AfterValidator(_word)]
Duration = Annotated[
    int, _quantity(notation.parse_duration, notation.format_duration, 1, MAX_DURATION)
]
Grace = Annotated[int, _quantity(notation.parse_duration, notation.format_duration, 0, HOUR)]
Hosts = Annotated[list[str], BeforeValidator(_hosts)]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]
Memory = Annotated[int, _quantity(notation.parse_size, notation.format_size, 1, MAX_MEMORY_MIB)]


class Table(BaseModel, strict=True):
    def __init_subclass__(cls, place: str = "") -> None:
        """Register the table's `place`, so that errors can say where a misplaced key belongs."""
        super().__init_subclass__()
        if place:
            _PLACES[cls] = place

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: object) -> object:
        for key, value in table.items() if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                homes = [place for kind, place in _PLACES.items() if key in kind.model_fields]
                hint = f"It belongs {homes[0]}." if homes else suggestion(key, cls.model_fields)
                raise InvalidInput(f'There is no key "{key[:80]}" here. {hint}')
            if isinstance(value, str) and "\0" in value:
                raise InvalidInput(f"{key} must not hold a NUL character.")
        return table


def script_path(name: str, key: str, directory: Path) -> str:
    path = str(directory / os.path.expanduser(name))
    if not os.path.isfile(path):
        raise InvalidInput(
            f"{key}: There is no file {path}. Name a script, without arguments, "
            "relative to the config file."
        )
    return path


def keyed(name: str, tables: list[T]) -> Iterator[tuple[str, T]]:
    """Pair each table of a list with the name that errors call it by."""
    return ((f"{name}[{number}]", table) for number, table in enumerate(tables, 1))
