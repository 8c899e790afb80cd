"""A node of a shared island. It runs its owner's jobs, and passes the others on to their users.

To the machine manager it is one agent. So it keeps a file for each attempt that it has passed on,
and lists those as running even while their users' agents are away.
"""

import asyncio
import contextlib
import logging
import pwd
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import psutil

from ccs.agent.colleagues.frames import Frames
from ccs.agent.colleagues.greeting import greeting_for
from ccs.agent.colleagues.link import Link
from ccs.agent.linux import processes
from ccs.agent.node.local import LocalNode
from ccs.agent.node.runner import Attempt, Runner
from ccs.config import shared_sockets
from ccs.config.current_user import own_name
from ccs.model.attempt import NO_AGENT
from ccs.model.isolation import Isolation
from ccs.model.machine import Island
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal import work_pb2 as work

log = logging.getLogger(__name__)

_RETURN_SECONDS = 10
"""An agent that restarts is back in this time."""
_SILENT_SECONDS = 30
_LATE_SECONDS = 60
"""A colleague's agent cannot hold a job's resources for longer than this beyond its time."""
_AGAIN_SECONDS = 0.1
_MEASURE_SECONDS = 2.5
_MOST_ENDED = 1_000


@dataclass(slots=True)
class _PassedOn:
    user: str
    order: work.Start | None = None
    """None for an adopted attempt, until its order has come again."""
    was_sent: bool = False
    is_of_earlier_boot: bool = False
    stopped_at: float | None = None
    reported: dict[str, Any] = field(default_factory=dict)
    """What its agent has reported of it, by field of `Report`."""


