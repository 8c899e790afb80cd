"""The name of the file that a job writes to."""

import posixpath
import re

DEFAULT_OUTPUT = b"ccs-%j.out"
_VARIABLE = re.compile(rb"%(\d{0,2})([jAa])|%[N%]")


def output_path(
    directory: bytes,
    pattern: bytes,
    id: int,
    array_id: int | None,
    array_index: int | None,
    node: str = "",
) -> bytes:
    """Fill in %j (id), %A (array's id), %a (index), %N (node) and %%. Any other % stays as it is.

    A width, as in %4j, pads a number with zeros.
    """
    numbers = {b"j": id, b"A": array_id or id, b"a": array_index or 0}

    def fill(match: re.Match[bytes]) -> bytes:
        if match[2]:
            return b"%0*d" % (int(match[1] or 0), numbers[match[2]])
        return node.encode() if match[0] == b"%N" else b"%"

    name = _VARIABLE.sub(fill, pattern or DEFAULT_OUTPUT)
    return posixpath.join(directory, name)


def output_label(id: int, nonce: str) -> str:
    """Return the label of one submit's output files. `id` is the array's, if there is one."""
    return f"{id}-{nonce}" if nonce else str(id)


def variables_in(pattern: bytes) -> set[bytes]:
    """Return which of the variables `j`, `A` and `a` an output pattern uses."""
    return {match[2] for match in _VARIABLE.finditer(pattern or DEFAULT_OUTPUT) if match[2]}
