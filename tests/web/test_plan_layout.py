"""Where bars are drawn."""

import itertools
from datetime import UTC, datetime, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.client.results import Bar, BarPart, Firmness, Node, Partition
from ccs.mapper.chart_placement import _Chart
from ccs.model.slot import Slot
from ccs.model.terms import Kind
from ccs.web.plan_layout import bands_of, rows_of, until_evicted

NOW = datetime(2027, 3, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
ROWS = rows_of(
    [Node("big", "shared", 8, 1024), *(Node(f"n{at}", "whole", 2, 1024) for at in range(4))],
    [
        Partition(name, how, "any", HOUR, HOUR, 0)
        for name, how in (("whole", "whole-node"), ("shared", "shared"))
    ],
)


def bar(id, start, end, nodes=("big",), cpus=2, firmness=Firmness.ORDINARY, inside=None):
    window, parts = (NOW + start * HOUR, NOW + end * HOUR), (BarPart(nodes, cpus, 1, 0),)
    return Bar(id, "", "ada", Kind.JOB, firmness, *window, parts, inside)


def bands(*bars):
    return {it.id: edges for it, edges in bands_of(bars, ROWS, NOW)}


def test_adjacent_nodes_make_one_band():
    assert bands(bar(1, 0, 1, ("n3", "n0", "n1"))) == {1: [0, 2, 3, 4]}


def test_a_job_is_drawn_within_its_reservation():
    drawn = bands(bar(1, 0, 1), bar(2, 0, 2, cpus=4), bar(3, 1, 2, inside=2))
    assert drawn == {1: [4, 5], 2: [5, 7], 3: [5, 6]}


def test_a_background_job_lies_beside_what_runs_and_ends_where_it_is_evicted():
    idle = {"firmness": Firmness.BACKGROUND}
    assert bands(bar(1, -2, 99, **idle), bar(2, -1, 1)) == {2: [4, 5], 1: [5, 6]}
    bars = [bar(1, -1, 99, ("n0", "n1"), **idle), bar(2, 2, 3, ("n2",)), bar(3, 4, 5, ("n1",))]
    assert [it.end for it in until_evicted(bars, ROWS, NOW)] == [NOW + n * HOUR for n in (4, 3, 5)]


WINDOWS = st.tuples(st.integers(0, 8), st.integers(1, 4))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(WINDOWS, st.integers(1, 8)), max_size=14))
def test_slots_that_fit_a_shared_node_get_lanes_of_their_own(wishes):
    bars, used = [], [0] * 12
    for (start, length), cpus in wishes:
        if max(used[start : start + length]) + cpus <= 8:
            used[start : start + length] = (n + cpus for n in used[start : start + length])
            bars.append(bar(len(bars), start, start + length, cpus=cpus))
    lanes = {
        id: {n for a, b in zip(e[::2], e[1::2], strict=True) for n in range(int(2 * a), int(2 * b))}
        for id, e in bands(*bars).items()
    }
    assert all(len(lanes[it.id]) == it.parts[0].cpus for it in bars)
    for one, other in itertools.combinations(bars, 2):
        assert (
            one.end <= other.start or other.end <= one.start or not lanes[one.id] & lanes[other.id]
        )


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(WINDOWS, st.integers(1, 15)), max_size=12))
def test_the_sweep_of_a_sketch_finds_what_comparing_all_slots_finds(wishes):
    sheet, drawn = _Chart(), []
    for (start, length), nodes in wishes:
        slot, taken = Slot(start, start + length, ()), 0
        for other, theirs in drawn:
            taken |= theirs if other.start < slot.end and slot.start < other.end else 0
        assert sheet.taken_during(slot) == taken
        sheet.draw(slot, nodes)
        drawn.append((slot, nodes))
