"""Offers as commands that are ready to paste: the user's own, with what differs replaced."""

import contextlib
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from ccs.cli.request import TERMS, split_at_dashes
from ccs.cli.wording import clock, distance, is_repeated, length
from ccs.client.notation import parse_gpus
from ccs.client.results import Offer, Refused
from ccs.model.notation import count

_FLAGS = {option.name: option.opts for option in TERMS}


@contextlib.contextmanager
def offering(asked: Mapping[str, Any]) -> Iterator[None]:
    """Add to a refusal the commands that would work."""
    try:
        yield
    except Refused as refusal:
        for line in offer_lines(refusal.offers, asked, sys.argv[1:]):
            refusal.add_note(f"  {line}")
        raise


def offer_lines(offers: Sequence[Offer], asked: Mapping[str, Any], words: list[str]) -> list[str]:
    """`words` is the command line that `asked`, without the `ccs`."""
    summaries = [_summary(offer, asked) for offer in offers]
    width = max(map(len, summaries), default=0)
    return [
        f"{summary:{width}}    {_command(offer, asked, words)}"
        for summary, offer in zip(summaries, offers, strict=True)
    ]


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
    return f"{size} from {'now' if distance(offer.start) == 'now' else clock(offer.start)}"


def _command(offer: Offer, asked: Mapping[str, Any], words: list[str]) -> str:
    changes: dict[str, object] = {}
    if "nodes" in asked or "on" in asked:
        changes["nodes"] = offer.node_count
    if offer.tasks:
        changes["tasks"] = offer.tasks
    if "gpus" in asked and offer.gpus:
        model, _ = parse_gpus(asked["gpus"])
        changes["gpus"] = f"{model}:{offer.gpus}" if model else offer.gpus
    if "cpus" in asked and not changes:
        changes["cpus"] = offer.cpus
    changes["time"] = length(offer.end - offer.start)
    if "at" in asked or words[0] in ("reserve", "alter"):  # Otherwise it finds that start itself.
        changes |= {"at": _exactly(offer.start), "not_before": None}
    before, rest = split_at_dashes(words[1:])
    kept = _without(before, [flag for name in changes for flag in _FLAGS[name]])
    added = [
        word for name, value in changes.items() if value for word in (_FLAGS[name][-1], str(value))
    ]
    return shlex.join(["ccs", words[0], *added, *kept, *rest])


def _without(words: list[str], flags: list[str]) -> list[str]:
    """Drop `--nodes 4`, `--nodes=4`, `-N 4` and `-N4`."""
    joined = tuple(f"{flag}=" if flag.startswith("--") else flag for flag in flags)
    kept, remaining = [], iter(words)
    for word in remaining:
        if word in flags:
            next(remaining, None)
        elif not word.startswith(joined):
            kept.append(word)
    return kept


def _exactly(time: datetime) -> str:
    local = time.astimezone()
    if time <= datetime.now(UTC):
        return "now"
    if is_repeated(time):
        return local.isoformat()
    day = "" if local.date() == datetime.now().date() else f"{local:%Y-%m-%d} "
    return day + local.strftime("%H:%M:%S" if local.second else "%H:%M")
