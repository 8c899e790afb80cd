import pytest

from ccs.forecast.size_advice import Room, Run, after_memory_kill, after_success, after_timeout
from ccs.model.terms import ResourceRequest, Terms
from ccs.model.time import DAY, HOUR
from ccs.model.use import GpuTotals

GIB = 1024
ROOM = Room(time=DAY, memory_mib=64 * GIB, gpu_memory_mib=40 * GIB, is_shared=True)


def run(demand=None, **changes):
    """An hour of its four, with 8 CPUs and 32G."""
    terms = Terms(demand=ResourceRequest(**demand or {}), duration=4 * HOUR)
    return Run(terms, HOUR, 4 * HOUR, 1, 8, 32 * GIB, 7.5 * HOUR, 9 * GIB, GpuTotals())._replace(
        **changes
    )


def on_gpu(load, peak_gib, seconds=HOUR, **demand):
    totals = GpuTotals(1000 * seconds, 10 * seconds * load, peak_gib * GIB)
    return run({"gpus": 1, **demand}, gpu_totals=totals)


@pytest.mark.parametrize(
    ("used", "advice"),
    [
        (run(), "--cpus 8 --mem 12G --time 2h"),
        (run(cpu_seconds=1.5 * HOUR), "--cpus 2 --mem 12G --time 3h"),
        (run(cpu_seconds=2 * HOUR, tasks=4), "--cpus 2 --mem 12G --time 2h"),
        (run(peak_memory_mib=60 * GIB, seconds=20 * HOUR), "--cpus 8 --mem 64G --time 1d"),
    ],
)
def test_advice_has_headroom_allows_for_fewer_cpus_and_fits_the_node(used, advice):
    assert " ".join(after_success(used, ROOM)) == advice


@pytest.mark.parametrize(
    ("used", "advice"),
    [
        (on_gpu(10, 3), "--time 3h --gpus 0.25 --gpu-mem 4G"),
        (on_gpu(10, 12, gpu_model="a100"), "--time 2h --gpus a100:0.5 --gpu-mem 15G"),
        (on_gpu(90, 3), "--time 2h --gpus 1"),
        (on_gpu(10, 36), "--time 2h --gpus 1"),
        (on_gpu(30, 3, gpu_fraction=0.25), "--time 2h --gpus 0.5 --gpu-mem 4G"),
        (on_gpu(10, 3, seconds=HOUR // 2), "--time 2h --gpus 1"),
        (on_gpu(10, 3, gpus=2), "--time 2h --gpus 2"),
    ],
)
def test_a_part_of_a_gpu_is_advised_only_if_load_and_memory_are_known_to_fit(used, advice):
    assert " ".join(after_success(used, ROOM)[4:]) == advice


def test_no_part_of_a_gpu_is_advised_if_the_job_could_then_pass_the_longest_limit():
    advice = after_success(on_gpu(10, 3), ROOM._replace(time=2 * HOUR))
    assert advice[4:] == ["--time", "2h", "--gpus", "1"]


def test_whole_nodes_get_only_a_time():
    assert after_success(run(), ROOM._replace(is_shared=False)) == ["--time", "2h"]


def test_a_job_that_hit_its_own_limit_is_told_to_ask_for_more_if_there_is_more():
    killed, late = run(peak_memory_mib=32 * GIB), run(seconds=4 * HOUR)
    assert after_memory_kill(killed, ROOM) == ["--mem", "64G"]
    assert after_memory_kill(killed, ROOM._replace(memory_mib=32 * GIB)) == []
    assert after_memory_kill(run(), ROOM) == []
    assert after_timeout(late, ROOM) == ["--time", "8h"]
    assert after_timeout(late, ROOM._replace(time=4 * HOUR)) == []
    assert after_timeout(run(), ROOM) == []
