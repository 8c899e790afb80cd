"""A node that runs real jobs. It keeps all its lasting state in the spool."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ccs.agent.linux import cgroup_setup, processes
from ccs.agent.linux.cgroup_setup import Confinement
from ccs.agent.node import cleanup
from ccs.agent.node.directory_pool import DirectoryPool
from ccs.agent.node.dispatch import Dispatcher
from ccs.agent.node.hardware import Hardware
from ccs.agent.node.health import HealthMonitor
from ccs.agent.node.inventory import Inventory
from ccs.agent.node.output_reader import Outputs
from ccs.agent.node.prepare_job import NodeSetup, node_file
from ccs.agent.node.runner import Attempt, Runner
from ccs.agent.node.shepherd_watch import ShepherdWatch
from ccs.agent.node.stdin_writer import feed
from ccs.agent.node.steps import Steps, read_step
from ccs.agent.node.use_monitor import UseMonitor
from ccs.agent.node.wakeup import Wakeup
from ccs.agent.spool import AttemptDirectory, File, Result
from ccs.config.home import write_atomically
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.machine import Island
from ccs.model.time import DAY
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.v1.tasks_pb2 import Inspection, Seat

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 3
"""How long a read or write may wait for the job."""
_LOOK_AGAIN_SECONDS = 0.1
_REPAIR_SECONDS = 1
_WIPED = "its node has lost its spool"
_NO_CGROUPS = Confinement.none("the config has turned cgroups off")


@dataclass(slots=True)
class _Running:
    directory: AttemptDirectory
    order: pb.Start | None = None
    """None for an adopted attempt, until its order has come again."""
    output_due: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when output is to be expected: the job got input, or has ended."""


