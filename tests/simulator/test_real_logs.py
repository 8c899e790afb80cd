"""ccs against results that others have produced."""

import csv
import gzip

import pytest

from ccs.model.errors import InvalidInput
from ccs.simulator.logs.csv_nodes import read_nodes
from ccs.simulator.logs.reading import read_log
from ccs.simulator.machine import on_whole_nodes, processors_of, sample_of
from ccs.simulator.scenario import Method
from tests.needs import real_data
from tests.simulator.stories import replayed, spot_checked

slow = pytest.mark.slow


def archive_log(name):
    (path,) = real_data("logs/swf").glob(f"{name}-*")
    return read_log([str(path)])


@pytest.mark.parametrize("scheduler", ["queue", "easy", "conservative"])
@pytest.mark.parametrize("name", ["KTH-SP2", "SDSC-BLUE"])
def test_every_start_equals_that_of_pyss(name, scheduler):
    log = read_log([str(real_data("reference") / f"{name}-untied.swf.gz")])
    with gzip.open(real_data("reference") / f"{name}-untied.{scheduler}.csv.gz", "rt") as file:
        expected = {row["job"]: int(row["start"]) for row in csv.DictReader(file)}
    for check in (True, False):  # Only without checks does the planner put off its backlog.
        trace = replayed(log, scheduler, check=check).trace
        assert {job.id: start for job, start, *_ in trace} == expected


@pytest.mark.parametrize(
    ("name", "scheduler", "slowdown"),
    [
        ("KTH-SP2", "easy", 92.58),  # Both as published by Gaussier et al., SC15.
        pytest.param("SDSC-SP2", "easy", 87.87, marks=slow),
        pytest.param("KTH-SP2", "conservative", 89.04, marks=slow),  # Both as pyss has them.
        pytest.param("SDSC-SP2", "conservative", 89.64, marks=slow),
    ],
)
def test_a_whole_log_gives_the_known_slowdown(name, scheduler, slowdown):
    replay = replayed if scheduler == "easy" else spot_checked
    figures = replay(archive_log(name), scheduler).figures
    assert figures.mean_bounded_slowdown == pytest.approx(slowdown, rel=0.01)


@pytest.mark.parametrize(
    ("limit", "replay"), [(150, replayed), pytest.param(3_000, spot_checked, marks=slow)]
)
def test_every_log_replays_and_breaks_no_promise(limit, replay):
    paths = sorted(real_data("logs").glob("*/*"))
    assert len(paths) >= 19
    for path in paths:
        log = read_log([str(path)], limit)
        if log.processors is None:
            with pytest.raises(InvalidInput, match="--processors"):
                processors_of(log)
        processors = log.processors or 4 * max(job.cpus for job in log.jobs)
        figures = replay(log, processors=processors).figures
        assert (figures.jobs, figures.broken_promises) == (len(log.jobs), 0), path.name


def trace(name, limit=None):
    return read_log([str(real_data("traces") / f"{name}.csv.gz")], limit)


def test_mira_is_as_busy_as_its_publishers_say():
    log = on_whole_nodes(trace("mira-2018"), 49_152)
    figures = replayed(log, "easy", check=False).figures
    assert (figures.jobs, len(figures.by_user)) == (22_508, 160)
    assert figures.utilisation == pytest.approx(0.86, abs=0.005)


@pytest.mark.parametrize("scheduler", list(Method))
def test_recent_traces_replay_without_naming_a_column(scheduler):
    nodes = read_nodes(str(real_data("traces") / "alibaba-2023-nodes.csv.gz"), {})
    assert (len(nodes.nodes), sum(len(node.gpus) for node in nodes.nodes)) == (1_523, 6_212)
    for log, island in (
        (trace("alibaba-2023-tasks", 150), sample_of(nodes, 8)),
        (on_whole_nodes(trace("eagle-2019-sample", 150), 400), None),
    ):
        figures = replayed(log, scheduler, island, check=False).figures
        assert (figures.jobs, figures.broken_promises) == (150, 0)
        assert figures.max_wait > 0
