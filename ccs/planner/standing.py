"""Says where accounts and users stand in fair share, from the figures that order the backlog."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ccs.model.request import Request
from ccs.model.time import Instant
from ccs.planner.fair_tree import POOL, FairTree, Party


class Standing(NamedTuple):
    share: float
    use: float
    """Both are fractions of what all siblings have."""
    rank: int | None = None
    """Only a user has a rank. The first is 1, and equals have the same."""
    factor: float | None = None
    """The fraction of the users that do not go before this one."""


def standings(fair: FairTree, members: Iterable[Party], now: Instant) -> dict[Party, Standing]:
    """Rank these users among themselves, and compare the accounts above them with their siblings.

    `members` may name further accounts. One that has no shares of its own is left out.
    """
    every_path = {it: fair.path(it.account, it.user or "") for it in members}
    paths = {it: path for it, path in every_path.items() if it.user}
    families: dict[tuple[Party, ...], set[Party]] = defaultdict(set)
    for member, path in every_path.items():
        for level, party in enumerate(path if member.user else path[:-1]):
            families[path[:level]].add(party)
    found, per_share = {}, {}
    for siblings in families.values():
        used = {it: max(fair.used(it, now), 0) for it in sorted(siblings, key=str)}
        all_shares, all_used = sum(fair.shares(it) or 0 for it in used), sum(used.values())
        for it in used:
            share = (fair.shares(it) or 0) / (all_shares or 1)
            found[it] = Standing(share, used[it] / (all_used or 1))
            per_share[it] = fair.per_share(it, used[it])

    depth = max(map(len, paths.values()), default=0)
    keys = {
        it: (*map(per_share.get, path), *[0.0] * (depth - len(path))) for it, path in paths.items()
    }
    ahead: dict[object, int] = {}
    for position, key in enumerate(sorted(keys.values())):
        ahead.setdefault(key, position)
    for member, path in paths.items():
        before = ahead[keys[member]]
        found[member] = found[path[-1]]._replace(rank=before + 1, factor=1 - before / len(paths))
    return {party: it for party, it in found.items() if party.user != POOL}


def standing_in_words(
    fair: FairTree, request: Request, waiting: Iterable[Request], now: Instant
) -> str:
    """Say in one sentence where the request's owner stands among the users who have work waiting.

    The sentence is empty if no other user waits.
    """
    own = fair.member(request.account, request.user)
    owners = {(it.account, it.user) for it in waiting}
    members = {own, *(fair.member(*owner) for owner in owners)}
    if len(members) == 1:
        return ""
    found, who = standings(fair, members, now), _named(own)
    place = f"By fair share, {who} has rank {found[own].rank} of the {len(members)} who wait"
    for party in (*fair.path(request.account, request.user)[:-1], own):
        share, use, *_ = found[party]
        if not share:
            return f"{place}, as {_named(party)} has no shares."
        if use > share + 0.005:
            return (
                f"{place}, as {_named(party)} has had {use:.0%} of the recent use at its level, "
                f"with {share:.0%} of the shares."
            )
    return f"{place}, and has used no more than its share."


def _named(party: Party) -> str:
    if party.user is None:
        return f"account {party.account}"
    return f"user {party.user}" + (f" in {party.account}" if party.account else "")
