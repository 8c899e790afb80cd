"""Runs the commands of docs/how-to.md, and looks for each line of output that the page shows."""

import re
import shlex
from datetime import UTC, datetime
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "how-to.md").read_text()

FILE = re.compile(r"```\w+\n(# (\S+)\n.*?)```", re.DOTALL)
COMMAND = re.compile(r"^\$ ccs (.*)\n((?:[^$`].*\n)*)", re.MULTILINE)
VARYING = re.compile(r"…|\(in [^)]*\)|(?<!tomorrow )(?<![\d:])\d\d:\d\d(?::\d\d)?")


def pattern(line):
    return ".*".join(re.escape(part) for part in VARYING.split(" ".join(line.split())))


@pytest.mark.slow
def test_every_command_does_what_the_page_says(start_island):
    island = start_island(up=False)
    island.env["TZ"] = f"NOON{datetime.now(UTC).hour - 12:+}"  # So tomorrow is far enough away.
    for text, name in FILE.findall(PAGE):
        (island.workdir / name).write_text(text)
    commands = COMMAND.findall(PAGE)
    assert len(commands) == PAGE.count("$ ccs")
    for command, shown in commands:
        done = island.ccs(*shlex.split(command), check=False)
        said = done.stderr + done.stdout
        assert done.returncode == (3 if shown.startswith("ccs: ") else 0), (command, said)
        lines = [" ".join(line.split()) for line in said.splitlines()]
        for line in shown.splitlines():
            assert any(re.fullmatch(pattern(line), each) for each in lines), (command, line, said)
