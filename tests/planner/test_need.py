"""Searches over shared nodes, against trying every second."""

from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.model.machine import Island, Node, Partition, Planning, Sharing
from ccs.model.terms import Demand
from ccs.planner.booked import Booked
from ccs.planner.frontier import Frontier
from ccs.planner.space import Space

NODES = tuple(Node(f"n{n}", "main", 4, 4096) for n in range(6))
ISLAND = Island("test", (Partition("main", Sharing.SHARED),), NODES, Planning())
DEMANDS = [
    Demand(cpus_per_task=3, memory_mib=1024, partition="main"),
    Demand(cpus_per_task=1, memory_mib=3072, partition="main"),
    Demand(nodes=3, cpus_per_task=2, memory_mib=1024, partition="main"),
    Demand(tasks=7, memory_per_cpu_mib=2048, partition="main"),
]
JOBS = st.tuples(
    st.sampled_from(DEMANDS),
    st.integers(1, 20),
    st.sampled_from([0, 0, 0, 5, 30]),
    st.sampled_from([None, None, None, 1, 2, 5]),
)
"""A demand, a length, a first start, and which of the latest slots then moves away."""


def fits(space, demand, start, end):
    rooms = []
    for pool in space.pools.values():
        cpus, memory_mib = pool.cpus.least(start, end), pool.memory.least(start, end)
        if demand.tasks:
            rooms.append(min(cpus, memory_mib // demand.memory_per_cpu_mib))
        else:
            rooms.append(cpus >= demand.cpus_per_task and memory_mib >= demand.memory_mib)
    return sum(rooms) >= (demand.tasks or demand.nodes or 1)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(JOBS, min_size=20, max_size=40))
def test_each_job_of_a_pass_gets_the_first_second_at_which_it_fits(jobs):
    space = Space.of_island(ISLAND)
    frontiers = {demand: Frontier(space.need(demand)) for demand in DEMANDS}
    booked = []
    for demand, length, after, leaver in jobs:
        first = next(t for t in range(after, 1000) if fits(space, demand, t, t + length))
        assert frontiers[demand].find(length, after, 1000) == first
        shares = space.need(demand).shares
        booked.append(Booked(first, first + length, shares, space.claims(shares)))
        booked[-1].take()
        assert all(profile.least(first, first + length) >= 0 for profile, _ in booked[-1].claims)
        if leaver and leaver <= len(booked):
            gap = booked.pop(-leaver)
            gap.give_back()
            for frontier in frontiers.values():
                frontier.reopen(gap.start, gap.end)
