"""Works out what a call makes of the accounts, and refuses what would not be a tree."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ccs.managers.access import checks
from ccs.managers.access.user_lookup import exists, is_among
from ccs.model.account_tree import MAX_ACCOUNTS, MAX_DEPTH, MAX_SHARES
from ccs.model.errors import InvalidInput, NotFound
from ccs.model.limits import MAX_COUNT, MAX_DURATION
from ccs.model.machine import LIMIT_KEYS, TIME_LIMITS
from ccs.model.notation import format_duration, listing, quoted
from ccs.rpc.v1 import access_pb2 as pb
from ccs.store.access.accounts import Account, Period


class Draft:
    """A copy of all accounts, deleted ones too, to which changes are made before any is saved."""

    def __init__(self, accounts: Mapping[str, Account]) -> None:
        self._old = accounts
        self._new = dict(accounts)
        self._defaults = {user: it.name for it in accounts.values() for user in it.default_for}

    def changed(self) -> list[Account]:
        """Check the tree as a whole, and return the accounts that differ."""
        if sum(not it.is_deleted for it in self._new.values()) > MAX_ACCOUNTS:
            raise InvalidInput(f"An island can have {MAX_ACCOUNTS:,} accounts. Delete some.")
        changed = [it for name, it in self._new.items() if it != self._old.get(name)]
        for account in (*changed, *self._new.values()):
            self._check_ancestors(account)
        return changed

    def set(self, request: pb.SetAccountRequest) -> None:
        _check(request)
        old = self._new.get(request.name)
        old = Account(request.name) if old is None or old.is_deleted else old
        gone, defaulting = set(request.remove_members), set(request.default_for)
        members = old.members.union(request.add_members, defaulting) - gone
        checks.check_people(members)
        for user in [it.user for it in request.member_shares] + [it.user for it in request.limits]:
            is_known = user in ("", "*", *old.member_shares, *old.limits)
            if not (is_known or is_among(user, members)):
                raise InvalidInput(
                    f"{quoted(user)} is no user in the account {old.name}. Add them with --add."
                )
        shares = old.member_shares | {it.user: _shares(it.shares) for it in request.member_shares}
        self._new[old.name] = replace(
            old,
            members=members,
            default_for=(old.default_for | defaulting) - gone,
            period=Period(request.period or old.period),
            cpu_seconds=_budget(request, "cpu_seconds", old.cpu_seconds),
            gpu_seconds=_budget(request, "gpu_seconds", old.gpu_seconds),
            parent=(request.parent or None) if request.HasField("parent") else old.parent,
            shares=_shares(request.shares) if request.HasField("shares") else old.shares,
            member_shares={user: it for user, it in shares.items() if it != 1 and user not in gone},
            limits={u: it for u, it in _limits(old, request.limits).items() if u not in gone},
        )
        for user in defaulting:
            if (name := self._defaults.get(user, old.name)) != old.name:
                other = self._new[name]
                self._new[name] = replace(other, default_for=other.default_for - {user})
            self._defaults[user] = old.name

    def delete(self, name: str) -> None:
        """The account's children move up, and its own work counts for its parent from now on."""
        if name not in self._new or (old := self._new[name]).is_deleted:
            raise NotFound(f"There is no account {name[:80]!r}. `ccs admin account ls` lists all.")
        self._new[name] = Account(name, parent=old.parent, shares=None, is_deleted=True)
        for child in [it for it in self._new.values() if it.parent == name]:
            self._new[child.name] = replace(child, parent=old.parent)

    def _check_ancestors(self, account: Account) -> None:
        names = [account.name]
        while (name := self._new[names[-1]].parent) is not None:
            if name not in self._new or self._new[name].is_deleted:
                raise NotFound(
                    f"There is no account {quoted(name)} to be the parent of {names[-1]}. "
                    "Make that one first."
                )
            if name in names:
                circle = " in ".join([*names[names.index(name) :], name])
                raise InvalidInput(f"An account cannot lie within itself, as in {circle}.")
            names.append(name)
            if len(names) - account.is_deleted > MAX_DEPTH:
                raise InvalidInput(
                    f"The tree of accounts can be {MAX_DEPTH} levels deep, and {account.name} "
                    "would lie deeper. Choose a parent nearer the top."
                )


def _check(request: pb.SetAccountRequest) -> None:
    checks.check_word("An account's name", request.name)
    checks.check_people([*request.add_members, *request.default_for])
    if request.name == "*":
        raise InvalidInput("No account can be called *, which in a limit means each account.")
    if request.period and request.period not in list(Period):
        raise InvalidInput(f"A period is one of {listing(Period)}.")
    if groups := [name for name in request.default_for if name.startswith("@")]:
        raise InvalidInput(f"{groups[0]} is a group. Only a user has a default account.")
    for name in (*request.add_members, *request.default_for):
        if not exists(name):
            raise InvalidInput(f"The head knows no Unix user or @group {name!r}.")
    if any(it.user in ("", "*") for it in request.member_shares):
        raise InvalidInput("A member's shares need the name of one user.")


def _shares(asked: int) -> int | None:
    if asked > MAX_SHARES:
        raise InvalidInput(f"Shares are from 0 to {MAX_SHARES:,}, or parent.")
    return None if asked < 0 else asked


def _budget(request: pb.SetAccountRequest, field: str, old: int | None) -> int | None:
    asked = next((value for it, value in request.ListFields() if it.name == field), old)
    return None if asked is None or asked < 0 else int(asked)


def _limits(old: Account, changes: Iterable[pb.AccountLimit]) -> dict[str, dict[str, int]]:
    limits = {user: dict(values) for user, values in old.limits.items()}
    for it in changes:
        if it.key not in LIMIT_KEYS:
            raise InvalidInput(
                f"{quoted(it.key)} is no limit. There are {listing(LIMIT_KEYS, 30)}."
            )
        if it.value < 0:
            limits.get(it.user, {}).pop(it.key, None)
        elif it.key in TIME_LIMITS and not 0 < it.value <= MAX_DURATION:
            raise InvalidInput(f"{it.key} is from 1s to {format_duration(MAX_DURATION)}, or none.")
        elif it.key not in TIME_LIMITS and it.value > MAX_COUNT:
            raise InvalidInput(f"{it.key} is from 0 to {MAX_COUNT:,}, or none.")
        else:
            limits.setdefault(it.user, {})[it.key] = it.value
    return {user: values for user, values in limits.items() if values}


def drop_unknown_users(request: pb.SetAccountRequest) -> set[str]:
    """Take the users whom the head does not know out of the request, and return them."""
    unknown = {name for name in (*request.add_members, *request.default_for) if not exists(name)}
    for names in (request.add_members, request.default_for):
        names[:] = [name for name in names if name not in unknown]
    for entries in (request.member_shares, request.limits):
        for position in reversed(range(len(entries))):
            if entries[position].user in unknown:
                del entries[position]
    return unknown
