"""What `why` names, and that the changes which it advises do what it says."""

import re
import shlex
from dataclasses import replace
from datetime import datetime
from random import Random

import pytest

from ccs.model.errors import CcsError
from ccs.model.machine import Gpu, Limit, Node, Partition
from ccs.model.notation import parse_duration, parse_size
from ccs.model.states import State
from ccs.model.terms import Array
from ccs.model.time import DAY, HOUR, MINUTE, stamp
from tests.engine.rig import Rig, island_of, past, whole_nodes

OPTIONS = {
    "--time": ("time", parse_duration),
    "--partition": ("partition", str),
    "--nodes": ("nodes", int),
    "--tasks": ("tasks", int),
    "--cpus": ("cpus_per_task", int),
    "--gpus": ("gpus", int),
    "--mem": ("memory_mib", parse_size),
}


def gpu_nodes(number=1, **more):
    gpus = (Gpu("a", 1024),) * 4
    return island_of([Node(f"g{n + 1}", "main", 32, 65536, gpus) for n in range(number)], **more)


def with_spare_partition(island):
    spare = replace(island.nodes[0], name="spare1", partition="spare")
    partition = replace(island.partitions[0], name="spare")
    return replace(island, partitions=(*island.partitions, partition), nodes=(*island.nodes, spare))


def advice(rig, job):
    """Return each advised command, with its options and the start that it is said to give."""
    found = []
    for command, by in re.findall(
        r"`(ccs alter .*)` would .*?(?:now|by (\S+))\.", rig.why(job).text
    ):
        words = shlex.split(command)[3:]
        pairs = zip(words[::2], words[1::2], strict=True)
        options = {OPTIONS[flag][0]: OPTIONS[flag][1](value) for flag, value in pairs}
        found.append((command, options, datetime.fromisoformat(by).timestamp() if by else rig.now))
    return found


def test_the_running_work_on_its_node_comes_first_and_the_queue_is_summed_up():
    rig = Rig(gpu_nodes())
    sweep = rig.submit("ada", gpus=1, time=2 * DAY, array=Array(tuple(range(1, 13))))
    why = rig.why(sweep[-1])
    assert why.text.splitlines() == [
        "It needs 1 GPU for 2d. The GPUs of g1 are in use by jobs 1_1, 1_2, 1_3 and 1_4 of ada "
        f"until {stamp(2 * DAY)}.",
        "Ahead of it there are jobs 1_5, 1_6, 1_7 and 1_8 of ada.",
    ]
    assert (why.resource, why.blockers) == ("GPUs", tuple(job.id for job in sweep[:8]))


def test_work_on_other_nodes_or_without_the_scarce_resource_is_not_named():
    rig = Rig(gpu_nodes(2))
    rig.submit(gpus=4, cpus_per_task=4, time=5 * HOUR)
    first_to_end = rig.submit(gpus=4, cpus_per_task=4, time=HOUR)
    rig.submit(on=["g2"], time=MINUTE)
    assert rig.why(rig.submit("bob", gpus=1, time=HOUR)).blockers == (first_to_end.id,)


def test_a_gap_that_is_too_short_is_blamed_on_what_ends_it_and_a_limit_that_fits_is_advised():
    rig = Rig(gpu_nodes())
    demo = rig.reserve(user="ada", gpus=4, time=HOUR, at=2 * HOUR)
    job = rig.submit(gpus=1, time=5 * HOUR)
    why = rig.why(job)
    assert why.text.splitlines() == [
        "It needs 1 GPU for 5h. Enough are free now, but only for 2h, "
        "because of reservation 1 of ada.",
        f"The GPUs of g1 are booked for reservation 1 of ada until {stamp(3 * HOUR)}.",
        "`ccs alter 2 --time 1h30m` would start it now.",
    ]
    assert why.blockers == (demo.id,)


@pytest.mark.parametrize(
    ("running", "waiting", "change"),
    [
        ({"gpus": 1}, {"gpus": 4}, "--gpus 3"),
        ({"memory_mib": 40 * 1024}, {"memory_mib": 32 * 1024}, "--mem 24G"),
        ({"cpus_per_task": 28, "memory_mib": 1024}, {"gpus": 1}, "--cpus 4"),
        ({"cpus_per_task": 20}, {"tasks": 16}, "--tasks 12"),
    ],
)
def test_the_mildest_change_that_starts_it_is_advised(running, waiting, change):
    rig = Rig(gpu_nodes(partition=Partition("main", kept_cpus_per_gpu=0)))
    rig.submit("ada", time=DAY, **running)
    job = rig.submit(time=HOUR, **waiting)
    ((command, options, start),) = advice(rig, job)
    assert (command, start) == (f"ccs alter 2 {change}", 0)
    rig.alter(job, **options)
    assert job.state is State.RUNNING


