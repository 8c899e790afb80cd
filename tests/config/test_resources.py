"""The key `resources` of [[nodes]]."""

import pytest

from ccs.config.cluster_config import ClusterConfig, view_of
from ccs.config.file import read_island
from ccs.config.snapshot import from_json, to_json
from ccs.model.errors import InvalidInput
from ccs.model.head import Member
from ccs.model.machine import Island


def read(tmp_path, resources, agent="emulated"):
    (tmp_path / "site.toml").write_text(
        '[head]\naddresses = ["127.0.0.1"]\n[[nodes]]\nnames = "n1"\ncpus = 1\nmemory = "1G"\n'
        f'agent = "{agent}"\nresources = {resources}'
    )
    return read_island(tmp_path / "site.toml")


@pytest.mark.parametrize("agent", ["emulated", "local", "remote"])
def test_every_kind_of_node_has_its_resources_in_the_saved_config(tmp_path, agent):
    config = ClusterConfig(read(tmp_path, "{ scratch = 2000, fpga = 2, none = 0 }", agent))
    if agent == "remote":
        config = config.with_member(Member("n1", "key", 0, False, None, 4, 4096, ()))
    (node,) = from_json(Island, to_json(config.island())).nodes
    assert node.resources == (("fpga", 2), ("scratch", 2000))


def test_an_agent_is_sent_no_key_that_the_last_release_would_refuse(tmp_path):
    island, member = (
        read(tmp_path, "{ scratch = 1 }"),
        Member("n1", "key", 0, False, None, 1, 1, ()),
    )
    assert "resources" not in to_json(view_of(island, member, island.nodes[0]))


@pytest.mark.parametrize(
    ("resources", "fix"),
    [
        ("{ CPUs = 1 }", 'Use the key "cpus"'),
        ("{ Memory = 1 }", 'Use the key "memory"'),
        ("{ gpus = 1 }", 'Use the key "gpus"'),
        ("{ NODES = 1 }", "or another name"),
        ('{ "a:b" = 1 }', "Begin with a letter"),
        ('{ "" = 1 }', "Begin with a letter"),
        ('{ scratch = "2T" }', "leave it out: scratch = 2000"),
        ("{ scratch = 1.5 }", "whole number"),
        ("{ scratch = true }", "whole number"),
        ("{ scratch = -1 }", "from 0 to 100,000,000"),
        ('["scratch"]', "such as { scratch = 2000 }"),
        ("{" + ", ".join(f"r{n} = 1" for n in range(17)) + "}", "at most 16"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_names_the_key_and_the_fix(tmp_path, resources, fix):
    with pytest.raises(InvalidInput, match=r"nodes\[1\]\.resources") as caught:
        read(tmp_path, resources)
    assert fix in str(caught.value)
