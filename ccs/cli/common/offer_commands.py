"""Offers as commands that are ready to paste: the user's own, with what differs replaced."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import ccs
from ccs.cli.common.counteroffer import Counteroffer, Proposal
from ccs.cli.common.request_command import split_at_dashes
from ccs.client.results import Offer, Refused
from ccs.display.offers import later_deadline, size_and_time
from ccs.display.wording import clock, distance, is_repeated, length
from ccs.model.notation import count
from ccs.parsing.flags import OPTIONS


@contextlib.contextmanager
def offering(client: "ccs.Client", asked: Mapping[str, Any]) -> Iterator[None]:
    """Add to a refusal the commands that would work."""
    try:
        yield
    except Refused as refusal:
        raise Counteroffer(refusal, propose(client, refusal.offers, asked, sys.argv[1:])) from None


def propose(
    client: "ccs.Client", offers: Sequence[Offer], asked: Mapping[str, Any], words: list[str]
) -> list[Proposal]:
    """Turn offers into commands. `words` is the user's command line, without the `ccs`."""
    proposals = []
    for offer in offers:
        # In other cases the command finds the offer's start by itself, and may start sooner.
        is_fixed = bool("at" in asked or offer.latest_start or words[0] in ("reserve", "alter"))
        summary, changes = _summary(offer, asked, is_fixed), size_and_time(offer, asked, offers)
        if is_fixed:
            changes |= {"at": _exactly(offer.start, "zone" in asked), "not_before": None}
        if "deadline" in asked and (by := later_deadline(offer, asked, client.island().overhead)):
            summary, changes["deadline"] = f"{summary}, by {clock(by)}", _exactly(by)
        proposals.append(Proposal(summary, _changed(words, changes)))
    return proposals


def _summary(offer: Offer, asked: Mapping[str, Any], is_fixed: bool) -> str:
    if offer.tasks:
        size = count(offer.tasks, "task")
    elif "nodes" in asked or "on" in asked:
        size = count(offer.node_count, "node")
    elif "." in str(asked.get("gpus")):
        size = f"{str(asked['gpus']).rpartition(':')[2]} GPU"
    else:
        size = count(offer.gpus, "GPU") if offer.gpus else count(offer.cpus, "CPU")
    duration = offer.end - offer.start
    if duration.total_seconds() != asked.get("time"):
        size += f" for {length(duration)}"
    first = "now" if distance(offer.start) == "now" else clock(offer.start)
    if offer.latest_start and offer.latest_start > offer.start:
        return f"{size}, any start from {first} to {clock(offer.latest_start)}"
    return f"{size} from {first}" if is_fixed or first == "now" else f"{size}, probably by {first}"


def _changed(words: list[str], changes: Mapping[str, object]) -> list[str]:
    """The command line with these options set, and those that are None left out."""
    before, rest = split_at_dashes(words[1:])
    added = []
    for name, value in changes.items():
        before = without(before, OPTIONS[name].opts)
        added += [OPTIONS[name].opts[-1], str(value)] if value else []
    return [words[0], *added, *before, *rest]


def without(words: list[str], flags: list[str], values: int = 1) -> list[str]:
    """Drop `--nodes 4`, `--nodes=4`, `-N 4` and `-N4`."""
    joined = tuple(f"{flag}=" if flag.startswith("--") else flag for flag in flags)
    kept, skip = [], 0
    for word in words:
        if skip:
            skip -= 1
        elif word in flags or word.startswith(joined):
            skip = values - (word not in flags)
        else:
            kept.append(word)
    return kept


def _exactly(time: datetime, with_offset: bool = False) -> str:
    local = time.astimezone()
    if time <= datetime.now(UTC):
        return "now"
    if with_offset or is_repeated(time):
        return local.isoformat()
    day = "" if local.date() == datetime.now().date() else f"{local:%Y-%m-%d} "
    return day + local.strftime("%H:%M:%S" if local.second else "%H:%M")
