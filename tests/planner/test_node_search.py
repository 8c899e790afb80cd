"""Searches over shared nodes, against trying every second."""

from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.model.machine import Island, Node, Partition, Planning, Sharing
from ccs.model.terms import ResourceRequest
from ccs.planner import pool_set
from ccs.planner.pool import CPUS, MEMORY
from ccs.planner.slot_query import earliest

NODES = tuple(
    Node(f"n{n}", "main", 4 + n % 2, 12, resources=(("disk", 3 + n),) if n else ())
    for n in range(7)
)
ISLAND = Island("test", (Partition("main", Sharing.SHARED),), NODES, Planning())
WIDTHS = st.sampled_from(
    [{}, {}, {"nodes": 2}, {"nodes": 3}, {"tasks": 3}, {"tasks": 6}, {"nodes": 2, "tasks": 3}]
)
MEMORIES = st.sampled_from(["memory_mib", "memory_per_cpu_mib"])
JOBS = st.tuples(
    st.builds(
        lambda width, cpus, memory, mib, disk: ResourceRequest(
            **width,
            **{memory: mib} if mib else {},
            cpus_per_task=cpus,
            resources=frozenset({("disk", disk)} if disk else ()),
            partition="main",
        ),
        WIDTHS,
        st.integers(1, 2),
        MEMORIES,
        st.integers(0, 3),
        st.sampled_from([0, 0, 2, 5]),
    ),
    st.integers(1, 20),
    st.sampled_from([0, 0, 0, 5, 30]),
    st.sampled_from([None, None, None, 1, 2, 5]),
)
"""A demand, a length, a first start, and which of the latest slots then moves away."""


def tasks_that_fit(pool, demand, start, end):
    free = {resource: profile.least(start, end) for resource, profile in pool.profiles.items()}
    for tasks in range(pool.node.cpus, 0, -1):
        cpus = tasks * demand.cpus_per_task
        memory = demand.memory_mib or cpus * (demand.memory_per_cpu_mib or 0)
        taken = {CPUS: cpus, MEMORY: memory or 12 * cpus // pool.node.cpus} | dict(demand.resources)
        if all(amount <= free.get(resource, 0) for resource, amount in taken.items()):
            return tasks
    return 0


def fits(space, demand, start, end):
    rooms = sorted(tasks_that_fit(pool, demand, start, end) for pool in space.pools.values())
    best = rooms[-(demand.nodes or 0) :]
    return sum(best) >= (demand.tasks or 1) and (all(best) or not demand.nodes)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(JOBS, min_size=30, max_size=60), st.sampled_from([2, 3, 16]))
def test_each_job_gets_the_first_second_at_which_it_fits(jobs, group):
    with patch.object(pool_set, "_GROUP", group):
        space = pool_set.PoolSet.of_island(ISLAND)
    booked = []
    for demand, length, after, leaver in jobs:
        first = next(t for t in range(after, 2000) if fits(space, demand, t, t + length))
        assert earliest(space.search(demand), length, after, first - 1) is None
        booked.append(slot := earliest(space.search(demand), length, after, 2000))
        assert slot.start == first
        assert slot.claims == space.claims(slot.shares)
        assert sum(share.tasks for share in slot.shares) == (demand.tasks or demand.nodes or 1)
        slot.take()
        assert all(profile.least(first, first + length) >= 0 for profile, _ in slot.claims)
        if leaver and leaver <= len(booked):
            booked.pop(-leaver).give_back()


def test_the_pools_for_a_constraint_are_found_once_whatever_the_amounts():
    space = pool_set.PoolSet.of_island(ISLAND)
    demands = (ResourceRequest(None, n, 1, n, partition="main") for n in range(1, 9))
    searches = [space.search(demand) for demand in demands]
    space.set_down(frozenset({"n1"}), True)
    searches.append(space.search(ResourceRequest(partition="main")))
    assert all(search.candidates is searches[0].candidates for search in searches)
