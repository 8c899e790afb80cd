"""The agent's side of steps. A step shepherd runs each step, and the agent reads its transcript."""

import asyncio
import contextlib
import os
import time

from ccs.agent.node.prepare_job import NodeSetup
from ccs.agent.node.stdin_writer import feed
from ccs.agent.node.wakeup import Wakeup
from ccs.agent.shepherd import step_transcript
from ccs.agent.shepherd.step_transcript import Entry, Kind
from ccs.agent.spool import AttemptDirectory
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.v1.tasks_pb2 import ControlTasksRequest, MpiEvent, TaskEvent

_PATIENCE_SECONDS = 15
_INPUT_SECONDS = 3
_RETURN_SECONDS = 2
"""How long a follower that has left may take to come back."""
_KEEP_SECONDS = 60


class Steps:
    def __init__(self, site: NodeSetup, wakeup: Wakeup) -> None:
        self._site = site
        self._wakeup = wakeup
        self._followers: dict[str, int] = {}

    async def follow(
        self, order: pb.Start, directory: AttemptDirectory, asked: pb.Follow
    ) -> pb.Answer:
        key = asked.step.key
        step = directory.step(key)
        self._followers[key] = max(self._followers.get(key, 0), asked.follower)
        # The order matters: the step shepherd removes the job file once the step has started.
        if asked.step.tasks and not step.job.exists() and not step.started.exists():
            self._site.prepare_step(order, directory, asked)
        if not step.started.exists():
            directory.tell(f"step {key}")
        step.tell(f"read {asked.offset}")
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while True:
            has_begun = step.started.exists()
            is_over = not (step if has_begun else directory).is_attended()
            answer = read_step(step, asked.offset, is_over)
            if answer.followed.events or answer.refusal or is_over:
                return answer
            if (has_begun and not asked.wait) or time.monotonic() > give_up:
                answer.too_early = not has_begun
                return answer
            await self._wakeup.wait(step)

    async def control(self, directory: AttemptDirectory, asked: ControlTasksRequest) -> pb.Written:
        step = directory.step(asked.key)
        if asked.signal:
            step.tell(f"signal {asked.signal}")
        if asked.stop:
            step.tell("stop")
        write = pb.Write(data=asked.data, offset=asked.offset, close=asked.close)
        if asked.HasField("resize"):
            write.resize.CopyFrom(asked.resize)
        return await feed(step.fences() if asked.fence else step, write, _INPUT_SECONDS)

    def abandon(self, directory: AttemptDirectory, asked: pb.Abandon) -> None:
        step, loop = directory.step(asked.key), asyncio.get_running_loop()

        def stop() -> None:
            if self._followers.get(asked.key, 0) <= asked.follower:
                step.tell("stop")
                loop.call_later(_KEEP_SECONDS, discard)

        def discard() -> None:
            if self._followers.get(asked.key, 0) <= asked.follower:
                self._followers.pop(asked.key, None)
                with contextlib.suppress(OSError):
                    os.unlink(step.transcript)

        loop.call_later(_RETURN_SECONDS, stop)


def read_step(step: AttemptDirectory, offset: int, is_over: bool) -> pb.Answer:
    try:
        entries, offset = step_transcript.read(step.transcript, offset)
    except (ValueError, OverflowError):
        return pb.Answer(refusal=f"The tasks' output cannot be resumed at offset {offset}.")
    events = map(_event, entries)
    return pb.Answer(
        followed=pb.Followed(events=events, offset=offset, over=is_over and not entries)
    )


def _event(entry: Entry) -> TaskEvent:
    rank, kind, data = entry
    if kind is Kind.EXIT:
        return TaskEvent(rank=rank, exit_code=data[0], reason=data[1:].decode(errors="replace"))
    if kind is Kind.MPI:
        return TaskEvent(
            rank=rank, mpi=MpiEvent(kind=MpiEvent.Kind.ValueType(data[0]), data=data[1:])
        )
    if kind is Kind.STDERR:
        return TaskEvent(rank=rank, stderr=data)
    return TaskEvent(rank=rank, stdout=data)
