"""Deployments, agreements and the site's policy."""

from dataclasses import replace

import pytest

from ccs.engine.events import Cancel, Extend, Finished, NodesDown, NodesUp, Outcome, Resume, Submit
from ccs.model.errors import Denied, Refused
from ccs.model.machine import Deployment, Island, Limit, Node, Partition, Sharing
from ccs.model.states import State
from ccs.model.terms import Array, Dimension, Kind, Range, Terms
from tests.engine.rig import Rig, whole_nodes, with_options

DEPLOYMENTS = (Deployment("kept", "setup", 20), Deployment("undone", "setup", 20, "restore", 5))


def site(*limits, **planning):
    island = whole_nodes(**planning)
    return Rig(replace(island, limits=limits, licences={"matlab": 2}, deployments=DEPLOYMENTS))


def scripts_end(island, **how):
    chores = [attempt for attempt in island.agents if attempt.chore]
    island.cycle(*(Finished(id, number, chore=chore, **how) for id, number, chore in chores))


def test_the_plan_has_the_time_to_deploy_and_to_restore():
    island = site()
    job = island.submit(nodes=4, time=100, deploy="undone")
    behind = island.submit(time=10)
    assert (job.window, job.shown_state, behind.start) == ((20, 120), State.PLANNED, 125)
    island.now = 12
    scripts_end(island)
    assert (job.window, job.shown_state) == ((12, 112), State.RUNNING)
    island.finish(job, at=50)
    assert (behind.state, behind.start) == (State.PLANNED, 55)
    scripts_end(island)
    assert (job.state, job.window, behind.started) == (State.COMPLETED, (12, 50), 50)


def test_nodes_that_are_ready_are_preferred_and_need_no_script():
    island = site()
    island.submit(on=["n3"], time=10, deploy="kept")
    island.run_until(100)
    job = island.submit(time=10, deploy="kept")
    assert (job.nodes, job.shown_state, job.started) == (["n3"], State.RUNNING, 100)


@pytest.mark.parametrize("kind", Kind)
def test_a_setup_waits_until_the_background_job_on_its_node_is_gone(kind):
    island = site()
    background = island.submit(nodes=4, time=3600, background=True)
    island.submit(on=["n3"], time=10, deploy="undone", kind=kind)
    island.restart()
    assert [attempt.chore for attempt in island.agents] == [""]
    island.finish(background)
    assert [attempt.chore for attempt in island.agents] == ["setup-n3"]


def test_nodes_are_not_restored_under_a_background_job_that_kept_the_setup_from_beginning():
    island = site()
    island.submit(nodes=4, time=3600, background=True)
    job = island.submit(time=10, deploy="undone")
    island.do(Cancel(job.id))
    assert (job.state, [attempt.chore for attempt in island.agents]) == (State.CANCELLED, [""])


def test_a_failed_deployment_takes_the_node_out_and_finds_another():
    island = site()
    job = island.submit(time=10, deploy="kept")
    scripts_end(island, exit_code=1)
    island.do(NodesUp(("n1",)))
    assert (job.nodes, island.engine.plan.down) == (["n2"], {"n1"})
    island.do(Resume(("n1",)))
    assert not island.engine.plan.down


def test_a_deadline_is_admitted_only_if_it_can_be_promised(plain):
    plain.submit(nodes=4, time=100)
    with pytest.raises(Refused, match="the soonest is 1970-01-01T00:02:30Z"):
        plain.submit(time=50, deadline=149)
    assert plain.submit(time=50, deadline=150).promise == 100


def test_an_agreement_has_a_lost_node_replaced(island):
    island.submit(nodes=2, time=100, deadline=100)
    island.do(NodesDown(("n2",), "lost"))
    assert (island.updates[-1].nodes, island.stops) == (["n1", "n3"], [])


def test_spare_nodes_and_time_let_an_agreement_run_again_on_a_full_island(island):
    job = island.submit(nodes=3, time=100, deadline=150, spare_nodes=1, spare_time=50)
    island.submit(nodes=3, time=1000)
    assert island.starts[0].nodes == ["n1", "n2", "n3"]
    island.now = 40
    island.do(NodesDown(("n1",), "lost"))
    island.finish(job)  # Its other nodes confirm that it is gone.
    island.run_until(150)
    assert (job.state, job.attempt, job.window) == (State.COMPLETED, 2, (40, 140))
    assert job.story[-1].endswith("was met.")


def test_an_agreement_that_cannot_be_kept_ends_as_violated_with_the_cause(island):
    job = island.submit(time=100, deadline=120)
    island.now = 40
    island.do(NodesDown(("n1",), "lost"))
    assert job.state is State.FAILED
    assert "was violated: n1 went down, and too little time" in job.story[-1]


