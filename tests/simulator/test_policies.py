"""What `balanced` and the forecasts come to over a whole log."""

from dataclasses import replace
from random import Random

import pytest

from ccs.simulator.logs.reading import read_log
from ccs.simulator.recommendation import recommend
from ccs.simulator.synthetic import synthetic
from ccs.simulator.workload import Jobs
from tests.needs import real_data
from tests.simulator.stories import job, replayed, spot_checked, starts, workload

LOG = synthetic(500, 32)


@pytest.fixture(scope="module")
def results():
    return {name: replayed(LOG, policy=name, check=False) for name in ("fcfs", "balanced")}


@pytest.mark.parametrize(("policy", "quota"), [("balanced", 16), ("balanced-fairshare", 2)])
def test_like_jobs_of_one_user_start_in_their_order(policy, quota):
    random, jobs = Random(1), [job(0, 1, 1)]
    for _ in range(600):
        cpus, limit = random.choice([(1, 200), (2, 100), (3, 300), (5, 60), (8, 100)])
        submit = jobs[-1].submit + random.randint(0, 70)
        jobs.append(job(submit, random.randint(1, limit), cpus, limit, random.choice("ab")))
    log = workload(*jobs, processors=8)
    result = replayed(log, policy=policy, guaranteed_per_user=quota, check=False)
    likes = {}
    for served in result.trace:
        likes.setdefault((served.job.user, served.job.cpus), []).append(served.start)
    assert all(starts == sorted(starts) for starts in likes.values())


def test_only_the_past_informs_a_forecast(results):
    whole = results["balanced"].trace
    now = LOG.jobs[400].submit
    jobs = [it._replace(run=it.estimate) if end > now else it for it, _, end, _ in whole]
    other = replayed(replace(LOG, jobs=Jobs(jobs[:401])), policy="balanced", check=False)
    assert starts(other) != starts(results["balanced"])[:401]
    assert other.trace.expected == whole.expected[:401]


def test_the_expected_start_is_nearer_than_the_planned_one(results):
    for result in results.values():
        figures = result.figures
        assert figures.expected_start_error < results["fcfs"].figures.planned_start_error / 2
        assert figures.broken_promises == 0


def test_a_policy_is_recommended_for_a_clear_gain_that_starves_nobody(results):
    base = results["fcfs"].figures

    def choice(wait, longest, jobs=base.jobs):
        other = replace(base, mean_wait=base.mean_wait * wait, max_wait=base.max_wait * longest)
        return recommend({"old": replace(base, jobs=jobs), "new": other}, "old").policy

    assert choice(0.6, 1.1) == "new"
    assert choice(0.95, 1) == choice(0.1, 3) == choice(0.6, 1, jobs=50) == "old"


def test_a_recommendation_counts_the_error_of_the_planned_start(results):
    base = results["fcfs"].figures

    def advice(wait, error, error_now=base.planned_start_error):
        other = replace(base, mean_wait=base.mean_wait * wait, planned_start_error=error)
        return recommend({"old": replace(base, planned_start_error=error_now), "new": other}, "old")

    assert advice(0.6, 3 * base.planned_start_error).policy == "old"
    assert "off by 10.0m" in advice(1, 600).reason
    assert advice(0.6, base.mean_wait / 20, error_now=0).policy == "new"


@pytest.mark.slow
def test_balanced_waits_less_than_easy_on_a_real_log():
    (path,) = real_data("logs/swf").glob("SDSC-BLUE-*")
    log = read_log([str(path)], 8_000)
    easy = replayed(log, "easy").figures
    ours = spot_checked(log, policy="balanced").figures
    assert ours.mean_wait < 0.85 * easy.mean_wait
    assert ours.mean_bounded_slowdown < 0.7 * easy.mean_bounded_slowdown
    assert 0.75 < ours.expected_range_coverage < 0.85
    assert ours.broken_promises == 0
