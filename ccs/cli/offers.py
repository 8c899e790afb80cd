"""Offers as commands that are ready to paste: the user's own, with what differs replaced."""

import contextlib
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import ccs
from ccs.cli.choice import Counteroffer, Proposal
from ccs.cli.request import OPTIONS, ranged, split_at_dashes
from ccs.client.notation import split_gpus
from ccs.client.results import Offer, Refused
from ccs.client.wording import clock, distance, is_repeated, length
from ccs.model.notation import count
from ccs.model.time import MINUTE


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
    """`words` is the command line that `asked`, without the `ccs`."""
    proposals = []
    for offer in offers:
        summary, changes = _summary(offer, asked), _shape(offer, asked)
        if "at" in asked or words[0] in (
            "reserve",
            "alter",
        ):  # Otherwise it finds that start itself.
            changes |= {"at": _exactly(offer.start, "zone" in asked), "not_before": None}
        if "deadline" in asked and (gone := _gone(client, offer, asked)) > asked["deadline"]:
            gone = datetime.fromtimestamp(math.ceil(gone.timestamp() / MINUTE + 1) * MINUTE, UTC)
            summary, changes["deadline"] = f"{summary}, by {clock(gone)}", _exactly(gone)
        proposals.append(Proposal(summary, _changed(words, changes)))
    return proposals


def _gone(client: "ccs.Client", offer: Offer, asked: Mapping[str, Any]) -> datetime:
    """The earliest deadline that the offer can meet."""
    spare = timedelta(seconds=asked.get("spare_time", 0))
    return offer.end + spare + client.island().overhead


def _summary(offer: Offer, asked: Mapping[str, Any]) -> str:
    if offer.tasks:
        size = count(offer.tasks, "task")
    elif "nodes" in asked or "on" in asked:
        size = count(offer.node_count, "node")
    else:
        size = count(offer.gpus, "GPU") if offer.gpus else count(offer.cpus, "CPU")
    duration = offer.end - offer.start
    if duration.total_seconds() != asked.get("time"):
        size += f" for {length(duration)}"
    first = "now" if distance(offer.start) == "now" else clock(offer.start)
    if offer.latest_start and offer.latest_start > offer.start:
        return f"{size}, any start from {first} to {clock(offer.latest_start)}"
    return f"{size} from {first}"


def _shape(offer: Offer, asked: Mapping[str, Any]) -> dict[str, object]:
    """An offer has one size and one length, so nothing is left for the planner to choose."""
    changes: dict[str, object] = {}
    if "nodes" in asked or "on" in asked:
        changes["nodes"] = offer.node_count
    if offer.tasks:
        changes["tasks"] = offer.tasks
    if "gpus" in asked and offer.gpus:
        model, _ = split_gpus(asked["gpus"])
        changes["gpus"] = f"{model}:{offer.gpus}" if model else offer.gpus
    if "cpus" in asked and (not changes or ranged(asked) == "cpus"):
        changes["cpus"] = offer.cpus // (offer.tasks or offer.node_count)
    if "restartable" not in asked:  # There an offer is only the first piece.
        changes["time"] = length(offer.end - offer.start)
    return changes | {"work": None, "efficiency": None, "prefer": None}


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
