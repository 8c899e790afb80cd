"""What to change in a request, so that it gets what an offer has shown."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from ccs.client.results import Offer
from ccs.model.notation import format_duration
from ccs.model.time import MINUTE, Seconds
from ccs.parsing.keywords import ranged
from ccs.parsing.notation import parse_gpus, split_gpus

_TIME_TO_DECIDE = 5 * MINUTE


def size_and_time(
    offer: Offer, asked: Mapping[str, Any], offers: Sequence[Offer]
) -> dict[str, object]:
    """Return the changed options as a user would type them, with None for those to leave out.

    `asked` is the parsed command line, and `offers` are all the offers that it got.
    """
    changes: dict[str, object] = {}
    if "nodes" in asked or "on" in asked:
        changes["nodes"] = offer.node_count
    if offer.tasks:
        changes["tasks"] = offer.tasks
    if (
        "gpus" in asked
        and offer.gpus
        and not isinstance(parse_gpus(split_gpus(asked["gpus"])[1]), float)
    ):
        model, _ = split_gpus(asked["gpus"])
        changes["gpus"] = f"{model}:{offer.gpus}" if model else offer.gpus
    if "cpus" in asked and (not changes or ranged(asked) == "cpus"):
        changes["cpus"] = offer.cpus // (offer.tasks or offer.node_count)
    # A job without a time limit must not get one, unless the offer is a shorter one.
    stays_open = not asked.keys() & {"time", "work"} and _seconds(offer) >= _seconds(offers[0])
    if not (stays_open or "restartable" in asked):  # Its offer is only the first piece.
        changes["time"] = time_to_ask(offer, asked, offers)
    is_open = ".." in str(changes.get("time")) and "prefer" in asked
    return changes | {"work": None, "efficiency": None, "prefer": "soonest" if is_open else None}


def later_deadline(offer: Offer, asked: Mapping[str, Any], overhead: timedelta) -> datetime | None:
    """Return a deadline that the offer can meet, if it misses the one that was asked for."""
    gone = offer.end + timedelta(seconds=asked.get("spare_time", 0)) + overhead
    if gone <= asked["deadline"]:
        return None
    margin = _TIME_TO_DECIDE if _starts_now(offer) else MINUTE
    return datetime.fromtimestamp(math.ceil(gone.timestamp() / MINUTE) * MINUTE + margin, UTC)


def time_to_ask(offer: Offer, asked: Mapping[str, Any], offers: Sequence[Offer]) -> str:
    """An offer that starts now and fills a gap gets a range, since the gap shrinks each second."""
    length, time = _seconds(offer), asked.get("time")
    least, most = time if isinstance(time, tuple) else (None, time or max(map(_seconds, offers)))
    if length >= most or "work" in asked or not _starts_now(offer):
        return format_duration(length)
    if length > 10 * MINUTE:
        length = max(length - length % MINUTE, min(least or 0, length))
    least = min(least, length) if least else max(length - _TIME_TO_DECIDE, (length + 1) // 2)
    return "..".join(map(format_duration, dict.fromkeys((least, length))))


def _starts_now(offer: Offer) -> bool:
    return offer.start <= datetime.now(UTC) + timedelta(seconds=5)  # The clocks may differ.


def _seconds(offer: Offer) -> Seconds:
    return int((offer.end - offer.start).total_seconds())