def test_more_than_a_limit_is_refused_at_once_and_by_name():
    island = site(Limit(user="*", max_cpus=4))
    with pytest.raises(Refused, match="It asks for 8, but user u1 has the limit max_cpus = 4"):
        island.submit(nodes=4)


def test_a_limit_on_resources_is_part_of_the_plan():
    island = site(Limit(user="*", max_nodes=2))
    wide = island.submit(nodes=1, range=Range(Dimension.NODES), time=10)
    second, other = island.submit(time=10), island.submit("u2", time=10)
    assert (wide.size.nodes, second.start, other.start) == (2, 10, 0)
    assert island.why(second).text.endswith("max_nodes = 2. That is used by job 1 of u1.")


@pytest.mark.parametrize(
    ("limit", "options"),
    [
        ({"max_waiting": 1}, {}),
        ({"max_interactive": 1}, {"interactive": True}),
        ({"max_reservations": 1}, {"at": 9000}),
        ({"max_promised_cpu_hours": 3}, {"guarantee": True}),
    ],
)
def test_a_count_is_limited_at_submit(limit, options):
    island = site(Limit(account="lab", **limit))
    island.submit(nodes=4, time=100)
    island.submit("u1", account="lab", time=3600, **options)
    with pytest.raises(Refused, match=f"Account lab has the limit {next(iter(limit))}"):
        island.submit("u2", account="lab", time=3600, **options)
    island.submit("u2", account="other", time=3600, **options)


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ({"min_notice": 600}, "must give 10m of notice"),
        ({"max_reservation_cpus": 2}, "max_reservation_cpus = 2"),
        ({"max_time": 60}, "allows --time 1m at most"),
    ],
)
def test_a_reservation_is_no_way_to_jump_the_line(limit, cause):
    with pytest.raises(Refused, match=cause):
        site(Limit(user="*", **limit)).reserve(nodes=2, time=100, at=10)


def test_automatic_promises_stop_at_the_limit():
    island = site(Limit(user="u1", max_promised_cpu_hours=4))
    island.submit("u2", nodes=4, time=10)
    jobs = island.submit(time=3600, array=Array((1, 2, 3)))
    assert [job.promise for job in jobs] == [10, 10, None]


def test_licences_are_planned_like_nodes():
    island = site()
    jobs = [island.submit(time=10, licences=[("matlab", 1)]) for _ in range(3)]
    assert [job.start for job in jobs] == [0, 0, 10]
    assert island.why(jobs[2]).blockers == (jobs[0].id, jobs[1].id)


def test_partitions_overlap_and_priorities_order_them():
    island = whole_nodes(guaranteed_per_user=0)
    debug = Partition("debug", Sharing.WHOLE_NODE, priority=10, within="main")
    nodes = (*island.nodes[:3], replace(island.nodes[3], also_in=frozenset({"debug"})))
    island = Rig(replace(island, partitions=(*island.partitions, debug), nodes=nodes))
    island.submit(nodes=4, time=10)
    wide = island.submit(nodes=4, time=10)
    quick = island.submit(time=5, partition="debug")
    assert (quick.start, wide.start) == (10, 15)
    island.alter(wide, priority=11)
    island.run_until(20)
    assert (wide.started, quick.nodes) == (10, ["n4"])


@pytest.mark.parametrize(("half_lives", "first"), [(0, "light"), (20, "heavy")])
def test_fair_share_forgets_old_use(half_lives, first):
    island = site(policy="fairshare", guaranteed_per_user=0)
    island.submit("heavy", nodes=4, time=10_000)
    island.run_until(10_000 + half_lives * 7 * 86400)
    island.submit("light", nodes=4, time=10)
    jobs = [island.submit(user, nodes=4, time=10) for user in ("heavy", "light")]
    assert min(jobs, key=lambda job: job.start).user == first


def test_dynp_keeps_the_order_that_does_best():
    island = site(policy="dynp", guaranteed_per_user=0)
    island.submit(nodes=4, time=10)
    long, short = island.submit(nodes=4, time=100), island.submit(nodes=4, time=5)
    assert (short.start, long.start) == (10, 15)


def test_a_series_is_booked_whole_and_is_for_those_on_its_list(island):
    weekly = Array((1, 2), starts=(100, 700))
    island.reserve(nodes=1, time=10, at=700)
    with pytest.raises(Refused):
        island.reserve(nodes=4, time=50, at=100, array=weekly)
    series = island.reserve(nodes=3, time=50, at=100, users=["u2"], array=weekly)
    assert island.submit("u2", time=10, inside=series[0].array_id).start == 100
    with pytest.raises(Refused, match="is not for u3"):
        island.submit("u3", time=10, inside=series[1].id)


