"""Predicts how long a job will run from its user's recent runs."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from itertools import islice
from typing import Final

from ccs.model.finished_run import FinishedRun
from ccs.model.slot import Size
from ccs.model.time import FOREVER, Seconds

_REMEMBERED: Final = 20
_AVERAGED: Final = 5
_MOST_GROUPS: Final = 50_000
_MOST_GROUPS_A_USER: Final = 500
"""A program that computes its limits never repeats one, and must not evict other users' groups."""


class RunTimes:
    def __init__(self) -> None:
        self._runs: dict[Hashable, deque[FinishedRun]] = {}
        """The runs of each of `_groups`, newest first. The most recently used group is last."""
        self._groups_of: defaultdict[str, dict[Hashable, None]] = defaultdict(dict)
        """Each user's groups, the most recently used last."""
        self._expected: dict[Hashable, Seconds] = {}
        """Cached predictions for waiting jobs, since a backlog has many that are alike."""

    def learn(self, run: FinishedRun) -> None:
        self._expected.clear()
        own = self._groups_of[run.user]
        for group in _groups(run.user, run.size, run.duration):
            runs = self._runs[group] = self._runs.pop(group, deque(maxlen=_REMEMBERED))
            runs.appendleft(run)
            own[group] = own.pop(group, None)
        while len(own) > _MOST_GROUPS_A_USER:
            del own[oldest := next(iter(own))]
            self._runs.pop(oldest, None)
        while len(self._runs) > _MOST_GROUPS:
            del self._runs[next(iter(self._runs))]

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
        # On a new island, one `hostname` says nothing about a job with another limit.
        is_new = len(self._runs.get(None, ())) < _REMEMBERED
        for group in islice(_groups(user, size, duration), 2 if is_new else None):
            if runs := self._runs.get(group):
                lengths = (max(run.ran * duration // run.duration, 1) for run in runs)
                if longer := list(islice((it for it in lengths if it > elapsed), _AVERAGED)):
                    return min(sum(longer) // len(longer), duration)
        return duration


def _groups(user: str, size: Size, duration: Seconds) -> Iterable[Hashable]:
    """Return the keys of a job's groups, from the most similar jobs to all jobs."""
    return (user, size, duration), (user, duration), user, None
