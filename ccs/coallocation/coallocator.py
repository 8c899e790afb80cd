"""Co-allocation: hold the same start on every island, and only then confirm each hold.

The coordinator keeps nothing. A hold is a tentative request that carries its command, and the
group's key as a label. So wherever the coordinator dies, what it has not confirmed lapses, and the
key finds the rest. A cancel is final and a confirm then fails, so a cancel always wins.
"""

import functools
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Unpack

from ccs.client.calls.island import IslandCalls
from ccs.client.results import Offer, Refused
from ccs.coallocation import barrier_setup
from ccs.coallocation.common_start import common_now, first_common
from ccs.coallocation.group_calls import GroupCalls, last_try, place_of
from ccs.coallocation.groups import Group, Part, Place, Placed, checked_key, new_key
from ccs.coallocation.island_set import naming
from ccs.model.errors import InvalidInput
from ccs.model.limits import HORIZON
from ccs.model.time import stamp
from ccs.parsing.keywords import Duration, JobOptions, Time, instant, of_terms, overlay, seconds

_MOST_PARTS = 32
_MOST_TRIES = 4
_OF_THE_GROUP = ("at", "not_before", "tentative")
_UNFIT = ("after", "after_any", "after_failure", "requeue", "restartable", "background", "deadline")
_HOLD = "2m"
_FARTHEST = timedelta(seconds=HORIZON // 2)


class Coallocator(GroupCalls):
    async def common_start(
        self,
        parts: Iterable[Part],
        *,
        latest: Time | None = None,
        notice: Duration = "10s",
        max_skew: Duration = "2s",
        **options: Unpack[JobOptions],
    ) -> datetime:
        """The start that `coallocate` would ask for now. Nothing is booked."""
        parts = _completed(parts, options)
        now = await common_now(self._islands_of(parts), seconds(max_skew))
        first = max(now + timedelta(seconds=seconds(notice)), _time(options.get("not_before") or 0))
        last, when = now + _FARTHEST, "at all"
        if latest is not None:
            last, when = _time(latest), f"by {stamp(instant(latest))}"
        if (at := options.get("at")) is not None:
            first = last = _time(at)
            when = "then"
            if first <= now:
                raise Refused("A group needs some seconds to be booked. Give a later --at.")

        async def ask(part: Part, start: datetime) -> list[Offer]:
            offers = []
            if start <= last:
                with naming(part.island):
                    offers = await self._island(part.island).offers(
                        between=(start, last), job=bool(part.command), **of_terms(part.options)
                    )
            if not offers:
                raise Refused(
                    f"The parts cannot start together {when}: there is no room on {part.island}. "
                    f"`ccs offers --island {part.island}` shows what it has."
                )
            return offers

        return await first_common([functools.partial(ask, part) for part in parts], first)

    async def coallocate(
        self,
        parts: Iterable[Part],
        *,
        key: str | None = None,
        latest: Time | None = None,
        notice: Duration = "10s",
        max_skew: Duration = "2s",
        **options: Unpack[JobOptions],
    ) -> Group:
        """Book all `parts` for their earliest common start, or none. `options` are their defaults.

        The start is at least `notice` away, and no later than `latest`. Each part is held for
        `tentative`. With the `key` of an earlier call, this takes up where that one stopped.
        """
        key = checked_key(key or new_key())
        parts = list(parts)
        asked = _completed(parts, options)
        names = list(dict.fromkeys(part.island for part in parts))
        found = await self._find(key, names)
        if found and not last_try(key, found).flaw:
            return await self._confirm(last_try(key, found), names)
        if any(it.record.attempt for it in found):
            raise Refused(f"The group {key} has been started before. Give another key.")
        await self._free(found)
        hold = options.get("tentative") or _HOLD
        tried = max((place_of(it).attempt for it in found), default=0)
        for attempt in range(tried + 1, tried + _MOST_TRIES + 1):
            start = await self.common_start(
                parts, latest=latest, notice=notice, max_skew=max_skew, **options
            )
            try:
                held = await self._hold(key, attempt, asked, start, hold)
            except Refused as refusal:
                await self._abandon(key, names)
                if options.get("at") or not (refusal.offers or await self._is_past(start, names)):
                    raise
                lost = refusal  # Another request took the slot, or the start has passed.
            except BaseException:
                await self._abandon(key, names)
                raise
            else:
                try:
                    return await self._confirm(Group(key, len(held), held, start), names)
                except Refused as refusal:
                    if options.get("at") or not await self._is_past(start, names):
                        raise
                    lost = refusal
            notice = 2 * seconds(notice) + 1
        raise Refused(f"Gave up after {_MOST_TRIES} tries, and nothing is booked. {lost}")

    async def _hold(
        self, key: str, attempt: int, parts: Sequence[Part], start: datetime, hold: Duration
    ) -> tuple[Placed, ...]:
        islands = self._islands_of(parts)
        has_jobs = any(part.command for part in parts)
        contacts = await barrier_setup.contacts(islands, key, start) if has_jobs else {}
        held = []
        for number, part in enumerate(parts, 1):
            place, options = Place(number, len(parts), attempt), part.options.copy()
            options["label"] = {**(options.get("label") or {}), **place.labels(key)}
            options["at"], options["tentative"] = start, hold
            island, once = islands[part.island], f"group {key} {attempt} {number}"
            with naming(part.island):
                if part.command:
                    options = barrier_setup.guarded(options, key, number, contacts)
                    record = await island.submit(part.command, key=once, **options)
                else:
                    record = await island.reserve(key=once, **of_terms(options))
                if record.at != start:  # An island turns a start that has just passed into now.
                    raise Refused("The start has passed.")
            held.append(Placed(part.island, record))
        return tuple(held)

    def _islands_of(self, parts: Iterable[Part]) -> dict[str, IslandCalls]:
        return {part.island: self._island(part.island) for part in parts}

    async def _is_past(self, start: datetime, names: Iterable[str]) -> bool:
        return any([(await self._island(name).island()).now >= start for name in names])


def _completed(parts: Iterable[Part], defaults: JobOptions) -> list[Part]:
    """Check the parts, and fill in the group's options where a part has none of its own."""
    completed, places = [], set()
    for part in parts:
        for name in _OF_THE_GROUP & part.options.keys():
            raise InvalidInput(f"{_flag(name)} is for the whole group, and not for one part.")
        options = overlay(defaults, part.options, without=_OF_THE_GROUP)
        for name in _UNFIT & options.keys():
            raise InvalidInput(
                f"A part starts once, with the others, so it takes no {_flag(name)}."
            )
        if not options.get("time"):
            raise InvalidInput("A group needs a length. Give --time.")
        if (place := (part.island, options.get("partition"))) in places:
            raise InvalidInput(
                f"Two parts are on {part.island}. Join them, or give each its own --partition."
            )
        places.add(place)
        completed.append(Part(part.island, part.command, **options))
    if not 1 <= len(completed) <= _MOST_PARTS:
        raise InvalidInput(f"A group has from 1 to {_MOST_PARTS} parts.")
    return completed


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _time(time: Time) -> datetime:
    return datetime.fromtimestamp(instant(time), UTC)
