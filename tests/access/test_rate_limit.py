"""Fair turns, on a clock that only calls and waits move."""

import asyncio
import contextlib
import selectors
from collections import Counter

import pytest

from ccs.managers.access import rate_limit
from ccs.managers.access.rate_limit import WIDTHS, FairSemaphore, Lane, RateLimiter
from ccs.model import limits
from ccs.model.errors import Busy


class Clock(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "Everybody waits for somebody else."
        self.now += timeout
        return []


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    monkeypatch.setattr(rate_limit, "monotonic", loop.time)
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        clock.run = runner.run
        yield clock


def race(clock, *callers, seconds=50):
    """Each is (user, client, calls at once, a call's cost, pause). Gives time taken, and waits."""
    everyone, taken, longest = RateLimiter(), Counter(), Counter()

    async def keep_calling(user, client, cost, pause):
        async def work():
            clock.now += cost
            taken[client] += cost / seconds

        share = everyone.of(user)
        while (began := clock.now) < seconds:
            await share.turn(client)
            if clock.now < seconds:
                longest[client] = max(longest[client], clock.now - began)
                await share.carry_out(None, client, work)
            await asyncio.sleep(pause)

    async def all_of_them():
        await asyncio.gather(
            *(
                keep_calling(user, client, cost, pause)
                for user, client, at_once, cost, pause in callers
                for _ in range(at_once)
            )
        )

    clock.run(all_of_them())
    return taken, longest


FLOOD, NOW_AND_THEN = (100, 0.01, 0), (1, 0.001, 0.1)


def test_a_lone_user_gets_four_fifths_of_the_time(clock):
    taken, _ = race(clock, ("ada", "flood", *FLOOD))
    assert taken["flood"] == pytest.approx(0.8, abs=0.02)


def test_a_lone_user_with_cheap_calls_never_waits(clock):
    _, longest = race(clock, ("ada", "engine", 1, 0.00005, 0.00005), seconds=1)
    assert longest["engine"] == 0


def test_a_flood_gets_half_the_time_and_another_user_never_waits(clock):
    taken, longest = race(clock, ("eve", "flood", *FLOOD), ("ada", "shell", *NOW_AND_THEN))
    assert taken["flood"] == pytest.approx(0.5, abs=0.02)
    assert longest["shell"] == 0 < taken["shell"]


def test_two_floods_get_a_third_each_however_they_call(clock):
    taken, _ = race(clock, ("eve", "many", *FLOOD), ("bob", "costly", 2, 0.05, 0))
    assert taken == pytest.approx({"many": 1 / 3, "costly": 1 / 3}, abs=0.03)


def test_a_users_flood_lets_their_other_client_in_between(clock):
    _, longest = race(clock, ("ada", "flood", *FLOOD), ("ada", "shell", *NOW_AND_THEN))
    assert longest["shell"] < 4 * 0.01
    assert longest["flood"] > 100 * 0.01


def test_streams_that_wake_for_nothing_take_turns_too(clock):
    async def main():
        share, wakes = RateLimiter().of("eve"), []

        async def finds_nothing():
            while clock.now < 10:
                clock.now += 0.01
                wakes.append(clock.now)
                await asyncio.sleep(0)

        await asyncio.gather(
            *(asyncio.ensure_future(watch(share, finds_nothing)) for _ in range(9))
        )
        return len(wakes)

    async def watch(share, work):
        await share.metered(work(), "client")

    assert clock.run(main()) == pytest.approx(800, abs=40)


@pytest.mark.parametrize("lane", Lane)
def test_a_lane_is_as_wide_as_stated_for_each_user(clock, lane):
    async def main():
        everyone, begun = RateLimiter(), Counter()

        async def call(user):
            async def work():
                begun[user] += 1
                await asyncio.sleep(5)

            await everyone.of(user).carry_out(lane, "client", work)

        calls = asyncio.gather(*map(call, 200 * ["eve"] + ["ada"]))
        await asyncio.sleep(1)
        assert begun == {"eve": WIDTHS[lane], "ada": 1}
        await calls
        assert begun["eve"] == 200

    clock.run(main())


def test_hanging_up_does_not_start_the_next_search_sooner(clock):
    async def main():
        share, begun = RateLimiter().of("eve"), []

        async def search():
            begun.append(clock.now)
            await asyncio.sleep(1)

        while clock.now < 3:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(share.carry_out(Lane.SEARCHES, "client", search), 0.01)
        return begun

    assert clock.run(main())[:3] == pytest.approx([0, 1, 2], abs=0.05)


def test_hanging_up_does_not_get_more_changes_to_the_planner(clock):
    async def main():
        share, begun = RateLimiter().of("eve"), []

        async def change():
            begun.append(clock.now)
            await asyncio.sleep(1)

        while clock.now < 3:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(share.carry_out(Lane.CHANGES, "client", change), 0.005)
        return begun

    begun, width = clock.run(main()), WIDTHS[Lane.CHANGES]
    assert (sum(at < 2 for at in begun), len(begun)) == (width, 2 * width)


@pytest.mark.parametrize("order", ["cancel, leave", "leave, cancel"])
def test_no_place_is_lost_with_a_caller_who_gives_up(clock, order):
    async def main():
        line = FairSemaphore(1)
        await line.enter("a")
        quitter, patient = (asyncio.create_task(line.enter(client)) for client in "bc")
        await asyncio.sleep(0)
        for step in order.split(", "):
            line.leave() if step == "leave" else quitter.cancel()
        await patient
        line.leave()
        assert line.free == 1

    clock.run(main())


@pytest.mark.parametrize(
    ("most", "take"),
    [
        (limits.MAX_OPEN_STREAMS, lambda share: share.opened(is_stream=True)),
        (limits.MAX_OPEN_CALLS, lambda share: share.opened()),
        (limits.MAX_OPEN_BYTES // 2**20, lambda share: share.holding(2**20)),
    ],
    ids=["streams", "calls", "bytes"],
)
def test_what_a_user_has_under_way_is_bounded(most, take):
    everyone = RateLimiter()
    with contextlib.ExitStack() as stack:
        for _ in range(most - 1):
            stack.enter_context(take(everyone.of("eve")))
        with take(everyone.of("eve")), take(everyone.of("ada")), pytest.raises(Busy):
            stack.enter_context(take(everyone.of("eve")))
        stack.enter_context(take(everyone.of("eve")))
