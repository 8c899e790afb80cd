"""The steps of docs/slurm.md, with Debian's Slurm and an island side by side."""

import json

import pytest

from tests.harness import CCS, wait_for
from tests.peers.slurm import slurm  # noqa: F401

pytestmark = pytest.mark.slow


def test_a_node_moves_from_slurm_to_an_island_and_back(slurm, start_island):  # noqa: F811
    head, node = start_island(up=False), start_island(up=False)

    def ccs(host, *words, **env):
        return slurm.run(CCS, *words, env=host.env | env).stdout

    config = ccs(head, "slurm", "import", slurm.config) + '[head]\naddresses = ["127.0.0.1"]\n'
    head.config.write_text(config)
    founded = json.loads(ccs(head, "admin", "init", "--config", head.config, "--json"))

    slurm.run("scontrol", "update", "NodeName=n1", "State=drain", "Reason=ccs")
    wait_for(lambda: "drained" in slurm.run("sinfo", "-h", "-n", "n1", "-o", "%T").stdout)
    ccs(node, "agent", "join", "--name", "n1", CCS_INVITATION=founded["invitation"])
    assert ccs(head, "run", "-t", "1m", "--", "printenv", "CCS_NODE") == "n1\n"
    assert slurm.run("srun", "printenv", "SLURMD_NODENAME").stdout == "n2\n"

    ccs(head, "admin", "drain", "n1", "--reason", "slurm")
    slurm.run("scontrol", "update", "NodeName=n1", "State=resume")
    assert slurm.run("srun", "-wn1", "printenv", "SLURMD_NODENAME").stdout == "n1\n"
    assert not any(each["up"] for each in json.loads(ccs(head, "nodes", "--json")))
