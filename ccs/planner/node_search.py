"""Searches a set of pools for the earliest start of one resource request."""

from array import array
from collections.abc import Sequence
from itertools import groupby
from typing import Final

from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.envelope import Envelope
from ccs.planner.fit import Fit, Vector
from ccs.planner.node_choice import Cap, Room, choose, room_of, shortfall, shortlist
from ccs.planner.profile import Changes, Profile
from ccs.planner.search_bounds import Bounds, Search

_BITS: Final = 20
"""A key in the heap is a delay, followed by this many bits for twice a pool's rank."""


class _Group:
    """One resource's profiles of the pools from rank `first` on, which share an envelope."""

    def __init__(self, first: int, profiles: list[Profile]) -> None:
        self.first = first
        self.profiles = profiles
        envelope = profiles[0].group
        self._envelope = envelope if isinstance(envelope, Envelope) else None

    def not_before(self, amount: int, length: Seconds, after: Instant, latest: Instant) -> Instant:
        if self._envelope is None:
            return after
        return self._envelope.not_before(amount, length, after, latest)

    def visit(self) -> list[Profile]:
        if self._envelope is not None:
            self._envelope.note_visit()
        return self.profiles


class Candidates:
    """The pools that meet one constraint, the best first. Nothing here depends on an amount."""

    def __init__(self, fits: list[Fit], one_pool: bool, changes: Changes) -> None:
        self.fits = fits
        self.one_pool = one_pool or len(fits) == 1
        self.is_whole = not fits or fits[0].is_whole
        self.least_cpus = min([fit.node_cpus for fit in fits], default=1)
        self.most_cpus = max([fit.node_cpus for fit in fits], default=1)
        self.ranks = {fit.name: rank for rank, fit in enumerate(fits)}
        self.changes = changes
        self.bounds = Bounds(changes)
        self.heap = _Heap(2 * len(fits))
        self._groups: dict[int, list[_Group] | None] = {}

    def groups(self, resource: int) -> list[_Group] | None:
        """Return the groups for this place in the vector, unless it has several kinds somewhere."""
        if resource not in self._groups:
            profiles, groups, first = [fit.supplies[resource].only for fit in self.fits], [], 0
            for _, run in groupby(filter(None, profiles), lambda profile: profile.group):
                groups.append(_Group(first, list(run)))
                first += len(groups[-1].profiles)
            self._groups[resource] = groups if first == len(profiles) else None
        return self._groups[resource]


