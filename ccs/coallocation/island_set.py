"""Several islands by name, and which of them would start a job soonest."""

import contextlib
import copy
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeAlias, TypeVar, Unpack

from ccs.client.calls.island import IslandCalls
from ccs.client.locate import known_islands
from ccs.client.results import Offer, Refused
from ccs.coallocation.groups import Placed
from ccs.model.errors import CcsError, InvalidInput, Unreachable
from ccs.model.terms import Terms
from ccs.parsing.command import StrPath
from ccs.parsing.keywords import JobOptions, Options, read_terms, text
from ccs.parsing.script import terms_of, with_header

_T = TypeVar("_T")
Gather: TypeAlias = Callable[..., Awaitable[Sequence[Any]]]
"""A function like `asyncio.gather`."""

_KEY_LABEL = "key"
_OF_ONE_ISLAND = {
    "after": "--after",
    "after_any": "--after-any",
    "after_failure": "--after-failure",
    "inside": "--in",
}


class IslandSet:
    """The islands in `names`, or else all in the client config. `connect` opens one by name."""

    def __init__(
        self, names: Iterable[str], connect: Callable[[str], IslandCalls], gather: Gather
    ) -> None:
        self._given = [names] if isinstance(names, str) else list(dict.fromkeys(names))
        self._connect = connect
        self._gather = gather
        self._islands: dict[str, IslandCalls] = {}
        self._users: dict[str, str] = {}

    async def close(self) -> None:
        for island in self._islands.values():
            await island.close()

    async def starts(self, **options: Unpack[Options]) -> dict[str, datetime | CcsError]:
        """When such a job would start on each island, or why it would not."""
        for name in _OF_ONE_ISLAND.keys() & options.keys():
            raise InvalidInput(f"{_OF_ONE_ISLAND[name]} names a request of one island. Name that.")
        terms, _ = read_terms(options, Terms())

        async def start(name: str) -> datetime:
            offers = await self._island(name).offers(job=True, **options)
            if not offers or falls_short(offers[0], terms):
                raise Refused("It has no room for all of it. `ccs offers` says more.")
            return offers[0].start

        return await self._ask_all(self._names(), start)

    async def submit(
        self,
        command: Sequence[StrPath] = (),
        *,
        script: StrPath | bytes | None = None,
        array: str | Iterable[int] | None = None,
        hold: bool = False,
        key: str | None = None,
        skipped: Callable[[CcsError], object] = lambda error: None,
        **options: Unpack[JobOptions],
    ) -> Placed:
        """Submit to the island that starts it soonest, or of equals the first. Others that refuse
        or do not answer are `skipped`. An array goes where its first element starts soonest.
        """
        array = array if isinstance(array, str | None) else list(array)
        names, errors, warnings = [], [], list[str]()
        given = dict(options, script=script, array=array, hold=hold, key=key)
        job: dict[str, Any] = dict(with_header(given, warnings.append))
        if key := job.get("key"):
            job["label"] = {**(job.get("label") or {}), _KEY_LABEL: key}
            names = [name for name in self._names() if await self._has_seen(name, key)]
        if not names:
            starts = await self.starts(**terms_of(job))
            errors = [it for it in starts.values() if isinstance(it, CcsError)]
            possible = {name: it for name, it in starts.items() if isinstance(it, datetime)}
            names = sorted(possible, key=possible.__getitem__)
        for name in names:
            try:
                with naming(name):
                    receipt = await self._island(name).submit(command, **job)
            except Refused as refusal:  # After any other error, the job may exist.
                errors.append(refusal)
                continue
            for error in errors:
                skipped(error)
            return Placed(name, replace(receipt, warnings=(*warnings, *receipt.warnings)))
        message = "\n  ".join(["No island takes it.", *map(str, errors)])
        for kind in (Unreachable, InvalidInput):
            if all(isinstance(error, kind) for error in errors):
                raise kind(message)
        raise Refused(message)

    def _names(self) -> list[str]:
        names = list(dict.fromkeys([*(self._given or known_islands()), *self._islands]))
        if not names:
            raise InvalidInput(
                "No client config names an island. `ccs token create --config` prints one."
            )
        return names

    def _island(self, name: str) -> IslandCalls:
        if name not in self._islands:
            self._islands[name] = self._connect(name)
        return self._islands[name]

    async def _ask_all(
        self, names: Iterable[str], ask: Callable[[str], Awaitable[_T]]
    ) -> dict[str, _T | CcsError]:
        """Ask all islands at once, so that the silent ones cost only one time-out in all."""

        async def answer(name: str) -> _T | CcsError:
            try:
                with naming(name):
                    return await ask(name)
            except CcsError as error:
                return error

        islands = {name: self._island(name) for name in names}  # A wrong name raises here.
        return dict(zip(islands, await self._gather(*map(answer, islands)), strict=True))

    async def _user(self, name: str) -> str:
        """Return our user on an island. Anyone can set any label, so lookups filter by owner."""
        if name not in self._users:
            self._users[name] = (await self._island(name).access.whoami()).user
        return self._users[name]

    async def _has_seen(self, name: str, key: str) -> bool:
        """Whether an island has a job with `key`. A silent island raises, since it may have it."""
        with naming(name):
            label, user = {_KEY_LABEL: text(key)}, await self._user(name)
            return bool(await self._island(name).list(all=True, user=user, label=label))


@contextlib.contextmanager
def naming(island: str) -> Iterator[None]:
    """Prefix any error with the name of the island that it came from."""
    try:
        yield
    except CcsError as error:
        named = copy.copy(error)
        named.args = (f"{island}: {error}",)
        raise named from None


def falls_short(offer: Offer, terms: Terms) -> bool:
    """Whether an offer is less than was asked. The first offer is, if the whole has no slot."""
    demand = terms.demand
    length = (offer.end - offer.start).total_seconds()
    return (
        offer.node_count < (demand.nodes or len(demand.on))
        or (offer.tasks or 0) < (demand.tasks or 0)
        or offer.cpus < (demand.cpus_per_task or 0)
        or offer.gpus < (demand.gpus or 0)
        or (length < (terms.duration or 0) and not terms.restartable)
    )
