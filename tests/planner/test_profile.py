from random import Random

import pytest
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


@pytest.mark.parametrize("seed", range(4))
def test_a_profile_of_many_blocks_agrees_with_a_list_of_seconds(seed):
    random, profile, free, booked = Random(seed), Profile(9), [9] * 900, []

    def add(start, end, amount):
        profile.add(start, end, amount)
        free[start:end] = [each + amount for each in free[start:end]]

    for turn in range(500):
        if turn < 250:
            start = random.randrange(500)
            booked.append((start, start + random.choice((1, 2, 3, 9, 90)), random.randint(1, 2)))
            add(*booked[-1][:2], -booked[-1][2])
        else:
            add(*booked.pop(random.randrange(len(booked))))
        amount, length = random.randint(1, 9), random.choice((1, 5, 30, 150))
        after, latest = random.randrange(500), random.randrange(700)
        starts = (t for t in range(after, latest + 1) if min(free[t : t + length]) >= amount)
        assert profile.earliest(amount, length, after, latest) == next(starts, FOREVER)
        assert profile.least(after, after + length) == min(free[after : after + length])
        short = (t for t in range(after, 900) if free[t] < amount)
        assert profile.first_short(amount, after) == next(short, FOREVER)
        changes = [(t, free[t]) for t in range(900) if free[t] != (free[t - 1] if t else 9)]
        assert profile.steps() == [(-FOREVER, 9), *changes]


@pytest.mark.parametrize("bookings", [0, 1, 100])
def test_clearing_undoes_the_bookings_but_not_the_loss_of_a_node(bookings):
    profile = Profile.of(6, [(3 * n, 3 * n + 2, 1) for n in range(bookings)])
    profile.add(-FOREVER, FOREVER, -2)
    profile.least(290, 300)
    profile.clear()
    profile.add(295, 296, -1)
    assert profile.steps() == [(-FOREVER, 4), (295, 3), (296, 4)]
