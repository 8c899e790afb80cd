from pathlib import Path

import pytest

from ccs.config.detect import this_machine
from ccs.config.file import read_island
from ccs.model.errors import InvalidInput
from ccs.model.machine import AgentKind, Gpu, Island, Node, Partition, Planning, Sharing
from tests.harness import FOUR_NODES

EXAMPLES = Path(__file__).parents[2] / "config"
LAB = Island(
    "lab",
    (Partition("main", Sharing.WHOLE_NODE),),
    tuple(Node(f"n{n}", "main", 2, 2048, agent=AgentKind.LOCAL) for n in (1, 2, 3, 4)),
    Planning(policy="fcfs", kill_grace=1),
)
MORE_NODES = '[[nodes]]\ncpus = 1\nmemory = "1G"\n'


@pytest.fixture
def read(tmp_path):
    def read(content: str | bytes) -> Island:
        file = tmp_path / "island.toml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_island(file)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(read, encoding, line_end):
    text = f"# Zoë's lab\n{FOUR_NODES}".replace("\n", line_end)
    assert read(text.encode(encoding)) == LAB


@pytest.mark.parametrize("encoding", ["cp1252", "cp1250", "mac-roman"])
def test_an_encoding_that_the_file_does_not_declare_is_refused_and_not_guessed(read, encoding):
    with pytest.raises(InvalidInput, match=r"island.toml: Its line 2 is not UTF-8 text. Save it"):
        read(f"\n# Zoë's lab\n{FOUR_NODES}".encode(encoding))


@pytest.mark.parametrize(
    ("name", "nodes"), [("workstation", 1), ("rehearsal", 4), ("emulated", 104)]
)
def test_the_examples_are_valid(name, nodes):
    assert len(read_island(EXAMPLES / f"{name}.toml").nodes) == nodes


def test_without_nodes_this_machine_is_the_one_node(read):
    island = read('[planning]\nguaranteed_per_user = "all"')
    assert island.nodes == (this_machine(),)
    assert island.partitions == (Partition("main"),)
    assert island.planning.guaranteed_per_user is None


def test_local_nodes_divide_what_they_leave_out(read):
    first, second = read('[[nodes]]\nnames = "a,b"\nagent = "local"').nodes
    here = this_machine()
    assert first.cpus == second.cpus == max(1, here.cpus // 2)
    assert first.memory_mib == second.memory_mib == here.memory_mib // 2


def test_gpus_are_a_count_or_a_list(read):
    counted, listed = read(
        f'{MORE_NODES}names = "a"\ngpus = 2\n{MORE_NODES}names = ["b"]\n'
        'gpus = [{model = "A100", memory = "80G", count = 2}, {model = "t4", memory = "16G"}]'
    ).nodes
    assert counted.gpus == (Gpu("gpu", 0),) * 2
    assert listed.gpus == (Gpu("a100", 81920), Gpu("a100", 81920), Gpu("t4", 16384))


def test_the_default_time_keeps_within_a_short_maximum(read):
    assert (
        read('[[partitions]]\nname = "quick"\nmax_time = "10m"').partitions[0].default_time == 600
    )


def test_a_policy_file_is_found_beside_the_config(read, tmp_path):
    (tmp_path / "mine.py").write_text(
        "class Mine:\n  def order(self, waiting, now): return waiting"
    )
    assert (
        read('[planning]\npolicy = "./mine.py:Mine"').planning.policy == f"{tmp_path}/mine.py:Mine"
    )


@pytest.mark.parametrize(
    ("right", "wrong", "key", "fix"),
    [
        ("cpus = 2", "cpu = 2", "nodes[1]", 'Did you mean "cpus"?'),
        ("cpus = 2", 'policy = "sjf"', "nodes[1]", "belongs in [planning]"),
        ("cpus = 2", "cpus = 0", "nodes[1].cpus", "greater than or equal to 1"),
        ("cpus = 2", 'cpus = "2"', "nodes[1].cpus", "without quotes"),
        ("cpus = 2", "cpus = true", "nodes[1].cpus", "whole number"),
        ("gpus = 0", "gpus = -1", "nodes[1].gpus", "or a list"),
        ('"2G"', "2048", "nodes[1].memory", "write 2048M or 2048G"),
        ('"2G"', "2G", "line 16", 'memory = "2G"'),
        ('"1s"', "30", "planning.kill_grace", "write 30s or 30m"),
        ("= 16", '= "some"', "planning.guaranteed_per_user", '"all"'),
        ('"fcfs"', '"fifo"', "planning.policy", "fcfs, sjf"),
        ('"fcfs"', '"fcfs"\nlaunch = 0', "planning", 'no key "launch"'),
        ('"whole-node"', '"whole_node"', "partitions[1].sharing", 'Did you mean "whole-node"?'),
        ('"whole-node"', '"shared"\ntopology = "adjacent"', "partitions[1].topology", "whole-node"),
        ('"whole-node"', '"whole-node"\ntopology = "switch"', "partitions[1].topology", "switch ="),
        ('"whole-node"', '"shared"\nmax_time = "1h"\ndefault_time = "2h"', "default_time", "1h"),
        ("[[nodes]]", "[nodes]", "nodes", "[[nodes]]"),
        ("[[nodes]]", '[[partitions]]\nname = "idle"\n[[nodes]]', "partitions[2]", "no nodes"),
        ("[[nodes]]", '[[partitions]]\nname = "main"\n[[nodes]]', "partitions[2].name", "twice"),
        ('partition = "main"', 'partition = "mian"', "nodes[1].partition", 'Did you mean "main"?'),
        ("n[1-4]", "n[4-1]", "nodes[1].names", "Write [1-4]"),
        ("n[1-4]", "..", "nodes[1].names", "another name"),
        ("n[1-4]", "n[1-4000]", "nodes", '"emulated"'),
        ('"local"', f'"local"\n{MORE_NODES}names = "n4"', "nodes[2].names", "n4 is there twice"),
        ('"local"', '"local"\n[[nodes]]\nnames = "far"', "nodes[2].cpus", "is needed"),
        (
            '"local"',
            f'"local"\n{MORE_NODES}names = "e"\nagent = "emulated"',
            "partitions[1]",
            "own",
        ),
        (FOUR_NODES, "", "island.toml", "--no-config"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_names_the_key_and_the_fix(read, right, wrong, key, fix):
    with pytest.raises(InvalidInput) as caught:
        read(FOUR_NODES.replace(right, wrong))
    assert key in str(caught.value)
    assert fix in str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidInput, match=r"nowhere\.toml: It cannot be read: No such file"):
        read_island(tmp_path / "nowhere.toml")
