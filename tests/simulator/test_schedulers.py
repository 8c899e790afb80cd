import pytest

from ccs.model.machine import Gpu, Island, Node, Partition
from ccs.simulator.machine import island_for
from ccs.simulator.planning import Planner
from ccs.simulator.queue_machines import Processors
from ccs.simulator.queue_schedulers import Queue
from ccs.simulator.replay import RuleBroken, replay
from ccs.simulator.scenario import Estimates, Method, NodeEvent, Scenario
from ccs.simulator.synthetic import synthetic
from ccs.simulator.trace import Trace
from ccs.simulator.workload import Remarks
from tests.simulator.stories import job, replayed, starts, whole_nodes, workload

GPUS = (Gpu("a100", 40_960),) * 2
SHARED = Island(
    "lab", (Partition("main"),), (Node("cpu", "main", 8, 8192), Node("gpu", "main", 8, 8192, GPUS))
)


@pytest.mark.parametrize(
    ("scheduler", "expected"),
    [
        ("queue", [0, 100, 200, 300]),
        ("easy", [0, 100, 253, 3]),
        ("conservative", [0, 100, 200, 300]),
        ("plan", [0, 100, 200, 300]),
    ],
)
def test_easy_protects_only_the_head_and_a_plan_protects_everyone(scheduler, expected):
    log = workload(job(0, 100, 3), job(1, 100, 2), job(2, 100, 4), job(3, 250, 1))
    assert starts(replayed(log, scheduler)) == expected


@pytest.mark.parametrize(
    ("scheduler", "expected"),
    [("queue", [200, 200]), ("easy", [10, 70]), ("easy-sjbf", [30, 10]), ("plan", [10, 70])],
)
def test_who_gets_the_gap(scheduler, expected):
    log = workload(job(0, 100, 3), job(0, 10, 1), job(1, 100, 4), job(2, 60, 1), job(3, 20, 1))
    assert starts(replayed(log, scheduler))[3:] == expected


def test_the_figures_of_a_small_story():
    log = workload(job(0, 40, 4, estimate=100), job(10, 5, 2, user="v"), job(20, 60, 2))
    figures = replayed(log).figures
    assert (figures.mean_wait, figures.median_wait, figures.max_wait) == (50 / 3, 20, 30)
    assert figures.mean_response == pytest.approx((40 + 35 + 80) / 3)
    assert figures.mean_bounded_slowdown == pytest.approx((1 + 35 / 10 + 80 / 60) / 3)
    assert figures.utilisation == (160 + 10 + 120) / (4 * 100)
    assert (figures.promises, figures.broken_promises, figures.planned_start_error) == (2, 0, 60)
    assert {user: group.mean_wait for user, group in figures.by_user.items()} == {"u": 10, "v": 30}
    assert [group.planned_start_error for group in figures.by_user.values()] == [60, 60]
    assert {name: group.jobs for name, group in figures.by_width.items()} == {"2-4": 3}


def test_a_warm_up_is_replayed_but_not_counted():
    figures = replayed(workload(job(0, 40, 4), job(20, 20, 2)), warm_up=20).figures
    assert (figures.jobs, figures.mean_wait, figures.utilisation) == (1, 20, 0.75)


def test_load_squeezes_the_arrivals_and_estimates_can_be_changed():
    log = workload(job(100, 10, 1, estimate=30), job(300, 50, 1, estimate=60))

    def jobs(**what_ifs):
        return [(j.submit, j.run, j.estimate) for j, *_ in replayed(log, **what_ifs).trace]

    assert jobs(load=2, estimates=Estimates.EXACT) == [(100, 10, 10), (200, 50, 50)]
    assert jobs(scale_estimates=0.5) == [(100, 10, 15), (300, 30, 30)]


def test_a_fixed_reservation_is_kept_by_a_plan_and_late_in_a_queue():
    log = workload(job(0, 1, 1), job(50, 100, 4), job(100, 10, 4))
    what_ifs = {"fixed": 0.3, "notice": 90}
    seed = next(
        seed
        for seed in range(100)
        if [
            a.wish.name
            for a in Scenario(processors=4, seed=seed, fixed=0.3, notice=0).arrivals(log.jobs)
        ]
        == ["ORDINARY", "ORDINARY", "FIXED"]
    )
    planned, queued = (replayed(log, name, seed=seed, **what_ifs) for name in ("plan", "easy"))
    assert (starts(planned), planned.figures.fixed_on_time) == ([0, 110, 100], 1)
    assert (starts(queued), queued.figures.fixed_on_time) == ([0, 50, 150], 0)


