"""PSI/J's executor `ccs`, and its launcher `ccs`.

Every `import psij` runs this file, so it leaves loading gRPC to the first executor.
"""

import builtins
import contextlib
import math
import re
import shlex
import sys
import threading
from pathlib import Path
from typing import Any

from psij import (
    InvalidJobException,
    Job,
    JobExecutor,
    JobExecutorConfig,
    JobSpec,
    JobState,
    JobStatus,
    ResourceSpecV1,
    SubmitException,
)
from psij.launchers.single import SingleLauncher

import ccs

_LABEL = "psij"
_VARIABLE = re.compile(r"(\$\{[A-Za-z_]\w*\})", re.ASCII)
_LAUNCHER_DONE = "_PSI_J_LAUNCHER_DONE"


class CcsLauncher(SingleLauncher):
    """Starts each process of a job on its own node and CPUs, with `ccs exec`."""

    def get_additional_args(self, job: Job) -> list[str]:
        return [sys.executable, "-m", "ccs", "exec", "--"]


class CcsJobExecutor(JobExecutor):
    """`url` is the name of an island in the client config, or its address."""

    def __init__(self, url: str | None = None, config: JobExecutorConfig | None = None) -> None:
        from ccs.executors.job_tracker import JobTracker

        super().__init__(url, config or JobExecutorConfig())
        self._client = ccs.Client(server=url) if url and ":" in url else ccs.Client(url)
        self._tracker: JobTracker | None = None
        self._followed = 0
        self._lock = threading.Lock()

    def submit(self, job: Job) -> None:
        spec = self._check_job(job)
        try:
            options = _resources(spec) | _attributes(spec)
            options["label"] = {**options.get("label", {}), _LABEL: job.id}
            script = _script(spec, self._launch_command(job, spec))
            self._client.ensure_island()
            self._log(job.id).parent.mkdir(parents=True, exist_ok=True)
            record = self._client.submit(
                script=script,
                output=str(self._log(job.id)).replace("%", "%%"),
                chdir=spec.directory,
                env={name: text for name, text in _variables(spec) if not _VARIABLE.search(text)},
                clean_env=not spec.inherit_environment,
                key=f"psij-{job.id}",  # So a transient failure is safe to retry.
                **options,
            )
        except BaseException as error:
            job.executor = None
            if isinstance(error, ccs.InvalidInput | TypeError):
                raise InvalidJobException(str(error), error) from error
            if isinstance(error, ccs.CcsError | OSError):
                transient = isinstance(error, ccs.Unreachable)
                raise SubmitException(str(error), error, transient) from error
            raise
        job._native_id = str(record.id)
        self._set_job_status(job, JobStatus(JobState.QUEUED, metadata=_metadata(record)))
        self._follow(job, record.id)

    def cancel(self, job: Job) -> None:
        if job.native_id is None:
            raise SubmitException("The job has not been submitted.")
        try:
            self._client.withdraw(job.native_id)
        except ccs.CcsError as error:
            raise SubmitException(str(error), error, isinstance(error, ccs.Unreachable)) from error

    def list(self) -> builtins.list[str]:
        """The caller's unfinished jobs."""
        mine = self._client.list(user=self._client.access.whoami().user)
        return [str(record.id) for record in mine if record.kind is ccs.Kind.JOB]

    def attach(self, job: Job, native_id: str) -> None:
        if job.status.state != JobState.NEW:
            raise InvalidJobException("Only a new job can be attached.")
        job.executor, job._native_id = self, native_id
        if re.fullmatch(r"[1-9][0-9]{0,17}", native_id):
            self._follow(job, int(native_id))
        else:
            self._report(job, ccs.NotFound(f"{native_id!r} is not the id of a job."))

    def _launch_command(self, job: Job, spec: JobSpec) -> builtins.list[str]:
        if not spec.executable:
            raise InvalidJobException("The job has no executable.")
        return self._get_launcher(spec.launcher or "single").get_launch_command(job)

    def _follow(self, job: Job, id: int) -> None:
        """Track a job. Tools never close their executors, so an idle one keeps no thread."""
        from ccs.executors.job_tracker import JobTracker

        def on_update(update: "ccs.Record | ccs.CcsError") -> None:
            self._report(job, update)
            if isinstance(update, ccs.CcsError) or update.state.is_final:
                with self._lock:
                    self._followed -= 1
                    if not self._followed:
                        tracker.close()
                        self._tracker = None

        with self._lock:
            tracker = self._tracker = self._tracker or JobTracker(self._client)
            self._followed += 1
        tracker.follow(id, on_update)

    def _report(self, job: Job, update: "ccs.Record | ccs.CcsError") -> None:
        if isinstance(update, ccs.CcsError):
            self._set_job_status(job, JobStatus(JobState.FAILED, message=str(update)))
            return
        metadata = _metadata(update)
        is_past_queue = update.state is ccs.State.RUNNING or update.state.is_final
        if update.attempt and update.start and is_past_queue:
            began = update.start.timestamp()
            self._set_job_status(job, JobStatus(JobState.ACTIVE, began, metadata=metadata))
        elif not update.state.is_final:
            self._set_job_status(job, JobStatus(JobState.QUEUED, metadata=metadata))
        if update.state.is_final:
            states = {"completed": JobState.COMPLETED, "cancelled": JobState.CANCELED}
            state = states.get(update.state, JobState.FAILED)
            message = self._cause(update) if state == JobState.FAILED else update.reason
            if re.fullmatch(r"[0-9a-f-]{36}", name := update.labels.get(_LABEL, "")):
                with contextlib.suppress(OSError):
                    self._log(name).unlink()
            ended = update.end.timestamp() if update.end else None
            self._set_job_status(job, JobStatus(state, ended, message, update.exit_code, metadata))

    def _cause(self, record: "ccs.Record") -> str:
        """Describe a failure, with the launcher's output, where a pre-launch script's errors go."""
        said = ""
        if _LABEL in record.labels:
            with contextlib.suppress(ccs.CcsError):
                said = b"".join(self._client.output(record)).decode(errors="replace")
        cause = record.reason or f"exit code {record.exit_code}"
        return f"{record.state}: {cause}\n{said.replace(_LAUNCHER_DONE, '')}".strip()

    def _log(self, job_id: str) -> Path:
        return self.config.work_directory.absolute() / "ccs" / f"{job_id}.out"


