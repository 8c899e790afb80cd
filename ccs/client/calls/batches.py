"""Any number of submits, in calls of the size that an island takes."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

from ccs.client import decode
from ccs.client.results import Receipt
from ccs.model.errors import CcsError, Unreachable
from ccs.model.limits import MAX_ARRAY_SIZE, MAX_PAGE_SIZE
from ccs.parsing.command import StrPath
from ccs.parsing.keywords import JobOptions
from ccs.rpc.v1.island_pb2 import SubmitManyRequest, SubmitManyResponse, SubmitRequest

_MOST_BYTES = 3 * 1024 * 1024  # An island takes 4 MiB.


class Submission(JobOptions, total=False):
    """One job or array for `submit_many`: the arguments of `submit`, by name."""

    command: Sequence[StrPath]
    script: StrPath | bytes | None
    array: str | Iterable[int] | None
    hold: bool
    key: str | None


class Batches:
    def __init__(self, call: Callable[[SubmitManyRequest], Awaitable[SubmitManyResponse]]) -> None:
        self._call = call
        self._outcomes: dict[int, Receipt | CcsError] = {}
        self._unsent: dict[int, SubmitRequest] = {}
        """Both dicts are keyed by the submit's position in the input."""
        self._bytes = self._requests = 0
        self._has_priority = False
        self._lost: Unreachable | None = None

    def skip(self, error: CcsError) -> None:
        self._outcomes[self._next_place()] = error

    async def add(self, submit: SubmitRequest) -> None:
        size, requests = submit.ByteSize(), len(submit.array.indices) or 1
        has_priority = bool(submit.terms.priority)
        if (
            len(self._unsent) == MAX_PAGE_SIZE
            or self._bytes + size > _MOST_BYTES
            or self._requests + requests > MAX_ARRAY_SIZE
            or has_priority != self._has_priority  # A denied priority would fail the whole call.
        ):
            await self._send()
        self._unsent[self._next_place()] = submit
        self._bytes += size
        self._requests += requests
        self._has_priority = has_priority

    async def outcomes(self) -> list[Receipt | CcsError]:
        await self._send()
        return [self._outcomes[place] for place in range(len(self._outcomes))]

    def _next_place(self) -> int:
        return len(self._outcomes) + len(self._unsent)

    async def _send(self) -> None:
        unsent, self._unsent, self._bytes, self._requests = self._unsent, {}, 0, 0
        if self._lost:
            self._outcomes |= dict.fromkeys(unsent, self._lost)
        elif unsent:
            try:
                answer = await self._call(SubmitManyRequest(submits=unsent.values()))
            except CcsError as error:
                self._outcomes |= dict.fromkeys(unsent, error)
                self._lost = error if isinstance(error, Unreachable) else None
            else:
                outcomes = map(decode.submitted, answer.outcomes)
                self._outcomes.update(zip(unsent, outcomes, strict=True))
