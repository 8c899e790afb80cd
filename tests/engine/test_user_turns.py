"""Under the default policy, nobody's waiting jobs take the whole future of the machine."""

from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.engine.events import Cancel, Hold, Release
from ccs.model.finished_run import FinishedRun
from ccs.model.machine import Gpu, Island, Node, Partition
from ccs.model.slot import Size
from ccs.model.states import State
from ccs.model.terms import Array, Terms
from ccs.model.time import DAY, HOUR, MINUTE
from ccs.planner.job_order import order_of
from tests.engine.rig import Job, Rig, past, whole_nodes, with_options

SERVER = Node("g1", "main", 32, 128_000, (Gpu("a100", 40_000),) * 4)
OTHERS = tuple(Node(f"n{n}", "main", 64, 256_000) for n in range(50))
SCARCE = {
    "GPUs": (Island("", (Partition("main"),), (SERVER,)), {"gpus": 1}),
    "CPUs": (Island("", (Partition("main"),), (SERVER,)), {"cpus_per_task": 8, "memory_mib": 1}),
    "memory": (Island("", (Partition("main"),), (SERVER,)), {"memory_mib": 32_000}),
    "the GPUs of a large partition": (
        Island("", (Partition("main"),), (SERVER, *OTHERS)),
        {"gpus": 1},
    ),
    "the CPUs of a small partition": (
        Island("", (Partition("main"), Partition("small")), (Node("s", "small", 32, 64), *OTHERS)),
        {"cpus_per_task": 8, "partition": "small"},
    ),
    "licences": (
        Island("", (Partition("main"),), OTHERS, licences={"solver": 4}),
        {"licences": {("solver", 1)}},
    ),
}
PASTS = {
    "new": [],
    "short runs": [FinishedRun("earlier", Size(1, 8, 32_000, 1), HOUR, HOUR)] * 200,
    "long runs": [FinishedRun("heavy", Size(1, 8, 32_000, 1), 2 * DAY, 2 * DAY)] * 200,
}


def sweep(island, user, one, *, as_array=True, time=2 * DAY):
    if as_array:
        return island.submit(user, Array(tuple(range(30))), time=time, **one)
    return [island.submit(user, time=time, **one) for _ in range(30)]


def running(jobs):
    return [job for job in jobs if job.state is State.RUNNING]


def first_free(island):
    return island.engine.plan.ends[0][0]


@pytest.mark.parametrize("runs", PASTS.values(), ids=PASTS)
@pytest.mark.parametrize("users", [["heavy"], ["heavy", "heavy too"]], ids=len)
@pytest.mark.parametrize("as_array", [True, False], ids=["array", "separate"])
def test_a_sweep_leaves_the_first_free_gpu_and_room_for_a_reservation(as_array, users, runs):
    island = Rig(SCARCE["GPUs"][0], runs)
    for user in users:
        sweep(island, user, {"gpus": 1}, as_array=as_array)
    island.run_until(HOUR)
    free = first_free(island)
    offer = island.engine.offers("light", with_options(Terms(), gpus=1, time=10 * MINUTE))[0]
    light = island.submit("light", gpus=1, time=10 * MINUTE)
    assert offer.start == light.start == light.promise == free
    reservation = island.reserve(user="other", gpus=2, time=DAY, at=3 * DAY)
    island.run_until(3 * DAY)
    assert (light.started, reservation.started) == (free, 3 * DAY)


@pytest.mark.parametrize("time", [2 * HOUR, 2 * DAY])
@pytest.mark.parametrize(("site", "one"), SCARCE.values(), ids=SCARCE)
def test_whatever_is_scarce_a_light_user_gets_the_first_that_ends_early(site, one, time):
    island = Rig(site)
    jobs = sweep(island, "heavy", one, time=time)
    light = island.submit("light", time=10 * MINUTE, **one)
    assert light.promise == first_free(island)
    island.finish(jobs[2], at=HOUR)
    assert light.started == HOUR


