"""`Client`, which has one method for each thing that a user can ask of an island."""

from __future__ import annotations

import builtins
import itertools
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, Self, Unpack

from google.protobuf.field_mask_pb2 import FieldMask

from ccs.client import command as commands
from ccs.client import decode, encode, results
from ccs.client.command import StrPath
from ccs.client.connection import Connection
from ccs.client.locate import locate
from ccs.client.options import (
    Duration,
    Options,
    Ref,
    Time,
    Words,
    hosts,
    instant,
    read_terms,
    seconds,
    text,
)
from ccs.client.results import Event, Explanation, Node, Offer, Plan, Receipt, Record, Story
from ccs.client.times import parse_zone
from ccs.client.usage import add_up
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.limits import MAX_DURATION, MAX_PAGE_SIZE
from ccs.model.states import State
from ccs.model.terms import Kind, Terms
from ccs.rpc import convert
from ccs.rpc.v1 import island_pb2 as api
from ccs.rpc.v1 import request_pb2 as pb
from ccs.rpc.v1.island_pb2_grpc import IslandServiceStub

_INPUT_BYTES = 64 * 1024
_STREAMS = {"stdout": api.STREAM_STDOUT, "stderr": api.STREAM_STDERR}
_OF_JOBS = ("inside", "signal", "restartable", "background", "deadline")


