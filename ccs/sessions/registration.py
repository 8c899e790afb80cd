"""The line by which a session says that it is up. Only its user can read that output."""

import contextlib
import json
from dataclasses import asdict, dataclass, field

MARK = "ccs-session-is-up "
REPEAT_BYTES = 16 * 1024
"""The line is repeated after this much output, since a launcher's `log` gives only the end."""


@dataclass(frozen=True, slots=True)
class Registration:
    secret: str = field(repr=False)
    socket: str
    path: str
    """The page to open first."""
    python: str
    attempt: int
    host: str = ""
    port: int = 0
    """`host` and `port` are set only for a job that a launcher has started."""

    def line(self) -> str:
        return f"{MARK}{json.dumps(asdict(self))}\n"


def split(output: str) -> tuple[Registration | None, str]:
    """The latest registration, and the rest of the output."""
    found, rest = None, []
    for line in output.split("\n"):
        if not line.startswith(MARK):
            rest.append(line)
            continue
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            found = Registration(**json.loads(line.removeprefix(MARK)))
    return found, "\n".join(rest)
