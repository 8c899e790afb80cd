"""An attempt's directory, through which an agent and a shepherd talk without knowing each other.

    control   A FIFO, open for reading exactly as long as a shepherd is in charge. The agent writes
              commands to it, and learns from it that the shepherd is gone, so no pid is kept.
    stdin     A FIFO, for an attached job. `taken` counts the bytes that went into it.
    job       What to run: see `spec_file.py`. The job's script is alone in `copy/`, since a script
              may write beside itself.
    nodes     The job's node file. The agent replaces it whole, and then says `update`.
    started   There before anything runs. With it, the attempt is never started again.
    ready     The prolog has passed, and the shepherd waits for `go`.
    launched  The command runs, and its output has been emptied.
    steps/    A directory like this one for each step, with a `transcript` in place of a result.
              Its `fences/` has a second `stdin` and `taken`, for the results of MPI's fences.
    spare/    An unused scratch directory, which the next attempt in this directory may take.
    gpu_use   What the agent has measured of the job's GPUs so far, for the next agent.
    over      All processes are gone, and the epilog runs.
    result    Blank at first, since the job may fill the disk. It is read once the shepherd is gone.
              Only its first line counts: a script may have written a longer `result` here.

Two levels up are the node's `lease`, and its `bell`: a FIFO that takes the name of a directory in
which something has changed. `blanks` there has empty directories, and `inventory.py` describes
the rest.

Only a directory's name is on disk before anything runs, which takes one sync for many. A power cut
may take any of its files, so after a reboot each directory counts as started.

An upgrade restarts the agent under running shepherds. A shepherd ignores commands that it does not
know, and an agent ignores such fields of a result. For any other change of a result, raise VERSION
and go on reading the old form.
"""

import contextlib
import errno
import json
import math
import os
import re
import time
from typing import NamedTuple
from urllib.parse import quote, unquote

VERSION = 1
RESULT_BYTES = 4096
_FULL = (errno.ENOSPC, errno.EDQUOT)
DISK_TROUBLE = (*_FULL, errno.EROFS, errno.EIO)


class Result(NamedTuple):
    exit_code: int | None
    timed_out: bool = False
    reason: str = ""
    ended: int = 0
    failure: str = ""
    cpu_time_ms: int | None = None
    peak_memory_mib: int | None = None
    unfit: str = ""
    """Why the node should take no more work."""
    barred: bool = False
    """True if the prolog failed or the disk was full or broken, so that nothing ran."""
    lost: bool = False
    stopped: bool = False
    """True if the job was told to stop before its command had ended."""

    @classmethod
    def of_loss(cls, reason: str = "its shepherd was killed, or its node rebooted") -> "Result":
        return cls(None, reason=reason, lost=True)

    @classmethod
    def of_failed_setup(cls, node: str, error: OSError) -> "Result":
        reason = f"{node} cannot set the job up: {error}"
        if error.errno in DISK_TROUBLE:  # The node is at fault, and would fail the next job too.
            return cls(None, reason=reason, barred=True)
        return cls(126, reason=reason, failure="launch")


class File(str):
    """A path. With pathlib and `open`, a short job's files cost twice what the kernel takes."""

    def exists(self) -> bool:
        return os.access(self, os.F_OK)

    def read(self) -> bytes:
        file, chunks = os.open(self, os.O_RDONLY), []
        try:
            while chunk := os.read(file, 2**16):
                chunks.append(chunk)
        finally:
            os.close(file)
        return b"".join(chunks)

    def write(self, data: bytes, mode: int = 0o666, *, in_place: bool = False) -> None:
        file = os.open(self, os.O_WRONLY | os.O_CREAT | (0 if in_place else os.O_TRUNC), mode)
        try:
            while data:
                data = data[os.write(file, data) :]
        finally:
            os.close(file)


class _Entry:
    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, directory: "AttemptDirectory", _: object = None) -> File:
        return File(f"{directory.path}/{self._name}")


