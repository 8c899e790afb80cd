"""Fair share over the tree of accounts, after Slurm's Fair Tree.

An account's members and its child accounts compete as siblings, and are ranked by their faded use
for each share. Work without an account competes at the top, under its user's name.
"""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from ccs.model.account_tree import AccountNode, lineage
from ccs.model.charge import Charge
from ccs.model.machine import Island
from ccs.model.time import Instant, Seconds

if TYPE_CHECKING:
    from ccs.planner.policies import W

POOL: Final = "*"
"""Stands for those members of an account who have no shares of their own, and count as one."""

_OWNER: Final = attrgetter("account", "user")
_USER: Final = attrgetter("user")


class Party(NamedTuple):
    """A user in an account, or with no `user` the account with all that is below it."""

    account: str | None
    user: str | None = None


class FairTree:
    def __init__(self, half_life: Seconds) -> None:
        self.half_life = half_life
        self.charges = 0
        """How many charges there have been."""
        self._tree: dict[str, AccountNode] = {}
        self._cpus_per_gpu = 0.0
        self._usage: dict[Party, tuple[float, Instant]] = {}
        self._paths: dict[tuple[str | None, str], tuple[Party, ...]] = {}
        self._pools: dict[str | None, int] = {}

    def survey(self, island: Island) -> None:
        """Take the island's accounts, and weigh a GPU as the CPUs that its nodes have for each."""
        self._tree = tree = island.account_tree
        self._pools = {name: [*it.member_shares.values()].count(None) for name, it in tree.items()}
        gpus = sum(len(node.gpus) for node in island.nodes)
        self._cpus_per_gpu = sum(node.cpus for node in island.nodes if node.gpus) / max(gpus, 1)

    def member(self, account: str | None, user: str) -> Party:
        """A name that is no account is only a label, and earns no share."""
        return Party(account if account in self._tree else None, user)

    def path(self, account: str | None, user: str) -> tuple[Party, ...]:
        """Return who competes for this user's work at each level, from the top."""
        if (path := self._paths.get((account, user))) is None:
            own, tree = self.member(account, user), self._tree
            above = [Party(name) for name in reversed(lineage(tree, own.account))]
            above = [it for it in above if self.shares(it) is not None]
            leaf = own._replace(user=POOL) if self.shares(own) is None else own
            path = self._paths[account, user] = (*above, leaf)
        return path

    def shares(self, party: Party) -> int | None:
        if party.account is None:
            return 1
        if party.user == POOL:
            return self._pools[party.account]
        node = self._tree[party.account]
        return node.shares if party.user is None else node.member_shares.get(party.user, 1)

    def charge(self, charge: Charge) -> None:
        amount = max(charge.cpu_seconds, charge.gpu_seconds * self._cpus_per_gpu, key=abs)
        self.add(charge.account, charge.user, amount, charge.at)

    def add(self, account: str | None, user: str, amount: float, at: Instant) -> None:
        """Count use whose GPUs have been weighed already."""
        self.charges += 1
        for party in {*self.path(account, user), self.member(account, user)}:
            latest = max(at, self._usage.get(party, (0, at))[1])
            self._usage[party] = self.used(party, latest) + self._faded(amount, latest - at), latest

    def snapshot(self) -> "FairTree":
        """Return a copy that later charges do not change."""
        frozen = copy(self)
        frozen._usage = self._usage.copy()
        return frozen

    def used(self, party: Party, now: Instant) -> float:
        used, at = self._usage.get(party, (0, now))
        return self._faded(used, max(now - at, 0))

    def users(self) -> Iterator[Party]:
        """Yield each user, in each account, who has been charged."""
        return (party for party in self._usage if party.user not in (None, POOL))

    def per_share(self, party: Party, used: float) -> float:
        """Return the figure by which siblings are ranked, the lowest first."""
        shares = self.shares(party)
        return used / shares if shares else _without_shares(used)

    def order(self, waiting: Sequence["W"], now: Instant) -> list["W"]:
        """Order the requests, which come oldest first. What waits ahead counts as used.

        Siblings take turns, each with its requests in the order that the level below has given.
        So there is one sort for each level, from the deepest up, and ties go to the older request.
        """
        owners: list[Any] = list(map(_OWNER if self._tree else _USER, waiting))
        paths = {it: self.path(*it) if self._tree else self.path(None, it) for it in set(owners)}
        costs = [it.size.cpus * it.duration for it in waiting]
        for position, it in enumerate(waiting) if self._cpus_per_gpu else ():
            if (gpus := it.gpus * self._cpus_per_gpu) > it.size.cpus:
                costs[position] = math.ceil(gpus * it.duration)
        order: Sequence[int] = range(len(waiting))
        for level in reversed(range(max(map(len, paths.values()), default=0))):
            parties = {owner: path[level] for owner, path in paths.items() if level < len(path)}
            tallies = {it: [self.used(it, now), self.shares(it) or 0] for it in parties.values()}
            tally_of = {owner: tallies[party] for owner, party in parties.items()}.get
            turns = [0.0] * len(waiting)
            for position in order:
                if tally := tally_of(owners[position]):
                    used, shares = tally
                    turns[position] = used / shares if shares else _without_shares(used)
                    tally[0] = used + costs[position]
            order = sorted(range(len(waiting)), key=turns.__getitem__)
        return list(map(waiting.__getitem__, order))

    def _faded(self, amount: float, age: Seconds) -> float:
        return amount * math.exp2(-age / self.half_life)


def _without_shares(used: float) -> float:
    """Siblings without shares come after all others, and in the order of their use."""
    return 1e100 * (1 + max(used, 0))
