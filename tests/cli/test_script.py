import pytest

from ccs import InvalidInput
from ccs.cli.common.job_script import job_options

SCRIPT = """\
#!/bin/sh
# Trains the model.
#CCS --time 2h --name "run 2"   # a comment
#CCS --env A=1 --env B=x#y
##CCS --nodes 9

#CCS --not-before 2027-03-01T14:00:00Z --after 3,4
#CCS --after 5_1
echo done
"""


@pytest.fixture
def read(tmp_path):
    def read(script: bytes, *words, **values):
        path = tmp_path / "train.sh"
        path.write_bytes(script)
        return job_options([str(path), *words], values)

    return read


def test_a_script_carries_its_options(read):
    options = read(SCRIPT.encode(), "data", "--", "--rate", "1")
    assert options.pop("not_before").isoformat() == "2027-03-01T14:00:00+00:00"
    assert options == {
        "time": 7200,
        "name": "run 2",
        "env": {"A": "1", "B": "x#y"},
        "after": ("3", "4", "5_1"),
        "script": SCRIPT.encode(),
        "command": ["data", "--rate", "1"],
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_script_from_windows_reads_the_same(read, encoding):
    assert read(SCRIPT.replace("\n", "\r\n").encode(encoding)) == read(SCRIPT.encode())


def test_the_command_line_wins(read):
    options = read(SCRIPT.encode(), time=60, at="noon", env=(("A", "2"),))
    assert (options["time"], options["env"]) == (60, {"A": "2", "B": "x#y"})
    assert "not_before" not in options


def test_one_size_on_the_command_line_replaces_a_diffuse_request(read):
    script = b"#CCS --nodes 2-8 --work 8h --efficiency 90% --prefer largest\ntrue\n"
    assert read(script)["efficiency"] == 0.9
    assert read(script, nodes="4", time=60).keys() == {"name", "nodes", "time", "script", "command"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--time 90", "ambiguous"),
        ("--tiem 1h", "--time"),
        ("--nodes 2 4", "'4' is a stray argument"),
        ("--name 'open", "No closing quotation"),
    ],
)
def test_a_mistake_names_its_line(read, line, cause):
    with pytest.raises(InvalidInput, match=f"train.sh, line 2: .*{cause}"):
        read(f"#!/bin/sh\n#CCS {line}\ntrue\n".encode())


@pytest.mark.parametrize(
    "script", [b"set -e\n#CCS --time 1h\n", b"#!/bin/sh\n#PBS -l walltime=60\n"]
)
def test_a_line_that_does_not_count_is_pointed_out(read, capsys, script):
    assert "time" not in read(script)
    assert "line 2 is ignored" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--test-only", "--clusters=other", "--contiguous"])
def test_an_sbatch_line_that_cannot_be_honoured_is_refused(read, option):
    with pytest.raises(InvalidInput, match=option.partition("=")[0]):
        read(f"#!/bin/sh\n#SBATCH {option}\ntrue\n".encode())
