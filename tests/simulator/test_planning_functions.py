"""Each planning function, in a story that can be followed by hand."""

import itertools
from dataclasses import asdict, replace

import pytest

from ccs.model.machine import Island, Limit, Node, Partition, Sharing
from ccs.simulator.machine import island_for
from ccs.simulator.planning import Planner
from ccs.simulator.replay import replay
from ccs.simulator.scenario import SHARES, Arrival, Evicted, NodeEvent, PlanningFunction, Scenario
from ccs.simulator.synthetic import synthetic
from ccs.simulator.trace import Trace
from ccs.simulator.workload import Remarks
from tests.simulator.stories import job, replayed, starts, whole_nodes, workload


def play(*jobs, failures=(), **what_ifs):
    """On 4 processors. A job with a wish comes as a pair."""
    wishes, jobs = zip(*(j if len(j) == 2 else ("ordinary", j) for j in jobs), strict=True)
    scenario, trace = Scenario(processors=4, **what_ifs), Trace(workload(*jobs).jobs, Remarks())
    arrivals = (
        Arrival(j.submit, at, j, PlanningFunction(wishes[at])) for at, j in enumerate(trace.jobs)
    )
    replay(arrivals, failures, Planner(island_for(scenario, None), scenario, trace), check=True)
    assert trace.broken_promises == 0 or failures
    return trace


def segments(trace, position):
    """Start, end, CPUs and the work that was kept."""
    return [segment[1:] for segment in trace.segments() if segment.position == position]


def counts(trace):
    return {name: number for name, number in asdict(trace.counts).items() if number}


def test_a_diffuse_job_runs_faster_on_a_wider_slot_but_does_no_more_work():
    trace = play(("diffuse", job(0, 80, 2, estimate=160)), efficiency=0.8)
    assert segments(trace, 0) == [(0, 50, 4, 160)]


def test_a_diffuse_job_goes_narrow_when_that_ends_sooner():
    trace = play(job(0, 1000, 3), ("diffuse", job(1, 100, 2)), efficiency=1)
    assert segments(trace, 1) == [(1, 201, 1, 200)]


def test_a_restartable_job_fills_a_gap_and_pays_for_its_checkpoint():
    jobs = job(0, 100, 3), job(0, 50, 4), ("restartable", job(0, 200, 1))
    trace = play(*jobs, min_slice=50, checkpoint=10)
    assert segments(trace, 2) == [(0, 100, 1, 90), (150, 260, 1, 110)]
    assert [served.wait for served in trace] == [0, 100, 50]


@pytest.mark.parametrize(
    ("evicted", "expected"),
    [
        (Evicted.RESTART, [(0, 60, 2, 0), (90, 190, 2, 200)]),
        (Evicted.RESUME, [(0, 60, 2, 100), (90, 140, 2, 100)]),
    ],
)
def test_a_background_job_delays_nobody_and_only_checkpointed_work_counts(evicted, expected):
    what_ifs = {"background": 1, "evicted": evicted, "min_slice": 20, "checkpoint": 10}
    trace = play(("background", job(0, 100, 2)), job(60, 30, 4), **what_ifs)
    assert (segments(trace, 0), segments(trace, 1)) == (expected, [(60, 90, 4, 120)])
    assert trace.counts.evictions == 1


def test_lost_work_counts_as_occupancy_and_not_as_utilisation():
    log = workload(job(0, 100, 4), job(60, 40, 4))
    wanted = [PlanningFunction.BACKGROUND, PlanningFunction.ORDINARY]
    scenarios = (Scenario(processors=4, background=0.5, seed=seed) for seed in range(100))
    seed = next(s.seed for s in scenarios if list(itertools.islice(s.wishes(), 2)) == wanted)
    figures = replayed(log, background=0.5, seed=seed).figures
    assert (figures.utilisation, figures.occupancy, figures.lost_cpu_seconds) == (0.7, 1, 240)
    waits = {kind: service.mean_wait for kind, service in figures.by_kind.items()}
    assert waits == {"background": 100, "ordinary": 0}


def test_a_job_that_underestimates_is_extended_while_no_promise_suffers():
    alone = play(("extending", job(0, 400, 4)))
    assert (segments(alone, 0), counts(alone)) == ([(0, 400, 4, 1600)], {"extensions": 2})
    pressed = play(("extending", job(0, 400, 4)), job(1, 10, 4, user="other"))
    assert segments(pressed, 0) == [(0, 200, 4, 0), (210, 610, 4, 1600)]
    assert counts(pressed) == {"timeouts": 1}


