"""Classes of service, preemption, quotas that lend, and urgent jobs."""

from dataclasses import replace

import pytest

from ccs.engine.events import Expedite, Extend, Finished, Hold, NodesDown, NodesUp
from ccs.model.account_tree import AccountNode
from ccs.model.errors import Denied, Refused
from ccs.model.history import EventKind
from ccs.model.machine import Gpu, Limit, Node, Partition, Qos, Quota, Sharing
from ccs.model.states import State
from ccs.model.terms import Array
from ccs.model.time import DAY, HOUR, stamp
from ccs.planner.slot_search import query_of
from tests.engine.rig import Job, Rig, island_of

CLASSES = (
    Qos("low", preemptible=True),
    Qos("high", priority=10, users=frozenset({"boss"}), accounts=frozenset({"lab"})),
)
QUOTAS = (Quota("a", gpus=4), Quota("b", gpus=4))
GRACE = 30


def servers(number=2, sharing=Sharing.SHARED, **site):
    """Nodes with 4 GPUs each, under the default policy and grace."""
    nodes = [Node(f"n{n + 1}", "main", 8, 8000, (Gpu("x", 1),) * 4) for n in range(number)]
    site = {"qos": CLASSES, **site}
    partition = Partition("main", sharing)
    return Rig(island_of(nodes, partition, site, policy="balanced", kill_grace=GRACE, launch=1))


def low(island, gpus=1, **options):
    return island.submit(**{"qos": "low", "time": DAY, "gpus": gpus, **options})


def stopped(island):
    return sorted(attempt.id for attempt in island.stops)


def launched(island, job):
    return any(start.request.id == job.id for start in island.starts)


def test_a_class_with_a_priority_goes_first_and_only_for_those_who_may_use_it():
    island = servers(1, account_tree={"lab": AccountNode(), "team": AccountNode("lab")})
    island.island = replace(
        island.island, planning=replace(island.island.planning, guaranteed_per_user=0)
    )
    island.restart()
    island.submit(gpus=4, time=100)
    plain = island.submit(gpus=4, time=100)
    first = island.submit(gpus=4, time=100, qos="high", account="team")
    assert first.start < plain.start
    with pytest.raises(Denied, match="The class high is only for boss and account lab"):
        island.submit(qos="high")
    with pytest.raises(Refused, match=r"no class of service 'hihg'\. It has low and high"):
        island.submit(qos="hihg")


def test_a_limit_of_a_class_binds_only_the_work_in_it():
    island = servers(limits=(Limit(user="*", qos="low", max_gpus=2),))
    jobs = [low(island) for _ in range(3)] + [low(island, user="u2"), island.submit(gpus=3)]
    assert [job.state is State.RUNNING for job in jobs] == [True, True, False, True, True]


@pytest.mark.parametrize("options", [{"guarantee": True}, {"at": 500}, {"interactive": True}])
def test_a_preemptible_class_takes_nothing_that_needs_a_promise_or_a_person(options):
    with pytest.raises(Refused, match="The class low is preemptible"):
        low(servers(), **options)


@pytest.mark.parametrize("kind", [{"qos": "low"}, {"background": True}])
@pytest.mark.parametrize("sharing", Sharing)
def test_no_job_is_preempted_while_another_node_is_idle(kind, sharing):
    island = servers(sharing=sharing)
    island.submit(gpus=4, time=DAY, **kind)
    job = island.submit(gpus=1, time=HOUR)
    assert (job.nodes, stopped(island), launched(island, job)) == (["n2"], [], True)


def test_a_reservation_with_jobs_in_it_takes_the_idle_node_when_its_time_comes():
    island = servers()
    reservation = island.reserve(gpus=4, time=HOUR, at=500)
    job = island.submit(gpus=1, time=100, inside=reservation.id)
    island.submit(gpus=4, time=DAY, background=True, on=["n1"])
    island.run_until(500)
    assert (job.nodes, job.started, stopped(island)) == (["n2"], 500, [])


def test_one_large_victim_is_better_than_several_small_ones():
    island = servers()
    for _ in range(4):
        low(island, on=["n1"])
    large = low(island, 4)
    island.run_until(1000)
    island.submit(gpus=2, time=HOUR)
    assert stopped(island) == [large.id]


