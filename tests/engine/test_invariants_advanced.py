"""The same rules, in histories that mix in every advanced planning function."""

from dataclasses import replace

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from ccs.engine.events import Confirm, Expedite, Extend, Finished, Resize, Resume, Submit
from ccs.model.errors import CcsError
from ccs.model.history import EventKind
from ccs.model.machine import Deployment, Limit, Node, Partition, Qos, Quota, Sharing
from ccs.model.slot import nodes_of
from ccs.model.states import State
from ccs.model.terms import Dimension, Kind, Prefer, Range, Terms
from tests.engine import test_invariants
from tests.engine.rig import with_options
from tests.engine.test_invariants import MACHINES, NAMES, PICK, TIMES, USERS

MOST_CPUS, LICENCES = 9, 2
RESERVE = {"kind": Kind.RESERVATION}
NODES, TASKS = {"range": Range(Dimension.NODES)}, {"range": Range(Dimension.TASKS, 7, 2)}
WIDTHS = st.sampled_from([{"nodes": 1}, {"nodes": 2}, {"nodes": 3}, {"tasks": 1}, {"on": ["n2"]}])


def functions(now, number):
    """Options for each function, given the time and a small number."""
    return [
        {"nodes": 1, "tasks": None, "on": [], **NODES},
        {"nodes": 1, "tasks": None, "on": [], **NODES, "time": None, "work": 20},
        {"nodes": None, "tasks": 1, "on": [], **TASKS, "prefer": Prefer.LARGEST},
        {"longest": 20},
        {"longest": 20, "at": now + number, **RESERVE},
        {"tentative": number + 1},
        {"tentative": number + 1, **RESERVE},
        {"extend": 4, "extensions": 2},
        {"extend": 4, **RESERVE},
        {"time": None},
        {"time": 20, "restartable": True, "min_slice": 3},
        {"background": True},
        {"background": True, "time": 20, "restartable": True},
        {"lend": True, "time": 20, **RESERVE},
        {"release_idle": 3, "time": 20, **RESERVE},
        {"deploy": "kept"},
        {"deploy": "restored"},
        {"deploy": "restored", "at": now + 2 + number, **RESERVE},
        {"deadline": now + 15 + 2 * number},
        {"deadline": now + 40, "nodes": 2, "tasks": None, "on": [], "spare_nodes": 1},
        {"deadline": now + 40, "spare_time": 5},
        {"licences": [("matlab", 1)]},
        {"priority": number},
        {"maintenance": True, **RESERVE},
        {"qos": "low"},
        {"qos": "low", "time": None},
        {"qos": "low", "time": 20, "warning": 2},
        {"qos": "low", "time": 20, "restartable": True, "min_slice": 3},
        {"qos": "high"},
        {"account": "lab", "time": 20},
        {"account": "lab", "time": None},
    ]


