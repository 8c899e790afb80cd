"""A lab's GPU server: parts of GPUs, GPUs that are out, and room for jobs without GPUs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.engine.events import GpusOut
from ccs.mapper.core_choice import pick_cpus, pick_gpus
from ccs.model.errors import DoesNotFit
from ccs.model.layout import Layout
from ccs.model.machine import Gpu, Limit, Node, Partition, Sharing
from ccs.model.states import State
from ccs.model.time import DAY, HOUR
from tests.engine.rig import Rig, island_of

GIB = 1024
A100 = Gpu("a100", 40 * GIB)


def lab(servers=1, gpus=4, **more):
    nodes = [Node(f"g{n + 1}", "main", 32, 256 * GIB, (A100,) * gpus) for n in range(servers)]
    return Rig(island_of(nodes, **{"policy": "balanced"} | more))


def part(rig, fraction=0.25, **options):
    return rig.submit(**{"gpus": 1, "gpu_fraction": fraction, "time": HOUR} | options)


def device(job):
    return job.placement and (*job.nodes, *job.placement[0].gpus)


def test_four_quarters_share_one_gpu_and_leave_the_others_whole():
    rig = lab()
    quarters = [part(rig, user=f"u{n}") for n in range(5)]
    assert [device(job) for job in quarters] == [("g1", 0)] * 4 + [("g1", 1)]
    assert device(rig.submit(gpus=2, time=HOUR)) == ("g1", 2, 3)


def test_parts_are_planned_by_memory_too():
    rig = lab(gpus=1)
    large = part(rig, 0.1, gpu_memory_mib=30 * GIB)
    assert part(rig, 0.5).start == HOUR
    assert device(part(rig, 0.8, gpu_memory_mib=10 * GIB)) == device(large)


def test_a_part_joins_a_shared_gpu_on_a_later_server_before_it_opens_one():
    rig = lab(servers=2, gpus=1)
    whole, first = rig.submit(gpus=1, time=HOUR), part(rig)
    rig.finish(whole, at=5)
    assert device(part(rig)) == device(first) == ("g2", 0)


def test_parts_do_not_delay_the_promise_of_a_whole_gpu():
    rig = lab(gpus=1)
    part(rig)
    whole = rig.submit("u2", gpus=1, time=HOUR, guarantee=True)
    assert (part(rig, time=HOUR // 2).start, whole.promise) == (0, HOUR)
    assert part(rig, time=2 * HOUR).start >= 2 * HOUR


def test_a_part_counts_as_that_part_in_limits_and_usage():
    rig = lab(site={"limits": (Limit(user="*", max_gpus=1),)})
    jobs = [part(rig) for _ in range(5)]
    assert [job.state for job in jobs] == [State.RUNNING] * 4 + [State.PLANNED]
    rig.finish(jobs[0], at=100)
    assert jobs[0].usage.gpu_seconds == 25
    with pytest.raises(DoesNotFit, match="It asks for 2, but user u1 has the limit max_gpus = 1"):
        rig.submit(gpus=2)


def test_a_background_part_shares_a_gpu_until_its_room_is_needed():
    rig = lab(gpus=1)
    idle, first = part(rig, 0.5, background=True), part(rig, 0.5, user="u2")
    assert (device(idle), idle.stopping) == (device(first), None)
    part(rig, user="u2")
    assert idle.stopping is State.PLANNED


def test_the_plan_goes_on_without_a_gpu_that_is_out_and_why_names_the_cause():
    rig = lab()
    rig.cycle(GpusOut("g1", ((1, "is lost"),)))
    rig.restart()
    jobs = [rig.submit(gpus=1, time=HOUR) for _ in range(4)]
    assert [device(job) for job in jobs] == [("g1", 0), ("g1", 2), ("g1", 3), ()]
    assert "GPU 1 of g1 is lost." in rig.why(jobs[3]).text
    wide = rig.submit("u2", gpus=4, time=HOUR)
    assert (wide.state, wide.reason) == (State.BLOCKED, "GPU 1 of g1 is lost")
    rig.cycle(GpusOut("g1", ()))
    assert (device(jobs[3]), wide.state) == (("g1", 1), State.PLANNED)


def test_a_job_on_a_gpu_that_goes_out_runs_on_and_is_joined_by_nobody():
    rig = lab(gpus=2)
    first = part(rig)
    rig.cycle(GpusOut("g1", ((0, "is in use outside ccs"),)))
    assert (first.state, device(part(rig))) == (State.RUNNING, ("g1", 1))


def test_a_node_that_is_given_only_whole_is_out_with_its_gpu():
    rig = lab(servers=2, partition=Partition("main", Sharing.WHOLE_NODE))
    rig.cycle(GpusOut("g1", ((1, "is lost"),)))
    assert rig.submit(nodes=1, time=HOUR).nodes == ["g2"]
    with pytest.raises(DoesNotFit, match="only whole nodes"):
        part(rig)


def test_gpu_jobs_leave_room_for_others():
    rig = lab()
    jobs = [rig.submit(gpus=1, time=DAY) for _ in range(4)]
    assert {job.size[1:3] for job in jobs} == {(6, 48 * GIB)}
    assert rig.submit("u2", cpus_per_task=8, time=DAY).state is State.RUNNING


@pytest.mark.parametrize("hog", [{"cpus_per_task": 4}, {"memory_mib": 32 * GIB}])
def test_jobs_without_gpus_strand_none(hog):
    rig = lab()
    hogs = [rig.submit(time=DAY, **hog) for _ in range(8)]
    assert sum(job.state is State.RUNNING for job in hogs) == 6
    assert "g1 keeps 2 CPUs and their memory for each GPU" in rig.why(hogs[6]).text
    jobs = [rig.submit("u2", gpus=1, time=DAY) for _ in range(4)]
    assert {(job.state, job.size.cpus) for job in jobs} == {(State.RUNNING, 2)}


def test_a_job_that_needs_the_kept_cpus_can_have_them():
    rig = lab()
    rig.submit(time=HOUR)
    assert rig.submit(cpus_per_task=28, time=HOUR).start == HOUR


def test_a_site_can_have_all_cpus_go_with_the_gpus():
    rig = lab(partition=Partition("main", cpus_per_gpu=8, kept_cpus_per_gpu=0))
    assert rig.submit(gpus=2, time=HOUR).size.cpus == 16


FAR = Layout((*range(8), *range(8)), ((0,) * 4 + (1,) * 4) * 2, (0, 0, 1, 1))
"""Two sockets of four cores, whose threads are i and i + 8."""


def test_a_job_gets_whole_cores_near_its_gpus():
    cpus = list(range(16))
    assert pick_gpus(FAR, cpus, [0, 2, 3], 2) == [2, 3]
    assert pick_gpus(FAR, cpus, [0, 1, 3], 1) == [3]
    assert sorted(pick_cpus(FAR, [3], [0, 1], cpus, 4)) == [4, 5, 12, 13]
    assert sorted(pick_cpus(FAR, [1, 2], [], cpus, 4)) == [0, 4, 8, 12]
    assert sorted(pick_cpus(FAR, [], [0, 1], cpus, 2)) == [4, 12]
    assert pick_cpus(FAR, [], [], [0, 1, 8], 1) == [1]


@settings(derandomize=True)
@given(st.sets(st.integers(0, 15), min_size=1), st.sets(st.integers(0, 3)), st.data())
def test_no_core_is_split_while_enough_whole_ones_are_free(free, gpus, data):
    count = data.draw(st.integers(1, len(free)))
    chosen = pick_cpus(FAR, sorted(gpus), [], sorted(free), count)
    assert len(chosen) == len(set(chosen) & free) == count
    whole, taken = (sum(cpu + 8 in cpus for cpu in cpus) for cpus in (free, chosen))
    assert taken == min(whole, count // 2)


def test_tasks_that_divide_the_gpus_lie_as_evenly_as_those():
    rig = lab(servers=2, gpus=2, partition=Partition("main", kept_cpus_per_gpu=0))
    rig.submit(cpus_per_task=31, on=["g1"], time=HOUR)
    job = rig.submit(tasks=4, gpus=4, time=HOUR)
    assert (job.start, [share.tasks for share in job.slot.shares]) == (HOUR, [2, 2])
