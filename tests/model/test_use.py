import pytest

from ccs.model.time import DAY
from ccs.model.use import MOST_POINTS, History, Point, over_nodes


def test_a_history_covers_a_long_run_within_its_bound_and_keeps_means_and_peaks():
    history, times = History(), range(0, 2 * DAY, 10)
    for time in times:
        history.add(Point(time, cpus=time // 10 % 2, memory_mib=900 if time == 70 else 100))
        assert len(history.points) <= MOST_POINTS
    first, last = history.points[0], history.points[-1]
    assert len(history.points) > MOST_POINTS // 2
    assert (first.time, first.memory_mib, first.gpu_load) == (0, 900, None)
    assert last.time <= times[-1] < last.time + history.step
    assert [it.cpus for it in history.points] == pytest.approx([0.5] * len(history.points))


def test_a_gpu_load_is_the_mean_of_the_gpus_that_tell_theirs():
    nodes = [Point(5, 1, 10, 100, 7, weight=3), Point(5, 2, 20, 0, 8), Point(5, 3, 30, weight=4)]
    assert over_nodes(nodes) == Point(5, 6, 60, 75, 15)
