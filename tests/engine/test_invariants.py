"""Random histories, checked after every step against the rules and a brute-force planner."""

import os
from collections import Counter
from dataclasses import replace

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from ccs.engine.commands import copy_of
from ccs.engine.events import (
    Alter,
    Cancel,
    Extend,
    Finished,
    GpusOut,
    Hold,
    NodesDown,
    NodesUp,
    Outcome,
    Release,
    Resize,
    Resume,
    Submit,
)
from ccs.engine.time_limits import longest_limit
from ccs.model.errors import CcsError, Refused
from ccs.model.history import EventKind
from ccs.model.machine import Gpu, Node, Partition, Sharing, Topology
from ccs.model.slot import nodes_of
from ccs.model.states import State
from ccs.model.terms import Array, Kind, Terms
from ccs.model.time import FOREVER
from ccs.planner.pool import pool_name
from tests.engine import brute_force
from tests.engine.rig import Rig, island_of, past, with_options

A, B = Gpu("a", 16), Gpu("b", 32)
ALIKE = [Node(f"n{i}", "main", 2, 8, switch=f"s{i // 3}") for i in range(1, 5)]
MIXED = [
    Node("n1", "main", 4, 8, (A, A, B), resources=(("disk", 5),)),
    Node("n2", "main", 2, 8),
    Node("n3", "main", 2, 8),
    Node("n4", "main", 3, 7, (A,), frozenset({"fast"}), resources=(("disk", 3),)),
]
MACHINES = [
    (ALIKE, Partition("main", Sharing.WHOLE_NODE, default_time=5, max_time=60)),
    (ALIKE, Partition("main", Sharing.WHOLE_NODE, Topology.ADJACENT, default_time=5, max_time=60)),
    (ALIKE, Partition("main", Sharing.WHOLE_NODE, Topology.SWITCH, default_time=5, max_time=60)),
    (MIXED, Partition("main", Sharing.WHOLE_NODE, default_time=5, max_time=60)),
    (MIXED, Partition("main", default_time=5, max_time=60)),
    (ALIKE, Partition("main", default_time=5, max_time=60)),
]
NAMES = st.sampled_from(["n1", "n2", "n3", "n4"])
DEMANDS = st.one_of(
    st.fixed_dictionaries({"nodes": st.integers(1, 4)}),
    st.fixed_dictionaries({"nodes": st.integers(1, 2)}),
    st.fixed_dictionaries({"on": st.sets(NAMES, min_size=1, max_size=2)}),
    st.fixed_dictionaries({"nodes": st.integers(1, 3), "exclude": st.sets(NAMES, max_size=2)}),
    st.fixed_dictionaries(
        {"tasks": st.integers(2, 5)},
        optional={
            "nodes": st.integers(1, 2),
            "cpus_per_task": st.integers(1, 2),
            "memory_mib": st.integers(1, 8),
            "resources": st.sampled_from([[("disk", 2)], [("disk", 3)]]),
        },
    ),
    st.fixed_dictionaries(
        {"gpus_per_node": st.integers(1, 3)},
        optional={"nodes": st.integers(1, 2), "gpu_model": st.sampled_from("ab")},
    ),
    st.fixed_dictionaries({"gpus": st.just(1), "gpu_fraction": st.sampled_from([0.25, 0.5, 0.75])}),
    st.fixed_dictionaries({}, optional={"features": st.just({"fast"}), "exclusive": st.booleans()}),
)
CONDITIONS = ["at", "guarantee", "not_before", "after", "after_any", "inside"]
CONDITIONS += ["array", "hold", "requeue", "reserve", "window"]
TIMES = st.integers(1, 12)
USERS = st.sampled_from(["u1", "u2"])
PICK = st.integers(0, 50)
PAST = past(3, limit=12)
"""It gives `balanced` a patience of about as long as these jobs are."""


def choose(items, pick):
    items = list(items)
    return items[pick % len(items)] if items else None


def hardware(request):
    """How much it has of each core and GPU."""
    return Counter(
        {
            (node, part): 1 if part in place.cores else request.terms.demand.gpu_weight
            for place in request.placement
            for node in place.nodes
            for part in (*place.cores, *(f"gpu{gpu}" for gpu in place.gpus))
        }
    )


