"""What a shepherd is to run."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Job:
    arguments: list[bytes]
    directory: bytes
    environment: dict[bytes, bytes]
    umask: int | None
    cpus: list[int]
    """Empty for no pinning."""
    stdout: bytes
    stderr: bytes | None
    """None sends it to `stdout`."""
    append: bool
    terminal: tuple[int, int] | None
    """Rows and columns."""
    limit: int
    grace: int
    gone_by: int


class CannotStart(Exception):
    """With a shell's exit codes: 127 if something is missing, and otherwise 126."""

    def __init__(self, reason: str, exit_code: int = 126) -> None:
        super().__init__(reason)
        self.exit_code = exit_code


def shown(name: bytes) -> str:
    """A name for a message, which must be valid UTF-8 and short."""
    return name[:500].decode(errors="backslashreplace").replace("\r", "\\r")
