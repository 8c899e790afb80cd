"""Accounts and their shares, to and from the API's messages."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal, TypeAlias, TypedDict

from ccs.model.account_tree import MAX_SHARES
from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_COUNT
from ccs.model.machine import TIME_LIMITS
from ccs.model.time import HOUR
from ccs.parsing.keywords import Duration, Words, seconds, text
from ccs.rpc.v1 import access_pb2 as pb

_MAX_HOURS = 10**12

ShareCount: TypeAlias = int | Literal["parent"]
LimitChanges: TypeAlias = Mapping[str, Duration | None]
"""Keys of `[[limits]]` with their values. None lifts a limit."""


class AccountChanges(TypedDict, total=False):
    add: Words
    remove: Words
    default_for: Words
    cpu_hours: float | None
    gpu_hours: float | None
    period: str | None
    parent: str | None
    """An empty name moves the account to the top."""
    shares: ShareCount | None
    member_shares: Mapping[str, ShareCount]
    limits: LimitChanges
    member_limits: Mapping[str, LimitChanges]
    """By a user's name, or "*" for each user."""


@dataclass(frozen=True, slots=True)
class Budget:
    limit_hours: float | None
    used_hours: float
    committed_hours: float
    """The most that waiting and running work can still take."""

    @property
    def left_hours(self) -> float | None:
        if self.limit_hours is None:
            return None
        return max(self.limit_hours - self.used_hours - self.committed_hours, 0)


@dataclass(frozen=True, slots=True)
class Account:
    name: str
    members: tuple[str, ...]
    default_for: tuple[str, ...]
    period: str
    cpu: Budget
    gpu: Budget
    """The budgets count the accounts below it too."""
    parent: str | None = None
    shares: ShareCount = 1
    member_shares: dict[str, ShareCount] = field(default_factory=dict, hash=False)
    limits: dict[str, int] = field(default_factory=dict, hash=False)
    member_limits: dict[str, dict[str, int]] = field(default_factory=dict, hash=False)
    notes: tuple[str, ...] = field(default=(), compare=False)
    """Only `set_account` returns notes. They say what the change means for work."""


@dataclass(frozen=True, slots=True)
class AccountsSet:
    changed: tuple[str, ...]
    unknown_users: tuple[str, ...]
    """The head does not know these users and groups, so they were left out."""
    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Standing:
    """Where a user stands in an account, or with no `user`, where the account stands."""

    account: str | None
    user: str | None
    parent: str | None
    depth: int
    shares: ShareCount
    share: float | None
    use: float | None
    """Its fractions of its siblings' shares and of their use, or None if it does not compete."""
    used_hours: float
    rank: int | None
    factor: float | None
    limits: dict[str, int] = field(hash=False)
    period: str | None
    cpu: Budget | None
    gpu: Budget | None
    deleted: bool
    classes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ServiceClass:
    name: str
    priority: int
    preemptible: bool
    limits: dict[str, int] = field(hash=False)
    member_limits: dict[str, int] = field(hash=False)
    """The limits count all work in the class together, and each user's."""


@dataclass(frozen=True, slots=True)
class Shares:
    policy: str
    half_life: timedelta | None
    """None if the policy ignores shares. Use is then that of the last 30 days."""
    standings: tuple[Standing, ...]
    classes: tuple[ServiceClass, ...]


def listed(words: Words) -> list[str]:
    lists = [words] if isinstance(words, str) else words
    return [text(word.strip()) for each in lists for word in each.split(",") if word.strip()]


