"""The policy `balanced`: short jobs go first, but each job is overtaken only for a limited time.

Patience is a multiple of the island's pace, which is how long the work that fills the machine runs,
and slack is a multiple of the wait. So one set of constants suits minute-long jobs and week-long
ones. They were fitted to archive logs, as benchmarks/policies.md describes.
"""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter
from statistics import fmean
from typing import Final, TypeAlias

from ccs.model.finished_run import FinishedRun
from ccs.model.slot import Size
from ccs.model.time import DAY, Instant, Seconds
from ccs.planner.fair_tree import Party
from ccs.planner.policies import FairShare, W, Waiting

_SLACK: Final = 0.75
"""A promise leaves this much of the wait for the earliest start free."""
_PACES: Final = 2.4
"""This is the patience of a job whose limit is one pace."""
_BY_LIMIT: Final = 0.15
_BY_PROMISE: Final = 4
"""A promise that lies so many paces after the submit halves the patience."""
_BRIEF: Final = 1 / 50
"""A job whose limit is less than this part of a pace has no patience, as it holds nobody up."""
_LARGE: Final = 1 / 8
"""A job is large if its limit would keep the whole island busy for this part of a pace."""
_ORDER_BY_USE: Final = 3

_MEMORY: Final = 4_000
"""The pace is a mean over about this many runs."""
_ENOUGH_RUNS: Final = 200
"""With fewer runs the pace is scaled down. With none, jobs in turn go oldest first."""
_MOST_KINDS: Final = 20_000
_KIND_OF: Final = attrgetter("user", "size", "duration")

_Kind: TypeAlias = tuple[str, Size, Seconds]


class Balanced:
    """The planner gives `order` only the jobs in turn, if several users wait (see `user_turns`)."""

    def __init__(self, patience: float = 1.0) -> None:
        """`patience` scales how long a job can be overtaken."""
        if not 0 <= patience <= 100:
            raise ValueError("patience must be from 0 to 100")
        self.takes_turns = patience > 0
        self._factor = patience
        self._island = Size()
        self._runs = 0
        self._work = self._work_seconds = self._pace = 0.0
        self._lengths: dict[_Kind, float] = {}
        self._used: dict[str, float] = {}
        """Moving averages of logarithms: of run times by kind, and of used limit by user."""
        self._shapes: dict[_Kind, tuple[float, float]] = {}
        """What `_shape` has computed. After each end, all jobs in turn are weighed anew."""

    def survey(self, island: Size) -> None:
        self._island = island

    def learn(self, run: FinishedRun) -> None:
        ran, fade = max(run.ran, 1), 1 - 1 / _MEMORY
        work = self._share(run.size) * ran
        self._runs += 1
        self._work = self._work * fade + work
        self._work_seconds = self._work_seconds * fade + work * ran
        trust = min(self._runs / _ENOUGH_RUNS, 1)
        self._pace = trust * self._work_seconds / self._work
        if run.cut_short:  # It has held the machine for that long, but its like may need longer.
            return

        kind, length = (run.user, run.size, run.duration), math.log(ran)
        self._lengths[kind] = (self._lengths.pop(kind, length) + length) / 2
        self._used[run.user] = (self._used.get(run.user, 0) + math.log(ran / run.duration)) / 2
        if len(self._lengths) > _MOST_KINDS:
            del self._lengths[next(iter(self._lengths))]

    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        """Put jobs that are out of patience first, by age, and then the others, shortest first."""
        if not (self._pace and self._factor):
            return waiting

        def urgency(request: W) -> float:
            is_due = request.submitted + self.patience(request) <= now
            return -math.inf if is_due else self._length(request)

        return sorted(waiting, key=urgency)

    def patience(self, request: Waiting) -> Seconds:
        """Return a few paces, and less for those that wait longest: large jobs, and late ones."""
        pace = self._pace
        if not pace or request.duration < _BRIEF * pace:
            return 0
        kind = _KIND_OF(request)
        weight, large = self._shapes.get(kind) or self._shape(kind)
        patience = weight * pace ** (1 - _BY_LIMIT)
        if (promise := request.promise) is not None:
            patience /= 1 + max(promise - request.submitted, 0) / (_BY_PROMISE * pace)
        return int(patience * (pace / large) ** (1 / 3) if large > pace else patience)

    def slack(self, request: Waiting, wait: Seconds) -> Seconds:
        return min(int(_SLACK * wait), self.patience(request))

    def _length(self, request: Waiting) -> float:
        """Return the logarithm of the expected run time. Past runs say more than the limit."""
        length = self._lengths.get(_KIND_OF(request))
        if length is None:
            return math.log(request.duration) + self._used.get(request.user, 0)
        return length

    def _shape(self, kind: _Kind) -> tuple[float, float]:
        """Return the weight of a job's patience, and the pace below which the job is large."""
        _, size, duration = kind
        if len(self._shapes) > _MOST_KINDS:
            self._shapes.clear()
        weight = self._factor * _PACES * duration**_BY_LIMIT
        self._shapes[kind] = weight, self._share(size) * duration / _LARGE
        return self._shapes[kind]

    def _share(self, size: Size) -> float:
        """Return the largest fraction that `size` takes of the island's CPUs, memory or GPUs."""
        pairs = zip(size[1:], self._island[1:], strict=True)
        return max([part / whole for part, whole in pairs if part and whole], default=1)


