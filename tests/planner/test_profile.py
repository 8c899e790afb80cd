from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.model.time import FOREVER
from ccs.planner.profile import Profile

BOOKINGS = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 10), st.integers(1, 3)))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(BOOKINGS, st.integers(1, 7), st.integers(1, 12), st.integers(0, 40), st.integers(0, 45))
def test_a_profile_agrees_with_a_list_of_seconds(bookings, amount, length, after, latest):
    profile, free = Profile(6), [6] * 60
    for start, duration, taken in bookings:
        profile.add(start, start + duration, -taken)
        for second in range(start, start + duration):
            free[second] -= taken
    starts = (t for t in range(after, latest + 1) if min(free[t : t + length]) >= amount)
    assert profile.earliest(amount, length, after, latest) == next(starts, FOREVER)
    assert profile.least(after, after + length) == min(free[after : after + length])

    for start, duration, taken in bookings:
        profile.add(start, start + duration, taken)
    assert list(profile.steps()) == [(-FOREVER, 6)]
