"""Each phase of an attempt as a row. The JSON here is the stored format, so it must not change."""

import json
from dataclasses import astuple
from types import SimpleNamespace

import pytest

from ccs.model.attempt import (
    PHASE_TRANSITIONS,
    Aborting,
    Attempt,
    AwaitingLaunch,
    Deploying,
    Ended,
    Executing,
    Preemption,
    Restoring,
    Stopping,
    Waiting,
)
from ccs.model.request import Request, Usage
from ccs.model.slot import Size
from ccs.model.states import State
from ccs.model.terms import Terms
from ccs.model.use import GpuTotals, Idleness
from ccs.store.rows import request_to_row, unfinished_request_from_row

SETUP = {"withheld": True, "chores": {"n2": "setup", "n1": "setup"}}
RESTORE = {"withheld": True, "restored": True, "chores": {"n1": "restore"}}
ROWS = [
    (Waiting(), "planned", None, {}),
    (Waiting("root"), "held", None, {"held_by": "root"}),
    (AwaitingLaunch(), "running", None, {"withheld": True}),
    (Deploying(("n2", "n1")), "running", None, SETUP),
    (Executing(), "running", None, {}),
    (Executing(idle_since=7), "running", None, {"idle_since": 7}),
    (Stopping(State.PLANNED, since=9), "running", "planned", {"stopped": 9}),
    (Aborting(State.CANCELLED, ("n2", "n1")), "running", "cancelled", SETUP),
    (Restoring(State.COMPLETED, ("n1",)), "running", "completed", RESTORE),
    (Ended(), "failed", None, {}),
]


def request(**fields):
    return Request(1, "u1", 0, Terms(), 60, Size(), **fields)


def read(state, stopping, progress, **columns):
    columns |= {"real_state": state, "stopping": stopping, "progress": json.dumps(progress)}
    return unfinished_request_from_row(SimpleNamespace(**request_to_row(request()) | columns))


def test_the_cases_have_every_phase():
    assert {type(phase) for phase, *_ in ROWS} == set(PHASE_TRANSITIONS)


@pytest.mark.parametrize(("phase", "state", "stopping", "progress"), ROWS)
def test_a_phase_goes_to_a_row_and_back(phase, state, stopping, progress):
    row = request_to_row(request(state=State(state), current=Attempt(phase)))
    assert (row["stopping"], json.loads(row["progress"])) == (stopping, progress)
    assert read(state, stopping, progress).current == Attempt(phase)


@pytest.mark.parametrize(
    ("phase", "state", "stopping", "progress"),
    [
        (Stopping(State.COMPLETED, 9), "running", "completed", {"stopped": 9, "idle_since": 7}),
        (Aborting(State.PLANNED, ("n2", "n1")), "running", "planned", SETUP | {"stopped": 9}),
        (Restoring(State.TIMEOUT, ("n1",)), "running", "timeout", RESTORE | {"stopped": 9}),
        (Ended(), "completed", None, {"withheld": True, "restored": True}),
        (Ended(), "cancelled", None, {"held_by": "root"}),
        (Waiting(), "held", None, {"doubtful": 1}),
    ],
)
def test_what_format_1_kept_of_an_earlier_phase_is_ignored(phase, state, stopping, progress):
    assert read(state, stopping, progress, attempt=1).current == Attempt(phase)


def test_a_later_attempt_than_the_backups_is_not_in_doubt():
    assert not read("running", None, {"doubtful": 1}, attempt=2, started=5).current.is_from_backup


def test_all_else_that_a_request_remembers_has_its_key():
    preemption = True, Preemption(16, 17, "needed"), "root"
    attempt = Attempt(
        Executing(), 20, 21, 22, "node-lost", True, "forced", 1, *preemption, 2, 3, True
    )
    full = request(state=State.RUNNING, attempt=4, current=attempt, usage=Usage(5, 6, 7, 8, 9))
    full.lapses, full.lead, full.trail, full.spare_nodes = 10, 11, 12, 13
    full.times_extended, full.losses, full.breach = 14, 15, "late"
    full.preemptible = True
    full.usage = full.usage._replace(gpu_totals=GpuTotals(3, 2, 1), idleness=Idleness(4, 1, 30))
    row = request_to_row(full)
    assert json.loads(row["progress"]) == {
        "failure": "node-lost",
        "warned": True,
        "cut_short": "forced",
        "host": 1,
        "metered": 2,
        "prepaid": 3,
        "doubtful": 4,
        "cpu_seconds": 5,
        "gpu_seconds": 6,
        "cpu_time_ms": 7,
        "peak_memory_mib": 8,
        "used": 9,
        "gpu_totals": [3, 2, 1],
        "idleness": [4, 1, 30],
        "lapses": 10,
        "lead": 11,
        "trail": 12,
        "spare_nodes": 13,
        "extensions": 14,
        "losses": 15,
        "breach": "late",
        "preemptible": True,
        "borrowed": True,
        "preemption": [16, 17, "needed"],
        "urgent_by": "root",
    }
    assert astuple(unfinished_request_from_row(SimpleNamespace(**row))) == astuple(full)
