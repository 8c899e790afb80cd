"""Calls that negotiate and book."""

from __future__ import annotations

import builtins
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Unpack, cast

from ccs.client import command as commands
from ccs.client import decode, encode
from ccs.client.calls.base import ISLAND
from ccs.client.calls.batches import Batches, Submission
from ccs.client.calls.changing import Changing
from ccs.client.calls.following import Following
from ccs.client.command import StrPath
from ccs.client.options import Duration, JobOptions, Options, Time, instant
from ccs.client.results import Offer, Receipt, Record, Refused
from ccs.client.times import parse_zone
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.terms import Kind
from ccs.rpc import convert
from ccs.rpc.v1 import island_pb2 as api
from ccs.rpc.v1 import request_pb2 as pb

_OF_JOBS = ("inside", "signal", "restartable", "background", "deadline")
_NO_TERMS = Submission.__optional_keys__ - Options.__optional_keys__


class Booking(Changing, Following):
    async def submit(
        self,
        command: Sequence[StrPath] = (),
        *,
        script: StrPath | bytes | None = None,
        array: str | Iterable[int] | None = None,
        hold: bool = False,
        key: str | None = None,
        attached: bool = False,
        terminal: os.terminal_size | None = None,
        **options: Unpack[JobOptions],
    ) -> Receipt:
        """Put a job or an array into the plan.

        `script` is a path, or the text as bytes; `command` then holds its arguments. An `attached`
        job reads what `write_input` sends, and the island keeps its output.
        """
        job = dict(options, command=command, script=script, array=array, hold=hold, key=key)
        request = await self._request(cast(Submission, job), self._command)
        request.command.attached = attached
        if terminal is not None:
            request.command.terminal.CopyFrom(encode.terminal(terminal))
        return decode.receipt(await self._call(ISLAND.Submit, request))

    async def submit_many(self, jobs: Iterable[Submission]) -> builtins.list[Receipt | CcsError]:
        """Submit independent jobs, many to a call. Each is a dict of the arguments of `submit`.

        For each, in order: its receipt, or the error that `submit` would have raised. Once the
        island is `Unreachable`, the rest are not sent, and have that error too. This process's
        directory and environment must not change meanwhile: give jobs a `chdir` and an `env`.
        """
        batches = Batches(functools.partial(self._call, ISLAND.SubmitMany))
        command = functools.lru_cache(maxsize=16)(self._command)
        for job in jobs:
            try:
                submit = await self._request(job, command)
            except CcsError as error:
                batches.skip(error)
            else:
                await batches.add(submit)
        return await batches.outcomes()

    async def reserve(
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
        terms = await self._terms(options, Kind.RESERVATION)
        request = api.SubmitRequest(
            terms=terms,
            series=encode.series(terms, every, count, zone),
            hold=hold,
            idempotency_key=encode.key(key),
        )
        return decode.receipt(await self._call(ISLAND.Submit, request))

    async def offers(
        self,
        *,
        between: tuple[Time, Time] | None = None,
        job: bool = False,
        **options: Unpack[Options],
    ) -> builtins.list[Offer]:
        """The earliest start in full, then what is smaller or shorter but sooner.

        With `between`, instead the intervals of the starts that can be had between two times.
        They are for a reservation, or for a `job`, whose slot is longer by the island's overhead.
        """
        last = None
        if between:
            if options.get("at") or options.get("not_before"):
                raise InvalidInput("--between does not go with --at or --not-before.")
            first, last = map(instant, between)
            if last < first:
                raise InvalidInput("--between runs backwards. Write the earlier time first.")
            options["at"] = first
        job = job or any(map(options.get, _OF_JOBS))
        terms = await self._terms(options, Kind.JOB if job else Kind.RESERVATION)
        request = api.ListOffersRequest(terms=terms, latest_start=convert.timestamp(last))
        offers = (await self._call(ISLAND.ListOffers, request)).offers
        return [decode.offer(convert.offer_from_proto(offer)) for offer in offers]

    @contextlib.asynccontextmanager
    async def reservation(
        self, *, wait: bool = True, key: str | None = None, **options: Unpack[Options]
    ) -> AsyncIterator[Record]:
        """Reserve for a `with` block, which begins when the reservation does, if it is to `wait`.

        Leaving the block in any way ends the reservation, and the jobs that are still in it.
        """
        booking = self.reserve(key=key, **options)
        record: Record = await self._connection.finish(booking, undo=self.withdraw)
        try:
            if wait and not record.lapses:  # A tentative one starts only if the block confirms it.
                record = await self.wait(record, start=True)
            if record.state.is_final:
                reason = f": {record.reason}" if record.reason else "."
                raise Refused(f"Reservation {record.id} is {record.state} already{reason}")
            yield record
        finally:
            await self.withdraw(record)  # Unlike `cancel`, it has no quarrel with one that is over.

    async def _request(self, job: Submission, common: Callable[..., bytes]) -> api.SubmitRequest:
        options = cast(Options, {name: it for name, it in job.items() if name not in _NO_TERMS})
        command, script, array = job.get("command", ()), job.get("script"), job.get("array")
        arguments = commands.arguments(command)
        if script is None and not arguments:
            raise InvalidInput("A job needs a command or a script.")
        if not options.get("name"):
            program = "script" if isinstance(script, bytes) else script or command[0]
            options["name"] = os.path.basename(program)[:64]
        if script is not None and not isinstance(script, bytes):
            script = commands.read_script(script)
        request = api.SubmitRequest(
            terms=await self._terms(options, Kind.JOB),
            array=None if array is None else encode.array(array),
            hold=job.get("hold", False),
            idempotency_key=encode.key(job.get("key")),
        )
        env, runs = tuple((job.get("env") or {}).items()), request.command  # A copy would be dear.
        runs.MergeFromString(common(job.get("chdir"), env, job.get("clean_env", False)))
        runs.arguments.extend(arguments)
        if script:
            runs.script = script
        if wrapper := job.get("wrapper"):
            runs.wrapper.extend(commands.arguments(wrapper))
        if job.get("append"):
            runs.append = True
        files = job.get("input"), job.get("output"), job.get("error")
        if any(files):
            runs.input, runs.output, runs.error = map(commands.file, files)
        return request

    def _command(self, chdir: StrPath | None, env: Iterable[tuple[str, str]], clean: bool) -> bytes:
        """The part that comes from this process.

        A portal's variables are not its users', and a token is only for its own island.
        """
        location = self._connection.location
        is_foreign = os.environ.get("CCS_TOKEN") != location.entry.token
        environment = commands.environment(
            dict(env),
            clean=clean,
            inherit=location.user is None,
            without=[b"CCS_TOKEN"] if is_foreign else [],
        )
        return pb.Command(
            directory=commands.directory(chdir), environment=environment, umask=commands.umask()
        ).SerializeToString()
