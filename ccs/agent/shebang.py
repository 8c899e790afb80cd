"""Reads a script's first line, which tells how it was saved and what is to run it."""

import codecs


def as_unix_text(script: bytes) -> bytes:
    script = script.removeprefix(codecs.BOM_UTF8)
    written_on_windows = script.partition(b"\n")[0].endswith(b"\r")
    return script.replace(b"\r\n", b"\n") if written_on_windows else script


def interpreter(script: bytes) -> list[bytes]:
    """Read the #! line as the kernel would. Left to the kernel, it fails on a noexec spool."""
    line = script.partition(b"\n")[0]
    return (line.startswith(b"#!") and line[2:].strip().split(maxsplit=1)) or [b"/bin/sh"]
