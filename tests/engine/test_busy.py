"""A long pass makes way for what is urgent, and a drain or an ended job leaves the rest alone."""

import gc
from itertools import count

import pytest

from benchmarks.planning import Bench
from ccs.engine.events import Cancel, Drain, Finished, Submit
from ccs.engine.offers import Interrupted
from ccs.model.terms import ResourceRequest, Terms
from ccs.planner.replan import STEPS_BETWEEN_PAUSES


class Hurried(Bench):
    is_urgent = False

    def must_pause(self, has_starts):
        return has_starts or self.is_urgent


@pytest.fixture
def bench():
    return Hurried(32, "fcfs", shared=True, guaranteed=None).fill(300, widths=(1, 2))


def test_a_job_starts_before_the_promises_behind_it_have_moved_up(bench):
    decisions = bench.cycle(Finished(bench.engine.plan.ends[-1][1], 1))
    assert decisions.starts
    assert bench.engine.is_paused
    assert bench.engine.tail > 200


def test_a_promise_is_kept_in_the_middle_of_a_pass_that_is_taken_up_again(bench):
    engine = bench.engine
    bench.is_urgent, bench.now = True, engine.first_promise
    waiting, due = len(engine.plan.waiting), engine.plan.firm_starts.at(bench.now)
    decisions = bench.cycle(Finished(engine.plan.ends[0][1], 1))
    assert set(due) <= {start.request.id for start in decisions.starts}
    assert engine.tail == waiting - STEPS_BETWEEN_PAUSES

    bench.is_urgent = False
    before = {it.id: it.slot.start for it in engine.plan.waiting}
    bench.replan(Cancel(min(before)))
    engine.check()
    assert any(it.slot.start < before[it.id] for it in engine.plan.waiting)


def test_a_pass_goes_on_across_cycles_once_the_promises_have_moved_up():
    bench = Hurried(32, "fcfs", shared=True, guaranteed=0).fill(300, widths=(1, 2))
    bench.is_urgent, tails = True, []
    bench.cycle(Cancel(max(bench.engine.plan.ordinary)), *bench.jobs(1))
    for _ in range(2):
        bench.cycle()
        tails.append(bench.engine.tail)
    assert tails[1] == tails[0] - STEPS_BETWEEN_PAUSES


def test_a_search_for_offers_gives_way_and_leaves_the_plan_whole():
    bench = Hurried(32, "fcfs", shared=True, guaranteed=0).fill(300, widths=(1, 2))
    bench.is_urgent = True
    with pytest.raises(Interrupted):
        bench.engine.offers("user", Terms(duration=60))
    bench.engine.check()


def test_a_drain_books_anew_only_the_promises_on_its_node(bench):
    plan = bench.engine.plan
    before, bench.is_urgent = dict(plan.booked), True
    bench.cycle(Drain(("n30",), "a test"))
    hit = {id for id, slot in before.items() if any(it.pool == "n30" for it in slot.shares)}
    moved_up = {id for id in before if plan.booked[id].start < before[id].start}
    assert {id for id in before if plan.booked[id] is not before[id]} - moved_up == hit - moved_up
    assert len(moved_up) <= STEPS_BETWEEN_PAUSES < len(before) - len(hit)


def test_jobs_that_all_differ_leave_no_more_behind_the_more_there_have_been():
    bench, sizes, left = Bench(4, "fcfs", shared=True), count(1), []
    for _ in range(2):
        terms = (Terms(ResourceRequest(memory_mib=next(sizes)), 60) for _ in range(1500))
        bench.replan(*(Submit("user", it) for it in terms))
        bench.replan(*(Cancel(it.id) for it in list(bench.engine.plan.waiting)))
        bench.replan(*(Finished(id, 1) for _, id in bench.engine.plan.ends))
        gc.collect()
        left.append(len(bench.engine.plan.space._searches))
    assert not bench.engine.plan.requests
    assert left[1] == left[0] <= 1000
