"""Finds a launcher's files, and runs its scripts."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, Any

from ccs.config.text import decoded
from ccs.launchers.jobs import JobState, JobStatus, Order
from ccs.launchers.metadata import Section, read_metadata
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.limits import MAX_COUNT
from ccs.model.notation import format_duration, listing, parse_duration

_NAME = re.compile(r"\w[\w.-]*")
_TIMEOUT = "60s"
_MAX_ANSWER_BYTES = 4 * 1024 * 1024
_MESSAGE_BYTES = 1000
_LATEST_START = 2**36


class LauncherError(CcsError):
    """A script failed, took too long, or did not keep to the contract."""


@dataclass(frozen=True, slots=True)
class Launcher:
    name: str
    directories: Sequence[Path]
    """Each file comes from the first of these directories that has it."""
    metadata: Mapping[str, Section]

    @property
    def description(self) -> str:
        return str(self.metadata[""].get("description", ""))

    @property
    def options(self) -> Section:
        return self.metadata.get("options", {})

    def with_options(self, options: Mapping[str, str]) -> "Launcher":
        if unknown := options.keys() - self.options.keys():
            raise InvalidInput(
                f"The launcher {self.name} has no option {min(unknown)!r}. "
                f"It has: {listing(self.options, 20) or 'none'}."
            )
        return replace(self, metadata={**self.metadata, "options": {**self.options, **options}})

    def file(self, name: str) -> Path | None:
        return _first(self.directories, name)

    def start(self, order: Order, more: Mapping[str, object] | None = None) -> str:
        """Start a job, and return the id by which the other scripts know it."""
        id = self.run("start", {**(more or {}), **asdict(order)}).get("id")
        if not isinstance(id, str | int) or id == "":
            raise self._error("start", 'gave no "id"')
        return str(id)

    def status(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        """Return the status of each job. A job that the script does not name has ended."""
        found = dict.fromkeys(ids, JobStatus(JobState.ENDED))
        answer = self.run("status", {"ids": list(ids)})
        try:
            for id, job in answer["jobs"].items():
                start = None if job.get("start") is None else int(job["start"])
                message, cpus = str(job.get("message") or ""), int(job.get("cpus") or 0)
                until = min(int(job.get("extensible_until") or 0), _LATEST_START)
                found[id] = JobStatus(
                    JobState(job["state"]), start, message, cpus, until if until > 0 else None
                )
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            form = '{"jobs": {ID: {"state": "pending", "running" or "ended"}}}'
            raise self._error("status", f"did not print {form}") from None
        if any(not 0 <= (job.start or 0) < _LATEST_START for job in found.values()):
            raise self._error("status", 'gave a "start" that is not in seconds of Unix time')
        if any(not 0 <= job.cpus <= MAX_COUNT for job in found.values()):
            raise self._error("status", f'gave "cpus" that are not from 0 to {MAX_COUNT:,}')
        return {id: found[id] for id in ids}

    def log(self, id: str, output: str) -> str:
        """Return the end of the job's output. `output` is the path from the job's order."""
        return str(self.run("log", {"id": id, "output": output}).get("text", ""))

    def terminate(self, ids: Sequence[str]) -> None:
        self.run("terminate", {"ids": list(ids)})

    def run(self, script: str, request: Mapping[str, object]) -> dict[str, Any]:
        """Run a script that takes one JSON object and prints one."""
        answer = self.output_of(script, request)
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(answer.strip() or "{}"), dict):
                return document
        raise self._error(script, f"printed {answer[:80]!r}, which is not a JSON object")

    def output_of(self, script: str, request: Mapping[str, object]) -> str:
        """Run a script with `request` and the options as JSON input, and return its output."""
        if (path := self.file(script)) is None:
            raise self._error(script, "is missing")
        timeouts = self.metadata.get("timeouts", {})
        seconds = parse_duration(str(timeouts.get(script, timeouts.get("default", _TIMEOUT))))
        document = {"launcher": self.name, "options": self.options, **request}
        # Use files: with pipes, any process that the script leaves running would keep us waiting.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            try:
                status = _call(path, json.dumps(document).encode(), stdout, stderr, seconds)
            except subprocess.TimeoutExpired:
                raise self._error(script, f"took over {format_duration(seconds)}") from None
            except OSError as error:
                advice = "It needs a #! line, Unix line ends and `chmod +x`"
                raise self._error(script, f"cannot run: {error.strerror}. {advice}") from None
            if status:
                stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _MESSAGE_BYTES))
                said = " ".join(stderr.read().decode(errors="replace").split()).rstrip(".")
                raise self._error(script, f"failed: {said or f'exit status {status}'}")
            if stdout.seek(0, os.SEEK_END) > _MAX_ANSWER_BYTES:
                raise self._error(script, "printed over 4 MiB")
            stdout.seek(0)
            return decoded(stdout.read(), "backslashreplace")

    def _error(self, script: str, what: str) -> LauncherError:
        return LauncherError(f"The {script} script of {self.name} {what}.")


def _call(path: Path, request: bytes, stdout: IO[bytes], stderr: IO[bytes], seconds: int) -> int:
    with subprocess.Popen(
        [path],
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        env=os.environ | {"CCS_PYTHON": sys.executable},
        start_new_session=True,
    ) as process:
        try:
            process.communicate(request, timeout=seconds)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    return process.returncode


def find(name: str, kind: str = "launchers") -> Launcher:
    """Load a launcher or an app by name. `kind` is the directory to search, such as "apps"."""
    directories: list[Path] = []
    metadata: dict[str, Section] = {}
    lineage = [name]
    for each in lineage:
        own = [root / each for root in _roots(kind)] if _NAME.fullmatch(each) else []
        if (path := _first(own, "metadata.ini")) is None:
            raise InvalidInput(
                f"No directory {each!r} with a metadata.ini is among the {kind}. "
                f"There is {listing(names(kind), 20) or 'none'}."
            )
        directories += own
        sections = read_metadata(path)
        for title, section in sections.items():
            metadata[title] = section | metadata.get(title, {})
        if parent := str(sections[""].get("extends", "")):
            if parent in lineage:
                raise InvalidInput(f"{path} extends {parent}, which makes a circle.")
            lineage.append(parent)
    return Launcher(name, directories, metadata)


def names(kind: str = "launchers") -> list[str]:
    found = {path.parent.name for root in _roots(kind) for path in root.glob("*/metadata.ini")}
    return sorted(filter(_NAME.fullmatch, found))


def _roots(kind: str) -> list[Path]:
    """Return the user's, the site's and the shipped directory, in that order."""
    config = os.environ.get("XDG_CONFIG_HOME", "")
    config = config if os.path.isabs(config) else os.path.expanduser("~/.config")
    site = os.environ.get("CCS_SITE_DIRECTORY") or "/etc/ccs"
    return [Path(config, "ccs", kind), Path(site, kind), Path(__file__).with_name("shipped") / kind]


def _first(directories: Iterable[Path], name: str) -> Path | None:
    return next((each / name for each in directories if os.path.isfile(each / name)), None)
