"""An attempt's directory, through which an agent and a shepherd talk without knowing each other.

    control   A FIFO, open for reading exactly as long as a shepherd is in charge. The agent writes
              commands to it, and learns from it that the shepherd is gone, so no pid is kept.
    stdin     A FIFO, for an attached job. `taken` counts the bytes that went into it.
    job       What to run, beside its `script`.
    nodes     The job's node file. The agent replaces it whole, and then says `update`.
    started   There before anything runs. With it, the attempt is never started again.
    ready     The prolog has passed, and the shepherd waits for `go`.
    launched  The command runs, and its output has been emptied.
    steps/    A directory like this one for each step, with a `transcript` in place of a result.
    over      All processes are gone, and the epilog runs.
    result    Blank at first, since the job may fill the disk. It is read once the shepherd is gone.
              Only its first line counts: a script may have written a longer `result` beside itself.

Two levels up are the node's `lease`, and its `bell`: a FIFO that takes the name of a directory in
which something has changed. `boot` there names the boot in which the directories were made, and
`blanks` has empty ones.

Only a directory's name is on disk before anything runs, which takes one sync for many. A power cut
may take any of its files, so after a reboot each directory counts as started.

An upgrade restarts the agent under running shepherds. A shepherd ignores commands that it does not
know, and an agent ignores such fields of a result. For any other change, raise VERSION and go on
reading the old form.
"""

import contextlib
import errno
import json
import math
import os
import pickle
import re
import time
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

VERSION = 1
_RESULT_BYTES = 4096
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
    """The prolog failed or the disk was full or broken, so nothing ran."""
    lost: bool = False
    stopped: bool = False
    """It was told to stop before its command had ended."""

    @classmethod
    def of_loss(cls, reason: str = "its shepherd was killed, or its node rebooted") -> "Result":
        return cls(None, reason=reason, lost=True)

    @classmethod
    def of_failed_setup(cls, node: str, error: OSError) -> "Result":
        reason = f"{node} cannot set the job up: {error}"
        if error.errno in DISK_TROUBLE:  # It is not the job's fault, and would fail the next too.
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


_BOOT_ID = File("/proc/sys/kernel/random/boot_id")


class _Entry:
    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, directory: "AttemptDirectory", _: object = None) -> File:
        return File(f"{directory.path}/{self._name}")


class AttemptDirectory:
    control, stdin, taken = _Entry(), _Entry(), _Entry()
    job, script, nodes, scratch = _Entry(), _Entry(), _Entry(), _Entry()
    started, ready, launched = _Entry(), _Entry(), _Entry()
    transcript, over, result, draft = _Entry(), _Entry(), _Entry(), _Entry()

    def __init__(self, path: str | os.PathLike[str], spool: str = "") -> None:
        self.path = File(path)
        self.parent, _, self.name = self.path.rpartition("/")
        self._spool = spool or self.parent.rpartition("/")[0]

    def step(self, key: str) -> "AttemptDirectory":
        return AttemptDirectory(f"{self.path}/steps/{key}", self._spool)

    @classmethod
    def of(cls, attempts: str, id: int, number: int, chore: str) -> "AttemptDirectory":
        return cls(f"{attempts}/{id}.{number}" + (chore and f".{quote(chore, safe='')}"))

    @property
    def attempt(self) -> tuple[int, int, str] | None:
        """None for what someone else has left in the spool."""
        parts = re.fullmatch(r"(\d+)\.(\d+)(?:\.(.+))?", self.name)
        return (int(parts[1]), int(parts[2]), unquote(parts[3] or "")) if parts else None

    def reserve_result(self) -> None:
        self.result.write(b" " * _RESULT_BYTES)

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
        """In seconds. A node on the head has no lease, and needs none."""
        try:
            deadline = float(File(f"{self._spool}/lease").read())
        except FileNotFoundError:
            return math.inf
        except (OSError, ValueError):
            return 0
        return deadline - time.clock_gettime(time.CLOCK_BOOTTIME)

    def replace_nodes(self, text: bytes) -> None:
        self.draft.write(text)
        os.rename(self.draft, self.nodes)

    def load_nodes(self) -> bytes:
        try:
            return self.nodes.read()
        except OSError:  # The job knows where the file is, and may have removed it.
            return b""

    def save_job(self, job: object, *, whole: bool = False) -> None:
        """`whole` is for a directory that may be looked at meanwhile."""
        (self.draft if whole else self.job).write(pickle.dumps((VERSION, job)))
        if whole:
            os.rename(self.draft, self.job)

    def load_job(self) -> Any:
        _version, job = pickle.loads(self.job.read())
        return job

    def save_result(self, result: Result) -> None:
        fields = {"version": VERSION, "attempt": self.name, **result._asdict()}
        text = f"{json.dumps(fields)}\n".encode().ljust(_RESULT_BYTES)
        while True:
            try:
                return self.result.write(text, in_place=True)
            except OSError as error:
                if error.errno not in _FULL:
                    raise
                time.sleep(1)  # Btrfs and ZFS need room even to overwrite.

    def load_result(self) -> Result | None:
        """None if there is none, or if a power cut has torn it or brought back another's."""
        try:
            saved = json.loads(self.result.read().partition(b"\n")[0].decode())
        except (OSError, ValueError):
            return None
        known = {name: saved[name] for name in Result._fields if name in saved}
        return (
            Result(**known)
            if saved["version"] <= VERSION and saved.get("attempt") == self.name
            else None
        )

    def remove(self) -> None:
        import shutil

        shutil.rmtree(self.path, ignore_errors=True)


def left_behind(attempts: str) -> list[AttemptDirectory]:
    """What earlier agents have begun, or may have. The rest goes: its orders will come again."""
    boot, this_boot = File(f"{os.path.dirname(attempts)}/boot"), _BOOT_ID.read()
    has_rebooted = not boot.exists() or boot.read() != this_boot
    begun = []
    for name in os.listdir(attempts):
        if (directory := AttemptDirectory(f"{attempts}/{name}")).attempt:
            # In this order: once it is unattended, nothing can start it any more.
            if directory.is_attended() or directory.started.exists() or has_rebooted:
                begun.append(directory)
            else:
                directory.remove()
    if has_rebooted:
        with contextlib.suppress(OSError):  # Then the next agent takes it for a reboot too.
            for directory in begun:
                if not directory.is_attended():
                    directory.mark(directory.started)
            boot.write(this_boot)
    return begun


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
