"""Classes of service and quotas in the config."""

import pytest

from ccs.config.file import read_island
from ccs.model.errors import InvalidInput
from ccs.model.machine import Limit, Qos, Quota

SITE = """
[[partitions]]
name = "main"

[[partitions]]
name = "few"
nodes = "g1"

[[nodes]]
names = "g[1-3]"
partition = "main"
cpus = 8
memory = "8G"
gpus = 4
agent = "emulated"

[[qos]]
name = "debug"
priority = 100
max_time = "30m"

[[qos]]
name = "scavenge"
preemptible = true
accounts = ["physics"]

[[limits]]
qos = "scavenge"
max_gpus = 6

[[quotas]]
account = "vision"
gpus = 8

[[quotas]]
account = "speech"
gpus = 4
"""


def read(tmp_path, text):
    (tmp_path / "island.toml").write_text(text)
    return read_island(tmp_path / "island.toml")


def test_the_limits_of_a_class_bind_each_user_in_it(tmp_path):
    island = read(tmp_path, SITE)
    scavenge = Qos("scavenge", preemptible=True, accounts=frozenset({"physics"}))
    assert island.qos == (Qos("debug", priority=100), scavenge)
    assert Limit(user="*", qos="debug", max_time=1800) in island.limits
    assert island.quotas == (Quota("vision", gpus=8), Quota("speech", gpus=4))


@pytest.mark.parametrize(
    ("right", "wrong", "key", "fix"),
    [
        ('name = "debug"', "", "qos[1]", "name"),
        ('name = "debug"', 'name = "scavenge"', "qos[2].name", "twice"),
        ('name = "debug"', 'name = "de bug"', "qos[1].name", "one word"),
        ('name = "debug"', 'name = "*"', "qos[1].name", "every class"),
        ("priority = 100", 'priority = "high"', "qos[1].priority", "number"),
        ("priority = 100", "priority = 10000000000", "qos[1].priority", "less than"),
        ('max_time = "30m"', "max_time = 30", "qos[1].max_time", "30m"),
        ("preemptible", "preemptable", "qos[2]", '"preemptible"?'),
        ('["physics"]', '"physics"', "qos[2].accounts", "list"),
        ('qos = "scavenge"', 'qos = "scavenger"', "limits[1].qos", '"scavenge"?'),
        ('"speech"', '"vision"', "quotas[2].account", "already"),
        ('"speech"', '"*"', "quotas[2].account", "Name one account"),
        ("gpus = 8", "", "quotas[1]", "owns nothing"),
        ("gpus = 8", "gpus = -1", "quotas[1].gpus", "equal to 0"),
        ("gpus = 8", "gpus = 9", "quotas[2].gpus", "add up to 13, but the island has 12"),
        ("gpus = 8", "cpus = 25", "quotas[1].cpus", "the island has 24"),
        ("gpus = 8", 'gpus = 5\npartition = "few"', "quotas[1].gpus", "partition few has 4"),
        ("gpus = 8", 'gpus = 1\npartition = "few"', "quotas[2].gpus", "shares nodes"),
        ("gpus = 8", 'gpus = 1\npartition = "mian"', "quotas[1].partition", '"main"?'),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_names_the_key_and_the_fix(tmp_path, right, wrong, key, fix):
    with pytest.raises(InvalidInput) as refusal:
        read(tmp_path, SITE.replace(right, wrong))
    assert key in str(refusal.value)
    assert fix in str(refusal.value)
