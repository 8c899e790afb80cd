"""The submit of a large array cannot pause, so it goes into a gap between the promised starts."""

import time

import pytest

from ccs import State
from ccs.managers.planning.large_calls import best_moment
from tests.engine.rig import Rig, whole_nodes
from tests.harness import FOUR_NODES


def promised_at(*starts):
    rig = Rig(whole_nodes(len(starts)))
    for start in starts:
        rig.submit(nodes=1, duration=60, at=start)
    return rig


@pytest.mark.parametrize(
    ("elements", "starts", "moment"),
    [
        (1_000, [1], 0.5),
        (40_000, [4], 0.5),
        (40_000, [3], 4),
        (40_000, [3, 6, 11], 7),
        (40_000, [3, 6, 9, 12], 0.5),
    ],
)
def test_a_large_submit_takes_the_first_gap_if_one_comes_soon(elements, starts, moment):
    assert best_moment(promised_at(*starts).engine.plan, elements, 0.5) == moment


@pytest.mark.slow
def test_a_fixed_start_is_made_before_many_elements_are_taken_in(start_island):
    client = start_island(FOUR_NODES).client()
    client.wait(client.submit(["true"], time="1m"))
    fixed = client.reserve(nodes=1, time="1h", at=int(time.time()) + 4)
    array = {"command": ["true"], "array": range(6_000), "time": "1m", "hold": True}
    first, *_ = client.submit_many([array] * 10)
    assert client.get(fixed).state is State.RUNNING
    assert client.get(first.id + 1).submitted > fixed.start
