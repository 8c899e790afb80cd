"""A `concurrent.futures` executor that runs each call as a job."""

import atexit
import concurrent.futures
import contextlib
import copy
import importlib.util
import itertools
import os
import pickle
import secrets
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, Unpack

from ccs.client.client import Client
from ccs.client.results import JobFailed, Record
from ccs.executors import pickling
from ccs.executors.job_tracker import JobTracker
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.states import State
from ccs.parsing.command import StrPath
from ccs.parsing.keywords import JobOptions

_P = ParamSpec("_P")
_T = TypeVar("_T")

_TAIL_BYTES = 2000
_FILESYSTEM_SECONDS = 60
"""NFS may deny for this long that a file exists which another host has written."""


class JobFuture(concurrent.futures.Future[_T]):
    """The future of a job. `cancel` works until the job starts; after that, cancel the `job`."""

    def __init__(self, job: Record, client: Client) -> None:
        super().__init__()
        self.job = job
        """The job's record as of its submit, its start or its end."""
        self._client = client

    def cancel(self) -> bool:
        was_cancelled = self.cancelled()
        if super().cancel() and not was_cancelled:
            self._client.withdraw(self.job)
        return self.cancelled()


class Executor(concurrent.futures.Executor):
    """Runs each call as a job with these `options`, by default on the island of `Client()`.

    Calls and results travel as files below `directory`, by default the current one. The nodes
    must share it, and this Python too.
    """

    def __init__(
        self,
        client: Client | None = None,
        *,
        directory: StrPath = ".",
        **options: Unpack[JobOptions],
    ) -> None:
        if importlib.util.find_spec("cloudpickle") is None:
            raise CcsError("The executor needs cloudpickle: pip install 'ccs-planner[executor]'")
        self._client = Client() if client is None else copy.copy(client)
        if client is None:
            self._client.ensure_island()
        try:
            self._directory = Path(tempfile.mkdtemp(prefix=".ccs-calls-", dir=directory)).absolute()
        except OSError as error:
            raise InvalidInput(
                f"Cannot keep the executor's files in {directory}: {error.strerror}. "
                "Give a directory that the nodes share."
            ) from None
        self._options = options
        self._secret = secrets.token_hex()
        self._numbers = itertools.count(1)
        self._unfinished: dict[Path, JobFuture[Any]] = {}
        self._lock = threading.RLock()
        self._is_open = True
        self._finished = threading.Event()
        self._tracker = JobTracker(self._client)
        atexit.register(self.shutdown)

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        """Waits for all calls. Ctrl-C, in the block or in that wait, cancels even running ones."""
        try:
            if kind is not KeyboardInterrupt:
                self.shutdown()
        finally:
            self._withdraw(list(self._unfinished.values()))
            self.shutdown()

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> JobFuture[_T]:
        packed = pickling.pack((fn, args, kwargs))
        with self._lock:
            if not self._is_open:
                raise RuntimeError("cannot schedule new futures after shutdown")
            call = self._directory / f"{next(self._numbers)}.call"
            search_path = [os.path.abspath(entry) for entry in sys.path]
            pickling.write(call, self._secret, pickle.dumps((search_path, packed)))
            options = self._options.copy()
            options.setdefault("name", _name(fn)[:64])
            options.setdefault("output", str(call.with_suffix(".out")).replace("%", "%%"))
            options["env"] = {**(options.get("env") or {}), pickling.SECRET: self._secret}
            # -P: the job's directory may be one in which others can leave a module.
            command = [sys.executable, "-P", "-m", "ccs.client.parcels", str(call)]
            job = self._client.submit(command, **options)
            future = self._unfinished[call] = JobFuture[_T](job, self._client)
        self._tracker.follow(job.id, lambda update: self._on_update(call, update))
        return future

    def map(
        self,
        fn: Callable[..., _T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[_T]:
        """Each job makes `chunksize` of the calls."""
        if chunksize < 1:
            raise InvalidInput("chunksize must be at least 1.")

        def calls(chunk: list[tuple[Any, ...]]) -> list[_T]:
            return [fn(*arguments) for arguments in chunk]

        calls.__name__ = _name(fn)
        rows = zip(*iterables, strict=False)
        chunks = iter(lambda: list(itertools.islice(rows, chunksize)), [])
        return (result for some in super().map(calls, chunks, timeout=timeout) for result in some)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_open = False
            futures = list(self._unfinished.values())
            self._close_if_idle()
        if cancel_futures:
            self._withdraw([each for each in futures if concurrent.futures.Future.cancel(each)])
        if wait:
            self._finished.wait()

    def _withdraw(self, futures: list[JobFuture[Any]]) -> None:
        """Cancel the jobs in one step, so that none starts in the room that another leaves."""
        for future in futures:
            concurrent.futures.Future.cancel(future)
        self._client.withdraw(*(future.job for future in futures))

    def _on_update(self, call: Path, update: Record | CcsError) -> None:
        future = self._unfinished[call]
        if isinstance(update, Record):
            future.job = update
            if not update.state.is_final:
                if update.state is State.RUNNING and not (future.running() or future.done()):
                    future.set_running_or_notify_cancel()
                return
            if update.state is State.CANCELLED and not update.attempt:
                concurrent.futures.Future.cancel(future)
        try:
            # A future raises RuntimeError here if it has already told its waiters of a cancel.
            with contextlib.suppress(RuntimeError):
                if future.running() or future.set_running_or_notify_cancel():
                    self._set_outcome(future, call, update)
        finally:
            for suffix in (".call", ".result", ".out"):
                call.with_suffix(suffix).unlink(missing_ok=True)
            with self._lock:
                del self._unfinished[call]
                self._close_if_idle()

    def _set_outcome(self, future: JobFuture[Any], call: Path, update: Record | CcsError) -> None:
        try:
            if isinstance(update, CcsError):
                raise update
            value, error = self._outcome(call.with_suffix(".result"), update)
        except Exception as failure:
            value, error = None, failure
        if error is None:
            future.set_result(value)
        else:
            future.set_exception(error)

    def _outcome(self, result: Path, job: Record) -> tuple[Any, BaseException | None]:
        if job.emulated:
            raise JobFailed(f"Job {job.id} ran on emulated nodes, where nothing is run.", job)
        give_up = time.monotonic() + _FILESYSTEM_SECONDS
        while True:
            os.listdir(self._directory)  # This makes NFS look again.
            if result.exists() and job.exit_code in (0, 1):
                return pickling.unpack_result(result, self._secret)
            if job.exit_code != 0 or time.monotonic() > give_up:
                raise JobFailed(self._failure_message(job), job)
            time.sleep(0.1)

    def _failure_message(self, job: Record) -> str:
        tail = b""
        with contextlib.suppress(CcsError):
            for piece in self._client.output(job):
                tail = (tail + piece)[-_TAIL_BYTES:]
        cause = job.reason or f"exit code {job.exit_code}"
        output = tail.decode(errors="replace").strip()
        return f"Job {job.id} left no result ({job.state}: {cause}).\n{output}".strip()

    def _close_if_idle(self) -> None:
        if not (self._is_open or self._unfinished or self._finished.is_set()):
            atexit.unregister(self.shutdown)
            self._tracker.close()
            self._client.close()
            shutil.rmtree(self._directory, ignore_errors=True)
            self._finished.set()


def _name(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
