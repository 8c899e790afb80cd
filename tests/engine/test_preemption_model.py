"""Preemption and lending, against a model that tries every node and every set of victims."""

from collections import Counter
from itertools import combinations

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from ccs.engine.events import Cancel, Finished
from ccs.model.states import State
from ccs.model.time import DAY
from tests.engine.test_invariants import SETTINGS
from tests.engine.test_preemption import GRACE, QUOTAS, launched, servers

NODES, CPUS, MEMORY, GPUS = ("n1", "n2", "n3"), 8, 8000, 4
OWNED = {"a": 4, "b": 4, "c": 4}  # Account c has no quota, and so gets what the others leave.
SHAPES = st.fixed_dictionaries(
    {
        "gpus": st.sampled_from([1, 1, 1, 2, 3]),
        "cpus_per_task": st.integers(1, 4),
        "memory_mib": st.sampled_from([1000, 2000, 5000]),
    }
)


def amounts(job):
    demand = job.terms.demand
    return demand.cpus_per_task, demand.memory_mib, demand.gpus


def fit(jobs):
    totals = map(sum, zip(*map(amounts, jobs), strict=True))
    return all(total <= most for total, most in zip(totals, (CPUS, MEMORY, GPUS), strict=False))


class Sharing(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rig = servers(len(NODES), quotas=QUOTAS)
        self.jobs = []

    def running(self, node=None):
        return [it for it in self.jobs if it.state is State.RUNNING and node in (None, *it.nodes)]

    def own_gpus(self, account):
        own = (it for it in self.running() if it.terms.account == account and not it.preemptible)
        return sum(it.size.gpus for it in own)

    def cost(self, victims):
        shares = ((max(it.size.cpus / CPUS, it.size.gpus / GPUS), it) for it in victims)
        return len(victims), sum(share * max(self.rig.now - it.started, 1) for share, it in shares)

    def least_cost(self, job, on_nodes):
        costs = []
        for there in on_nodes:
            weak = [it for it in there if it.preemptible]
            for size in range(len(weak) + 1):
                for victims in combinations(weak, size):
                    if fit([job, *(it for it in there if it not in victims)]):
                        costs.append(self.cost(victims))
        return min(costs, default=None)

    @initialize(
        gpus=st.lists(st.sampled_from([1, 1, 2]), min_size=6, max_size=12),
        kind=st.sampled_from([{}, {"qos": "low"}]),
    )
    def fill_with_jobs_of_different_ages(self, gpus, kind):
        """On an island that is nearly empty, few jobs would borrow, and few could be victims."""
        for number in gpus:
            self.submit("a", {"gpus": number, "cpus_per_task": 1, "memory_mib": 1000}, kind)

    @rule(account=st.sampled_from(list(OWNED)), shape=SHAPES)
    def submit_alone(self, account, shape):
        self.cancel_what_waits()
        self.submit(account, shape, {})

    @rule(
        account=st.sampled_from(list(OWNED)),
        shape=SHAPES,
        kind=st.sampled_from(
            [{}, {}, {}, {"qos": "low"}, {"background": True}, {"guarantee": True}]
        ),
    )
    def submit(self, account, shape, kind):
        rig = self.rig
        on_nodes, told = [self.running(node) for node in NODES], len(rig.stops)
        has_quota = self.own_gpus(account) + shape["gpus"] <= OWNED[account]
        is_alone = not any(it.state is State.PLANNED for it in self.jobs)
        job = rig.submit(account, account=account, time=DAY, **shape, **kind)
        self.jobs.append(job)
        victims = [it for it in self.jobs if it.id in {stop.id for stop in rig.stops[told:]}]
        assert all(it.preemptible and it.promise is None for it in victims)
        least, may_preempt = (
            self.least_cost(job, on_nodes),
            has_quota and kind.keys() <= {"guarantee"},
        )
        if not may_preempt:
            assert not victims
        if is_alone and may_preempt and least:
            assert (job.state, job.preemptible) == (State.RUNNING, False)
            assert self.cost(victims) == least
        elif is_alone and least == (0, 0) and "guarantee" not in kind:
            assert (job.state, job.preemptible) == (State.RUNNING, True)
        rig.run_until(rig.now + GRACE)
        assert job.attempt == 0 or launched(rig, job)
        assert not any(it.state.is_final for it in victims)

    @precondition(lambda self: self.running())
    @rule(pick=st.integers(0, 99))
    def finish(self, pick):
        jobs = self.running()
        job = jobs[pick % len(jobs)]
        self.rig.cycle(Finished(job.id, job.attempt))
        self.rig.run_until(self.rig.now + GRACE + 1)

    @rule()
    def cancel_what_waits(self):
        self.rig.cycle(*(Cancel(it.id) for it in self.jobs if it.state is State.PLANNED))
        self.rig.run_until(self.rig.now + GRACE + 1)

    @rule()
    def restart(self):
        self.rig.restart()

    @invariant()
    def processes_fit_their_nodes_and_share_nothing(self):
        jobs = self.rig.running_jobs()
        for node in NODES:
            there = [it for it in jobs if it.placement[0].nodes == (node,)]
            assert fit(there)
            for part in "cores", "gpus":
                uses = Counter(n for it in there for n in getattr(it.placement[0], part))
                assert max(uses.values(), default=1) == 1

    @invariant()
    def only_preemptible_work_exceeds_a_quota(self):
        assert all(self.own_gpus(account) <= gpus for account, gpus in OWNED.items())

    @invariant()
    def a_job_borrows_only_while_its_quota_has_no_room_for_it(self):
        if not any(it.state is State.PLANNED and it.promise for it in self.jobs):
            for job in (it for it in self.running() if it.current.borrowed):
                assert self.own_gpus(job.account) + job.size.gpus > OWNED[job.account]

    @invariant()
    def nothing_is_idle_that_a_job_could_borrow(self):
        waiting = [it for it in self.jobs if it.state in (State.PLANNED, State.BLOCKED)]
        beyond = [
            it for it in waiting if self.own_gpus(it.account) + it.size.gpus > OWNED[it.account]
        ]
        if len(beyond) == len(waiting) and all(it.promise is None for it in waiting):
            fits = {
                job: any(fit([job, *self.running(node)]) for node in NODES)
                for job in waiting
                if not job.preemptible
            }
            # The slot of a job that cannot borrow may need what is idle before a borrower ends.
            assert not any(fits.values()) or any(job.slot and not fits[job] for job in fits)


TestSharing = Sharing.TestCase
TestSharing.settings = settings(SETTINGS, max_examples=SETTINGS.max_examples // 4)
