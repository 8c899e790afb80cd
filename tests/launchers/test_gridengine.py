import re

import pytest

from tests.harness import wait_for
from tests.launchers.clusters import check_contract, farm_on, start_open_ended
from tests.peers.gridengine import gridengine  # noqa: F401

pytestmark = pytest.mark.slow


def test_the_scripts_keep_the_contract_and_show_nobody_the_environment(gridengine):  # noqa: F811
    def while_running(id):
        assert "s3cret" not in gridengine.run("qstat", "-j", id).stdout
        assert not list(gridengine.workdir.glob("*.env"))

    check_contract(gridengine, "gridengine", "localhost", while_running)


def test_a_campaign_runs_on_grid_engine(gridengine, start_island):  # noqa: F811
    island = start_island()
    id = farm_on(gridengine, island, "gridengine,cpus=2", script="echo {item} $QUEUE")
    assert island.client().campaigns.wait(id, 120).launchers == {"gridengine": 12}
    texts = [path.read_text() for path in sorted((gridengine.workdir / "results").iterdir())]
    assert texts == [f"{number} main\n" for number in range(1, 13)]
    assert not island.client().list(all=True)
    wait_for(lambda: not gridengine.run("qstat").stdout, 90)


def test_work_without_a_time_limit_asks_for_the_longest_that_is_allowed(gridengine):  # noqa: F811
    gridengine.run("qconf", "-mattr", "queue", "h_rt", "36:00:00", "main")
    id = start_open_ended(gridengine, "gridengine", memory_mib=10)
    shown = gridengine.run("qstat", "-j", id).stdout
    assert "h_rt=129600" in shown
    assert "mem_free=10M" in shown
    gridengine.run("qdel", id)


def test_a_job_books_its_gpus_and_memory_once_however_the_cell_counts(gridengine):  # noqa: F811
    counted = {"by_slot": "YES", "by_job": "JOB", "uncounted": "NO"}
    lines = "".join(f"{name} {name} INT <= YES {how} 0 0\n" for name, how in counted.items())
    (gridengine.home / "complexes").write_text(gridengine.run("qconf", "-sc").stdout + lines)
    gridengine.run("qconf", "-Mc", gridengine.home / "complexes")
    one_of_each = ",".join(f"{name}=1" for name in counted)
    gridengine.run("qconf", "-mattr", "exechost", "complex_values", one_of_each, "localhost")
    for name, asked in (("by_slot", "0.333333"), ("by_job", "1"), ("uncounted", "1")):
        # The launcher has the cell verify this job, which fails if it needs a second GPU.
        size = {"cpus": 3, "gpus": 1, "memory_mib": 30, "on": ["localhost"]}
        id = start_open_ended(gridengine, "gridengine", {"gpu_resource": name}, **size)
        limits = re.search(r"hard resource_list:\s*(\S+)", gridengine.run("qstat", "-j", id).stdout)
        assert {f"{name}={asked}", "mem_free=30M"} <= set(limits[1].split(","))
        gridengine.run("qdel", id)
