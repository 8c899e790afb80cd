"""Planning stays near linear, and nothing that makes it fast changes a plan."""

import json
import os
import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from runpy import run_path

import pytest

from ccs import kernel
from tests.engine.plans import CASES, busy_day, overtaking, plans
from tests.needs import need

ROOT = Path(__file__).parents[2]


def output_of(module, kind):
    command = [sys.executable, "-m", f"tests.engine.{module}"]
    return subprocess.check_output(
        command, cwd=ROOT, env=os.environ | {"CCS_KERNEL": kind}, text=True
    )


@pytest.fixture(scope="module")
def growth():
    """For ten times as many waiting jobs."""
    few, many = json.loads(output_of("steps", "python"))
    return {what: many[what] / few[what] for what in few}


@pytest.mark.parametrize("case", ["fcfs", "sjf", "balanced", "shared"])
def test_a_replan_of_ten_times_the_jobs_takes_at_most_fifteen_times_the_steps(growth, case):
    assert 2 < growth[f"replan, {case}"] <= 15


@pytest.mark.parametrize(
    "what", ["submit", "finish", "finish, with %N", "placed to start a short job"]
)
def test_a_deep_backlog_adds_few_steps_to_one_event(growth, what):
    assert growth[what] <= 1.5


# A job with a time of its own takes none of the short cuts, even if that time has long passed.
@pytest.mark.parametrize("case", CASES)
def test_short_cuts_give_the_same_plan(case):
    assert plans(case) == plans(case, not_before=0)


@pytest.mark.parametrize("case", CASES)
def test_short_cuts_give_the_same_plan_among_other_jobs_and_events(case):
    assert busy_day(case) == busy_day(case, not_before=0)


@pytest.mark.parametrize("policy", ["fcfs", "balanced"])
def test_overtaking_gives_the_same_plan(policy):
    assert overtaking(policy) == overtaking(policy, not_before=0)


def test_the_compiled_kernel_plans_as_its_source_does():
    file, digest = output_of("plans", "compiled").splitlines()
    need(not file.endswith(".py"), "the compiled kernel")
    assert output_of("plans", "python").splitlines() == [
        str(ROOT / "ccs/planner/profile.py"),
        digest,
    ]


@pytest.mark.parametrize("fault", ["edited source", "edited types", "missing module", "declined"])
def test_only_a_whole_build_of_the_present_source_is_used(tmp_path, monkeypatch, fault):
    monkeypatch.delenv("CCS_KERNEL", raising=False)
    for package in "engine", "planner":
        shutil.copytree(ROOT / "ccs" / package, tmp_path / package)
    copy = run_path(shutil.copy(kernel.__file__, tmp_path))
    for module in copy["modules"]():
        file = tmp_path / copy["directory"]() / f"{module}{EXTENSION_SUFFIXES[0]}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    assert "ccs.planner.profile" in copy["built"]()

    if fault == "missing module":
        file.unlink()
    elif fault == "declined":
        monkeypatch.setenv("CCS_KERNEL", "python")
    else:
        edited = tmp_path / "planner" / ("need.py" if fault == "edited source" else "need.pxd")
        edited.write_text(edited.read_text() + "\n")
    assert copy["built"]() == {}
