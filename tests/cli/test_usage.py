"""What the command line does without an island."""

import json
import subprocess
import sys

import click
import pytest

from ccs import cli


@pytest.fixture
def ccs(start_island, monkeypatch, capsys):
    """Calls `main` in this process, which is ten times as quick as starting one."""
    island = start_island(up=False)
    monkeypatch.chdir(island.workdir)
    monkeypatch.setenv("CCS_SERVER", f"unix:{island.workdir}/none")

    def call(line):
        monkeypatch.setattr(sys, "argv", ["ccs", *line.split()])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code, *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--nodes 0 -- true", "--nodes must be from 1"),
        ("--time 0s -- true", "--time must be from 1s"),
        ("--time 1:30 -- true", "ambiguous"),
        ("--nodes 2-8 --at 14:00 -- true", "'2-8' is a range"),
        ("--array 9-1 -- true", "runs backwards"),
        ("--array 1-99999999999 -- true", "100,000 elements"),
        ("--nodes 2 4 -- true", "'4' is a stray argument"),
        ("--gpus a100 -- true", "a100:2"),
        ("--mem 8 -- true", "needs a unit"),
        ("--env A -- true", "NAME=VALUE"),
        ("--after x -- true", "'x' is not an id"),
        ("--tiem 1h -- true", "--time"),
        ("hostname -s", "No such option"),
        ("hostname", "write: -- hostname"),
        ("", "nothing to run"),
    ],
)
def test_bad_input_is_refused_with_the_cause(ccs, line, cause):
    status, out, _ = ccs(f"submit --json {line}")
    answer = json.loads(out)
    assert (status, answer["offers"]) == (2, [])
    assert cause in answer["error"]


def test_an_island_that_is_away_is_never_an_empty_list(ccs):
    status, out, err = ccs("ls")
    assert (status, out) == (4, "")
    assert "No island answers" in err


def test_run_keeps_the_low_statuses_for_its_job(ccs):
    assert ccs("run --time 90 -- true")[0] == 125


def test_every_command_has_examples(ccs):
    for name in cli._ccs.list_commands(click.Context(cli._ccs)):
        status, out, _ = ccs(f"{name} --help")
        assert status == 0
        assert f"  ccs {name}" in out.partition("Example")[2]


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("submit --help", {"grpc", "rich"}),
        ("submit -- true", {"rich", "pydantic", "sqlalchemy", "psutil"}),
        ("ls", {"rich", "pydantic", "sqlalchemy", "psutil"}),
    ],
)
def test_a_call_loads_only_what_it_uses(ccs, line, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "ccs", *line.split()]
    report = subprocess.run(command, capture_output=True, text=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "click" in loaded
    assert not loaded & unwanted
