"""Chooses the jobs to stop so that other work fits: the fewest, and then the least lost work."""

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from functools import cached_property, partial
from itertools import chain, combinations, islice
from math import comb
from typing import Final, TypeAlias

from ccs.model.request import Request
from ccs.model.time import Instant
from ccs.planner.booked_slot import BookedSlot
from ccs.planner.plan import Plan
from ccs.planner.profile import Profile

Cost: TypeAlias = tuple[int, float]
"""How many jobs are stopped, and how much work they lose."""
Find: TypeAlias = Callable[[], BookedSlot | None]

_MOST_SETS: Final = 300
"""All sets of a size are compared if there are so few, which holds for up to ten jobs."""
_MOST_TRIED: Final = 64
"""A search for a slot tries so many single victims, and so many nodes, the cheapest first."""
_MOST_COMPARED: Final = 16


def is_leaving(job: Request) -> bool:
    return bool(job.stopping or job.current.preemption)


class Occupants:
    """Running jobs whose slots are taken from the profiles. `lift` frees those for a trial."""

    def __init__(self, plan: Plan, now: Instant, slots: dict[Request, BookedSlot]) -> None:
        self.slots = slots
        self.lifted: dict[Request, None] = {}
        self._plan, self._now = plan, now

    def lift(self, jobs: Iterable[Request]) -> list[Request]:
        """Return those that were not lifted yet."""
        lifted = [job for job in dict.fromkeys(jobs) if job not in self.lifted]
        for job in lifted:
            self.slots[job].give_back()
            self.lifted[job] = None
        return lifted

    def put_back(self, jobs: Iterable[Request]) -> None:
        for job in list(jobs):
            self.slots[job].take()
            del self.lifted[job]

    def cost(self, victims: Iterable[Request]) -> Cost:
        losses = [self._lost_work(job) for job in victims if not is_leaving(job)]
        return len(losses), sum(losses)

    def lift_victims(self, instant: Instant, profiles: Iterable[Profile]) -> list[Request]:
        """Lift and return the jobs that must be gone for these profiles to suffice at `instant`."""
        victims = []
        for profile in profiles:
            if _shortage(profile, instant):
                victims += self._relieve(profile, instant)
        return victims

    def profiles(self) -> list[Profile]:
        return list(self._users)

    def cheapest_slot(
        self, find: Find, pools: Container[str], instant: Instant
    ) -> BookedSlot | None:
        """Return the slot at `instant` whose victims cost least. `find` searches what is free.

        Single victims and single nodes of these `pools` are tried. If none of those will do, as
        for a request that needs several nodes, the cheapest nodes are cleared until it fits.
        """
        if slot := find():
            return slot
        attempt = partial(self._find_without, find)
        present = (job for job in self._cheapest_first if self._is_present(job, instant))
        singles = ([it] for it in present if any(s.pool in pools for s in self.slots[it].shares))
        nodes = (jobs for pool, jobs in self._by_pool if pool in pools)
        nodes = (jobs for jobs in nodes if any(self._is_present(job, instant) for job in jobs))
        slots = [
            slot
            for groups, most in ((singles, 1), (nodes, _MOST_COMPARED))
            for slot in islice(filter(None, map(attempt, islice(groups, _MOST_TRIED))), most)
        ]
        if slots:
            return min(slots, key=partial(self._cost_of, instant))
        groups = [jobs for _, jobs in sorted(self._by_pool, key=lambda it: it[0] not in pools)]
        lifted: list[Request] = []
        cleared = 0
        while slot is None and cleared < len(groups):
            more = groups[cleared : cleared + 1 + cleared // 4]
            lifted += self.lift(chain(*more))
            slot, cleared = find(), cleared + len(more)
        self.put_back(lifted)
        return slot

    def _relieve(self, first: Profile, instant: Instant) -> list[Request]:
        short, jobs = self._involved(first, instant)
        victims: list[Request] = []
        # Under a limit on nodes a job may free less than it seems to, so this can take more rounds.
        while shortages := {it: lack for it in short if (lack := _shortage(it, instant))}:
            frees = {job: self._frees(job, shortages) for job in jobs if job not in self.lifted}
            useful = sorted((job for job in frees if any(frees[job])), key=self._lost_work)
            if not useful:
                break
            useful = list(filter(is_leaving, useful)) or useful
            victims += self.lift(self._fewest(useful, frees, list(shortages.values())))
        for job in sorted(victims, key=lambda job: self.cost([job]), reverse=True):
            self.put_back([job])
            if any(it in short and _shortage(it, instant) for it, _ in self.slots[job].claims):
                self.lift([job])
        return [job for job in victims if job in self.lifted]

    def _involved(self, first: Profile, instant: Instant) -> tuple[set[Profile], list[Request]]:
        """Return the shortages that the same jobs could relieve as this one, and those jobs."""
        short, pending, jobs = {first}, [first], dict[Request, None]()
        for profile in pending:
            for job in self._users.get(profile, ()):
                if job not in jobs and self._is_present(job, instant):
                    jobs[job] = None
                    for other, _ in self.slots[job].claims:
                        if other not in short and _shortage(other, instant):
                            short.add(other)
                            pending.append(other)
        return short, sorted(jobs, key=lambda job: job.id)

    def _fewest(
        self, jobs: list[Request], frees: dict[Request, list[int]], lacks: Sequence[int]
    ) -> list[Request]:
        """Return the best set that frees all that lacks, or else the largest jobs as a start."""

        def suffices(some: Collection[Request]) -> bool:
            return all(sum(frees[it][n] for it in some) >= lack for n, lack in enumerate(lacks))

        def relief(job: Request) -> float:
            return sum(min(free / lack, 1) for free, lack in zip(frees[job], lacks, strict=True))

        for size in range(1, len(jobs) + 1):
            if size > 1 and comb(len(jobs), size) > _MOST_SETS:
                largest = sorted(jobs, key=relief, reverse=True)
                return largest[: max(int(0.5 / relief(largest[0])), 1)]
            if sets := list(filter(suffices, combinations(jobs, size))):
                return list(min(sets, key=self.cost))
        return jobs

    def _frees(self, job: Request, profiles: Iterable[Profile]) -> list[int]:
        # A count of shared nodes has the claim 0, since each node's own profile keeps that count.
        claims = {profile: amount or job.size.nodes for profile, amount in self.slots[job].claims}
        return [claims.get(profile, 0) for profile in profiles]

    def _cost_of(self, instant: Instant, slot: BookedSlot) -> Cost:
        slot.take()
        self.put_back(victims := self.lift_victims(instant, (it for it, _ in slot.claims)))
        slot.give_back()
        return self.cost(victims)

    def _find_without(self, find: Find, jobs: Iterable[Request]) -> BookedSlot | None:
        lifted = self.lift(jobs)
        slot = find()
        self.put_back(lifted)
        return slot

    def _is_present(self, job: Request, instant: Instant) -> bool:
        return job not in self.lifted and self.slots[job].end > instant

    def _lost_work(self, job: Request) -> float:
        """Return the time that it has run, by its share of the island. Checkpoints lose nothing."""
        if job.terms.restartable:
            return 0
        cpus, gpus = self._plan.totals
        share = max(job.size.cpus / max(cpus, 1), job.gpus / max(gpus, 1))
        return share * max(self._now - (job.started or 0), 1)

    @cached_property
    def _cheapest_first(self) -> list[Request]:
        return sorted(self.slots, key=lambda job: (self.cost([job]), job.id))

    @cached_property
    def _by_pool(self) -> list[tuple[str, list[Request]]]:
        """The jobs on each shared node or pool of whole nodes, the cheapest group first."""
        groups: dict[str, list[Request]] = {}
        for job in self._cheapest_first:
            for share in self.slots[job].shares:
                groups.setdefault(share.pool, []).append(job)
        return sorted(groups.items(), key=lambda group: self.cost(group[1]))

    @cached_property
    def _users(self) -> dict[Profile, list[Request]]:
        users: dict[Profile, list[Request]] = {}
        for job, slot in self.slots.items():
            for profile, _ in slot.claims:
                users.setdefault(profile, []).append(job)
        return users


def _shortage(profile: Profile, instant: Instant) -> int:
    return max(-profile.least(instant, instant + 1), 0)
