"""What always holds: a checker for each rule in docs/concepts.md, in its order.

A checker has a method for each occasion that concerns it. `on_plan` sees the engine after a cycle,
`on_commit` the store, `on_launch` and `on_gone` the nodes, and `on_answer` what a user is told.
"""

from collections import defaultdict

from ccs.engine.events import Drain, Expedite, GpusOut, NodesDown, Submit
from ccs.model.history import EventKind
from ccs.model.slot import nodes_of
from ccs.model.states import State
from ccs.model.time import stamp


class Rule:
    def __init__(self, checker):
        self.checker = checker


class NothingIsBookedTwice(Rule):
    def on_plan(self, engine, twin):
        """By CPUs. The planner's own check, which the checker also runs, has the other counts."""
        plan, slots = engine.plan, defaultdict(list)
        for request in plan.requests.values() if not engine.tail else ():
            if request.slot and not (request.terms.inside or request.preemptible):
                for share in request.slot.shares:
                    slots[share.pool].append((*request.slot[:2], share.nodes * share.cpus))
        for pool, booked in slots.items():
            cpus = sum(plan.space.nodes[name].cpus for name in plan.space.pools[pool].names)
            for instant in {max(start, engine.now) for start, _, _ in booked}:
                used = sum(amount for start, end, amount in booked if start <= instant < end)
                assert used <= cpus, f"{used} of {cpus} CPUs are booked at {stamp(instant)}"

    def on_launch(self, new):
        for old in self.checker.running:
            if old.node is new.node:
                is_deploying = new.attempt.chore or old.attempt.chore
                assert not is_deploying, f"{new} begins on {new.node.name}, beside {old}"
                cores, gpus = set(new.seat.cores), set(new.seat.gpus)
                parts = [it.seat.gpu_thousandths or 1000 for it in (new, old)]
                is_apart = gpus.isdisjoint(old.seat.gpus) or sum(parts) <= 1000
                is_apart &= cores.isdisjoint(old.seat.cores)
                assert is_apart, f"{new} begins on {new.node.name}, on cores or GPUs of {old}"


class WaitingHasASlotOrAReason(Rule):
    def on_plan(self, engine, twin):
        for request in engine.plan.waiting if not engine.tail else ():
            if request.slot:
                assert request.slot.start >= engine.now, f"{request.id} is to start in the past"
            else:
                is_explained = request.reason or request.state is State.HELD
                assert is_explained, f"{request.id} has no slot, and no reason"


class WhatCanNeverRunIsRefused(Rule):
    """The other half, that all which is let in comes to an end, is for the calm to show."""

    def on_answer(self, key, reply):
        if key.startswith("impossible"):
            assert reply.error.message, f"{key} was let in"


class OnlyARepairBreaksAPromise(Rule):
    def on_commit(self, commit):
        broken = commit.ids_of(EventKind.PROMISE_BROKEN)
        for id in broken:
            assert self._has_cause(commit, id), f"the promise of {id} is broken for no cause"
        given_up = commit.ids_of(EventKind.HELD, EventKind.ALTERED, EventKind.ENDED)
        for id in commit.after.keys() & commit.before.keys() - broken - given_up:
            old, new = commit.before[id], commit.after[id]
            if old.promise is not None and old.state is not State.RUNNING:
                is_kept = new.promise == old.promise and new.slot.start <= old.promise
                assert is_kept, f"the promise of {id} is broken, and its owner is not told"

    def _has_cause(self, commit, id):
        """Judged from the facts, and not from what the engine says. A restart alone is none."""
        firm = [r for r in commit.before.values() if r.slot and not r.preemptible]
        changed = commit.ids_of(EventKind.HELD, EventKind.ALTERED, EventKind.RESIZED)
        longer = commit.ids_of(EventKind.EXTENDED, EventKind.ALTERED)
        user, terms = commit.after[id].user, commit.after[id].terms
        own = {it for it, r in (commit.before | commit.after).items() if r.user == user}
        return (
            commit.nodes_out
            or (not terms.asks_for_promise and not own.isdisjoint(longer))
            or any(
                isinstance(event, Drain | NodesDown | GpusOut | Expedite) for event in commit.events
            )
            or any(isinstance(event, Submit) and event.force for event in commit.events)
            or any((r.slot.start if r.started is None else r.slot.end) < commit.now for r in firm)
            or commit.ids_of(EventKind.REQUEUED)
            or (changed and commit.after[id].terms.parents)
        )