class Client:
    """A blocking client of one island, which threads may share.

    The island is the one named by `island`, `server` or `home`, or else found as the command line
    finds it. One that is restarting is waited for, up to `timeout` seconds. One that is not
    running raises `Unreachable` at once, unless the client is `patient`.
    """

    def __init__(
        self,
        island: str | None = None,
        *,
        server: str | None = None,
        home: StrPath | None = None,
        timeout: float = 30,
        patient: bool = False,
    ) -> None:
        self._connection = Connection(locate(island, server, home), timeout, patient=patient)
        self._call = self._connection.call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def ensure_island(self) -> bool:
        """Start a personal island, unless one runs or another is named. True if it did."""
        location = self._connection.location
        if location.home is None or not location.personal or location.seems_running():
            return False
        from ccs.client.lifecycle import ensure_island  # Too slow to load for every call.

        return ensure_island(location.home)

    def submit(
        self,
        command: Sequence[StrPath] = (),
        *,
        script: StrPath | bytes | None = None,
        output: StrPath | None = None,
        chdir: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        clean_env: bool = False,
        array: str | Iterable[int] | None = None,
        hold: bool = False,
        key: str | None = None,
        attached: bool = False,
        terminal: os.terminal_size | None = None,
        **options: Unpack[Options],
    ) -> Receipt:
        """Put a job or an array into the plan.

        `script` is a path, or the text as bytes; `command` then holds its arguments. An `attached`
        job reads what `write_input` sends, and the island keeps its output.
        """
        arguments = commands.arguments(command)
        if script is None and not arguments:
            raise InvalidInput("A job needs a command or a script.")
        if not options.get("name"):
            program = "script" if isinstance(script, bytes) else script or command[0]
            options["name"] = os.path.basename(program)[:64]
        if script is not None and not isinstance(script, bytes):
            script = commands.read_script(script)
        request = api.SubmitRequest(
            terms=self._terms(options, Kind.JOB),
            command=pb.Command(
                arguments=arguments,
                script=script or b"",
                directory=commands.directory(chdir),
                environment=commands.environment(env or {}, clean=clean_env),
                output=os.fsencode(os.path.expanduser(output or "")),
                attached=attached,
                terminal=None if terminal is None else encode.terminal(terminal),
                umask=commands.umask(),
            ),
            array=None if array is None else encode.array(array),
            hold=hold,
            idempotency_key=encode.key(key),
        )
        return decode.receipt(self._call(self._stub.Submit, request))

    def reserve(
        self,
        *,
        every: Duration | None = None,
        count: int | None = None,
        zone: str | None = None,
        hold: bool = False,
        key: str | None = None,
        **options: Unpack[Options],
    ) -> Receipt:
        """Book resources: exactly `at` a time, or else as soon as they can be promised.

        With `every` and `count` it is a series, each at the same time on the clocks of `zone`.
        """
        if zone is not None and (at := options.get("at")) is not None:
            options["at"] = instant(at, parse_zone(zone))
        terms = self._terms(options, Kind.RESERVATION)
        request = api.SubmitRequest(
            terms=terms,
            recurrence=encode.recurrence(terms, every, count, zone),
            hold=hold,
            idempotency_key=encode.key(key),
        )
        return decode.receipt(self._call(self._stub.Submit, request))

    def offers(
        self, *, between: tuple[Time, Time] | None = None, **options: Unpack[Options]
    ) -> builtins.list[Offer]:
        """The earliest start in full, then what is smaller or shorter but sooner.

        With `between`, instead the intervals of the starts that can be had between two times.
        """
        last = None
        if between:
            if options.get("at") or options.get("not_before"):
                raise InvalidInput("--between does not go with --at or --not-before.")
            first, last = map(instant, between)
            if last < first:
                raise InvalidInput("--between runs backwards. Write the earlier time first.")
            options["at"] = first
        terms = self._terms(
            options, Kind.JOB if any(map(options.get, _OF_JOBS)) else Kind.RESERVATION
        )
        request = api.ListOffersRequest(terms=terms, latest_start=convert.timestamp(last))
        offers = self._call(self._stub.ListOffers, request).offers
        return [decode.offer(convert.offer_from_proto(offer)) for offer in offers]

    def get(self, request: Ref) -> Record:
        return decode.record(self._get(request).record)

    def story(self, request: Ref) -> Story:
        """The record, with its history, command and output file."""
        return decode.story(self._get(request))

    def history(self, request: Ref) -> builtins.list[Event]:
        return [decode.event(event) for event in self._get(request).history]

    def list(
        self,
        *requests: Ref,
        all: bool = False,
        states: Iterable[State | str] = (),
        user: str | None = None,
        label: Mapping[str, str] | None = None,
        ended_after: Time | None = None,
    ) -> builtins.list[Record]:
        """Unfinished requests, or `all`, in the order of their ids. Array elements come singly."""
        query = api.ListRecordsRequest(
            include_finished=all,
            states=[convert.STATE_TO_PROTO[State(state)] for state in states],
            ids=map(self._id, requests),
            user=text(user or ""),
            labels={text(key): text(value) for key, value in (label or {}).items()},
            ended_after=convert.timestamp(None if ended_after is None else instant(ended_after)),
        )
        records: builtins.list[Record] = []
        while True:
            page = self._call(self._stub.ListRecords, query)
            records += map(decode.record, page.records)
            query.page_token = page.next_page_token
            if not query.page_token:
                return records

    def why(self, request: Ref) -> Explanation:
        query = api.ExplainRequest(target=encode.target(request))
        return decode.explanation(self._call(self._stub.Explain, query))

    def plan(self, until: Time | None = None, partition: str | None = None) -> Plan:
        query = api.GetPlanRequest(
            until=convert.timestamp(None if until is None else instant(until)),
            partition=text(partition or ""),
        )
        return decode.plan(self._call(self._stub.GetPlan, query))

    def nodes(self) -> builtins.list[Node]:
        query = api.ListNodesRequest()
        nodes: builtins.list[Node] = []
        while True:
            page = self._call(self._stub.ListNodes, query)
            nodes += map(decode.node, page.nodes)
            query.page_token = page.next_page_token
            if not query.page_token:
                return nodes

    def island(self) -> results.Island:
        return decode.island(self._call(self._stub.GetIsland, api.GetIslandRequest()))

    def usage(self, *, user: str | None = None, account: str | None = None) -> results.Usage:
        """Hours by user and account, up to now, and the agreements that have ended."""
        records = self.list(all=True, user=user)
        chosen = [record for record in records if account in (None, record.account)]
        return add_up(chosen)

    def cancel(self, request: Ref) -> Record:
        """Running work stays `RUNNING` until its processes are gone: `wait` for that."""
        order = api.CancelRequest(target=encode.target(request))
        return decode.record(self._call(self._stub.Cancel, order).record)

    def hold(self, request: Ref) -> Record:
        order = api.HoldRequest(target=encode.target(request))
        return decode.record(self._call(self._stub.Hold, order).record)

    def withdraw(self, *requests: Ref, hold: bool = False) -> builtins.list[Record | CcsError]:
        """Cancel or `hold` several at once, so that none starts in the room that another leaves.

        For each, in order: its record, or the error that `cancel` or `hold` would have raised.
        """
        targets = [encode.target(request) for request in requests]
        # If one call is not enough, the youngest go first: they are the last to get that room.
        places = sorted(
            range(len(targets)), key=lambda place: (targets[place].id, targets[place].array_index)
        )
        outcomes: dict[int, Record | CcsError] = {}
        while places:
            places, some = places[:-MAX_PAGE_SIZE], places[-MAX_PAGE_SIZE:]
            order = api.WithdrawRequest(targets=[targets[place] for place in some], hold=hold)
            answers = self._call(self._stub.Withdraw, order).withdrawals
            outcomes.update(zip(some, map(decode.withdrawal, answers), strict=True))
        return [outcomes[place] for place in range(len(targets))]

    def release(self, request: Ref) -> Record:
        order = api.ReleaseRequest(target=encode.target(request))
        return decode.record(self._call(self._stub.Release, order).record)

    def alter(self, request: Ref, **options: Unpack[Options]) -> Record:
        """Change the options that are given; None clears one. If refused, nothing changes."""
        # Some options make sense only beside others, which the request may already have.
        before = convert.terms_from_proto(self._get(request).record.terms)
        terms, paths = read_terms(options, before, self._id)
        order = api.AlterRequest(
            target=encode.target(request),
            terms=convert.terms_to_proto(terms),
            update_mask=FieldMask(paths=paths),
        )
        return decode.record(self._call(self._stub.Alter, order).record)

    def confirm(self, request: Ref) -> Record:
        order = api.ConfirmRequest(target=encode.target(request))
        return decode.record(self._call(self._stub.Confirm, order).record)

    def extend(self, request: Ref, by: Duration) -> Record:
        """Raise its time limit. The offer of a refusal has the latest end that is possible."""
        if not 1 <= (more := seconds(by)) <= MAX_DURATION:
            raise InvalidInput("An extension must be from 1s to 5 years.")
        total = self._get(request).record.duration.seconds + more
        order = api.ExtendRequest(target=encode.target(request), duration=convert.duration(total))
        return decode.record(self._call(self._stub.Extend, order).record)

    def resize(
        self, request: Ref, nodes: int | str | None = None, *, drop: Words = (), replace: Words = ()
    ) -> Record:
        """Change the nodes of running work: to a number, by `"+2"` or `"-2"`, or by name."""
        order = encode.resize(self.get(request), nodes, drop, replace)
        return decode.record(self._call(self._stub.Resize, order, repeatable=not order.drop).record)

    def retry(self, request: Ref, *, failed: bool = False, key: str | None = None) -> Record:
        """Submit a finished job or array anew; with `failed`, only what did not complete."""
        order = api.RetryRequest(
            target=encode.target(request), only_failed=failed, idempotency_key=encode.key(key)
        )
        return decode.record(self._call(self._stub.Retry, order).record)

    def requeue(self, job: Ref) -> Record:
        """Stop a running job, and have it planned anew under the same id."""
        record = self.get(job)
        attempt = None if record.elements else record.attempt
        order = api.RequeueRequest(target=encode.target(job), attempt=attempt)
        return decode.record(self._call(self._stub.Requeue, order, repeatable=bool(attempt)).record)

    def signal(self, request: Ref, signal: int) -> Record:
        """Sent at most once: after `Unreachable` it may or may not have arrived."""
        self._get(request)  # This call can wait for a restart, and the next cannot.
        order = api.SignalRequest(target=encode.target(request), signal=signal)
        return decode.record(self._call(self._stub.Signal, order, repeatable=False).record)

    def maintain(
        self, time: Duration, *, on: Words = (), at: Time | None = None, force: bool = False
    ) -> builtins.list[Receipt]:
        """Book a maintenance window in each partition of the nodes, by default all that are up."""
        windows = []
        try:
            for request in encode.maintenance(self.nodes(), time, on, at, force):
                windows.append(decode.receipt(self._call(self._stub.Submit, request)))
        except CcsError:
            for window in windows:
                self.cancel(window)
            raise
        return windows

    def losses(self, time: Duration, *, on: Words = (), at: Time) -> builtins.list[results.Loss]:
        """Who would lose what to `maintain` with `force`. Nothing changes."""
        return [
            decode.loss(loss)
            for request in encode.maintenance(self.nodes(), time, on, at, force=True)
            for loss in self._call(self._stub.Rehearse, api.RehearseRequest(submit=request)).losses
        ]

    def drain(self, nodes: Words, reason: str, *, now: bool = False) -> None:
        """Give them no new work. What runs there goes on, or with `now` counts as lost."""
        order = api.DrainNodesRequest(names=sorted(hosts(nodes)), reason=text(reason), now=now)
        self._call(self._stub.DrainNodes, order)

    def resume(self, nodes: Words) -> None:
        """Bring back nodes that were drained."""
        self._call(self._stub.ResumeNodes, api.ResumeNodesRequest(names=sorted(hosts(nodes))))

    def wait(self, request: Ref, timeout: float | None = None, *, start: bool = False) -> Record:
        """The record once it has ended, or with `start` no longer waits. Raises TimeoutError."""

        def is_there(state: State) -> bool:
            return state.is_final or (start and state is State.RUNNING)

        began = time.monotonic()
        record = self.get(request)
        if is_there(record.state):
            return record
        timeout = None if timeout is None else timeout - (time.monotonic() - began)
        # The first batch comes at once: look again then, for what happened before it. A look at an
        # array reads all its elements, so after that count them down. A count can only run early.
        unfinished = 0
        for events in self._watch([record.id], None, timeout):
            unfinished -= sum(event.state.is_final for event in events)
            if unfinished <= 0 or (start and any(e.state is State.RUNNING for e in events)):
                record = decode.record(self._get(record, patient=True).record)
                if is_there(record.state):
                    break
                states = record.elements or {record.state: 1}
                unfinished = sum(count for state, count in states.items() if not state.is_final)
        return record

    def events(
        self, *requests: Ref, after: int | None = None, timeout: float | None = None
    ) -> Iterator[Event]:
        """Events from this call on, or `after` a sequence number, with no gap and no repeat."""
        batches = self._watch([self._id(request) for request in requests], after, timeout)
        return itertools.chain(next(batches), itertools.chain.from_iterable(batches))

    def output(
        self,
        job: Ref,
        *,
        follow: bool = False,
        stream: Literal["stdout", "stderr"] = "stdout",
        offset: int = 0,
    ) -> Iterator[bytes]:
        """What a job has written; with `follow`, until it ends. Only `attached` keeps stderr."""
        query = api.ReadOutputRequest(
            target=encode.target(job), stream=_STREAMS[stream], offset=offset, follow=follow
        )

        def advance(piece: api.ReadOutputResponse) -> None:
            query.offset = piece.offset + len(piece.data)

        pieces = self._connection.stream(self._stub.ReadOutput, query, advance)
        return (piece.data for piece in pieces if piece.data)

    def write_input(self, job: Ref, pieces: Iterable[bytes]) -> None:
        """Make `pieces` the whole stdin of a running, attached job, as far as it reads."""
        order = api.WriteInputRequest(target=encode.target(job))
        for piece in pieces:
            rest = memoryview(piece)
            while rest:
                order.data = bytes(rest[:_INPUT_BYTES])
                taken = self._call(self._stub.WriteInput, order, patient=True)
                if taken.closed:
                    return
                rest, order.offset = rest[taken.offset - order.offset :], taken.offset
        order.data, order.close = b"", True
        self._call(self._stub.WriteInput, order, patient=True)

    def resize_terminal(self, job: Ref, size: os.terminal_size) -> None:
        order = api.WriteInputRequest(target=encode.target(job), resize=encode.terminal(size))
        self._call(self._stub.WriteInput, order)

    @property
    def _stub(self) -> IslandServiceStub:
        return self._connection.stub

    def _get(self, request: Ref, *, patient: bool = False) -> api.GetRecordResponse:
        query = api.GetRecordRequest(target=encode.target(request))
        return self._call(self._stub.GetRecord, query, patient=patient)

    def _id(self, request: Ref) -> int:
        target = encode.target(request)
        return self._get(request).record.id if target.HasField("array_index") else target.id

    def _terms(self, options: Options, kind: Kind) -> pb.Terms:
        return convert.terms_to_proto(read_terms(options, Terms(kind=kind), self._id)[0])

    def _watch(
        self, ids: Iterable[int], after: int | None, timeout: float | None
    ) -> Iterator[builtins.list[Event]]:
        query = api.WatchEventsRequest(ids=ids, after_sequence=after)

        def advance(batch: api.WatchEventsResponse) -> None:
            query.after_sequence = batch.sequence

        while True:  # Events have no end: a stream that has one was closed by a manager that stops.
            for batch in self._connection.stream(self._stub.WatchEvents, query, advance, timeout):
                yield [decode.event(event) for event in batch.events]