def test_another_partition_is_advised_only_to_those_who_may_use_it():
    island = with_spare_partition(gpu_nodes())
    closed = replace(island.partitions[1], users=frozenset({"ada"}))
    rig = Rig(replace(island, partitions=(island.partitions[0], closed)))
    rig.submit(gpus=4, time=DAY)
    hers, his = (rig.submit(user, gpus=1, time=HOUR) for user in ("ada", "bob"))
    assert [it[0] for it in advice(rig, hers)] == ["ccs alter 2 --partition spare"]
    assert advice(rig, his) == []


def test_a_change_is_not_advised_if_another_job_would_take_the_room():
    rig = Rig(whole_nodes())
    rig.submit(nodes=2, time=1000)
    wide = rig.submit(nodes=4, time=1000)
    rig.submit("u2", nodes=2, time=1500, priority=1)
    assert advice(rig, wide) == []
    rig.alter(wide, nodes=2)
    assert wide.start == 1000


def test_a_limit_is_told_with_the_jobs_that_fill_it():
    rig = Rig(gpu_nodes(2, site={"limits": (Limit(user="*", max_gpus=2),)}))
    rig.submit("ada", gpus=1, time=DAY)
    first, second, third = (rig.submit(gpus=2, time=HOUR) for _ in range(3))
    why = rig.why(third)
    assert why.text == (
        "It waits because user u1 has the limit max_gpus = 2. "
        "That is used by job 2 of u1, and then by job 3 of u1."
    )
    assert why.blockers == (first.id, second.id)


def test_a_blocked_job_is_told_which_resource_was_removed():
    node = Node("n1", "main", 4, 4096, resources=(("scratch", 100),))
    rig = Rig(island_of([node]))
    job = rig.submit(time=60, not_before=100, resources={("scratch", 60)})
    rig.restart(island_of([replace(node, resources=())]))
    assert "No node of partition main has 60 of scratch" in job.reason
    assert job.reason in rig.why(job).text


def busy_island(seed):
    random = Random(seed)
    is_shared = seed % 2
    more = {
        "policy": random.choice(["fcfs", "balanced", "balanced", "sjf", "fairshare"]),
        "guaranteed_per_user": random.choice([0, 2, 16]),
        "site": {"limits": (Limit(user="*", max_cpus=48),) * (random.random() < 0.3)},
    }
    island = gpu_nodes(3, **more) if is_shared else whole_nodes(6, **more)
    rig = Rig(with_spare_partition(island) if random.random() < 0.3 else island, past(HOUR))
    jobs = []
    for _ in range(14):
        options = {"time": random.randint(1, 30) * 10 * MINUTE, "nodes": random.randint(1, 6)}
        if is_shared:
            options |= {"nodes": None, "gpus": random.choice([None, 1, 2, 4])}
            options |= {"cpus_per_task": random.choice([1, 8, 24])}
            options |= {"memory_mib": random.choice([4, 16, 48]) * 1024}
        if jobs and random.random() < 0.1:
            options["after_any"] = [random.choice(jobs).id]
        try:
            if random.random() < 0.15:
                rig.reserve(at=rig.now + random.randint(1, 9) * HOUR, **options)
            else:
                jobs.append(rig.submit(f"u{random.randrange(3)}", **options))
        except CcsError:
            continue
        rig.run_until(rig.now + random.randrange(10 * MINUTE))
    rig.cycle()
    return rig, [job for job in jobs if job.state is State.PLANNED]


def test_asking_changes_no_slot_and_all_advice_comes_true():
    carried_out = set()
    for seed in range(60):
        rig, jobs = busy_island(seed)
        slots = [(job.slot, job.promise) for job in jobs]
        advised = [(job, *it) for job in jobs for it in advice(rig, job)]
        assert [(job.slot, job.promise) for job in jobs] == slots, seed
        if advised:
            job, command, options, start = Random(seed).choice(advised)
            before = job.start
            rig.alter(job, **options)
            assert job.start == start < before, (seed, command)
            assert (job.state is State.RUNNING) == (start == rig.now), (seed, command)
            carried_out |= options.keys()
    assert carried_out >= {"time", "nodes", "memory_mib", "cpus_per_task", "partition"}