class SharedNode(Runner):
    def __init__(self, own: LocalNode, spool: Path) -> None:
        super().__init__(own.nodes)
        self._own, self._files, self._isolation = own, spool / "colleagues", Isolation()
        self.finished |= own.finished
        own.on_finish, own.on_report = self._report, lambda report: self.on_report(report)
        own.other_orders = lambda: [self._theirs[it].order for it in self._running_theirs()]
        self._theirs = {
            Attempt(int(file.stem), int(file.suffix[1:])): _PassedOn(
                file.read_text(),
                was_sent=True,
                is_of_earlier_boot=not own.is_complete or _is_older_than_init(file),
            )
            for file in self._files.glob("*.*")
        }
        self._ended: dict[Attempt, str] = {}
        """The users of the latest attempts that are forgotten, for their histories."""
        self._links: dict[str, Link] = {}
        self._started_at, self._left_at = time.monotonic(), dict[str, float]()
        self._lease_until = 0.0

    @property
    def running(self) -> set[Attempt]:  # type: ignore[override]
        return {*self._own.running, *self._running_theirs()}

    def _running_theirs(self) -> list[Attempt]:
        return [attempt for attempt in self._theirs if attempt not in self.finished]

    def configure(self, island: Island) -> None:
        self._isolation, self._own.environment = island.isolation, self.environment
        self._own.configure(island)

    @property
    def is_complete(self) -> bool:
        return self._own.is_complete

    def mark_complete(self) -> None:
        self._own.mark_complete()

    def set_lease(self, until: float) -> None:
        self._own.set_lease(until)
        self._lease_until = until
        for link in self._links.values():
            link.frames.send(pb.ToAgent(lease_until=until))

    def report(self) -> work.Report:
        report = self._own.report()
        report.MergeFrom(self._attached())
        for attempt in self._running_theirs():
            for name, item in self._theirs[attempt].reported.items():
                getattr(report, name).append(item)
        return report

    # The machine manager's orders and calls

    def start(self, order: work.Start) -> None:
        if order.user in ("", own_name()):
            self._own.start(order)
            return
        attempt = Attempt.of(order.attempt)
        self._theirs[attempt] = _PassedOn(order.user)
        try:
            self._files.mkdir(exist_ok=True)
            self._file(attempt).write_text(order.user)
        except OSError as error:
            self._end(
                attempt, work.OUTCOME_LOST, f"{self.nodes[0]} cannot note it: {error.strerror}"
            )
        else:
            self.update(order)

    def update(self, order: work.Start) -> None:
        attempt = Attempt.of(order.attempt)
        if (job := self._theirs.get(attempt)) is None:
            self._own.update(order)
            return
        job.order = order
        if link := self._links.get(job.user):
            job.was_sent = True
            link.order(work.Orders(starts=[order]))
        elif not job.was_sent:
            self._give_up_if_away(attempt, job)

    def stop(self, attempt: Attempt) -> None:
        if (job := self._theirs.get(attempt)) is None:
            self._own.stop(attempt)
        elif not job.was_sent:
            self._end(attempt, work.OUTCOME_EXITED, "")
        else:
            job.stopped_at = job.stopped_at or time.time()
            self._order(job, work.Orders(stops=[attempt.to_proto()]))

    def kill(self, attempt: Attempt) -> None:
        if (job := self._theirs.get(attempt)) is None:
            self._own.kill(attempt)
        else:  # Nothing starts here while a stray runs, so one user's agent is not waited for.
            self._order(job, work.Orders(forgets=[attempt.to_proto()]))
            self._end(attempt, work.OUTCOME_LOST, "")

    def signal(self, attempt: Attempt, number: int, only_if_caught: bool) -> None:
        if (job := self._theirs.get(attempt)) is None:
            self._own.signal(attempt, number, only_if_caught)
        else:
            it = work.Signal(
                attempt=attempt.to_proto(), number=number, only_if_caught=only_if_caught
            )
            self._order(job, work.Orders(signals=[it]))

    def forget(self, attempt: Attempt) -> None:
        super().forget(attempt)
        if (job := self._theirs.pop(attempt, None)) is None:
            self._own.forget(attempt)
        else:
            self._order(job, work.Orders(forgets=[attempt.to_proto()]))
            with contextlib.suppress(OSError):
                self._file(attempt).unlink()
            self._ended[attempt] = job.user
            if len(self._ended) > _MOST_ENDED:
                del self._ended[next(iter(self._ended))]

    async def answer(self, call: work.Call) -> work.Answer:
        if call.HasField("measure"):
            return await self._measure(call)
        user = call.read.user if call.HasField("read") else await self._user_of(call)
        if user in ("", own_name()):
            return await self._own.answer(call)
        link = self._links.get(user)
        if (answer := await link.call(call) if link else None) is None:
            await asyncio.sleep(_AGAIN_SECONDS)
            away = work.Chunk(error=f"{self._absence(user).capitalize()}. Run `ccs up` there.")
            answer = work.Answer(
                chunk=away, written=work.Written(offset=call.write.offset), too_early=True
            )
        answer.number = call.number
        return answer

    async def _measure(self, call: work.Call) -> work.Answer:
        """An agent that is slow to answer is left out, so that the others' figures still come."""
        asked = {user: asyncio.create_task(it.call(call)) for user, it in self._links.items()}
        patience = (
            asyncio.wait(asked.values(), timeout=_MEASURE_SECONDS) if asked else asyncio.sleep(0)
        )
        answer, _ = await asyncio.gather(self._own.answer(call), patience)
        for user, task in asked.items():
            for use in theirs.uses if task.done() and (theirs := task.result()) else ():
                attempt = Attempt.of(use.attempt)
                has_ended = attempt not in self._theirs and self._ended.get(attempt) == user
                if has_ended or self._is_of(user, attempt):
                    answer.uses.append(use)
            task.cancel()
        return answer

    async def _user_of(self, call: work.Call) -> str:
        attempt = Attempt.named_in(call)
        for _ in range(10 if call.HasField("write") else 0):  # Input may arrive before the order.
            if attempt not in self._theirs and attempt not in self._own.running:
                await asyncio.sleep(_AGAIN_SECONDS)
        return self._theirs[attempt].user if attempt in self._theirs else ""

    async def read(self, request: work.Read) -> work.Chunk:
        return (await self.answer(work.Call(read=request))).chunk

    async def write(self, request: work.Write) -> work.Written:
        return (await self.answer(work.Call(write=request))).written

    def _order(self, job: _PassedOn, orders: work.Orders) -> None:
        if link := self._links.get(job.user):
            link.order(orders)

    # The colleagues' agents

    async def serve_colleagues(self) -> NoReturn:
        address = shared_sockets.new_address(shared_sockets.NODE)
        with contextlib.closing(await asyncio.start_unix_server(self._attend, address)):
            while True:
                await asyncio.sleep(1)
                for link in list(self._links.values()):
                    link.frames.send(pb.ToAgent(ping=True))
                    if time.monotonic() > link.heard_at + _SILENT_SECONDS:
                        link.close()
                for attempt in self._running_theirs():
                    self._give_up_if_away(attempt, self._theirs[attempt])
                    self._give_up_if_late(attempt, self._theirs[attempt])

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        frames = Frames(reader, writer, pb.FromAgent)
        try:
            uid = shared_sockets.peer_uid(writer.get_extra_info("socket"))
            user = (await asyncio.to_thread(pwd.getpwuid, uid)).pw_name
            frames.send(greeting_for(self.nodes[0], self._own.hardware, self._isolation))
            messages = aiter(frames)
            first = await asyncio.wait_for(anext(messages), _SILENT_SECONDS)
            await self._follow(user, Link(frames, first.hello.key_id[:64]), first, messages)
        except (KeyError, TimeoutError, StopAsyncIteration, asyncio.CancelledError):
            pass
        finally:
            frames.cancel()

    async def _follow(
        self, user: str, link: Link, first: pb.FromAgent, messages: AsyncIterator[pb.FromAgent]
    ) -> None:
        if older := self._links.get(user):
            older.close()
        self._links[user] = link
        log.info("The agent of %s has attached.", user)
        try:
            self._hear(user, link, first)
            self._reconcile(user, link, first.hello)
            self.on_report(self._attached())
            async for message in messages:
                self._hear(user, link, message)
        finally:
            link.close()
            if self._links.get(user) is link:
                del self._links[user]
                self._left_at[user] = time.monotonic()
                self.on_report(self._attached())

    def _reconcile(self, user: str, link: Link, hello: pb.Hello) -> None:
        link.frames.send(pb.ToAgent(lease_until=self._lease_until))
        running = set(map(Attempt.of, hello.running))
        wanted = [it for it in self._running_theirs() if self._theirs[it].user == user]
        link.order(work.Orders(forgets=[it.to_proto() for it in running.difference(wanted)]))
        for attempt in wanted:
            job = self._theirs[attempt]
            if attempt not in running and job.was_sent and hello.incomplete:
                self._end(attempt, work.OUTCOME_LOST, "its node rebooted, or has lost its spool")
                continue
            job.was_sent = attempt in running
            if job.stopped_at:
                self.stop(attempt)
            elif job.order:
                self.update(job.order)
        link.frames.send(pb.ToAgent(complete=True))

    def _hear(self, user: str, link: Link, message: pb.FromAgent) -> None:
        """An agent speaks only for its own user's attempts, and never for the node."""
        link.heard_at = time.monotonic()
        for answer in message.answers:
            link.on_answer(answer)
        for finish in message.finishes:
            if not self._is_of(user, attempt := Attempt.of(finish.attempt)):
                link.order(work.Orders(forgets=[finish.attempt]))
            elif attempt not in self.finished:
                finish.ClearField("unfit")
                finish.reason, finish.failure = finish.reason[:1000], finish.failure[:20]
                if finish.outcome == work.OUTCOME_UNFIT:  # It would be sent there again and again.
                    finish.outcome, finish.exit_code = work.OUTCOME_EXITED, 126
                self._report(finish)
        report = work.Report()
        for it, items in message.report.ListFields():
            for item in items:
                named = getattr(item, "attempt", item)
                if isinstance(named, work.Attempt) and self._is_of(user, Attempt.of(named)):
                    self._theirs[Attempt.of(named)].reported[it.name] = item
                    getattr(report, it.name).append(item)
        if report.ByteSize():
            self.on_report(report)

    def _is_of(self, user: str, attempt: Attempt) -> bool:
        return attempt in self._theirs and self._theirs[attempt].user == user

    def _attached(self) -> work.Report:
        keys = {user: link.key_id for user, link in self._links.items()}
        return work.Report(colleagues=[work.Colleagues(node=self.nodes[0], key_ids=keys)])

    def _give_up_if_away(self, attempt: Attempt, job: _PassedOn) -> None:
        """A job that has ended keeps its resources, since only its agent knows how it went."""
        away = time.monotonic() - self._left_at.get(job.user, self._started_at)
        if job.user in self._links or away < _RETURN_SECONDS:
            return
        if not job.was_sent:
            self._end(attempt, work.OUTCOME_UNFIT, self._absence(job.user), NO_AGENT)
        elif job.is_of_earlier_boot and not _has_job_processes(job.user):
            self._end(attempt, work.OUTCOME_LOST, f"it is gone, and {self._absence(job.user)}")

    def _give_up_if_late(self, attempt: Attempt, job: _PassedOn) -> None:
        if job.order and attempt not in self.finished:
            end = job.order.gone_by + job.order.overtime
            end = min(end, int(job.stopped_at or end) + job.order.grace)
            if time.time() > end + _LATE_SECONDS:
                self._end(attempt, work.OUTCOME_LOST, f"{job.user}'s agent has not told of its end")

    def _absence(self, user: str) -> str:
        return f"the agent of {user} is not running on {self.nodes[0]}"

    def _end(
        self, attempt: Attempt, outcome: "work.Outcome.ValueType", reason: str, failure: str = ""
    ) -> None:
        self._report(
            work.Finish(
                attempt=attempt.to_proto(),
                outcome=outcome,
                ended=int(time.time()),
                reason=reason,
                failure=failure,
                stopped=True,
            )
        )

    def _file(self, attempt: Attempt) -> Path:
        return self._files / f"{attempt.id}.{attempt.number}"


def _is_older_than_init(file: Path) -> bool:
    """A host that is a container keeps its boot id when it is restarted."""
    with contextlib.suppress(OSError, psutil.Error):
        return file.stat().st_mtime < psutil.Process(1).create_time() + 1
    return False


def _has_job_processes(user: str) -> bool:
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if processes.is_of_a_job(process.pid) and process.username() == user:
                return True
    return False
