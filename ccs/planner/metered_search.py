"""Searches for a start that also keeps to the request's licences and limits."""

from operator import attrgetter

from ccs.model.slot import Size
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.node_choice import Cap
from ccs.planner.node_search import Candidates, NodeSearch
from ccs.planner.pool import Claim
from ccs.planner.quotas import Meter
from ccs.planner.search_bounds import Bounds, Search
from ccs.planner.shared_use import NodeCount, first_shortages


class MeteredSearch(Search):
    """The nodes and each meter in turn postpone the start, until all of them agree.

    That is not enough where the count depends on the nodes chosen. To postpone a slot that spreads
    over more nodes than its user may have would postpone it for ever. So the limit that a choice
    breaks becomes a cap on the next search, for all starts that the same shortage would hit.
    """

    def __init__(self, nodes: NodeSearch, meters: tuple[Meter, ...], bounds: Bounds) -> None:
        Search.__init__(self, nodes.vector, nodes.candidates, bounds)
        self._nodes = nodes
        self._meters = meters
        vector, candidates, count = nodes.vector, nodes.candidates, nodes.vector.nodes or 1
        cpus = count * candidates.least_cpus if candidates.is_whole else 0
        self._shares_nodes = bool(candidates.fits) and candidates.fits[0].pool.is_shared
        cpus = max(cpus, vector.tasks * vector.cpus_per_task)
        least = Size(0 if self._shares_nodes else count, min(cpus, FOREVER), 0, count * vector.gpus)
        self._least = [(meter.profile, meter.amount(least)) for meter in meters]
        """Any choice of nodes takes at least this much."""
        self._counted: list[tuple[Meter, list[Claim]]] = []
        """The meters of which the last choice takes more, with its claims on them."""

    def scan(self, length: Seconds, after: Instant, latest: Instant) -> Instant:
        caps: list[Cap] = []
        start = self._meters_free(length, after, latest)
        while start <= latest and start != FOREVER:
            caps = [cap for cap in caps if cap.until > start] or self._used_up(start, length)
            if caps:
                last = min(latest, min([cap.until for cap in caps]) - 1)
                nodes = self._under(caps)
                found = nodes.scan(length, start, last)
            else:
                nodes, last = self._nodes, latest
                found = nodes.find(length, start, last)
            start = self._meters_free(length, min(found, last + 1), latest)
            if start == found != FOREVER:
                cap = self._claim(nodes, start, min(start + length, FOREVER))
                if cap is None:
                    return start
                caps.append(cap)
        return FOREVER

    def take(self, start: Instant, end: Instant) -> None:
        """The scan has had to work out the claims already."""

    def _meters_free(self, length: Seconds, start: Instant, latest: Instant) -> Instant:
        after = -FOREVER
        while after != start:
            after = start
            for profile, amount in self._least:
                if start > latest or start == FOREVER:
                    return FOREVER
                start = profile.earliest(amount, length, start, latest)
        return start

    def _used_up(self, start: Instant, length: Seconds) -> list[Cap]:
        """Return the caps that leave no further node, which spares a search that must fail."""
        counts = [it for it in self._meters if it.takes == "nodes"] if self._shares_nodes else []
        full = [(it, it.profile.first_short(1, start, start + length)) for it in counts]
        return [self._cap(meter, instant) for meter, instant in full if instant != FOREVER]

    def _claim(self, nodes: NodeSearch, start: Instant, end: Instant) -> Cap | None:
        """Set the claims of the nodes that were found, and return a limit that they break."""
        nodes.take(start, end)
        if nodes.shares is not self.shares:
            self.shares, self.claims, size = (
                nodes.shares,
                nodes.claims.copy(),
                Size.of(nodes.shares),
            )
            self._counted = []
            for meter, least in zip(self._meters, self._least, strict=True):
                claims = meter.claims(size, self.shares if self._shares_nodes else ())
                self.claims += claims
                if claims != [least]:
                    self._counted.append((meter, claims))
        for meter, claims in self._counted:
            if (instant := first_shortages(claims, start, end)[meter.profile]) != FOREVER:
                return self._cap(meter, instant)
        return None

    def _cap(self, meter: Meter, instant: Instant) -> Cap:
        profile, vector = meter.profile, self.vector
        free = profile.least(instant, instant + 1)
        until = profile.earliest(free + 1, 1, instant, FOREVER)
        if isinstance(profile, NodeCount):
            in_use, joins = profile.in_use(instant)
            return Cap(free, lambda fit: fit.name not in in_use, min(until, joins), in_use)
        free //= meter.unit
        if self.candidates.is_whole:
            return Cap(free, attrgetter(f"node_{meter.takes}"), until)
        if meter.takes == "gpus":
            return Cap(free, lambda _: vector.gpus, until)
        return Cap(free, lambda fit: fit.cpus_per_task(vector), until)

    def _under(self, caps: list[Cap]) -> NodeSearch:
        """A cap that is used up leaves few nodes, and so a quick search."""
        candidates = self.candidates
        for cap in caps:
            if not cap.free and cap.in_use is not None:
                ranks = [candidates.ranks[name] for name in cap.in_use if name in candidates.ranks]
                fits = [candidates.fits[rank] for rank in sorted(ranks)]
                candidates = Candidates(fits, candidates.one_pool, candidates.changes)
        return NodeSearch(candidates, self.vector, caps)
