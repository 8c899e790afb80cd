"""Keeps, for each user, the waiting jobs that wait for nothing but resources."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from heapq import heappop, heappush
from typing import TYPE_CHECKING

from ccs.model.request import Request
from ccs.model.time import Instant
from ccs.planner.job_queue import JobQueue

if TYPE_CHECKING:
    from ccs.planner.plan import Plan


class ReadyJobs:
    """Of an array with `%N`, only the first N waiting elements are ready."""

    def __init__(self, plan: "Plan") -> None:
        self._plan = plan
        self._lines: dict[str, JobQueue] = {}
        self._in_doubt: dict[int, Request] = {}
        """The next `update` finds out whether these are ready."""
        self._too_early: list[tuple[Instant, int]] = []
        """A heap of the jobs whose `--not-before` is to come. Some may have gone since."""
        self._ready_elements: Counter[int | None] = Counter()
        self._held_back: defaultdict[int | None, JobQueue] = defaultdict(JobQueue)
        """For each array with `%N`: how many elements are ready, and those that would be."""

    def of(self, user: str) -> Iterable[Request]:
        return self._lines.get(user, ())

    def could_start(self, request: Request, now: Instant) -> bool:
        terms = request.terms
        if terms.inside is not None or (terms.at or terms.not_before or 0) > now:
            return False
        return not (
            (terms.after or terms.after_any or terms.after_failure)
            and self._plan.has_parents(request)
        )

    def reconsider(self, request: Request) -> None:
        """Call this when a job begins to wait, and when one of its parents has gone."""
        self.forget(request)
        self._in_doubt[request.id] = request

    def forget(self, request: Request) -> None:
        self._in_doubt.pop(request.id, None)
        line, array = self._lines.get(request.user), request.array_id
        if line is not None and request in line:
            line.remove(request)
            if not line:
                del self._lines[request.user]
            if request.array_at_once:
                self._ready_elements[array] -= 1
                if not self._ready_elements[array]:
                    del self._ready_elements[array]
                if array in self._held_back:
                    self.reconsider(next(iter(self._held_back[array])))
        elif request in self._held_back.get(array, ()):
            self._held_back[array].remove(request)
            if not self._held_back[array]:
                del self._held_back[array]

    def update(self, now: Instant) -> list[str]:
        """Return the users who have more ready jobs than before."""
        while self._too_early and self._too_early[0][0] <= now:
            request = self._plan.requests.get(heappop(self._too_early)[1])
            if request is not None and request in self._plan.waiting:
                self.reconsider(request)
        in_doubt, self._in_doubt, users = self._in_doubt, {}, {}
        for id in sorted(in_doubt):
            request = in_doubt[id]
            if (request.terms.not_before or 0) > now:
                heappush(self._too_early, (request.terms.not_before or 0, id))
            if self.could_start(request, now) and self._has_place(request):
                if request.user not in self._lines:
                    self._lines[request.user] = JobQueue()
                self._lines[request.user].add(request)
                users[request.user] = True
        return list(users)

    def _has_place(self, request: Request) -> bool:
        if not request.array_at_once:
            return True
        if self._ready_elements[request.array_id] < request.array_at_once:
            self._ready_elements[request.array_id] += 1
            return True
        self._held_back[request.array_id].add(request)
        return False
