"""Lets users take turns, so that nobody's waiting jobs hold the whole future of the machine.

A user's oldest jobs are *in turn*: the policy orders them, and they are promised a start. The other
jobs follow in rounds, in each of which every user gets half of the machine. A newcomer therefore
comes either ahead of all ordinary slots or, as a rule, behind them, where it moves none.
"""

from collections import Counter
from itertools import chain, filterfalse, islice
from typing import TYPE_CHECKING, Final

from ccs.model.request import Request
from ccs.model.states import BLOCKED
from ccs.model.time import DAY, FOREVER, HOUR, Instant
from ccs.planner.job_queue import JobQueue
from ccs.planner.machine_share import WHOLE, Hardware, MachineShare, MachineShares

if TYPE_CHECKING:
    from ccs.planner.plan import Plan

_JOBS_IN_TURN: Final = 16
_JOBS_IN_ROUNDS: Final = 48
"""A user's further jobs come last, by age, so that a flood costs others no planning time."""
_HALF: Final = WHOLE // 2
_NARROW: Final = WHOLE // 4
_MOST_WORK, _MOST_WIDE_WORK = WHOLE * DAY, WHOLE * 7 * DAY
"""How long a turn may keep the machine busy. Without promises, wide jobs would wait far longer."""
_LITTLE_WORK: Final = WHOLE * HOUR
"""So much of a user's work is promised even out of turn, since it holds little of the future."""


