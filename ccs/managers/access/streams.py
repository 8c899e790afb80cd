"""What goes on for a while: events, and the output and input of jobs."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import grpc

from ccs.managers.access import checks, records
from ccs.managers.access.owners import NEVER_RAN
from ccs.managers.access.planning import PlanningLink
from ccs.model.errors import InvalidInput, Refused, Unreachable
from ccs.model.output import output_path
from ccs.model.states import State
from ccs.model.terms import Kind
from ccs.rpc.errors import relayed
from ccs.rpc.internal import work_pb2
from ccs.rpc.internal.agent_pb2 import ListAgentsRequest
from ccs.rpc.v1 import island_pb2 as pb
from ccs.rpc.v1.request_pb2 import Command
from ccs.store.reader import Reader
from ccs.store.rows import Row, terms_from_json

if TYPE_CHECKING:
    from ccs.rpc.internal.agent_pb2_grpc import FleetAsyncStub

_EVENTS_AT_ONCE = 2_000
_AGENT_SECONDS = 30
_GLANCE_SECONDS = 0.2


class Streams:
    def __init__(
        self, store: Reader, known: records.Records, planning: PlanningLink, fleet: "FleetAsyncStub"
    ) -> None:
        self._store = store
        self._records = known
        self._planning = planning
        self._fleet = fleet

    async def events(self, asked: pb.WatchEventsRequest) -> AsyncIterator[pb.WatchEventsResponse]:
        checks.check_ids(asked.ids)
        last = self._store.last_sequence()
        sequence = asked.after_sequence if asked.HasField("after_sequence") else last
        if not 0 <= sequence <= last:
            raise InvalidInput(f"There is no event {sequence}. The island's last is {last}.")
        yield pb.WatchEventsResponse(sequence=sequence)
        while True:
            changed = self._planning.changed
            until = self._store.sequence_after(sequence, _EVENTS_AT_ONCE)
            if until == sequence:
                await changed.wait()
                continue
            rows = self._store.events(sequence, until, list(asked.ids))
            sequence = until
            if rows:
                yield pb.WatchEventsResponse(events=map(records.event, rows), sequence=sequence)
            await asyncio.sleep(0)  # A long replay must not keep other calls waiting.

    async def output(self, asked: pb.ReadOutputRequest) -> AsyncIterator[pb.ReadOutputResponse]:
        if asked.offset < 0:
            raise InvalidInput("An offset cannot be negative.")
        id = self._records.resolve(asked.target)
        job = self._job(id)
        command, stderr = command_of(job, self._store), asked.stream == pb.STREAM_STDERR
        if stderr and command.error:
            command.output, stderr = command.error, False
        if stderr and output_file(job, command):
            return  # It is in the same file as stdout.
        read = work_pb2.Read(id=id, stderr=stderr, offset=asked.offset, user=job.user)
        while True:
            changed, job = self._planning.changed, self._job(id)
            more_may_come = asked.follow and not State(job.state).is_final
            is_running = job.state == State.RUNNING
            if node := self._store.last_node(id):
                read.node, read.wait = node, more_may_come
                read.path = output_file(job, command, node)
                chunk = await self._read(read, between_attempts=more_may_come and not is_running)
                if chunk.data:
                    yield pb.ReadOutputResponse(data=chunk.data, offset=read.offset)
                    read.offset += len(chunk.data)
                    continue
                if chunk.error and not more_may_come:
                    raise Refused(_never_ran(job) or chunk.error)
            if not more_may_come:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _GLANCE_SECONDS if is_running else None)

    async def input(self, asked: pb.WriteInputRequest) -> pb.WriteInputResponse:
        checks.check_input(asked.data, asked.offset, asked.resize)
        job = self._job(self._records.resolve(asked.target))
        if job.state != State.RUNNING:
            if not State(job.state).is_final:
                raise Refused(f"{job.id} has not started, so it takes no input yet.")
            return pb.WriteInputResponse(offset=asked.offset, closed=True)
        write = work_pb2.Write(
            node=self._store.last_node(job.id) or "",
            attempt=work_pb2.Attempt(id=job.id, number=job.attempt),
            data=asked.data,
            offset=asked.offset,
            close=asked.close,
            resize=asked.resize if asked.HasField("resize") else None,
        )
        written = await relayed(self._fleet.WriteInput(write, timeout=_AGENT_SECONDS))
        return pb.WriteInputResponse(offset=written.offset, closed=written.closed)

    async def addresses(self) -> Mapping[str, str]:
        """From where each node's agent has dialled in."""
        try:
            return (await self._fleet.ListAgents(ListAgentsRequest(), timeout=2)).hosts
        except grpc.aio.AioRpcError:
            return {}

    async def _read(self, read: work_pb2.Read, *, between_attempts: bool) -> work_pb2.Chunk:
        try:
            return await relayed(self._fleet.ReadOutput(read, timeout=_AGENT_SECONDS))
        except Unreachable:
            if between_attempts:  # It may be waiting because that very node was lost.
                return work_pb2.Chunk()
            raise

    def _job(self, id: int) -> Row:
        row = self._store.request(id)
        if row is None:
            first = self._store.elements(id)[0].array_index
            raise InvalidInput(f"{id} is an array. Name one of its elements, such as {id}_{first}.")
        if terms_from_json(row.terms).kind is Kind.RESERVATION:
            raise InvalidInput(f"{id} is a reservation. Only jobs have input and output.")
        return row


def command_of(row: Row, store: Reader) -> Command:
    return Command.FromString(store.command(row.array_id or row.id))


def output_file(job: Row, command: Command, node: str | None = None) -> bytes:
    """Empty if the island keeps the output, or there is none."""
    if not command.directory or (command.attached and not command.output):
        return b""
    return output_path(
        command.directory, command.output, job.id, job.array_id, job.array_index, node or ""
    )


def _never_ran(job: Row) -> str | None:
    """Why the agent could not start it, which says more than that its output is missing."""
    if job.state == State.FAILED and job.exit_code in NEVER_RAN and job.reason:
        return f"Job {job.id} failed: {job.reason}."
    return None
