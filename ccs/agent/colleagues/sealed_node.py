"""A node as a colleague's own agent has it. Of all that it is told, it runs only what is sealed.

The island's owner decides when a sealed command runs, where, and when it is stopped. Each runs to
its end at most once. Scripts of the site's are never run, and all output leaves sealed.
"""

import asyncio
import contextlib
import time
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import Message

from ccs.agent.colleagues.greeting import harmless
from ccs.agent.node.hardware import Hardware
from ccs.agent.node.local import LocalNode
from ccs.agent.node.runner import Attempt
from ccs.config.current_user import own_name
from ccs.model.errors import CcsError
from ccs.rpc.command_checks import check_step_key
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.output_files import aim
from ccs.rpc.seal import LIFETIME, BrokenSeal, Seal, place_among
from ccs.rpc.v1.island_pb2 import STREAM_STDERR, STREAM_STDOUT
from ccs.rpc.v1.tasks_pb2 import ControlTasksRequest, RunTasksRequest, TaskEvent

_UNSEALED = "it is not sealed with the key that your agent there has, so that did not run it"


class _Run(NamedTuple):
    ticket: str
    place: int
    """The job's place in its array, or -1 if its end does not use the command up."""


class SealedNode(LocalNode):
    def __init__(self, name: str, spool: Path, hardware: Hardware, seal: Seal) -> None:
        self._seal, self._run_files = seal, spool / "sealed"
        self._run_files.mkdir(parents=True, exist_ok=True)
        self._runs = {
            Attempt(int(file.stem), int(file.suffix[1:])): _Run(words[0], int(words[1]))
            for file in self._run_files.iterdir()
            if len(words := file.read_text().split()) == 2
        }
        super().__init__(name, spool, spool / "scripts.log", hardware, checks_gpus=False)

    def start(self, order: pb.Start) -> None:
        attempt = Attempt.of(order.attempt)
        try:
            opened, run = self._open(order)
            self._admit(attempt, opened.array_id or attempt.id, run)
        except (CcsError, OSError) as error:
            reason = _UNSEALED if isinstance(error, BrokenSeal) else str(error)
            refusal = pb.Finish(attempt=order.attempt, outcome=pb.OUTCOME_EXITED, exit_code=126)
            refusal.reason, refusal.failure = reason, "launch"
            self._report(refusal)
        else:
            super().start(opened)

    def update(self, order: pb.Start) -> None:
        with contextlib.suppress(CcsError):
            opened, run = self._open(order)
            if self._ticket(Attempt.of(order.attempt)) == run.ticket:
                super().update(opened)

    def forget(self, attempt: Attempt) -> None:
        if self._runs.pop(attempt, None):
            self._run_file(attempt).unlink(missing_ok=True)
        if attempt.chore:  # It was refused, and its name must not become a path.
            del self.finished[attempt]
        else:
            super().forget(attempt)

    def _open(self, order: pb.Start) -> tuple[pb.Start, _Run]:
        consent, index = self._seal.open_command(order.command), order.array_index
        seated = self.nodes[0] in (seat.node for seat in order.seats)
        is_element = bool(consent.indices)
        place = place_among(consent.indices, index) if is_element else 0
        is_meant = is_element == order.HasField("array_index") == order.HasField("array_id")
        if order.attempt.chore or min(order.attempt.id, order.attempt.number) < 1 or not seated:
            raise BrokenSeal
        if not is_meant or place is None or order.array_id < 0:
            raise BrokenSeal
        if consent.sealed_at + LIFETIME < time.time():
            raise CcsError("it was submitted more than 400 days ago")
        opened = pb.Start.FromString(order.SerializeToString())
        for message in opened, *opened.seats:
            _make_harmless(message)
        opened.user = own_name()
        opened.command.CopyFrom(consent.command)
        is_final = order.seats[0].node == self.nodes[0] and not consent.may_repeat
        return opened, _Run(order.command.sealed.ticket, place if is_final else -1)

    def _admit(self, attempt: Attempt, id: int, run: _Run) -> None:
        is_running = run in (self._runs.get(other) for other in self.running)
        is_used_up = run.place >= 0 and (is_running or self._seal.is_done(*run))
        if is_used_up or not self._seal.bind(run.ticket, id):
            raise CcsError("its command has run already, and only you can ask for that again")
        self._run_file(attempt).write_text(f"{run.ticket} {run.place}")
        self._runs[attempt] = run

    def _report(self, finish: pb.Finish) -> None:
        run = self._runs.get(Attempt.of(finish.attempt))
        if run and run.place >= 0 and finish.outcome == pb.OUTCOME_EXITED and not finish.stopped:
            with contextlib.suppress(OSError):
                self._seal.mark_done(*run)
        super()._report(finish)

    def _run_file(self, attempt: Attempt) -> Path:
        return self._run_files / f"{attempt.id}.{attempt.number}"

    def _ticket(self, attempt: Attempt | None) -> str | None:
        return self._runs[attempt].ticket if attempt in self._runs else None

    async def answer(self, call: pb.Call) -> pb.Answer:
        try:
            answer = await self._answer(call)
        except CcsError as error:
            refusal = f"{self.nodes[0]}: {error}"
            answer = pb.Answer(refusal=refusal, chunk=pb.Chunk(error=refusal))
            answer.written.closed = True
        answer.number = call.number
        return answer

    async def _answer(self, call: pb.Call) -> pb.Answer:
        """Only the calls that are named here are served, so a new kind is refused until it is."""
        kind, ticket = call.WhichOneof("request"), self._ticket(Attempt.named_in(call))
        if kind == "read":
            return pb.Answer(chunk=await self._read(call.read))
        if kind == "measure":
            return await super().answer(call)
        if ticket is None:
            await asyncio.sleep(0.1)
            return pb.Answer(too_early=True, written=pb.Written(offset=call.write.offset))
        match kind:
            case "write":
                self._open_input(call.write, ticket)
                run = self._runs[Attempt.of(call.write.attempt)]
                if call.write.data and run.place >= 0:  # A second run could be given it again.
                    self._seal.mark_done(*run)
            case "control":
                key = _step_key(call.control.key)
                self._open_input(call.control, f"{key}/fences" if call.control.fence else key)
            case "abandon":
                _step_key(call.abandon.key)
            case "follow":
                return await self._follow_sealed(call, ticket)
            case other if other != "list_seats":
                raise BrokenSeal
        return await super().answer(call)

    async def _read(self, asked: pb.Read) -> pb.Chunk:
        command, ticket = (
            self._seal.open_command(asked.command).command,
            asked.command.sealed.ticket,
        )
        stream = STREAM_STDERR if asked.stderr else STREAM_STDOUT
        asked.node, asked.user = self.nodes[0], own_name()
        aim(asked, command)
        chunk = await self.read(asked)
        if chunk.data:
            chunk.data, chunk.seal = self._seal.close(
                chunk.data, "output", ticket, stream, asked.offset
            )
        return chunk

    def _open_input(self, order: pb.Write | ControlTasksRequest, job_or_step: str) -> None:
        purpose = "input", job_or_step, order.offset, order.close
        order.data = self._seal.open(order.data, order.seal, *purpose)

    async def _follow_sealed(self, call: pb.Call, ticket: str) -> pb.Answer:
        follow, outer, node = call.follow, call.follow.step, self.nodes[0]
        step, key = RunTasksRequest(), _step_key(outer.key)
        directory = self._directory(Attempt(outer.target.id, outer.attempt)).step(key).path
        has_begun = directory.exists()
        if outer.sealed:  # Only the first call for a step has it.
            step.ParseFromString(self._seal.open_whole(outer.sealed, "step", ticket, key))
            follow.ranks[:] = [rank for rank, task in enumerate(step.tasks) if task.node == node]
            own = [task for task in step.tasks if task.node == node]
            step.ClearField("tasks")
            step.tasks.extend(own)
            if not has_begun and self._seal.has_step(ticket, node, key):
                raise BrokenSeal
        elif not has_begun:
            raise BrokenSeal
        step.key, step.attempt = key, outer.attempt
        step.target.CopyFrom(outer.target)
        outer.CopyFrom(step)
        _make_harmless(follow)
        try:
            answer = await super().answer(call)
        finally:
            if not has_begun and directory.exists():
                self._seal.note_step(ticket, node, key)
        if (followed := answer.followed).events:
            sealed = self._seal.close_whole(followed.SerializeToString(), "events", key, node)
            del followed.events[:]
            followed.events.append(TaskEvent(sealed=sealed))
        return answer


def _make_harmless(message: Message) -> None:
    for field, value in message.ListFields():
        if isinstance(value, str):
            setattr(message, field.name, harmless(value))


def _step_key(key: str) -> str:
    check_step_key(key)  # It becomes the name of a directory.
    return key