def test_the_victim_is_the_job_that_loses_least():
    island = servers()
    for _ in range(7):
        low(island)
    island.run_until(1000)
    youngest = low(island)
    island.run_until(1010)
    island.submit(gpus=1, time=HOUR)
    assert stopped(island) == [youngest.id]


def test_a_victim_gets_its_whole_grace_hears_why_and_runs_again():
    island = servers(1)
    victim = low(island, 4)
    island.run_until(100)
    job = island.submit(gpus=1, time=HOUR)
    assert (island.updates[-1].gone_by, launched(island, job)) == (100 + GRACE, False)
    assert victim.story[-1] == "Stopping: 2 needs its resources, and its class low is preemptible."
    island.restart()
    island.finish(victim, at=110, exit_code=0, stopped=True)
    assert (victim.state, launched(island, job)) == (State.BLOCKED, True)
    island.finish(job, at=200)
    assert (victim.state, victim.attempt) == (State.RUNNING, 2)


@pytest.mark.parametrize("exit_code", [0, 1])
def test_on_short_notice_the_signal_comes_first_and_an_exit_on_it_is_no_result(exit_code):
    island = servers(1)
    victim = low(island, 4, warning=300, warning_signal=10)
    island.run_until(100)
    island.submit(gpus=1, time=HOUR)
    assert (len(island.signals), stopped(island)) == (1, [])
    assert victim.story[-1].startswith("Will be stopped at")
    island.finish(victim, at=105, exit_code=exit_code)
    assert victim.state is State.BLOCKED