class BalancedFairShare(Balanced):
    """Like `balanced`, but heavier users' jobs go later, and can be overtaken for longer."""

    def __init__(self, patience: float = 1.0, half_life: Seconds | str = 7 * DAY) -> None:
        super().__init__(patience)
        self.shares = FairShare(half_life).shares
        self._seen = self.shares.snapshot()
        """The use at the last `order`. The starts of a pass must not change the rest of it."""
        self._means: dict[tuple[Party, ...], float] = {}
        """The mean use of the waiting siblings below each account, when a job last ended."""
        self._as_of, self._runs_seen = 0, -1
        self._excesses: dict[tuple[str | None, str], float] = {}

    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        if not self._pace:
            return self.shares.order(waiting, now)
        has_ends = self._runs_seen != self._runs
        if has_ends or self._seen.charges != self.shares.charges:
            self._seen, self._excesses = self.shares.snapshot(), {}
        # A user who is new to the backlog is weighed against the same means, so no slot moves.
        if has_ends:
            self._as_of, self._runs_seen = now, self._runs
            siblings: dict[tuple[Party, ...], set[Party]] = {}
            for path in {self.shares.path(it.account, it.user) for it in waiting}:
                for level, party in enumerate(path):
                    siblings.setdefault(path[:level], set()).add(party)
            self._means = {above: fmean(map(self._use, its)) for above, its in siblings.items()}
        return super().order(waiting, now)

    def patience(self, request: Waiting) -> Seconds:
        patience = super().patience(request)
        return patience and int(patience * (1 + self._excess(request)) / 2)

    def _length(self, request: Waiting) -> float:
        return super()._length(request) + _ORDER_BY_USE * self._excess(request)

    def _excess(self, request: Waiting) -> float:
        """Return the owner's relative use: 0 for none, 1 for the mean, and towards 2 above it."""
        owner = request.account, request.user
        if owner not in self._excesses:
            path = self.shares.path(*owner)
            uses = [(self._use(party), path[:level]) for level, party in enumerate(path)]
            levels = [2 * use / (use + self._means.get(above, use)) for use, above in uses]
            # Each level of the accounts counts for more than all that lie below it.
            self._excesses[owner] = fmean(levels, [4.0**-level for level in range(len(path))])
        return self._excesses[owner]

    def _use(self, party: Party) -> float:
        return self.shares.per_share(party, max(self._seen.used(party, self._as_of), 0) + 1)
