"""The messages of PMI-1 and PMI-2. A message is a set of fields, of which `cmd` names it.

Version 1 sends a line of `name=value` words. Version 2 sends its length in six characters, and then
`name=value;` for each field, with a semicolon in a value doubled. Both begin with a line.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

_LENGTH_BYTES = 6
_LONGEST = 2**16
_FIELD_1 = re.compile(r"(\w+)=(\S*)")
_FIELD_2 = re.compile(r"([^=;]+)=((?:[^;]|;;)*);")


class Message(NamedTuple):
    version: int
    fields: dict[str, str]


def take(buffer: bytearray) -> Message | None:
    """Remove the first message from `buffer`, if it is whole. Raise ValueError if it is not PMI."""
    if len(buffer) < _LENGTH_BYTES:
        return None
    is_line = buffer.startswith((b"cmd=", b"mcmd="))
    if is_line:
        end = buffer.find(b"\n") + 1 or len(buffer) + 1
    elif (length := buffer[:_LENGTH_BYTES].strip()).isdigit():
        end = _LENGTH_BYTES + int(length)
    else:
        raise ValueError("This is no message of PMI.")
    if end > _LONGEST:
        raise ValueError("This is no message of PMI.")
    if end > len(buffer):
        return None
    text = buffer[:end].decode("latin1")
    del buffer[:end]
    if is_line:
        return Message(1, dict(_FIELD_1.findall(text)))
    fields = _FIELD_2.findall(text[_LENGTH_BYTES:])
    return Message(2, {name: value.replace(";;", ";") for name, value in fields})


def encode(version: int, fields: Mapping[str, object]) -> bytes:
    if version == 1:
        text = " ".join(f"{name}={value}" for name, value in fields.items()) + "\n"
    else:
        text = "".join(f"{name}={str(value).replace(';', ';;')};" for name, value in fields.items())
        text = f"{len(text):<{_LENGTH_BYTES}}{text}"
    return text.encode("latin1")
