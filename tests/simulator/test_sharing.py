"""Classes, quotas and accounts in a replay."""

from dataclasses import replace
from random import Random

import pytest

from ccs.model.account_tree import AccountNode
from ccs.model.machine import Limit, Qos, Quota
from ccs.simulator.scenario import Evicted
from ccs.simulator.synthetic import synthetic
from ccs.simulator.workload import Jobs
from tests.simulator.stories import job, replayed, starts, whole_nodes, workload

CLASSES = (Qos("high", priority=10), Qos("low", preemptible=True))
ISLAND = replace(whole_nodes(4), qos=CLASSES)


def test_a_logged_class_counts_only_where_the_island_declares_it():
    log = workload(job(0, 100, 4), job(1, 10, 4, qos="hihg"), job(2, 10, 4, qos="high"))
    result = replayed(log, island=ISLAND, guaranteed_per_user=0)
    assert starts(result) == [0, 110, 100]
    assert [remark.first for remark in result.remarks] == ["job 2: hihg"]
    assert starts(replayed(log, island=whole_nodes(4), guaranteed_per_user=0)) == [0, 100, 110]


def test_a_preemption_is_counted_with_the_work_that_it_costs():
    result = replayed(workload(job(0, 100, 2, qos="low"), job(60, 30, 4)), island=ISLAND)
    figures = result.figures
    assert starts(result) == [90, 60]
    assert (figures.counts.preemptions, figures.lost_cpu_seconds) == (1, 120)
    assert (figures.counts.evictions, figures.lost_attempts) == (0, 0)
    assert figures.expected_start_error == 0  # It started when it was told that it would.


def test_an_account_gets_back_what_another_has_borrowed():
    island = replace(ISLAND, quotas=(Quota("a", cpus=2), Quota("b", cpus=2)))
    log = workload(
        job(0, 500, 2, account="a"), job(0, 100, 2, account="a"), job(40, 30, 2, account="b")
    )
    result = replayed(log, island=island, guaranteed_per_user=0)
    assert starts(result) == [0, 70, 40]
    counts = result.figures.counts
    assert (counts.borrowed_starts, counts.preemptions, result.figures.lost_cpu_seconds) == (
        2,
        1,
        80,
    )


def test_fair_share_counts_a_logged_account_in_its_tree():
    tree = {"physics": AccountNode(), "optics": AccountNode("physics"), "art": AccountNode()}
    log = workload(
        job(0, 100, 4, user="a", account="optics"),
        job(1, 10, 4, user="b", account="physics"),
        job(2, 10, 4, user="c", account="art"),
    )
    what_ifs = {"policy": "fairshare", "guaranteed_per_user": 0}
    assert starts(replayed(log, island=ISLAND, **what_ifs)) == [0, 100, 110]
    assert starts(replayed(log, island=ISLAND.with_accounts(tree), **what_ifs)) == [0, 110, 100]


@pytest.mark.parametrize("scheduler", ["plan", "easy", "slurm"])
def test_all_schedulers_leave_out_the_jobs_that_a_class_or_an_account_forbids(scheduler):
    limits = Limit(qos="high", max_time=60), Limit(account="*", max_cpus_per_job=2)
    log = workload(job(0, 99, 1, qos="high"), job(0, 9, 3, account="a"), job(0, 99, 2))
    result = replayed(log, scheduler, replace(ISLAND, limits=limits))
    assert [served.job.id for served in result.trace] == ["3"]


def test_preemptible_jobs_that_resume_lose_less_work():
    log = synthetic(120, 16)
    restart, resume = (
        replayed(log, preemptible=0.4, evicted=how, min_slice=120, checkpoint=5).figures
        for how in Evicted
    )
    assert restart.counts.preemptions > 0 < resume.counts.preemptions
    assert restart.lost_cpu_seconds > resume.lost_cpu_seconds
    assert restart.by_kind["preemptible"].jobs + restart.by_kind["ordinary"].jobs == 120


def test_the_rules_hold_with_classes_quotas_and_failures_together():
    random, log = Random(0), synthetic(120, 8)
    jobs = Jobs(
        it._replace(account=random.choice("abc"), qos=random.choice(["", "", "high", "low"]))
        for it in log.jobs
    )
    island = replace(whole_nodes(8), qos=CLASSES, quotas=(Quota("a", cpus=4), Quota("b", cpus=2)))
    what_ifs = {"policy": "balanced", "background": 0.1, "fail_every": 20_000}
    figures = replayed(replace(log, jobs=jobs), island=island, **what_ifs).figures
    assert figures.jobs == 120
    assert min(figures.counts.preemptions, figures.counts.borrowed_starts) > 0
