"""The policy `balanced`, and the patience that any policy can have."""

import pytest

from ccs.engine.events import Cancel
from ccs.model.machine import Gpu, Node
from ccs.model.states import State
from ccs.model.time import DAY, HOUR
from tests.engine.rig import Rig, island_of, past, whole_nodes

OWN_POLICIES = """
class Patient:
    def order(self, waiting, now):
        return waiting

    def patience(self, request):
        return 5000

class Slack(Patient):
    def slack(self, request, wait):
        return wait / 2
"""


def balanced(runs=None, policy="balanced", **planning):
    """Its jobs have been taking an hour."""
    return Rig(whole_nodes(policy=policy, **planning), past(HOUR) if runs is None else runs)


def test_a_short_job_passes_a_long_one_whose_promise_holds():
    island = balanced()
    running = island.submit(nodes=4, time=600)
    long = island.submit("u2", nodes=4, time=2 * HOUR)
    promise = long.promise
    short = island.submit("u3", nodes=4, time=60)
    assert long.start == promise > running.window[1]
    island.run_until(HOUR)
    assert (short.started, long.started, long.promise) == (600, 660, promise)


def test_a_job_that_is_due_is_passed_no_more():
    island = balanced()
    island.submit(nodes=4, time=600)
    long = island.submit("u2", nodes=4, time=2 * HOUR)
    promise = long.promise
    while long.started is None:
        island.submit("u3", nodes=4, time=200)
        island.run_until(island.now + 150)
    assert 600 < long.started <= promise < 10 * HOUR


@pytest.mark.parametrize("runs", [[], past(2), past(HOUR)[:3]], ids=["new", "quick", "young"])
def test_on_a_small_island_an_early_finish_pulls_the_whole_plan_forward(runs):
    island = balanced(runs)
    first, *others = (island.submit(user, nodes=4, time=HOUR) for user in "abcd")
    assert [job.start for job in others] == pytest.approx([HOUR, 2 * HOUR, 3 * HOUR], rel=0.03)
    island.finish(first, at=10)
    assert [job.start for job in others] == [10, 10 + HOUR, 10 + 2 * HOUR]


def test_patience_is_learned_from_the_jobs_that_end():
    island = balanced([])
    for _ in range(100):
        island.finish(island.submit(time=HOUR), at=island.now + 1000)
    island.submit(nodes=4, time=500)
    assert island.submit("u2", time=1000).start > island.now + 800