class NodeSearch(Search):
    """Ties go to the better pools. Under `caps`, only the choices that they allow count."""

    def __init__(self, candidates: Candidates, vector: Vector, caps: Sequence[Cap] = ()) -> None:
        Search.__init__(self, vector, candidates, candidates.bounds)
        self._candidates = candidates
        self._caps = caps
        self._is_capped = None in [cap.in_use for cap in caps]
        self._chosen: list[Room] = []
        self._taken: Room | None = None
        nodes, tasks = vector.nodes, vector.tasks
        most = max(min(vector.most_each, candidates.most_cpus // vector.cpus_per_task), 1)
        self._is_alone = candidates.one_pool or nodes == 1 or tasks == 1
        self._least_each = min(max(tasks - (nodes - 1) * most, 1), most + 1) if nodes else 1
        self._wanted = min(-(-tasks // (nodes or 1)), most)

        # Pools are sifted by the one resource of which the request takes the largest part.
        cpus = min(self._least_each * vector.cpus_per_task, candidates.most_cpus + 1)
        self._groups, self._least = candidates.groups(0) or [], cpus
        if candidates.is_whole:
            self._least = candidates.least_cpus
            return
        largest, supplies = cpus / candidates.most_cpus, candidates.fits[0].supplies
        for index, amount in enumerate(vector.amounts):
            least = amount.fixed or amount.per_cpu * cpus
            part = least / max(supplies[index].capacity, 1)
            if part > largest and (groups := candidates.groups(index)):
                self._groups, self._least, largest = groups, least, part

    def scan(self, length: Seconds, after: Instant, latest: Instant) -> Instant:
        latest = min(latest, FOREVER - 1)
        if self._is_alone:
            return self._scan_pools(length, after, latest)
        return self._sweep(length, after, latest)

    def take(self, start: Instant, end: Instant) -> None:
        room, taken = self._chosen[0], self._taken
        if taken is not None and room.fit is taken.fit and len(self._chosen) == 1:
            return  # Like jobs share these objects, which saves time and memory.
        if self.vector.gpu_part:
            self._chosen = [self._room_on_shared_gpu(start, end) or room]
        self.claims, shares = [], []
        for room in self._chosen:
            share = room.fit.take(self.vector, room.nodes, room.tasks, start, end, self._is_capped)
            room.fit.add_claims(share, self.vector, self.claims)
            shares.append(share)
        self.shares = tuple(shares)
        is_constant = len(shares) == 1 and (room.fit.is_whole or not self.vector.gpus)
        self._taken = room if is_constant else None

    def _room_on_shared_gpu(self, start: Instant, end: Instant) -> Room | None:
        """Find the first node on which a part of a GPU joins others, and so leaves GPUs whole."""
        for fit in self._candidates.fits:
            is_shared = True in [parts.is_in_use(start) for parts in fit.supplies[2].parts]
            if is_shared and (room := self._room_for_all(fit)) is not None:
                has_room = fit.tasks_each(self.vector, start, end) >= room.each
                if has_room and fit.gpu_part(self.vector, start, end)[0][0] < end - start:
                    return room
        return None

    def _scan_pools(self, length: Seconds, after: Instant, latest: Instant) -> Instant:
        """Find the pool that can first take all tasks. Each find bounds the rest of the scan."""
        vector, fits, found = self.vector, self._candidates.fits, FOREVER
        for group in self._groups:
            if group.not_before(self._least, length, after, latest) == FOREVER:
                continue
            for offset, profile in enumerate(group.visit()):
                start = after
                if len(fits) > 1:
                    start = profile.earliest(self._least, length, after, latest)
                    if start == FOREVER:
                        continue
                fit = fits[group.first + offset]
                room = self._taken
                if room is None or room.fit is not fit:
                    room = self._room_for_all(fit)
                if room is None:
                    continue
                start = fit.earliest(vector, room.nodes, room.each, length, start, latest)
                if start != FOREVER:
                    self._chosen = [room]
                    if start == after:
                        return start
                    found, latest = start, start - 1
        return found

    def _room_for_all(self, fit: Fit) -> Room | None:
        """Return the room that all tasks need in one pool, unless it can never have that."""
        tasks, most = self.vector.tasks, fit.most_tasks(self.vector)
        nodes = self.vector.nodes or -(-tasks // max(most, 1))
        if nodes * most < tasks or nodes > fit.most_nodes:
            return None
        for cap in self._caps:
            if nodes * cap.cost(fit) > cap.free:
                return None
        return room_of(fit, 0, nodes, -(-tasks // nodes), tasks)

    def _sweep(self, length: Seconds, after: Instant, latest: Instant) -> Instant:
        """Go through the times at which some pool's room changes, until the rooms suffice.

        The heap holds each pool's next change. At first it holds only whole groups, with the time
        before which none of their pools has room, so that most pools are never looked at.
        """
        vector, fits, heap = self.vector, self._candidates.fits, self._candidates.heap
        groups, heap.size = {}, 0
        for group in self._groups:
            start = group.not_before(self._least, length, after, latest)
            if start != FOREVER:
                groups[group.first] = group
                heap.push(((start - after) << _BITS) + 2 * group.first)
        rooms: dict[int, Room] = {}
        missing, ample = vector.tasks, 0  # No choice is tried before the rooms have grown so much.
        while heap.size:
            key = heap.pop()
            delay, rank = key >> _BITS, (key & ((1 << _BITS) - 1)) >> 1
            start = after + delay
            if key & 1:
                old = rooms.pop(rank, None)
                if (room := self._room(fits[rank], rank, length, start, after, latest)) is not None:
                    rooms[rank] = room
                    ample += room.nodes if room.each >= self._wanted else 0
                    had = 0 if old is None else old.nodes * old.each
                    missing -= max(room.nodes * room.each - had, 0)
            else:
                group = groups[rank]
                for offset, profile in enumerate(group.visit()):
                    first = profile.earliest(self._least, length, start, latest)
                    if first != FOREVER:
                        heap.push(((first - after) << _BITS) + 2 * (rank + offset) + 1)
            # Pools come in order of rank, so once enough have ample room, the others cannot matter.
            is_last = not heap.size or heap.first() >> _BITS > delay
            is_settled = ample * self._wanted >= vector.tasks and ample >= vector.nodes
            if is_last or (is_settled and not self._caps):
                if missing <= 0:
                    found = list(rooms.values())
                    found = shortlist(found, self._caps) if self._caps else found
                    missing = shortfall(found, vector, self._caps)
                    self._chosen = (
                        [] if missing > 0 else choose(found, vector, self._wanted, self._caps)
                    )
                    if self._chosen:
                        return start
                missing, ample = max(missing, 1), 0
        return FOREVER

    def _room(
        self, fit: Fit, rank: int, length: Seconds, start: Instant, after: Instant, latest: Instant
    ) -> Room | None:
        """Return the pool's room at `start`, and put its next change on the heap."""
        vector, end, change = self.vector, min(start + length, FOREVER), FOREVER
        nodes, each = fit.nodes_free(start, end), fit.tasks_each(vector, start, end)
        room = room_of(fit, rank, nodes, each, 0) if nodes and each >= self._least_each else None
        if room is not None and start < latest:
            until = fit.lasts_until(vector, nodes, each, start, end)
            change = FOREVER if until == FOREVER else until - length + 1
        if fit.is_whole:
            can_grow = nodes < fit.most_nodes and each >= self._least_each
        else:
            each = max(each + 1, self._least_each)
            can_grow = each <= vector.most_each and each * vector.cpus_per_task <= fit.node_cpus
        if can_grow and start < latest:
            grows = fit.earliest(vector, nodes + 1, each, length, start + 1, min(latest, change))
            change = min(change, grows)
        if change <= latest:
            self._candidates.heap.push(((change - after) << _BITS) + 2 * rank + 1)
        return room


class _Heap:
    """A binary heap of integers. Compiled, it makes no objects, unlike `heapq`."""

    def __init__(self, capacity: int) -> None:
        self._keys = array("q", bytes(8 * capacity + 8))
        self.size = 0

    def first(self) -> int:
        return self._keys[0]

    def push(self, key: int) -> None:
        index = self.size
        self.size += 1
        while index and self._keys[(index - 1) >> 1] > key:
            self._keys[index] = self._keys[(index - 1) >> 1]
            index = (index - 1) >> 1
        self._keys[index] = key

    def pop(self) -> int:
        self.size -= 1
        first, last, index, child = self._keys[0], self._keys[self.size], 0, 1
        while child < self.size:
            child += self._keys[child + 1] < self._keys[child]
            if self._keys[child] >= last:
                break
            self._keys[index] = self._keys[child]
            index, child = child, 2 * child + 1
        self._keys[index] = last
        return first
