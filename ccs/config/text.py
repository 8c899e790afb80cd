"""Text files as people save them."""

import codecs
import os
import re

from ccs.model.errors import InvalidInput

MIB = 1024 * 1024


def read_text(path: str | os.PathLike[str], most_mib: int) -> str:
    """The message of an error says "It", for the caller to put the file's name before."""
    try:
        with open(path, "rb") as file:
            data = file.read(most_mib * MIB + 1)
    except OSError as error:
        raise InvalidInput(f"It cannot be read: {error.strerror}.") from None
    if len(data) > most_mib * MIB:
        raise InvalidInput(f"It is over {most_mib} MiB. Is it the right file?")
    if "\0" in (text := decoded(data)):
        raise InvalidInput("It is not plain text. Save it as UTF-8.")
    return text


def decoded(data: bytes) -> str:
    """With plain line feeds, and without a byte order mark."""
    encoding = "utf-8-sig"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return re.sub(r"\r+\n?", "\n", text)


def with_plain_spaces(text: str) -> str:
    """What is pasted from a web page has no-break spaces."""
    return text.replace("\N{NO-BREAK SPACE}", " ")
