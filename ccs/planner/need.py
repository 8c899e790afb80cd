"""A demand made definite for some pools, and the search for its earliest slot among them."""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush, heapreplace
from typing import TypeAlias

from ccs.model.slot import Share, Size, Slot
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.fit import NO_ROOM, Fit, Room
from ccs.planner.pool import Claim

Pick: TypeAlias = tuple[Fit, int, int]
"""So many nodes of a fit, with so many tasks on them together."""

_FEW_SEATS = 2


class _Seat:
    """One fit, with all that a need would take of it."""

    __slots__ = ("claims", "each", "fit", "free_from", "nodes", "shares", "tasks")

    def __init__(self, fit: Fit, nodes: int, tasks: int) -> None:
        self.fit = fit
        self.nodes = nodes
        self.tasks = tasks
        self.each = -(-tasks // nodes)
        self.free_from = FOREVER
        """During a search, the first start that it has not ruled out."""
        self.shares: tuple[Share, ...] = ()
        self.claims: list[Claim] = []

    def earliest(self, length: Seconds, after: Instant, latest: Instant) -> Instant:
        return self.fit.earliest(self.nodes, self.each, length, after, latest)

    def take(self, start: Instant, end: Instant) -> None:
        """Bring `shares` and `claims` up to date."""
        if not (self.shares and self.fit.has_one_share):
            share = self.fit.share(self.nodes, self.tasks, start, end)
            self.shares, self.claims = (share,), self.fit.pool.claims(share)


class Sieve:
    """Spares searches the seats that earlier ones found taken. Capacity must only shrink meanwhile.

    For each seat, and each power of four, it keeps a time before which nothing that long can start.
    Times before `since` are not looked at.
    """

    __slots__ = ("_bounds", "_by_length", "_length", "_seats", "since")

    def __init__(self, seats: int) -> None:
        self.since = -FOREVER
        self._seats = seats
        self._by_length: dict[Seconds, list[Instant]] = {}
        self._length = 1
        self._bounds: list[Instant] = []

    def set_to(self, length: Seconds) -> None:
        self._length = 1
        while self._length * 4 <= length:
            self._length *= 4
        if self._length not in self._by_length:
            self._by_length[self._length] = [-FOREVER] * self._seats
        self._bounds = self._by_length[self._length]

    def not_before(self, index: int, seat: _Seat, latest: Instant) -> Instant:
        """A bound that is beyond `latest` already is not worth raising."""
        bound = self._bounds[index]
        if bound <= latest:
            bound = seat.earliest(self._length, max(bound, self.since), FOREVER)
            self._bounds[index] = bound
        return bound


class Need:
    """`tasks` on exactly `nodes` nodes, or on any number of them if that is None.

    `fits` come best first. With `one_pool`, all nodes must come from the same fit.
    """

    def __init__(self, fits: Sequence[Fit], nodes: int | None, tasks: int, one_pool: bool) -> None:
        self.fits = fits
        self.nodes = nodes
        self.tasks = tasks
        self.shares: tuple[Share, ...] = ()
        self.claims: list[Claim] = []
        """Both of the slot that it has found last."""
        self._seats: list[_Seat] = []
        self._seats_wanted = 0
        """So many seats will do, if it is that simple."""
        if one_pool or nodes == 1 or tasks == 1 or len(fits) == 1:
            self._seats = [seat for fit in fits if (seat := self._seat_alone(fit))]
            self._seats_wanted = 1
            picks = [(seat.fit, seat.nodes, tasks) for seat in self._seats[:1]]
        else:
            picks = self._pick([(fit, fit.most) for fit in fits])
            if nodes and {(*fit.most,) for fit in fits} == {(1, tasks / nodes)}:
                self._seats = [_Seat(fit, 1, tasks // nodes) for fit in fits]
                self._seats_wanted = nodes
            else:
                self._seats = [_Seat(fit, 1, 1) for fit in fits]
        self.size = Size.of(_shares(picks, FOREVER - 1, FOREVER)) if picks else None
        """What it gets of empty pools, or None if even those cannot hold it."""

    def sieve(self) -> Sieve | None:
        """A new one, if it would pay."""
        pays = self._seats_wanted == 1 and len(self._seats) > _FEW_SEATS
        return Sieve(len(self._seats)) if pays else None

    def earliest(self, length: Seconds, after: Instant, latest: Instant) -> Slot | None:
        """The first slot that starts in [after, latest]. Ties go to the better fit."""
        start = self.find(length, after, latest)
        return None if start == FOREVER else Slot(start, start + length, self.shares)

    def find(
        self, length: Seconds, after: Instant, latest: Instant, sieve: Sieve | None = None
    ) -> Instant:
        """Only the start of that slot, or FOREVER. The rest is left in `shares` and `claims`."""
        if self.size is None or after > latest:
            return FOREVER
        if self._seats_wanted == 1:
            return self._earliest_seat(length, after, latest, sieve)
        if self._seats_wanted:
            return self._earliest_seats(length, after, latest)
        return self._earliest_across_pools(length, after, latest)

    def _seat_alone(self, fit: Fit) -> _Seat | None:
        nodes = self.nodes or -(-self.tasks // fit.most.tasks_each)
        seat = _Seat(fit, nodes, self.tasks)
        return seat if nodes <= fit.most.nodes and seat.each <= fit.most.tasks_each else None

    def _earliest_seat(
        self, length: Seconds, after: Instant, latest: Instant, sieve: Sieve | None
    ) -> Instant:
        best = None
        if sieve is not None:
            sieve.set_to(length)
        for index, seat in enumerate(self._seats):
            start = after if sieve is None else max(after, sieve.not_before(index, seat, latest))
            if start <= latest and (start := seat.earliest(length, start, latest)) != FOREVER:
                best, latest = seat, start - 1
                if start == after:
                    break
        if best is None:
            return FOREVER
        start = latest + 1
        best.take(start, start + length)
        self.shares, self.claims = best.shares, best.claims
        return start

    def _earliest_seats(self, length: Seconds, start: Instant, latest: Instant) -> Instant:
        """For n like nodes: leap to when the n-th is next free, until n are free at once."""
        wanted, is_first_leap = self._seats_wanted, True
        while start <= latest:
            free = []
            soonest: list[Instant] = []  # The `wanted` first instants, as a heap of negatives.
            leap = latest + 1
            for seat in self._seats:
                if is_first_leap or seat.free_from < start:
                    seat.free_from = seat.earliest(length, start, latest)
                if seat.free_from == start:
                    free.append(seat)
                    if len(free) == wanted:
                        return self._take(free, start, start + length)
                if seat.free_from < leap:
                    push = heappush if len(soonest) < wanted else heapreplace
                    push(soonest, -seat.free_from)
                    if len(soonest) == wanted:
                        leap = -soonest[0]
            start, is_first_leap = leap, False
        return FOREVER

    def _take(self, seats: list[_Seat], start: Instant, end: Instant) -> Instant:
        shares: list[Share] = []
        self.claims = []
        for seat in seats:
            seat.take(start, end)
            shares += seat.shares
            self.claims += seat.claims
        self.shares = tuple(shares)
        return start

    def _earliest_across_pools(self, length: Seconds, start: Instant, latest: Instant) -> Instant:
        """Sweep through the times at which some pool has more room than it was last seen to have.

        Until then, what was seen is an upper bound. So only when the bounds add up to enough must
        the pools be looked at again.
        """
        rooms: dict[int, Room] = {}
        seen: dict[int, Instant] = {}
        grows = self._first_room(length, start, latest)
        queue = [(instant, index) for index, instant in enumerate(grows)]
        heapify(queue)
        total = 0

        def look(index: int) -> None:
            nonlocal total
            fit, old = self.fits[index], rooms.get(index, NO_ROOM)
            room = rooms[index] = fit.room(start, start + length)
            seen[index] = start
            total += room.nodes * room.tasks_each - old.nodes * old.tasks_each
            if not room.nodes:
                del rooms[index]
            if room != old or grows[index] == start:
                more = fit.more_than(room)
                grows[index] = fit.earliest(*more, length, start, latest) if more else FOREVER
                heappush(queue, (grows[index], index))

        while (start := queue[0][0]) <= latest:
            while queue[0][0] == start:
                _, index = heappop(queue)
                if grows[index] == start:
                    look(index)
            if total >= self.tasks:
                for index in list(rooms):
                    if seen[index] < start:
                        look(index)
                if picks := self._pick([(self.fits[i], rooms[i]) for i in sorted(rooms)]):
                    return self._take([_Seat(*pick) for pick in picks], start, start + length)
        return FOREVER

    def _first_room(self, length: Seconds, after: Instant, latest: Instant) -> list[Instant]:
        """When each fit could first take one task."""
        instants = []
        for seat in self._seats:
            instants.append(seat.earliest(length, after, latest))
        return instants

    def _pick(self, open_fits: list[tuple[Fit, Room]]) -> list[Pick]:
        """Few nodes, and those with the fewest GPUs. Empty if the rooms are not enough."""
        wanted = -(-self.tasks // (self.nodes or 1))
        open_fits.sort(key=lambda o: (len(o[0].pool.node.gpus), -min(o[1].tasks_each, wanted)))
        if self.nodes is None:
            return _fill(open_fits, self.tasks)
        return _spread(open_fits, self.nodes, self.tasks) or _spread(
            sorted(open_fits, key=lambda o: -o[1].tasks_each), self.nodes, self.tasks
        )


def _fill(open_fits: Sequence[tuple[Fit, Room]], tasks: int) -> list[Pick]:
    """Fill node after node."""
    picks = []
    for fit, room in open_fits:
        taken = min(tasks, room.nodes * room.tasks_each)
        picks.append((fit, -(-taken // room.tasks_each), taken))
        tasks -= taken
        if not tasks:
            return picks
    return []


def _spread(open_fits: Sequence[tuple[Fit, Room]], nodes: int, tasks: int) -> list[Pick]:
    """Take the first `nodes` nodes, and load them as evenly as their room allows."""
    chosen, missing = [], nodes
    for fit, room in open_fits:
        if taken := min(missing, room.nodes):
            chosen.append((fit, taken, room.tasks_each))
            missing -= taken
    if missing:
        return []
    loads = {}
    for fit, taken, each in sorted(chosen, key=lambda choice: -choice[2])[::-1]:
        loads[fit] = min(taken * each, tasks * taken // nodes)
        tasks -= loads[fit]
        nodes -= taken
    return [] if tasks else [(fit, taken, loads[fit]) for fit, taken, _ in chosen]


def _shares(picks: Sequence[Pick], start: Instant, end: Instant) -> tuple[Share, ...]:
    return tuple(fit.share(nodes, tasks, start, end) for fit, nodes, tasks in picks)
