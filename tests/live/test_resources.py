"""A site's own resources, from the config file to the command line."""

from tests.harness import wait_for

SITE = """
[[nodes]]
names = "n1"
cpus = 4
memory = "4G"
agent = "emulated"
resources = { scratch = 100 }
"""


def test_jobs_share_a_nodes_scratch_across_restarts_and_reloads(start_island):
    island = start_island(SITE)
    job = "--time", "1h", "--resource", "scratch:60", "--", "true"
    first, second = (island.json("submit", *job)["id"] for _ in "ab")
    refused = island.ccs("submit", "--resource", "disk:1", "--", "true", check=False)
    assert (refused.returncode, "It has scratch" in refused.stderr) == (3, True)

    island.ccs("restart")
    assert "60/100 scratch" in island.ccs("nodes").stdout
    assert "scratch:60 on each node" in island.ccs("show", first).stdout
    assert "scratch" in island.ccs("why", second).stdout

    island.config.write_text(SITE.replace("100", "50"))
    assert "would end what runs there" in island.ccs("admin", "reload", check=False).stderr
    island.config.write_text(SITE.replace("100", "120"))
    island.ccs("admin", "reload")
    wait_for(lambda: island.json("nodes")[0]["resources_used"] == {"scratch": 120})
    assert island.json("show", second)["resources"] == {"scratch": 60}