def test_a_job_that_outstays_its_short_notice_is_stopped_after_half_the_grace():
    island = servers(1)
    victim = low(island, 4, warning=300, warning_signal=10)
    island.submit(gpus=1, time=HOUR)
    island.restart()
    island.run_until(GRACE // 2 - 1)
    assert stopped(island) == []
    island.run_until(GRACE // 2)
    assert (stopped(island), island.updates[-1].gone_by) == ([victim.id], GRACE)


def test_a_job_of_a_class_starts_only_where_all_its_time_fits():
    island = servers(1)
    island.reserve(gpus=4, time=HOUR, at=2 * HOUR)
    long, short = low(island, time=3 * HOUR), low(island, time=HOUR)
    assert (long.state, short.state) == (State.BLOCKED, State.RUNNING)


def test_users_take_turns_at_what_is_idle():
    island = servers(1)
    blocker = island.submit(gpus=4, time=100)
    jobs = [low(island) for _ in range(6)] + [low(island, user="u2") for _ in range(6)]
    island.finish(blocker, at=50)
    assert [job.user for job in jobs if job.started] == ["u1", "u1", "u2", "u2"]


def test_a_preemptible_job_is_extended_like_any_other():
    island = servers(1)
    open_ended, timed = low(island, time=None), low(island, time=100)
    island.do(Extend(timed.id, 5 * HOUR))
    island.run_until(4 * HOUR)
    assert [(job.state, job.attempt) for job in (open_ended, timed)] == [(State.RUNNING, 1)] * 2


def test_a_job_can_be_altered_into_a_preemptible_class_and_out_again():
    island = servers(1)
    island.submit(gpus=4, time=100)
    job = island.submit(gpus=4, time=100)
    island.alter(job, qos="low")
    assert (job.state, job.promise) == (State.BLOCKED, None)
    island.alter(job, qos=None)
    assert (job.state, job.preemptible, job.promise is not None) == (State.PLANNED, False, True)


def test_waiting_jobs_follow_a_change_of_their_class_unless_they_have_a_promise():
    island = servers(1)
    running, waiting = low(island, 4), low(island, 4)
    island.restart(replace(island.island, qos=(Qos("low"),)))
    assert (running.preemptible, waiting.preemptible) == (True, False)
    assert "Its class low is no longer preemptible." in waiting.story

    island.run_until(100)
    promised = low(island, 4, guarantee=True)
    later = low(island, 4, after=[island.submit(hold=True).id])
    island.restart(replace(island.island, qos=CLASSES))
    assert (promised.preemptible, later.preemptible) == (False, True)


def sweep(island, account, number, **options):
    options = {"gpus": 1, "time": DAY, **options}
    return [island.submit(account, account=account, **options) for _ in range(number)]


def test_a_group_borrows_what_is_idle_and_the_owner_has_it_back_within_the_grace():
    island = servers(quotas=QUOTAS)
    jobs = sweep(island, "a", 10)
    assert [job.current.borrowed for job in jobs if job.attempt] == [False] * 4 + [True] * 4
    island.run_until(100)
    (own,) = sweep(island, "b", 1, gpus=4)
    assert stopped(island) == [job.id for job in jobs[4:8]]
    assert jobs[4].story[-1].endswith("needs its resources, and it had borrowed beyond its quota.")
    island.run_until(100 + GRACE)
    assert launched(island, own)
    assert all(job.state is State.PLANNED and job.start >= DAY for job in jobs[4:])


def test_a_borrower_becomes_safe_before_a_waiting_job_takes_the_quota():
    island = servers(quotas=QUOTAS)
    jobs = sweep(island, "a", 9)
    island.finish(jobs[0], at=100)
    island.restart()
    assert (jobs[4].preemptible, jobs[8].current.borrowed, stopped(island)) == (False, True, [])


def test_a_job_with_a_promise_waits_for_its_quota_and_does_not_borrow():
    island = servers(quotas=QUOTAS)
    sweep(island, "a", 4)
    (job,) = sweep(island, "a", 1, guarantee=True)
    assert (job.state, job.promise > DAY) == (State.PLANNED, True)


def test_work_without_a_quota_can_only_borrow_what_others_own():
    island = servers(quotas=QUOTAS)
    job, without_gpus = island.submit(gpus=4, time=DAY), island.submit(time=DAY)
    assert (job.current.borrowed, without_gpus.preemptible) == (True, False)
    with pytest.raises(Refused, match=r"leave 0 GPUs\. Only a batch job that asks for no"):
        island.reserve(gpus=1, time=100)


def test_the_accounts_below_a_quota_share_it():
    island = servers(quotas=QUOTAS, account_tree={"a": AccountNode(), "a1": AccountNode("a")})
    jobs = sweep(island, "a", 2) + sweep(island, "a1", 3)
    assert [job.current.borrowed for job in jobs] == [False] * 4 + [True]


def test_new_quotas_stop_no_running_work():
    island = servers()
    jobs = sweep(island, "a", 8)
    island.restart(replace(island.island, quotas=QUOTAS))
    assert ([job.state for job in jobs], stopped(island)) == ([State.RUNNING] * 8, [])


def test_a_larger_quota_makes_the_borrowers_safe_before_it_starts_a_waiting_job():
    island = servers(quotas=QUOTAS)
    jobs = sweep(island, "a", 9)
    island.restart(replace(island.island, quotas=(Quota("a", gpus=8),)))
    assert (stopped(island), any(job.preemptible for job in jobs)) == ([], False)


def test_a_borrower_becomes_safe_once_the_promises_are_repaired():
    island = servers(3, quotas=QUOTAS)
    (own,), (borrower,) = sweep(island, "a", 1, gpus=4), sweep(island, "a", 1, gpus=4)
    island.reserve(account="b", gpus=4, time=HOUR, at=2 * DAY, on=own.nodes)
    island.cycle(NodesDown(frozenset(own.nodes), "it is silent"))
    island.run_until(GRACE + 5)
    assert (borrower.state, borrower.preemptible) == (State.RUNNING, False)


def test_a_borrower_does_not_get_the_quota_of_a_job_that_is_late_to_end():
    island = servers(quotas=QUOTAS)
    (own,), (borrower,) = sweep(island, "a", 1, gpus=4, time=100), sweep(island, "a", 1, gpus=4)
    island.now = own.slot.end
    island.restart()
    assert borrower.preemptible
    island.finish(own)
    assert not borrower.preemptible


def test_a_job_borrows_as_soon_as_its_not_before_allows():
    island = servers(quotas=QUOTAS)
    sweep(island, "a", 4)
    (job,) = sweep(island, "a", 1, not_before=500)
    island.run_until(1000)
    assert (job.started, job.current.borrowed) == (500, True)


def losses(island, job):
    found = island.engine.rehearse(Expedite(job.id, "root"))
    return {loss.request_id: loss.what for loss in found}


@pytest.mark.parametrize("sharing", Sharing)
def test_an_urgent_job_costs_exactly_what_was_shown(sharing):
    island = servers(sharing=sharing)
    island.submit(gpus=4, time=DAY)
    island.run_until(1000)
    younger = island.submit(gpus=4, time=HOUR)
    promised = island.submit("u2", gpus=4, time=DAY)
    job = island.submit("u3", gpus=4, time=2 * HOUR)
    island.run_until(1100)
    shown = losses(island, job)
    assert shown == {younger.id: EventKind.REQUEUED, promised.id: EventKind.PROMISE_BROKEN}
    with pytest.raises(Refused, match=f"Nothing was done, since {promised.id} would lose too"):
        island.do(Expedite(job.id, "root", frozenset({younger.id})))
    assert stopped(island) == []

    island.do(Expedite(job.id, "root", frozenset(shown)))
    assert younger.story[-1] == f"Stopping: root made {job.id} urgent."
    assert f"root made {job.id} urgent" in promised.story[-1]
    island.restart()
    island.now = 1102
    island.cycle(Finished(younger.id, 1, exit_code=143, stopped=True))
    assert (job.started, younger.state) == (1102, State.PLANNED)


def test_an_urgent_job_moves_a_promise_before_it_stops_running_work():
    island = servers()
    island.submit(gpus=4, time=HOUR)
    wide = island.submit(gpus=8, time=DAY, guarantee=True)
    job = island.submit("u2", gpus=4, time=2 * DAY)
    assert losses(island, job) == {wide.id: EventKind.PROMISE_BROKEN}


def test_an_urgent_job_gets_the_whole_nodes_that_it_names():
    island = servers(3, Sharing.WHOLE_NODE)
    island.submit(on=["n1"], time=DAY)
    there = island.submit(on=["n2"], time=DAY)
    assert losses(island, island.submit(on=["n2"], time=100)) == {there.id: EventKind.REQUEUED}


def test_an_urgent_job_does_not_end_a_running_reservation():
    island = servers(1)
    island.reserve(gpus=4, time=HOUR)
    with pytest.raises(Refused, match="would not fit even if"):
        losses(island, island.submit(gpus=1, time=100))


def test_the_owner_cannot_enlarge_a_job_that_was_made_urgent():
    island = servers(1)
    victim, job = island.submit(gpus=4, time=DAY), island.submit("u2", gpus=1, time=100)
    island.do(Expedite(job.id, "root", frozenset({victim.id})))
    island.alter(job, name="renamed")
    with pytest.raises(Refused, match=f"root has made {job.id} urgent as it is"):
        island.alter(job, gpus=4, time=DAY)


def test_refusals_name_an_element_as_listings_do():
    island = servers(1)
    running, waiting, urgent = island.submit(gpus=4, time=DAY, array=Array((1, 2, 3)))
    with pytest.raises(Refused, match="1_1 has started"):
        losses(island, running)
    with pytest.raises(Refused, match=r"since 1_1.* would lose too"):
        island.do(Expedite(urgent.id, "root", frozenset({waiting.id})))


def why(island, job):
    text = island.why(job).text
    island.complete()
    return text


def test_why_explains_preemption():
    island = servers(1)
    running, waiting = low(island, 4), low(island)
    assert "in the class low, and is preempted if" in why(island, running)
    assert "used by other preemptible work: job 1 of u1" in why(island, waiting)
    job = island.submit(gpus=4, time=HOUR)
    assert "for job 1 of u1 to make way" in why(island, job)
    assert f"first has room for 1d at {stamp(HOUR + 31)}" in why(island, waiting)


def test_why_explains_quotas():
    island = servers(quotas=QUOTAS)
    jobs = sweep(island, "a", 9) + sweep(island, "a", 1, guarantee=True)
    assert "It runs beyond its quota" in why(island, jobs[7])
    assert "because account a owns 4 GPUs" in why(island, jobs[8])
    assert "it borrows that, and is preemptible" in why(island, jobs[8])
    assert "It does not borrow" in why(island, jobs[9])


def test_why_names_the_limit_or_the_parent_that_a_preemptible_job_waits_for():
    island = servers(limits=(Limit(user="*", qos="low", max_gpus=4),))
    running = low(island, 4)
    low(island, None)
    assert "the limit max_gpus = 4. That is used by job 1 of u1." in why(island, low(island))
    child = low(island, user="u2", after=[running.id])
    assert "It waits for job 1 of u1 to end." in why(island, child)


def test_why_does_not_blame_a_job_without_gpus_for_a_quota_of_gpus():
    island = servers(quotas=QUOTAS)
    sweep(island, "a", 1, gpus=None)
    *_, waiting = sweep(island, "a", 3, gpus=4, cpus_per_task=1, memory_mib=100)
    assert "That is used by job 2 of a." in why(island, waiting)


def test_a_job_hears_that_its_parent_has_no_certain_end_because_it_borrows():
    island = servers(quotas=QUOTAS)
    *_, borrower = island.submit("a", Array((1, 2)), account="a", gpus=4, time=DAY)
    (child,) = sweep(island, "a", 1, after=[borrower.id])
    assert child.reason == "it waits for 1_2, which may be preempted"
    assert "before then" not in why(island, child)


def test_why_explains_classes_fair_share_and_urgency():
    island = servers(1)
    planning = replace(island.island.planning, guaranteed_per_user=0, policy="fairshare")
    island.restart(replace(island.island, planning=planning))
    island.submit(gpus=4, time=HOUR)
    job, other = island.submit(gpus=4, time=HOUR), island.submit("u2", gpus=4, time=HOUR)
    assert "By fair share, user u1 has rank 2" in why(island, job)
    island.submit("boss", gpus=4, time=HOUR, qos="high")
    assert "4 goes first: its class high has priority 10." in why(island, other)
    island.do(Expedite(job.id, "root", frozenset({1})))
    assert "root has made it urgent." in why(island, job)
    assert "root has made 2 urgent." in why(island, Job(island, 4))


def test_a_job_that_can_only_be_preemptible_cannot_be_altered_to_ask_for_a_promise():
    island = servers(quotas=QUOTAS)
    island.submit(gpus=4, time=DAY, account="b")
    island.submit(gpus=4, time=DAY, account="a")
    too_large = island.submit(gpus=8, time=HOUR, account="a")
    for job, refusal in (too_large, "Only a batch job"), (low(island), "preemptible"):
        with pytest.raises(Refused, match=refusal):
            island.alter(job, guarantee=True)


def test_a_job_is_made_urgent_in_the_cycle_in_which_another_gives_up_its_nodes():
    island = servers(sharing=Sharing.WHOLE_NODE)
    victim = island.submit(on={"n1"}, time=DAY)
    island.submit(on={"n2"}, time=DAY)
    held = island.submit("u2", on={"n1"}, time=HOUR)
    job = island.submit("u3", on={"n1"}, time=2 * DAY)
    decisions = island.cycle(Hold(held.id), Expedite(job.id, "root", frozenset({victim.id})))
    assert decisions.answers == [held.id, job.id]
    assert stopped(island) == [victim.id]


def test_an_urgent_element_is_free_of_the_quota_and_its_siblings_are_not():
    island = servers(quotas=QUOTAS)
    island.submit(array=Array((0, 1, 2, 3)), gpus=4, time=HOUR, account="a", guarantee=True)
    plan = island.engine.plan
    jobs = list(plan.waiting)
    jobs[1].current.urgent_by = "root"
    for job in jobs:
        plan.queries.forget(job, True)
    has_quota = [any(meter.is_quota for meter in query_of(plan, job).meters) for job in jobs]
    assert has_quota == [True, False, True]


@pytest.mark.parametrize("at", [0, HOUR - 10])
def test_no_job_borrows_what_an_owner_is_planned_to_need_before_it_ends(at):
    island = servers(quotas=QUOTAS)
    island.submit(gpus=2, time=HOUR - GRACE, account="a")
    island.submit("u2", gpus=4, time=DAY, account="b")
    owners = island.submit(gpus=4, time=HOUR, account="a")
    island.run_until(at)
    borrower = island.submit("u2", gpus=2, time=5 * HOUR, account="b")
    island.run_until(HOUR + GRACE)
    assert owners.started is not None
    assert (borrower.attempt, stopped(island)) == (0, [])


def test_a_job_that_has_lost_a_node_borrows_again_for_its_whole_size():
    island = servers(quotas=QUOTAS)
    job = island.submit(nodes=2, gpus_per_node=4, time=HOUR, account="a", requeue=1)
    island.do(NodesDown(("n2",), "it is silent"))
    island.finish(job, exit_code=143, stopped=True)
    island.do(NodesUp(("n2",)))
    assert (job.state, job.attempt) == (State.RUNNING, 2)
