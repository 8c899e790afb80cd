import pytest

from ccs.engine.events import Cancel, Finished, Hold, Release, Submit
from ccs.model.errors import InvalidInput, Refused
from ccs.model.limits import MAX_DURATION
from ccs.model.states import State
from ccs.model.terms import Array, ResourceRequest, Terms
from tests.engine.rig import Job, Rig, whole_nodes


def test_a_short_job_backfills_without_delaying_the_wide_one(island):
    island.submit(nodes=3, time=60)
    wide = island.submit(nodes=4, time=60)
    short = island.submit(nodes=1, time=60)
    assert (short.start, wide.start) == (0, 60)


def test_an_early_finish_pulls_the_plan_forward(island):
    first = island.submit(nodes=4, time=60)
    second = island.submit(nodes=4, time=60)
    third = island.submit(nodes=4, time=60)
    island.finish(first, at=10)
    assert (second.state, second.start, third.start, third.promise) == (State.RUNNING, 10, 70, 120)


@pytest.mark.parametrize(
    ("policy", "starts"),
    [("fcfs", [10, 40, 60]), ("sjf", [30, 10, 60]), ("ljf", [50, 80, 10])],
)
def test_the_policy_orders_ordinary_requests(policy, starts):
    island = Rig(whole_nodes(policy=policy, guaranteed_per_user=0))
    island.submit(nodes=4, time=10)
    jobs = [island.submit(nodes=4, time=time) for time in (30, 20, 40)]
    assert [job.start for job in jobs] == starts


def test_a_slot_can_begin_where_nothing_ends(island):
    job = island.submit(time=10, not_before=50)
    assert island.engine.wake_at == 50
    island.run_until(50)
    assert job.state is State.RUNNING


def test_overheads_are_planned_but_not_shown():
    island = Rig(whole_nodes(kill_grace=30, launch=1))
    first = island.submit(nodes=4, time=60)
    second = island.submit(nodes=4, time=60)
    assert (first.window, second.window) == ((0, 60), (91, 151))


def test_reaching_the_limit_is_not_a_release(island):
    first = island.submit(nodes=4, time=60)
    second = island.submit(nodes=4, time=60)
    island.now = 60
    island.cycle()
    assert (second.state, second.start) == (State.PLANNED, 60)
    island.finish(first)
    assert (second.state, second.start, second.promise) == (State.RUNNING, 60, 60)


