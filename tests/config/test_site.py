"""Limits, licences, deployments, overlapping partitions, and policies of one's own."""

import shutil
from pathlib import Path

import pytest

from ccs.config.file import read_island
from ccs.config.home import Home
from ccs.config.policy_loader import load_policy
from ccs.model.errors import InvalidInput
from ccs.model.machine import Deployment, Limit, Partition, Sharing

EXAMPLES = Path(__file__).parents[2] / "config"
SITE = EXAMPLES / "site.toml"
OTHER = '[[partitions]]\nname = "far"\n[[nodes]]\nnames = "f"\npartition = "far"\nagent = "local"'


def test_the_example_says_what_it_means():
    site, scripts = read_island(SITE), EXAMPLES / "deploy"
    assert site.partitions[1] == Partition(
        "debug", Sharing.WHOLE_NODE, default_time=1800, max_time=1800, priority=10, within="main"
    )
    assert [node.also_in for node in site.nodes] == [{"debug"}, {"debug"}, set(), set()]
    assert site.limits[1] == Limit(account="course", max_nodes=2, max_time=4 * 3600)
    assert site.licences == {"matlab": 2}
    assert site.deployments == (
        Deployment("scratch", f"{scripts}/scratch.sh", 10, f"{scripts}/wipe.sh", 5),
    )


def test_the_daemons_get_all_of_it(tmp_path):
    home = Home(tmp_path)
    home.prepare()
    home.save_island(read_island(SITE))
    assert home.island() == read_island(SITE)


@pytest.mark.parametrize(
    ("right", "wrong", "key", "fix"),
    [
        ('"n[1-2]"', '"n[4-5]"', "partitions[2].nodes", "names n5"),
        ('nodes = "n[1-2]"', f'nodes = "n1,f"\n{OTHER}\n[[partitions]]\nname = "x"', "[2]", "one"),
        ("priority = 10", 'sharing = "shared"', "partitions[2].sharing", "Remove this key"),
        ('sharing = "whole-node"', 'nodes = "n1"', "partitions[1].nodes", "Remove it"),
        ('partition = "main"', 'partition = "debug"', "nodes[1].partition", "main"),
        ('account = "course"', 'partition = "debgu"', "limits[2].partition", '"debug"?'),
        ('max_nodes = 2\nmax_time = "4h"', "", "limits[2]", "limits nothing"),
        ("max_nodes = 2", "max_nodes = -2", "limits[2].max_nodes", "equal to 0"),
        ("[licences]", "[licenses]", "licenses", 'Did you mean "licences"?'),
        ("matlab = 2", '"mat:lab" = 2', "licences.mat:lab:", "one word"),
        ("[[deployments]]", "[deployments]", "deployments", "[[deployments]]"),
        ("deploy/wipe.sh", "wipe.sh", "deployments[1].restore", "relative to the config"),
        ('restore_time = "5s"', "", "deployments[1]", "both restore and restore_time"),
        ('half_life = "7d"', 'half_life = "soon"', "planning.policy", "not a duration"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_names_the_key_and_the_fix(tmp_path, right, wrong, key, fix):
    shutil.copytree(EXAMPLES / "deploy", tmp_path / "deploy")
    (tmp_path / "site.toml").write_text(SITE.read_text().replace(right, wrong))
    with pytest.raises(InvalidInput) as caught:
        read_island(tmp_path / "site.toml")
    assert key in str(caught.value)
    assert fix in str(caught.value)


OWN = """
class Plain:
    def order(self, waiting, now): return waiting

class Rich(Plain):
    def charge(self, user, cpu_seconds, at): self.share = 1 / cpu_seconds
    def orders(self, waiting, now): return [waiting, waiting[now::-1]][:now]
"""


def test_a_policy_of_ones_own_may_count_usage_and_try_several_orders(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    plain, rich = (load_policy(f"{tmp_path}/own.py:{name}", {}) for name in ("Plain", "Rich"))
    assert not hasattr(plain, "charge")
    assert not hasattr(plain, "orders")
    assert rich.orders("abc", 2) == [list("abc"), list("cba")]
    with pytest.raises(InvalidInput, match="Rich must return each request exactly once"):
        rich.orders("abcd", 2)
    with pytest.raises(InvalidInput, match="Rich must return at least one order"):
        rich.orders("abc", 0)
    with pytest.raises(InvalidInput, match="Rich failed: ZeroDivisionError"):
        rich.charge("u1", 0, 0)
