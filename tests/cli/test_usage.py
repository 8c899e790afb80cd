"""What the command line does without an island."""

import json
import subprocess
import sys

import click
import pytest

from ccs import cli


@pytest.fixture
def ccs(start_island, monkeypatch, capsys):
    """Runs a command in this process, which is ten times as quick as starting one."""
    island = start_island(up=False)
    monkeypatch.chdir(island.workdir)
    monkeypatch.setenv("CCS_SERVER", f"unix:{island.workdir}/none")

    def call(line):
        monkeypatch.setattr(sys, "argv", ["ccs", *line.split()])
        return cli._status_of(line.split()), *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--nodes 0 -- true", "--nodes must be from 1"),
        ("--after -t 2s -- true", "'--after'"),
        ("--mem --hold -- true", "'--mem'"),
        ("--time 0s -- true", "--time must be from 1s"),
        ("--time 1:30 -- true", "ambiguous"),
        ("--nodes 8-2 -- true", "runs backwards. Write 2-8"),
        ("--nodes 2-8:0 -- true", "not a number or a range"),
        ("--nodes 3-8:pow2 -- true", "cannot begin at 3"),
        ("--nodes 1-2 --cpus 1-2 -- true", "Only one of"),
        ("--gpus-per-node 1-2 -- true", "'1-2' is a range"),
        ("--time 1h-8h -- true", "Write 1h..8h"),
        ("--time 8h..1h -- true", "runs backwards"),
        ("--work 8h -- true", "--work needs a range"),
        ("-N 1-4 --work 8h --efficiency nan -- true", "not a fraction"),
        ("--signal USR3@5m -- true", "'USR3' is not a signal"),
        ("--licence matlab:many -- true", "not a licence"),
        ("--resource scratch:10G -- true", "not a resource"),
        ("--background --at 14:00 -- true", "does not go with --at"),
        ("--array 9-1 -- true", "runs backwards"),
        ("--array 1-99999999999 -- true", "100,000 elements"),
        ("--nodes 2 4 -- true", "'4' is a stray argument"),
        ("--gpus a100 -- true", "a100:2"),
        ("--mem 8 -- true", "needs a unit"),
        ("--env A -- true", "NAME=VALUE"),
        ("--after x -- true", "'x' is not an id"),
        ("--tiem 1h -- true", "--time"),
        ("--gres=gpu:2 job.sh", "In place of --gres, write --gpus-per-node"),
        ("-Jtrain job.sh", "In place of -J, write --name."),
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


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("reserve --at 9:00 --every week", "--count 12"),
        ("reserve --every week --count 2", "its first start"),
        ("reserve --at 9:00 --every 36h --count 2", "whole days"),
        ("reserve --at 9:00 --every day --count 99999999999", "from 1 to 1,000"),
        ("reserve --at 9:00 --zone Mars/Olympus", "not a time zone"),
        ("reserve --at 2027-03-28T02:30 --zone Europe/Berlin", "a clock change skips it"),
        ("offers --between +2h +1h", "runs backwards"),
        ("extend 7 0s", "from 1s"),
        ("squeue", "In place of squeue, write ccs ls."),
        ("sumbit", "'submit'"),
        ("admin darin", "'drain'"),
        ("cancel", "Say what to cancel"),
        ("cancel 7 --mine", "Say what to cancel"),
        ("status 7", "ccs show 7"),
        ("resize 7 --nodes some", "not a whole number"),
    ],
)
def test_other_commands_name_a_mistake_too(ccs, line, cause):
    status, _, err = ccs(line)
    assert status == 2
    assert cause in err


def test_an_island_that_is_away_is_never_an_empty_list(ccs):
    status, out, err = ccs("ls")
    assert (status, out) == (4, "")
    assert "No island answers" in err


def test_run_keeps_the_low_statuses_for_its_job(ccs):
    assert ccs("run --time 90 -- true")[0] == 125


@pytest.mark.parametrize("words", ["", "submit", "admin drain"])
def test_help_is_a_command_too(ccs, words):
    assert ccs(f"help {words}") == ccs(f"{words} --help")


def test_every_command_has_examples(ccs):
    for name in cli._ccs.list_commands(click.Context(cli._ccs)):
        status, out, _ = ccs(f"{name} --help")
        assert status == 0
        assert f" ccs {name}" in out.partition("Example")[2]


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


@pytest.mark.parametrize("command", ["ls", "token ls", "agent join", "admin account ls"])
def test_common_options_may_come_before_the_command(command):
    assert cli._command_first(["--json", *command.split()]) == [*command.split(), "--json"]
