"""The first seeds pass, they replay exactly, and the storm finds the bugs that are planted."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.storm.faults import FAULTS, STEPS
from tests.storm.run import run, workers
from tests.storm.users import CHANGES, REQUESTS


@pytest.fixture(scope="module")
def pool():
    with workers() as pool:
        yield pool


def survive(pool, seeds):
    seen = Counter()
    for outcome in pool.map(run, seeds):
        assert not outcome.failure, f"python -m tests.storm {outcome.seed}\n{outcome.text}"
        seen += outcome.seen
    return seen


def test_the_rules_hold_in_a_storm_and_the_island_comes_to_rest_after_it(pool):
    seen = survive(pool, [*range(1, 31), 1592])  # In 1592 an agent dies just after a repair.
    assert min(seen[f"message: {fate}"] for fate in ("lost", "late", "repeated")) > 0
    assert seen["history: ended"] > 100


@pytest.mark.slow
def test_more_seeds_get_round_to_every_request_and_every_fault(pool):
    seen = survive(pool, range(31, 231))
    expected = {
        *(f"request: {kind}" for kind in [*REQUESTS, "repeated"] if kind != "impossible"),
        *(f"change: {name}" for name in CHANGES),
        *(f"fault: {kind}" for kind in FAULTS),
        *(f"crash at: {step}" for step in STEPS),
        *(f"crash of: {party}" for party in ("access", "planning", "machine", "agent")),
        *("clock: back", "clock: forward", "disk: refused", "disk: cancel deferred"),
    }
    assert not expected - seen.keys()


def first_failure(pool, bug, failure):
    outcomes = (pool.submit(run, seed, bug).result() for seed in range(1, 301))
    found = next((it for it in outcomes if failure in (it.failure or "")), None)
    assert found, f"no seed finds the bug {bug!r}"
    return found


def test_a_seed_replays_its_failure_message_for_message_in_a_new_process(pool):
    seed = first_failure(pool, "news", "does not come to rest").seed
    story = pool.submit(run, seed, "news", is_traced=True).result().text
    command = [sys.executable, "-m", "tests.storm", str(seed), "--bug", "news", "--messages"]
    replay = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert "-> machine" in story
    assert (replay.returncode, replay.stdout) == (1, f"{story}\n1 of 1 failed.\n")


@pytest.mark.parametrize(
    ("bug", "failure"),
    [
        ("recovery", "Rule 4"),
        ("release", "Rule 5"),
        ("news", "does not come to rest"),
        pytest.param("mapper", "Rule 1", marks=pytest.mark.slow),
        pytest.param("reason", "Rule 2", marks=pytest.mark.slow),
        pytest.param("admission", "Rule 3", marks=pytest.mark.slow),
        pytest.param("forget", "Rule 6", marks=pytest.mark.slow),
        pytest.param("spool", "begins a second time", marks=pytest.mark.slow),
        pytest.param("order", "Rule 8", marks=pytest.mark.slow),
    ],
)
def test_a_planted_bug_is_found(pool, bug, failure):
    seed = first_failure(pool, bug, failure).seed
    assert not pool.submit(run, seed).result().failure, "it fails without the bug too"