def gpus_of(request):
    return {(node, gpu) for it in request.placement for node in it.nodes for gpu in it.gpus}


class Histories(RuleBasedStateMachine):
    """Rules queue events, and may flush them, so that cycles see both lone events and bursts."""

    site = ()

    @initialize(
        machine=st.sampled_from(MACHINES),
        policy=st.sampled_from(["fcfs", "sjf", "ljf", "balanced", "balanced"]),
        quota=st.sampled_from([0, 1, 2, None]),
        overhead=st.sampled_from([0, 0, 1]),
    )
    def build(self, machine, policy, quota, overhead):
        self.set_up(machine, policy, quota, overhead)

    def set_up(self, machine, policy, quota, overhead):
        self.island = island_of(
            *machine,
            site=self.site,
            policy=policy,
            guaranteed_per_user=quota,
            launch=overhead,
            kill_grace=overhead,
        )
        self.rig = Rig(self.island, PAST)
        self.pool_of = {node.name: pool_name(node, machine[1]) for node in self.island.nodes}
        self.events = []
        self.attempts = set()
        self.failed = set()

    @property
    def plan(self):
        return self.rig.engine.plan

    def queue(self, event, flush):
        self.events.append(event)
        if flush:
            self.step()

    def some(self, pick, condition=lambda request: True):
        return choose(filter(condition, self.plan.requests.values()), pick)

    # What can happen

    @rule(user=USERS, demands=st.lists(st.tuples(DEMANDS, TIMES), min_size=1, max_size=3))
    def submit(self, user, demands):
        for demand, time in demands:
            self.queue(Submit(user, with_options(Terms(), time=time, **demand)), False)
        self.step()

    @rule(
        user=USERS,
        demand=DEMANDS,
        time=TIMES | st.none(),
        how=st.sampled_from(
            [
                "at",
                "guarantee",
                "not_before",
                "after",
                "after_any",
                "after_failure",
                "inside",
                "array",
                "hold",
                "requeue",
                "reserve",
                "window",
            ]
        ),
        number=st.integers(0, 15),
        flush=st.booleans(),
    )
    def submit_with_conditions(self, user, demand, time, how, number, flush):
        later = self.rig.now + number
        other = self.some(number)
        reservation = self.some(number, lambda request: request.is_reservation)
        options = {
            "at": {"at": later},
            "guarantee": {"guarantee": True},
            "not_before": {"not_before": later},
            "after": {"after": [other.array_id or other.id] if other else []},
            "after_any": {"after_any": [other.id] if other else []},
            "after_failure": {"after_failure": [other.array_id or other.id] if other else []},
            "inside": {"inside": reservation and reservation.id},
            "requeue": {"requeue": 1},
            "reserve": {"kind": Kind.RESERVATION},
            "window": {"kind": Kind.RESERVATION, "at": later},
        }.get(how, {})
        if time and options.get("kind"):
            time *= 3
        if options.get("kind") and "gpu_fraction" in demand:
            demand = {"gpus": 1}
        array = Array((1, 2, 3), number % 3 or None) if how == "array" else None
        terms = with_options(Terms(), time=time, **demand, **options)
        self.queue(Submit(user, terms, array, hold=how == "hold"), flush)

    @precondition(lambda self: self.some(0, lambda request: request.is_reservation))
    @rule(
        pick=PICK, time=st.integers(1, 4) | st.none(), tasks=st.integers(1, 2), flush=st.booleans()
    )
    def submit_inside(self, pick, time, tasks, flush):
        reservation = self.some(pick, lambda request: request.is_reservation)
        terms = with_options(Terms(), time=time, tasks=tasks, inside=reservation.id)
        self.queue(Submit("u1", terms), flush)

    @precondition(lambda self: self.plan.requests)
    @rule(command=st.sampled_from([Cancel, Hold, Release]), pick=PICK, flush=st.booleans())
    def command(self, command, pick, flush):
        held = self.some(pick, lambda request: request.state is State.HELD)
        request = held if held and command is Release else self.some(pick)
        self.queue(
            command(request.array_id if request.array_id and pick % 2 else request.id), flush
        )

    @precondition(lambda self: self.plan.waiting)
    @rule(
        pick=PICK,
        change=st.fixed_dictionaries(
            {}, optional={"time": TIMES, "nodes": st.integers(1, 2), "at": st.integers(0, 20)}
        ),
        flush=st.booleans(),
    )
    def alter(self, pick, change, flush):
        if "at" in change:
            change = change | {"at": self.rig.now + change["at"]}
        request = choose(self.plan.waiting, pick)
        self.queue(Alter(request.id, lambda terms: with_options(terms, **change)), flush)

    @precondition(lambda self: self.rig.running_jobs())
    @rule(pick=PICK, exit_code=st.sampled_from([0, 0, 1, None]), flush=st.booleans())
    def finish_early(self, pick, exit_code, flush):
        job = choose(self.rig.running_jobs(), pick)
        outcome = Outcome.LOST if exit_code is None else Outcome.EXITED
        self.queue(Finished(job.id, job.attempt, outcome, exit_code), flush)

    @rule(seconds=st.integers(1, 8))
    def time_passes(self, seconds):
        self.step()
        end = self.rig.now + seconds
        while self.rig.now < end:
            self.rig.now = min(end, self.rig.next_instant())
            stopped = (
                Finished(job.id, job.attempt) for job in self.rig.running_jobs() if job.stopping
            )
            self.events = [*self.rig.over(), *(stopped if seconds % 2 else ())]
            self.step()

    @rule(name=NAMES, flush=st.booleans())
    def node_fails_or_returns(self, name, flush):
        down = [name for name in sorted(self.plan.down) if self.plan.state_of(name).out]
        self.queue(NodesUp(tuple(down)) if down else NodesDown((name,), "lost"), flush)

    @precondition(lambda self: self.island.nodes[0].gpus)
    @rule(index=st.integers(0, 2), flush=st.booleans())
    def gpu_fails_or_returns(self, index, flush):
        is_out = self.plan.state_of("n1").gpus_out
        self.queue(GpusOut("n1", () if is_out else ((index, "is lost"),)), flush)

    @rule(seconds=st.integers(0, 6), crash=st.booleans())
    def island_sleeps_or_crashes(self, seconds, crash):
        self.step()
        promises = {r.id: r.promise for r in self.plan.waiting if r.promise is not None}
        self.rig.now += seconds
        if crash:
            self.observe(self.rig.restart())
        else:
            self.step(fault=seconds > 0)
        if not seconds:
            assert all(self.rig.store[id].promise == promise for id, promise in promises.items())

    @rule(demand=DEMANDS, time=TIMES, delay=st.integers(0, 10) | st.none(), pick=PICK)
    def an_offer_can_be_had(self, demand, time, delay, pick):
        self.step()
        at = None if delay is None else self.rig.now + delay
        try:
            offers = self.rig.offers(time=time, at=at, **demand)
        except Refused:
            return self.rig.complete()
        offer = choose(offers, pick)
        may_change = self.rig.engine._owes_promotion  # A borrower is about to take its own place.
        if offer and at is not None and not may_change and set(demand) == {"nodes"}:
            time = offer.end - offer.start
            terms = with_options(Terms(), time=time, at=offer.start, nodes=offer.node_count)
            self.events = [Submit("u1", terms)]
            assert isinstance(self.step().answers[0], int)
        return None

    @precondition(lambda self: self.plan.waiting)
    @rule(pick=PICK)
    def why_has_an_answer(self, pick):
        why = self.rig.engine.why(choose(self.plan.waiting, pick).id)
        assert why.text.endswith(".")
        assert set(why.blockers) <= self.plan.requests.keys()
        self.rig.complete()

    def teardown(self):
        """In calm, everything that is not held up by a held request comes to an end."""
        if not hasattr(self, "rig"):
            return
        self.step()
        drained = tuple(name for name, node in self.plan.nodes.items() if node.drained)
        self.queue(Resume(drained), True)
        self.queue(GpusOut("n1", ()), True)
        self.queue(NodesUp(tuple(self.pool_of)), True)
        for request in list(self.plan.requests.values()):
            if request.state is State.HELD:
                self.queue(Cancel(request.id), True)
        self.rig.run_until(self.rig.now + 2_000)
        assert not self.plan.requests
        assert all(request.state.is_final for request in self.rig.store.values())

    # What must hold

    def step(self, fault=False):
        events, self.events = self.events, []
        plan, rig = self.plan, self.rig
        events = [
            replace(e, failed=e.terms.after & self.failed) if isinstance(e, Submit) else e
            for e in events
        ]
        firm = {r.id: (r.slot, r.promise) for r in plan.waiting if r.promise is not None}
        ends = {r.id: r.slot.end for r in plan.requests.values() if r.state is State.RUNNING}
        fault |= any(end < rig.now for end in ends.values()) or any(
            isinstance(e, NodesDown | GpusOut | Hold) or getattr(e, "outcome", None) is Outcome.LOST
            for e in events
        )
        fault |= bool(plan.away) or any(
            isinstance(e, Resize) and e.id in plan.dependants for e in events
        )
        fault |= any(slot.start < rig.now for slot, _ in firm.values())
        fault |= any(r.stopping is State.PLANNED for r in plan.requests.values())
        sizes = {id: request.size for id, request in plan.requests.items()}
        waited = {request.id for request in plan.waiting}
        rig.verdicts.clear()
        first_note = len(rig.notes)
        decisions = rig.cycle(*events)
        self.observe(decisions)

        notes = rig.notes[first_note:]
        altered = {note.request_id for note in notes if note.what is EventKind.ALTERED}
        waited |= decisions.changed.keys() - ends.keys()
        self.check_nothing_is_stopped_for_its_owner(notes, waited)
        if not fault:
            gave_way = self.check_only_own_promises_give_way(notes, events)
            for id, (_, promise) in firm.items():
                request = rig.store[id]
                if id not in altered | gave_way and not request.state.is_final:
                    assert request.promise == promise
                    assert request.slot.start <= promise
        for event, answer in zip(events, decisions.answers, strict=True):
            if isinstance(event, Submit):
                self.check_admission(event, answer)
        fixed = any(isinstance(e, Submit) and e.terms.at is not None for e in events)
        plain = not fault and not fixed and not any(isinstance(e, Alter | Release) for e in events)
        plain &= not any(note.what is EventKind.EXTENDED for note in notes)
        if plan.patience:  # It went by the size that a request had before it got its new slot.
            plain &= all(
                r.size == (sizes.get(id) or plan.space.all_up.search(r.terms.demand).size)
                for id, r in plan.requests.items()
            )
            # Who was next went by who was blocked before the cycle.
            plain &= not any(it.what in (EventKind.BLOCKED, EventKind.PLANNED) for it in notes)
        if plain and len(rig.verdicts) <= 3:
            freed = any(note.what is EventKind.ENDED for note in notes) or bool(decisions.nodes)
            started = {note.request_id for note in notes if note.what is EventKind.STARTED}
            self.check_starts_are_earliest(firm, started, freed)
        return decisions

    def check_only_own_promises_give_way(self, notes, events):
        store = self.rig.store
        extended = {note.request_id for note in notes if note.what is EventKind.EXTENDED}
        extended |= {event.id for event in events if isinstance(event, Extend)} & store.keys()
        broken = {note.request_id for note in notes if note.what is EventKind.PROMISE_BROKEN}
        for id in broken:
            assert store[id].user in {store[other].user for other in extended}
            assert not store[id].terms.asks_for_promise
        return broken

    def check_nothing_is_stopped_for_its_owner(self, notes, waited):
        for note in notes:
            job = self.plan.requests.get(note.request_id)
            if note.what is not EventKind.WARNED or not job or not job.terms.is_open_ended:
                continue
            ran = max(job.duration, self.rig.now - (job.started or 0))
            if not job.terms.background and ran < longest_limit(self.plan, job)[0]:
                others = (self.rig.store[id] for id in waited)
                assert any(it.user != job.user or it.terms.asks_for_promise for it in others)

    def observe(self, decisions):
        for start in decisions.starts:
            attempt = (start.request.id, start.request.attempt)
            assert attempt not in self.attempts, "an attempt started twice"
            self.attempts.add(attempt)
            terms = start.request.terms
            assert not any(self.plan.named(id) for id in terms.awaited)
            assert not terms.after_failure
            assert not terms.after & self.failed
            self.check_hardware(start.request)
        for request in decisions.changed.values():
            if request.state.is_final and request.state is not State.COMPLETED:
                self.failed |= {request.id, request.array_id}

    def check_admission(self, event, answer):
        """What can run is let in, and what never can is not."""
        terms, topology = event.terms, self.island.partitions[0].topology
        can_run = any(brute_force.spreads(self.island, terms.demand))
        if not can_run:
            assert isinstance(answer, CcsError)
        elif terms.at is None and not terms.parents and topology is Topology.ANY:
            assert isinstance(answer, int), answer

    def check_hardware(self, job):
        demand, names = job.terms.demand, nodes_of(job.placement)
        nodes = [node for node in self.island.nodes if node.name in names]
        others = (other for other in self.rig.running_jobs() if other is not job)
        used = sum(map(hardware, others), Counter())
        assert all(used[part] + amount <= 1 for part, amount in hardware(job).items())
        assert self.plan.gpus_out.isdisjoint(gpus_of(job))
        assert len(nodes) == len(names) >= (demand.nodes or 1)
        if not (job.terms.range or job.terms.spare_nodes):
            assert len(names) == (demand.nodes or len(names))
        assert not set(names) & (demand.exclude | self.plan.down)
        assert set(names) <= (demand.on or set(names))
        assert all(demand.features <= node.features for node in nodes)
        assert job.size.cpus >= (demand.tasks or 1) * (demand.cpus_per_task or 1)
        assert job.size.gpus >= (demand.gpus_per_node or 0) * len(nodes)
        topology = self.island.partitions[0].topology
        if topology is Topology.SWITCH:
            assert len({node.switch for node in nodes}) == 1
        if topology is Topology.ADJACENT:
            assert ALIKE.index(nodes[-1]) - ALIKE.index(nodes[0]) == len(nodes) - 1

    def check_starts_are_earliest(self, firm_before, started, freed):
        """Replay the planning rule by brute force, on the nodes that the real planner chose."""
        plan = self.plan
        if self.island.partitions[0].topology is not Topology.ANY:
            return
        if any(plan.gpus_out & gpus_of(it) for it in plan.running()):
            return  # The model does not know which GPUs a slot has.
        requests = plan.requests
        slots = {
            id: firm_before[id][0] if id in firm_before else r.slot
            for id, r in requests.items()
            if id in firm_before or (r.state is State.RUNNING and id not in started)
        }
        waiting = [r for id, r in requests.items() if id in started or r in plan.waiting]
        if plan.patience:
            kinds = {(r.user, r.terms.demand, r.duration) for r in waiting}
            if len(kinds) < len(waiting):
                return  # Like jobs exchange their slots, which `test_balanced.py` covers.
        for request in self.in_policy_order(waiting):
            old = slots.pop(request.id, None)
            if request.terms.at is None and request.terms.inside is None:
                promise = firm_before[request.id][1] if old else None
                expected = None if old and not freed else self.earliest(request, slots, promise)
                if old:
                    expected = old.start if expected is None else min(expected, old.start)
                assert (request.slot and request.slot.start) == expected, request
            if request.slot:
                slots[request.id] = request.slot

    def earliest(self, request, slots, promise):
        """`promise` is what the request had before the cycle."""
        now, plan, turns = self.rig.now, self.plan, self.plan.user_turns
        start = self.earliest_from(now, request, slots)
        if not plan.patience or start is None or request.terms.is_reserved:
            return start
        before = copy_of(request)
        before.promise = promise
        since = max(request.submitted, request.terms.not_before or 0)
        if turns.is_in_turn(request):
            due, least = since + plan.patience(before), 0
        else:
            is_promised = promise is not None or turns.is_promised_out_of_turn(request, now)
            least = 0 if turns.is_little(request) else min(request.duration // 4, 3600)
            due = FOREVER if is_promised and (least or plan.patience(before)) else 0
        soonest = self.soonest(now, request, slots)
        if start == soonest or due <= soonest:
            return start
        if promise is not None:
            return None
        due = min(due, start + max(plan.slack(before, start - since), least))
        return self.earliest_from(max(due, now), request, slots)

    def soonest(self, after, request, slots):
        plan = self.plan
        parents = [slots[parent.id] for parent in plan.awaited(request)]
        bounds = [after, request.terms.not_before or 0, *(slot.end for slot in parents)]
        bounds += (parent.until for parent in plan.surviving_parents(request))
        if request.id in plan.bounds:
            bounds.append(plan.bounds[request.id].alternative)
        named = request.terms.demand.on or request.terms.demand.exclude
        if named and self.island.partitions[0].sharing is Sharing.WHOLE_NODE:
            # Counts are no proof for these, so the model gives only a bound.
            bounds.append(request.slot.start if request.slot else 0)
        return max(bounds)

    def earliest_from(self, after, request, slots, limit=None):
        plan = self.plan
        if not all(parent.id in slots for parent in plan.awaited(request)):
            return None
        if self.soonest(after, request, slots) == FOREVER:  # A parent may still run somewhere.
            return None
        others = [(plan.requests[id], slot) for id, slot in slots.items()]
        return brute_force.earliest(
            self.island,
            request.terms.demand,
            request.duration + (0 if request.is_reservation else self.island.planning.overhead),
            self.soonest(after, request, slots),
            [slot for other, slot in others if other.terms.inside is None],
            plan.down | plan.gpus_out,
            self.pool_of,
            [slot for other, slot in others if other.array_id == request.array_id],
            request.array_at_once,
            limit,
            [slot for it, slot in others if it.user == request.user and it.terms.inside is None],
        )

    def in_policy_order(self, waiting):
        sign = {"sjf": 1, "ljf": -1}.get(self.island.planning.policy, 0)
        left = sorted(waiting, key=lambda request: (sign * request.duration, request.id))
        if self.plan.user_turns:  # `test_user_turns.py` covers this order.
            left.sort(key=self.rig.engine._pass.cursor.given.index)
        while left:
            request = next(r for r in left if not self.parents(r) & set(left))
            left.remove(request)
            yield request

    def parents(self, request):
        return {parent for id in request.terms.parents for parent in self.plan.named(id)}

    @invariant()
    def rules_hold(self):
        self.no_core_or_gpu_runs_two_things()
        self.the_oldest_jobs_of_each_user_have_promises()
        self.the_store_has_all_that_matters()

    def no_core_or_gpu_runs_two_things(self):
        held = {r: hardware(r) for r in self.plan.running() if not r.preemptible}
        for request, parts in held.items():
            if request.terms.inside is not None:
                assert parts <= held[self.plan.requests[request.terms.inside]]
        for within in {request.within for request in held}:
            uses = sum((parts for it, parts in held.items() if it.within == within), Counter())
            assert max(uses.values(), default=1) <= 1

    def the_oldest_jobs_of_each_user_have_promises(self):
        quota = self.island.planning.guaranteed_per_user
        if len(self.rig.verdicts) > 3:
            return
        if self.plan.user_turns and quota:
            quota = 1
        for user in ("u1", "u2"):
            jobs = [r for r in self.plan.waiting if r.user == user and not r.terms.is_reserved]
            for job in [job for job in jobs if job.slot][:quota]:
                assert job.promise is not None or job.terms.parents

    def the_store_has_all_that_matters(self):
        for id, request in self.plan.requests.items():
            stored = self.rig.store[id]
            names = ["terms", "state", "reason", "promise", "attempt", "current", "placement"]
            names += ["usage", "lapses", "lead", "trail", "spare_nodes", "losses", "breach"]
            names += ["times_extended", "preemptible"]
            for name in names + ["slot", "duration"] * request.is_firm:
                assert getattr(stored, name) == getattr(request, name), name


SETTINGS = settings(
    max_examples=int(os.environ.get("CCS_HISTORIES", "200")),
    stateful_step_count=40,
    derandomize="CCS_HISTORIES" not in os.environ,
    deadline=None,
    # Shrinking a history takes minutes, so only a run that was asked to be long does it.
    phases=[Phase.generate, *([Phase.shrink] if "CCS_HISTORIES" in os.environ else [])],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
TestHistories = Histories.TestCase
TestHistories.settings = SETTINGS
