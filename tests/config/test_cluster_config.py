"""How the config and the hosts that have joined make an island."""

import asyncio
import time
from pathlib import Path

import pytest

from ccs.config.cluster_config import ClusterConfig, view_of
from ccs.config.file import read_island
from ccs.config.snapshot import from_json, to_json
from ccs.managers.machine.fleet import Fleet
from ccs.model.errors import InvalidInput, Refused
from ccs.model.head import Member
from ccs.model.machine import Gpu

HEAD = '[head]\naddresses = ["head1"]\ndatabase = "postgresql://db/ccs"\n'
A100 = Gpu("a100", 81920)


@pytest.fixture
def cluster_config(tmp_path):
    def read(text=""):
        (tmp_path / "island.toml").write_text(HEAD + text)
        return ClusterConfig(read_island(tmp_path / "island.toml"))

    return read


def node(name, key=None, gpus=()):
    return Member(name, key or f"key of {name}", 0, cpus=8, memory_mib=4096, gpus=gpus)


def sizes(cluster_config):
    return {
        n.name: (n.partition, n.cpus, n.memory_mib, n.gpus) for n in cluster_config.island().nodes
    }


def test_nodes_need_no_entry_and_lie_in_natural_order(cluster_config):
    joined = cluster_config()
    assert joined.island().nodes == ()
    for member in (node("n10"), Member("login", "key", 0), node("n2", gpus=(A100,))):
        joined = joined.with_member(member)
    assert list(sizes(joined).items()) == [
        ("n2", ("main", 8, 4096, (Gpu("a100", 81920),))),
        ("n10", ("main", 8, 4096, ())),
    ]
    assert from_json(ClusterConfig, to_json(joined)) == joined


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", (8, 4096, (A100, A100))),
        ("cpus = 6", (6, 4096, (A100, A100))),
        ('memory = "1G"\ngpus = 0', (8, 1024, ())),
        ("gpus = 1", (8, 4096, (A100,))),
        ('gpus = {model = "big", count = 3}', (8, 4096, (("big", 81920),) * 2 + (("big", 0),))),
    ],
)
def test_what_the_config_says_wins_over_what_was_detected(cluster_config, keys, expected):
    joined = cluster_config(f'[[nodes]]\nnames = "n[1-2]"\n{keys}').with_member(
        node("n1", gpus=(A100,) * 2)
    )
    assert sizes(joined) == {"n1": ("main", *expected)}


def test_a_node_that_the_config_describes_whole_is_there_before_it_joins(cluster_config):
    declared = cluster_config('[[nodes]]\nnames = "n1"\ncpus = 4\nmemory = "1G"')
    assert sizes(declared) == {"n1": ("main", 4, 1024, ())}


def test_a_node_is_refused_if_no_partition_can_take_it(cluster_config):
    switched = cluster_config(
        '[[partitions]]\nname = "p"\nsharing = "whole-node"\ntopology = "switch"'
    )
    with pytest.raises(Refused, match="No partition takes n1"):
        switched.with_member(node("n1"))


def test_a_name_and_a_key_belong_together_until_revoked(cluster_config):
    joined = cluster_config().with_member(node("n1"))
    assert joined.with_member(node("n1")) == joined
    with pytest.raises(Refused, match="Another host has joined as n1"):
        joined.with_member(node("n1", key="another"))
    with pytest.raises(Refused, match="This host has joined as n1"):
        joined.with_member(node("n2", key="key of n1"))
    assert list(sizes(joined.without(["n1"]).with_member(node("n1", key="another")))) == ["n1"]


def test_a_standby_adds_its_address_and_may_be_a_node_too(cluster_config):
    standby = Member("head2", "key of head2", 0, is_head=True, address="10.0.0.2")
    island = cluster_config().with_member(standby).with_member(node("head2")).island()
    assert island.head.endpoints() == ["head1:7410", "10.0.0.2:7410"]
    assert island.head.members[0].roles == ["head", "node"]


@pytest.mark.parametrize("name", ["", "../etc", "-n", "a b", "n\n", "emulated", "n" * 65])
def test_a_name_that_would_be_unsafe_in_a_path_or_a_host_list_is_refused(cluster_config, name):
    with pytest.raises(InvalidInput, match="A host cannot be called"):
        cluster_config().with_member(node(name))


def test_the_example_says_what_it_means():
    example = ClusterConfig(read_island(Path(__file__).parents[2] / "config" / "cluster.toml"))
    joined = example.with_member(node("gpu2", gpus=(A100,))).with_member(node("n1"))
    assert sizes(joined) == {"gpu2": ("gpu", 8, 480 * 1024, (A100,)), "n1": ("main", 8, 4096, ())}


def test_a_host_is_told_nothing_of_the_database_or_of_other_hosts(cluster_config):
    island = cluster_config().with_member(node("n1")).with_member(node("other")).island()
    told = to_json(view_of(island, island.head.members[0], island.nodes[0]))
    assert "head1" in told
    assert "postgresql" not in told
    assert "other" not in told


def test_a_head_that_starts_waits_for_the_leases_of_a_longer_time_out(cluster_config, monkeypatch):
    old = cluster_config('[planning]\nnode_timeout = "1h"').with_member(node("n1"))
    stored = from_json(ClusterConfig, to_json(old.with_config(cluster_config().declared, b"")))
    pauses, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(pauses.append(seconds) or 0))

    async def first_news():
        fleet = Fleet(stored.island(), stored.old_leases_end - time.time())
        watching = asyncio.create_task(fleet.watch())
        news = await fleet.news()
        watching.cancel()
        return news

    assert asyncio.run(first_news()).nodes_down == ["n1"]
    assert 3600 < sum(pauses) < 4000