def test_a_refused_reservation_takes_the_first_promise_after_its_time():
    result = replayed(workload(job(0, 100, 4), job(60, 10, 4)), fixed=1, notice=30)
    assert (starts(result), result.figures.fixed_on_time) == ([0, 100], 0.5)


def test_the_share_of_guaranteed_jobs_decides_the_promises():
    log = workload(*(job(second, 10, 4) for second in range(101)))
    promises = [
        replayed(log, guaranteed=share, guaranteed_per_user=0, check=False).figures.promises
        for share in (0, 0.5, 1)
    ]
    assert promises[0] == 0 < promises[1] < 100 <= promises[2]


@pytest.mark.parametrize(("plans", "broken"), [(True, 1), (False, 0)])
def test_a_job_that_loses_its_node_runs_again_and_may_break_a_promise(plans, broken):
    jobs, scenario = workload(job(0, 100, 2), job(1, 10, 2)).jobs, Scenario(processors=2)
    trace = Trace(jobs, Remarks())
    planner = Planner(island_for(scenario, None), scenario, trace)
    failure = [NodeEvent(40, 1, down=True), NodeEvent(120, 1, down=False)]
    replay(
        scenario.arrivals(jobs), failure, planner if plans else Queue(Processors(2), trace), True
    )
    assert list(trace.segments()) == [(0, 0, 40, 2, 0), (0, 120, 220, 2, 200), (1, 220, 230, 2, 20)]
    assert trace.broken_promises == broken


@pytest.mark.parametrize("scheduler", list(Method))
def test_memory_and_gpus_hold_jobs_back_on_shared_nodes(scheduler):
    log = workload(
        job(0, 100, 1, gpus=2),
        job(0, 50, 1, memory_mib=8192),
        job(1, 10, 1, memory_mib=8000),
        job(2, 10, 1, gpus=1),
        job(3, 10, 1, nodes=1, gpus=3),
    )
    result = replayed(log, scheduler, SHARED)
    assert starts(result) == [0, 0, 50, 100]
    assert result.figures.gpu_utilisation == 210 / 220
    (remark,) = result.remarks
    assert "job 5" in remark.first
    assert "3 GPUs" in remark.first


@pytest.mark.parametrize("scheduler", ["queue", "easy", "easy-sjbf"])
def test_a_queue_does_the_same_on_nodes_as_on_a_count(scheduler):
    log = synthetic(300, processors=16)
    what_ifs = {"fail_every": 20_000, "load": 1.5}
    on_nodes = replayed(log, scheduler, whole_nodes(16), **what_ifs)
    assert starts(on_nodes) == starts(replayed(log, scheduler, **what_ifs))
    assert on_nodes.figures.lost_attempts > 0


@pytest.mark.parametrize("island", [None, SHARED], ids=["processors", "shared"])
@pytest.mark.parametrize("scheduler", list(Method))
def test_the_rules_hold_with_every_knob_turned(scheduler, island):
    what_ifs = {"fixed": 0.1, "guaranteed": 0.3, "guaranteed_per_user": 1, "fail_every": 10_000}
    result = replayed(synthetic(150, 16), scheduler, island, policy="sjf", **what_ifs)
    assert result.figures.jobs == 150
    assert all(start >= job.submit for job, start, *_ in result.trace)


@pytest.mark.parametrize("policy", ["fcfs", "sjf"])
@pytest.mark.parametrize("per_user", [0, 2])
def test_naming_nodes_and_planning_the_tail_as_an_island_does_changes_no_start(policy, per_user):
    log, what_ifs = (
        synthetic(150, 16),
        {"policy": policy, "guaranteed_per_user": per_user, "load": 2},
    )
    assert starts(replayed(log, check=True, **what_ifs)) == starts(
        replayed(log, check=False, **what_ifs)
    )


def test_check_finds_a_machine_that_is_booked_twice():
    class Generous(Processors):
        def start(self, arrival, now):
            self._free = 4
            return super().start(arrival, now)

    jobs = workload(job(0, 10, 4), job(5, 10, 4)).jobs
    queue = Queue(Generous(4), Trace(jobs, Remarks()))
    with pytest.raises(RuleBroken, match="second 5: 8 of 4 processors busy"):
        replay(Scenario(processors=4).arrivals(jobs), [], queue, check=True)