def test_maintenance_takes_the_first_free_time_and_keeps_it(island):
    job = island.submit(nodes=4, time=100)
    window = island.reserve(on=["n1"], time=50, maintenance=True)
    island.finish(job, at=10)
    island.run_until(110)
    island.do(NodesDown(("n1",), "silent"))
    assert (window.started, window.nodes, island.engine.plan.down) == (100, ["n1"], set())
    island.run_until(150)
    assert island.engine.plan.down == {"n1"}


def test_forced_maintenance_first_shows_who_would_lose(island):
    running = island.submit(nodes=2, time=100)
    promised = island.submit(nodes=4, time=20)
    untouched = island.submit(nodes=1, time=30)
    terms = with_options(Terms(kind=Kind.RESERVATION), on=["n1"], at=60, time=50, maintenance=True)
    event = Submit("u1", terms, force=True)
    assert [note.request_id for note in island.engine.rehearse(event)] == [running.id, promised.id]
    assert (running.window, promised.promise) == ((0, 100), 100)
    island.do(event)
    assert (running.window, promised.promise, untouched.window) == ((0, 60), 110, (0, 30))


def test_a_priority_moves_into_the_gap_that_a_later_lift_leaves(island):
    first = island.submit(nodes=4, time=60)
    island.submit(nodes=4, time=60)
    urgent = island.submit(nodes=4, time=60, priority=10)
    island.finish(first, at=10)
    assert urgent.start == 70


def test_neither_a_range_nor_an_extension_gets_round_the_promised_hours():
    island = site(Limit(user="*", max_promised_cpu_hours=4))
    with pytest.raises(Refused, match="would make 8"):
        island.submit(nodes=1, range=Range(Dimension.NODES), time=3600, guarantee=True)
    reservation = island.reserve(nodes=1, time=3600)
    with pytest.raises(Refused, match="2h at most: user u1 has the limit"):
        island.do(Extend(reservation.id, 7201))


def test_a_reservation_without_a_time_gives_notice_too():
    island = site(Limit(user="*", min_notice=600))
    assert island.reserve(nodes=1, time=100).start == 600


def test_an_agreement_that_maintenance_cuts_short_runs_again(island):
    job = island.submit(nodes=4, time=100, deadline=1000)
    terms = with_options(Terms(kind=Kind.RESERVATION), on=["n1"], at=60, time=50, maintenance=True)
    island.do(Submit("u1", terms, force=True))
    island.finish(job, at=60, outcome=Outcome.TIMED_OUT)
    island.run_until(1000)
    assert (job.window, job.story[-1].endswith("was met.")) == ((110, 210), True)


def test_an_agreement_that_never_ran_is_not_met(island):
    parent = island.submit(time=100, deadline=120)
    child = island.submit(time=10, deadline=500, after=[parent.id])
    other = island.submit(time=10, deadline=500, not_before=200)
    island.now = 40
    island.do(NodesDown(("n1",), "lost"))
    island.do(Cancel(other.id))
    assert "was violated: n1 went down" in child.story[-1]
    assert other.story[-1].endswith("was withdrawn.")


def test_a_partition_with_an_access_list_is_only_for_those_on_it():
    closed = Partition("gpu", users=frozenset({"u2"}), accounts=frozenset({"physics"}))
    nodes = (Node("g1", "gpu", 2, 8), Node("n1", "main", 2, 8))
    island = Rig(Island("test", (closed, Partition("main")), nodes))
    assert island.submit().nodes == ["n1"]
    assert island.submit(user="u2").nodes == island.submit(account="physics").nodes == ["g1"]
    for where in ({"partition": "gpu"}, {"on": ["g1"]}):
        with pytest.raises(Denied, match="only for u2 and account physics"):
            island.submit(**where)
    with pytest.raises(Denied):
        island.alter(island.submit(hold=True), partition="gpu")


def test_an_island_without_nodes_says_so():
    with pytest.raises(Refused, match="no nodes yet"):
        Rig(Island("test", (Partition("main"),), ())).submit()


def test_no_script_is_ordered_for_a_node_that_is_lost_in_the_same_cycle():
    island = site()
    job = island.submit(nodes=2, time=10, deploy="undone")
    scripts_end(island)
    decisions = island.cycle(Finished(job.id, 1, Outcome.UNFIT), NodesDown(("n1",), "silent"))
    assert [script.node for script in decisions.deploy_scripts] == ["n2"]
