"""Finds a group by its key alone, to follow, confirm or cancel it."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ccs.client.results import Node, Record, Refused
from ccs.coallocation.groups import (
    KEY_LABEL,
    Group,
    Place,
    Placed,
    checked_key,
    describe,
    token_name,
)
from ccs.coallocation.island_set import IslandSet, naming
from ccs.model.errors import CcsError, NotFound, Unreachable
from ccs.model.notation import listing
from ccs.model.states import State


class GroupCalls(IslandSet):
    async def group(self, key: str, *, user: str | None = None) -> Group:
        """Get the caller's or `user`'s group, with the addresses of parts that have started."""
        group = await self._look_up(key, user)
        return replace(group, parts=tuple([await self._with_addresses(it) for it in group.parts]))

    async def confirm(self, key: str, *, user: str | None = None) -> Group:
        """Confirm what is still tentative. If a part is lost, free the others, and raise."""
        group = await self._look_up(key, user)
        return await self._confirm(group, [part.island for part in group.parts], user)

    async def cancel(self, key: str, *, user: str | None = None) -> Group:
        """Cancel every part. What can be reached is freed even if an island cannot."""
        silent: list[CcsError] = []
        found = await self._find(key, self._names(), user, silent)
        await self._free(found)
        await self._revoke(key, self._names(), user)
        if silent and not _is_whole(key, found):
            raise Unreachable(f"{silent[0]} All else is freed. Cancel {key} again when it is back.")
        return await self.group(key, user=user)

    async def wait(
        self, key: str, timeout: float | None = None, *, user: str | None = None
    ) -> Group:
        """Wait until all the group's parts have started. Raises Refused if a part is lost."""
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
        """Free the parts by label, since the reply to the last hold or confirm may be lost."""
        silent: list[CcsError] = []
        await self._free(await self._find(key, names, user, silent))
        await self._revoke(key, names, user)
        if silent:
            raise Unreachable(
                f"{silent[0]} The rest is freed. When it is back: ccs coallocate cancel {key}"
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

    async def _revoke(self, key: str, names: Iterable[str], user: str | None) -> None:
        """Revoke the parts' tokens. A token that the caller cannot revoke expires by itself."""

        async def revoke(name: str) -> None:
            access, owner = self._island(name).access, user or await self._user(name)
            for token in await access.tokens(all_users=owner != await self._user(name)):
                if (token.name, token.user, token.scopes) == (token_name(key), owner, ("read",)):
                    await access.revoke_token(token.id)

        await self._ask_all(names, revoke)

    async def _look_up(self, key: str, user: str | None) -> Group:
        """Find a group. An island that does not answer matters only if a part is missing."""
        silent: list[CcsError] = []
        found = await self._find(key, self._names(), user, silent)
        if silent and not _is_whole(key, found):
            raise silent[0]
        if not found:
            whose = f"{user} has" if user else "You have"
            raise NotFound(f"{whose} no group {key} on {listing(self._names())}.")
        return last_try(key, found)

    async def _find(
        self,
        key: str,
        names: Iterable[str],
        user: str | None = None,
        silent: list[CcsError] | None = None,
    ) -> list[Placed]:
        """Find the parts of all tries. Errors go into `silent`, if that is given."""
        label = {KEY_LABEL: checked_key(key)}

        async def records(name: str) -> list[Record]:
            owner = user or await self._user(name)
            return await self._island(name).list(all=True, user=owner, label=label)

        found: dict[Record, Placed] = {}  # Two names may lead to one island.
        for name, answer in (await self._ask_all(names, records)).items():
            if not isinstance(answer, CcsError):
                found = {it: Placed(name, it) for it in answer if Place.of(it)} | found
            elif silent is None:
                raise answer
            else:
                silent.append(answer)
        return list(found.values())

    async def _with_addresses(self, part: Placed) -> Placed:
        if not part.record.nodes:
            return part
        with naming(part.island):
            known = {node.name: _address(node) for node in await self._island(part.island).nodes()}
        return replace(part, addresses=tuple(known.get(it, it) for it in part.record.nodes))


def _address(node: Node) -> str:
    """Return a node's address. A local node lacks one only if its island is on no network."""
    return node.address or ("127.0.0.1" if node.agent == "local" else node.name)


def place_of(part: Placed) -> Place:
    place = Place.of(part.record)
    assert place is not None
    return place


def last_try(key: str, found: Sequence[Placed]) -> Group:
    last = max(place_of(part).attempt for part in found)
    parts = {place_of(it): it for it in found if place_of(it).attempt == last}
    in_order = tuple(parts[place] for place in sorted(parts))
    return Group(key, min(parts).size, in_order, in_order[0].record.at)


def _is_whole(key: str, found: Sequence[Placed]) -> bool:
    return bool(found) and len((group := last_try(key, found)).parts) == group.size
