"""The unfinished requests of an island, and the slots that are booked for them.

A request's own `slot` is the last one decided. What is booked here can differ while a cycle tries
things, which it does in a `Transaction`.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from ccs.model.gpu import GpusOut
from ccs.model.machine import Gpu, Island, NodeState
from ccs.model.request import Request
from ccs.model.schedule import Conflict
from ccs.model.slot import Place, Placement, Share, Size, Slot, nodes_of
from ccs.model.states import BLOCKED, HELD, PLANNED, RUNNING
from ccs.model.survivor import Survivor
from ccs.model.terms import Terms
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.booked_slot import BookedSlot, Move, Starts
from ccs.planner.job_queue import JobQueue
from ccs.planner.pool import Claim
from ccs.planner.pool_set import PoolSet
from ccs.planner.preemptible_uses import PreemptibleUses
from ccs.planner.query_cache import QueryCache
from ccs.planner.quotas import Quotas
from ccs.planner.shared_use import first_shortages
from ccs.planner.transaction import Transaction
from ccs.planner.user_turns import UserTurns

_UP = NodeState()


class Plan:
    def __init__(self, island: Island) -> None:
        self.island = island
        self.until = island.planning.until or FOREVER
        self.partitions = {partition.name: partition for partition in island.partitions}
        self.totals = island.total("cpus"), island.total("gpus")
        self.qos = {qos.name: qos for qos in island.qos}
        self.deployments = {deployment.name: deployment for deployment in island.deployments}
        self.space = PoolSet.of_island(island)
        self.nodes: dict[str, NodeState] = {}
        """The state of each node that is not simply up."""
        self.down: frozenset[str] = frozenset()
        """Nodes that take no new work. They add no capacity, and work left on them claims none."""
        self.gpus_out: GpusOut = frozenset()
        """The same for single GPUs of shared nodes, by node and index."""
        self.away: dict[str, str] = {}
        """Nodes that are silent during their maintenance, which is no fault until it ends."""
        self.survivors: list[Survivor] = []

        self.requests: dict[int, Request] = {}
        self.count_by_user: dict[str, int] = {}
        self.quotas = Quotas(island, self.requests, self.space.changes)
        self.arrays: dict[int, dict[int, Request]] = {}
        self.dependants: dict[int, dict[int, Request]] = {}
        """The requests that come after, or run inside, each request or array, by its id."""
        self.waiting = JobQueue()
        """The planned and blocked requests, oldest first."""
        self.waiting_by_user: dict[str, JobQueue] = {}
        self.asking: dict[int, Request] = {}
        """The waiting requests that asked for a promise."""
        self.diffuse: set[int] = set()
        """The waiting requests whose duration is chosen with their slot."""
        self.has_priorities = any(it.priority for it in island.partitions + island.qos)
        self.ends: list[tuple[Instant, int]] = []
        """The slot end and the id of each running request, sorted."""
        self.unlaunched: dict[int, Request] = {}
        """Running work that has not been launched yet."""
        self.lenders: dict[int, Request] = {}
        self.open_ended: dict[str, dict[int, Request]] = {}
        """The running jobs that have no time limit of their own, by user."""
        # Preemptible jobs, waiting and running. They are in none of the above, and book nothing.
        self.preemptible = JobQueue()
        self.running_preemptible: dict[int, Request] = {}
        self._uses = PreemptibleUses()

        self.booked: dict[int, BookedSlot] = {}
        self.firm: dict[int, Request] = {}
        """The waiting requests whose slots a replan keeps."""
        self.ordinary: dict[int, Request] = {}
        self.firm_starts = Starts(self.firm, self.booked)
        self.ordinary_starts = Starts(self.ordinary, self.booked)
        self.started = 0
        """The number of requests that this plan has started."""
        self.touched: dict[int, Request] = {}
        """Requests whose booking may differ from their decided slot, in order of booking."""
        self.bounds: dict[int, Conflict] = {}
        """Alternatives accepted from the mapper. They bound starts until capacity is freed."""
        self.moves: dict[int, Move] = {}

        self.patience: Callable[[Request], Seconds] | None = None
        """The policy's `patience` method, if it has one."""
        self.slack: Callable[[Request, Seconds], Seconds] | None = None
        """The policy's `slack` method, if it has one."""
        self.user_turns: UserTurns | None = None
        """Which jobs are in turn, if the policy lets users take turns."""
        self.queries = QueryCache()
        self.admitted: dict[tuple[str, Terms], tuple[Terms, Seconds, Size]] = {}
        """The cached results of `admit`, by user and terms."""
        self._transaction: Transaction | None = None
        self._firm_slots: dict[Request, tuple[BookedSlot | None, Instant | None]] | None = None
        """The transaction's `firm_slots`, which the compiled planner reaches faster here."""
        self._insides: dict[int, tuple[tuple[Share, ...], PoolSet]] = {}

    # Requests

    def add(self, request: Request) -> None:
        id, terms = request.id, request.terms
        if self._transaction is not None:
            self._transaction.on_rollback(request, partial(self.remove, request))
        self.requests[id] = request
        self.count_by_user[request.user] = self.count_by_user.get(request.user, 0) + 1
        if self.island.limits:
            self.quotas.add(request)
        self.has_priorities |= bool(terms.priority or request.current.urgent_by)
        if request.array_id is not None:
            self.arrays.setdefault(request.array_id, {})[id] = request
        for parent in terms.parents:
            self.dependants.setdefault(parent, {})[id] = request
        if request.state is RUNNING:
            self._run(request)
        elif request.state is HELD:
            pass
        elif request.preemptible:
            self.preemptible.add(request)
        else:
            self.waiting.add(request)
            self.queries.forget(request, True)
            if request.user not in self.waiting_by_user:
                self.waiting_by_user[request.user] = JobQueue()
            self.waiting_by_user[request.user].add(request)
            if self.user_turns is not None:
                self.user_turns.note_waiting(request)
            if terms.asks_for_promise:
                self.asking[id] = request
            if terms.is_diffuse or terms.restartable:
                self.diffuse.add(id)

    def remove(self, request: Request) -> None:
        """To change a request's terms or state, remove it, change it and add it again."""
        id = request.id
        if self._transaction is not None:
            self._transaction.on_rollback(request, partial(self.add, request))
        self.release(request)
        self._stop_waiting(request)
        self.count_by_user[request.user] -= 1
        if id in self.running_preemptible:
            self._uses.stale.add(id)
        if self.island.limits:
            self.quotas.remove(request)
        for index in (
            self.requests,
            self.unlaunched,
            self.lenders,
            self.running_preemptible,
            self._insides,
        ):
            index.pop(id, None)
        if request.user in self.open_ended:
            self.open_ended[request.user].pop(id, None)
        for parent in request.terms.parents:
            del self.dependants[parent][id]
            if not self.dependants[parent]:
                del self.dependants[parent]
        if request.array_id is not None:
            del self.arrays[request.array_id][id]
            if not self.arrays[request.array_id]:
                del self.arrays[request.array_id]
        for parent in (id, request.array_id or 0) if self.dependants else ():
            if parent in self.dependants and parent not in self.arrays:
                for other in self.dependants[parent].values():
                    self.queries.forget(other, other in self.waiting)
                    if self.user_turns is not None and other in self.waiting:
                        self.user_turns.note_waiting(other)

    def start(self, request: Request) -> None:
        """The request begins, in the slot and on the placement that it has been given."""
        self._stop_waiting(request)
        self.started += 1
        if request.state is not PLANNED:
            request.become(PLANNED)
        request.become(RUNNING)
        self._run(request)
        if (booked := self.booked.get(request.id)) is not None:
            insort(self.ends, (booked.end, request.id))
        self.confine(request)

    def _run(self, request: Request) -> None:
        if request.preemptible:
            self.running_preemptible[request.id] = request
            self._uses.stale.add(request.id)
        elif request.terms.is_open_ended:
            self.open_ended.setdefault(request.user, {})[request.id] = request
        if self.user_turns is not None:
            self.user_turns.note_running(request)
        if request.terms.lend:
            self.lenders[request.id] = request
        if request.is_preparing:
            self.unlaunched[request.id] = request

    def _stop_waiting(self, request: Request) -> None:
        id = request.id
        self._unlist(id)
        self.asking.pop(id, None)
        self.diffuse.discard(id)
        self.touched.pop(id, None)
        self.bounds.pop(id, None)
        self.moves.pop(id, None)
        self.queries.forget(request, False)
        if self.user_turns is not None:
            self.user_turns.forget(request)
        if request.state is not PLANNED and request.state is not BLOCKED:
            return
        if request in self.preemptible:  # A job that starts to borrow has waited with the others.
            self.preemptible.remove(request)
        else:
            self.waiting.remove(request)
            line = self.waiting_by_user[request.user]
            line.remove(request)
            if not line:
                del self.waiting_by_user[request.user]

    def named(self, id: int) -> list[Request]:
        """The unfinished request of that id, or the unfinished elements of that array."""
        if id in self.requests:
            return [self.requests[id]]
        return list(self.arrays.get(id, {}).values())

    def awaited(self, request: Request) -> Iterator[Request]:
        """The unfinished requests that must end before this one starts."""
        for id in request.terms.awaited:
            yield from self.named(id)

    def surviving_parents(self, request: Request) -> list[Survivor]:
        awaited = request.terms.after_any | request.terms.after_failure
        return [it for it in self.survivors if it.id in awaited or it.array_id in awaited]

    def has_parents(self, request: Request) -> bool:
        return True in [id in self.requests or id in self.arrays for id in request.terms.awaited]

    def parents_end(self, request: Request) -> Instant:
        """Return when the request's last parent ends, or FOREVER if a parent has no slot."""
        slots = [self.booked.get(parent.id) for parent in self.awaited(request)]
        return max([FOREVER if slot is None else slot.end for slot in slots], default=-FOREVER)

    def dependants_start(self, request: Request) -> Instant:
        """Return the first firm start among the request's dependants. It must end by then."""
        first = FOREVER
        for parent in request.id, request.array_id or 0:
            others = self.dependants.get(parent, {})
            for id in others if len(others) < len(self.firm) else self.firm:
                if id in self.firm and id in others and others[id].terms.inside != request.id:
                    first = min(first, self.booked[id].start)
        return first

    def priority(self, request: Request) -> int:
        """Add up the request's own priority, its partition's and that of its class."""
        if request.current.urgent_by:
            return FOREVER
        terms = request.terms
        places = self.partitions.get(terms.demand.partition or ""), self.qos.get(terms.qos or "")
        return terms.priority + sum([place.priority for place in places if place])

    def has_priority(self, request: Request) -> bool:
        return self.priority(request) > min([it.priority for it in self.partitions.values()])

    def is_preemptible(self, terms: Terms) -> bool:
        """Tell whether a job with these terms is preemptible even within its account's quota."""
        qos = self.qos.get(terms.qos or "")
        return terms.background or bool(qos and qos.preemptible and terms.can_be_preempted)

    def contents(self, reservation: Request) -> list[Request]:
        """The jobs in a reservation, and the background jobs that have borrowed from it."""
        dependants = self.dependants.get(reservation.id, {}).values()
        jobs = [job for job in dependants if job.terms.inside == reservation.id]
        if reservation.terms.lend:
            jobs += (
                job
                for job in self.running_preemptible.values()
                if job.current.lender == reservation.id
            )
        return jobs

    def running(self) -> list[Request]:
        return [*(self.requests[id] for _, id in self.ends), *self.running_preemptible.values()]

    def ending_before(self, instant: Instant) -> list[tuple[Instant, int]]:
        """Return the entries of `ends` that lie before `instant`."""
        return self.ends[: bisect_left(self.ends, (instant,))]

    # Bookings

    def book(self, request: Request, slot: Slot, *, firm: bool) -> None:
        self.enter(request, BookedSlot(*slot, self.claims(request, slot)), firm)

    def enter(self, request: Request, booked: BookedSlot, firm: bool) -> None:
        """Book a slot whose claims are known."""
        id = request.id
        if firm:
            self._note_firm_slot(request)
        booked.take()
        self.booked[id] = booked
        self.touched.pop(id, None)
        self.touched[id] = request
        if not firm or request.state is not RUNNING:
            starts = self.firm_starts if firm else self.ordinary_starts
            starts.add(id, request, booked.start)
            return
        insort(self.ends, (booked.end, id))
        if id in self._insides and self._insides[id][0] != booked.shares:
            self._rebuild_inside(request)

    def release(self, request: Request) -> Slot | None:
        """Free the request's slot, if it has booked one, and return it."""
        id = request.id
        booked = self.booked.get(id)
        if booked is None:
            return None
        if id not in self.ordinary:
            self._note_firm_slot(request)
            self.touched[id] = request
        del self.booked[id]
        booked.give_back()
        self._unlist(id)
        if request.state is RUNNING:
            del self.ends[bisect_left(self.ends, (booked.end, id))]
        elif id in self._insides:
            self._forget_inside(request)  # Its next slot may be on other nodes.
        return booked.slot

    def release_ordinary(self) -> None:
        if 4 * len(self.ordinary) > 3 * len(self.booked):
            self._book_all_but_ordinary()
        else:
            for id in self.ordinary:
                booked = self.booked.pop(id)
                booked.give_back()
        for id in list(self._insides):
            if id in self.ordinary:
                self._forget_inside(self.requests[id])
        self.ordinary_starts.clear()

    def _book_all_but_ordinary(self) -> None:
        """Empty the profiles and rebook the rest, which is quicker than freeing most slots."""
        for booked in self.booked.values():
            booked.clear_profiles()
        kept = {id: self.booked[id] for _, id in self.ends}
        for id in self.firm:
            kept[id] = self.booked[id]
        self.booked.clear()
        self.booked.update(kept)
        for booked in kept.values():
            booked.take()

    def move_firm(self, request: Request, booked: BookedSlot) -> None:
        """Book a new slot for a guaranteed job. The caller has freed the old one's capacity."""
        self._note_firm_slot(request)
        self.firm_starts.discard(request.id)
        del self.booked[request.id]
        self.enter(request, booked, True)
        if request.id in self._insides:
            self._forget_inside(request)

    def make_firm(self, request: Request) -> None:
        id = request.id
        booked = self.booked[id]
        self._note_firm_slot(request)
        self._unlist(id)
        self.firm_starts.add(id, request, booked.start)
        self.touched.setdefault(id, request)

    def _unlist(self, id: int) -> None:
        self.firm_starts.discard(id)
        self.ordinary_starts.discard(id)

    def begin(self, transaction: Transaction | None) -> Transaction | None:
        """Record changes in `transaction` from now on, and return the previous transaction."""
        outer, self._transaction = self._transaction, transaction
        self._firm_slots = transaction.firm_slots if transaction else None
        return outer

    def _note_firm_slot(self, request: Request) -> None:
        """Save a request's firm slot in the transaction, before the slot changes."""
        if (line := self.waiting_by_user.get(request.user)) is not None:
            line.promised_until = -FOREVER
        if self._firm_slots is not None and request not in self._firm_slots:
            old = None if request.id in self.ordinary else self.booked.get(request.id)
            self._firm_slots[request] = old, request.promise

    def claims(self, request: Request, slot: Slot) -> list[Claim]:
        shares, space = slot.shares, self.space_of(request)
        if self.down and request.state is RUNNING and request.within is None:
            shares = tuple(self._on_nodes_that_are_up(request, slot))
        if self.gpus_out and request.state is RUNNING:
            out = self._kinds_out(request.placement)
            for share in () if request.preemptible else slot.shares:
                if share.gpu_part and out.get(share.pool):
                    space.pools[share.pool].closed_groups(share).add(share.gpu_part.group)
            claims = [c for s in shares for c in space.pools[s.pool].claims(s, out.get(s.pool, ()))]
        else:
            claims = space.claims(shares)
        for meter in self.quotas.meters(request):
            shared = [it for it in slot.shares if space.pools[it.pool].is_shared]
            claims += meter.claims(Size.of(slot.shares), shared)
        return claims

    def note_change(self, job: Request) -> None:
        """A running preemptible job has changed its slot, and perhaps its nodes."""
        self._uses.stale.add(job.id)

    def preemptible_uses(self) -> PreemptibleUses:
        uses = self._uses
        stale, uses.stale = uses.stale, set()
        for id in sorted(stale):
            if (job := self.running_preemptible.get(id)) is None or job.slot is None:
                uses.update(id, None)
                continue
            uses.update(id, self.claims(job, job.slot) if self.could_hold(job, job.slot) else [])
            if job.current.lender:  # What its reservation has can change at any time.
                uses.stale.add(id)
        return uses

    def is_free(self, request: Request, slot: Slot) -> bool:
        claims = self.quotas.binding(request, slot, self.claims(request, slot))
        shortages = first_shortages(claims, slot.start, slot.end)
        return min(shortages.values(), default=FOREVER) == FOREVER

    def could_hold(self, request: Request, slot: Slot) -> bool:
        """False if the slot names pools that a new config or a resize has taken away."""
        if request.within is not None and request.within not in self.booked:
            return False
        return all(map(self.space_of(request).could_hold, slot.shares))

    # Spaces

    def space_of(self, request: Request) -> PoolSet:
        within = request.within
        return self.space if within is None else self.inside(self.requests[within])

    def inside(self, reservation: Request) -> PoolSet:
        """Return the pools inside a reservation, whose slot must be booked."""
        if reservation.id not in self._insides:
            shares = self.booked[reservation.id].shares
            self._insides[reservation.id] = shares, self.space.within(shares)
            self.confine(reservation)
        return self._insides[reservation.id][1]

    def window(self, reservation: Request) -> tuple[Instant, Instant]:
        """Return the time in which jobs can run in a reservation, as it is booked."""
        slot = self.booked[reservation.id].slot
        return slot.start + reservation.lead, slot.end - reservation.trail

    def confine(self, reservation: Request) -> None:
        """Tell a reservation's inside which nodes it has, if that is decided."""
        if reservation.id in self._insides and reservation.state is RUNNING:
            shares, space = self._insides[reservation.id]
            if reservation.slot and reservation.slot.shares == shares:
                space.confine(reservation.placement)
                space.set_gpus_out(self._kinds_out(reservation.placement))
                self._forget_searches(reservation)

    def _rebuild_inside(self, reservation: Request) -> None:
        """Rebuild a resized reservation's pools. Firm slots stay if their pools do, fit or not."""
        jobs = self.contents(reservation)
        slots = [(job, job.id not in self.ordinary, self.release(job)) for job in jobs]
        self._forget_inside(reservation)
        for job, firm, slot in slots:
            if firm and slot and self.could_hold(job, slot):
                self.book(job, slot, firm=True)

    def _forget_inside(self, reservation: Request) -> None:
        del self._insides[reservation.id]
        self._forget_searches(reservation)

    def _forget_searches(self, reservation: Request) -> None:
        for job in self.contents(reservation):
            self.queries.forget(job, job in self.waiting)

    # Nodes

    def state_of(self, node: str) -> NodeState:
        return self.nodes.get(node, _UP)

    def set_nodes(self, states: dict[str, NodeState]) -> None:
        self.nodes = {name: state for name, state in (self.nodes | states).items() if state != _UP}
        # A node that is only given whole has no pool of its own, and is of no use without a GPU.
        down = frozenset(
            name
            for name, state in self.nodes.items()
            if state.out or (state.gpus_out and name not in self.space.pools)
        )
        gpus_out = frozenset(
            (name, index)
            for name, state in self.nodes.items()
            for index, _ in state.gpus_out
            if name in self.space.pools and index < len(self.space.nodes[name].gpus)
        )
        with_gpus = {name for name, _ in gpus_out ^ self.gpus_out}
        if not (changed := down ^ self.down | with_gpus):
            return
        is_all_new = self.space.set_down(down - self.down, True)
        is_all_new |= self.space.set_down(self.down - down, False)
        self.down, self.gpus_out = down, gpus_out
        whole = (Place((it,), (), (*range(len(self.space.nodes[it].gpus)),)) for it in with_gpus)
        is_all_new |= self.space.set_gpus_out(self._kinds_out(tuple(whole)))
        self._uses.stale.update(self.running_preemptible)
        for request in self.requests.values():
            if is_all_new or request.terms.demand.gpus:
                self.queries.forget(request, request in self.waiting)
        for request in self.running():
            if request.id in self.booked and changed.intersection(nodes_of(request.placement)):
                slot = self.booked[request.id].slot
                self.release(request)
                self.book(request, slot, firm=True)
                if with_gpus:
                    self.confine(request)

    def _kinds_out(self, placement: Placement) -> dict[str, tuple[Gpu, ...]]:
        """For each node, list the kinds of those of the placement's GPUs that are out."""
        return {
            name: tuple(self.space.nodes[name].gpus[n] for n in gpus if (name, n) in self.gpus_out)
            for names, _, gpus in placement
            for name in names[:1]
        }

    def _on_nodes_that_are_up(self, request: Request, slot: Slot) -> Iterator[Share]:
        assert request.slot is not None
        out: Counter[str] = Counter()
        for share, place in zip(request.slot.shares, request.placement, strict=False):
            out[share.pool] += len(self.down.intersection(place.nodes))
        for share in slot.shares:
            fewer = min(out[share.pool], share.nodes)
            out[share.pool] -= fewer
            if fewer < share.nodes:
                yield share._replace(nodes=share.nodes - fewer)
