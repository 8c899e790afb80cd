"""A policy decides the order in which waiting requests get their slots."""

from collections.abc import Callable, Iterable, Sequence
from typing import Final, Protocol, TypeVar

from ccs.model.slot import Size
from ccs.model.time import Instant, Seconds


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


class Policy(Protocol):
    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        """Each of `waiting`, which come oldest first, exactly once.

        No order can break a promise, or put a request ahead of its parents.
        """


class FirstComeFirstServed:
    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        return waiting


class ShortestJobFirst:
    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        return sorted(waiting, key=lambda request: request.duration)


class LongestJobFirst:
    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        return sorted(waiting, key=lambda request: -request.duration)


POLICIES: Final[dict[str, Callable[..., Policy]]] = {
    "fcfs": FirstComeFirstServed,
    "sjf": ShortestJobFirst,
    "ljf": LongestJobFirst,
}