def order_for(name: str, changes: AccountChanges) -> pb.SetAccountRequest:
    if unknown := changes.keys() - AccountChanges.__annotations__.keys():
        raise TypeError(f"An account has no keyword {min(unknown)!r}.")
    parent, shares = changes.get("parent"), changes.get("shares")
    limits = {**changes.get("member_limits", {}), "": changes.get("limits", {})}
    return pb.SetAccountRequest(
        name=text(name),
        add_members=listed(changes.get("add", ())),
        remove_members=listed(changes.get("remove", ())),
        default_for=listed(changes.get("default_for", ())),
        period=changes.get("period"),
        cpu_seconds=_budget_seconds(changes.get("cpu_hours")),
        gpu_seconds=_budget_seconds(changes.get("gpu_hours")),
        parent=parent and text(parent),
        shares=None if shares is None else _share_number(shares),
        member_shares=[
            pb.MemberShares(user=text(user), shares=_share_number(it))
            for user, it in changes.get("member_shares", {}).items()
        ],
        limits=[
            pb.AccountLimit(user=text(user), key=text(key), value=_limit_number(key, value))
            for user, values in limits.items()
            for key, value in values.items()
        ],
    )


def _budget_seconds(hours: float | None) -> int | None:
    if hours is None:
        return None
    if hours == math.inf:
        return -1
    if not 0 <= hours <= _MAX_HOURS:
        raise InvalidInput(f"A budget is from 0 to {_MAX_HOURS:,} hours, or none.")
    return round(hours * HOUR)


def _share_number(shares: ShareCount) -> int:
    if shares == "parent":
        return -1
    if not (isinstance(shares, int) and 0 <= shares <= MAX_SHARES):
        raise InvalidInput(f"Shares are a whole number from 0 to {MAX_SHARES:,}, or parent.")
    return shares


def _limit_number(key: str, value: Duration | None) -> int:
    if value is None:
        return -1
    if key in TIME_LIMITS:
        return min(max(seconds(value), 0), 2**62)
    if not (isinstance(value, int) and 0 <= value <= MAX_COUNT):
        raise InvalidInput(f"{key[:80]} is a whole number from 0 to {MAX_COUNT:,}, or none.")
    return value


def account_from(it: pb.Account, notes: tuple[str, ...] = ()) -> Account:
    limits: dict[str, dict[str, int]] = {}
    for limit in it.limits:
        limits.setdefault(limit.user, {})[limit.key] = limit.value
    return Account(
        name=it.name,
        members=tuple(it.members),
        default_for=tuple(it.default_for),
        period=it.period,
        cpu=_budget(it.cpu),
        gpu=_budget(it.gpu),
        parent=it.parent or None,
        shares=_share_count(it.shares) if it.HasField("shares") else 1,
        member_shares={each.user: _share_count(each.shares) for each in it.member_shares},
        limits=limits.pop("", {}),
        member_limits=limits,
        notes=notes,
    )


def shares_from(it: pb.GetSharesResponse) -> Shares:
    half_life = it.half_life.ToTimedelta() if it.HasField("half_life") else None
    standings, classes = map(_standing, it.standings), map(_service_class, it.classes)
    return Shares(it.policy, half_life, tuple(standings), tuple(classes))


def _service_class(it: pb.ServiceClass) -> ServiceClass:
    limits = (dict(sorted(each.items())) for each in (it.limits, it.member_limits))
    return ServiceClass(it.name, it.priority, it.preemptible, *limits)


def _standing(it: pb.Standing) -> Standing:
    return Standing(
        account=it.account or None,
        user=it.user or None,
        parent=it.parent or None,
        depth=it.depth,
        shares=_share_count(it.shares),
        share=it.share if it.HasField("share") else None,
        use=it.use if it.HasField("use") else None,
        used_hours=it.used_seconds / HOUR,
        rank=it.rank or None,
        factor=it.factor or None,
        limits=dict(sorted(it.limits.items())),
        period=it.period or None,
        cpu=_budget(it.cpu) if it.cpu.HasField("limit_seconds") else None,
        gpu=_budget(it.gpu) if it.gpu.HasField("limit_seconds") else None,
        deleted=it.deleted,
        classes=tuple(it.classes),
    )


def _share_count(number: int) -> ShareCount:
    return "parent" if number < 0 else number


def _budget(it: pb.Budget) -> Budget:
    limit = it.limit_seconds / HOUR if it.HasField("limit_seconds") else None
    return Budget(limit, it.used_seconds / HOUR, it.committed_seconds / HOUR)
