"""The calls of ccs.v1.IslandService that stream events and output, and pass input to jobs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING

from ccs.managers.access import checks, records
from ccs.managers.access.event_feed import EventFeed
from ccs.managers.access.ownership import NEVER_RAN
from ccs.managers.access.planning_link import PlanningLink
from ccs.model.access import Caller
from ccs.model.errors import InvalidInput, Refused, Unreachable
from ccs.model.states import State
from ccs.model.terms import Kind
from ccs.rpc.errors import relayed
from ccs.rpc.internal import work_pb2
from ccs.rpc.output_files import aim, output_file
from ccs.rpc.v1 import island_pb2 as pb
from ccs.rpc.v1.request_pb2 import Command
from ccs.store.reader import Reader
from ccs.store.rows import Row, terms_from_json

if TYPE_CHECKING:
    from ccs.rpc.internal.agent_pb2_grpc import FleetAsyncStub

_AGENT_SECONDS = 30
_POLL_SECONDS = 0.2


class StreamCalls:
    def __init__(
        self, store: Reader, known: records.Records, planning: PlanningLink, fleet: "FleetAsyncStub"
    ) -> None:
        self._store = store
        self._records = known
        self._planning = planning
        self._fleet = fleet
        self._feed = EventFeed(store, planning)

    async def WatchEvents(
        self, request: pb.WatchEventsRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchEventsResponse]:
        checks.check_ids(request.ids)
        last = self._store.last_sequence()
        sequence = request.after_sequence if request.HasField("after_sequence") else last
        if not 0 <= sequence <= last:
            raise InvalidInput(f"There is no event {sequence}. The island's last is {last}.")
        yield pb.WatchEventsResponse(sequence=sequence)
        while True:
            batch = await self._feed.after(sequence, request.ids)
            sequence = batch.sequence
            if batch.events:
                yield batch
            await asyncio.sleep(0)  # A long replay must not keep other calls waiting.

    async def ReadOutput(
        self, request: pb.ReadOutputRequest, caller: Caller
    ) -> AsyncIterator[pb.ReadOutputResponse]:
        if request.offset < 0:
            raise InvalidInput("An offset cannot be negative.")
        id = self._records.resolve(request.target)
        job = self._job(id)
        command, stderr = command_of(job, self._store), request.stream == pb.STREAM_STDERR
        is_sealed = command.HasField("sealed")
        if stderr and not (is_sealed or command.error) and output_of(job, command):
            return  # Standard error is in the same file as standard output.
        read = work_pb2.Read(id=id, offset=request.offset, user=job.user)
        read.array_id, read.array_index = job.array_id or 0, job.array_index or 0
        while True:
            changed, sequence = self._planning.changed, self._store.last_sequence()
            job = self._job(id)
            more_may_come = request.follow and not State(job.state).is_final
            is_running = job.state == State.RUNNING
            if node := self._store.last_node(id):
                read.node, read.wait, read.running = node, more_may_come, is_running
                read.stderr = stderr
                if is_sealed:
                    read.command.CopyFrom(command)
                else:
                    aim(read, command)
                chunk = await self._read(read, between_attempts=more_may_come and not is_running)
                if chunk.data:
                    yield pb.ReadOutputResponse(
                        data=chunk.data, offset=read.offset, seal=chunk.seal
                    )
                    read.offset += len(chunk.data)
                    continue
                if chunk.error and not more_may_come:
                    raise Refused(_never_ran(job) or chunk.error)
            if not more_may_come:
                return
            if is_running:
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _POLL_SECONDS)
            else:
                await self._feed.after(sequence, [id])

    async def WriteInput(
        self, request: pb.WriteInputRequest, caller: Caller
    ) -> pb.WriteInputResponse:
        checks.check_input(request.data, request.offset, request.resize)
        job = self._job(self._records.resolve(request.target))
        if job.state != State.RUNNING:
            if not State(job.state).is_final:
                raise Refused(f"{job.id} has not started, so it takes no input yet.")
            return pb.WriteInputResponse(offset=request.offset, closed=True)
        write = work_pb2.Write(
            node=self._store.last_node(job.id) or "",
            attempt=work_pb2.Attempt(id=job.id, number=job.attempt),
            data=request.data,
            offset=request.offset,
            close=request.close,
            seal=request.seal,
            resize=request.resize if request.HasField("resize") else None,
        )
        written = await relayed(self._fleet.WriteInput(write, timeout=_AGENT_SECONDS))
        return pb.WriteInputResponse(offset=written.offset, closed=written.closed)

    async def _read(self, read: work_pb2.Read, *, between_attempts: bool) -> work_pb2.Chunk:
        try:
            return await relayed(self._fleet.ReadOutput(read, timeout=_AGENT_SECONDS))
        except Unreachable:
            if between_attempts:  # The job may be waiting because this very node was lost.
                return work_pb2.Chunk()
            raise

    def _job(self, id: int) -> Row:
        row = self._store.request(id)
        if row is None:
            first = self._store.requests(ids=[id], limit=1)[0].array_index
            raise InvalidInput(f"{id} is an array. Name one of its elements, such as {id}_{first}.")
        if terms_from_json(row.terms).kind is Kind.RESERVATION:
            raise InvalidInput(f"{id} is a reservation. Only jobs have input and output.")
        return row


def command_of(row: Row, store: Reader) -> Command:
    return Command.FromString(store.command(row.array_id or row.id))


def output_of(job: Row, command: Command, node: str | None = None) -> bytes:
    return output_file(command, job.id, job.array_id, job.array_index, node or "")


def _never_ran(job: Row) -> str | None:
    """Return why the job could not start, which is more useful than "no output"."""
    if job.state == State.FAILED and job.exit_code in NEVER_RAN and job.reason:
        return f"Job {job.id} failed: {job.reason}."
    return None
