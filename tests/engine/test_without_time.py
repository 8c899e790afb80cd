"""Jobs without a time limit, and extensions among their owner's other jobs."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.engine.events import Allowances, Extend, Finished, Outcome
from ccs.model.errors import Refused
from ccs.model.history import EventKind
from ccs.model.machine import Gpu, Limit, Node
from ccs.model.states import State
from ccs.model.terms import Array
from ccs.model.time import DAY, HOUR
from tests.engine.rig import Rig, island_of, whole_nodes
from tests.engine.test_invariants import DEMANDS, MACHINES, PAST, TIMES
from tests.engine.test_running_work import most_possible

EIGHT = Array(tuple(range(1, 9)))


def gpu_server(**planning):
    node = Node("g1", "main", 32, 128_000, (Gpu("a100", 40_000),) * 4)
    return Rig(island_of([node], kill_grace=30, launch=1, **{"policy": "balanced"} | planning))


def happened(rig, what):
    return [note.request_id for note in rig.notes if note.what is what]


@pytest.mark.parametrize("quota", [0, 2, 16, None])
def test_an_array_is_not_stopped_for_its_own_later_elements(quota):
    rig = gpu_server(guaranteed_per_user=quota)
    elements = rig.submit(gpus=1, array=EIGHT)
    rig.run_until(DAY)
    assert [job.state for job in elements] == [State.RUNNING] * 4 + [State.PLANNED] * 4
    assert (happened(rig, EventKind.WARNED), rig.signals) == ([], [])
    rig.finish(elements[0], at=DAY + 100)
    assert elements[4].started == DAY + 100


@pytest.mark.parametrize("at_once", [1, None])
def test_the_elements_that_wait_keep_their_order(at_once):
    rig = gpu_server()
    elements = rig.submit(gpus=1, array=Array(tuple(range(1, 25)), at_once))
    for job in elements:
        assert job.state is State.RUNNING
        rig.finish(job, at=max(job.started + 9000, rig.now))


def test_a_job_is_extended_no_further_than_its_allowance():
    rig = gpu_server()
    job = rig.submit(gpus=1)
    rig.do(Allowances(((job.id, 9000),)))
    rig.run_until(8900)
    assert (job.duration, happened(rig, EventKind.WARNED)) == (9000, [job.id])
    assert "covers no more" in job.story[-1]


def test_those_that_wait_are_told_for_what():
    rig = gpu_server()
    first, second = rig.submit(gpus=4), rig.submit(gpus=1, time=60)
    assert rig.why(second).text.endswith("longer if your job 1, which has no --time, runs on.")
    rig.run_until(5 * HOUR)
    assert "it waits for your own work, which was extended (1)" in second.story[-1]
    assert second.start == second.promise == first.slot.end


def test_another_users_promise_stops_only_as_many_as_it_needs():
    rig = gpu_server()
    elements = rig.submit(gpus=1, array=EIGHT)
    other = rig.submit("u2", gpus=1, time=600)
    promise = other.promise
    rig.run_until(promise + 1)
    assert other.started <= promise
    assert happened(rig, EventKind.WARNED) == [elements[3].id]


def test_simultaneous_extensions_leave_room_for_another_users_ordinary_job():
    rig = gpu_server(guaranteed_per_user=0, policy="fcfs")
    rig.submit(gpus=1, array=Array((1, 2, 3, 4)))
    other = rig.submit("u2", gpus=1, time=600)
    planned = other.start
    rig.run_until(2 * HOUR)
    assert other.started == planned


def test_another_users_ordinary_job_is_not_put_off_for_ever(plain):
    plain.submit(nodes=4)
    own, other = plain.submit(nodes=4, time=10 * HOUR), plain.submit("u2", time=60)
    plain.run_until(DAY)
    assert other.started <= 11 * HOUR
    assert own.started > other.started


def test_a_late_cycle_promises_no_slot_that_has_passed(plain):
    plain.submit(nodes=4)
    plain.submit("u2", time=60)
    other = plain.submit("u2", nodes=4, time=60)
    plain.submit(nodes=4, time=HOUR)
    plain.now = DAY
    plain.cycle()
    assert other.start >= DAY


@pytest.mark.parametrize(
    "definite", [{"at": 2 * HOUR}, {"deadline": 3 * HOUR}, {"guarantee": True}]
)
def test_it_is_stopped_for_a_time_that_its_owner_asked_for(island, definite):
    job = island.submit(nodes=4)
    asked = island.submit(nodes=4, time=60, **definite)
    promise = asked.promise
    island.run_until(3 * HOUR)
    assert (asked.started, happened(island, EventKind.WARNED)) == (promise, [job.id])


@pytest.mark.parametrize("resting", [{"user": "u2"}, {"guarantee": True}])
def test_a_job_on_which_another_promise_rests_does_not_give_way(island, resting):
    island.submit(nodes=4)
    parent = island.submit(nodes=4, time=60)
    child = island.submit(time=60, after=[parent.id], **resting)
    island.run_until(2 * HOUR)
    assert (parent.started, child.started) == (HOUR, HOUR + 60)


def test_its_own_dependants_do_not_shorten_it(island):
    job = island.submit(nodes=4)
    island.submit(nodes=4, time=10 * HOUR, after=[job.id])
    island.reserve(user="u2", nodes=4, time=60, at=12 * HOUR)
    island.run_until(11 * HOUR + 1800)
    assert job.window == (0, 12 * HOUR)


def test_it_is_not_stopped_for_what_waits_on_its_owners_limit():
    nodes = [Node("n1", "main", 8, 8000)]
    rig = Rig(island_of(nodes, site={"limits": (Limit(user="u1", max_cpus=2),)}))
    jobs = rig.submit(array=Array((1, 2, 3, 4))) + rig.submit("u2", array=Array((1, 2), 1))
    rig.run_until(5 * HOUR)
    assert [job.state is State.RUNNING for job in jobs] == [True, True, False, False, True, False]


def test_it_is_not_stopped_for_its_owners_other_jobs_in_a_reservation(island):
    reservation = island.reserve(nodes=1, time=5 * HOUR)
    job, _ = (island.submit(inside=reservation.id) for _ in range(2))
    island.run_until(4 * HOUR + 1800)
    assert job.window == (0, 5 * HOUR)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    machine=st.sampled_from(MACHINES),
    policy=st.sampled_from(["fcfs", "sjf", "balanced", "dynp"]),
    quota=st.sampled_from([0, 2, None]),
    submits=st.lists(
        st.tuples(DEMANDS, st.none() | TIMES, st.integers(0, 4), st.booleans()), max_size=10
    ),
)
def test_a_lone_user_never_loses_a_job_before_the_partitions_limit(machine, policy, quota, submits):
    rig, parent = Rig(island_of(*machine, policy=policy, guaranteed_per_user=quota), PAST), None
    for demand, time, pause, is_dependant in submits:
        after = [parent.id] if is_dependant and parent else []
        try:
            parent = rig.submit(time=time, after_any=after, **demand)
        except Refused:
            continue
        rig.run_until(rig.now + pause)
    rig.run_until(1000)
    limits = {job.duration for job in rig.store.values() if job.terms.is_open_ended}
    assert limits <= {machine[1].max_time}
    assert not rig.engine.plan.requests


def test_its_node_stops_it_only_once_the_planner_has_said_so(island):
    job = island.submit(nodes=4)
    island.submit("u2", nodes=4, time=60)
    assert island.starts[0].limit + island.starts[0].overtime > 365 * DAY
    island.run_until(HOUR - 1)
    assert [(it.request.id, it.limit, it.overtime) for it in island.updates] == [(job.id, HOUR, 0)]


@pytest.mark.parametrize("user", ["u1", "u2"])
def test_after_an_outage_past_its_limit_it_goes_on_unless_others_wait(island, user):
    job, _ = island.submit(nodes=4), island.submit(user, nodes=4, time=60)
    island.agents[job.id, 1, ""] = DAY  # Its node has let it run on.
    island.now = 3 * HOUR
    island.restart()
    island.run_until(3 * HOUR + 300)
    assert job.duration > 3 * HOUR
    assert bool(island.updates[-1].overtime) == (user == "u1")


def test_own_unasked_promises_do_not_refuse_an_extension(island):
    job = island.submit(nodes=4, time=100)
    own, child = island.submit(nodes=4, time=50), island.submit(time=10, after=[1])
    other = island.submit("u2", nodes=4, time=10)
    assert most_possible(island, job, 1000) == [other.promise] == [160]
    island.do(Extend(job.id, 150))
    assert (child.start, other.start, own.start, own.promise) == (150, 160, 170, 170)


def test_an_extension_takes_a_named_node_from_its_owners_next_job(island):
    job, own = island.submit(on=["n1"], time=100), island.submit(on=["n1"], time=10)
    island.do(Extend(job.id, 300))
    assert (job.window, own.start) == ((0, 300), 300)


def test_slack_is_used_before_an_own_promise_gives_way():
    rig = Rig(whole_nodes())
    first, job = rig.submit(nodes=4, time=100), rig.submit(nodes=4, time=20)
    own, other = rig.submit(nodes=4, time=10), rig.submit("u2", nodes=4, time=500)
    rig.finish(first, at=10)
    rig.do(Extend(job.id, 25))
    assert (own.start, other.start, happened(rig, EventKind.PROMISE_BROKEN)) == (35, 45, [])


@pytest.mark.parametrize("when", [{"at": 100}, {}])
def test_a_waiting_request_keeps_its_start_when_only_own_jobs_follow(island, when):
    island.submit("u2", nodes=4, time=100)
    waiting = island.submit(nodes=4, time=100, **when)
    own, child = island.submit(nodes=4, time=10), island.submit(time=10, after=[waiting.id])
    island.do(Extend(waiting.id, 200))
    assert (waiting.window, own.start, child.start) == ((100, 300), 300, 310)


def test_an_automatic_extension_goes_ahead_of_own_jobs(island):
    job, own = island.submit(nodes=4, time=100, extend=50), island.submit(nodes=4, time=10)
    island.run_until(100)
    assert (job.window, own.start) == ((0, 150), 150)


@pytest.mark.parametrize(
    ("asked", "signals"),
    [
        ({}, []),
        ({"time": HOUR, "extend": 60}, []),
        ({"warning": 60}, [(10, True)]),
        ({"warning_signal": 12}, [(12, False)]),
        ({"time": 2 * HOUR, "restartable": True}, [(10, True)]),
    ],
)
def test_a_job_gets_only_the_signal_that_it_asked_for(island, asked, signals):
    island.reserve(user="u2", nodes=4, time=60, at=HOUR)
    job = island.submit(nodes=4, **asked)
    island.run_until(HOUR - 1)
    assert happened(island, EventKind.WARNED) == [job.id]
    assert [(it.number, it.only_if_caught) for it in island.signals] == signals


@pytest.mark.parametrize("restartable", [False, True])
@pytest.mark.parametrize("how", [{"stopped": True}, {"outcome": Outcome.TIMED_OUT}])
def test_a_job_that_was_stopped_is_not_completed_by_exiting_with_0(island, how, restartable):
    job = island.submit(time=60, restartable=restartable)
    child = island.submit(time=10, after=[job.id])
    island.cycle(replace(Finished(job.id, 1, exit_code=0), **how))
    assert job.state in (State.FAILED, State.TIMEOUT)
    assert child.state is State.CANCELLED


def test_another_users_slot_that_no_node_can_hold_is_not_promised():
    island = Rig(whole_nodes(2, guaranteed_per_user=0))
    job = island.submit(on=["n1"])
    end = job.slot.end
    island.submit("u2", on=["n2"], time=end + 5)
    island.reserve(user="u2", on=["n1"], at=end + 5, time=100)
    other = island.submit("u2", nodes=1, time=10)
    island.submit(nodes=2, time=10)
    assert other.start == end
    island.run_until(end + 5)
    assert other.started == end + 5


def test_no_slot_is_promised_where_late_work_is_about_to_stay():
    rig = Rig(whole_nodes(2, guaranteed_per_user=0))
    late = rig.submit("u2", nodes=1, time=HOUR - 600)
    rig.submit("u1", nodes=1)
    wide = rig.submit("u2", nodes=2, time=5)
    rig.submit("u1", nodes=1)
    rig.now = HOUR - 100
    rig.cycle()  # This checks that nothing is booked twice.
    assert wide.start >= late.slot.end > HOUR
