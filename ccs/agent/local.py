"""A node that really runs jobs. All that it must remember is in the spool."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ccs.agent import hierarchies, processes, sweeping
from ccs.agent.bell import Bell
from ccs.agent.blanks import Blanks
from ccs.agent.dispatch import Dispatcher
from ccs.agent.hardware import Hardware
from ccs.agent.health import Lookout
from ccs.agent.hierarchies import Confinement
from ccs.agent.output import Outputs
from ccs.agent.prepare import Site, node_file
from ccs.agent.runner import Attempt, Runner
from ccs.agent.spool import AttemptDirectory, Result, left_behind
from ccs.agent.stdin import feed
from ccs.agent.steps import Steps, read_step
from ccs.agent.vigil import Vigil
from ccs.model.machine import Island
from ccs.model.time import DAY
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.v1.tasks_pb2 import Inspection, Seat

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 3
"""How long a read or write may wait for the job."""
_LOOK_AGAIN_SECONDS = 0.1
_NO_CGROUPS = Confinement.none("the config has turned cgroups off")


@dataclass(slots=True)
class _Running:
    directory: AttemptDirectory
    order: pb.Start | None = None
    """None for an adopted attempt, until its order has come again."""
    stirred: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when output is to be expected: the job got input, or has ended."""


class LocalNode(Runner):
    def __init__(self, name: str, spool: Path, chore_log: Path, hardware: Hardware) -> None:
        super().__init__([name])
        self._outputs = Outputs(spool / "output")
        self._attempts = str(spool / "attempts")
        os.makedirs(self._attempts, exist_ok=True)
        self._running: dict[Attempt, _Running] = {}
        self._blanks = Blanks(str(spool / "blanks"))
        self._vigil = Vigil()
        self._clearing: set[asyncio.Task[None]] = set()
        self._site = Site(name, hardware, self._outputs, chore_log, self.environment, _NO_CGROUPS)
        self._bell = Bell(spool / "bell", self._on_ring)
        self._steps = Steps(self._site, self._bell)
        self._lookout = Lookout(self._site, spool, lambda report: self.on_report(report))
        self._dispatcher = Dispatcher(self._attempts)
        for directory in left_behind(self._attempts):
            if attempt := directory.attempt:
                self._watch(Attempt(*attempt), directory)
        self._prune()

    def configure(self, island: Island) -> None:
        site = self._site
        site.environment = self.environment
        site.scripts, site.isolation = island.scripts, island.isolation
        site.confinement = hierarchies.discover() if site.isolation.cgroups else _NO_CGROUPS
        sweeping.sweep_cgroups(site.confinement.hierarchies)
        self._lookout.check_now()

    def report(self) -> pb.Report:
        report = self._lookout.report()
        for attempt in self._running:
            report.MergeFrom(self._progress(attempt))
        return report

    def close(self) -> None:
        """Jobs go on, and the next agent adopts them."""
        self._dispatcher.close()

    @property
    def running(self) -> Collection[Attempt]:
        return self._running

    def start(self, order: pb.Start) -> None:
        attempt = Attempt.of(order.attempt)
        directory = self._directory(attempt)
        try:
            self._blanks.make(directory)
            directory.reserve_result()
            if attempt.chore:
                self._site.prepare_chore(order, directory)
            else:
                self._site.prepare_job(order, directory)
            stdin = None
            if order.command.attached:
                stdin = directory.stdin if directory.stdin.exists() else os.devnull
            self._dispatcher.dispatch(directory, stdin)
        except OSError as error:
            self._finish(attempt, Result.of_failed_setup(self.nodes[0], error))
        else:
            self._watch(attempt, directory, order)

    def update(self, order: pb.Start) -> None:
        job = self._running[Attempt.of(order.attempt)]
        job.order = order
        try:
            job.directory.replace_nodes(node_file(order))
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
        self._blanks.take_back(self._directory(attempt))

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

    def _on_ring(self, name: str) -> None:
        found = AttemptDirectory(f"{self._attempts}/{name}").attempt
        if found and (job := self._running.get(Attempt(*found))):
            job.stirred.set()
            is_alone = job.order and len(job.order.seats) == 1
            if not is_alone and (report := self._progress(Attempt(*found))).ByteSize():
                self.on_report(report)

    def _progress(self, attempt: Attempt) -> pb.Report:
        directory, it = self._running[attempt].directory, [attempt.to_proto()]
        has_passed = directory.ready.exists() or directory.launched.exists()
        return pb.Report(ready=it if has_passed else (), over=it if directory.over.exists() else ())

    def _watch(
        self, attempt: Attempt, directory: AttemptDirectory, order: pb.Start | None = None
    ) -> None:
        self._running[attempt] = _Running(directory, order)
        self._vigil.watch(directory, partial(self._on_unattended, attempt, directory))

    def _on_unattended(self, attempt: Attempt, directory: AttemptDirectory) -> None:
        if result := directory.load_result():
            self._finish(attempt, result)
        else:
            log.warning("Job %d has lost its shepherd.", attempt.id)
            self._clearing.add(task := asyncio.create_task(self._clear_up(attempt, directory)))
            task.add_done_callback(self._clearing.discard)

    async def _clear_up(self, attempt: Attempt, directory: AttemptDirectory) -> None:
        if directory.started.exists():
            with contextlib.suppress(OSError):
                self._dispatcher.dispatch(directory)  # Another one does it, and runs the epilog.
        gone = asyncio.Event()
        self._vigil.watch(directory, gone.set)
        await gone.wait()
        if not (result := directory.load_result()) or not result.lost:
            await asyncio.to_thread(processes.exterminate, directory.path, lambda: None, DAY)
            result = Result.of_loss()
        self._finish(attempt, result)

    def _prune(self) -> None:
        sweeping.sweep_handouts()
        self._outputs.prune({str(attempt.id) for attempt in self._running})
        asyncio.get_running_loop().call_later(DAY, self._prune)

    def _directory(self, attempt: Attempt) -> AttemptDirectory:
        return AttemptDirectory.of(self._attempts, *attempt)

    def _finish(self, attempt: Attempt, result: Result) -> None:
        if job := self._running.pop(attempt, None):
            job.stirred.set()
        if result.barred and not result.unfit:
            self._lookout.on_full_disk()
        outcomes = {
            pb.OUTCOME_LOST: result.lost,
            pb.OUTCOME_UNFIT: result.barred,
            pb.OUTCOME_TIMED_OUT: result.timed_out,
        }
        finish = pb.Finish(
            attempt=attempt.to_proto(),
            outcome=next((outcome for outcome, so in outcomes.items() if so), pb.OUTCOME_EXITED),
            exit_code=result.exit_code,
            ended=result.ended or int(time.time()),
            reason=result.reason.encode(errors="backslashreplace").decode(),
            cpu_time_ms=result.cpu_time_ms,
            peak_memory_mib=result.peak_memory_mib,
            failure=result.failure,
            stopped=result.stopped,
            unfit={self.nodes[0]: result.unfit} if result.unfit else None,
        )
        self._report(finish)


def _attempt(id: int, number: int) -> Attempt:
    return Attempt(id, number, "")


def _seat(seat: pb.Seat) -> Seat:
    cpus, gpus = len(seat.cores), len(seat.gpus)
    return Seat(node=seat.node, tasks=seat.tasks, cpus=cpus, gpus=gpus, memory_mib=seat.memory_mib)
