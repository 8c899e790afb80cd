"""`--island a,b` and `--island all`: one question to several islands at once."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any, TypeVar, cast

import click

import ccs
from ccs.cli.common.counteroffer import Proposal, lines
from ccs.cli.common.output import notice, print_json, say
from ccs.client.locate import known_islands, locate
from ccs.client.results import Offer
from ccs.model.errors import CcsError, InvalidInput, Refused, Unreachable

T = TypeVar("T")

_TIMEOUT_SECONDS = 10
_SIZES = {"nodes", "on", "tasks", "cpus", "gpus", "time"}

islands_option = click.option(
    "--island", metavar="NAMES", help="Islands from the client config: a, or a,b, or all."
)


def several(island: str | None) -> list[str]:
    """Return the islands that `--island` names, or nothing unless it names several or all."""
    if island == "all":
        if not (names := known_islands()):
            raise InvalidInput("No client config names an island. Leave out --island all.")
        return names
    if "," not in (island or ""):
        return []
    names = list(dict.fromkeys(filter(None, map(str.strip, (island or "").split(",")))))
    for name in names:
        locate(name)
    return names


def ask_each(names: list[str], ask: Callable[["ccs.Client"], T]) -> dict[str, T]:
    """Ask all islands at once and return the answers. Failures are reported on stderr."""
    from concurrent.futures import ThreadPoolExecutor

    def one(name: str) -> T | CcsError:
        try:
            with ccs.Client(name, timeout=_TIMEOUT_SECONDS) as client:
                return ask(client)
        except CcsError as error:
            return error

    with ThreadPoolExecutor(len(names)) as pool:
        outcomes = dict(zip(names, pool.map(one, names), strict=True))
    failures = {name: it for name, it in outcomes.items() if isinstance(it, CcsError)}
    if len(failures) == len(names):
        text = "\n".join(f"{name}: {failure}" for name, failure in failures.items())
        kinds = (Unreachable, Refused, InvalidInput, CcsError)
        raise next(k for k in kinds if any(isinstance(it, k) for it in failures.values()))(text)
    for name, failure in failures.items():
        notice(f"ccs: {name}: {failure}")
    return {name: it for name, it in outcomes.items() if not isinstance(it, CcsError)}


def offers_across(
    names: list[str],
    between: tuple[datetime, datetime] | None,
    options: Mapping[str, Any],
    as_json: bool,
) -> None:
    """Print the offers of several islands, first the one that can start all of it soonest."""
    from ccs.cli.common.offer_commands import propose, without
    from ccs.coallocation.island_set import falls_short
    from ccs.model.terms import Terms
    from ccs.parsing.keywords import Options, read_terms

    words = without(without(sys.argv[2:], ["--between"], values=2), ["--island"])

    def ask(client: "ccs.Client") -> tuple[list[Offer], list[Proposal]]:
        found = client.offers(between=between, **options)
        return found, propose(
            client, found, options, ["submit" if "job" in options else "reserve", *words]
        )

    answers = ask_each(names, ask)
    firsts = {name: found[0] for name, (found, _) in answers.items() if found}
    sizes = {name: options[name] for name in options.keys() & _SIZES}
    if "restartable" in options:  # Its first piece may be shorter than its time.
        sizes.pop("time", None)
    asked, _ = read_terms(cast(Options, sizes), Terms())
    order = sorted(firsts, key=lambda name: (falls_short(firsts[name], asked), firsts[name].start))
    if as_json:
        return print_json([{"island": n} | asdict(it) for n in order for it in answers[n][0]])
    if not order:
        return notice("No island has anything to offer.")
    width = max(map(len, order))
    proposals = [
        Proposal(f"{name:{width}}  {summary}", [verb, "--island", name, *rest])
        for name in order
        for summary, (verb, *rest) in answers[name][1]
    ]
    for line in lines(proposals):
        say(line)
    return None
