"""A policy decides the order in which waiting requests get their slots, and any slack."""

import math
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Protocol, TypeVar, runtime_checkable

from ccs.model.errors import InvalidInput
from ccs.model.notation import parse_duration
from ccs.model.run import Run
from ccs.model.slot import Size
from ccs.model.time import DAY, Instant, Seconds


class Waiting(Protocol):
    """What a policy may read of a request."""

    @property
    def id(self) -> int: ...
    @property
    def user(self) -> str: ...
    @property
    def submitted(self) -> Instant: ...
    @property
    def duration(self) -> Seconds: ...
    @property
    def size(self) -> Size: ...
    @property
    def promise(self) -> Instant | None: ...


W = TypeVar("W", bound=Waiting)


class Backlog(list[W]):
    """All who wait, oldest first. A policy need not go through them to tell the users apart."""

    by_user: Mapping[str, Iterable[W]]


class Policy(Protocol):
    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        """Each of `waiting`, which come oldest first, exactly once.

        No order can break a promise, or put a request ahead of its parents.
        """


@runtime_checkable
class CountsUsage(Protocol):
    """A policy may have this too."""

    def charge(self, user: str, cpu_seconds: int, at: Instant) -> None:
        """Called with the limit when work starts, and with the difference when it ends."""


@runtime_checkable
class TriesOrders(Protocol):
    """A policy may have this too."""

    def orders(self, waiting: Sequence[W], now: Instant) -> Iterable[Iterable[W]]:
        """The planner plans under each, and keeps the best."""


@runtime_checkable
class Defers(Protocol):
    """A policy may have this too."""

    def patience(self, request: Waiting) -> Seconds:
        """For so long after its submit, a request gets no slot but one that starts right now."""


@runtime_checkable
class Learns(Protocol):
    """A policy may have this too."""

    def learn(self, run: Run) -> None:
        """Called when a job has ended."""


@runtime_checkable
class Surveys(Protocol):
    """A policy may have this too."""

    def survey(self, island: Size) -> None:
        """Called first of all, with the totals of all nodes."""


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
    """Who has used least goes first. Use fades, and a user's older waiting requests count too."""

    def __init__(self, half_life: Seconds | str = 7 * DAY) -> None:
        self._half_life = parse_duration(half_life) if isinstance(half_life, str) else half_life
        if self._half_life < 1:
            raise InvalidInput("half_life must be at least 1s.")
        self._usage: dict[str, tuple[float, Instant]] = {}

    def charge(self, user: str, cpu_seconds: int, at: Instant) -> None:
        latest = max(at, self._usage.get(user, (0, at))[1])
        used = self.used(user, latest) + self._faded(cpu_seconds, latest - at)
        self._usage[user] = used, latest

    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        users = waiting.by_user if isinstance(waiting, Backlog) else {it.user for it in waiting}
        used = {user: self.used(user, now) for user in users}

        def used_before(request: W) -> float:
            """`sorted` asks once for each, oldest first."""
            so_far = used[request.user]
            used[request.user] = so_far + request.size.cpus * request.duration
            return so_far

        return sorted(waiting, key=used_before)

    def used(self, user: str, now: Instant) -> float:
        used, at = self._usage.get(user, (0, now))
        return self._faded(used, max(now - at, 0))

    def _faded(self, cpu_seconds: float, age: Seconds) -> float:
        return cpu_seconds * math.exp2(-age / self._half_life)


class DynP(FirstComeFirstServed):
    """Streit's self-tuning scheduler."""

    def orders(self, waiting: Sequence[W], now: Instant) -> Iterable[Iterable[W]]:
        policies = FirstComeFirstServed(), ShortestJobFirst(), LongestJobFirst()
        return [policy.order(waiting, now) for policy in policies]
