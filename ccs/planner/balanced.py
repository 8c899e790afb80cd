"""The policy `balanced`: short jobs go first, but only for as long as the others can afford.

Every time here is a multiple of the island's pace, which is how long the work that fills the
machine runs. So one set of constants suits minute-long jobs and week-long ones. They were fitted
to archive logs, and the results change little around them.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import islice
from operator import attrgetter
from typing import Final, TypeAlias

from ccs.model.run import Run
from ccs.model.slot import Size
from ccs.model.time import DAY, Instant, Seconds
from ccs.planner.policies import Backlog, FairShare, W, Waiting

_MEMORY: Final = 4_000
"""The pace is a mean over about so many runs."""
_ENOUGH_RUNS: Final = 200
"""With fewer it counts only in part. With none, this is first come, first served."""
_CONTENDERS: Final = 64
"""Of each user's jobs, only so many can overtake. A flood then costs the others no planning."""
_MOST_KINDS: Final = 20_000
_BY_ID: Final = attrgetter("id")

_MOST_PACES: Final = 10
_LARGE: Final = 1 / 8
"""A job is large if its limit would keep the whole island busy for this part of a pace."""
_ORDER_BY_SHARE: Final = 0.1
_ORDER_BY_USE: Final = 3

_Kind: TypeAlias = tuple[str, Size, Seconds]


class Balanced:
    def __init__(self, patience: float = 1.0) -> None:
        """`patience` scales how long a job can be overtaken."""
        if not 0 <= patience <= 100:
            raise ValueError("patience must be from 0 to 100")
        self._factor = patience
        self._island = Size()
        self._shares: dict[Size, float] = {}
        self._runs = 0
        self._work = self._work_seconds = self._pace = 0.0
        self._backlog = 0.0
        """How long the limits of the waiting jobs would keep the whole island busy."""
        self._has_news = False
        """Patience changes only when a job ends, so that a submit leaves the other slots alone."""
        self._patiences: dict[tuple[Size, Seconds], Seconds] = {}
        self._urgencies: dict[_Kind, tuple[Seconds, float]] = {}
        """The patience and the bulk of each kind of contender, since the last news."""
        self._lengths: dict[_Kind, float] = {}
        self._used: dict[str, float] = {}
        """Logarithms, halfway to each new one: of run times, and of the used part of the limit."""

    def survey(self, island: Size) -> None:
        self._island = island

    def learn(self, run: Run) -> None:
        ran, fade = max(run.ran, 1), 1 - 1 / _MEMORY
        work = self._share(run.size) * ran
        self._runs += 1
        self._has_news = True
        self._patiences.clear()
        self._work = self._work * fade + work
        self._work_seconds = self._work_seconds * fade + work * ran
        trust = min(self._runs / _ENOUGH_RUNS, 1)
        self._pace = trust * self._work_seconds / self._work

        kind, length = (run.user, run.size, run.duration), math.log(ran)
        self._lengths[kind] = (self._lengths.pop(kind, length) + length) / 2
        self._used[run.user] = (self._used.get(run.user, 0) + math.log(ran / run.duration)) / 2
        if len(self._lengths) > _MOST_KINDS:
            del self._lengths[next(iter(self._lengths))]

    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        """Who has run out of patience, oldest first; then the others, shortest first."""
        contenders, order = _oldest_of_each_user(waiting)
        if self._has_news:
            self._has_news = False
            self._patiences.clear()
            self._urgencies.clear()
            work = sum(self._share(each.size) * each.duration for each in contenders)
            self._backlog = work * len(waiting) / max(len(contenders), 1)

        def urgency(request: W) -> float:
            kind = request.user, request.size, request.duration
            if (known := self._urgencies.get(kind)) is None:
                known = self._urgencies[kind] = self.patience(request), self._bulk(request)
            return -math.inf if request.submitted + known[0] <= now else known[1]

        if len(self._urgencies) > _MOST_KINDS:
            self._urgencies.clear()
        order[:0] = sorted(contenders, key=urgency)
        return order

    def patience(self, request: Waiting) -> Seconds:
        """About one pace, and more when many wait. The largest jobs get less: they wait longest."""
        if not self._pace:
            return 0
        kind = request.size, request.duration
        if (patience := self._patiences.get(kind)) is None:
            if len(self._patiences) > _MOST_KINDS:
                self._patiences.clear()
            patience = self._patiences[kind] = self._patience(*kind)
        return patience

    def _patience(self, size: Size, duration: Seconds) -> Seconds:
        pace = self._pace
        share, length = self._share(size), duration / pace
        own = 1.15 * length**0.15 / share**0.09
        crowd = 0.55 * self._backlog / pace * (1 - 0.4 * share)
        relief = max(share * length / _LARGE, 1) ** (1 / 3)
        return int(self._factor * pace * min(own + crowd, _MOST_PACES) / relief)

    def _bulk(self, request: Waiting) -> float:
        """On a logarithmic scale. What its like have run says more than its limit."""
        length = self._lengths.get((request.user, request.size, request.duration))
        if length is None:
            length = math.log(request.duration) + self._used.get(request.user, 0)
        return length + _ORDER_BY_SHARE * math.log(self._share(request.size))

    def _share(self, size: Size) -> float:
        """Of the island's CPUs, memory or GPUs: whichever it takes most of."""
        if (share := self._shares.get(size)) is None:
            if len(self._shares) > _MOST_KINDS:
                self._shares.clear()
            pairs = zip(size[1:], self._island[1:], strict=True)
            share = max((part / whole for part, whole in pairs if part and whole), default=1)
            self._shares[size] = share
        return share


