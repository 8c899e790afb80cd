"""One try of a task: stage in, run, stage out. It is done only if all three succeed."""

import contextlib
import errno
import logging
import os
import shutil
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from ccs.campaigns.pilot import results
from ccs.campaigns.pilot.errors import Failure, Interrupted, NodeFailure
from ccs.campaigns.pilot.processes import Processes
from ccs.campaigns.pilot.scratch import Scratch, base_name
from ccs.campaigns.pilot.stage_out import Claim, Stores
from ccs.client.campaigns import files
from ccs.client.campaigns.placeholders import Template, filled, names_in
from ccs.model.errors import InvalidInput
from ccs.parsing.keywords import text
from ccs.rpc.v1 import campaign_pb2 as pb

log = logging.getLogger(__name__)

_STDERR_OF_A_FAILURE = 2_000
_STDERR_OF_A_SUCCESS = 200
_NO_PROGRAM = (errno.ENOENT, errno.EACCES)


@dataclass(frozen=True, slots=True)
class PilotContext:
    """What the tasks of one pilot share."""

    campaign: int
    definition: pb.Definition
    scratch: Scratch
    stores: Stores
    processes: Processes
    holds: Callable[[pb.Lease], bool]


class TaskWrapper:
    """Runs tasks one after another, for one worker thread."""

    def __init__(self, pilot_context: PilotContext) -> None:
        self._pilot_context = pilot_context
        self._scratch, self._processes = pilot_context.scratch, pilot_context.processes
        self._steps = list(pilot_context.definition.steps)
        self._templates = [Template(step.command, step.literals) for step in self._steps]
        self._followers = [
            {at: later for at, later in enumerate(self._steps) if place in later.after}
            for place in range(len(self._steps))
        ]
        self._environment = dict(os.environb) | {b"CCS_CAMPAIGN": b"%d" % pilot_context.campaign}
        self._directory = pilot_context.scratch.new_directory()
        self._stdout = self._directory + b"/stdout"
        self._stderr = os.open(self._directory + b"/stderr", os.O_RDWR | os.O_CREAT | os.O_APPEND)
        self._nothing = os.open(os.devnull, os.O_RDONLY)

    def run(self, lease: pb.Lease, variables: Mapping[bytes, bytes]) -> pb.Report:
        """Run one try and return its report. A node failure is raised, and costs no try."""
        report = pb.Report(number=lease.number, serial=lease.serial)
        attempt = report.attempt
        attempt.start = time.time()
        try:
            with contextlib.ExitStack() as leftovers:
                if not (lease.HasField("earlier") and self._skip(lease, report, leftovers)):
                    self._try(lease, variables, report, leftovers)
        except Interrupted:
            attempt.ending = pb.ENDING_LOST
        except Failure as failure:
            attempt.ending, attempt.kind = pb.ENDING_FAILED, failure.kind
            attempt.message = text(str(failure))
        except NodeFailure:
            raise
        except OSError as error:
            raise NodeFailure(f"Its scratch fails: {files.cause_of(error)}.") from error
        except Exception as error:  # Without a report, the lease would be renewed for ever.
            log.exception("Task %d met an error.", lease.number)
            attempt.ending, attempt.kind = pb.ENDING_FAILED, "error"
            attempt.message = text(repr(error))
        if attempt.ending not in (pb.ENDING_DONE, pb.ENDING_SKIPPED):
            report.ClearField("outputs")
        attempt.end = time.time()
        return report

    def _skip(self, lease: pb.Lease, report: pb.Report, leftovers: contextlib.ExitStack) -> bool:
        """Reuse an earlier run's results by staging them out again. Return False if that fails."""
        paths = []
        for number, output in enumerate(lease.earlier.outputs):
            to = self._temporary(b"earlier-%d" % number, leftovers)
            try:
                paths.append(self._scratch.stage_in(output.file, to, b"/", may_be_kept=False)[0])
            except Failure:
                return False
        report.outputs.extend(lease.earlier.outputs)
        self._stage_out(lease, paths, report)
        report.attempt.ending = pb.ENDING_SKIPPED
        report.attempt.message = lease.earlier.tries[0].message
        return True

    def _try(
        self,
        lease: pb.Lease,
        variables: Mapping[bytes, bytes],
        report: pb.Report,
        leftovers: contextlib.ExitStack,
    ) -> None:
        task, attempt = lease.spec, report.attempt
        step, names = self._steps[task.step], self._templates[task.step].names
        values = {"task": task.name, **task.values}
        inputs = self._stage_in(task, attempt, leftovers)
        stdin = self._nothing
        if inputs and ("input" in names or "inputs" not in names):
            values["input"] = inputs[0] if len(inputs) == 1 else self._joined(inputs, leftovers)
            if "input" not in names:
                stdin = leftovers.enter_context(_open_input(values["input"])).fileno()
        for fetch in step.fetch:
            values[fetch.name] = self._fetch(fetch, values, leftovers)
        outdir = None
        if "outdir" in names:
            os.mkdir(outdir := self._temporary(b"out", leftovers))
            values["outdir"] = outdir
        try:
            arguments, more = self._templates[task.step].fill(values, inputs)
        except InvalidInput as error:
            raise Failure("cannot run", str(error)) from None
        environment = self._environment | more
        environment.update(variables)
        environment[b"CCS_STEP"], environment[b"CCS_TASK"] = step.name.encode(), task.name
        environment[b"CCS_TRY"] = b"%d" % lease.attempt
        stdout = os.open(self._stdout, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        leftovers.callback(os.unlink, self._stdout)
        began = time.monotonic()
        try:
            self._execute(step, arguments, environment, stdin, stdout, attempt)
        finally:
            attempt.command_seconds = time.monotonic() - began
            os.close(stdout)
        self._stage_out(lease, results.collect(self._stdout, outdir, report.outputs), report)
        attempt.ending = pb.ENDING_DONE

    def _stage_in(
        self, task: pb.TaskSpec, attempt: pb.Try, leftovers: contextlib.ExitStack
    ) -> list[bytes]:
        paths, is_result = [], bool(self._steps[task.step].after)
        for number, input in enumerate(task.inputs, 1):
            name = b"%d-%s" % (number, base_name(input.url))
            to = self._temporary(name, leftovers)
            # A file that a glob matched may just be deleted, which does not make the node unfit.
            own = b"" if is_result else task.values.get("item", b"")
            root = os.path.dirname(input.url.removesuffix(own))
            path, was_here = self._scratch.stage_in(input, to, root, may_be_kept=is_result)
            paths.append(path)
            attempt.local |= was_here
        return paths

    def _joined(self, inputs: Sequence[bytes], leftovers: contextlib.ExitStack) -> bytes:
        with open(path := self._temporary(b"inputs", leftovers), "wb") as whole:
            for input in inputs:
                with _open_input(input) as part:
                    shutil.copyfileobj(part, whole)
        return path

    def _fetch(
        self, fetch: pb.Fetch, values: Mapping[str, bytes], leftovers: contextlib.ExitStack
    ) -> bytes:
        url = filled(fetch.url.encode(), values).removeprefix(b"file://")
        sha256 = os.fsdecode(filled(fetch.sha256.encode(), values))
        is_own = bool(names_in(fetch.url.encode()))
        name = b"%s-%s" % (fetch.name[:50].encode(), base_name(url))
        to = self._temporary(name, leftovers) if is_own else None
        try:
            return self._scratch.fetch(url, sha256, to)
        except OSError as error:
            said = f"{os.fsdecode(url)} cannot be fetched: {files.cause_of(error)}."
            raise Failure("fetch", said) if is_own else NodeFailure(said) from None

    def _execute(
        self,
        step: pb.Step,
        arguments: Sequence[bytes],
        environment: Mapping[bytes, bytes],
        stdin: int,
        stdout: int,
        attempt: pb.Try,
    ) -> None:
        try:
            descriptors = (stdin, stdout, self._stderr)
            code = self._processes.run(arguments, environment, descriptors, step.seconds)
        except (OSError, ValueError) as error:
            said = f"{os.fsdecode(arguments[0])} cannot be run: {files.cause_of(error)}."
            if getattr(error, "errno", None) in _NO_PROGRAM and arguments[0] == step.command[0]:
                raise NodeFailure(said) from None
            raise Failure("cannot run", said) from None
        finally:
            stderr = self._take_stderr()
        if code:
            kind = f"exit {code}" if code > 0 else (signal.strsignal(-code) or "signal").lower()
            raise Failure(kind, stderr)
        attempt.message = stderr[-_STDERR_OF_A_SUCCESS:]

    def _take_stderr(self) -> str:
        if not (size := os.lseek(self._stderr, 0, os.SEEK_END)):
            return ""
        end = os.pread(self._stderr, _STDERR_OF_A_FAILURE, max(0, size - _STDERR_OF_A_FAILURE))
        os.ftruncate(self._stderr, 0)
        return end.decode(errors="replace").strip()

    def _stage_out(self, lease: pb.Lease, paths: Sequence[bytes], report: pb.Report) -> None:
        task, pilot_context = lease.spec, self._pilot_context
        followers = self._followers[task.step]
        results.cut(report.outputs, paths, followers)
        names = [results.place(self._steps[task.step], task, each) for each in report.outputs]
        claim = Claim(pilot_context.campaign, lease.serial, lambda: pilot_context.holds(lease))
        outdated = []
        if "outdir" in self._templates[task.step].names:  # Each try may give its files other names.
            if not claim.is_held():
                raise Interrupted
            outdated = results.places(self._steps[task.step], task) if lease.serial > 1 else []
        sources = dict(zip(names, paths, strict=True))
        store = pilot_context.stores.stage_out(sources, claim, outdated)
        for output, name, path in zip(report.outputs, names, paths, strict=True):
            output.file.url = b"%s/%s" % (store, name)
            if not files.is_remote(store):
                with contextlib.suppress(OSError):
                    output.file.modified_ns = os.stat(output.file.url).st_mtime_ns
            if followers:
                self._scratch.keep(path, output.file)

    def _temporary(self, name: bytes, leftovers: contextlib.ExitStack) -> bytes:
        leftovers.callback(_remove, path := b"%s/%s" % (self._directory, name))
        return path


def _open_input(path: bytes) -> IO[bytes]:
    try:
        return open(path, "rb", buffering=0)
    except OSError as error:
        raise Failure("input", f"{os.fsdecode(path)}: {files.cause_of(error)}.") from None


def _remove(path: bytes) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
    except OSError:
        os.chmod(path, 0o700)  # A task may leave directories that are read-only.
        for name in os.listdir(path):
            _remove(os.path.join(path, name))
        os.rmdir(path)
