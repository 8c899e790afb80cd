"""The name of the file that a job writes to."""

import posixpath
import re

DEFAULT_OUTPUT = b"ccs-%j.out"


def output_path(
    directory: bytes, pattern: bytes, id: int, array_id: int | None, array_index: int | None
) -> bytes:
    """Fill in %j (id), %A (array's id), %a (index) and %%. Any other % stays as it is."""
    values = {
        b"%j": b"%d" % id,
        b"%A": b"%d" % (array_id or id),
        b"%a": b"%d" % (array_index or 0),
        b"%%": b"%",
    }
    name = re.sub(rb"%[jAa%]", lambda match: values[match[0]], pattern or DEFAULT_OUTPUT)
    return posixpath.join(directory, name)
