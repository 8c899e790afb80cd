"""Further profiles that a slot must fit: licences, the site's limits, and an array's `%N`."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from ccs.model.machine import Island, Limit, Sharing
from ccs.model.notation import count
from ccs.model.request import Request
from ccs.model.slot import Size
from ccs.planner.profile import Profile

Scope: TypeAlias = tuple[Limit, str]
"""A limit, and whom or what it binds in one instance of it, in words."""


class Meter(NamedTuple):
    profile: Profile
    capacity: int
    takes: int | str
    """A number, or the field of the slot's size."""
    text: str

    def amount(self, size: Size) -> int:
        return self.takes if isinstance(self.takes, int) else int(getattr(size, self.takes))


class Quotas:
    def __init__(self, island: Island, requests: Mapping[int, Request]) -> None:
        self._island = island
        self._requests = requests
        # A profile that no booking refers to is empty, so it can go.
        self._profiles: WeakValueDictionary[Hashable, Profile] = WeakValueDictionary()
        whole = {p.name for p in island.partitions if p.sharing is Sharing.WHOLE_NODE}
        self._whole_nodes = {
            name: frozenset(n.name for n in island.nodes if name in (n.partition, *n.also_in))
            for name in whole
        }
        self.members: dict[Scope, dict[int, Request]] = {}

    def add(self, request: Request) -> None:
        for scope in self.scopes(request):
            self.members.setdefault(scope, {})[request.id] = request

    def remove(self, request: Request) -> None:
        for scope in self.scopes(request):
            del self.members[scope][request.id]

    def scopes(self, request: Request) -> Iterator[Scope]:
        terms = request.terms
        for limit in () if terms.maintenance else self._island.limits:
            pairs = [
                (kind, pattern, value)
                for kind, pattern, value in (
                    ("user", limit.user, request.user),
                    ("account", limit.account, terms.account),
                    ("partition", limit.partition, terms.demand.partition),
                )
                if pattern is not None
            ]
            if all(value and pattern in ("*", value) for _, pattern, value in pairs):
                whom = " in ".join(f"{kind} {value}" for kind, _, value in pairs)
                yield limit, whom or "the island"

    def meters(self, request: Request) -> tuple[Meter, ...]:
        demand = request.terms.demand
        is_picky = demand.on or demand.exclude
        if self._island.limits or request.array_at_once or demand.licences or is_picky:
            return tuple(self._meters(request))
        return ()

    def _meters(self, request: Request) -> Iterator[Meter]:
        terms = request.terms
        if request.array_id and (at_once := request.array_at_once):
            text = f"its array runs only {count(at_once, 'element')} at once"
            yield self._meter(request.array_id, "array", at_once, 1, text)

        # The mapper sees no ordinary slot, so jobs that name the same nodes must be counted here.
        demand, nodes = terms.demand, self._whole_nodes.get(terms.demand.partition or "")
        if nodes and (demand.on or demand.exclude) and not request.is_reservation:
            there = len(demand.on) or len(nodes) - len(nodes & demand.exclude)
            least = demand.nodes or (not demand.gpus and min(len(demand.on), demand.tasks or there))
            key = (demand.partition, demand.on, demand.exclude)
            text = "other jobs have asked for the same nodes"
            yield self._meter(terms.inside or 0, key, there, least or 1, text)

        reservation = self._requests.get(terms.inside or 0)
        reserved = dict(reservation.terms.demand.licences) if reservation else {}
        for name, number in sorted(terms.demand.licences):
            owner = terms.inside if terms.inside and name in reserved else 0
            total = reserved.get(name) or self._island.licences.get(name, 0)
            text = (
                f"{f'reservation {owner}' if owner else 'the island'} has {total} of licence {name}"
            )
            yield self._meter(owner, (name, total), total, number, text)

        for scope in () if reservation else self.scopes(request):  # It has counted its jobs.
            limit, whom = scope
            for field in ("nodes", "cpus", "gpus"):
                if (most := getattr(limit, f"max_{field}")) is not None:
                    text = f"{whom} has the limit max_{field} = {most}"
                    yield self._meter(0, (scope, field), most, field, text)
            if terms.is_reserved and (most := limit.max_reservation_cpus) is not None:
                text = f"{whom} has the limit max_reservation_cpus = {most}"
                yield self._meter(request.id, scope, most, "cpus", text)

    def _meter(
        self, owner: int, key: Hashable, capacity: int, takes: int | str, text: str
    ) -> Meter:
        profile = self._profiles.get((owner, key))
        if profile is None:
            profile = self._profiles[owner, key] = Profile(capacity)
        return Meter(profile, capacity, takes, text)
