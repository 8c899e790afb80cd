from dataclasses import replace
from random import Random

import pytest

from ccs.engine.events import Cancel, Finished, Outcome
from ccs.forecast.calibration import Calibration
from ccs.forecast.limit_advice import shorter_limits
from ccs.forecast.run_times import RunTimes
from ccs.model.finished_run import FinishedRun, run_of
from ccs.model.machine import Gpu, Limit, Node
from ccs.model.slot import Size
from ccs.model.terms import Array
from ccs.model.time import DAY, HOUR, MINUTE
from ccs.simulator.forecasts import Forecasts
from tests.engine.rig import Rig, island_of, past, whole_nodes

ONE = Size(1, 2, 2048)


def expected(island, *jobs, runs=None):
    """Unless `runs` say otherwise, jobs use a tenth of their limits."""
    forecasts = Forecasts(island.engine.plan)
    for run in past(100, limit=1000) if runs is None else runs:
        forecasts.forecaster.run_times.learn(run)
    requests = [island.engine.plan.requests[job.id] for job in jobs]
    return list(forecasts.tell(requests, island.now).values())


def test_jobs_are_expected_when_those_before_them_usually_end():
    island = Rig(whole_nodes())
    _, second, third = (island.submit(nodes=4, time=1000) for _ in range(3))
    forecasts = expected(island, second, third)
    assert [(it.start, it.end) for it in forecasts] == [(100, 200), (200, 300)]
    assert all(0 <= it.earliest < it.start < it.latest for it in forecasts)
    assert (second.start, third.start) == (1000, 2000)


def test_with_no_history_the_plan_is_the_forecast_and_the_promise_bounds_the_range():
    island = Rig(whole_nodes())
    _, job = (island.submit(nodes=4, time=1000) for _ in range(2))
    (forecast,) = expected(island, job, runs=[])
    assert (forecast.start, forecast.end, forecast.latest) == (1000, 2000, 1000)


def test_a_job_is_not_expected_in_a_gap_that_its_limit_does_not_fit():
    island = Rig(whole_nodes())
    island.submit(nodes=4, time=1000)
    island.reserve(nodes=4, time=500, at=1000)
    fits, too_long = (island.submit(time=time) for time in (800, 1000))
    assert [it.start for it in expected(island, fits, too_long)] == [100, 1500]


def test_conditions_bind_a_forecast_too():
    island = Rig(whole_nodes())
    parent = island.submit(time=1000)
    jobs = [
        island.submit(time=1000, after=[parent.id]),
        island.submit(time=1000, not_before=700),
        island.submit(time=1000, at=5000),
        island.submit(time=1000, array=Array((1, 2, 3), 1))[2],
    ]
    forecasts = expected(island, *jobs)
    assert [it.start for it in forecasts] == [100, 700, 5000, 200]
    assert forecasts[2].earliest == forecasts[2].latest == 5000


def test_jobs_that_share_a_node_count_as_one_node_under_a_limit():
    nodes = [Node(f"n{number}", "main", 4, 4096) for number in range(3)]
    island = Rig(island_of(nodes, site={"limits": (Limit(user="*", max_nodes=1),)}))
    jobs = [island.submit(cpus_per_task=2, time=1000) for _ in range(6)]
    assert [it.start for it in expected(island, *jobs[2:])] == [100, 100, 200, 200]


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_resource_of_the_site_binds_a_forecast(is_inside):
    nodes = [Node(f"n{n}", "main", 8, 8192, resources=(("scratch", n),)) for n in (100, 50)]
    island = Rig(island_of(nodes))
    reservation = is_inside and island.reserve(tasks=8, time=9000, resources={("scratch", 100)})
    terms = {"resources": {("scratch", 60)}, "inside": reservation.id if reservation else None}
    jobs = [island.submit(time=1000, **terms) for _ in range(3)]
    assert [it.start for it in expected(island, *jobs[1:])] == [100, 200]


def test_behind_a_deep_backlog_a_job_gains_as_much_as_those_before_it():
    island = Rig(whole_nodes())
    last = island.submit(nodes=4, time=1000, array=Array(tuple(range(1500))))[-1]
    assert expected(island, last)[0].start == last.start // 10


def test_a_run_time_comes_from_the_most_similar_jobs_that_got_this_far():
    times, run = RunTimes(), FinishedRun("ada", ONE, 1000, 10)
    for each in run._replace(ran=400), run, run._replace(size=Size(2), ran=700):
        times.learn(each)
    assert [times.expect("ada", ONE, 1000, elapsed) for elapsed in (0, 10, 400, 700)] == [
        205,
        550,
        850,
        1000,
    ]
    assert times.expect("new", ONE, 2000) == 2000
    for _ in range(17):
        times.learn(run._replace(user="bob", ran=370))
    assert times.expect("new", ONE, 2000) == 740
    assert times.expect("ada", ONE, 2) == 1


def test_a_cancelled_element_says_nothing_of_how_soon_the_rest_of_a_sweep_ends():
    island = Rig(island_of([Node("g1", "main", 32, 65536, (Gpu("a", 1024),) * 4)]))
    sweep = island.submit(gpus=1, time=2 * DAY, array=Array(tuple(range(12))))
    island.run_until(4 * MINUTE)
    island.do(Cancel(sweep[0].id))
    island.finish(sweep[0], exit_code=143, stopped=True)
    (forecast,) = expected(island, sweep[-1], runs=[run_of(sweep[0])])
    assert forecast.start == sweep[-1].start >= 4 * DAY