class AttemptDirectory:
    control, stdin, taken = _Entry(), _Entry(), _Entry()
    job, script, nodes, scratch = _Entry(), _Entry(), _Entry(), _Entry()
    started, ready, launched, copy = _Entry(), _Entry(), _Entry(), _Entry()
    transcript, over, result, draft = _Entry(), _Entry(), _Entry(), _Entry()
    spare, gpu_use = _Entry(), _Entry()

    def __init__(self, path: str | os.PathLike[str], spool: str = "") -> None:
        self.path = File(path)
        self.parent, _, self.name = self.path.rpartition("/")
        self._spool = spool or self.parent.rpartition("/")[0]

    def step(self, key: str) -> "AttemptDirectory":
        return AttemptDirectory(f"{self.path}/steps/{key}", self._spool)

    def fences(self) -> "AttemptDirectory":
        return AttemptDirectory(f"{self.path}/fences", self._spool)

    @classmethod
    def of(cls, attempts: str, id: int, number: int, chore: str) -> "AttemptDirectory":
        return cls(f"{attempts}/{id}.{number}" + (chore and f".{quote(chore, safe='')}"))

    @property
    def attempt(self) -> tuple[int, int, str] | None:
        """The id, number and chore in the directory's name, or None for a foreign entry."""
        parts = re.fullmatch(r"(\d+)\.(\d+)(?:\.(.+))?", self.name)
        return (int(parts[1]), int(parts[2]), unquote(parts[3] or "")) if parts else None

    def reserve_result(self) -> None:
        self.result.write(b" " * RESULT_BYTES, in_place=True)

    def open_control(self) -> int | None:
        """Open the control FIFO, or return None without a shepherd. Its exit polls as an error."""
        return open_if_read(self.control)

    def is_attended(self) -> bool:
        if (control := self.open_control()) is not None:
            os.close(control)
        return control is not None

    def tell(self, command: str) -> None:
        """Pass one line to the shepherd, if there still is one."""
        _send(self.control, command)

    def ring(self) -> None:
        _send(f"{self._spool}/bell", self.name)

    def mark(self, marker: File) -> None:
        try:
            os.link(self.job, marker)  # That is cheaper than a new file.
        except FileExistsError:
            pass
        except OSError:
            marker.write(b"")

    def announce(self, marker: File, *, ring: bool = True) -> None:
        with contextlib.suppress(OSError):  # A full disk must not end the job.
            self.mark(marker)
        if ring:
            self.ring()

    def lease_left(self) -> float:
        """Return the seconds left of the node's lease. A node on the head needs no lease."""
        try:
            deadline = float(File(f"{self._spool}/lease").read())
        except FileNotFoundError:
            return math.inf if self.path.exists() else 0  # A wipe takes the lease too.
        except (OSError, ValueError):
            return 0
        return deadline - time.clock_gettime(time.CLOCK_BOOTTIME)

    def write_nodes(self, text: bytes) -> None:
        """Keep an earlier job's file if it is right. Emptying a file would make ext4 flush it."""
        if self.nodes.exists():
            if self.nodes.read() == text:
                return
            os.unlink(self.nodes)
        self.nodes.write(text)

    def replace_nodes(self, text: bytes) -> None:
        self.draft.write(text)
        os.rename(self.draft, self.nodes)

    def load_nodes(self) -> bytes:
        try:
            return self.nodes.read()
        except OSError:  # The job knows where the file is, and may have removed it.
            return b""

    def save_result(self, result: Result) -> None:
        fields = {"version": VERSION, "attempt": self.name, **result._asdict()}
        text = f"{json.dumps(fields)}\n".encode().ljust(RESULT_BYTES)
        while True:
            try:
                return self.result.write(text, in_place=True)
            except OSError as error:
                if error.errno not in _FULL:
                    raise
                time.sleep(1)  # Btrfs and ZFS need room even to overwrite.

    def load_result(self) -> Result | None:
        """Load the result. None if it is missing, or a power cut left it torn or another's."""
        try:
            saved = json.loads(self.result.read().partition(b"\n")[0].decode())
        except (OSError, ValueError):
            return None
        if saved["version"] > VERSION or saved.get("attempt") != self.name:
            return None
        return Result(**{name: saved[name] for name in Result._fields if name in saved})

    def remove(self) -> None:
        import shutil

        shutil.rmtree(self.path, ignore_errors=True)


def _send(fifo: str, line: str) -> None:
    if (descriptor := open_if_read(fifo)) is not None:
        try:
            os.write(descriptor, f"{line}\n".encode())
        except (BrokenPipeError, BlockingIOError):
            pass
        finally:
            os.close(descriptor)


def open_if_read(fifo: str) -> int | None:
    """Open a FIFO for writing, unless nobody has it open for reading."""
    try:
        return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENXIO, errno.ENOENT):
            return None
        raise
