"""The policy interface and the simple policies. A policy orders the waiting requests."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Protocol, TypeVar, runtime_checkable

from ccs.model.charge import Charge
from ccs.model.errors import InvalidInput
from ccs.model.finished_run import FinishedRun
from ccs.model.notation import parse_duration
from ccs.model.slot import Size
from ccs.model.time import DAY, Instant, Seconds
from ccs.planner.fair_tree import FairTree, Party


class Waiting(Protocol):
    """What a policy may read of a request."""

    @property
    def id(self) -> int: ...
    @property
    def user(self) -> str: ...
    @property
    def account(self) -> str | None: ...
    @property
    def submitted(self) -> Instant: ...
    @property
    def duration(self) -> Seconds: ...
    @property
    def size(self) -> Size: ...
    @property
    def gpus(self) -> float: ...
    @property
    def promise(self) -> Instant | None: ...


W = TypeVar("W", bound=Waiting)


class Policy(Protocol):
    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        """Return each request of `waiting`, which is oldest first, exactly once.

        No order can break a promise, or put a request ahead of its parents.
        """


@runtime_checkable
class CountsUsage(Protocol):
    """An optional part of a policy: it is told what each user consumes."""

    def charge(self, user: str, cpu_seconds: int, at: Instant) -> None:
        """Called with the limit when work starts, and with the difference when it ends."""


@runtime_checkable
class SharesFairly(Protocol):
    """A built-in policy that orders by shares. Its tree is charged, in place of its `charge`."""

    shares: FairTree


@runtime_checkable
class TriesOrders(Protocol):
    """An optional part of a policy: it proposes several orders."""

    def orders(self, waiting: Sequence[W], now: Instant) -> Iterable[Iterable[W]]:
        """Return candidate orders. The planner plans under each, and keeps the best."""


@runtime_checkable
class Defers(Protocol):
    """An optional part of a policy: it leaves slack in promises."""

    def patience(self, request: Waiting) -> Seconds:
        """Return how long after its submit a request gets only a slot that starts right now."""


@runtime_checkable
class Learns(Protocol):
    """An optional part of a policy: it is told of finished runs."""

    def learn(self, run: FinishedRun) -> None:
        """Called when a job has ended."""


@runtime_checkable
class Surveys(Protocol):
    """An optional part of a policy: it is told the island's size."""

    def survey(self, island: Size) -> None:
        """Called before any other method, with the totals of all nodes."""


class FirstComeFirstServed:
    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        return waiting


class ShortestJobFirst:
    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        return sorted(waiting, key=attrgetter("duration"))


class LongestJobFirst:
    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        return sorted(waiting, key=lambda request: -request.duration)


class FairShare:
    """At each level of the accounts, whoever has used least for their shares goes first."""

    def __init__(self, half_life: Seconds | str = 7 * DAY) -> None:
        seconds = parse_duration(half_life) if isinstance(half_life, str) else half_life
        if seconds < 1:
            raise InvalidInput("half_life must be at least 1s.")
        self.shares = FairTree(seconds)

    def charge(self, user: str, cpu_seconds: int, at: Instant) -> None:
        self.shares.charge(Charge(user, cpu_seconds, at))

    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        return self.shares.order(waiting, now)

    def used(self, user: str, now: Instant) -> float:
        return self.shares.used(Party(None, user), now)


class DynP(FirstComeFirstServed):
    """Streit's self-tuning scheduler."""

    def orders(self, waiting: Sequence[W], now: Instant) -> Iterable[Iterable[W]]:
        policies = FirstComeFirstServed(), ShortestJobFirst(), LongestJobFirst()
        return [policy.order(waiting, now) for policy in policies]
