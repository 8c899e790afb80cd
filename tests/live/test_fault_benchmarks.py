"""The benchmarks of benchmarks/README.md pass when small, and fail when they should."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks import soak
from benchmarks.faults import verify
from benchmarks.faults.verify import Claim, Told, reckon
from ccs import State
from tests.needs import need

SLOW_LEAK = [60 + 0.5 * sample for sample in range(20)]  # 100 bytes a job, for 100,000 jobs.


def run_faults(*options):
    need(os.geteuid() == 0, "root, to mount a disk")
    command = [sys.executable, "-m", "benchmarks.faults", *options]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    print(result.stdout, result.stderr)
    return result.returncode, dict(re.findall(r"(?m)^\| (.+?) \| (.*) \|$", result.stdout))


@pytest.mark.slow
def test_an_island_loses_nothing_under_a_few_faults():
    status, rows = run_faults("--signals", "6")
    assert (status, rows["Lost"], rows["Run twice"]) == (0, "0", "0")
    assert "refused" in rows["Requests"]


@pytest.mark.slow
def test_an_island_that_forgets_is_found_out():
    status, rows = run_faults("--signals", "0", "--store", "sqlite", "--sabotage")
    assert (status, rows["Lost"]) == (1, "1")
    assert int(rows["Run twice"]) > 0


@pytest.mark.parametrize(
    ("told", "cancelled", "marks", "ends", "found"),
    [
        (Told.ACKNOWLEDGED, False, 1, [(State.FAILED, 3)], []),
        (Told.ACKNOWLEDGED, False, 0, [(State.FAILED, 3)], [verify.LOST]),
        (Told.ACKNOWLEDGED, False, 2, [(State.FAILED, 3)], [verify.TWICE]),
        (Told.ACKNOWLEDGED, False, 1, [(State.FAILED, None)], [verify.MISRECORDED]),
        (Told.ACKNOWLEDGED, False, 1, [(State.FAILED, 3)] * 2, [verify.MISRECORDED]),
        (Told.ACKNOWLEDGED, True, 1, [(State.CANCELLED, None)], [verify.UNWANTED]),
        (Told.REFUSED, False, 1, [], [verify.UNWANTED]),
        (Told.REFUSED, False, 0, [(State.HELD, None)], [verify.MISRECORDED]),
        (Told.NOTHING, False, 0, [], []),
        (Told.NOTHING, False, 2, [], [verify.TWICE]),
    ],
)
def test_the_reckoning_finds_each_kind_of_wrong(told, cancelled, marks, ends, found):
    id = 7 if told is Told.ACKNOWLEDGED else None
    claim = Claim("job", ["job."], 3, told, "database or disk is full", id=id, cancelled=cancelled)
    same = {"id": 7, "array_id": None, "name": "job", "reason": None}
    records = [SimpleNamespace(**same, state=state, exit_code=code) for state, code in ends]
    assert [finding.kind for finding in reckon([claim], ["job."] * marks, records)] == found


def test_a_refusal_does_not_excuse_a_fault_in_ccs():
    claim = Claim("job", ["job."], told=Told.REFUSED, why="The planner hit a fault in ccs.")
    assert [finding.kind for finding in reckon([claim], [], [])] == [verify.GROUNDLESS]


@pytest.mark.slow
def test_a_short_soak_leaves_no_descriptor_or_file_behind():
    series = soak.soak(visits=12, rounds=4, probes=3)
    for gauge in (soak.MEMORY, soak.DESCRIPTORS, soak.LATENCY):
        names = {name for each, name in series if each is gauge}
        assert names >= {"access", "planning", "machine", "island", "agent-here"}
    for (gauge, name), samples in series.items():
        if gauge in (soak.DESCRIPTORS, soak.LEFTOVERS):
            assert gauge.is_flat(samples), (gauge, name, samples)


def test_a_slow_leak_is_not_flat_but_a_cache_that_fills_is():
    assert not soak.MEMORY.is_flat(SLOW_LEAK)
    assert soak.MEMORY.is_flat([40, 50, 58, 60, *[61] * 15, 90])
