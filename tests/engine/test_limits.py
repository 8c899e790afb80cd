"""A limit delays a request for as long as it must, and no longer."""

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from ccs.engine.events import Submit
from ccs.model.errors import DoesNotFit
from ccs.model.machine import Gpu, Limit, Node, Partition, Sharing
from ccs.model.slot import nodes_of
from ccs.model.states import State
from ccs.model.terms import Terms
from ccs.model.time import HOUR, MINUTE
from tests.engine import brute_force, test_invariants
from tests.engine.rig import Rig, island_of, with_options
from tests.engine.test_invariants import DEMANDS, MACHINES, TIMES, USERS

NODES = [Node(f"n{n}", "main", 16, 16384) for n in range(1, 5)]


def limited(nodes=NODES, partition=Partition("main"), **limit):  # noqa: B008
    return Rig(island_of(nodes, partition, {"limits": (Limit(user="u1", **limit),)}))


def test_tasks_that_may_use_one_node_wait_until_one_has_room():
    island = limited(max_nodes=1)
    for _ in NODES:
        island.submit("u2", cpus_per_task=12, time=HOUR)
    job = island.submit(tasks=8, time=10 * MINUTE)
    assert (job.start, job.size.nodes) == (HOUR, 1)
    why = island.why(job)
    assert why.text.startswith("It waits because user u1 has the limit max_nodes = 1.")
    assert why.blockers == (1,)


def test_two_jobs_on_one_node_are_one_node():
    island = limited(max_nodes=1)
    island.submit("u2", cpus_per_task=14, time=HOUR)
    jobs = [island.submit(cpus_per_task=cpus, time=time) for cpus, time in ((8, 60), (2, 90))]
    assert [(job.start, job.nodes) for job in jobs] == [(0, ["n2"]), (0, ["n2"])]
    assert island.submit(cpus_per_task=8, time=60).start == 60


def test_a_job_on_two_nodes_takes_the_one_that_its_owner_has_already():
    island = limited(max_nodes=2)
    island.submit(on=["n3"], time=HOUR)
    job = island.submit(nodes=2, cpus_per_task=2, time=HOUR)
    assert (job.start, sorted(job.nodes)) == (0, ["n1", "n3"])


def test_a_job_is_extended_only_until_its_owner_needs_another_node():
    island = limited(max_nodes=1)
    job = island.submit(on=["n1"], time=100, extend=500)
    island.submit(on=["n2"], time=100, at=300)
    island.run_until(299)
    assert (job.state, job.slot.end) == (State.RUNNING, 300)


@pytest.mark.parametrize("limit", [{"max_cpus": 16}, {"max_gpus": 1}])
def test_a_job_waits_for_a_whole_node_that_is_small_enough(limit):
    nodes = [NODES[0], Node("big", "main", 32, 16384, (Gpu("a", 1),) * 2)]
    island = limited(nodes, Partition("main", Sharing.WHOLE_NODE), **limit)
    island.submit("u2", nodes=1, time=HOUR)
    assert island.submit(nodes=1, time=HOUR).start == HOUR


def test_only_a_request_that_no_choice_of_nodes_keeps_within_the_limit_is_refused():
    island = limited([*NODES, Node("big", "main", 32, 16384, (Gpu("a", 1),))], max_nodes=1)
    assert island.submit(tasks=32, time=HOUR).nodes == ["big"]
    with pytest.raises(DoesNotFit, match="It asks for 3, but user u1 has the limit max_nodes = 1"):
        island.submit(tasks=33, time=HOUR)


HELD_AT_ONCE = st.sampled_from(
    [{"max_nodes": 1}, {"max_nodes": 2}, {"max_nodes": 3}, {"max_cpus": 6}, {"max_gpus": 3}]
)
OTHERS = {"max_time": 30, "max_waiting": 7, "max_interactive": 1, "max_promised_cpu_hours": 1}
OTHERS |= {"max_reservations": 2, "min_notice": 2}


class LimitedHistories(test_invariants.Histories):
    """The brute-force planner knows what may be held at once, and the other limits are rules."""

    @initialize(
        machine=st.sampled_from([MACHINES[0], MACHINES[4], MACHINES[4], MACHINES[5]]),
        policy=st.sampled_from(["fcfs", "sjf", "balanced"]),
        quota=st.sampled_from([0, 2, None]),
        held=HELD_AT_ONCE,
    )
    def build(self, machine, policy, quota, held):
        self.limit = Limit(user="*", **held)
        others = Limit(user="u2", max_reservation_cpus=7, **OTHERS)
        self.site = {"limits": (self.limit, others)}
        self.set_up(machine, policy, quota, overhead=0)

    @rule(user=USERS, demand=DEMANDS, time=TIMES)
    def run_interactively(self, user, demand, time):
        self.queue(Submit(user, with_options(Terms(), time=time, interactive=True, **demand)), True)

    def check_admission(self, event, answer):
        terms, island = event.terms, self.island
        spreads = brute_force.spreads(island, terms.demand)
        if not any(brute_force.keeps_to(self.limit, it, 0, 1, [], island) for it in spreads):
            assert terms.inside or not isinstance(answer, int)
        elif event.user == "u1":
            super().check_admission(event, answer)
        if event.user == "u2" and isinstance(answer, int):
            assert (terms.duration or 0) <= OTHERS["max_time"]
            assert terms.at is None or terms.at >= self.rig.now + OTHERS["min_notice"]

    def earliest_from(self, after, request, slots, limit=None):
        if request.user == "u2" and request.is_reservation:
            return request.slot and request.slot.start  # The model knows only one limit.
        return super().earliest_from(after, request, slots, self.limit)

    def the_oldest_jobs_of_each_user_have_promises(self):
        super().the_oldest_jobs_of_each_user_have_promises()
        for user in "u1", "u2":
            held = [it for it in self.plan.running() if it.user == user and not it.terms.inside]
            nodes = {node for request in held for node in nodes_of(request.placement)}
            assert len(nodes) <= (self.limit.max_nodes or 4)
            assert sum(it.size.cpus for it in held if it.placement) <= (self.limit.max_cpus or 99)
            assert sum(it.gpus for it in held if it.placement) <= (self.limit.max_gpus or 99)
        own = [request for request in self.plan.requests.values() if request.user == "u2"]
        assert sum(it.state is not State.RUNNING and not it.attempt for it in own) <= 7
        assert sum(it.terms.interactive for it in own) <= 1
        assert sum(it.terms.is_reserved for it in own) <= 2
        assert all(it.size.cpus <= 7 for it in own if it.is_reservation and not it.terms.inside)


TestLimitedHistories = pytest.mark.slow(LimitedHistories.TestCase)
TestLimitedHistories.settings = test_invariants.SETTINGS
