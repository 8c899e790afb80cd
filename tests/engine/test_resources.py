import pytest

from ccs.model.errors import Refused
from ccs.model.machine import Gpu, Island, Node, Partition, Sharing
from ccs.model.slot import Size
from tests.engine.rig import Rig, island_of

A100, A10 = Gpu("a100-80gb", 81920), Gpu("a10", 24576)
NODES = [
    Node("gpu1", "main", 16, 1600, (A100, A100, A10, A10)),
    Node("gpu2", "main", 16, 1600, (A100, A100)),
    Node("small", "main", 4, 400),
    Node("big", "main", 8, 3200, features=frozenset({"avx512"})),
]


@pytest.fixture
def shared():
    return Rig(island_of(NODES))


@pytest.mark.parametrize(
    ("options", "nodes", "size"),
    [
        ({}, ["small"], Size(1, 1, 100, 0)),
        ({"cpus_per_task": 6}, ["big"], Size(1, 6, 2400, 0)),
        ({"memory_mib": 500}, ["big"], Size(1, 1, 500, 0)),
        ({"features": ["avx512"]}, ["big"], Size(1, 1, 400, 0)),
        ({"nodes": 2}, ["small", "big"], Size(2, 12, 3600, 0)),
        ({"nodes": 2, "tasks": 2}, ["small", "big"], Size(2, 2, 500, 0)),
        ({"tasks": 10}, ["big", "small"], Size(2, 10, 3400, 0)),
        ({"tasks": 2, "exclusive": True}, ["small"], Size(1, 4, 400, 0)),
        ({"gpus": 1}, ["gpu2"], Size(1, 8, 800, 1)),
        ({"gpus": 1, "cpus_per_task": 2}, ["gpu2"], Size(1, 2, 200, 1)),
        ({"gpus": 1, "gpu_model": "A10"}, ["gpu1"], Size(1, 4, 400, 1)),
        ({"gpus": 3}, ["gpu1"], Size(1, 12, 1200, 3)),
        ({"gpus": 4, "gpu_model": "a100"}, ["gpu2", "gpu1"], Size(2, 24, 2400, 4)),
        ({"on": ["gpu1", "big"]}, ["big", "gpu1"], Size(2, 2, 500, 0)),
        ({"exclude": ["small"]}, ["big"], Size(1, 1, 400, 0)),
    ],
)
def test_a_demand_gets_the_least_that_will_do(shared, options, nodes, size):
    job = shared.submit(**options)
    assert (job.nodes, job.size) == (nodes, size)


def test_totals_do_not_prove_that_a_job_fits():
    island = Rig(island_of([Node("n1", "main", 4, 400), Node("n2", "main", 4, 400)]))
    island.submit(cpus_per_task=3, time=10)
    island.submit(cpus_per_task=3, time=20)
    assert island.submit(cpus_per_task=2).start == 10
    assert island.submit(tasks=2, time=10).start == 0


def test_jobs_on_one_node_get_cores_and_gpus_of_their_own(shared):
    first = shared.submit(on=["gpu1"], gpus=1, cpus_per_task=2)
    second = shared.submit(on=["gpu1"], gpus=2, gpu_memory_mib=40000, cpus_per_task=1)
    assert first.placement[0][1:] == ((0, 1), (2,))  # The smaller kind of GPU will do.
    assert second.placement[0][1:] == ((2,), (0, 1))


@pytest.mark.parametrize(
    ("options", "resource"),
    [({"memory_mib": 1000}, "memory"), ({"cpus_per_task": 16}, "CPUs"), ({"gpus": 2}, "GPUs")],
)
def test_why_names_the_scarce_resource(shared, options, resource):
    hog = shared.submit(on=["gpu2"], cpus_per_task=1, memory_mib=1000, gpus=1)
    why = shared.why(shared.submit(on=["gpu2"], **options))
    assert (why.resource, why.blockers) == (resource, (hog.id,))


def test_whole_nodes_of_different_sizes_serve_one_job():
    island = Rig(island_of(NODES, Partition("main", Sharing.WHOLE_NODE)))
    job = island.submit(tasks=11)
    assert (job.nodes, [share.tasks for share in job.slot.shares]) == (["big", "small"], [8, 3])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"nodes": 5}, "Partition main has 4 nodes, not 5."),
        ({"tasks": 45}, "Partition main has room for 44 tasks of 1 CPU, not 45."),
        ({"cpus_per_task": 17}, "No node of partition main has 17 CPUs: the most is 16."),
        ({"memory_mib": 4096}, "No node of partition main has 4G of memory: the most is 3.1G."),
        (
            {"features": ["arm"]},
            "No node of partition main has the feature 'arm': there is avx512.",
        ),
        ({"gpus": 1, "gpu_model": "h100"}, "has a GPU of model 'h100': nodes have 2 a10 (24G) and"),
        ({"gpus": 7}, "Partition main has 6 GPUs, not 7."),
        ({"gpus": 5}, "with equally many on each node"),
        ({"on": ["n9"]}, "There is no node 'n9'. There are gpu[1-2],small,big."),
        ({"partition": "debug"}, "The island has no partition 'debug'. It has main."),
    ],
)
def test_what_can_never_run_is_refused_with_the_cause(shared, options, cause):
    with pytest.raises(Refused) as refusal:
        shared.submit(**options)
    assert cause in str(refusal.value)


def test_the_first_partition_that_can_run_a_request_gets_it():
    partitions = (Partition("short", max_time=60), Partition("long"))
    nodes = (Node("n1", "short", 1, 100), Node("n2", "long", 1, 100))
    island = Rig(Island("test", partitions, nodes))
    assert (island.submit().duration, island.submit(time=61).nodes) == (60, ["n2"])
    with pytest.raises(Refused, match="allows --time 1m at most"):
        island.submit(time=61, partition="short")


def test_tasks_per_node_waits_for_an_even_spread():
    island = Rig(island_of([Node(f"n{i}", "main", 3, 6) for i in (1, 2)]))
    island.submit(cpus_per_task=2, time=10)
    job = island.submit(nodes=2, tasks_per_node=2, time=10)
    assert (job.start, [share.tasks for share in job.slot.shares]) == (10, [2, 2])
    assert island.submit(tasks=3, tasks_per_node=2, time=10).size.nodes == 2
    with pytest.raises(Refused, match="4 CPUs: the most is 3"):
        island.submit(tasks_per_node=4)


def test_memory_per_cpu_decides_how_many_tasks_a_node_takes():
    island = Rig(island_of([Node(f"n{i}", "main", 4, 8) for i in (1, 2)]))
    job = island.submit(tasks=3, memory_per_cpu_mib=3, time=10)
    assert [(share.tasks, share.memory_mib) for share in job.slot.shares] == [(2, 6), (1, 3)]
    with pytest.raises(Refused, match="room for 4 tasks"):
        island.submit(tasks=5, memory_per_cpu_mib=3)


def test_either_of_two_features_will_do():
    nodes = [Node(name, "main", 1, 8, features=frozenset({name})) for name in "abc"]
    assert Rig(island_of(nodes)).submit(nodes=2, features={"c|b"}, time=10).nodes == ["b", "c"]
