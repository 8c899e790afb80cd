import pytest

from tests.campaigns.jobs import AWAIT, running
from tests.harness import FOUR_NODES, wait_for
from tests.launchers.clusters import check_contract, farm_on, run_script, start_open_ended
from tests.peers.slurm import slurm  # noqa: F401

pytestmark = pytest.mark.slow


def test_the_scripts_keep_the_contract(slurm):  # noqa: F811
    check_contract(slurm, "slurm", "n1")


def test_work_without_a_time_limit_asks_for_the_longest_that_is_allowed(slurm):  # noqa: F811
    def allow(time):
        slurm.run("scontrol", "update", "PartitionName=main", f"MaxTime={time}")

    def limit():
        run_script(slurm, "slurm", "status", ids=[id])
        return slurm.run("squeue", "-h", "-j", id, "-o", "%l").stdout.strip()

    slurm.run("scontrol", "update", "PartitionName=main", "State=DOWN")
    allow("36:00:00")
    id = start_open_ended(slurm, "slurm")
    try:
        assert limit() == "1-12:00:00"
        allow("20:00:00")
        slurm.run("scontrol", "update", "PartitionName=main", "State=UP")
        wait_for(lambda: limit() != "1-12:00:00", 90)  # It would be pending for ever.
    finally:
        slurm.run("scancel", id)
        allow("UNLIMITED")


def test_a_campaign_uses_several_launchers_and_outlives_one_and_its_driver(slurm, start_island):  # noqa: F811
    island = start_island(FOUR_NODES.replace("n[1-4]", "here"))
    launchers = ("slurm,cpus=2", "ccs", "slurm,partition=none")
    campaigns = island.client().campaigns
    id = farm_on(slurm, island, *launchers, script=f"{AWAIT}; echo {{item}}")

    wait_for(lambda: campaigns.get(id).tasks.running == 6, 120)
    wait_for(lambda: "invalid partition" in " ".join(campaigns.get(id).warnings))
    running(island, "--child")[0].kill()
    slurm.run("scancel", "--signal=KILL", "--full", "--state=running", "--nodelist=n1")
    wait_for(lambda: campaigns.get(id).failures, 120)
    (slurm.workdir / "go").touch()

    done = campaigns.wait(id, 120)
    assert done.state == "done"
    assert min(done.launchers["slurm"], done.launchers["ccs"]) >= 2
    texts = [path.read_text() for path in sorted((slurm.workdir / "results").iterdir())]
    assert texts == [f"{number}\n" for number in range(1, 13)]
    wait_for(lambda: not running(island, "ccs.campaigns.driver"), 90)
    wait_for(lambda: not slurm.run("squeue", "-h").stdout, 90)
