"""A node that really runs jobs. All that it must remember is in the spool."""

import asyncio
import contextlib
import logging
import os
import resource
import shutil
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ccs.agent import handouts, hierarchies, processes
from ccs.agent.bell import Bell
from ccs.agent.forkserver import ForkServer
from ccs.agent.hardware import Hardware
from ccs.agent.health import Lookout
from ccs.agent.hierarchies import Confinement
from ccs.agent.output import Outputs
from ccs.agent.prepare import Site, node_file
from ccs.agent.runner import Attempt, Runner
from ccs.agent.spool import AttemptDirectory, Result
from ccs.agent.stdin import feed
from ccs.agent.steps import Steps, read_step
from ccs.model.machine import Island
from ccs.model.time import DAY
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.v1.tasks_pb2 import Inspection, Seat

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 3
"""How long a read or write may wait for the job."""
_LOOK_AGAIN_SECONDS = 0.1
_SPARE_DESCRIPTORS = 128
_NO_CGROUPS = Confinement.none("the config has turned cgroups off")


@dataclass(slots=True)
class _Running:
    directory: AttemptDirectory
    watcher: asyncio.Task[None]
    order: pb.Start | None = None
    """None for an adopted attempt, until its order has come again."""
    stirred: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when output is to be expected: the job got input, or has ended."""


class LocalNode(Runner):
    def __init__(self, name: str, spool: Path, chore_log: Path, hardware: Hardware) -> None:
        super().__init__([name])
        self._outputs = Outputs(spool / "output")
        self._attempts = spool / "attempts"
        self._attempts.mkdir(exist_ok=True)
        self._running: dict[Attempt, _Running] = {}
        self._descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS
        self._site = Site(name, hardware, self._outputs, chore_log, self.environment, _NO_CGROUPS)
        self._bell = Bell(spool / "bell", self._on_ring)
        self._steps = Steps(self._site, self._bell)
        self._lookout = Lookout(self._site, spool, lambda report: self.on_report(report))
        self._shepherds = ForkServer(self._attempts)
        self._adopt()
        self._prune()

    def configure(self, island: Island) -> None:
        site = self._site
        site.environment = self.environment
        site.scripts, site.isolation = island.scripts, island.isolation
        site.confinement = hierarchies.discover() if site.isolation.cgroups else _NO_CGROUPS
        hierarchies.sweep(site.confinement.hierarchies)
        self._lookout.check_now()

    def report(self) -> pb.Report:
        report = self._lookout.report()
        for attempt in self._running:
            report.MergeFrom(self._progress(attempt))
        return report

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
            os.mkfifo(directory.control, 0o600)
            if attempt.chore:
                self._site.prepare_chore(order, directory)
            else:
                self._site.prepare_job(order, directory)
            stdin = directory.stdin if directory.stdin.exists() else Path(os.devnull)
            self._fork(directory, *([stdin] if order.command.attached else []))
        except OSError as error:
            reason = f"{self.nodes[0]} cannot set the job up: {error}"
            self._finish(attempt, Result(126, reason=reason, failure="launch"))
        else:
            self._watch(attempt).order = order

    def update(self, order: pb.Start) -> None:
        job = self._running[Attempt.of(order.attempt)]
        job.order = order
        try:
            job.directory.save_nodes(node_file(order))
        except OSError as error:  # Its new limit must hold all the same.
            log.warning("Job %d keeps its old node file: %s", order.attempt.id, error)
        lease = " leased" if order.leased else ""
        job.directory.tell(f"update {order.limit} {order.grace} {order.gone_by}{lease}")
        if not order.hold:
            job.directory.tell("go")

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
            if job and not job.directory.launched.exists():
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

    async def serve(self, call: pb.Call) -> pb.Answer:
        match call.WhichOneof("request"):
            case "list_seats":
                return await self._list_seats(_attempt(call.list_seats.id, call.list_seats.number))
            case "follow":
                return await self._follow(call.follow)
            case "control":
                directory = self._directory(_attempt(call.control.target.id, call.control.attempt))
                return pb.Answer(written=await self._steps.control(directory, call.control))
            case "abandon":
                self._steps.abandon(self._directory(Attempt.of(call.abandon.attempt)), call.abandon)
                return pb.Answer()
            case "inspect":
                return pb.Answer(inspection=await self._inspect())
        return pb.Answer(refusal=f"The agent of {call.node} is too old for that. Upgrade it.")

    async def _list_seats(self, attempt: Attempt) -> pb.Answer:
        job = self._running.get(attempt)
        if job and not job.directory.launched.exists():
            await asyncio.sleep(_LOOK_AGAIN_SECONDS / 2)
        if not (job and job.order and job.directory.launched.exists()):
            return pb.Answer(too_early=True)
        return pb.Answer(seats=map(_seat, job.order.seats))

    async def _follow(self, asked: pb.Follow) -> pb.Answer:
        attempt = _attempt(asked.step.target.id, asked.step.attempt)
        directory = self._directory(attempt)
        if attempt in self.finished:
            return read_step(directory.step(asked.step.key), asked.offset, is_over=True)
        if not (job := self._running.get(attempt)) or not job.order:
            return pb.Answer(too_early=True)
        try:
            return await self._steps.follow(job.order, directory, asked)
        except OSError as error:
            return pb.Answer(refusal=f"{self.nodes[0]} cannot set the tasks up: {error}.")

    async def _inspect(self) -> Inspection:
        site = self._site
        await self._lookout.look_at_gpus()
        unenforced = dict(site.confinement.unenforced)
        if not site.hardware.cpus:
            unenforced["cpus"] = "more are declared than the host has"
        if not site.hardware.gpus:
            unenforced.pop("gpus", None)
        elif not site.hardware.gpu_devices:
            unenforced["gpus"] = "the driver does not know the declared ones"
        return Inspection(node=site.node, unenforced=unenforced, busy_gpus=self._lookout.busy_gpus)

    def _fork(self, directory: AttemptDirectory, *stdin: Path) -> None:
        with contextlib.ExitStack() as stack:
            fifos = [stack.enter_context(open(f, "r+b", 0)) for f in (directory.control, *stdin)]
            self._shepherds.fork(directory, [fifo.fileno() for fifo in fifos])

    def _on_ring(self, name: str) -> None:
        found = AttemptDirectory(self._attempts / name).attempt
        if found and (job := self._running.get(Attempt(*found))):
            job.stirred.set()
            is_alone = job.order and len(job.order.seats) == 1
            if not is_alone and (report := self._progress(Attempt(*found))).ByteSize():
                self.on_report(report)

    def _progress(self, attempt: Attempt) -> pb.Report:
        directory, it = self._running[attempt].directory, [attempt.to_proto()]
        has_passed = directory.ready.exists() or directory.launched.exists()
        return pb.Report(ready=it if has_passed else (), over=it if directory.over.exists() else ())

    def _adopt(self) -> None:
        """Take over what an earlier agent left."""
        for directory in map(AttemptDirectory, list(self._attempts.iterdir())):
            if attempt := directory.attempt:
                # In this order: once it is unattended, nothing can start it any more.
                if directory.is_attended() or directory.started.exists():
                    self._watch(Attempt(*attempt))
                else:  # It never ran, and its order will come again.
                    shutil.rmtree(directory.path, ignore_errors=True)

    def _watch(self, attempt: Attempt) -> _Running:
        directory = self._directory(attempt)
        watcher = asyncio.create_task(self._see_out(attempt, directory))
        self._running[attempt] = _Running(directory, watcher)
        return self._running[attempt]

    async def _see_out(self, attempt: Attempt, directory: AttemptDirectory) -> None:
        await self._until_unattended(directory)
        if (result := directory.load_result()) is None:
            log.warning("Job %d has lost its shepherd.", attempt.id)
            if directory.started.exists():
                with contextlib.suppress(OSError):
                    self._fork(directory)  # Another one clears up, and runs the epilog.
            await self._until_unattended(directory)
            if not (result := directory.load_result()) or not result.lost:
                await asyncio.to_thread(processes.exterminate, directory.path, lambda: None, DAY)
                result = Result.of_loss()
        self._running.pop(attempt).stirred.set()
        self._finish(attempt, result)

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
        handouts.sweep()
        self._outputs.prune({str(attempt.id) for attempt in self._running})
        asyncio.get_running_loop().call_later(DAY, self._prune)

    def _directory(self, attempt: Attempt) -> AttemptDirectory:
        return AttemptDirectory.of(self._attempts, *attempt)

    def _finish(self, attempt: Attempt, result: Result) -> None:
        outcomes = {
            pb.OUTCOME_LOST: result.lost,
            pb.OUTCOME_UNFIT: result.barred,
            pb.OUTCOME_TIMED_OUT: result.timed_out,
        }
        finish = pb.Finish(
            attempt=attempt.to_proto(),
            outcome=next((outcome for outcome, so in outcomes.items() if so), pb.OUTCOME_EXITED),
            exit_code=result.exit_code,
            ended=result.ended,
            reason=result.reason.encode(errors="backslashreplace").decode(),
            cpu_time_ms=result.cpu_time_ms,
            peak_memory_mib=result.peak_memory_mib,
            failure=result.failure,
            unfit={self.nodes[0]: result.unfit} if result.unfit else None,
        )
        self._report(finish)


def _attempt(id: int, number: int) -> Attempt:
    return Attempt(id, number, "")


def _seat(seat: pb.Seat) -> Seat:
    cpus, gpus = len(seat.cores), len(seat.gpus)
    return Seat(node=seat.node, tasks=seat.tasks, cpus=cpus, gpus=gpus, memory_mib=seat.memory_mib)
