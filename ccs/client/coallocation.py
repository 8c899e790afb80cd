"""Co-allocation: hold the same start on every island, and only then confirm each hold.

The coordinator keeps nothing. A hold is a tentative request that carries its command, and the
group's key as a label. So wherever the coordinator dies, what it has not confirmed lapses, and the
key finds the rest. A cancel is final and a confirm then fails, so an undo wins over any finish.
"""

import functools
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Unpack

from ccs.client import gate
from ccs.client.groups import KEY_LABEL, Group, Part, Place, Placed, checked_key, describe, new_key
from ccs.client.options import Duration, JobOptions, Time, instant, of_terms, overlay, seconds
from ccs.client.results import Offer, Record, Refused
from ccs.client.roster import Roster, naming
from ccs.client.window import common_now, first_common
from ccs.model.errors import CcsError, InvalidInput, NotFound, Unreachable
from ccs.model.limits import HORIZON
from ccs.model.notation import listing
from ccs.model.states import State
from ccs.model.time import stamp

_MOST_PARTS = 32
_MOST_TRIES = 4
_OF_THE_GROUP = ("at", "not_before", "tentative")
_UNFIT = ("after", "after_any", "requeue", "restartable", "background", "deadline")
_HOLD = "2m"


class Coallocator(Roster):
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
        now = await common_now(
            {it.island: self._island(it.island) for it in parts}, seconds(max_skew)
        )
        last = now + timedelta(seconds=HORIZON // 2) if latest is None else _time(latest)
        if (at := options.get("at")) is not None:
            first = last = _time(at)
            if first <= now:
                raise Refused("A group needs some seconds to be booked. Give a later --at.")
        else:
            first = max(
                now + timedelta(seconds=seconds(notice)), _time(options.get("not_before") or 0)
            )

        async def ask(part: Part, start: datetime) -> list[Offer]:
            offers = []
            if start <= last:
                with naming(part.island):
                    offers = await self._island(part.island).offers(
                        between=(start, last), job=bool(part.command), **of_terms(part.options)
                    )
            if not offers:
                when = (
                    "then" if at else f"by {stamp(int(last.timestamp()))}" if latest else "at all"
                )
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
        if found and not _group(key, found).flaw:
            return await self._confirm(_group(key, found), names)
        if any(it.record.attempt for it in found):
            raise Refused(f"The group {key} has been started before. Give another key.")
        await self._free(found)
        tried = max((_place(it).attempt for it in found), default=0)
        for attempt in range(tried + 1, tried + _MOST_TRIES + 1):
            start = await self.common_start(
                parts, latest=latest, notice=notice, max_skew=max_skew, **options
            )
            try:
                held = await self._hold(
                    key, attempt, asked, start, options.get("tentative") or _HOLD
                )
            except Refused as refusal:
                await self._abandon(key, names)
                if options.get("at") or not (refusal.offers or await self._is_past(start, names)):
                    raise
                lost = refusal  # Somebody was quicker, or we were too slow.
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

    async def group(self, key: str, *, user: str | None = None) -> Group:
        """The caller's group, or that of `user`, with the addresses of parts that have started."""
        group = await self._look_up(key, user)
        return replace(group, parts=tuple([await self._with_addresses(it) for it in group.parts]))

    async def finish(self, key: str, *, user: str | None = None) -> Group:
        """Confirm what is still tentative. If a part is lost, free the others, and raise."""
        group = await self._look_up(key, user)
        return await self._confirm(group, [part.island for part in group.parts], user)

    async def undo(self, key: str, *, user: str | None = None) -> Group:
        """Cancel every part. What can be reached is freed even if an island cannot."""
        silent: list[CcsError] = []
        found = await self._find(key, self._names(), user, silent)
        await self._free(found)
        if silent and not _is_whole(key, found):
            raise Unreachable(f"{silent[0]} All else is freed. Undo {key} again when it is back.")
        return await self.group(key, user=user)

    async def wait(
        self, key: str, timeout: float | None = None, *, user: str | None = None
    ) -> Group:
        """The group, once all its parts have started. Raises Refused if one is lost."""
        began = time.monotonic()
        group = await self._look_up(key, user)
        if group.flaw:
            raise Refused(f"The group {key} is broken: {group.flaw}.")
        parts = []
        for part in group.parts:
            left = None if timeout is None else timeout - (time.monotonic() - began)
            with naming(part.island):
                record = await self._island(part.island).wait(part.record, left, start=True)
            part = Placed(part.island, record)
            if record.state not in (State.RUNNING, State.COMPLETED):
                raise Refused(f"The group {key} is broken: {describe(part)}.")
            parts.append(await self._with_addresses(part))
        return replace(group, parts=tuple(parts))

    async def _hold(
        self, key: str, attempt: int, parts: Sequence[Part], start: datetime, hold: Duration
    ) -> tuple[Placed, ...]:
        islands = {part.island: self._island(part.island) for part in parts}
        has_jobs = any(part.command for part in parts)
        contacts = await gate.contacts(islands, key, start) if has_jobs else {}
        held = []
        for number, part in enumerate(parts, 1):
            place, options = Place(number, len(parts), attempt), part.options.copy()
            options["label"] = {**(options.get("label") or {}), **place.labels(key)}
            options["at"], options["tentative"] = start, hold
            island, once = islands[part.island], f"group {key} {attempt} {number}"
            with naming(part.island):
                if part.command:
                    options = gate.guarded(options, key, number, contacts)
                    record = await island.submit(part.command, key=once, **options)
                else:
                    record = await island.reserve(key=once, **of_terms(options))
                if record.at != start:  # An island takes a start that has just passed for now.
                    raise Refused("The start has passed.")
            held.append(Placed(part.island, record))
        return tuple(held)

    async def _confirm(self, group: Group, names: Sequence[str], user: str | None = None) -> Group:
        parts = []
        try:
            if group.flaw:
                raise Refused(f"The group {group.key} is broken: {group.flaw}.")
            for part in group.parts:
                if part.record.state is State.TENTATIVE:
                    with naming(part.island):
                        record = await self._island(part.island).confirm(part.record)
                    part = Placed(part.island, record)
                parts.append(part)
        except BaseException:
            await self._abandon(group.key, names, user)
            raise
        return replace(group, parts=tuple(parts))

    async def _abandon(self, key: str, names: Sequence[str], user: str | None = None) -> None:
        """By label, since the reply to the last hold or confirm may have been lost."""
        silent: list[CcsError] = []
        await self._free(await self._find(key, names, user, silent))
        if silent:
            raise Unreachable(
                f"{silent[0]} The other parts are freed. When it is back: ccs coallocate undo {key}"
            )

    async def _free(self, parts: Iterable[Placed]) -> None:
        errors = []
        for part in parts:
            if not part.record.state.is_final:
                try:
                    with naming(part.island):
                        await self._island(part.island).cancel(part.record)
                except CcsError as error:
                    errors.append(error)
        if errors:
            raise errors[0]

    async def _look_up(self, key: str, user: str | None) -> Group:
        """An island that does not answer matters only if a part is missing."""
        silent: list[CcsError] = []
        found = await self._find(checked_key(key), self._names(), user, silent)
        if silent and not _is_whole(key, found):
            raise silent[0]
        if not found:
            whose = f"{user} has" if user else "You have"
            raise NotFound(f"{whose} no group {key} on {listing(self._names())}.")
        return _group(key, found)

    async def _find(
        self,
        key: str,
        names: Iterable[str],
        user: str | None = None,
        silent: list[CcsError] | None = None,
    ) -> list[Placed]:
        """The parts of all tries. Errors go into `silent`, if that is given."""
        found: dict[Record, Placed] = {}  # Two names may lead to one island.
        for name in names:
            island = self._island(name)
            try:
                with naming(name):
                    owner = user or await self._user(name)
                    records = await island.list(all=True, user=owner, label={KEY_LABEL: key})
            except CcsError as error:
                if silent is None:
                    raise
                silent.append(error)
            else:
                found = {it: Placed(name, it) for it in records if Place.of(it)} | found
        return list(found.values())

    async def _is_past(self, start: datetime, names: Iterable[str]) -> bool:
        return any([(await self._island(name).island()).now >= start for name in names])

    async def _with_addresses(self, part: Placed) -> Placed:
        if not part.record.nodes:
            return part
        with naming(part.island):
            known = {node.name: node.address for node in await self._island(part.island).nodes()}
        return replace(part, addresses=tuple(known.get(it) or it for it in part.record.nodes))


def _completed(parts: Iterable[Part], defaults: JobOptions) -> list[Part]:
    """Each with the group's options, where it has none of its own."""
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


def _place(part: Placed) -> Place:
    place = Place.of(part.record)
    assert place is not None
    return place


def _group(key: str, found: Sequence[Placed]) -> Group:
    """As of its last try."""
    last = max(_place(part).attempt for part in found)
    parts = {_place(it): it for it in found if _place(it).attempt == last}
    in_order = tuple(parts[place] for place in sorted(parts))
    return Group(key, min(parts).size, in_order, in_order[0].record.at)


def _is_whole(key: str, found: Sequence[Placed]) -> bool:
    return bool(found) and len((group := _group(key, found)).parts) == group.size