class AdvancedHistories(test_invariants.Histories):
    site = (
        ("limits", (Limit(user="u2", max_cpus=MOST_CPUS),)),
        ("qos", (Qos("low", -1, preemptible=True), Qos("high", 3))),
        ("quotas", (Quota("lab", cpus=2),)),
        ("licences", {"matlab": LICENCES}),
        ("deployments", (Deployment("kept", "a", 2), Deployment("restored", "b", 2, "c", 1))),
    )

    @initialize(
        machine=st.sampled_from(MACHINES),
        policy=st.sampled_from(
            ["fcfs", "sjf", "fairshare", "dynp", "balanced", "balanced-fairshare"]
        ),
        quota=st.sampled_from([0, 2, None]),
        overhead=st.sampled_from([0, 1]),
    )
    def build(self, machine, policy, quota, overhead):
        self.set_up(machine, policy, quota, overhead)

    @rule(
        user=USERS,
        asks=st.lists(st.tuples(st.integers(0, 30), WIDTHS, TIMES), min_size=1, max_size=3),
        number=st.integers(0, 8),
        flush=st.booleans(),
    )
    def submit_advanced(self, user, asks, number, flush):
        for function, width, time in asks:
            options = {"time": time} | width | functions(self.rig.now, number)[function]
            self.queue(Submit(user, with_options(Terms(), **options)), False)
        if flush:
            self.step()

    @rule(name=NAMES, delay=st.integers(0, 6), time=TIMES)
    def force_maintenance(self, name, delay, time):
        self.step()
        at = self.rig.now + delay
        terms = with_options(Terms(), on=[name], at=at, time=time, maintenance=True, **RESERVE)
        event = Submit("u1", terms, force=True)
        try:
            foreseen = self.rig.engine.rehearse(event)
        except CcsError:
            return
        self.events = [event]
        notes = self.step(fault=True).notes
        losses = (EventKind.PROMISE_BROKEN, EventKind.SHORTENED)
        assert {n.request_id for n in notes if n.what is losses[1]} == {
            note.request_id for note in foreseen if note.what is losses[1]
        }

    @precondition(lambda self: self.plan.waiting)
    @rule(pick=PICK)
    def make_urgent(self, pick):
        self.step()
        if not (job := self.some(pick, lambda request: request in self.plan.waiting)):
            return
        try:
            foreseen = self.rig.engine.rehearse(Expedite(job.id, "root"))
        except CcsError:
            return
        accepted = frozenset(loss.request_id for loss in foreseen)
        self.events = [Expedite(job.id, "root", accepted)]
        decisions = self.step(fault=True)
        assert decisions.answers == [job.id]
        harm = (EventKind.PROMISE_BROKEN, EventKind.STOPPING)
        assert {note.request_id for note in decisions.notes if note.what in harm} <= accepted
        assert job.slot.start <= self.rig.now + self.island.planning.overhead

    @precondition(lambda self: self.plan.requests)
    @rule(pick=PICK, by=TIMES)
    def extend_by_what_is_possible(self, pick, by):
        self.step()
        if not (request := self.some(pick)):
            return
        self.events = [event := Extend(request.id, request.duration + by)]
        (answer,) = self.step().answers
        if isinstance(answer, CcsError):
            offers = getattr(self.rig.engine.with_offers(event, answer), "offers", ())
            self.rig.complete()
            if offers and request.state is State.RUNNING:
                self.events = [replace(event, duration=offers[0].end - offers[0].start)]
                assert self.step().answers == [request.id]

    @precondition(lambda self: self.plan.ends)
    @rule(pick=PICK, nodes=st.integers(1, 4), swap=st.booleans(), flush=st.booleans())
    def resize(self, pick, nodes, swap, flush):
        request = self.some(pick, lambda request: request.state is State.RUNNING)
        has = nodes_of(request.placement)
        event = (
            Resize(request.id, len(has), frozenset(has[-1:])) if swap else Resize(request.id, nodes)
        )
        self.queue(event, flush)

    @precondition(lambda self: self.some(0, lambda request: request.lapses))
    @rule(pick=PICK, flush=st.booleans())
    def confirm(self, pick, flush):
        self.queue(Confirm(self.some(pick, lambda request: request.lapses).id), flush)

    @precondition(lambda self: any(chore for _, _, chore in self.rig.agents))
    @rule(pick=PICK, exit_code=st.sampled_from([0, 1]))
    def a_script_ends(self, pick, exit_code):
        self.step()
        if attempt := test_invariants.choose((a for a in self.rig.agents if a.chore), pick):
            self.events = [
                Finished(attempt.id, attempt.number, exit_code=exit_code, chore=attempt.chore)
            ]
            self.step(fault=bool(exit_code))
            if pick % 2:
                self.queue(Resume(tuple(self.plan.down)), True)

    def check_starts_are_earliest(self, *_):
        """The brute-force planner knows only rigid requests."""

    def check_admission(self, event, answer):
        """It knows no limits either."""

    def the_oldest_jobs_of_each_user_have_promises(self):
        """In its place, the rules that these functions add."""
        running = [r for r in self.plan.running() if not r.preemptible]
        limited = (r for r in running if r.user == "u2" and r.terms.inside is None)
        assert (
            sum(r.size.cpus for r in limited if r.placement and not r.terms.maintenance)
            <= MOST_CPUS
        )
        assert sum(n for r in running for _, n in r.terms.demand.licences) <= LICENCES
        for job in self.rig.running_jobs():
            assert job.lapses is None, "it runs unconfirmed"
            if job.terms.deploy:
                nodes = (self.plan.nodes[name] for name in nodes_of(job.placement))
                assert all(node.deployed == job.terms.deploy for node in nodes)
        standing = self.rig.engine.standing_orders()
        ordered = {(s.request.id, s.request.attempt, "") for s in standing.starts}
        assert (
            ordered | {chore.attempt for chore in standing.deploy_scripts} == self.rig.agents.keys()
        )


TestAdvancedHistories = AdvancedHistories.TestCase
TestAdvancedHistories.settings = test_invariants.SETTINGS


def test_a_lender_that_gets_a_new_node_lends_nothing_until_its_victim_has_left():
    nodes = [Node(f"n{number}", "main", 2, 8) for number in (1, 2, 3, 4)]
    partition = Partition("main", Sharing.WHOLE_NODE, default_time=5, max_time=60)
    history = AdvancedHistories()
    history.build(machine=(nodes, partition), policy="fcfs", quota=0, overhead=0)
    asks = [(13, {"nodes": 1}, 1), (9, {"nodes": 3}, 1), (11, {"nodes": 1}, 1)]
    history.submit_advanced(asks=asks, flush=False, number=0, user="u1")
    history.time_passes(seconds=1)
    history.node_fails_or_returns(flush=True, name="n1")
    lender, victim, background = history.plan.requests.values()
    assert lender.terms.lend
    assert victim.stopping
    assert background.state is not State.RUNNING
    history.teardown()