class UserTurns:
    def __init__(self, plan: "Plan") -> None:
        self.is_stale = False
        """Whether an ordinary slot may have got or lost its slack since the pass began."""
        self._plan = plan
        self._shares = MachineShares(plan.island)
        promises = plan.island.planning.guaranteed_per_user
        self._most = max(promises or 0, _JOBS_IN_TURN)
        self._most_near = self._most if promises is None else promises
        self._waiting: dict[Request, MachineShare] = {}
        self._running: dict[Request, MachineShare] = {}
        self._held: Counter[tuple[str, Hardware]] = Counter()
        """The share that each user's running work takes of each kind of hardware."""
        self._starting: Counter[tuple[str, Hardware]] = Counter()
        self._changed: dict[str, None] = {}
        """The users whose jobs must be put into rounds again."""
        self._round_of: dict[Request, int] = {}
        self._rounds: dict[int, JobQueue] = {0: JobQueue()}
        """Round 0 has the jobs that are in turn."""
        self._offered: tuple[Request, ...] = ()
        self._ranked: dict[str, list[Request]] = {}
        self._oldest: dict[str, Request | None] = {}
        self._near: set[Request] = set()
        """The jobs that are within their owners' first `_LITTLE_WORK`."""

    def note_change(self, user: str) -> None:
        self._changed[user] = None

    def note_running(self, request: Request) -> None:
        """Count work that has begun, or whose size has changed."""
        self.forget(request)
        share = self._running[request] = self._shares.of(request)
        self._held[request.user, share.hardware] += share.part

    def forget(self, request: Request) -> None:
        self.note_change(request.user)
        self._move(request, None)
        self._waiting.pop(request, None)
        if (share := self._running.pop(request, None)) is not None:
            key = request.user, share.hardware
            self._held[key] -= share.part
            if not self._held[key]:
                del self._held[key]

    def update(self, more: tuple[Request, ...] = ()) -> None:
        """Bring the rounds up to date.

        The requests in `more` are one user's, and count as submitted until the next call.
        """
        users, self._changed = self._changed, dict.fromkeys([it.user for it in more])
        users.update(self._changed)
        for request in self._offered:  # The next submit gets the same id.
            self._move(request, None)
        self._offered = more
        for user in users:
            own = chain(
                self._plan.waiting_by_user.get(user, ()), more if user in self._changed else ()
            )
            self._rank(user, list(islice(own, self._most + _JOBS_IN_ROUNDS)))
        for request in more:
            self._waiting.pop(request, None)

    def split(
        self, more: tuple[Request, ...], staying: dict[int, Request]
    ) -> tuple[list[Request], list[Request], list[Request]]:
        """Return `staying`, the other jobs in turn, and the rest in their order."""
        self.update(more)
        rest: list[Request] = []
        for number in sorted(self._rounds)[1:]:
            rest += self._rounds[number]
        if len(self._round_of) < len(self._plan.waiting) + len(more):
            rest += filterfalse(self._round_of.__contains__, chain(self._plan.waiting, more))
        if not staying:
            return [], list(self._rounds[0]), rest
        first = list(map(staying.__getitem__, sorted(staying)))
        is_staying = set(first).__contains__
        return first, [*filterfalse(is_staying, self._rounds[0])], [*filterfalse(is_staying, rest)]

    def is_in_turn(self, request: Request) -> bool:
        return self._round_of.get(request) == 0

    def is_near(self, request: Request) -> bool:
        return request in self._near

    def is_next(self, request: Request, now: Instant) -> bool:
        """Tell whether a job is near, or the oldest of its owner's that does not start now."""
        if request in self._near:
            return True
        if request in self._round_of:
            for other in self._ranked[request.user]:
                if other is request:
                    return True
                booked = self._plan.booked.get(other.id)
                if (booked is None or booked.start > now) and _counts(other):
                    break
        return False

    def note_starting(self, starting: list[Request]) -> None:
        self._starting = Counter()
        for request in starting:
            share = self._share_of(request)
            self._starting[request.user, share.hardware] += share.part

    def stays_in_turn(self, request: Request) -> bool:
        """Tell whether a job is in turn, and still is once the starts of this cycle are made."""
        if not self.is_in_turn(request):
            return False
        key = request.user, self._share_of(request).hardware
        return self._held[key] + self._starting[key] < _HALF

    def _rank(self, user: str, jobs: list[Request]) -> None:
        """Put a user's oldest jobs into their rounds."""
        for request in set(self._ranked.pop(user, ())).difference(jobs):
            self._move(request, None)
        ahead: dict[Hardware, tuple[int, int]] = {}
        position, oldest = 0, self._oldest.pop(user, None)
        for request in jobs:
            hardware, part = self._share_of(request)
            held = self._held.get((user, hardware), 0)
            waiting, work = ahead.get(hardware, (0, 0))
            work += part * request.duration
            fits = not waiting or work < (_MOST_WORK if part <= _NARROW else _MOST_WIDE_WORK)
            is_in_turn = position < self._most and held < _HALF and fits
            self._move(request, 0 if is_in_turn else 1 + (held + waiting) // _HALF)
            if (position < self._most_near and work <= _LITTLE_WORK) != (request in self._near):
                self._near ^= {request}
                self.is_stale |= request.id in self._plan.ordinary
            if _counts(request):
                if not position:
                    self._oldest[user] = request
                    self.is_stale |= request is not oldest and request.id in self._plan.ordinary
                ahead[hardware] = waiting + part, work
                position += 1
        if jobs:
            self._ranked[user] = jobs
        if (line := self._plan.waiting_by_user.get(user)) is not None:
            line.promised_until = -FOREVER

    def _move(self, request: Request, new: int | None) -> None:
        old = self._round_of.get(request)
        if old == new:
            return
        self.is_stale |= not (old and new) and request.id in self._plan.ordinary
        if old is not None:
            self._rounds[old].remove(request)
            del self._round_of[request]
        if new is None:
            self._near.discard(request)
        else:
            self._round_of[request] = new
            if new not in self._rounds:
                self._rounds[new] = JobQueue()
            self._rounds[new].add(request)

    def _share_of(self, request: Request) -> MachineShare:
        share = self._waiting.get(request)
        if share is None:
            share = self._waiting[request] = self._shares.of(request)
        return share


def _counts(request: Request) -> bool:
    return request.state is not BLOCKED and not request.terms.is_reserved
