"""The policy `balanced`: short jobs go first, but each job is overtaken only for a limited time.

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

from ccs.model.finished_run import FinishedRun
from ccs.model.slot import Size
from ccs.model.time import DAY, Instant, Seconds
from ccs.planner.policies import Backlog, FairShare, W, Waiting

_MEMORY: Final = 4_000
"""The pace is a mean over about this many runs."""
_ENOUGH_RUNS: Final = 200
"""With fewer runs the pace is scaled down. With none, the policy is first come, first served."""
_CONTENDERS: Final = 64
"""Only this many of a user's jobs can overtake, so that a flood costs others no planning time."""
_MOST_KINDS: Final = 20_000
_SPARE_KINDS: Final = 1_000
_BY_ID: Final = attrgetter("id")
_WORK: Final = attrgetter("work")

_MOST_PACES: Final = 10
_LARGE: Final = 1 / 8
"""A job is large if its limit would keep the whole island busy for this fraction of a pace."""
_ORDER_BY_SHARE: Final = 0.1
_ORDER_BY_USE: Final = 3

_KIND_OF: Final = attrgetter("user", "size", "duration")

_Kind: TypeAlias = tuple[str, Size, Seconds]


class _Figures:
    """What is known of one kind of job. After each end, all waiting jobs are weighed anew."""

    def __init__(self, kind: _Kind, share: float) -> None:
        self.kind, self.share = kind, share
        self.user, _, duration = kind
        self.work = share * duration
        """How long its limit would keep the whole island busy."""
        self.weight = 1.15 * duration**0.15 / share**0.09
        self.log_duration, self.log_share = math.log(duration), math.log(share)
        self.patience, self.bulk, self.as_of = 0, 0.0, -1
        """These hold while the policy's `_changes` equals `as_of`."""


class Balanced:
    def __init__(self, patience: float = 1.0) -> None:
        """`patience` scales how long a job can be overtaken."""
        if not 0 <= patience <= 100:
            raise ValueError("patience must be from 0 to 100")
        self._factor = patience
        self._island = Size()
        self._figures: dict[_Kind, _Figures] = {}
        self._runs = 0
        self._work = self._work_seconds = self._pace = 0.0
        self._backlog = 0.0
        """How long the limits of the waiting jobs would keep the whole island busy."""
        self._has_news = False
        """Patience changes only when a job ends, so that a submit leaves the other slots alone."""
        self._changes = 0
        self._lengths: dict[_Kind, float] = {}
        self._used: dict[str, float] = {}
        """Moving averages of logarithms: of run times by kind, and of used limit by user."""

    def survey(self, island: Size) -> None:
        self._island = island

    def learn(self, run: FinishedRun) -> None:
        ran, fade = max(run.ran, 1), 1 - 1 / _MEMORY
        work = self._share(run.size) * ran
        self._runs += 1
        self._has_news = True
        self._changes += 1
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
        """Put jobs that are out of patience first, by age, and then the others, shortest first."""
        contenders, order = _oldest_of_each_user(waiting)
        if not self._pace:
            return contenders + order
        known = self._figures
        figures = [known.get(kind) or self._figure(kind) for kind in map(_KIND_OF, contenders)]
        if len(known) > 2 * len(waiting) + _SPARE_KINDS:
            self._figures = {it.kind: it for it in figures}
        if self._has_news:
            self._has_news = False
            self._changes += 1
            self._backlog = sum(map(_WORK, figures)) * len(waiting) / max(len(contenders), 1)
        urgencies, changes = [], self._changes
        for request, it in zip(contenders, figures, strict=True):
            if it.as_of != changes:
                it.patience, it.bulk, it.as_of = self._patience(it), self._bulk(it), changes
            urgencies.append(-math.inf if request.submitted + it.patience <= now else it.bulk)
        ranks = sorted(range(len(contenders)), key=urgencies.__getitem__)
        return [contenders[rank] for rank in ranks] + order

    def patience(self, request: Waiting) -> Seconds:
        """Return about one pace, more if many wait, and less for large jobs, which wait longest."""
        if not self._pace:
            return 0
        kind = _KIND_OF(request)
        figures = self._figures.get(kind) or self._figure(kind)
        return figures.patience if figures.as_of == self._changes else self._patience(figures)

    def _patience(self, figures: _Figures) -> Seconds:
        pace, large = self._pace, figures.work / self._pace / _LARGE
        for_backlog = 0.55 * self._backlog / pace * (1 - 0.4 * figures.share)
        paces = figures.weight / pace**0.15 + for_backlog
        patience = self._factor * pace * (paces if paces < _MOST_PACES else _MOST_PACES)
        return int(patience / large ** (1 / 3) if large > 1 else patience)

    def _bulk(self, figures: _Figures) -> float:
        """Return the job's expected bulk as a logarithm. Past runs say more than the limit."""
        length = self._lengths.get(figures.kind)
        if length is None:
            length = figures.log_duration + self._used.get(figures.user, 0)
        return length + _ORDER_BY_SHARE * figures.log_share

    def _figure(self, kind: _Kind) -> _Figures:
        return self._figures.setdefault(kind, _Figures(kind, self._share(kind[1])))

    def _share(self, size: Size) -> float:
        """Return the largest fraction that `size` takes of the island's CPUs, memory or GPUs."""
        pairs = zip(size[1:], self._island[1:], strict=True)
        return max([part / whole for part, whole in pairs if part and whole], default=1)


class BalancedFairShare(Balanced):
    """Like `balanced`, but heavier users' jobs go later, and can be overtaken for longer."""

    def __init__(self, patience: float = 1.0, half_life: Seconds | str = 7 * DAY) -> None:
        super().__init__(patience)
        self._accounts = FairShare(half_life)
        self._excess: dict[str, float] = {}
        """Each user's relative usage: 0 for none, 1 for the mean, and towards 2 above it."""
        self._mean, self._as_of = 1.0, 0

    def charge(self, user: str, cpu_seconds: int, at: Instant) -> None:
        self._accounts.charge(user, cpu_seconds, at)
        self._has_news = True

    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        users = waiting.by_user if isinstance(waiting, Backlog) else {it.user for it in waiting}
        # A user who is new to the backlog is weighed against the same mean, so no other slot moves.
        if self._has_news or not self._excess:
            self._excess, self._as_of = {}, now
            self._mean = math.fsum(map(self._usage, users)) / len(users) if users else 1
        for user in (user for user in users if user not in self._excess):
            self._excess[user] = 2 * self._usage(user) / (self._usage(user) + self._mean)
        return super().order(waiting, now) if self._pace else self._accounts.order(waiting, now)

    def _usage(self, user: str) -> float:
        return max(self._accounts.used(user, self._as_of), 0) + 1

    def _patience(self, figures: _Figures) -> Seconds:
        return int(super()._patience(figures) * (1 + self._excess.get(figures.user, 1)) / 2)

    def _bulk(self, figures: _Figures) -> float:
        return super()._bulk(figures) + _ORDER_BY_USE * self._excess[figures.user]


def _oldest_of_each_user(waiting: Sequence[W]) -> tuple[list[W], list[W]]:
    """Split the waiting jobs into each user's oldest, which may overtake, and the rest."""
    lines = waiting.by_user.values() if isinstance(waiting, Backlog) else [waiting]
    if max(map(len, lines), default=0) <= _CONTENDERS:
        return list(waiting), []
    contenders: list[W] = []
    rest: list[W] = []
    if isinstance(waiting, Backlog):  # This gives the same result with slices, which is faster.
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