@pytest.mark.parametrize(
    ("ending", "cut_short"),
    [
        ({}, False),
        ({"exit_code": 1}, False),
        ({"exit_code": 137, "failure": "memory"}, False),
        ({"exit_code": 126, "failure": "launch"}, True),
        ({"outcome": Outcome.LOST}, True),
        ({"outcome": Outcome.TIMED_OUT}, True),
        ({"outcome": Outcome.TIMED_OUT, "at": 100}, False),
    ],
)
def test_a_run_is_cut_short_unless_it_ends_by_itself_or_at_its_limit(ending, cut_short):
    island = Rig(whole_nodes())
    job = island.submit(time=100)
    island.finish(job, **{"at": 10} | ending)
    assert run_of(job).cut_short == cut_short


def prediction(*runs, running=()):
    """Each run is its length, or that and how it ended. The limit is 1000."""
    times = RunTimes()
    for ran, how in (it if isinstance(it, tuple) else (it, "completed") for it in runs):
        times.learn(FinishedRun("ada", ONE, 1000, ran, how == "completed", how == "cut short"))
    times.expect("ada", ONE, 1000)
    times.observe((("ada", ONE, 1000), elapsed) for elapsed in running)
    return times.expect("ada", ONE, 1000)


def test_one_run_only_halves_the_limit():
    assert [prediction(*[10] * number) for number in range(3)] == [1000, 505, 10]


def test_a_run_that_was_cut_short_or_still_goes_on_can_only_raise_a_prediction():
    assert prediction(*[(10, "cut short")] * 30) == 1000
    assert prediction(100, 100, (10, "cut short"), running=[10]) == 100
    assert prediction(100, 100, (200, "cut short")) == prediction(100, 100, running=[200]) == 400
    assert prediction(100, 100, 400, running=[300]) == 250


def test_a_crash_counts_only_once_crashing_is_the_rule():
    crash = 10, "failed"
    assert prediction(500, 500, crash) == prediction(500, crash, 500, crash) == 500
    assert prediction(crash, crash, crash) == 10


@pytest.mark.parametrize("terms", [{"on": ["n1"]}, {"features": ["big"]}, {"exclude": ["n2"]}])
def test_a_job_is_not_expected_before_the_nodes_that_it_can_use_are_free(terms):
    big = Node("n1", "main", 4, 4096, features=frozenset({"big"}))
    island = Rig(island_of([big, replace(big, name="n2", features=frozenset())]))
    island.submit(on=["n1"], cpus_per_task=4, time=5000)
    island.submit(time=100)
    job = island.submit(cpus_per_task=2, time=1000, **terms)
    assert expected(island, job)[0].start == 500


def test_behind_a_deep_backlog_a_dependant_is_not_expected_before_its_parent():
    island = Rig(whole_nodes())
    island.submit(nodes=4, time=1000, array=Array(tuple(range(1100))))
    parent = island.submit(time=1000, not_before=30 * DAY)
    child = island.submit(time=1000, after=[parent.id])
    assert expected(island, child)[0].start > 30 * DAY


@pytest.mark.parametrize("spread", [0.05, 1])
def test_the_range_comes_to_hold_four_waits_in_five(spread):
    random, calibration, hits = Random(1), Calibration(), 0
    for _ in range(2000):
        wait = random.randint(100, 10_000)
        low, high = calibration.range(wait, 3 * wait)
        waited = round(wait * random.lognormvariate(0, spread))
        hits += low <= waited <= high
        calibration.learn(wait, 3 * wait, waited)
    assert 0.77 < hits / 2000 < 0.85


def test_advice_names_a_round_limit_that_all_the_runs_would_have_kept():
    runs = [69 * MINUTE, *[HOUR] * 8]
    safe, tight = shorter_limits(runs, 12 * HOUR)
    assert str(safe) == "with --time 2h this starts now; your last 9 such jobs took under 1h10m"
    assert tight.limit == 90 * MINUTE
    assert shorter_limits(runs, 90 * MINUTE) == shorter_limits(runs[:2], 12 * HOUR) == []


def test_advice_leaves_a_job_of_seconds_a_minute_if_that_fits():
    assert [advice.limit for advice in shorter_limits([0, 1, 0], HOUR)] == [60, 3]


def test_jobs_that_failed_early_are_no_ground_for_advice():
    def grounds(*runs):
        times = RunTimes()
        for ran, completed in runs:
            times.learn(FinishedRun("ada", ONE, HOUR, ran, completed))
        return times.of_its_like("ada", ONE, HOUR)

    assert grounds(*[(2, False)] * 3) == []
    assert grounds((600, True), (2, False), (900, False)) == [900, 600]


def test_a_user_who_never_repeats_a_limit_forgets_only_their_own_oldest():
    times = RunTimes()
    times.learn(FinishedRun("bob", ONE, 60, 7))
    for limit in range(60, 1060):
        times.learn(FinishedRun("ada", ONE, limit, 10))
    known = [("bob", 60), ("ada", 60), ("ada", 1059)]
    assert [times.of_its_like(user, ONE, limit) for user, limit in known] == [[7], [], [10]]


def test_a_user_whose_turn_it_is_is_expected_before_the_shorter_jobs_of_a_sweep():
    runs = past(100, "heavy", limit=DAY) + past(200, "light", limit=DAY)
    island = Rig(whole_nodes(policy="balanced"), runs)
    sweep = island.submit("heavy", Array(tuple(range(30))), nodes=1, time=DAY)
    job = island.submit("light", nodes=1, time=DAY)
    (forecast,) = expected(island, job, runs=runs)
    island.now = 100
    island.cycle(*(Finished(it.id, 1) for it in sweep[:4]))
    assert forecast.start == job.started == 100