@pytest.mark.parametrize(
    ("wait", "start"), [(100, 175), (1000, 1750), (5000, 7786), (7500, 7786), (DAY, DAY)]
)
def test_slack_grows_with_the_wait_and_ends_with_the_patience(wait, start):
    island = balanced()
    island.submit(nodes=4, time=wait)
    assert island.submit("u2", time=HOUR // 2).promise == start


def test_a_promise_moves_only_to_start_until_its_job_is_due():
    island = balanced()
    first, second = (island.submit(user, nodes=2, time=1000) for user in "ab")
    island.submit("c", nodes=2, time=500, at=1000)
    wide = island.submit("d", nodes=4, time=600)
    island.finish(first, at=10)
    island.do(Cancel(wide.id - 1))
    assert wide.start == wide.promise > 1500
    island.finish(second, at=20)
    assert wide.started == 20


def test_a_brief_job_is_promised_its_earliest_start():
    island = balanced()
    island.submit(nodes=4, time=600)
    assert island.submit("u2", time=60).promise == 600


def test_a_job_with_a_late_promise_has_less_patience():
    island = balanced()
    island.submit(nodes=3, time=60)
    island.submit(nodes=1, time=DAY)
    soon = island.submit("u2", time=600)
    late = island.submit("u3", time=600, after={soon.id - 1})
    assert 4 * island.policy.patience(late) < island.policy.patience(soon)


def test_a_policy_of_ones_own_with_patience_alone_defers_a_job_for_all_of_it(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_POLICIES)
    starts = {}
    for name in "Patient", "Slack":
        island = balanced(policy=f"{tmp_path}/mine.py:{name}")
        running = island.submit(nodes=4, time=600)
        job = island.submit(nodes=4, time=600)
        starts[name] = job.promise
        island.finish(running, at=10)
        assert job.started == 10
    assert starts == {"Patient": 5000, "Slack": 900}


def test_what_its_like_have_run_counts_more_than_a_limit():
    island = balanced(past(HOUR, "slow", 4, HOUR) + past(5, "quick", 4, HOUR + 60))
    running = island.submit(nodes=4, time=600)
    slow = island.submit("slow", nodes=4, time=HOUR)
    quick = island.submit("quick", nodes=4, time=HOUR + 60)
    assert island.policy.order([slow, quick], 0) == [quick, slow]
    assert running.state is State.RUNNING


@pytest.mark.parametrize(
    "terms", [{"priority": 1}, {"deadline": HOUR}, {"not_before": 600}, {"at": 600}], ids=str
)
def test_a_request_with_times_or_a_priority_of_its_own_is_not_deferred(terms):
    island = balanced()
    island.submit(nodes=4, time=600)
    assert island.submit(time=600, **terms).start == 600


@pytest.mark.parametrize("quota", [0, 16])
@pytest.mark.parametrize(("end", "start"), [(2, 5), (300, 300), (None, 600)])
def test_not_before_is_no_way_round_the_slack_and_costs_no_start(quota, end, start):
    island = balanced(guaranteed_per_user=quota)
    running = island.submit(nodes=4, time=600)
    plain = island.offers(nodes=4, time=600)[0]
    offer = island.offers(nodes=4, time=600, not_before=5)[0]
    job = island.submit(nodes=4, time=600, not_before=5)
    assert 1000 < job.start == offer.start == pytest.approx(plain.start, abs=5)
    assert "Shorter jobs may go first" in island.why(job).text
    if end:
        island.finish(running, at=end)
    island.run_until(700)
    assert job.started == start


def test_patience_does_not_push_a_job_past_the_end_of_the_island():
    island = balanced(until=1500)
    island.submit(nodes=4, time=600)
    assert island.offers(time=600)[0].start == 600
    assert island.submit(time=600).start == 600


def test_an_offer_and_the_reason_tell_the_deferred_start():
    island = balanced()
    running = island.submit(nodes=4, time=600)
    offer = island.offers(nodes=2, time=600)[0]
    job = island.submit(nodes=2, time=600)
    assert offer.start == job.promise > 600
    why = island.why(job)
    assert why.blockers == (running.id,)
    assert "It starts as soon as it can." in why.text


def test_one_gpu_of_two_counts_as_half_of_the_island():
    node = Node("n1", "main", 64, 2048, (Gpu("a", 16),) * 2)
    island = Rig(island_of([node], policy="balanced", guaranteed_per_user=0), past(HOUR))
    island.submit(tasks=64, time=60)
    jobs = [
        island.submit(time=HOUR, **demand)
        for demand in ({"tasks": 1, "gpus": 1}, {"tasks": 32}, {"tasks": 1})
    ]
    gpu, half, small = map(island.policy.patience, jobs)
    assert gpu == half != small


def test_with_fair_share_the_lighter_user_goes_first():
    def first_to_start(policy):
        island = balanced(policy=policy)
        running = island.submit("heavy", nodes=4, time=600)
        jobs = [island.submit(user, nodes=4, time=600) for user in ("heavy", "light")]
        island.finish(running, at=300)
        return next(job.user for job in jobs if job.started)

    assert first_to_start("balanced") == "heavy"
    assert first_to_start("balanced-fairshare") == "light"


def test_patience_and_order_follow_the_time_scale_of_the_work():
    def plan(unit):
        island = balanced(past(60 * unit))
        running = island.submit(nodes=4, time=10 * unit)
        shapes = (4, 300), (1, 20), (2, 90), (4, 5)
        jobs = [island.submit(f"u{time}", nodes=nodes, time=time * unit) for nodes, time in shapes]
        island.finish(running, at=4 * unit)
        return [job.start / unit for job in jobs]

    assert plan(20) == pytest.approx(plan(200), abs=0.5)


def test_with_no_patience_it_is_first_come_first_served():
    island = balanced(policy_options={"patience": 0})
    jobs = [island.submit(nodes=4, time=time) for time in (600, HOUR, 60)]
    assert [job.start for job in jobs] == [0, 600, 600 + HOUR]


def test_a_run_that_was_cut_short_does_not_make_its_like_look_short():
    runs = [run._replace(cut_short=True) for run in past(5, "cancels", 4, HOUR + 60)]
    island = balanced(past(HOUR, "slow", 4, HOUR) + runs)
    island.submit(nodes=4, time=600)
    slow = island.submit("slow", nodes=4, time=HOUR)
    other = island.submit("cancels", nodes=4, time=HOUR + 60)
    assert island.policy.order([slow, other], 0) == [slow, other]
