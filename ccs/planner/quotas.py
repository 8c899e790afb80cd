"""The extra profiles that a slot must fit: licences, limits, quotas, and an array's `%N`."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from ccs.model.account_tree import lineage
from ccs.model.gpu import WHOLE
from ccs.model.machine import Island, Limit, Sharing
from ccs.model.notation import count
from ccs.model.request import Request
from ccs.model.slot import Share, Size, Slot
from ccs.planner.owners import Owners
from ccs.planner.pool import Claim
from ccs.planner.profile import Changes, Profile
from ccs.planner.shared_use import NodeCount

Scope: TypeAlias = tuple[Limit, str]
"""A limit, and the user, account or partition that it applies to here, in words."""


class Meter(NamedTuple):
    profile: Profile
    capacity: int
    takes: int | str
    """A fixed amount, or the name of the field of the slot's size that gives the amount."""
    text: str
    is_quota: bool = False
    """A job may exceed a quota by borrowing."""
    unit: int = 1
    """GPUs are counted in thousandths, of which each GPU of this request takes so many."""

    def amount(self, size: Size) -> int:
        takes = self.takes
        return takes if isinstance(takes, int) else int(getattr(size, takes)) * self.unit

    def in_words(self, size: Size) -> str:
        return f"{self.amount(size) / (WHOLE if self.takes == 'gpus' else 1):.12g}"

    def claims(self, size: Size, on_shared_nodes: Iterable[Share]) -> list[Claim]:
        count, uses = self.profile, list[Claim]()
        if isinstance(count, NodeCount):
            uses = [(count.use_of(it.pool), 1) for it in on_shared_nodes]
        return [(count, self.amount(size) - len(uses)), *uses]


