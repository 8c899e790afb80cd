"""The planning manager's engine, and a twin that is given the same and must decide the same."""

from collections import deque
from contextlib import suppress
from copy import deepcopy
from functools import partial

from ccs.engine import Engine
from ccs.engine.commands import copy_of
from ccs.engine.offers import Interrupted

_MIRRORED = {"charge", "offers", "start_intervals", "with_offers", "rehearse", "why"}


class Twins:
    """Takes the engine's place. The twin's objects have other addresses, and so other hashes."""

    def __init__(self, checker, island, policy, verify, *, requests, must_pause, **stored):
        requests = list(requests)
        copies, twin_policy = [*map(copy_of, requests)], deepcopy(policy)
        self._checker, self._verify = checker, verify
        self._verdicts = deque()
        answers = deque()

        def ask(has_starts):
            answers.append(must_pause(has_starts))
            return answers[-1]

        ours = {"requests": requests, "must_pause": ask}
        theirs = {"requests": copies, "must_pause": lambda _: answers.popleft()}
        self._engine = Engine(island, policy, self._ask, **ours, **stored)
        self._twin = Engine(island, twin_policy, self._overhear, **theirs, **stored)

    def __getattr__(self, name):
        return partial(self._mirror, name) if name in _MIRRORED else getattr(self._engine, name)

    def learn(self, runs):
        self._mirror("learn", list(runs))

    def cycle(self, events, now):
        decisions = self._engine.cycle(events, now)
        self._twin.cycle(events, now)
        self._checker.on_plan(self._engine, self._twin, events)
        return decisions

    def extend_tail(self, *steps):
        decisions = self._mirror("extend_tail", *steps)
        self._checker.on_plan(self._engine, self._twin, [])
        return decisions

    def _mirror(self, name, *arguments):
        try:
            answer = getattr(self._engine, name)(*arguments)
        except Interrupted:
            with suppress(Interrupted):
                getattr(self._twin, name)(*arguments)
            raise
        getattr(self._twin, name)(*arguments)
        return answer

    def _ask(self, schedule):
        verdict = self._verify(schedule)
        self._verdicts.append((list(schedule.bookings), verdict))
        return verdict

    def _overhear(self, schedule):
        bookings, verdict = self._verdicts.popleft()
        self._checker.on_proposal(bookings, schedule.bookings)
        return verdict
