"""The table of an attempt's phases."""

import pytest

from ccs.model.attempt import (
    PHASE_TRANSITIONS,
    Aborting,
    Attempt,
    AwaitingLaunch,
    Deploying,
    Ended,
    Executing,
    Restoring,
    Stopping,
    Waiting,
)
from ccs.model.states import State


@pytest.mark.parametrize(
    ("phase", "forbidden"),
    [
        (Waiting(), Executing()),
        (Deploying(("n1",)), Executing()),
        (Stopping(State.PLANNED, 5), Executing()),
        (Restoring(State.PLANNED, ("n1",)), AwaitingLaunch()),
        (Ended(), Waiting()),
    ],
)
def test_a_transition_that_the_table_lacks_is_refused(phase, forbidden):
    attempt = Attempt(phase)
    with pytest.raises(AssertionError):
        attempt.enter(forbidden)
    assert attempt.phase is phase


def test_every_phase_can_be_reached():
    reached = [Waiting]
    for phase in reached:
        reached += PHASE_TRANSITIONS[phase].difference(reached)
    assert set(reached) == set(PHASE_TRANSITIONS)


def test_the_launch_is_awaited_once_the_last_setup_has_ended():
    attempt = Attempt(Deploying(("n1", "n2")))
    attempt.end_script("n2")
    assert attempt.phase == Deploying(("n1",))
    attempt.end_script("n1")
    assert attempt.phase == AwaitingLaunch()


def test_a_setup_that_ends_after_a_cancel_leads_to_no_launch():
    attempt = Attempt(Aborting(State.CANCELLED, ("n1",)))
    attempt.end_script("n1")
    assert attempt.phase == Aborting(State.CANCELLED, ())