class BalancedFairShare(Balanced):
    """Who has used more than the others who wait needs more patience, and goes later."""

    def __init__(self, patience: float = 1.0, half_life: Seconds | str = 7 * DAY) -> None:
        super().__init__(patience)
        self._accounts = FairShare(half_life)
        self._excess: dict[str, float] = {}
        """From 0 for no use, through 1 for the mean, towards 2."""

    def charge(self, user: str, cpu_seconds: int, at: Instant) -> None:
        self._accounts.charge(user, cpu_seconds, at)

    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        users = dict.fromkeys(request.user for request in waiting)
        used = {user: max(self._accounts.used(user, now), 0) + 1 for user in users}
        mean = sum(used.values()) / max(len(used), 1)
        self._excess = {user: 2 * amount / (amount + mean) for user, amount in used.items()}
        self._urgencies.clear()
        return super().order(waiting, now) if self._pace else self._accounts.order(waiting, now)

    def patience(self, request: Waiting) -> Seconds:
        return int(super().patience(request) * (1 + self._excess.get(request.user, 1)) / 2)

    def _bulk(self, request: Waiting) -> float:
        return super()._bulk(request) + _ORDER_BY_USE * self._excess[request.user]


def _oldest_of_each_user(waiting: Sequence[W]) -> tuple[list[W], list[W]]:
    """The contenders, and the rest."""
    if len(waiting) <= _CONTENDERS:
        return list(waiting), []
    contenders: list[W] = []
    rest: list[W] = []
    if isinstance(waiting, Backlog):  # The same, at the cost of a copy however many wait.
        for own in waiting.by_user.values():
            contenders += islice(own, _CONTENDERS)
        contenders.sort(key=_BY_ID)
        after = 0
        for request in contenders:
            if waiting[position := after] is not request:
                position = bisect_left(waiting, request.id, after, key=_BY_ID)
                rest += waiting[after:position]
            after = position + 1
        rest += islice(waiting, after, None)
        return contenders, rest
    counts: dict[str, int] = {}
    for request in waiting:
        count = counts[request.user] = counts.get(request.user, 0) + 1
        (contenders if count <= _CONTENDERS else rest).append(request)
    return contenders, rest
