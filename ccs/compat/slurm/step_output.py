"""Where the output of a step's tasks goes."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence

from ccs.agent.job.output_owner import UNKNOWN, Owner, claim, label_of
from ccs.client.results import Record
from ccs.display.terminal import write_all
from ccs.parsing.slurm.getopt import Given

_MOST_HELD_BYTES = 64 * 1024
_VARIABLE = re.compile(r"%(\d{0,2})(.)")
_LETTERS = {
    "j": "SLURM_JOB_ID",
    "s": "SLURM_STEP_ID",
    "t": "SLURM_PROCID",
    "n": "SLURM_NODEID",
    "A": "SLURM_ARRAY_JOB_ID",
    "a": "SLURM_ARRAY_TASK_ID",
    "x": "SLURM_JOB_NAME",
    "N": "SLURMD_NODENAME",
    "u": "SLURM_JOB_USER",
}


def file_name(pattern: str, variables: Mapping[str, str]) -> str:
    if pattern.lower() == "none":
        return os.devnull
    if "\\" in pattern:
        return pattern.replace("\\", "")
    values = {letter: variables.get(name) for letter, name in _LETTERS.items()}
    values |= {"J": f"{values['j']}.{values['s']}", "A": values["A"] or values["j"], "%": "%"}
    values["a"] = values["a"] or "0"

    def fill(match: re.Match[str]) -> str:
        value = values.get(match[2]) or match[0]
        return value.zfill(int(match[1] or 0)) if value.isdecimal() else value

    return _VARIABLE.sub(fill, pattern)


class Streams:
    """A step's output streams. Tasks that share a stream cannot cut into each other's lines."""

    def __init__(self, job: Record, given: Given, tasks: Sequence[Mapping[str, str]]) -> None:
        """`tasks` holds each task's environment variables."""
        mode = given.get("open-mode") or os.environ.get("SLURM_OPEN_MODE", "")
        self._job, self._appends = job, mode.lower().startswith("a")
        self._directory = given.get("chdir", "")
        self._opened: dict[str, int] = {}
        self._files = {}
        for rank, variables in enumerate(tasks):
            output, error = given.get("output"), given.get("error", given.get("output"))
            for stderr, pattern in enumerate(("0", "0") if "pty" in given else (output, error)):
                name = pattern or "all"
                if name.isdecimal() and int(name[:9]) < len(
                    tasks
                ):  # Only that task's output is wanted.
                    name = "all" if int(name) == rank else "none"
                file = 1 + stderr if name.lower() == "all" else self._open(name, variables)
                self._files[rank, bool(stderr)] = file
        self._label = b"%%%dd: " % len(str(len(tasks) - 1)) if "label" in given else None
        self._by_line = bool(self._label) or (
            len(tasks) > 1 and not given.keys() & {"unbuffered", "pty"}
        )
        self._held: dict[tuple[int, bool], bytes] = {}

    def write(self, rank: int, stderr: bool, data: bytes) -> None:
        if self._by_line:
            data = self._held.pop((rank, stderr), b"") + data
            end = data.rfind(b"\n") + 1
            if len(data) - end < _MOST_HELD_BYTES:
                data, self._held[rank, stderr] = data[:end], data[end:]
        self._put(rank, stderr, data)

    def finish(self, rank: int) -> None:
        for stderr in (False, True):
            self._put(rank, stderr, self._held.pop((rank, stderr), b""))

    def _put(self, rank: int, stderr: bool, data: bytes) -> None:
        if self._label and data:
            lines = data.removesuffix(b"\n").split(b"\n")
            data = b"".join(self._label % rank + line + b"\n" for line in lines)
        write_all(self._files[rank, stderr], data)

    def _open(self, pattern: str, variables: Mapping[str, str]) -> int:
        path = os.path.join(self._directory, file_name(pattern, variables))
        if path not in self._opened:
            while True:
                file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
                if self._appends or _is_the_jobs_log(file) or self._claim(file, path, pattern):
                    break
                os.close(file)
            self._opened[path] = file
        return self._opened[path]

    def _claim(self, file: int, name: str, pattern: str) -> bool:
        """Claim and empty the file. Return False if it was another run's and was set aside."""
        job, path = self._job, os.fsencode(name)
        letters = {letter for _, letter in _VARIABLE.findall(pattern)}
        submitted = int(job.submitted.timestamp())  # It tells two islands' jobs apart.
        if job.array_id and letters.isdisjoint("jJa"):  # All elements append to this file.
            label = b"%d-%x" % (job.array_id, submitted)
            return claim(file, path, Owner(label, presumed=label))
        label = b"%d-%x-%d" % (job.id, submitted, job.attempt)
        is_new_submit = job.attempt == 1 and "CCS_RETRY_OF" not in os.environ
        is_wanted_empty = label_of(file) == label or (is_new_submit and letters.isdisjoint("jJA"))
        if is_wanted_empty:
            with contextlib.suppress(OSError):  # It may be a pipe or a device.
                os.ftruncate(file, 0)
        return claim(file, path, Owner(label, UNKNOWN, frozenset([path] * is_wanted_empty)))


def _is_the_jobs_log(file: int) -> bool:
    return any(os.path.sameopenfile(file, own) for own in (1, 2))
