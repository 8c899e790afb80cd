"""Planning stays near linear, and nothing that makes it fast changes a plan."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from runpy import run_path

import pytest

from ccs import kernel
from tests.engine.plans import DAYS
from tests.needs import need

ROOT = Path(__file__).parents[2]


@cache
def output_of(module, kind, *arguments):
    command = [sys.executable, "-m", f"tests.engine.{module}", *arguments]
    environment = os.environ | {"CCS_KERNEL": kind}
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))


@pytest.fixture(scope="module")
def growth():
    """For ten times as many waiting jobs."""
    few, many = output_of("steps", "python")
    return {what: many[what] / few[what] for what in few}


@pytest.mark.parametrize("case", ["fcfs", "sjf", "balanced", "shared"])
@pytest.mark.slow
def test_a_replan_of_ten_times_the_jobs_takes_at_most_fifteen_times_the_steps(growth, case):
    assert 2 < growth[f"replan, {case}"] <= 15


# A search begins where a smaller job's ended, which is further back than where its like's would.
@pytest.mark.parametrize("case", ["own memory", "caps", "ranges"])
def test_a_replan_of_jobs_that_all_differ_grows_far_less_than_with_their_square(growth, case):
    assert 2 < growth[f"replan, {case}"] <= 35


@pytest.mark.parametrize(
    "what",
    [
        "submit",
        "finish",
        "finish, with %N",
        "finish, with dependants",
        "placed to start a short job",
    ],
)
def test_a_deep_backlog_adds_few_steps_to_one_event(growth, what):
    assert growth[what] <= 1.5


@pytest.mark.parametrize("day", DAYS)
def test_the_planner_plans_as_a_naive_one_does(day):
    assert output_of("plans", "compiled")[day] == output_of("plans", "python", "naive")[day]


def test_the_compiled_kernel_is_what_was_compared():
    assert output_of("plans", "python", "naive")["file"] == str(ROOT / "ccs/planner/profile.py")
    need(not output_of("plans", "compiled")["file"].endswith(".py"), "the compiled kernel")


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
        edited = (
            tmp_path
            / "planner"
            / ("node_search.py" if fault == "edited source" else "node_search.pxd")
        )
        edited.write_text(edited.read_text() + "\n")
    assert copy["built"]() == {}
