"""What a shepherd is to run."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Job:
    arguments: list[bytes]
    directory: bytes
    environment: dict[bytes, bytes]
    limit: int
    stdout: bytes
    append: bool
    stderr: bytes | None = None
    """None sends it to `stdout`."""
    terminal: tuple[int, int] | None = None
    """Rows and columns."""
    umask: int | None = None
    cpus: list[int] = field(default_factory=list)
    """Empty for no pinning."""
    grace: int = 0
    gone_by: int = 0


class CannotStart(Exception):
    """With a shell's exit codes: 127 if something is missing, and otherwise 126."""

    def __init__(self, reason: str, exit_code: int = 126) -> None:
        super().__init__(reason)
        self.exit_code = exit_code


def shown(name: bytes) -> str:
    """A name for a message, which must be valid UTF-8 and short."""
    return name[:500].decode(errors="backslashreplace").replace("\r", "\\r")
