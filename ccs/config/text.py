"""Decodes text files, allowing for the encodings and line ends of common editors."""

import io
import os
import re
from collections.abc import Iterator

from ccs.model.errors import InvalidInput

MIB = 1024 * 1024
SAVE_AS_UTF8 = "Save it as UTF-8, or convert it: iconv -f ITS_ENCODING -t UTF-8"


def read_text(path: str | os.PathLike[str], most_mib: int) -> str:
    """Read a text file. Errors begin with "It", so the caller should prefix the file name."""
    try:
        with open(path, "rb") as file:
            data = file.read(most_mib * MIB + 1)
    except OSError as error:
        raise InvalidInput(f"It cannot be read: {error.strerror}.") from None
    if len(data) > most_mib * MIB:
        raise InvalidInput(f"It is over {most_mib} MiB. Is it the right file?")
    if "\0" in (text := plain_line_ends(decoded(data))):
        raise InvalidInput(f"It is not plain text. {SAVE_AS_UTF8}")
    return text


def decoded(data: bytes, errors: str = "strict") -> str:
    """Read UTF-8, or what a byte order mark declares. A guess could garble names unnoticed."""
    import webencodings  # Most commands read no file, and need not load this.

    try:
        text: str = webencodings.decode(data, "utf-8", errors)[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = "It is not plain text" if b"\0" in data else f"Its line {line} is not UTF-8 text"
        raise InvalidInput(f"{cause}. {SAVE_AS_UTF8}") from None
    return text


def unix_script(script: bytes) -> bytes:
    """Remove the marks of a Windows editor, which would stop a shell."""
    # A shell reads bytes, so those that are not UTF-8 pass unchanged.
    script = decoded(script, "surrogateescape").encode(errors="surrogateescape")
    if b"\r" not in script.partition(b"\n")[0]:  # Elsewhere a carriage return may be data.
        return script
    return re.sub(rb"\r+\n?", lambda ends: b"\n" * (ends[0].count(b"\n") or len(ends[0])), script)


def lines_of(stream: io.BufferedIOBase) -> Iterator[str]:
    """Yield the lines of a log, which may be larger than memory.

    A log gathers the names of many users, in whatever encoding each had. A byte that is not UTF-8
    is therefore kept as an escape such as `\\xf6`, so that two names never become one.
    """
    import webencodings

    decoder = webencodings.IncrementalDecoder("utf-8", "backslashreplace")
    newlines, rest = io.IncrementalNewlineDecoder(decoder, translate=True), [""]
    while data := stream.read1(MIB):
        *lines, last = newlines.decode(data).split("\n")
        if lines:
            lines[0], rest = "".join([*rest, lines[0]]), []
            yield from lines
        rest.append(last)
    yield from "".join([*rest, newlines.decode(b"", final=True)]).split("\n")


def plain_line_ends(text: str) -> str:
    return re.sub(r"\r+\n?", "\n", text)


def with_plain_spaces(text: str) -> str:
    """Replace no-break spaces, which come with text pasted from a web page."""
    return text.replace("\N{NO-BREAK SPACE}", " ")
