"""Lets users take turns, so that nobody's waiting jobs hold the whole future of the machine.

A user's oldest jobs are *in turn*: the policy orders them, and they are promised a start. The other
jobs follow in rounds, in each of which every user gets half of the machine. A newcomer therefore
comes either ahead of all ordinary slots or, as a rule, behind them, where it moves none.

A job that is ready to start is ranked only behind its owner's other ready jobs. Otherwise a
dependant that cannot run for weeks would use up the turn.
"""

from collections import Counter
from itertools import chain, filterfalse, islice
from operator import attrgetter
from typing import TYPE_CHECKING, Final, TypeAlias

from ccs.model.request import Request
from ccs.model.states import BLOCKED
from ccs.model.time import DAY, FOREVER, HOUR, Instant
from ccs.planner.job_queue import JobQueue
from ccs.planner.machine_share import WHOLE, Hardware, MachineShare, MachineShares
from ccs.planner.ready_jobs import ReadyJobs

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
_BY_ID: Final = attrgetter("id")

_Rank: TypeAlias = tuple[int, bool, bool]
"""A job's round, whether it is within its owner's little work, and whether it is the first."""


class UserTurns:
    def __init__(self, plan: "Plan") -> None:
        self.is_stale = False
        """Whether an ordinary slot may have got or lost its slack since the pass began."""
        self._plan = plan
        self._shares = MachineShares(plan.island)
        self._ready = ReadyJobs(plan)
        promises = plan.island.planning.guaranteed_per_user
        self._most_in_turn = max(promises or 0, _JOBS_IN_TURN)
        self._most_promised = self._most_in_turn if promises is None else promises
        self._waiting: dict[Request, MachineShare] = {}
        self._running: dict[Request, MachineShare] = {}
        self._held: Counter[tuple[str, Hardware]] = Counter()
        """The share that each user's running work takes of each kind of hardware."""
        self._starting: Counter[tuple[str, Hardware]] = Counter()
        """The same for the work that starts in this cycle."""
        self._changed: dict[str, None] = {}
        """The users whose jobs must be ranked again."""
        self._lines: dict[str, tuple[list[Request], list[Request]]] = {}
        """Each user's oldest waiting jobs, and oldest ready ones. Only these have ranks."""
        self._ranks: dict[Request, _Rank] = {}
        self._rounds: dict[int, JobQueue] = {0: JobQueue()}
        """The ranked jobs by round. Round 0 has those that are in turn."""
        self._offered: tuple[Request, ...] = ()

    def note_change(self, user: str) -> None:
        self._changed[user] = None

    def note_waiting(self, request: Request) -> None:
        """Call this when a job begins to wait, and when one of its parents has gone."""
        self.note_change(request.user)
        self._ready.reconsider(request)

    def note_running(self, request: Request) -> None:
        """Count work that has begun, or whose size has changed."""
        self.forget(request)
        share = self._running[request] = self._shares.of(request)
        self._held[request.user, share.hardware] += share.part

    def note_starting(self, starting: list[Request]) -> None:
        self._starting = Counter()
        for request in starting:
            share = self._share_of(request)
            self._starting[request.user, share.hardware] += share.part

    def forget(self, request: Request) -> None:
        self.note_change(request.user)
        self._move(request, None)
        self._ready.forget(request)
        self._waiting.pop(request, None)
        if (share := self._running.pop(request, None)) is not None:
            key = request.user, share.hardware
            self._held[key] -= share.part
            if not self._held[key]:
                del self._held[key]

    def update(self, now: Instant, more: tuple[Request, ...] = ()) -> None:
        """Bring the rounds up to date.

        The requests in `more` are one user's, and count as submitted until the next call.
        """
        users, self._changed = self._changed, dict.fromkeys([it.user for it in more])
        users.update(dict.fromkeys([*self._changed, *self._ready.update(now)]))
        for request in self._offered:  # The next submit gets the same id.
            self._move(request, None)
        self._offered = more
        for user in users:
            self._rank(user, more if user in self._changed else (), now)
        for request in more:
            self._waiting.pop(request, None)

    def split(
        self, now: Instant, more: tuple[Request, ...], staying: dict[int, Request]
    ) -> tuple[list[Request], list[Request], list[Request]]:
        """Return `staying`, the other jobs that the policy orders, and the rest in their order."""
        self.update(now, more)
        rest: list[Request] = []
        if len(self._lines) == 1:  # There is nobody to take turns with, so short jobs go first.
            ordered = self.ranked(*self._lines)
        else:
            ordered = list(self._rounds[0])
            for number in sorted(self._rounds)[1:]:
                rest += self._rounds[number]
        if len(self._ranks) < len(self._plan.waiting) + len(more):
            rest += filterfalse(self._ranks.__contains__, chain(self._plan.waiting, more))
        if not staying:
            return [], ordered, rest
        first = list(map(staying.__getitem__, sorted(staying)))
        is_staying = set(first).__contains__
        return first, [*filterfalse(is_staying, ordered)], [*filterfalse(is_staying, rest)]

    def ranked(self, user: str) -> list[Request]:
        """List the user's waiting jobs that have a rank, oldest first."""
        oldest, ready = self._lines.get(user, ([], []))
        jobs = oldest if ready is oldest else sorted({*oldest, *ready}, key=_BY_ID)
        return [*filter(self._ranks.__contains__, jobs)]

    def is_in_turn(self, request: Request) -> bool:
        rank = self._ranks.get(request)
        return rank is not None and rank[0] == 0

    def stays_in_turn(self, request: Request) -> bool:
        """Tell whether a job is in turn, and still is once the starts of this cycle are made."""
        if not self.is_in_turn(request):
            return False
        key = request.user, self._share_of(request).hardware
        return self._held[key] + self._starting[key] < _HALF

    def is_little(self, request: Request) -> bool:
        """Tell whether a job and its owner's older ones together hold little of the future."""
        rank = self._ranks.get(request)
        return rank is not None and rank[1]

    def is_promised_out_of_turn(self, request: Request, now: Instant) -> bool:
        """That is so for little work, and for a user's next job: the first that cannot start."""
        if request not in self._ranks:
            return False
        oldest, ready = self._lines[request.user]
        return self.is_little(request) or request in (
            self._next(ready, now),
            self._next(oldest, now),
        )

    def _next(self, line: list[Request], now: Instant) -> Request | None:
        for request in line:
            booked = self._plan.booked.get(request.id)
            if (booked is None or booked.start > now) and _counts(request):
                return request
        return None

    def _rank(self, user: str, more: tuple[Request, ...], now: Instant) -> None:
        line, most = self._plan.waiting_by_user.get(user), self._most_in_turn + _JOBS_IN_ROUNDS
        more_ready = more if more and self._ready.could_start(more[0], now) else ()
        oldest = list(islice(chain(line or (), more), most))
        ready = list(islice(chain(self._ready.of(user), more_ready), most))
        ranks = self._ranks_of(user, oldest)
        if ready == oldest:
            ready = oldest
        else:
            ranks.update(self._ranks_of(user, ready))
        for request in chain(*self._lines.pop(user, ())):
            if request not in ranks:
                self._move(request, None)
        for request, rank in ranks.items():
            self._move(request, rank)
        if ranks:
            self._lines[user] = oldest, ready
        if line is not None:
            line.promised_until = -FOREVER

    def _ranks_of(self, user: str, jobs: list[Request]) -> dict[Request, _Rank]:
        ranks: dict[Request, _Rank] = {}
        ahead: dict[Hardware, tuple[int, int]] = {}
        position = 0
        for request in jobs:
            hardware, part = self._share_of(request)
            held = self._held.get((user, hardware), 0)
            waiting, work = ahead.get(hardware, (0, 0))
            work += part * request.duration
            # A job on one node needs no promise to get its place, and an array is a sweep.
            is_wide = part > _NARROW and request.size.nodes > 1 and request.array_id is None
            fits = not waiting or work < (_MOST_WIDE_WORK if is_wide else _MOST_WORK)
            is_in_turn = position < self._most_in_turn and held < _HALF and fits
            is_little = position < self._most_promised and work <= _LITTLE_WORK
            round = 0 if is_in_turn else 1 + (held + waiting) // _HALF
            ranks[request] = round, is_little, not position
            if _counts(request):
                ahead[hardware] = waiting + part, work
                position += 1
        return ranks

    def _move(self, request: Request, new: _Rank | None) -> None:
        old = self._ranks.get(request)
        if old == new:
            return
        # Only a move from one later round to another leaves the job's slack as it was.
        keeps_slack = old and new and old[0] and new[0] and old[1:] == new[1:]
        if not keeps_slack and request.id in self._plan.ordinary:
            self.is_stale = True
        if old is not None:
            self._rounds[old[0]].remove(request)
            del self._ranks[request]
        if new is not None:
            self._ranks[request] = new
            if new[0] not in self._rounds:
                self._rounds[new[0]] = JobQueue()
            self._rounds[new[0]].add(request)

    def _share_of(self, request: Request) -> MachineShare:
        share = self._waiting.get(request)
        if share is None:
            share = self._waiting[request] = self._shares.of(request)
        return share


def _counts(request: Request) -> bool:
    return request.state is not BLOCKED and not request.terms.is_reserved