def test_every_one_of_5000_waiting_jobs_has_a_start(island):
    island.submit(nodes=4, time=100)
    for _ in range(50):
        island.cycle(
            *[Submit("u1", Terms(ResourceRequest(nodes=2), duration=10))] * 100, complete=False
        )
    island.complete()
    starts = [request.slot.start for request in island.engine.plan.waiting]
    assert starts == [100 + position // 2 * 10 for position in range(5000)]


def test_a_deep_backlog_does_not_slow_starts(island):
    jobs = island.submit(time=10, array=Array(tuple(range(1000))))
    decisions = island.cycle(Finished(jobs[0].id, 1), complete=False)
    assert [start.request.id for start in decisions.starts] == [jobs[4].id]
    assert island.engine.tail == 996 - 1 - 16  # All but the start and the promises.
    island.complete()
    assert jobs[-1].start == 2490


def test_what_lies_beyond_the_horizon_is_blocked_and_blocks_nobody(island):
    jobs = [island.submit(nodes=4, time=MAX_DURATION) for _ in range(4)]
    assert [job.state for job in jobs[2:]] == [State.PLANNED, State.BLOCKED]
    assert "horizon" in jobs[3].reason


def test_a_dependant_is_in_the_plan_from_its_submit(island):
    a = island.submit(nodes=4, time=60)
    b = island.submit(nodes=4, time=30, after=[a.id])
    c = island.submit(nodes=4, time=30)
    assert (b.start, b.promise, c.start) == (60, 60, 90)


def test_parents_go_before_their_dependants_under_any_policy():
    island = Rig(whole_nodes(policy="sjf", guaranteed_per_user=0))
    island.submit(nodes=4, time=10)
    parent = island.submit(time=100)
    child = island.submit(time=5, after=[parent.id])
    assert (parent.start, child.start) == (10, 110)


def test_a_failure_cancels_the_chain_that_needed_its_success(island):
    first = island.submit(time=10)
    second = island.submit(time=10, after=[first.id])
    third = island.submit(time=10, after=[second.id])
    clean_up = island.submit(time=10, after_any=[third.id])
    island.finish(first, at=3, exit_code=1)
    states = [job.state for job in (first, second, third, clean_up)]
    assert states == [State.FAILED, State.CANCELLED, State.CANCELLED, State.RUNNING]
    assert third.reason == f"it needed {second.id} to complete"


@pytest.mark.parametrize(
    ("codes", "state"),
    [((0, 0), State.CANCELLED), ((1, 0), State.RUNNING), ((0, 1), State.RUNNING)],
)
def test_a_job_after_a_failure_runs_only_if_some_element_has_failed(island, codes, state):
    island.submit(time=10, array=Array((0, 1)))
    first, last = list(island.engine.plan.requests.values())
    id = island.submit(time=10, after_failure=[first.array_id]).id
    island.finish(first, at=3, exit_code=codes[0])
    island.restart()
    mender = island.engine.plan.requests[id]
    assert mender.state is State.PLANNED
    island.finish(island.engine.plan.requests[last.id], at=4, exit_code=codes[1])
    assert mender.state is state


def test_a_job_after_the_failure_of_a_completed_one_is_refused(island):
    island.finish(done := island.submit(time=10), at=3)
    with pytest.raises(Refused, match="has completed, so this would never run"):
        island.submit(time=10, after_failure=[done.id])


def test_a_parent_that_fails_in_the_same_burst_is_noticed(island):
    parent = island.submit(time=10)
    late = Submit("u1", Terms(after=frozenset({parent.id})))
    answers = island.cycle(Finished(parent.id, 1, exit_code=1), late).answers
    assert isinstance(answers[1], Refused)


def test_a_held_parent_blocks_its_dependants_and_nobody_else(island):
    parent = island.submit(nodes=4, time=10, hold=True)
    child = island.submit(nodes=4, time=10, after=[parent.id])
    other = island.submit(nodes=4, time=10)
    assert (child.state, other.state) == (State.BLOCKED, State.RUNNING)
    island.do(Release(parent.id))
    assert (parent.start, child.start) == (10, 20)


def test_an_array_runs_no_more_at_once_than_it_may(island):
    jobs = island.submit(time=10, array=Array((1, 2, 3, 4, 5), at_once=2))
    after = island.submit(time=10, after=[jobs[0].array_id])
    assert [job.start for job in (*jobs, after)] == [0, 0, 10, 10, 20, 30]
    assert island.why(jobs[2]).text.startswith("It waits because its array runs only 2 elements")


def test_the_id_of_an_array_names_all_its_elements(island):
    jobs = island.submit(nodes=4, time=10, array=Array((1, 2, 3)))
    island.do(Hold(jobs[0].array_id))
    assert [job.state for job in jobs] == [State.RUNNING, State.HELD, State.HELD]
    island.do(Cancel(jobs[0].array_id))
    island.finish(jobs[0], exit_code=143)
    assert {job.state for job in jobs} == {State.CANCELLED}


def test_a_repeated_finish_changes_nothing(island):
    job = island.submit(time=10)
    island.finish(job, at=5)
    decisions = island.cycle(Finished(job.id, 1, exit_code=9))
    assert (decisions.changed, decisions.forgets, job.exit_code) == ({}, [(job.id, 1, "")], 0)


def test_a_refusal_in_a_burst_leaves_the_others_alone(island):
    fixed = Submit("u1", Terms(ResourceRequest(nodes=3), duration=10, at=20))
    answers = island.cycle(
        fixed, fixed, Submit("u1", Terms(ResourceRequest(nodes=9))), Submit("u1", Terms())
    ).answers
    assert [isinstance(answer, Refused) for answer in answers] == [False, True, True, False]
    assert sorted(island.store) == [answers[0], answers[3]]
    assert {note.request_id for note in island.notes} == set(island.store)
    assert Job(island, answers[3]).state is State.RUNNING


@pytest.mark.parametrize(
    "options", [{"nodes": 0}, {"time": 0}, {"tasks": 1, "nodes": 2}, {"at": 5, "not_before": 5}]
)
def test_nonsense_never_becomes_a_request(island, options):
    with pytest.raises(InvalidInput):
        island.submit(**options)


def test_why_names_the_resource_and_the_requests_in_the_way(island):
    short = island.submit(nodes=1, time=30)
    long = island.submit(nodes=2, time=60)
    wide = island.submit(nodes=4, time=600)
    why = island.why(wide)
    assert (why.resource, why.blockers) == ("nodes", (long.id, short.id))
    assert why.text.startswith("It needs 4 nodes for 10m")


def test_why_names_what_moved_an_ordinary_job():
    island = Rig(whole_nodes(policy="sjf", guaranteed_per_user=0))
    island.submit(nodes=4, time=10)
    job = island.submit(nodes=4, time=100)
    others = [island.submit(f"user{n}", nodes=4, time=5) for n in range(200)]
    why = island.why(job)
    assert (job.start, why.moved_by) == (1010, (others[-1].id,))
    assert why.last_move.endswith(f"{others[-1].id} went ahead of it.")
