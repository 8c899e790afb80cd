"""The machine manager's bookkeeping, against plain agents and in random histories."""

import os
from random import Random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ccs.managers.machine.agent_link import AgentLink, key_of
from ccs.managers.machine.attempts import Attempts
from ccs.rpc.internal import agent_pb2
from ccs.rpc.internal import work_pb2 as pb

NODES = ("n1", "n2", "n3")
IT = pb.Attempt(id=1, number=1)
KEY = key_of(IT)


class Agent:
    """A shepherd's steps, one at a time: prolog, held, working, epilog, done."""

    def __init__(self, name, world):
        self.name, self.world, self.phase, self.link = name, world, None, None

    def attach(self):
        running = [IT] if self.phase not in (None, "done") else []
        link = self.link = AgentLink(agent_pb2.Hello(nodes=[self.name], running=running))
        self.world.links[self.name] = link
        self.tell()
        attempts = self.world.attempts
        attempts.review(link, [*link.running, *link.finished, *attempts.due_at(link)])

    def detach(self):
        self.link = None
        self.world.links.pop(self.name, None)

    def listen(self):
        while self.link and self.link._outbox:
            orders = self.link._outbox.popleft().orders
            for start in orders.starts:
                if self.phase is None:
                    self.phase, self.leads = "prolog", start.seats[0].node == self.name
                    self.held, self.stopped, self.ready, self.code = True, False, False, None
                self.held &= start.hold
            if orders.stops or orders.forgets:
                self.stopped = True
            if orders.forgets and self.phase == "done":
                self.phase = None

    def advance(self):
        if self.phase == "prolog":
            self.phase, self.ready = "held", True
        elif self.phase == "held" and (self.stopped or not self.held):
            self.phase = "epilog" if self.stopped else "working"
            if self.leads and not self.stopped:
                self.code = 0
                self.world.on_command()
        elif self.phase == "working" and (self.leads or self.stopped):
            self.phase = "epilog"
        elif self.phase == "epilog":
            self.phase = "done"
        else:
            return
        if self.link:
            self.tell()
            if self.phase == "done":
                self.world.attempts.review(self.link, [KEY])

    def tell(self):
        if self.phase == "done":
            self.link.on_finish(
                pb.Finish(attempt=IT, outcome=pb.OUTCOME_EXITED, exit_code=self.code)
            )
        elif self.phase:
            report = pb.Report(ready=[IT] * self.ready, over=[IT] * (self.phase == "epilog"))
            self.world.attempts.on_report(self.link, report)


class World:
    def __init__(self):
        self.agents = {name: Agent(name, self) for name in NODES}
        self.nodes, self.stopping, self.commands, self.resized = ["n1", "n2"], False, 0, False
        self.restart()

    @property
    def orders(self):
        start = pb.Start(attempt=IT, seats=[pb.Seat(node=node) for node in self.nodes])
        return pb.Orders(starts=[start], stops=[IT] * self.stopping)

    def restart(self):
        self.links = {}
        self.attempts = Attempts(self.links, self.on_news)
        for agent in self.agents.values():
            agent.detach()
        self.attempts.resync(self.orders)

    def on_command(self):
        self.commands += 1
        assert self.resized or all(self.agents[node].ready for node in self.nodes)

    def on_news(self):
        assert all(self.agents[node].phase in (None, "done") for node in self.nodes)

    def do(self, what, node):
        if what == "restart":
            self.restart()
        elif what in ("stop", "resize"):
            self.stopping |= what == "stop"
            if what == "resize" and node != "n1":
                self.nodes, self.resized = sorted({*self.nodes} ^ {node}), True
            self.attempts.apply(self.orders)
        else:
            getattr(self.agents[node], what)()


STEPS = ("attach",) * 3 + ("listen", "advance") * 6 + ("detach", "restart", "resize", "stop")


@settings(derandomize=True, deadline=None, max_examples=int(os.environ.get("CCS_HISTORIES", 150)))
@example(Random(11704895), 51)  # A node is ready while another is away.
@given(st.randoms(use_true_random=True), st.integers(0, 80))
def test_a_command_runs_once_after_all_prologs_and_its_end_waits_for_all_epilogs(random, length):
    world = World()
    for _ in range(length):
        world.do(random.choice(STEPS), random.choice(NODES))
    for agent in world.agents.values():
        if not agent.link:
            agent.attach()
    for _ in range(20):
        for agent in world.agents.values():
            agent.listen()
            agent.advance()
    finish = world.attempts.new_finishes[KEY]
    runs_again = world.resized and finish.outcome == pb.OUTCOME_UNFIT
    assert world.commands == 1 or (not world.commands and (world.stopping or runs_again))
    assert all(agent.phase in (None, "done") for agent in world.agents.values())


def test_a_job_that_a_dead_node_has_kept_from_beginning_is_planned_anew():
    world = World()
    world.attempts = Attempts(world.links, lambda: None)
    world.agents["n1"].attach()
    world.attempts.apply(world.orders)
    world.attempts.on_lost({"n2"})
    finish = world.attempts.new_finishes[KEY]
    assert (finish.outcome, finish.reason) == (pb.OUTCOME_UNFIT, "n2 went down before it began")

    world.restart()  # Now nobody knows whether it has run.
    world.attempts.on_lost({"n2"})
    assert not world.attempts.new_finishes


def test_a_new_machine_manager_starts_nothing_beside_what_the_island_has_given_up():
    old, new = pb.Attempt(id=1, number=1), pb.Attempt(id=2, number=1)
    link = AgentLink(agent_pb2.Hello(nodes=["n1"], running=[old]))
    attempts = Attempts({"n1": link}, lambda: None)
    attempts.resync(pb.Orders(starts=[pb.Start(attempt=new, seats=[pb.Seat(node="n1")])]))
    assert link.running == {key_of(old)}
    link.on_finish(pb.Finish(attempt=old))
    attempts.review(link, [key_of(old)])
    assert link.running == {key_of(new)}


class CountedLinks(dict):
    looks = 0

    def get(self, node):
        self.looks += 1
        return super().get(node)

    def __contains__(self, node):
        self.looks += 1
        return super().__contains__(node)


@pytest.mark.parametrize("width", [1, 300])
def test_dialling_in_again_costs_the_same_for_each_agent_however_many_there_are(width):
    nodes, links = [f"n{n}" for n in range(300)], CountedLinks()
    starts = [
        pb.Start(
            attempt=pb.Attempt(id=first + 1, number=1),
            seats=[pb.Seat(node=node) for node in nodes[first : first + width]],
        )
        for first in range(0, len(nodes), width)
    ]
    attempts = Attempts(links, lambda: None)
    attempts.resync(pb.Orders(starts=starts))
    for node in nodes:
        link = links[node] = AgentLink(agent_pb2.Hello(nodes=[node]))
        attempts.review(link, attempts.due_at(link))
    assert all(len(link.running) == 1 for link in links.values())
    assert links.looks < 20 * len(nodes)
