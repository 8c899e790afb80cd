"""A node that really runs jobs. All that it must remember is in the spool."""

import asyncio
import contextlib
import logging
import os
import resource
import shutil
import signal
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ccs.agent import processes
from ccs.agent.forkserver import ForkServer
from ccs.agent.hardware import Hardware
from ccs.agent.output import Outputs
from ccs.agent.prepare import node_file, prepare_chore, prepare_job
from ccs.agent.runner import Attempt, Runner
from ccs.agent.spool import AttemptDirectory, Result
from ccs.agent.stdin import feed
from ccs.model.time import DAY
from ccs.rpc.internal import work_pb2 as pb

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 3
"""How long a read or write may wait for the job."""
_LOOK_AGAIN_SECONDS = 0.1
_SPARE_DESCRIPTORS = 128


@dataclass(slots=True)
class _Running:
    directory: AttemptDirectory
    watcher: asyncio.Task[None]
    stirred: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when output is to be expected: the job got input, or has ended."""


class LocalNode(Runner):
    def __init__(self, name: str, spool: Path, chore_log: Path, hardware: Hardware) -> None:
        super().__init__([name])
        self._chore_log = chore_log
        self._hardware = hardware
        self._outputs = Outputs(spool / "output")
        self._attempts = spool / "attempts"
        self._attempts.mkdir(exist_ok=True)
        self._running: dict[Attempt, _Running] = {}
        self._descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS
        self._shepherds = ForkServer(self._attempts)
        self._adopt()
        self._prune()

    def close(self) -> None:
        """Jobs go on, and the next agent adopts them."""
        self._shepherds.close()

    @property
    def running(self) -> Collection[Attempt]:
        return self._running

    def start(self, order: pb.Start) -> None:
        attempt = Attempt.of(order.attempt)
        directory = self._directory(attempt)
        try:
            directory.path.mkdir()
            os.mkfifo(directory.control)
            if attempt.chore:
                prepare_chore(order, directory, self._chore_log)
            else:
                prepare_job(order, directory, self._hardware, self._outputs)
            with contextlib.ExitStack() as stack:
                stdin = directory.stdin if directory.stdin.exists() else Path(os.devnull)
                paths = [directory.control, *([stdin] if order.command.attached else [])]
                fifos = [stack.enter_context(open(path, "r+b", 0)).fileno() for path in paths]
                self._shepherds.fork(directory, fifos)
        except OSError as error:
            reason = f"{self.nodes[0]} cannot set the job up: {error}"
            self._report(_finish(attempt, Result(126, reason=reason)))
        else:
            self._watch(attempt)

    def update(self, order: pb.Start) -> None:
        directory = self._running[Attempt.of(order.attempt)].directory
        try:
            directory.save_nodes(node_file(order))
        except OSError as error:  # Its new limit must hold all the same.
            log.warning("Job %d keeps its old node file: %s", order.attempt.id, error)
        directory.tell(f"update {order.limit} {order.grace} {order.gone_by}")

    def stop(self, attempt: Attempt) -> None:
        self._running[attempt].directory.tell("stop")

    def kill(self, attempt: Attempt) -> None:
        self._running[attempt].directory.tell("kill")

    def signal(self, attempt: Attempt, number: int, only_if_caught: bool) -> None:
        self._running[attempt].directory.tell(f"{'hint' if only_if_caught else 'signal'} {number}")

    def forget(self, attempt: Attempt) -> None:
        super().forget(attempt)
        shutil.rmtree(self._directory(attempt).path, ignore_errors=True)

    async def read(self, request: pb.Read) -> pb.Chunk:
        # Files are looked at and not watched, which works on every file system. The pause starts
        # short after any sign of life, so that typing echoes at once.
        give_up, pause = time.monotonic() + _PATIENCE_SECONDS, 0.002
        while True:
            mine = (key for key in self._running if key.id == request.id and not key.chore)
            job = next(map(self._running.get, mine), None)
            if job and not job.directory.started.exists():
                chunk = pb.Chunk()  # What the file holds now is from an earlier job.
            else:
                chunk = await self._outputs.read(request, running=job is not None)
            if (
                chunk.data
                or chunk.error
                or not (request.wait and job)
                or time.monotonic() > give_up
            ):
                return chunk
            try:
                await asyncio.wait_for(job.stirred.wait(), pause)
                job.stirred.clear()
                pause = 0.002
            except TimeoutError:
                pause = min(pause * 1.5, _LOOK_AGAIN_SECONDS)

    async def write(self, request: pb.Write) -> pb.Written:
        attempt = Attempt.of(request.attempt)
        for _ in range(10):  # Input takes another way than the order to start, and may beat it.
            if attempt not in self._running and attempt not in self.finished:
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        written = await feed(self._directory(attempt), request, _PATIENCE_SECONDS)
        if job := self._running.get(attempt):
            job.stirred.set()
        return written

    def _adopt(self) -> None:
        """Take over what an earlier agent left."""
        for directory in map(AttemptDirectory, list(self._attempts.iterdir())):
            if attempt := directory.attempt:
                # In this order: once it is unattended, nothing can start it any more.
                if directory.is_attended() or directory.started.exists():
                    self._watch(Attempt(*attempt))
                else:  # It never ran, and its order will come again.
                    shutil.rmtree(directory.path, ignore_errors=True)

    def _watch(self, attempt: Attempt) -> None:
        directory = self._directory(attempt)
        watcher = asyncio.create_task(self._see_out(attempt, directory))
        self._running[attempt] = _Running(directory, watcher)

    async def _see_out(self, attempt: Attempt, directory: AttemptDirectory) -> None:
        await self._until_unattended(directory)
        if (result := directory.load_result()) is None:
            log.warning("Job %d has lost its shepherd.", attempt.id)
            while strays := processes.branded(directory.path):
                processes.send(strays, signal.SIGKILL)
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        self._running.pop(attempt).stirred.set()
        self._report(_finish(attempt, result))

    async def _until_unattended(self, directory: AttemptDirectory) -> None:
        while self._descriptors <= 0:  # More jobs than `ulimit -n` lets us watch.
            if not directory.is_attended():
                return
            await asyncio.sleep(5 * _LOOK_AGAIN_SECONDS)
        if (control := directory.open_control()) is None:
            return
        loop, gone = asyncio.get_running_loop(), asyncio.Event()
        self._descriptors -= 1
        loop.add_reader(control, gone.set)
        try:
            await gone.wait()
        finally:
            loop.remove_reader(control)
            os.close(control)
            self._descriptors += 1

    def _prune(self) -> None:
        self._outputs.prune({str(attempt.id) for attempt in self._running})
        asyncio.get_running_loop().call_later(DAY, self._prune)

    def _directory(self, attempt: Attempt) -> AttemptDirectory:
        return AttemptDirectory.of(self._attempts, *attempt)


def _finish(attempt: Attempt, result: Result | None) -> pb.Finish:
    if result is None:
        return pb.Finish(
            attempt=attempt.to_proto(),
            outcome=pb.OUTCOME_LOST,
            ended=int(time.time()),
            reason="its shepherd was killed, or its node rebooted",
        )
    return pb.Finish(
        attempt=attempt.to_proto(),
        outcome=pb.OUTCOME_TIMED_OUT if result.timed_out else pb.OUTCOME_EXITED,
        exit_code=result.exit_code,
        ended=result.ended,
        reason=result.reason.encode(errors="backslashreplace").decode(),
    )
