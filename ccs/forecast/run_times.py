"""Predicts how long a job will run from its user's recent runs.

Only a whole run says how long a job takes. A run that was cut short, or is still going, says only
that the job takes longer than that, so it can raise a prediction and never lowers one.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from itertools import islice
from typing import Final, NamedTuple, TypeAlias

from ccs.model.finished_run import FinishedRun
from ccs.model.slot import Size
from ccs.model.time import FOREVER, Seconds

Like: TypeAlias = tuple[str, Size, Seconds]
"""What similar jobs have in common: the user, the size and the time limit."""

_REMEMBERED: Final = 20
_AVERAGED: Final = 5
_ENOUGH: Final = 2
"""With fewer whole runs, less similar ones fill in, and at last the time limit does."""
_MOST_GROUPS: Final = 50_000
_MOST_GROUPS_A_USER: Final = 500
"""A program that computes its limits never repeats one, and must not evict other users' groups."""


class _Run(NamedTuple):
    ran: Seconds
    duration: Seconds
    completed: bool
    is_whole: bool
    has_failed: bool


class RunTimes:
    def __init__(self) -> None:
        self._runs: dict[Hashable, deque[_Run]] = {}
        """The runs of each of `_groups`, newest first. The most recently used group is last."""
        self._groups_of: defaultdict[str, dict[Hashable, None]] = defaultdict(dict)
        """Each user's groups, the most recently used last."""
        self._expected: dict[Hashable, Seconds] = {}
        """Cached predictions for waiting jobs, since a backlog has many that are alike."""
        self._running: dict[Like, list[Seconds]] = {}
        """How long the oldest running jobs of each like have run."""

    def learn(self, run: FinishedRun) -> None:
        self._expected.clear()
        own, alike = self._groups_of[run.user], self._runs.get((run.user, run.size, run.duration))
        # A job that has crashed is usually mended. It is the rule only if the last one crashed too.
        has_failed = not (run.completed or run.cut_short) and run.ran < run.duration
        is_whole = bool(alike and alike[0].has_failed) if has_failed else not run.cut_short
        known = _Run(run.ran, run.duration, run.completed, is_whole, has_failed)
        for group in _groups(run.user, run.size, run.duration):
            runs = self._runs[group] = self._runs.pop(group, deque(maxlen=_REMEMBERED))
            runs.appendleft(known)
            own[group] = own.pop(group, None)
        while len(own) > _MOST_GROUPS_A_USER:
            del own[oldest := next(iter(own))]
            self._runs.pop(oldest, None)
        while len(self._runs) > _MOST_GROUPS:
            del self._runs[next(iter(self._runs))]

    def observe(self, running: Iterable[tuple[Like, Seconds]]) -> None:
        """Take note of all running jobs, each with how long it has run."""
        found = defaultdict(list)
        for like, elapsed in running:
            found[like].append(elapsed)
        for like in (*self._running, *found):
            self._expected.pop(like, None)
        self._running = {like: sorted(own, reverse=True)[:_AVERAGED] for like, own in found.items()}

    def expect(self, user: str, size: Size, duration: Seconds, elapsed: Seconds = 0) -> Seconds:
        """Predict from the most similar runs longer than `elapsed`, or else return the limit."""
        if elapsed:
            return self._mean(user, size, duration, elapsed)
        if (expected := self._expected.get(like := (user, size, duration))) is None:
            if len(self._expected) >= _MOST_GROUPS:
                self._expected.clear()
            expected = self._expected[like] = self._mean(user, size, duration, 0)
        return expected

    def of_its_like(self, user: str, size: Size, duration: Seconds) -> list[Seconds]:
        """Return similar jobs' run times, newest first. An aborted run is only a lower bound."""
        runs = self._runs.get((user, size, duration), ())
        longest = max((run.ran for run in runs if run.completed), default=FOREVER)
        return [run.ran for run in runs if run.completed or run.ran > longest]

    def _mean(self, user: str, size: Size, duration: Seconds, elapsed: Seconds) -> Seconds:
        whole, bounds = self._evidence(user, size, duration, elapsed)
        whole += [duration] * (_ENOUGH - len(whole))
        mean = sum(whole) // len(whole)
        # Each lower bound that the mean misses counts as the mean of the runs that reach it.
        raised = [
            sum(longer := [it for it in whole if it > bound] or [duration]) // len(longer)
            for bound in (*bounds, *self._running.get((user, size, duration), ()))
            if bound > mean
        ]
        return (sum(whole) + sum(raised)) // (len(whole) + len(raised))

    def _evidence(
        self, user: str, size: Size, duration: Seconds, elapsed: Seconds
    ) -> tuple[list[Seconds], list[Seconds]]:
        """Return the latest whole runs and the lower bounds since, scaled to this limit."""
        whole: list[Seconds] = []
        bounds: list[Seconds] = []
        seen = set()
        # On a new island, a few runs of `hostname` say nothing about a job with another limit.
        is_new = len(self._runs.get(None, ())) < _REMEMBERED
        most = _AVERAGED
        for group in islice(_groups(user, size, duration), 2 if is_new else None):
            for run in self._runs.get(group, ()):
                length = min(max(run.ran * duration // run.duration, 1), duration)
                if length > elapsed and id(run) not in seen:
                    seen.add(id(run))
                    (whole if run.is_whole else bounds).append(length)
                    if len(whole) == most:
                        break
            if len(whole) >= _ENOUGH:
                break
            most = _ENOUGH if whole else _AVERAGED
        return whole, bounds


def _groups(user: str, size: Size, duration: Seconds) -> Iterable[Hashable]:
    """Return the keys of a job's groups, from the most similar jobs to all jobs."""
    return (user, size, duration), (user, duration), user, None
