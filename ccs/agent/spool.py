"""An attempt's directory, through which an agent and a shepherd talk without knowing each other.

    control   A FIFO, open for reading exactly as long as a shepherd is in charge. The agent writes
              commands to it, and learns from it that the shepherd is gone, so no pid is kept.
    stdin     A FIFO, for an attached job. `taken` counts the bytes that went into it.
    job       What to run, beside its `script`.
    nodes     The job's node file. The agent replaces it whole, and then says `update`.
    started   On disk before the command runs. With it, the attempt is never started again.
    result    Appears at once and whole, when all processes are gone.

An upgrade restarts the agent under running shepherds: to change any of this, raise VERSION and go
on reading the old form.
"""

import errno
import json
import os
import re
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

VERSION = 1


@dataclass(frozen=True, slots=True)
class Result:
    exit_code: int
    timed_out: bool = False
    reason: str = ""
    ended: int = field(default_factory=lambda: int(time.time()))


class AttemptDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.control = path / "control"
        self.stdin = path / "stdin"
        self.taken = path / "taken"
        self.job = path / "job"
        self.script = path / "script"
        self.nodes = path / "nodes"
        self.started = path / "started"
        self.result = path / "result"

    @classmethod
    def of(cls, attempts: Path, id: int, number: int, chore: str) -> "AttemptDirectory":
        return cls(attempts / (f"{id}.{number}" + (chore and f".{quote(chore, safe='')}")))

    @property
    def attempt(self) -> tuple[int, int, str] | None:
        """None for what someone else has left in the spool."""
        parts = re.fullmatch(r"(\d+)\.(\d+)(?:\.(.+))?", self.path.name)
        return (int(parts[1]), int(parts[2]), unquote(parts[3] or "")) if parts else None

    def open_control(self) -> int | None:
        """The writing end, which polls as an error once the shepherd is gone. None if it is."""
        return open_if_read(self.control)

    def is_attended(self) -> bool:
        if (control := self.open_control()) is not None:
            os.close(control)
        return control is not None

    def tell(self, command: str) -> None:
        """Pass one line to the shepherd, if there still is one."""
        if (control := self.open_control()) is not None:
            try:
                os.write(control, f"{command}\n".encode())
            except (BrokenPipeError, BlockingIOError):
                pass
            finally:
                os.close(control)

    def save_nodes(self, text: str) -> None:
        draft = self.path / "new-nodes"
        draft.write_text(text)
        draft.rename(self.nodes)

    def load_nodes(self) -> bytes:
        try:
            return self.nodes.read_bytes()
        except OSError:  # The job knows where the file is, and may have removed it.
            return b""

    def mark_started(self) -> None:
        with self.started.open("x") as marker:
            marker.write(json.dumps({"version": VERSION}))
        for path in (self.path, self.path.parent):
            directory = os.open(path, os.O_RDONLY)
            os.fsync(directory)
            os.close(directory)

    def save_result(self, result: Result) -> None:
        draft = self.path / "draft"
        draft.write_text(json.dumps({"version": VERSION, **asdict(result)}))
        draft.rename(self.result)

    def load_result(self) -> Result | None:
        """None if there is none, or if a power cut tore it."""
        try:
            saved = json.loads(self.result.read_bytes())
        except (OSError, ValueError):
            return None
        return Result(**saved) if saved.pop("version") == VERSION else None


def open_if_read(fifo: Path) -> int | None:
    """Open a FIFO for writing, unless nobody has it open for reading."""
    try:
        return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENXIO, errno.ENOENT):
            return None
        raise
