"""Pages whose commands all run on one machine. tests/cluster/test_guide.py runs docs/cluster.md."""

import os
import shutil
import subprocess
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from ccs.config.home import Home
from tests.docs.pages import ROOT, page
from tests.docs.reader import Reader, Step, missing_line, steps_of
from tests.harness import CCS

SLOW = ("how-to", "operating", "campaigns", "coallocation", "policies", "simulator")


@pytest.fixture
def terminal(start_island):
    """Each command has a shell of its own, and leaves its variables to the next."""
    island = start_island(up=False)
    scratch = island.workdir.parent
    env = island.env | {
        "PATH": f"{Path(CCS).parent}:{island.env['PATH']}",
        "TMPDIR": str(scratch),
        "TZ": f"NOON{datetime.now(UTC).hour - 12:+}",  # So tomorrow is far enough away.
    }
    for name in ("config", "docs"):
        (island.workdir / name).symlink_to(ROOT / name)

    def run(step):
        script = f"trap 'env -0 > {scratch}/variables' EXIT\n{step.command}"
        result = subprocess.run(
            ["bash", "-o", "pipefail", "-c", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=island.workdir,
            env=env,
            timeout=300,
        )
        variables = os.fsdecode((scratch / "variables").read_bytes()).split("\0")[:-1]
        env.update(each.split("=", 1) for each in variables)
        return result

    island.home.prepare()  # A page may use other homes only.
    yield run
    for state in scratch.glob("**/state"):
        if state.parent != island.home.path:
            shutil.rmtree(Home(state.parent).runtime, ignore_errors=True)


@pytest.mark.parametrize(
    "name",
    [
        "docs/tutorial.md",
        pytest.param("README.md", marks=pytest.mark.slow),
        *(pytest.param(f"docs/{name}.md", marks=pytest.mark.slow) for name in SLOW),
    ],
)
def test_every_command_does_what_the_page_says(name, terminal):
    Reader(page(name), terminal).follow_all()


@pytest.mark.slow
def test_the_programs_of_the_sdks_pages_run(terminal):
    assert terminal(Step("ccs up --config config/rehearsal.toml")).returncode == 0
    blocks = [block for name in ("sdk", "parallel") for block in page(f"docs/{name}.md").blocks()]
    programs = [block for block in blocks if block.language == "python" and block.is_run]
    assert len(programs) > 5
    for block in programs:  # Later ones leave out what the first has shown.
        [step] = steps_of(replace(block, text=f"import ccs\nclient = ccs.Client()\n{block.text}"))
        result = terminal(step)
        assert result.returncode == 0, f"{block.text}\n{result.stdout}"


@pytest.mark.parametrize(
    ("shown", "missing"),
    [
        (["Job 2 (…)", "starts by 14:00 (in 9 min), promised", "n1 │2 a▒▒··"], None),
        (["n1 │2 a_long_name▒·"], None),
        (["n1 │3 a▒·"], "n1 │3 a▒·"),
        (["Job 3 (…)"], "Job 3 (…)"),
        (["starts by 14:00 (in 9 min), fixed"], "starts by 14:00 (in 9 min), fixed"),
        (["n1 │2 a██··"], "n1 │2 a██··"),
        (["n1 │2 a▒·", "Job 2 (a)"], "Job 2 (a)"),
    ],
)
def test_only_times_and_lengths_of_bars_may_differ_from_the_page(shown, missing):
    printed = "Job 2 (a)\n  starts   by 09:30:02 (in 30 min), promised\n  gets 4\nn1  │2 a▒▒▒▒···\n"
    assert missing_line(shown, printed) == missing