def _resources(spec: JobSpec) -> dict[str, Any]:
    asked = spec.resources
    if not isinstance(asked, ResourceSpecV1):
        raise InvalidJobException("ccs takes only a ResourceSpecV1.")
    tasks, cpus = asked.computed_process_count, asked.cpu_cores_per_process
    # `multiple` starts all processes on the node where it runs.
    is_placed = asked.node_count or asked.processes_per_node or spec.launcher == "multiple"
    return {
        "tasks": tasks,
        "nodes": asked.computed_node_count if is_placed else None,
        "cpus": cpus,
        "gpus": (asked.gpu_cores_per_process or 0) * tasks or None,
        "exclusive": asked.exclusive_node_use,
        "mem_per_cpu": math.ceil((asked.memory or 0) / 2**20 / tasks / (cpus or 1)) or None,
    }


def _attributes(spec: JobSpec) -> dict[str, Any]:
    asked = spec.attributes
    return {
        "name": Path(spec.name or "psij").name[:64],
        "time": asked.duration,
        "partition": asked.queue_name,
        "account": asked.account,
        "inside": asked.reservation_id,
    } | {
        name.removeprefix("ccs."): value
        for name, value in (asked.custom_attributes or {}).items()
        if name.startswith("ccs.")
    }


def _variables(spec: JobSpec) -> list[tuple[str, str]]:
    return list((spec.environment or {}).items())


def _script(spec: JobSpec, command: list[str]) -> bytes:
    lines = ['export PSIJ_NODEFILE="$CCS_NODEFILE"']
    lines += (
        f"export {shlex.quote(name)}={_word(text)}"
        for name, text in _variables(spec)
        if _VARIABLE.search(text)
    )
    lines.append(f"exec {' '.join(map(_word, command))}\n")
    return "\n".join(lines).encode(errors="surrogateescape")


def _word(text: str) -> str:
    """Quote a word for the shell, but let ${NAME} expand at the job's start, as PSI/J demands."""
    pieces = _VARIABLE.split(text)
    return "".join(
        f'"{piece}"' if place % 2 else shlex.quote(piece) for place, piece in enumerate(pieces)
    )


def _metadata(record: "ccs.Record") -> dict[str, object]:
    return {
        "native_id": str(record.id),
        "start": record.start,
        "promised_start": record.promised_start,
        "nodes": record.nodes,
    }
