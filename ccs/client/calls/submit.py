"""Calls that negotiate and book."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Unpack, cast

from ccs.client import decode, encode
from ccs.client.calls.base import ISLAND
from ccs.client.calls.batches import Batches, Submission
from ccs.client.calls.change import ChangeCalls
from ccs.client.calls.follow import FollowCalls
from ccs.client.preflight import inspect_files, missing_program
from ccs.client.results import Offer, Receipt, Record, Refused
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.terms import TERMS, Kind
from ccs.parsing import command as commands
from ccs.parsing.command import StrPath
from ccs.parsing.keywords import Duration, JobOptions, Options, Time, instant, text
from ccs.parsing.notation import parse_signal
from ccs.parsing.script import Notice, with_header
from ccs.parsing.times import parse_zone
from ccs.rpc import convert
from ccs.rpc.v1 import island_pb2 as api
from ccs.rpc.v1 import request_pb2 as pb

_OF_JOBS = [it.keyword for it in TERMS.values() if it.only == "job"]
_DEFERRING = {"after", "after_any", "at", "not_before", "deploy"}
"""A job with one of these may need files that are made before it starts."""
_NO_TERMS = Submission.__optional_keys__ - Options.__optional_keys__


class SubmitCalls(ChangeCalls, FollowCalls):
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

        `script` is a path, or the text as bytes; `command` then holds its arguments, and
        `options` win over its #CCS and #SBATCH lines. An `attached` job reads what `write_input`
        sends, and the island keeps its output.
        """
        job = dict(options, command=command, script=script, array=array, hold=hold, key=key)
        warnings: list[str] = []
        request = await self._request(cast(Submission, job), self._command, warnings.append)
        request.command.attached = attached
        if terminal is not None:
            request.command.terminal.CopyFrom(encode.terminal(terminal))
        doubts = await self._check_files(request, [])
        response = await self._call(ISLAND.Submit, request)
        if not response.record.emulated:
            warnings += doubts
            if not (attached or doubts or self._is_portal) and (name := missing_program(request)):
                warnings.append(f"There is no program {name} here. The job fails without it.")
        response.warnings.extend(map(text, warnings))
        return decode.receipt(response)

    async def submit_many(self, jobs: Iterable[Submission]) -> list[Receipt | CcsError]:
        """Submit independent jobs, many to a call. Each is a dict of the arguments of `submit`.

        For each, in order: its receipt, or the error that `submit` would have raised. Once the
        island is `Unreachable`, the rest are not sent, and have that error too. This process's
        directory and environment must not change meanwhile: give jobs a `chdir` and an `env`.
        """
        batches = Batches(functools.partial(self._call, ISLAND.SubmitMany))
        command = functools.lru_cache(maxsize=16)(self._command)
        agents: list[str] = []
        for job in jobs:
            try:
                submit = await self._request(job, command, lambda _: None)
                await self._check_files(submit, agents)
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

        With `every` and `count`, book a series, each at the same time on the clocks of `zone`.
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
    ) -> list[Offer]:
        """List the earliest start of the whole request, then smaller or shorter but sooner offers.

        With `between`, list the intervals of possible starts between two times instead. Offers are
        for a reservation, or for a `job`, whose slot is longer by the island's overhead.
        """
        last = None
        if between:
            if options.get("at") or options.get("not_before"):
                raise InvalidInput("--between does not go with --at or --not-before.")
            first, last = map(instant, between)
            if last < first:
                raise InvalidInput("--between runs backwards. Write the earlier time first.")
            options["at"] = first
        job = job or any(map(options.get, _OF_JOBS)) or "." in str(options.get("gpus"))
        terms = await self._terms(options, Kind.JOB if job else Kind.RESERVATION)
        request = api.ListOffersRequest(terms=terms, latest_start=convert.timestamp(last))
        offers = (await self._call(ISLAND.ListOffers, request)).offers
        return [decode.offer(convert.offer_from_proto(offer)) for offer in offers]

    @contextlib.asynccontextmanager
    async def reservation(
        self, *, wait: bool = True, key: str | None = None, **options: Unpack[Options]
    ) -> AsyncIterator[Record]:
        """Reserve for a `with` block. With `wait`, the block begins when the reservation does.

        Leaving the block in any way ends the reservation, and the jobs that are still in it.
        """
        booking = self.reserve(key=key, **options)
        record: Record = await self._connection.finish(booking, undo=self.withdraw)
        try:
            if wait and not record.lapses:  # A tentative one waits for the block to confirm it.
                record = await self.wait(record, start=True)
            if record.state.is_final:
                reason = f": {record.reason}" if record.reason else "."
                raise Refused(f"Reservation {record.id} is {record.state} already{reason}")
            yield record
        finally:
            await self.withdraw(record)  # Unlike `cancel`, this accepts a reservation that is over.

    async def _request(
        self, job: Submission, common: Callable[..., bytes], notice: Notice
    ) -> api.SubmitRequest:
        job = cast(Submission, with_header(job, notice))
        options = cast(Options, {name: it for name, it in job.items() if name not in _NO_TERMS})
        command, script, array = job.get("command", ()), job.get("script"), job.get("array")
        arguments = commands.arguments(command)
        if script is None and not arguments:
            raise InvalidInput("A job needs a command or a script.")
        if not options.get("name"):
            options["name"] = os.path.basename(command[0])[:64]
        request = api.SubmitRequest(
            terms=await self._terms(options, Kind.JOB),
            array=None if array is None else encode.array(array),
            hold=job.get("hold", False),
            idempotency_key=encode.key(job.get("key")),
        )
        env, runs = tuple((job.get("env") or {}).items()), request.command  # A copy would be slow.
        runs.MergeFromString(common(job.get("chdir"), env, job.get("clean_env", False)))
        runs.arguments.extend(arguments)
        if isinstance(script, bytes):
            runs.script = script
        if wrapper := job.get("wrapper"):
            runs.wrapper.extend(commands.arguments(wrapper))
        if (container := encode.container(job, job.get("env") or ())) and container.image:
            runs.container.CopyFrom(container)
        if signal := job.get("resize_signal"):
            runs.resize_signal = parse_signal(str(signal))
        if job.get("append"):
            runs.append = True
        files = job.get("input"), job.get("output"), job.get("error")
        if any(files):
            runs.input, runs.output, runs.error = map(commands.file, files)
        return request

    async def _check_files(self, request: api.SubmitRequest, agents: list[str]) -> list[str]:
        """Refuse a job that must fail for its files, and return warnings where it only may.

        `agents` remembers the kinds of the island's agents from one job to the next.
        """
        warnings = []
        for fact, way_out in () if self._is_portal else inspect_files(request):
            if not way_out:
                warnings.append(f"{fact}.")
            elif request.hold or any(it.name in _DEFERRING for it, _ in request.terms.ListFields()):
                warnings.append(f"{fact}. The job fails if that is still so at its start.")
            else:
                if not (agents or self._connection.location.is_remote):
                    agents += {node.agent for node in await self.nodes()}
                if agents == ["local"]:
                    raise InvalidInput(f"{fact}. {way_out}")
                warnings.append(f"{fact} here. The job fails if that is so on its node too.")
        return warnings

    @property
    def _is_portal(self) -> bool:
        """Whether this client acts for another user, for whom its own files mean nothing."""
        return self._connection.location.user is not None

    def _command(self, chdir: StrPath | None, env: Iterable[tuple[str, str]], clean: bool) -> bytes:
        """Serialize the part of a command that comes from this process.

        A portal's variables must not reach its users' jobs, nor a token another island's jobs.
        """
        location = self._connection.location
        is_foreign = os.environ.get("CCS_TOKEN") != location.entry.token
        environment = commands.environment(
            dict(env),
            clean=clean,
            inherit=not self._is_portal,
            without=[b"CCS_TOKEN"] if is_foreign else [],
        )
        return pb.Command(
            directory=commands.directory(chdir),
            environment=environment,
            umask=commands.umask(),
            resource_limits=encode.own_rlimits(exact=False) if location.user is None else None,
        ).SerializeToString()