class LocalNode(Runner):
    def __init__(
        self, name: str, spool: Path, chore_log: Path, hardware: Hardware, checks_gpus: bool = True
    ) -> None:
        super().__init__([name])
        self.other_orders: Callable[[], list[pb.Start | None]] = list
        """The orders of the node's jobs that run under their users' own agents."""
        self._spool = spool
        self._outputs = Outputs(spool / "output")
        self._inventory = Inventory(spool)
        self._attempts = self._inventory.attempts
        self.running: dict[Attempt, _Running] = {}
        self._directory_pool = DirectoryPool(str(spool / "blanks"))
        self._shepherd_watch = ShepherdWatch()
        self._clearing: set[asyncio.Task[None]] = set()
        self.hardware = hardware
        self._site = NodeSetup(
            name, hardware, self._outputs, chore_log, self.environment, _NO_CGROUPS
        )
        self._wakeup = Wakeup(spool / "bell", self._on_wakeup)
        self._steps = Steps(self._site, self._wakeup)
        self._dispatcher = Dispatcher(self._attempts)
        self._use_monitor = UseMonitor(
            name, hardware.gpus, self.running, lambda report: self.on_report(report)
        )
        for directory in self._inventory.left_behind():
            if attempt := directory.attempt:
                self._use_monitor.adopt(Attempt(*attempt), directory)
                self._watch(Attempt(*attempt), directory)
        self._health_monitor = HealthMonitor(
            self._site,
            spool,
            lambda report: self.on_report(report),
            self._held_gpus if checks_gpus else None,
        )
        self._prune()
        self._keep_repaired()

    def configure(self, island: Island) -> None:
        site = self._site
        site.environment = self.environment
        site.scripts, site.isolation = island.scripts, island.isolation
        site.confinement = cgroup_setup.discover() if site.isolation.cgroups else _NO_CGROUPS
        site.hardware = self.hardware
        if "gpus" in site.confinement.unenforced:
            site.hardware = replace(self.hardware, gpu_files=frozenset())
        cleanup.sweep_cgroups(site.confinement.hierarchies)
        self._health_monitor.check_now()

    def report(self) -> pb.Report:
        report = self._health_monitor.report()
        report.MergeFrom(self._use_monitor.report())
        for attempt in self.running:
            report.MergeFrom(self._progress(attempt))
        return report

    def close(self) -> None:
        """Stop dispatching. Jobs keep running, and the next agent adopts them."""
        self._dispatcher.close()

    @property
    def is_complete(self) -> bool:
        return self._inventory.is_complete

    def mark_complete(self) -> None:
        self._inventory.is_complete = True
        self._repair()

    def set_lease(self, until: float) -> None:
        """Write the lease to the spool, where shepherds enforce it even if this agent is dead."""
        file, text = self._spool / "lease", f"{until:024.6f}"
        try:
            write_atomically(file, text, durable=False)
        except CcsError:  # The spool is full or was just wiped, and the jobs must go on.
            with contextlib.suppress(OSError):
                File(file).write(text.encode(), in_place=True)

    def start(self, order: pb.Start) -> None:
        attempt = Attempt.of(order.attempt)
        directory = self._directory(attempt)
        if not os.access(self._attempts, os.F_OK):
            self._repair()
        try:
            self._directory_pool.make(directory, attempt.id)
            directory.reserve_result()
            if attempt.chore:
                self._site.prepare_chore(order, directory)
            else:
                self._site.prepare_job(order, directory)
            self._inventory.add(directory)
            stdin = None
            if order.command.attached:
                stdin = directory.stdin if directory.stdin.exists() else os.devnull
            self._dispatcher.dispatch(directory, stdin)
        except OSError as error:
            self._finish(attempt, Result.of_failed_setup(self.nodes[0], error))
        else:
            self._watch(attempt, directory, order)

    def update(self, order: pb.Start) -> None:
        job = self.running[Attempt.of(order.attempt)]
        job.order = order
        try:
            job.directory.replace_nodes(node_file(order))
        except OSError as error:  # The job's new limit must apply even so.
            log.warning("Job %d keeps its old node file: %s", order.attempt.id, error)
        lease = " leased" if order.leased else ""
        limit, gone_by = order.limit + order.overtime, order.gone_by + order.overtime
        job.directory.tell(f"update {limit} {order.grace} {gone_by}{lease}")
        if not order.hold:
            job.directory.tell("go")

    def stop(self, attempt: Attempt) -> None:
        self.running[attempt].directory.tell("stop")

    def kill(self, attempt: Attempt) -> None:
        self.running[attempt].directory.tell("kill")

    def signal(self, attempt: Attempt, number: int, only_if_caught: bool) -> None:
        self.running[attempt].directory.tell(f"{'hint' if only_if_caught else 'signal'} {number}")

    def forget(self, attempt: Attempt) -> None:
        super().forget(attempt)
        self._inventory.remove(directory := self._directory(attempt))
        self._directory_pool.take_back(directory, attempt.id)

    async def read(self, request: pb.Read) -> pb.Chunk:
        # Polling works on every file system, unlike inotify. The pause starts short after any
        # input, so that typing echoes at once.
        give_up, pause = time.monotonic() + _PATIENCE_SECONDS, 0.002
        while True:
            mine = (key for key in self.running if key.id == request.id and not key.chore)
            job = next(map(self.running.get, mine), None)
            if job and not job.directory.launched.exists():
                chunk = pb.Chunk()  # What the file holds now is from an earlier job.
            else:
                chunk = await self._outputs.read(request, running=job is not None)
            if chunk.error and request.running and not job:
                return pb.Chunk()  # The order is on its way, so the file is not the job's yet.
            may_wait = request.wait and time.monotonic() <= give_up
            if chunk.data or chunk.error or not (job and may_wait):
                return chunk
            try:
                await asyncio.wait_for(job.output_due.wait(), pause)
                job.output_due.clear()
                pause = 0.002
            except TimeoutError:
                pause = min(pause * 1.5, _LOOK_AGAIN_SECONDS)

    async def write(self, request: pb.Write) -> pb.Written:
        attempt = Attempt.of(request.attempt)
        for _ in range(10):  # Input travels apart from the start order, and may arrive first.
            if attempt not in self.running and attempt not in self.finished:
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        written = await feed(self._directory(attempt), request, _PATIENCE_SECONDS)
        if job := self.running.get(attempt):
            job.output_due.set()
        return written

    async def serve(self, call: pb.Call) -> pb.Answer:
        match call.WhichOneof("request"):
            case "list_seats":
                return await self._list_seats(Attempt(call.list_seats.id, call.list_seats.number))
            case "follow":
                return await self._follow(call.follow)
            case "control":
                directory = self._directory(Attempt(call.control.target.id, call.control.attempt))
                return pb.Answer(written=await self._steps.control(directory, call.control))
            case "abandon":
                self._steps.abandon(self._directory(Attempt.of(call.abandon.attempt)), call.abandon)
                return pb.Answer()
            case "inspect":
                return pb.Answer(inspection=await self._inspect())
            case "measure":
                return pb.Answer(uses=await self._use_monitor.measure(call.measure))
        return pb.Answer(refusal=f"The agent of {call.node} is too old for that. Upgrade it.")

    async def _list_seats(self, attempt: Attempt) -> pb.Answer:
        job = self.running.get(attempt)
        if job and not job.directory.launched.exists():
            await asyncio.sleep(_LOOK_AGAIN_SECONDS / 2)
        if not (job and job.order and job.directory.launched.exists()):
            return pb.Answer(too_early=True)
        return pb.Answer(seats=map(_seat, job.order.seats))

    async def _follow(self, asked: pb.Follow) -> pb.Answer:
        attempt = Attempt(asked.step.target.id, asked.step.attempt)
        directory = self._directory(attempt)
        if attempt in self.finished:
            return read_step(directory.step(asked.step.key), asked.offset, is_over=True)
        if not (job := self.running.get(attempt)) or not job.order:
            return pb.Answer(too_early=True)
        try:
            return await self._steps.follow(job.order, directory, asked)
        except (OSError, InvalidInput) as error:
            return pb.Answer(refusal=f"{self.nodes[0]} cannot set the tasks up: {error}.")

    async def _inspect(self) -> Inspection:
        site = self._site
        await self._health_monitor.look_at_gpus()
        unenforced = dict(site.confinement.unenforced)
        if not site.hardware.cpus:
            unenforced["cpus"] = "more are declared than the host has"
        if not site.hardware.gpus:
            unenforced.pop("gpus", None)
        elif not any(device.uuid for device in self.hardware.gpus):
            unenforced["gpus"] = "the driver does not know the declared ones"
        elif not self.hardware.gpu_files:
            unenforced.setdefault("gpus", "their device files are not known")
        unusable = self._health_monitor.unusable_gpus
        return Inspection(node=site.node, unenforced=unenforced, busy_gpus=unusable)

    def _held_gpus(self) -> set[int]:
        """An adopted job may hold any, until its order has come again."""
        orders = [job.order for job in self.running.values()] + self.other_orders()
        if None in orders:
            return set(range(len(self.hardware.gpus)))
        seats = (seat for order in filter(None, orders) for seat in order.seats)
        return {gpu for seat in seats if seat.node == self.nodes[0] for gpu in seat.gpus}

    def _on_wakeup(self, name: str) -> None:
        found = AttemptDirectory(f"{self._attempts}/{name}").attempt
        if found and (job := self.running.get(Attempt(*found))):
            job.output_due.set()
            is_alone = job.order and len(job.order.seats) == 1
            if not is_alone and (report := self._progress(Attempt(*found))).ByteSize():
                self.on_report(report)

    def _progress(self, attempt: Attempt) -> pb.Report:
        directory, it = self.running[attempt].directory, [attempt.to_proto()]
        has_passed = directory.ready.exists() or directory.launched.exists()
        return pb.Report(ready=it if has_passed else (), over=it if directory.over.exists() else ())

    def _watch(
        self, attempt: Attempt, directory: AttemptDirectory, order: pb.Start | None = None
    ) -> None:
        self.running[attempt] = _Running(directory, order)
        self._shepherd_watch.watch(directory, partial(self._on_unattended, attempt, directory))

    def _on_unattended(self, attempt: Attempt, directory: AttemptDirectory) -> None:
        if result := directory.load_result():
            self._finish(attempt, result)
        else:
            log.warning("Job %d has lost its shepherd.", attempt.id)
            self._clearing.add(task := asyncio.create_task(self._clear_up(attempt, directory)))
            task.add_done_callback(self._clearing.discard)

    async def _clear_up(self, attempt: Attempt, directory: AttemptDirectory) -> None:
        loss = Result.of_loss() if directory.path.exists() else Result.of_loss(_WIPED)
        if directory.started.exists():
            with contextlib.suppress(OSError):
                self._dispatcher.dispatch(directory)  # A new shepherd cleans up, with the epilog.
        gone = asyncio.Event()
        self._shepherd_watch.watch(directory, gone.set)
        await gone.wait()
        if not (result := directory.load_result()) or not result.lost:
            await asyncio.to_thread(processes.exterminate, directory.path, lambda: None, DAY)
            result = loss
        self._finish(attempt, result)

    def _keep_repaired(self) -> None:
        self._repair()
        asyncio.get_running_loop().call_later(_REPAIR_SECONDS, self._keep_repaired)

    def _repair(self) -> None:
        """Restore the spool, which may be wiped at any time. On a full disk, a later call does."""
        running = [job.directory.name for job in self.running.values()]
        finished = [self._directory(attempt).name for attempt in self.finished]
        with contextlib.suppress(OSError):
            self._inventory.repair(running, finished)
            (self._spool / "output").mkdir(exist_ok=True)
            self._wakeup.repair()
            self._directory_pool.repair()

    def _prune(self) -> None:
        cleanup.sweep_job_files()
        self._outputs.prune({str(attempt.id) for attempt in self.running})
        asyncio.get_running_loop().call_later(DAY, self._prune)

    def _directory(self, attempt: Attempt) -> AttemptDirectory:
        return AttemptDirectory.of(self._attempts, *attempt)

    def _finish(self, attempt: Attempt, result: Result) -> None:
        if job := self.running.pop(attempt, None):
            job.output_due.set()
        if result.barred and not result.unfit:
            self._health_monitor.on_full_disk()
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
            gpu_totals=self._use_monitor.finish(attempt),
            unfit={self.nodes[0]: result.unfit} if result.unfit else None,
        )
        self._report(finish)


def _seat(seat: pb.Seat) -> Seat:
    cpus, gpus = len(seat.cores), len(seat.gpus)
    return Seat(node=seat.node, tasks=seat.tasks, cpus=cpus, gpus=gpus, memory_mib=seat.memory_mib)
