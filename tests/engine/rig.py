"""The engine and the mapper wired together, with a clock that tests turn by hand."""

from dataclasses import fields, replace

from ccs.config.policy import load_policy
from ccs.engine import Engine
from ccs.engine.commands import copy_of
from ccs.engine.events import Alter, Finished, Submit
from ccs.mapper import Mapper
from ccs.model.errors import CcsError
from ccs.model.machine import Island, Node, Partition, Planning, Sharing, Topology
from ccs.model.slot import nodes_of
from ccs.model.states import State
from ccs.model.terms import Demand, Kind, Terms

DEMAND_FIELDS = {field.name for field in fields(Demand)}


def whole_nodes(number=4, topology=Topology.ANY, **planning):
    nodes = [
        Node(
            f"n{i + 1}",
            "main",
            2,
            2048,
            switch=f"s{i // 2}" if topology is Topology.SWITCH else None,
        )
        for i in range(number)
    ]
    return island_of(nodes, Partition("main", Sharing.WHOLE_NODE, topology), **planning)


def island_of(nodes, partition=Partition("main"), **planning):  # noqa: B008
    planning = Planning(**{"kill_grace": 0, "launch": 0} | planning)
    return Island("test", (partition,), tuple(nodes), planning)


def with_options(terms, **options):
    """Takes the fields of Terms and of Demand side by side, and `time` for the duration."""
    if "time" in options:
        options["duration"] = options.pop("time")
    options = {k: frozenset(v) if isinstance(v, list | set) else v for k, v in options.items()}
    demand = {name: options.pop(name) for name in DEMAND_FIELDS & options.keys()}
    return replace(terms, demand=replace(terms.demand, **demand), **options)


class Job:
    """A view of a request that follows it through restarts."""

    def __init__(self, rig, id):
        self.rig, self.id = rig, id

    def __getattr__(self, name):
        return getattr(self.rig.engine.plan.requests.get(self.id) or self.rig.store[self.id], name)

    @property
    def start(self):
        return self.window and self.window[0]

    @property
    def nodes(self):
        return nodes_of(self.placement)

    @property
    def story(self):
        return [note.text for note in self.rig.notes if note.request_id == self.id]


class Rig:
    def __init__(self, island):
        self.island = island
        self.now = 0
        self.store = {}
        """What a database would hold: copies, made only of what the decisions call changed."""
        self.nodes = {}
        self.notes, self.starts, self.stops = [], [], []
        self.verdicts = []
        self.engine = None
        self.restart()

    def restart(self, island=None):
        self.island = island or self.island
        self.mapper = Mapper(self.island)
        self.engine = Engine(
            self.island,
            load_policy(self.island.planning.policy, {}),
            self._verify,
            requests=[copy_of(r) for r in self.store.values() if not r.state.is_final],
            next_id=self.engine.next_id if self.engine else 1,
            nodes=self.nodes,
        )
        self.mapper.adopt(self.engine.whole_schedule())
        return self.cycle()

    def _verify(self, schedule):
        self.verdicts.append(self.mapper.verify(schedule))
        return self.verdicts[-1]

    def cycle(self, *events, complete=True):
        decisions = self._commit(self.engine.cycle(events, self.now))
        if complete:
            self.complete()
        return decisions

    def complete(self):
        self._commit(self.engine.extend_tail())
        self.engine.check()
        self.mapper.check()

    def _commit(self, decisions):
        self.mapper.adopt(decisions.mapping)
        self.store |= {id: copy_of(request) for id, request in decisions.changed.items()}
        self.nodes |= decisions.nodes
        self.notes += decisions.notes
        self.starts += decisions.starts
        self.stops += decisions.stops
        return decisions

    def do(self, event):
        (answer,) = self.cycle(event).answers
        if isinstance(answer, CcsError):
            raise answer
        return answer

    def submit(self, user="u1", array=None, hold=False, **options):
        id = self.do(Submit(user, with_options(Terms(), **options), array, hold))
        return (
            [Job(self, id + 1 + i) for i in range(len(array.indices))] if array else Job(self, id)
        )

    def reserve(self, **options):
        return self.submit(kind=Kind.RESERVATION, **options)

    def alter(self, job, **options):
        self.do(Alter(job.id, lambda terms: with_options(terms, **options)))

    def offers(self, **options):
        offers = self.engine.offers("u1", with_options(Terms(), **options))
        self.complete()
        return offers

    def why(self, job):
        return self.engine.why(job.id)

    def finish(self, job, at=None, **how):
        if at is not None:
            self.run_until(at - 1)
            self.now = at
        self.cycle(Finished(job.id, job.attempt, **how))

    def running_jobs(self):
        requests = self.engine.plan.requests.values()
        return [r for r in requests if r.state is State.RUNNING and not r.is_reservation]

    def run_until(self, end):
        """Every job takes its whole slot, and is gone on time."""
        while (wake_at := self.engine.wake_at) is not None and wake_at <= end:
            self.now = wake_at
            over = [job for job in self.running_jobs() if job.slot.end <= self.now]
            self.cycle(*(Finished(job.id, job.attempt) for job in over))
        self.now = max(self.now, end)
