"""The earliest start that several islands can all give, and whether their clocks agree on it."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TypeAlias

from ccs.client.calls.island import IslandCalls
from ccs.client.results import Offer, Refused
from ccs.coallocation.island_set import naming
from ccs.model.notation import format_duration

Ask: TypeAlias = Callable[[datetime], Awaitable[Sequence[Offer]]]
"""Returns the first intervals of starts from a time on, in order, or raises if there is none."""

_SECOND = timedelta(seconds=1)


async def first_common(asks: Sequence[Ask], start: datetime) -> datetime:
    """Let each island move the start to the next that it can give, until no island moves it."""
    known: list[list[Offer]] = [[] for _ in asks]
    while True:
        before = start
        for offers, ask in zip(known, asks, strict=True):
            offers[:] = [it for it in offers if (it.latest_start or it.start) >= start]
            offers[:] = offers or await ask(start)
            start = max(start, offers[0].start)
        if start == before:
            return start


async def common_now(islands: Mapping[str, IslandCalls], max_skew: int) -> datetime:
    """Return the time on the island clock that is furthest ahead, ignoring this host's clock.

    An island reports whole seconds, at some moment of the call, so its clock is known only between
    bounds. Only a certain skew is refused, so a slow network is not mistaken for one.
    """
    least, most = {}, {}
    for name, island in islands.items():
        with naming(name):
            await island.island()  # The first call of a channel is slow, and would blur the bounds.
            asked = time.monotonic()
            now = (await island.island()).now
        least[name] = now - timedelta(seconds=time.monotonic())
        most[name] = now + _SECOND - timedelta(seconds=asked)
    ahead, behind = max(least, key=least.__getitem__), min(most, key=most.__getitem__)
    if (skew := (least[ahead] - most[behind]).total_seconds()) > max_skew:
        raise Refused(
            f"The clock of {ahead} is {format_duration(round(skew + 0.5))} ahead of that of "
            f"{behind}, so parts there would not start together. Have the clocks set, or raise "
            "--max-skew."
        )
    return (least[ahead] + timedelta(seconds=time.monotonic())).replace(microsecond=0) + _SECOND