class WorkHoldsItsResourcesUntilItIsGone(Rule):
    def on_commit(self, commit):
        given_up = {n for e in commit.events if isinstance(e, Drain | NodesDown) for n in e.names}
        for shepherd in self.checker.running:
            (id, number, _), node = shepherd.attempt, shepherd.node.name
            old, new = commit.before[id], commit.after.get(id)
            held = old.state is State.RUNNING and old.attempt == number
            has_processes = shepherd.attempt in self.checker.launched
            if new and held and has_processes and node in nodes_of(old.placement):
                holds = new.state is State.RUNNING and new.attempt == number
                is_lost = node in given_up or self.checker.nodes[node].out
                assert holds or is_lost, f"{node} is released while {shepherd} runs there"

    def on_plan(self, engine, twin):
        """Then the next job starts at once. The mapper's conflicts and a borrower cost a second."""
        plan, now = engine.plan, engine.now
        is_awaited = any(request.slot and request.slot.end <= now for request in plan.running())
        # A job that begins to borrow leaves its planned slot only after the pass.
        is_awaited |= any(it.current.borrowed and it.slot.start == now for it in plan.running())
        for request in () if is_awaited or plan.bounds or engine.tail else plan.waiting:
            is_due = request.slot and request.slot.start == now
            assert not is_due or request.terms.parents, f"{request.id} is due, and waits"


class NothingHappensTwice(Rule):
    def __init__(self, checker):
        super().__init__(checker)
        self._succeeded = set()
        self._ids = {}

    def on_launch(self, new):
        if not new.has_command or new.attempt.chore:
            return
        assert new.attempt not in self.checker.launched, f"{new} begins a second time"
        stored = self.checker.requests.get(new.attempt.id)
        assert stored, f"{new} begins, and is not in the store"
        assert stored.attempt >= new.attempt.number, f"{new} begins before it is committed"
        for old in self.checker.running:
            is_same_job = old.has_command and old.attempt.id == new.attempt.id
            assert not is_same_job or old.attempt.chore, f"{new} begins beside {old}"

    def on_gone(self, shepherd):
        if shepherd.finish.HasField("exit_code") and not shepherd.finish.exit_code:
            self._succeeded.add(shepherd.attempt)

    def on_commit(self, commit):
        for request in commit.after.values():
            key, id = request.terms.name, request.array_id or request.id
            assert self._ids.setdefault(key, id) == id, f"{key} has made two requests"
            if request.state is State.COMPLETED and not request.is_reservation:
                has_run = (request.id, request.attempt, "") in self._succeeded
                assert has_run, f"{request.id} has completed, but no command has"
            old = commit.before.get(request.id)
            if old and self.checker.disk.cancelled & {request.id, request.array_id}:
                assert request.attempt == old.attempt, f"{request.id} starts after its cancel"
                is_undone = request.state is State.COMPLETED and old.stopping is not State.COMPLETED
                assert not is_undone, f"{request.id} completes after its cancel"

    def on_answer(self, key, reply):
        if reply.id:
            assert self._ids.get(key) == reply.id, f"{key} is acknowledged, and not in the store"


class IdsNeverReturn(Rule):
    def __init__(self, checker):
        super().__init__(checker)
        self._keys = {}

    def on_commit(self, commit):
        highest = max(commit.before, default=0)
        for id, new in commit.after.items():
            if old := commit.before.get(id):
                assert not old.state.is_final, f"{id} has changed after its end"
                assert old.terms.name == new.terms.name, f"{id} has become another request"
            else:
                assert (new.array_id or id) > highest, f"{id} is new, and lower than {highest}"

    def on_answer(self, key, reply):
        if reply.id:
            assert self._keys.setdefault(reply.id, key) == key, f"{reply.id} is given out twice"


class TheSameEventsGiveTheSamePlan(Rule):
    def on_proposal(self, bookings, twins):
        assert bookings == twins, "the twin proposes something else to the mapper"

    def on_plan(self, engine, twin):
        ours, theirs = self._plan_of(engine), self._plan_of(twin)
        assert ours == theirs, f"the twin differs on {min(id for id, *_ in ours ^ theirs)}"
        assert engine.wake_at == twin.wake_at, "the twin wakes at another time"
        for id, _, slot, *_ in ours:
            assert not slot or type(slot.start) is type(slot.end) is int, f"{id} splits a second"

    def _plan_of(self, engine):
        requests = engine.plan.requests.values()
        return {(r.id, r.state, r.slot, r.promise, r.placement, r.stopping) for r in requests}


RULES = (
    NothingIsBookedTwice,
    WaitingHasASlotOrAReason,
    WhatCanNeverRunIsRefused,
    OnlyARepairBreaksAPromise,
    WorkHoldsItsResourcesUntilItIsGone,
    NothingHappensTwice,
    IdsNeverReturn,
    TheSameEventsGiveTheSamePlan,
)
