import shutil
from pathlib import Path

import pytest

from ccs import InvalidInput
from ccs.compat.slurm.conf_import import import_config
from ccs.config.file import read_island
from ccs.model.machine import Gpu, Sharing
from ccs.model.time import DAY, HOUR

SITE = Path(__file__).with_name("site")
NODES = "NodeName=n[1-4] CPUs=8 RealMemory=1000\n"


@pytest.fixture
def imported(tmp_path):
    def imported(conf: str | Path):
        if isinstance(conf, str):
            (tmp_path / "slurm.conf").write_text(conf)
        result = import_config(conf if isinstance(conf, Path) else tmp_path / "slurm.conf")
        (tmp_path / "island.toml").write_text(result.config)
        return read_island(tmp_path / "island.toml"), result

    return imported


def test_a_sites_nodes_partitions_and_policy_are_carried(imported):
    island, _ = imported(SITE / "slurm.conf")
    nodes = {node.name: node for node in island.nodes}
    assert (island.name, len(nodes)) == ("tarn", 44)
    assert (nodes["c007"].cpus, nodes["c007"].memory_mib) == (64, 257_000)
    assert nodes["c007"].features == {"icelake", "ib"}
    assert nodes["big1"].memory_mib == 1_024_000
    assert nodes["g2"].gpus == (Gpu("a100", 0),) * 4
    assert [gpu.model for gpu in nodes["g3"].gpus] == ["h100", "h100", "l40"]

    batch, debug, gpu = island.partitions
    assert (batch.name, batch.default_time, batch.max_time) == ("batch", 4 * HOUR, 2 * DAY)
    assert (debug.within, debug.max_time, debug.priority) == ("batch", HOUR // 2, 4)
    assert (gpu.sharing, gpu.accounts) == (Sharing.WHOLE_NODE, {"ml"})
    assert (island.planning.policy, island.planning.kill_grace) == ("fairshare", 60)
    assert island.licences == {"matlab": 10, "ansys@flex": 1}


def test_what_is_not_carried_is_listed_with_its_place(imported):
    _, result = imported(SITE / "slurm.conf")
    assert [line.split(": ")[:2] for line in result.missed] == [
        ["nodes.conf:3", "Weight=50"],
        ["nodes.conf:4", "Gres=shard:16"],
        ["nodes.conf:6", "NodeName=login1"],
        ["slurm.conf:2", "SlurmctldHost=head1"],
        ["slurm.conf:11", "AccountingStorageType=accounting_storage/slurmdbd"],
        ["slurm.conf:23", "AllowGroups=ml"],
        ["slurm.conf:24", "PartitionName=mixed"],
    ]
    assert all(line in result.config for line in result.missed)
    assert "AuthType" in result.needless


def test_preemption_is_missed_with_the_way_to_get_it(imported):
    _, result = imported(f"PreemptType=preempt/qos\n{NODES}PartitionName=a Nodes=ALL")
    assert "[[qos]] with preemptible = true" in result.missed[0]


def test_files_from_windows_read_the_same(imported, tmp_path):
    copy = Path(shutil.copytree(SITE, tmp_path / "copy"))
    for path in copy.iterdir():
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert imported(copy / "slurm.conf") == imported(SITE / "slurm.conf")


def test_a_default_partition_may_overlap_a_larger_one(imported):
    conf = "PartitionName=all Nodes=ALL\nPartitionName=few Nodes=n1 Default=YES"
    island, result = imported(NODES + conf)
    assert [(each.name, each.within) for each in island.partitions] == [
        ("few", "all"),
        ("all", None),
    ]
    assert not result.missed


def test_a_partition_that_straddles_another_keeps_its_own_nodes(imported):
    island, result = imported(NODES + "PartitionName=a Nodes=n[1-3]\nPartitionName=b Nodes=n[3-4]")
    assert [node.partition for node in island.nodes] == ["a", "a", "a", "b"]
    assert "keeps only n4" in result.missed[0]


@pytest.mark.parametrize(
    ("gres", "models", "is_missed"),
    [
        ('Name="gpu" Type="t4" File="/dev/nvidia[0-1]"', ["t4", "t4"], False),
        ("Name=gpu Type=t4 File=/dev/nvidia[0-3]", ["t4", "t4"], False),
        ("Name=gpu Type=t4 Count=1\nName=gpu Type=l4 Count=1", ["t4", "l4"], False),
        ("Name=gpu Type=t4 Count=2\nName=gpu Type=l4 Count=1", ["gpu", "gpu"], True),
    ],
)
def test_models_come_from_gres_conf_or_are_missed(imported, tmp_path, gres, models, is_missed):
    (tmp_path / "gres.conf").write_text(gres)
    island, result = imported("NodeName=g RealMemory=9 Gres=gpu:2\nPartitionName=a Nodes=g")
    assert [gpu.model for gpu in island.nodes[0].gpus] == models
    assert bool(result.missed) == is_missed


def test_slurms_other_spellings_are_read(imported):
    conf = 'PartitionName=spare Nodes=" "\nPartitionName=a Nodes=ALL\nPartitionName=b\\#1 Nodes=n1 '
    island, _ = imported(f"{NODES}{conf}Default=true AllowAccounts=all # why")
    assert [(it.name, it.accounts) for it in island.partitions] == [("b#1", set()), ("a", set())]


def test_switches_come_from_topology_conf(imported, tmp_path):
    leaves = "SwitchName=s1 Nodes=n[1-2]\nSwitchName=s2 Nodes=n[3-4]\n"
    (tmp_path / "topology.conf").write_text(leaves + "SwitchName=top Switches=s[1-2]\n")
    island, _ = imported(NODES + "PartitionName=a Nodes=ALL")
    assert [node.switch for node in island.nodes] == ["s1", "s1", "s2", "s2"]


@pytest.mark.parametrize(
    ("conf", "cause"),
    [
        ("", "no partition with nodes"),
        ("hello world", "slurm.conf:1: 'hello world' is not of the form"),
        ("Include slurm.conf", "includes itself"),
        ("Include other.conf", "other.conf: It cannot be read"),
        ('NodeName="n1 CPUs=2"', "slurm.conf:1: The quotes after NodeName= take in other keys"),
        (NODES + "NodeName=n4", "slurm.conf:2: n4 is in an earlier NodeName line"),
        ("NodeName=n1 CPUs=70000\nPartitionName=a Nodes=n1", "cpus: It must be less .* 65536"),
        ("NodeName=n1 CPUs=many", "slurm.conf:1: CPUs=many must be a whole number"),
        ("NodeName=n[1-999999999] RealMemory=1", "slurm.conf:1: .* at most 200,000"),
        (NODES + "PartitionName=a Nodes=n9", "slurm.conf:2: No NodeName line has n9"),
        (NODES + "PartitionName=a Nodes=n1 MaxTime=soon", "slurm.conf:2: 'soon' is not a time"),
    ],
)
def test_a_mistake_names_its_place(imported, conf, cause):
    with pytest.raises(InvalidInput, match=cause):
        imported(conf)