@pytest.mark.parametrize(
    ("confirmed", "start", "count"), [(1, 50, "holds_confirmed"), (0, 100, "holds_lapsed")]
)
def test_a_hold_is_confirmed_or_lapses_and_is_asked_for_again(confirmed, start, count):
    trace = play(("tentative", job(0, 10, 4)), hold=100, confirmed=confirmed)
    assert (segments(trace, 0), counts(trace)) == ([(start, start + 10, 4, 40)], {count: 1})


def test_nodes_that_are_given_back_are_used_at_once():
    trace = play(("shrinking", job(0, 100, 4)), job(1, 10, 2))
    assert segments(trace, 0) == [(0, 50, 4, 200), (50, 100, 2, 100)]
    assert (segments(trace, 1), counts(trace)) == ([(50, 60, 2, 20)], {"nodes_returned": 2})


def test_nodes_are_deployed_before_a_job_and_restored_after_it():
    trace = play(("deploying", job(0, 100, 3)), job(1, 10, 4), deploy_time=20)
    assert ([served.start for served in trace], trace.told[0]) == ([20, 140], 20)
    assert counts(trace) == {"nodes_deployed": 3}


def test_an_agreement_that_cannot_be_promised_is_refused_and_the_job_runs_without():
    trace = play(job(0, 100, 4), ("deadline", job(1, 50, 4)), ("deadline", job(2, 10, 4)))
    assert [served.end for served in trace] == [100, 150, 160]
    assert counts(trace) == {"agreements_admitted": 1, "agreements_met": 1, "agreements_refused": 1}


@pytest.mark.parametrize(
    ("cpus", "slack", "end", "outcome"),
    [(2, 1, 100, "met"), (4, 2, 160, "met"), (4, 1.5, 160, "violated")],
    ids=["its node is replaced", "it runs again in time", "it runs again too late"],
)
def test_an_agreement_under_a_node_failure(cpus, slack, end, outcome):
    failure = [NodeEvent(40, 1, down=True), NodeEvent(60, 1, down=False)]
    trace = play(("deadline", job(0, 100, cpus)), failures=failure, slack=slack)
    assert trace.end == end
    assert counts(trace) == {"agreements_admitted": 1, f"agreements_{outcome}": 1}


def test_limits_and_licences_come_with_the_island():
    log = workload(job(0, 10, 2), job(0, 10, 2), job(0, 10, 2, user="v"), job(0, 10, 3))
    limited = replayed(log, island=replace(whole_nodes(8), limits=(Limit("*", max_cpus=2),)))
    assert starts(limited) == [0, 10, 0]
    assert "max_cpus = 2" in str(*limited.remarks)
    licensed = replace(whole_nodes(9), licences={"matlab": 2})
    assert starts(replayed(log, island=licensed, licensed=1)) == [0, 0, 10, 10]


def test_a_partition_with_priority_goes_first():
    main = Partition("main", Sharing.WHOLE_NODE)
    urgent = replace(main, name="urgent", priority=1, within="main")
    island = Island("", (main, urgent), (Node("n", "main", 1, 1, also_in=frozenset({"urgent"})),))
    log = workload(job(0, 10, 1), job(1, 10, 1), job(2, 10, 1)._replace(partition="urgent"))
    assert starts(replayed(log, island=island, guaranteed_per_user=0)) == [0, 20, 10]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("fcfs", [100, 190, 240]), ("fairshare", [150, 100, 240]), ("dynp", [160, 110, 100])],
)
def test_policies_that_look_at_usage_and_at_the_plan(policy, expected):
    log = workload(job(0, 100, 4), job(1, 90, 4), job(2, 50, 4, user="v"), job(3, 10, 4))
    assert starts(replayed(log, policy=policy, guaranteed_per_user=0))[1:] == expected


@pytest.mark.parametrize("wish", ["diffuse", "tentative", "deadline"])
def test_a_replay_without_the_mapper_gives_the_same_schedule(wish):
    log = synthetic(80, 16)
    named, nameless = (replayed(log, check=check, **{wish: 0.4}) for check in (True, False))
    assert list(named.trace.segments()) == list(nameless.trace.segments())
    assert named.figures.broken_promises == 0


@pytest.mark.parametrize("evicted", list(Evicted))
def test_with_all_wishes_and_failures_the_work_that_is_kept_is_the_logs(evicted):
    log, island = synthetic(200, 16), replace(whole_nodes(16), licences={"matlab": 1})
    shares = {wish: 0.09 for wish in SHARES if wish != "shrinking"}
    result = replayed(log, island=island, evicted=evicted, fail_every=10_000, **shares)
    kept = sum(segment.work for segment in result.trace.segments())
    assert kept == sum(job.cpus * job.run for job in log.jobs)
    assert result.figures.by_kind.keys() == {"ordinary", *shares}