@pytest.mark.parametrize("runs", PASTS.values(), ids=PASTS)
def test_the_owner_alone_gets_the_whole_machine_and_a_time_for_every_element(runs):
    island = Rig(SCARCE["GPUs"][0], runs)
    jobs = sweep(island, "heavy", {"gpus": 1})
    assert max(job.start for job in jobs) < 14 * DAY + HOUR
    assert [job.promise is not None for job in jobs[4:]] == [True] + [False] * 25
    island.run_until(15 * DAY)
    assert [job.started // (2 * DAY) for job in jobs] == [index // 4 for index in range(30)]
    assert jobs[-1].started < 14 * DAY + HOUR


def test_a_sweep_that_has_long_been_running_leaves_a_gap_at_the_first_free_gpu():
    island = Rig(SCARCE["GPUs"][0], PASTS["short runs"])
    jobs = sweep(island, "heavy", {"gpus": 1})
    for index in range(12):
        island.finish(jobs[index], at=(index + 1) * 10 * HOUR)
    assert island.submit("light", gpus=1, time=10 * MINUTE).promise == first_free(island)


@pytest.mark.parametrize("runs", PASTS.values(), ids=PASTS)
def test_two_sweeps_share_the_machine_evenly(runs):
    island = Rig(SCARCE["GPUs"][0], runs)
    early, late = (sweep(island, user, {"gpus": 1}) for user in ("early", "late"))
    for day in 3, 5, 7, 9:
        island.run_until(day * DAY)
        assert (len(running(early)), len(running(late))) == (2, 2)


@pytest.mark.parametrize("runs", PASTS.values(), ids=PASTS)
def test_a_job_that_needs_the_whole_machine_gets_its_turn_beside_a_sweep(runs):
    island = Rig(SCARCE["GPUs"][0], runs)
    sweep(island, "heavy", {"gpus": 1})
    wide = island.submit("wide", gpus=4, time=DAY)
    island.run_until(promise := wide.promise)
    assert wide.started <= promise < 6 * DAY


def test_a_promise_that_was_asked_for_is_given_out_of_turn():
    island = Rig(SCARCE["GPUs"][0])
    sweep(island, "heavy", {"gpus": 1})
    assert island.submit("heavy", gpus=1, time=HOUR, guarantee=True).promise is not None


def plain_order(plan):
    """The jobs in turn and the others in their order, on eight whole nodes, computed afresh."""
    held, ahead, work, older = Counter(), Counter(), Counter(), Counter()
    for request in plan.running():
        held[request.user] += Fraction(request.size.nodes, 8)
    rounds = {}
    for request in plan.waiting:
        user, share = request.user, Fraction(request.size.nodes, 8)
        work[user] += share * request.duration
        is_wide = share > 1 / 4 and request.array_id is None
        fits = not older[user] or work[user] < (7 * DAY if is_wide else DAY)
        is_in_turn = older[user] < 16 and held[user] < 1 / 2 and fits
        rounds[request] = 0 if is_in_turn else 1 + int(2 * (held[user] + ahead[user]))
        rounds[request] += 1000 - rounds[request] if older[user] >= 64 else 0
        ahead[user] += share
        older[user] += 1
    order = sorted(rounds, key=rounds.get)
    return {it for it in order if not rounds[it]}, [it for it in order if rounds[it]]


STEPS = st.tuples(
    st.sampled_from(["submit", "submit", "offer", "finish", "cancel", "hold", "restart"]),
    st.sampled_from("abc"),
    st.sampled_from([1, 2, 3, 8]),
    st.sampled_from([HOUR, DAY, 3 * DAY]),
    st.sampled_from([1, 1, 5, 70]),
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(STEPS, min_size=6, max_size=14))
def test_the_turns_that_are_kept_up_to_date_are_those_of_a_plain_count(steps):
    island = Rig(whole_nodes(8, policy="balanced"), past(HOUR))
    for what, user, nodes, time, number in steps:
        plan = island.engine.plan
        some = [*plan.waiting][number % len(plan.waiting)] if plan.waiting else None
        if what == "submit":
            island.submit(
                user, Array(tuple(range(number))) if number > 1 else None, nodes=nodes, time=time
            )
        elif what == "offer":
            island.engine.offers(user, with_options(Terms(), nodes=nodes, time=time))
        elif what == "finish" and plan.ends:
            island.finish(plan.running()[number % len(plan.ends)], at=island.now + 60)
        elif what == "cancel" and some:
            island.do(Cancel(some.id))
        elif what == "hold" and some:
            island.do(Hold(some.id))
            island.do(Release(some.id))
        elif what == "restart":
            island.restart()
        plan = island.engine.plan
        order = order_of(plan, island.policy, island.now, lift=True)
        in_turn, rest = plain_order(plan)
        assert set(filter(plan.user_turns.is_in_turn, order)) == in_turn
        if len(plan.waiting_by_user) > 1:
            assert (set(order[: len(in_turn)]), order[len(in_turn) :]) == (in_turn, rest)


def test_why_says_that_a_job_is_out_of_turn():
    island = Rig(SCARCE["GPUs"][0])
    jobs = sweep(island, "heavy", {"gpus": 1})
    light = island.submit("light", gpus=1, time=DAY)
    assert "jobs of heavy fill this turn" in island.why(jobs[8]).text
    assert "turn" not in island.why(light).text


def test_an_hour_of_the_machine_is_promised_even_out_of_turn():
    island = Rig(whole_nodes(policy="balanced"))
    running, *waiting = (island.submit(nodes=4, time=10 * MINUTE) for _ in range(9))
    assert running.state is State.RUNNING
    assert [job.promise for job in waiting] == [600, 1200, 1800, 2400, 3000, 3600, None, None]


def is_fair_to_newcomers(island):
    """A light job gets the first GPU that comes free, and a reservation is granted."""
    free = min(end for end, id in island.engine.plan.ends if Job(island, id).size.gpus)
    light = island.submit("light", gpus=1, time=10 * MINUTE)
    island.reserve(user="other", gpus=2, time=4 * HOUR, at=island.now + 3 * DAY + 2 * HOUR)
    island.run_until(free)
    return light.started is not None


@pytest.mark.parametrize("as_array", [True, False], ids=["array", "separate"])
@pytest.mark.parametrize(
    ("one", "time"),
    [({"gpus": 1}, 2 * DAY), ({"gpus": 2}, DAY), ({"gpus": 1, "memory_mib": 33_000}, 2 * DAY)],
    ids=["a quarter", "a half", "a third"],
)
def test_a_sweep_that_had_to_wait_takes_no_more_of_the_future(one, time, as_array):
    island = Rig(SCARCE["GPUs"][0])
    island.submit("earlier", gpus=4, time=HOUR)
    sweep(island, "heavy", one, as_array=as_array, time=time)
    island.run_until(2 * HOUR)
    assert is_fair_to_newcomers(island)


def test_a_sweep_leaves_the_first_free_gpu_after_one_trial_on_a_new_island():
    island = Rig(SCARCE["GPUs"][0])
    island.submit("heavy", gpus=1, time=2 * DAY)
    island.run_until(DAY)
    sweep(island, "heavy", {"gpus": 1})
    light = island.submit("light", gpus=1, time=10 * MINUTE)
    assert light.promise == first_free(island) < 2 * DAY + MINUTE


def test_other_words_for_the_same_gpus_earn_no_second_turn():
    island = Rig(SCARCE["GPUs"][0])
    words = [
        {},
        {"on": ["g1"]},
        {"gpu_model": "a100"},
        *({"gpu_memory_mib": n} for n in range(1, 28)),
    ]
    for more in words:
        island.submit("heavy", gpus=1, time=2 * DAY, **more)
    assert is_fair_to_newcomers(island)


def test_a_sweep_on_the_gpus_does_not_use_up_its_owners_turn_on_other_nodes():
    island = Rig(SCARCE["the GPUs of a large partition"][0])
    island.submit("other", nodes=50, time=HOUR, exclude=["g1"])
    island.submit("heavy", Array(tuple(range(8))), gpus=1, time=2 * DAY)
    assert island.submit("heavy", nodes=2, time=DAY).promise is not None


@pytest.mark.parametrize("kind", ["not before", "dependants", "%N", "held", "blocked", "inside"])
def test_jobs_that_cannot_start_yet_do_not_use_up_their_owners_turn(kind):
    island = Rig(SCARCE["GPUs"][0])
    many, whole = Array(tuple(range(100))), {"gpus": 4, "time": DAY}
    parent = island.submit("a", time=20 * DAY, hold=kind == "blocked")
    island.submit("x", gpus=4, cpus_per_task=4, time=HOUR)
    if kind == "not before":
        island.submit("a", many, not_before=30 * DAY, **whole)
    elif kind == "%N":
        island.submit("a", Array(many.indices, at_once=1), gpus=1, cpus_per_task=1, time=HOUR)
    elif kind == "inside":
        room = island.reserve(user="a", gpus=4, time=200 * DAY, at=30 * DAY)
        island.submit("a", many, inside=room.id, **whole)
    else:
        island.submit("a", many, hold=kind == "held", after=[parent.id], **whole)
    job = island.submit("a", gpus=1, cpus_per_task=1, time=10 * MINUTE)
    sweep(island, "heavy", {"gpus": 1, "cpus_per_task": 4})
    island.run_until(2 * HOUR)
    assert job.started is not None


@pytest.mark.parametrize("kind", ["not_before", "after"])
def test_a_job_gets_its_turn_once_it_could_start(kind):
    island = Rig(SCARCE["GPUs"][0])
    parent = island.submit("a", time=HOUR)
    island.submit("a", Array(tuple(range(100))), not_before=90 * DAY, gpus=4, time=DAY)
    wait = {"not_before": HOUR, "after_any": [parent.id]}
    del wait["after_any" if kind == "not_before" else "not_before"]
    job = island.submit("a", gpus=1, cpus_per_task=1, time=DAY, **wait)
    sweep(island, "heavy", {"gpus": 1, "cpus_per_task": 4})
    island.run_until(3 * DAY)
    assert job.started is not None


def test_wide_jobs_are_promised_for_a_week_of_the_machine():
    island = Rig(whole_nodes(policy="balanced"))
    island.submit("other", nodes=4, time=HOUR)
    jobs = [island.submit(nodes=4, time=2 * DAY) for _ in range(5)]
    assert [job.promise is not None for job in jobs] == [True] * 3 + [False] * 2


def test_preemptible_work_does_not_use_up_its_owners_turn():
    island = Rig(whole_nodes(policy="balanced"))
    island.submit("other", nodes=2, time=DAY)
    island.submit(nodes=2, background=True)
    jobs = [island.submit(nodes=3, time=5 * HOUR) for _ in range(3)]
    assert all(job.promise for job in jobs)


def test_a_job_that_is_altered_out_of_its_promise_keeps_no_nodes():
    island = Rig(whole_nodes(policy="balanced"))
    island.submit(nodes=4, time=DAY)
    _, job = (island.submit(on=["n1"], time=MINUTE) for _ in range(2))
    island.reserve(user="other", nodes=4, time=HOUR, at=job.promise + MINUTE)
    assert job.placement
    island.alter(job, time=DAY)
    assert (job.promise, job.placement) == (None, ())


def test_the_short_jobs_of_a_user_who_waits_alone_go_first_even_out_of_turn():
    island = Rig(whole_nodes(policy="balanced"), past(DAY))
    running = [island.submit(nodes=2, time=DAY) for _ in range(2)]
    *_, short = (island.submit(nodes=2, time=time) for time in (DAY, DAY, 2 * HOUR))
    island.finish(running[0], at=HOUR)
    assert short.started == HOUR
