"""The what-if options of `ccs simulate`. Each is named as the scenario's field that it sets."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Final

import click

from ccs.cli.common.options import DURATION, Command, Parsed, option_group
from ccs.cli.simulation.workloads import PROCESSOR_COUNT
from ccs.config.policy_loader import POLICIES
from ccs.model.errors import InvalidInput
from ccs.model.notation import listing, parse_duration
from ccs.simulator.scenario import Estimates, Evicted, Method


class _Several(click.ParamType):  # type: ignore[type-arg]
    """A comma-separated list of values."""

    name = "list"

    def __init__(self, one: Any) -> None:
        self._one = one

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return [self._one.convert(part.strip(), param, ctx) for part in value.split(",")]


def _varied(name: str, metavar: str, one: Any, help: str) -> Callable[[Command], Command]:
    """An option for a field of the scenario. Each of its values gets a replay."""
    return click.option(
        name,
        type=_Several(one),
        multiple=True,
        metavar=f"{metavar},..",
        callback=lambda ctx, param, lists: [value for values in lists for value in values],
        help=help,
    )


def _number(low: float, high: float, example: str) -> Parsed:
    def parse(text: str) -> float:
        try:
            number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            raise InvalidInput(f"{text!r} is not from {low:g} to {high:g}. Write {example}.")
        return number

    return Parsed("number", parse)


def _per_user(text: str) -> int | None:
    if text != "all" and not (text.isdecimal() and len(text) < 10):
        raise InvalidInput(f"{text!r} is neither a count nor 'all'.")
    return None if text == "all" else int(text)


def _positive_duration(text: str) -> int:
    if seconds := parse_duration(text):
        return seconds
    raise InvalidInput("It must be at least 1s.")


def _one_of(kind: Callable[[str], object], choices: Sequence[str]) -> Parsed:
    def parse(text: str) -> object:
        if text.lower() not in choices:
            raise InvalidInput(f"There is no {text!r}. There are {listing(choices)}.")
        return kind(text.lower())

    return Parsed("name", parse)


_FACTOR: Final = _number(0.001, 1000, "1.2")
_MULTIPLE: Final = _number(1, 1000, "2")
_SHARE: Final = _number(0, 1, "0.25 or 25%")
_SOME_TIME: Final = Parsed("duration", _positive_duration)

what_if_options: Final = option_group(
    _varied(
        "--scheduler",
        "NAME",
        _one_of(Method, list(Method)),
        "plan (the default); conservative, which guarantees every job; or a queue to compare with: "
        "slurm, easy, easy-sjbf, queue.",
    ),
    _varied("--policy", "NAME", click.STRING, f"The order: {', '.join(POLICIES)}, ./mine.py:Mine."),
    _varied(
        "--guaranteed-per-user",
        "N",
        Parsed("count", _per_user),
        "How many of a user's oldest waiting jobs get a promise: 16 by default, 0, or all.",
    ),
    _varied("--processors", "N", PROCESSOR_COUNT, "The machine's size, by default the log's."),
    _varied("--load", "F", _FACTOR, "Jobs arrive F times as fast."),
    _varied("--estimates", "KIND", _one_of(Estimates, list(Estimates)), "logged or exact."),
    _varied("--scale-estimates", "F", _FACTOR, "Multiply the estimates by F."),
    _varied("--guaranteed", "SHARE", _SHARE, "These jobs ask for a promise; others get none."),
    _varied("--fixed", "SHARE", _SHARE, "These are fixed reservations,"),
    click.option("--notice", type=DURATION, metavar="D", help="booked so long ahead (1d)."),
    _varied("--diffuse", "SHARE", _SHARE, "These leave their width to the planner:"),
    _varied("--stretch", "F", _MULTIPLE, "from the logged one over F to F times it (2),"),
    _varied("--efficiency", "E", _number(0.5, 1, "0.9"), "at E for each doubling (0.9)."),
    _varied("--restartable", "SHARE", _SHARE, "These run in pieces,"),
    _varied("--min-slice", "D", _SOME_TIME, "of at least D (1h),"),
    _varied("--checkpoint", "D", DURATION, "which each lose D to a checkpoint (1m)."),
    _varied("--background", "SHARE", _SHARE, "These steal idle cycles,"),
    _varied("--preemptible", "SHARE", _SHARE, "these are in a preemptible class,"),
    _varied(
        "--evicted",
        "HOW",
        _one_of(Evicted, list(Evicted)),
        "and when stopped, both restart (the default) or resume from a checkpoint.",
    ),
    _varied("--extending", "SHARE", _SHARE, "These ask for half their run time, and extend."),
    _varied("--tentative", "SHARE", _SHARE, "These are held as offers,"),
    _varied("--hold", "D", _SOME_TIME, "which lapse after D (1h)"),
    _varied("--confirmed", "SHARE", _SHARE, "unless they are among those confirmed (50%)."),
    _varied("--shrinking", "SHARE", _SHARE, "These give half their nodes back, half-way."),
    _varied("--deploying", "SHARE", _SHARE, "These need a deployment: the config's, or one"),
    _varied("--deploy-time", "D", _SOME_TIME, "that takes D, and D to restore (10m)."),
    _varied("--deadline", "SHARE", _SHARE, "These ask for an agreement,"),
    _varied("--slack", "F", _MULTIPLE, "to end within F times their estimate (3),"),
    _varied("--spare-nodes", "N", click.IntRange(0, 1000), "with N nodes standing by (0)."),
    _varied("--licensed", "SHARE", _SHARE, "These need one of the config's licences."),
    _varied("--fail-every", "D", _SOME_TIME, "The mean time between node failures, in all."),
    click.option("--repair", type=_SOME_TIME, metavar="D", help="A node is back after D (4h)."),
    click.option("--warm-up", type=DURATION, metavar="D", help="Leave the first D uncounted."),
)
