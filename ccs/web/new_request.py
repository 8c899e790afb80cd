"""The form for a new request, and the offers that it shows while it is filled in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import click
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ccs.client.results import Offer, Refused
from ccs.display import wording
from ccs.display.offers import later_deadline, size_and_time
from ccs.model.errors import InvalidInput
from ccs.model.notation import count
from ccs.model.terms import Terms
from ccs.parsing import flags
from ccs.parsing.command import directory
from ccs.parsing.keywords import read_terms
from ccs.parsing.script import Notice, Script, terms_of
from ccs.web.pages import client_of, done, fields, html, identity_of, page, required

_FORM = {keyword: it.form for keyword, it in flags.DECLARED.items() if it.form}
_LABELS = {keyword: label for keyword, (_, label, _) in _FORM.items()}
# The template writes these fields itself: they offer the island's choices, or are not terms.
_LABELS |= {name: name.title() for name in ("partition", "account", "name", "array")}
_LABELS |= {"chdir": "Directory"}
_OF_OTHERS = {keyword for keyword, it in flags.DECLARED.items() if it.syntax in ("id", "ids")}
_SLACK_SECONDS = 5  # `now` and `+1h` move on while the island answers.


@dataclass(frozen=True, slots=True)
class Choice:
    """A button that fills in fields of its form."""

    text: str
    note: str
    fields: dict[str, object]


async def _form(request: Request) -> Response:
    return page(
        request,
        "request_new.html",
        island=await client_of(request).island(),
        accounts=identity_of(request).accounts,
        directory=directory(None).decode(errors="replace"),
        given=request.query_params,
        terms=[flags.DECLARED[keyword] for keyword in _FORM],
    )


async def _offers(request: Request) -> Response:
    given, notices = await fields(request), list[str]()
    asked = terms_of(_options(given, notices.append))
    try:
        offers = await client_of(request).offers(job=_is_job(given), **asked)
    except Refused as refusal:
        return await _refusal(request, refusal, asked)
    if not offers:
        raise Refused("Nothing like this can be had now. Ask for less, or for another time.")
    if not any(_is_as_asked(offer, asked) for offer in offers):
        notices.append("It cannot be had as asked. These come nearest.")
    choices = await _choices(request, offers, asked)
    return html("answer.html", message=" ".join(notices), choices=choices)


def _is_as_asked(offer: Offer, asked: Mapping[str, Any]) -> bool:
    of_its_own: Any = {name: asked[name] for name in asked.keys() - _OF_OTHERS}
    terms, _ = read_terms(of_its_own, Terms())
    demand, seconds = terms.demand, (offer.end - offer.start).total_seconds()
    return (
        (terms.at is None or abs(offer.start.timestamp() - terms.at) <= _SLACK_SECONDS)
        and (terms.deadline is None or offer.end.timestamp() <= terms.deadline)
        and (terms.restartable or seconds >= (terms.duration or 0))
        and offer.node_count >= (demand.nodes or 0)
        and offer.cpus >= (demand.tasks or 1) * (demand.cpus_per_task or 1)
        and offer.gpus >= (demand.gpus or 0)
    )


async def _book(request: Request) -> Response:
    client, given, notices = client_of(request), await fields(request), list[str]()
    if _is_job(given):
        required(given, "command", "A job needs a command.")
    options = _options(given, notices.append)
    try:
        receipt = await (client.submit(**options) if _is_job(given) else client.reserve(**options))
    except Refused as refusal:
        return await _refusal(request, refusal, options)
    told = " ".join([wording.standing(receipt), *notices, *receipt.warnings])
    return done(told, None if "stay" in given else f"/requests/{receipt.id}")


def _is_job(given: dict[str, str]) -> bool:
    return given.get("kind") != "reservation"


def _options(given: dict[str, str], notice: Notice) -> dict[str, Any]:
    """Turn the form into SDK keywords. Fields win over a script's lines, as a command line does."""
    options = flags.given({name: _value(name, given[name]) for name in _LABELS if name in given})
    if not _is_job(given):
        options = dict(terms_of(options))
    elif text := given.get("command"):
        script = Script("script", f"{text}\n".replace("\r\n", "\n").encode(), notice)
        if not text.startswith("#"):
            options.setdefault("name", text.split()[0].rpartition("/")[2][:64])
        options = script.job(options)
    if "deadline" in options and not options.keys() & {"time", "work"}:
        raise InvalidInput("A deadline needs a time. Say under Time how long the job runs.")
    return options


def _value(name: str, text: str) -> object:
    """A field is read as the command line reads the option of its name."""
    option = flags.OPTIONS[name]
    if option.is_flag:
        return True
    words = text.replace(",", " ").split() if option.multiple and name in _OF_OTHERS else [text]
    try:
        values = tuple(option.type.convert(word, None, None) for word in words)
    except click.BadParameter as error:
        raise InvalidInput(f"{_LABELS[name]}: {error.message}") from None
    return values if option.multiple else values[0]


async def _refusal(request: Request, refusal: Refused, asked: Mapping[str, Any]) -> Response:
    choices = await _choices(request, refusal.offers, asked)
    return html("answer.html", 409, message=str(refusal), choices=choices)


async def _choices(
    request: Request, offers: Sequence[Offer], asked: Mapping[str, Any]
) -> list[Choice]:
    overhead = (await client_of(request).island()).overhead if "deadline" in asked else None
    choices = []
    for offer in offers:
        changes = {name: it for name, it in size_and_time(offer, asked, offers).items() if it}
        start, note = as_typed(offer.start), _note(offer)
        if "at" in asked:  # Otherwise the planner finds that start by itself.
            changes["at"] = start
        if overhead is not None and (deadline := later_deadline(offer, asked, overhead)):
            changes["deadline"] = as_typed(deadline)
            note += f", with a deadline of {wording.clock(deadline)}"
        starts = "Starts" if "at" in asked else "Starts probably by"
        text = "Starts now" if start == "now" else f"{starts} {wording.when(offer.start)}"
        choices.append(Choice(text, note, changes))
    return choices


def _note(offer: Offer) -> str:
    size = [count(offer.node_count, "node"), count(offer.cpus, "CPU")]
    size += [count(offer.gpus, "GPU")] if offer.gpus else []
    time = wording.length(offer.end - offer.start)
    return f"{', '.join(size)}, for {time}, until {wording.clock(offer.end)}"


def as_typed(time: datetime) -> str:
    local = time.astimezone()
    if local <= datetime.now().astimezone():
        return "now"
    if wording.is_repeated(time):
        return local.isoformat()
    return local.strftime("%Y-%m-%d %H:%M:%S" if local.second else "%Y-%m-%d %H:%M")


ROUTES = [
    Route("/requests/new", _form),
    Route("/requests/offers", _offers, methods=["POST"]),
    Route("/requests", _book, methods=["POST"]),
]
