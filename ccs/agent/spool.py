"""An attempt's directory, through which an agent and a shepherd talk without knowing each other.

    control   A FIFO, open for reading exactly as long as a shepherd is in charge. The agent writes
              commands to it, and learns from it that the shepherd is gone, so no pid is kept.
    stdin     A FIFO, for an attached job. `taken` counts the bytes that went into it.
    job       What to run, beside its `script`.
    nodes     The job's node file. The agent replaces it whole, and then says `update`.
    started   On disk before anything runs. With it, the attempt is never started again.
    ready     The prolog has passed, and the shepherd waits for `go`.
    launched  The command runs, and its output has been emptied.
    steps/    A directory like this one for each step, with a `transcript` in place of a result.
    over      All processes are gone, and the epilog runs.
    result    Appears at once and whole, after that.

Two levels up are the node's `lease`, and its `bell`: a FIFO that takes the name of a directory in
which something has changed.

An upgrade restarts the agent under running shepherds. A shepherd ignores commands that it does not
know, and an agent ignores such fields of a result. For any other change, raise VERSION and go on
reading the old form.
"""

import contextlib
import errno
import json
import math
import os
import re
import time
from dataclasses import dataclass, field, fields
from pathlib import Path
from urllib.parse import quote, unquote

VERSION = 1


@dataclass(frozen=True, slots=True)
class Result:
    exit_code: int | None
    timed_out: bool = False
    reason: str = ""
    ended: int = field(default_factory=lambda: int(time.time()))
    failure: str = ""
    cpu_time_ms: int | None = None
    peak_memory_mib: int | None = None
    unfit: str = ""
    """Why the node should take no more work."""
    barred: bool = False
    """The prolog failed, so nothing ran."""
    lost: bool = False

    @classmethod
    def of_loss(cls, reason: str = "its shepherd was killed, or its node rebooted") -> "Result":
        return cls(None, reason=reason, lost=True)


class _File:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, directory: "AttemptDirectory", _: object = None) -> Path:
        path = vars(directory)[self._name] = directory.path / self._name  # It is made once.
        return path


class AttemptDirectory:
    control, stdin, taken = _File("control"), _File("stdin"), _File("taken")
    job, script, nodes, scratch = _File("job"), _File("script"), _File("nodes"), _File("scratch")
    started, ready, launched = _File("started"), _File("ready"), _File("launched")
    transcript, over, result = _File("transcript"), _File("over"), _File("result")

    def __init__(self, path: Path, spool: Path | None = None) -> None:
        self.path = path
        self._spool = spool or path.parent.parent

    def step(self, key: str) -> "AttemptDirectory":
        return AttemptDirectory(self.path / "steps" / key, self._spool)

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
        _send(self.control, command)

    def ring(self) -> None:
        _send(self._spool / "bell", self.path.name)

    def announce(self, marker: Path, *, ring: bool = True) -> None:
        with contextlib.suppress(OSError):  # A full disk must not end the job.
            try:
                os.link(self.started, marker)  # That is cheaper than a new file.
            except OSError:
                marker.touch()
        if ring:
            self.ring()

    def lease_left(self) -> float:
        """In seconds. A node on the head has no lease, and needs none."""
        try:
            deadline = float((self._spool / "lease").read_bytes())
        except FileNotFoundError:
            return math.inf
        except (OSError, ValueError):
            return 0
        return deadline - time.clock_gettime(time.CLOCK_BOOTTIME)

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
        draft.write_text(json.dumps({"version": VERSION, **_fields_of(result)}))
        draft.rename(self.result)

    def load_result(self) -> Result | None:
        """None if there is none, or if a power cut tore it."""
        try:
            saved = json.loads(self.result.read_bytes())
        except (OSError, ValueError):
            return None
        known = {each.name: saved[each.name] for each in fields(Result) if each.name in saved}
        return Result(**known) if saved["version"] <= VERSION else None


def _fields_of(result: Result) -> dict[str, object]:
    return {each.name: getattr(result, each.name) for each in fields(Result)}


def _send(fifo: Path, line: str) -> None:
    if (descriptor := open_if_read(fifo)) is not None:
        try:
            os.write(descriptor, f"{line}\n".encode())
        except (BrokenPipeError, BlockingIOError):
            pass
        finally:
            os.close(descriptor)


def open_if_read(fifo: Path) -> int | None:
    """Open a FIFO for writing, unless nobody has it open for reading."""
    try:
        return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENXIO, errno.ENOENT):
            return None
        raise