class Quotas:
    def __init__(
        self, island: Island, requests: Mapping[int, Request], changes: Changes | None = None
    ) -> None:
        self._changes = changes
        self._island = island
        self._requests = requests
        self.has_bounds = bool(island.limits or island.quotas)
        self._owners = Owners(island)
        # A profile that no booking refers to is empty, so it can go.
        self._profiles: WeakValueDictionary[Hashable, Profile] = WeakValueDictionary()
        whole = {p.name for p in island.partitions if p.sharing is Sharing.WHOLE_NODE}
        self._whole_nodes = {
            name: frozenset(n.name for n in island.nodes if name in (n.partition, *n.also_in))
            for name in whole
        }
        self.members: dict[Scope, dict[int, Request]] = {}
        self._positions: dict[str | None, list[int]] = {}
        """Where the limits that name each account stand among the island's."""
        for position, limit in enumerate(island.limits):
            self._positions.setdefault(limit.account, []).append(position)
        self._limits: dict[str | None, list[Limit]] = {}
        """For each account, the limits that can apply to it. A large tree has many others."""
        self.excused: dict[int, Slot] = {}
        """The firm slots that were booked before a limit that they exceed came into force."""

    def lineage(self, account: str | None) -> tuple[str, ...]:
        """Return the account and then its ancestors, or nothing for work without an account."""
        return lineage(self._island.account_tree, account)

    def binding(self, request: Request, slot: Slot, claims: list[Claim]) -> list[Claim]:
        """Return those of a slot's claims that must be free. No new limit breaks a promise."""
        old = self.excused.get(request.id)
        if old is None or slot.shares != old.shares or slot.end != old.end:
            return claims
        limits = self.limit_profiles(request)
        return [it for it in claims if getattr(it[0], "count", it[0]) not in limits]

    def limit_profiles(self, request: Request) -> set[Profile]:
        meters = () if request.terms.inside else self._limit_meters(request)
        return {meter.profile for meter in meters}

    def add(self, request: Request) -> None:
        for scope in self.scopes(request):
            self.members.setdefault(scope, {})[request.id] = request

    def remove(self, request: Request) -> None:
        for scope in self.scopes(request):
            del self.members[scope][request.id]

    def scopes(self, request: Request) -> Iterator[Scope]:
        terms = request.terms
        for limit in () if terms.maintenance else self._limits_for(terms.account):
            account = terms.account if limit.account == "*" else limit.account
            pairs = [
                (kind, pattern, value)
                for kind, pattern, value in (
                    ("user", limit.user, request.user),
                    ("account", limit.account, account),
                    ("partition", limit.partition, terms.demand.partition),
                    ("qos", limit.qos, terms.qos),
                )
                if pattern is not None
            ]
            if all(value and pattern in ("*", value) for _, pattern, value in pairs):
                whom = " in ".join(f"{kind} {value}" for kind, _, value in pairs)
                yield limit, whom or "the island"

    def _limits_for(self, account: str | None) -> list[Limit]:
        if account not in self._limits:
            names = {None, "*", *self.lineage(account)}
            positions = sorted(it for name in names for it in self._positions.get(name, ()))
            self._limits[account] = [self._island.limits[it] for it in positions]
        return self._limits[account]

    def meters(self, request: Request) -> tuple[Meter, ...]:
        demand = request.terms.demand
        is_picky = demand.on or demand.exclude
        if self.has_bounds or request.array_at_once or demand.licences or is_picky:
            return _weighed(self._meters(request), request)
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

        if not reservation:  # Otherwise the reservation counts.
            yield from self._limit_meters(request)

    def _limit_meters(self, request: Request) -> Iterator[Meter]:
        for scope in self.scopes(request):
            limit, whom = scope
            for field in ("nodes", "cpus", "gpus"):
                if (most := getattr(limit, f"max_{field}")) is not None:
                    text = f"{whom} has the limit max_{field} = {most}"
                    yield self._meter(0, (scope, field), most, field, text)
            if request.terms.is_reserved and (most := limit.max_reservation_cpus) is not None:
                text = f"{whom} has the limit max_reservation_cpus = {most}"
                yield self._meter(request.id, scope, most, "cpus", text)
            if (most := limit.max_running) is not None:
                text = f"{whom} has the limit max_running = {most}"
                yield self._meter(0, (scope, "running"), most, 1, text)
        # A meter of its own keeps a request from sharing its search, so only those get one whose
        # size the search could choose too large. The others are checked when they are submitted.
        terms = request.terms
        for cap in self._caps(request) if terms.range or not terms.demand.nodes else ():
            if terms.range or (cap.takes == "nodes" and (terms.demand.tasks or 1) > cap.capacity):
                yield cap
        is_exempt = request.preemptible or terms.maintenance or request.current.urgent_by
        if self._island.quotas and not is_exempt:
            for it in self._owners.of(self.lineage(terms.account), terms.demand.partition):
                yield self._meter(0, it, it.amount, it.resource, it.text)._replace(is_quota=True)

    def caps(self, request: Request) -> tuple[Meter, ...]:
        """Return the limits on the size of this one request."""
        return _weighed(self._caps(request), request)

    def _caps(self, request: Request) -> Iterator[Meter]:
        for scope in () if request.terms.inside else self.scopes(request):
            for field in ("nodes", "cpus", "gpus"):
                if (most := getattr(scope[0], f"max_{field}_per_job")) is not None:
                    text = f"{scope[1]} has the limit max_{field}_per_job = {most}"
                    yield self._meter(request.id, (scope, field, "job"), most, field, text)

    def _meter(
        self, owner: int, key: Hashable, capacity: int, takes: int | str, text: str
    ) -> Meter:
        profile, unit = self._profiles.get((owner, key)), WHOLE if takes == "gpus" else 1
        if profile is None:
            kind = NodeCount if takes == "nodes" else Profile
            profile = self._profiles[owner, key] = kind(capacity * unit, self._changes)
        return Meter(profile, capacity * unit, takes, text, False, unit)


def _weighed(meters: Iterable[Meter], request: Request) -> tuple[Meter, ...]:
    if not (part := request.terms.demand.gpu_fraction):
        return tuple(meters)
    return tuple(
        it._replace(unit=round(part * WHOLE)) if it.takes == "gpus" else it for it in meters
    )
