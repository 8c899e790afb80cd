"""The form for a new request, and the offers that it shows while it is filled in."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ccs.client import wording
from ccs.client.command import directory
from ccs.client.notation import split_gpus
from ccs.client.options import read_terms
from ccs.client.results import Offer, Refused
from ccs.model.errors import InvalidInput
from ccs.model.notation import count
from ccs.model.terms import Terms
from ccs.web.pages import client_of, done, fields, html, identity_of, page, required

_LABELS = {
    "time": "Time",
    "nodes": "Nodes",
    "tasks": "Tasks",
    "cpus": "CPUs",
    "mem": "Memory",
    "gpus": "GPUs",
    "partition": "Partition",
    "on": "On",
    "feature": "Features",
    "licence": "Licences",
    "account": "Account",
    "name": "Name",
    "at": "Start",
    "not_before": "Not before",
    "deadline": "Deadline",
    "tentative": "Tentative",
}
_FLAGS = ("guarantee", "background", "exclusive")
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
    )


async def _offers(request: Request) -> Response:
    given = await fields(request)
    try:
        offers = await client_of(request).offers(job=_is_job(given), **_options(given))
    except Refused as refusal:
        return _refusal(refusal, given)
    if not offers:
        raise Refused("Nothing like this can be had now. Ask for less, or for another time.")
    is_possible = any(_is_as_asked(offer, given) for offer in offers)
    message = None if is_possible else "It cannot be had as asked. These come nearest."
    return html("answer.html", message=message, choices=_choices(offers, given))


def _is_as_asked(offer: Offer, given: dict[str, str]) -> bool:
    asked: Any = {name: given[name] for name in _LABELS if name in given}
    terms, _ = read_terms(asked, Terms())
    demand, seconds = terms.demand, (offer.end - offer.start).total_seconds()
    return (
        (terms.at is None or abs(offer.start.timestamp() - terms.at) <= _SLACK_SECONDS)
        and seconds >= (terms.duration or 0)
        and offer.node_count >= (demand.nodes or 0)
        and offer.cpus >= (demand.tasks or 1) * (demand.cpus_per_task or 1)
        and offer.gpus >= (demand.gpus or 0)
    )


async def _book(request: Request) -> Response:
    client, given = client_of(request), await fields(request)
    options = _options(given)
    try:
        if _is_job(given):
            script = required(given, "command", "A job needs a command.").replace("\r\n", "\n")
            if "name" not in options and not script.startswith("#"):
                options["name"] = script.split()[0].rpartition("/")[2][:64]
            receipt = await client.submit(
                script=f"{script}\n".encode(),
                chdir=given.get("chdir"),
                array=given.get("array"),
                **options,
            )
        else:
            receipt = await client.reserve(**options)
    except Refused as refusal:
        return _refusal(refusal, given)
    return done(wording.standing(receipt), None if "stay" in given else f"/requests/{receipt.id}")


def _is_job(given: dict[str, str]) -> bool:
    return given.get("kind") != "reservation"


def _options(given: dict[str, str]) -> dict[str, Any]:
    options: dict[str, Any] = {name: given[name] for name in _LABELS if name in given}
    for name in options:  # One at a time, so that an error names its field.
        alone: Any = {name: options[name]}
        try:
            read_terms(alone, Terms())
        except InvalidInput as error:
            raise InvalidInput(f"{_LABELS[name]}: {error}") from None
    if "after" in given:
        options["after"] = given["after"].replace(",", " ").split()
    if "inside" in given:
        options["inside"] = given["inside"]
    return options | {name: True for name in _FLAGS if name in given}


def _refusal(refusal: Refused, given: dict[str, str]) -> Response:
    return html("answer.html", 409, message=str(refusal), choices=_choices(refusal.offers, given))


def _choices(offers: Iterable[Offer], given: dict[str, str]) -> list[Choice]:
    return [_choice(offer, given) for offer in offers]


def _choice(offer: Offer, given: dict[str, str]) -> Choice:
    time = wording.length(offer.end - offer.start)
    changes: dict[str, object] = {"time": time}
    if given.keys() & {"nodes", "on"}:
        changes["nodes"] = offer.node_count
    if offer.tasks and "tasks" in given:
        changes["tasks"] = offer.tasks
    if offer.gpus and "gpus" in given:
        model, _ = split_gpus(given["gpus"])
        changes["gpus"] = f"{model}:{offer.gpus}" if model else offer.gpus
    if "cpus" in given:
        changes["cpus"] = offer.cpus // (offer.tasks or offer.node_count)
    if "at" in given:  # Otherwise it finds that start itself.
        changes["at"] = as_typed(offer.start)
    size = [count(offer.node_count, "node"), count(offer.cpus, "CPU")]
    size += [count(offer.gpus, "GPU")] if offer.gpus else []
    start = "now" if as_typed(offer.start) == "now" else wording.when(offer.start)
    note = f"{', '.join(size)}, for {time}, until {wording.clock(offer.end)}"
    return Choice(f"Starts {start}", note, changes)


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
