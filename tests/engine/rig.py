"""The engine and the mapper wired together, with a clock that tests turn by hand."""

from collections import Counter
from dataclasses import fields, replace

from ccs.config.policy_loader import load_policy
from ccs.engine import Engine
from ccs.engine.commands import copy_of
from ccs.engine.events import Alter, AttemptId, Finished, Outcome, Submit
from ccs.mapper import Mapper
from ccs.model.errors import CcsError
from ccs.model.finished_run import FinishedRun
from ccs.model.machine import Island, Node, Partition, Planning, Sharing, Topology
from ccs.model.slot import Size, nodes_of
from ccs.model.terms import Kind, ResourceRequest, Terms
from ccs.model.time import FOREVER

DEMAND_FIELDS = {field.name for field in fields(ResourceRequest)}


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


def island_of(nodes, partition=Partition("main"), site=(), **planning):  # noqa: B008
    """`site` has the island's limits, licences and deployments."""
    planning = Planning(**{"policy": "fcfs", "kill_grace": 0, "launch": 0} | planning)
    return Island("test", (partition,), tuple(nodes), planning, **dict(site))


def past(seconds, user="u1", nodes=1, limit=None):
    """Enough runs on `whole_nodes` for a policy to trust them."""
    return [
        FinishedRun(user, Size(nodes, 2 * nodes, 2048 * nodes), limit or seconds, seconds)
    ] * 200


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
    def __init__(self, island, runs=()):
        """A policy that learns has `runs` as its past."""
        self.island = island
        self.runs = runs
        self.now = 0
        self.store = {}
        """What a database would hold: copies, made only of what the decisions call changed."""
        self.nodes = {}
        self.notes, self.starts, self.stops = [], [], []
        self.updates, self.signals = [], []
        self.agents = {}
        """What the agents were told to run: for each attempt, when it is gone at the latest."""
        self.verdicts = []
        self.cycles = Counter()
        self.engine = None
        self.restart()

    def restart(self, island=None):
        self.island = island or self.island
        self.mapper = Mapper(self.island)
        self.policy = load_policy(self.island.planning.policy, self.island.planning.policy_options)
        self.engine = Engine(
            self.island,
            self.policy,
            self._verify,
            requests=[copy_of(r) for r in self.store.values() if not r.state.is_final],
            next_id=self.engine.next_id if self.engine else 1,
            nodes=self.nodes,
        )
        self.engine.learn(self.runs)
        self.mapper.adopt(self.engine.whole_schedule())
        return self.cycle()

    def _verify(self, schedule):
        self.verdicts.append(self.mapper.verify(schedule))
        return self.verdicts[-1]

    def cycle(self, *events, complete=True):
        self.cycles[self.now] += 1
        assert self.cycles[self.now] < 2_000, f"time stands still: {self.notes[-6:]}"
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
        self.updates += decisions.updates
        self.signals += decisions.signals
        for attempt in decisions.forgets:
            self.agents.pop(attempt, None)
        for start in decisions.starts:
            self.agents[AttemptId(start.request.id, start.request.attempt)] = start.gone_by
        for update in decisions.updates:
            attempt = AttemptId(update.request.id, update.request.attempt)
            assert attempt in self.agents, "an update would start it again"
            self.agents[attempt] = update.gone_by
        self.agents |= {chore.attempt: self.now + chore.limit for chore in decisions.deploy_scripts}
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
        why = self.engine.why(job.id)
        self.complete()
        return why

    def finish(self, job, at=None, **how):
        if at is not None:
            self.run_until(at - 1)
            self.now = at
        self.cycle(Finished(job.id, job.attempt, **how))

    def running_jobs(self):
        return [self.engine.plan.requests[id] for id, _, chore in self.agents if not chore]

    def over(self):
        """Every job takes its whole slot and is gone on time. A restartable one wants more."""
        requests = self.engine.plan.requests
        return [
            Finished(
                id,
                number,
                Outcome.TIMED_OUT
                if requests[id].terms.restartable and not chore
                else Outcome.EXITED,
                chore=chore,
            )
            for (id, number, chore), gone_by in self.agents.items()
            if gone_by <= self.now
        ]

    def next_instant(self):
        instants = [*self.agents.values(), self.engine.wake_at or FOREVER]
        return max(min(instants), self.now)

    def run_until(self, end):
        while (instant := self.next_instant()) <= end:
            self.now = instant
            self.cycle(*self.over())
        self.now = max(self.now, end)
