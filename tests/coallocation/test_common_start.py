from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs import Offer, Refused
from ccs.client.blocking import run
from ccs.coallocation.common_start import first_common


def at(second):
    return datetime.fromtimestamp(second, UTC)


def island(free, page):
    """Answers as an island does: with the first few intervals of the starts in `free`."""

    async def ask(start):
        left = {second for second in free if at(second) >= start}
        firsts = sorted(second for second in left if second - 1 not in left)
        lasts = sorted(second for second in left if second + 1 not in left)
        if not left:
            raise Refused("No room.")
        intervals = list(zip(firsts, lasts, strict=True))[:page]
        return [Offer(at(a), at(a + 1), 1, 1, 0, None, at(b)) for a, b in intervals]

    return ask


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.sets(st.integers(0, 30), min_size=10), min_size=1, max_size=4),
    st.integers(0, 20),
    st.integers(1, 3),
)
def test_the_start_is_the_first_second_that_every_island_has(frees, first, page):
    search = first_common([island(free, page) for free in frees], at(first))
    if common := [second for second in set.intersection(*frees) if second >= first]:
        assert run(search) == at(min(common))
    else:
        with pytest.raises(Refused):
            run(search)
